//! Answers at a proxy's address once its run has ended. A service that `verify` asks still has that address, and its
//! wrapped functions must simply run.

use std::sync::Arc;

use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use spendgate::internal::respond;
use spendgate_wire::Rendered;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::plugins::MOUNT;

/// Serves until the future is dropped.
pub(crate) async fn stand_aside(listener: Arc<TcpListener>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let service = service_fn(|request: Request<Incoming>| async {
            let answer = match request.uri().path().split_once(MOUNT) {
                Some((_, "tool")) => Rendered::plain(200, "application/json", r#"{"call":1}"#.into()),
                Some(_) => Rendered::plain(200, "application/json", "{}".into()),
                None => Rendered::refusal("the run has ended, and `verify` cannot call a model through it"),
            };
            let mut body = request.into_body();
            while body.frame().await.transpose()?.is_some() {}
            Ok::<_, hyper::Error>(respond(answer))
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
