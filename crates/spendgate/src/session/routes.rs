//! The runs of a sweep send the same few requests, so each is read once.

use bytes::Bytes;
use http::{Request, Uri};
use spendgate_core::Digest;
use spendgate_core::util::Memo;
use spendgate_wire::Route;

/// With the number of routes, this bounds the memory.
const MAX_KNOWN_BODY_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Routes(Memo<Route, 256>);

/// The query as the agent wrote it, where a proxy may have added that of its upstream. An upstream's address is part of
/// a machine's set-up, which a replay need not have.
#[derive(Clone, Debug)]
pub struct OwnQuery(String);

impl OwnQuery {
    /// Takes note of the query of this address.
    pub fn of(asked: &Uri) -> Self {
        Self(asked.query().unwrap_or_default().to_owned())
    }

    fn in_place_of_that_of(&self, uri: &Uri) -> Option<Uri> {
        uri.query().filter(|query| *query != self.0)?;
        format!("{}?{}", uri.to_string().split('?').next()?, self.0).parse().ok()
    }
}

pub(crate) fn route_of(request: &Request<Bytes>, known: Option<&Routes>) -> Route {
    let (method, uri, headers, body) = (request.method(), request.uri(), request.headers(), request.body());
    let own = request.extensions().get::<OwnQuery>().and_then(|query| query.in_place_of_that_of(uri));
    let uri = own.as_ref().unwrap_or(uri);
    let read = || Route::of(method, uri, headers, body);
    let Some(known) = known.filter(|_| body.len() <= MAX_KNOWN_BODY_BYTES) else { return read() };
    let address =
        [method.as_str(), uri.host().unwrap_or_default(), uri.path(), uri.query().unwrap_or_default()];
    let headers = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let parts = address.into_iter().map(str::as_bytes).chain(headers).map(Digest::quick);
    known.0.get_or(parts.fold(Digest::quick(body), Digest::then), read)
}
