//! Serves a client that speaks HTTP/2, as if each of its requests had come by HTTP/1.1.

use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, Uri, Version, header};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use spendgate::Body;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tower::BoxError;

use super::incoming::refuse;
use super::intercept::Connection;

/// How every connection in HTTP/2 begins, and none in HTTP/1.1.
const PREFACE: &[u8] = b"PRI";

/// Waits for a socket's first bytes, and leaves them there. If hyper got them alone, it would double its buffer.
pub(super) async fn is_spoken_on(socket: &TcpStream) -> bool {
    let mut first = [0; PREFACE.len()];
    socket.peek(&mut first).await.is_ok() && first == PREFACE
}

/// The same for a connection that must be read to see them. Returns it whole, with whether it is in HTTP/2.
pub(super) async fn sniff<S: Connection>(stream: S) -> (BufReader<S>, bool) {
    let mut stream = BufReader::with_capacity(PREFACE.len(), stream);
    let is_http2 = stream.fill_buf().await.is_ok_and(|first| first == PREFACE);
    (stream, is_http2)
}

/// Each request has a task of its own, which ends when the connection is dropped.
pub(super) fn serve<F>(
    stream: impl Connection + 'static,
    answer: impl Fn(Request<Incoming>) -> F + Send + 'static,
) -> BoxFuture<'static, hyper::Result<()>>
where
    F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    let service = service_fn(move |request: Request<Incoming>| {
        let answering = (request.method() != Method::CONNECT).then(|| answer(as_http1(request)));
        async {
            match answering {
                Some(answering) => answering.await,
                None => refuse(405, "no_tunnel", "ask for a tunnel by HTTP/1.1"),
            }
        }
    });
    Box::pin(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service))
}

/// Moves the host from the address to its header.
fn as_http1(request: Request<Incoming>) -> Request<Incoming> {
    let (mut head, body) = request.into_parts();
    if let Some(host) = head.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers.insert(header::HOST, host);
    }
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head.version = Version::HTTP_11;
    Request::from_parts(head, body)
}
