//! The client that the layer wraps, and what its errors mean.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use spendgate_core::{Failure, FailureKind};
use tower::BoxError;

use crate::Body;

pub(super) type Outcome = Result<Response<Body>, BoxError>;

pub(super) type Sending = BoxFuture<'static, Outcome>;

/// Calls the wrapped client.
pub(super) type Client = Box<dyn FnOnce(Request<Bytes>) -> Sending + Send>;

/// The name of the upstream that a proxy chose for a request, where it has one.
#[derive(Clone, Debug)]
pub struct UpstreamName(pub String);

/// How long the wrapped client waits for a reply. A fault lies above that client, and so must end its silence by then.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClientTimeout(pub(super) Duration);

/// An error whose client has said what it means.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(super) struct Described(pub(super) Failure);

/// Returns the host and port, without any user name or password.
pub(super) fn host<B>(request: &Request<B>) -> String {
    let authority = request.uri().authority().map_or("", |authority| authority.as_str());
    authority.rsplit('@').next().unwrap_or_default().to_owned()
}

pub(super) fn failure_of(error: &BoxError, host: &str) -> Failure {
    if let Some(Described(failure)) = error.downcast_ref() {
        return failure.clone();
    }
    let first: &(dyn std::error::Error + 'static) = error.as_ref();
    let chain = || std::iter::successors(Some(first), |error| error.source());
    // The outer errors hold the URL, which may hold a key.
    let cause = chain().last().map(ToString::to_string).unwrap_or_default();
    if chain().any(never_connected) {
        Failure::new(FailureKind::Unreachable, format!("cannot reach the upstream {host}: {cause}"))
    } else {
        Failure::new(FailureKind::Cut, format!("the connection to {host} broke before the reply: {cause}"))
    }
}

fn never_connected(error: &(dyn std::error::Error + 'static)) -> bool {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    #[cfg(feature = "reqwest")]
    if error.downcast_ref::<reqwest::Error>().is_some_and(|error| error.is_connect() || error.is_builder()) {
        return true;
    }
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ConnectionRefused | HostUnreachable | NetworkUnreachable))
}
