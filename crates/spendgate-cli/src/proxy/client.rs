//! The connection to upstreams. It follows no redirect, so a credential goes only where it was meant to.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::request::Parts;
use http::{Request, Response, Uri};
use http_body_util::Full;
use reqwest::{Certificate, Client, ClientBuilder};
use spendgate::Body;
use tower::BoxError;

use super::{bursts, roots};

/// Each client is built on first use, since loading the system's certificates is slow and a replay needs none.
static SECURE: LazyLock<Result<Client, String>> = LazyLock::new(|| secure(|client| client));
/// Only a connection in HTTP/1.1 can become a WebSocket.
static SECURE_HTTP1: LazyLock<Result<Client, String>> = LazyLock::new(|| secure(ClientBuilder::http1_only));
static PLAIN: LazyLock<Result<Client, String>> = LazyLock::new(|| build(|client| client.tls_certs_only([])));
static LOOPBACK: LazyLock<Result<Client, String>> =
    LazyLock::new(|| build(|client| client.tls_certs_only([]).no_proxy()));

fn secure(adjust: fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    let has_own_roots = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    match build(adjust) {
        Err(_) if !has_own_roots => build(|client| {
            adjust(client)
                .tls_certs_only(roots::without_a_bundle().iter().flat_map(|root| Certificate::from_der(root)))
        }),
        built => built,
    }
}

fn build(adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    // This fails only if another client has installed it already.
    #[allow(deprecated, reason = "ring builds with no tool but a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
    adjust(client.connect_timeout(Duration::from_secs(30))).build().map_err(|error| cause(&error.into()))
}

pub(super) fn send(request: Request<Full<Bytes>>) -> impl Future<Output = Result<Response<Body>, BoxError>> {
    let request = request.map(|body| body.into_inner().unwrap_or_default());
    execute(request, &SECURE).map_ok(|response| Response::from(response).map(bursts::joined))
}

pub(super) async fn ask_to_upgrade(head: Parts) -> Result<reqwest::Response, BoxError> {
    execute(Request::from_parts(head, Bytes::new()), &SECURE_HTTP1).await
}

/// This is no `async fn`, which would keep room for the request at each level until the reply begins.
fn execute(
    request: Request<Bytes>,
    secure: &'static LazyLock<Result<Client, String>>,
) -> impl Future<Output = Result<reqwest::Response, BoxError>> {
    let sending =
        client_for(request.uri(), secure).and_then(|client| Ok(client.execute(request.try_into()?)));
    async { Ok(sending?.await?) }
}

fn client_for(
    uri: &Uri,
    secure: &'static LazyLock<Result<Client, String>>,
) -> Result<&'static Client, BoxError> {
    let client = match (uri.scheme_str(), uri.host()) {
        (Some("https"), _) => secure,
        (_, Some("127.0.0.1" | "localhost" | "[::1]")) => &LOOPBACK,
        _ => &PLAIN,
    };
    client
        .as_ref()
        .map_err(|why| std::io::Error::new(std::io::ErrorKind::HostUnreachable, why.clone()).into())
}

/// Whether a GET of this address succeeds.
pub(crate) async fn answers(uri: &Uri) -> bool {
    let mut request = Request::default();
    *request.uri_mut() = uri.clone();
    let sent = tokio::time::timeout(Duration::from_secs(5), send(request)).await;
    sent.is_ok_and(|sent| {
        sent.is_ok_and(|response| response.status().is_success() || response.status().is_redirection())
    })
}

pub(super) fn never_connected(error: &BoxError) -> bool {
    error.downcast_ref::<reqwest::Error>().is_none_or(|error| error.is_connect() || error.is_builder())
}

/// The innermost error. The outer ones hold the URL, which may hold a key.
pub(super) fn cause(error: &BoxError) -> String {
    let first: &(dyn std::error::Error + 'static) = error.as_ref();
    std::iter::successors(Some(first), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
