//! The runs of a sweep send the same few requests, so each is read once.

use bytes::Bytes;
use http::Request;
use spendgate_core::Digest;
use spendgate_core::util::Memo;
use spendgate_wire::Route;

/// With the number of routes, this bounds the memory.
const MAX_KNOWN_BODY_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Routes(Memo<Route, 256>);

pub(crate) fn route_of(request: &Request<Bytes>, known: Option<&Routes>) -> Route {
    let (method, uri, headers, body) = (request.method(), request.uri(), request.headers(), request.body());
    let read = || Route::of(method, uri, headers, body);
    let Some(known) = known.filter(|_| body.len() <= MAX_KNOWN_BODY_BYTES) else { return read() };
    let address =
        [method.as_str(), uri.host().unwrap_or_default(), uri.path(), uri.query().unwrap_or_default()];
    let headers = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let parts = address.into_iter().map(str::as_bytes).chain(headers).map(Digest::quick);
    known.0.get_or(parts.fold(Digest::quick(body), Digest::then), read)
}
