//! Answers one request to the proxy.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use http::header::{self, HeaderMap};
use http::request::Parts;
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus::Registry;
use spendgate::internal::{OwnQuery, Worker, respond};
use spendgate::{Body, Session};
use spendgate_core::report::prometheus::exposition;
use spendgate_import::Bound;
use spendgate_wire::{Rendered, batch};
use tower::BoxError;

use super::functions::Functions;
use super::incoming::{refuse, too_large, whole};
use super::intercept::{Granted, HostKind, Opened};
use super::noted::Noted;
use super::recorders::{self, Listening, Recorders};
use super::{Interceptor, Upstreams, http2, other_hosts, plugins};

pub(super) struct Relay {
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) interceptor: Option<Arc<Interceptor>>,
    pub(super) session: Session,
    /// What `/metrics` shows.
    pub(super) registry: Option<Registry>,
    pub(super) noted: Arc<Noted>,
    pub(super) functions: Functions,
    pub(super) recorders: Arc<Recorders>,
    pub(super) address: SocketAddr,
}

/// What a connection goes on to carry once a request has taken it out of HTTP: a tunnel or a WebSocket.
#[derive(Default)]
pub(super) struct Sequel(Mutex<Option<BoxFuture<'static, ()>>>);

impl Sequel {
    pub(super) fn set(&self, carrying: BoxFuture<'static, ()>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(carrying);
    }

    pub(super) async fn run(&self) {
        let carrying = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        OptionFuture::from(carrying).await;
    }
}

impl Relay {
    /// Answers one request. Returning an error closes the connection with no reply.
    ///
    /// The rarer routes are boxed, or every request would have to make room for their state.
    pub(super) async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        sequel: &Sequel,
    ) -> Result<Response<Body>, BoxError> {
        if request.method() == Method::CONNECT
            && let Some(interceptor) = &self.interceptor
        {
            return match Box::pin(interceptor.grant(request)).await {
                Ok(tunnel) => {
                    sequel.set(self.clone().carry(tunnel).boxed());
                    Ok(Response::new(Body::new(Full::default())))
                }
                Err((status, why)) => refuse(status, "no_tunnel", &why),
            };
        }
        // A client names the host in the address for plain HTTP, and some do so for HTTPS too.
        if let Some((interceptor, (host, port))) = self.interceptor.as_ref().zip(host_in(request.uri())) {
            return match interceptor.open(&request, host, port) {
                Ok(opened) => Box::pin(self.answer_within(&opened, request, sequel)).await,
                Err((status, why)) => refuse(status, "refused", &why),
            };
        }
        let (mut head, body) = request.into_parts();
        if !is_from_this_machine(&head.headers) {
            return refuse(
                403,
                "forbidden",
                "the proxy answers only programs on this machine, at 127.0.0.1 or localhost",
            );
        }
        if head.uri.path() == "/metrics"
            && let Some(registry) = &self.registry
        {
            let text = exposition(registry);
            return Ok(respond(Rendered::plain(200, "text/plain; version=0.0.4; charset=utf-8", text)));
        }
        let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let redirect = batch::with_results_at(host, head.uri.path());
        let number = plugins::worker_of(&head.uri).map_or(0, |(number, uri)| {
            head.uri = uri;
            number
        });
        let worker = Worker::of(&self.session, number);
        if head.method == Method::POST
            && let Some(event) = head.uri.path().strip_prefix(plugins::MOUNT)
        {
            let Some(body) = whole(body).await? else { return too_large("spendgate") };
            let answer = match event {
                "tool" => Box::pin(self.functions.begin(worker.session(), &body)).await,
                "tool-end" => Box::pin(self.functions.end(&body)).await,
                _ if event.starts_with(recorders::MOUNT) => {
                    let proxy = Listening {
                        address: self.address,
                        session: &self.session,
                        upstreams: &self.upstreams,
                        intercepts: self.interceptor.is_some(),
                    };
                    self.recorders.hear(&proxy, number, &event[recorders::MOUNT.len()..], &body)
                }
                _ => plugins::answer(&worker, event, &body, || self.upstreams.host_patterns()),
            };
            return match answer {
                Ok(answer) => Ok(respond(Rendered::plain(200, "application/json", answer.to_string()))),
                Err(why) => refuse(400, "invalid_request", &why),
            };
        }
        let mcp = self.upstreams.route_mcp(&head.uri);
        let route = mcp.as_ref().map(|(server, uri)| (server.name.as_str(), uri.clone()));
        let Some((name, uri)) = route.or_else(|| self.upstreams.route(&head.uri)) else {
            return refuse(
                404,
                "not_found",
                &format!("no upstream is at this path; use one of {}", self.upstreams.mounts()),
            );
        };
        if spendgate_wire::is_sigv4(&head.headers) && worker.may_call_providers() {
            let why = "a SigV4 signature does not survive another host; set `intercept = true`, or use a Bedrock API key in AWS_BEARER_TOKEN_BEDROCK";
            return refuse(400, "sigv4_not_supported", why);
        }
        if self.upstreams.is_misled(name, &uri, &head.headers) {
            let why = "this request is for Azure, and its client has taken OPENAI_BASE_URL for the endpoint; set AZURE_OPENAI_ENDPOINT where spendgate starts, and do without `base_urls`";
            return refuse(400, "wrong_provider", why);
        }
        head.extensions.insert(OwnQuery::of(&head.uri));
        head.uri = uri;
        let mcp = mcp.map(|(server, _)| server.max_result_bytes);
        let response = self.forward(Request::from_parts(head, body), name, mcp, number, sequel).await?;
        match redirect {
            Some(redirect) => rewritten(response, redirect).await,
            None => Ok(response),
        }
    }

    async fn carry(self: Arc<Self>, tunnel: Granted) {
        let Some(interceptor) = self.interceptor.clone() else { return };
        let Ok(Some((stream, opened))) = interceptor.begin(tunnel).await else { return };
        let sequel = Arc::<Sequel>::default();
        let within = sequel.clone();
        let answer = move |request| {
            interceptor.note_request(&opened.host);
            let (relay, opened, sequel) = (self.clone(), opened.clone(), within.clone());
            async move { relay.answer_within(&opened, request, &sequel).await }
        };
        let _ = match http2::sniff(stream).await {
            (stream, true) => http2::serve(stream, answer).await,
            (stream, false) => {
                let connection =
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer));
                connection.with_upgrades().boxed().await
            }
        };
        sequel.run().await;
    }

    async fn answer_within(
        &self,
        opened: &Opened,
        request: Request<Incoming>,
        sequel: &Sequel,
    ) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        let no_path = || refuse(400, "invalid_request", "the request has no path");
        if opened.kind == HostKind::Model {
            let Some((name, uri)) = self.upstreams.route_host(&opened.host, opened.port, &head.uri) else {
                return no_path();
            };
            head.extensions.insert(OwnQuery::of(&head.uri));
            head.uri = uri;
            return self.forward(Request::from_parts(head, body), name, None, opened.worker, sequel).await;
        }
        let Some(uri) = opened.address(&head.uri) else { return no_path() };
        head.uri = uri;
        let worker = Worker::of(&self.session, opened.worker);
        let replayed = (opened.kind == HostKind::Replayed).then(|| worker.session());
        let play = |request: (&mut Parts, &mut Bytes)| {
            self.recorders.play((&worker, opened.worker), request, Bound::OtherHost)
        };
        Box::pin(other_hosts::answer(replayed, head, body, play)).await
    }
}

