//! `CONNECT`: a tunnel to a model host or a replayed one is opened, and any other is passed on untouched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::uri::Authority as Address;
use http::{Request, Uri, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use spendgate::internal::HostRoute;
use spendgate::{Error, Session};
use spendgate_core::budget::{HostPattern, is_loopback};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tower::{BoxError, ServiceExt};

use super::authority::Authority;
use super::{Upstreams, client, hosts};

const MAX_WAIT: Duration = Duration::from_secs(30);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
/// The services of a cloud machine, which hand out its credentials.
const OF_THE_MACHINE: [&str; 3] = ["169.254.169.254", "169.254.170.2", "metadata.google.internal"];

pub(crate) struct Interceptor {
    authority: Arc<Authority>,
    upstreams: Arc<Upstreams>,
    session: Session,
    users_proxy: Matcher,
    hosts: Mutex<BTreeMap<String, Seen>>,
}

#[derive(Default)]
struct Seen {
    has_had_a_request: bool,
    /// A client broke off the handshake once it had our certificate.
    was_refused: bool,
}

/// A tunnel that has been granted. It begins once the reply has been sent.
pub(super) struct Granted {
    upgrade: OnUpgrade,
    opened: Opened,
    /// The connection to the real host, if the tunnel is not to be opened.
    onward: Option<TcpStream>,
}

/// The destination of a request, or of those in a tunnel. It overrides their own headers.
#[derive(Clone, Debug)]
pub(super) struct Opened {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) is_secure: bool,
    pub(super) kind: HostKind,
    pub(super) worker: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HostKind {
    Model,
    Replayed,
    Live,
}

pub(super) trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl Opened {
    /// The whole address of a request to this host.
    pub(super) fn address(&self, asked: &Uri) -> Option<Uri> {
        let (scheme, usual) = if self.is_secure { ("https", 443) } else { ("http", 80) };
        let port = if self.port == usual { String::new() } else { format!(":{}", self.port) };
        let query = asked.query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = Some(asked.path()).filter(|path| path.starts_with('/'))?;
        format!("{scheme}://{}{port}{path}{query}", self.host).parse().ok()
    }
}

impl Interceptor {
    pub(crate) fn new(
        upstreams: Arc<Upstreams>,
        patterns: &[HostPattern],
        session: Session,
    ) -> Result<Self, Error> {
        let own = Vec::from_iter(upstreams.hosts());
        let of_models = own.iter().map(String::as_str).chain(upstreams.providers.domains());
        let domains: Option<Vec<&str>> =
            of_models.map(Some).chain(patterns.iter().map(HostPattern::domain)).collect();
        let authority = Authority::limited_to(domains.into_iter().flatten())
            .map_err(|error| Error::new(format!("cannot make a certificate authority: {error}")))?;
        Ok(Self::with(Arc::new(authority), upstreams, session))
    }

    /// One for another run, whose clients already trust this one's authority.
    pub(crate) fn successor(&self, upstreams: Arc<Upstreams>, session: Session) -> Self {
        Self::with(self.authority.clone(), upstreams, session)
    }

    fn with(authority: Arc<Authority>, upstreams: Arc<Upstreams>, session: Session) -> Self {
        Self { authority, upstreams, session, users_proxy: Matcher::from_env(), hosts: Mutex::default() }
    }

    /// Whether it is to see the traffic to every host, and so plain HTTP too.
    pub(crate) fn watches_hosts(&self) -> bool {
        self.session.watches_hosts()
    }

    /// The entries that `NO_PROXY` needs, so that what stays on this machine does not pass through the proxy.
    pub(crate) fn local_hosts(&self) -> impl Iterator<Item = &'static str> {
        let local = ["localhost"].into_iter().chain(OF_THE_MACHINE);
        local.filter(|host| self.watches_hosts() && !self.upstreams.hosts().any(|own| own == *host))
    }

    pub(crate) fn certificate(&self) -> String {
        self.authority.certificate()
    }

    /// Whether an entry of `NO_PROXY` would let a request go round the proxy that it is to see.
    pub(crate) fn is_escaped_by(&self, entry: &str) -> bool {
        let is_any_host = entry == "*";
        let entry = hosts::normal(entry.split(':').next().unwrap_or_default().trim_start_matches(['*', '.']));
        let is_within = |host: &str| host == entry || host.ends_with(&format!(".{entry}"));
        is_any_host
            || (self.watches_hosts() && !is_loopback(&entry))
            || self.upstreams.providers.provider_at(&entry).is_some()
            || self.upstreams.providers.domains().any(is_within)
            || self.upstreams.hosts().any(|host| is_within(&host))
    }

    /// The hosts for which a client would not take our certificate. Some clients only hang up, after the handshake.
    pub(crate) fn refused_hosts(&self) -> Vec<String> {
        let hosts = self.hosts();
        hosts
            .iter()
            .filter(|(_, seen)| seen.was_refused || !seen.has_had_a_request)
            .map(|(host, _)| host.clone())
            .collect()
    }

    pub(super) fn note_request(&self, host: &str) {
        if let Some(seen) = self.hosts().get_mut(host) {
            seen.has_had_a_request = true;
        }
    }

    fn hosts(&self) -> MutexGuard<'_, BTreeMap<String, Seen>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says where a request to the proxy is bound, or returns the status and message with which to refuse it.
    pub(super) fn open<B>(
        &self,
        request: &Request<B>,
        host: &str,
        port: u16,
    ) -> Result<Opened, (u16, String)> {
        let host = hosts::normal(host);
        let kind = if self.upstreams.is_for_models(&host, port) {
            HostKind::Model
        } else {
            match self.session.route_host(&host, port) {
                HostRoute::Replayed => HostKind::Replayed,
                HostRoute::Live => HostKind::Live,
                HostRoute::Refused(why) => return Err((403, why)),
            }
        };
        let is_secure = request.uri().scheme_str() != Some("http");
        Ok(Opened { host, port, is_secure, kind, worker: worker_of(request).unwrap_or(0) })
    }

    /// Grants a `CONNECT` request, or returns the status and message with which to refuse it.
    pub(super) async fn grant<B>(&self, request: Request<B>) -> Result<Granted, (u16, String)> {
        let address = request
            .uri()
            .authority()
            .filter(|authority| !authority.as_str().contains('@') && request.uri().scheme().is_none());
        let Some((address, port)) =
            address.and_then(|authority| Some((authority.clone(), authority.port_u16()?)))
        else {
            return Err((400, "CONNECT takes a host and a port, like api.openai.com:443".into()));
        };
        let opened = self.open(&request, address.host(), port)?;
        let onward = if opened.kind != HostKind::Live {
            None
        } else {
            let connected = tokio::time::timeout(MAX_WAIT, self.connect(&address))
                .await
                .map_err(BoxError::from)
                .flatten();
            Some(
                connected
                    .map_err(|error| (502, format!("cannot reach {address}: {}", client::cause(&error))))?,
            )
        };
        Ok(Granted { upgrade: hyper::upgrade::on(request), opened, onward })
    }

    async fn connect(&self, address: &Address) -> Result<TcpStream, BoxError> {
        let target: Uri = format!("https://{address}").parse()?;
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        let Some(proxy) = self.users_proxy.intercept(&target) else {
            return Ok(connector.oneshot(target).await?.into_inner());
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err("a tunnel can only go on through an HTTPS_PROXY that starts with http://".into());
        }
        let tunnel = proxy
            .basic_auth()
            .into_iter()
            .cloned()
            .fold(Tunnel::new(proxy.uri().clone(), connector), Tunnel::with_auth);
        Ok(tunnel.oneshot(target).await?.into_inner())
    }

    /// Carries a tunnel to its end or, if it is to be opened, returns the connection within it.
    pub(super) async fn begin(
        &self,
        granted: Granted,
    ) -> Result<Option<(Box<dyn Connection>, Opened)>, BoxError> {
        let Granted { upgrade, opened, onward } = granted;
        let mut client = TokioIo::new(upgrade.await?);
        if let Some(mut onward) = onward {
            tokio::io::copy_bidirectional(&mut client, &mut onward).await?;
            return Ok(None);
        }
        // Node's `fetch` asks for a tunnel for plain HTTP too.
        let mut client = BufReader::with_capacity(1, client);
        if tokio::time::timeout(MAX_WAIT, client.fill_buf()).await??.first() != Some(&HANDSHAKE) {
            return Ok(Some((Box::new(client), Opened { is_secure: false, ..opened })));
        }
        let hello =
            tokio::time::timeout(MAX_WAIT, LazyConfigAcceptor::new(Default::default(), client)).await??;
        self.hosts().entry(opened.host.clone()).or_default();
        let handshake = hello.into_stream(self.authority.server_for(&opened.host)?).await;
        let is_alert =
            |error: &std::io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
        self.hosts().entry(opened.host.clone()).or_default().was_refused |=
            handshake.as_ref().is_err_and(is_alert);
        Ok(Some((Box::new(handshake?), opened)))
    }
}

/// A proxy's address has no path, so a plugin gives its worker's number as the user name.
fn worker_of<B>(request: &Request<B>) -> Option<usize> {
    let encoded = request.headers().get(header::PROXY_AUTHORIZATION)?.to_str().ok()?.rsplit(' ').next()?;
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?.split(':').next()?.parse().ok()
}