/// Returns the response with the body that `rewrite` gives it, if any.
async fn rewritten(
    response: Response<Body>,
    rewrite: impl Fn(&HeaderMap, &[u8]) -> Option<String>,
) -> Result<Response<Body>, BoxError> {
    let (mut head, body) = response.into_parts();
    let mut body = body.collect().await?.to_bytes();
    if let Some(new) = rewrite(&head.headers, &body) {
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.insert(header::CONTENT_LENGTH, new.len().into());
        body = new.into();
    }
    Ok(Response::from_parts(head, Body::new(Full::new(body))))
}

/// The host and port of an absolute address.
pub(super) fn host_in(uri: &Uri) -> Option<(&str, u16)> {
    let usual = match uri.scheme_str()? {
        "http" => 80,
        "https" => 443,
        _ => return None,
    };
    Some((uri.host()?, uri.port_u16().unwrap_or(usual)))
}

/// A web page can make a browser send requests to loopback, under its own name or from its own origin.
fn is_from_this_machine(headers: &HeaderMap) -> bool {
    let is_local = |value: &http::HeaderValue| {
        let uri = Uri::try_from(value.as_bytes()).ok();
        let host = uri.as_ref().and_then(Uri::host);
        host.is_some_and(|host| {
            ["127.0.0.1", "localhost", "[::1]"].iter().any(|local| host.eq_ignore_ascii_case(local))
        })
    };
    let is_cross_site = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
    !is_cross_site
        && [header::HOST, header::ORIGIN].iter().flat_map(|name| headers.get_all(name)).all(is_local)
}
