//! Takes a request whose upstream is known to that upstream, through the session's layers.

use bytes::Bytes;
use futures_util::{FutureExt, future};
use http::header::{self, HeaderMap};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use spendgate::Body;
use spendgate::internal::{McpServer, UpstreamName, Worker, is_injected_break};
use spendgate_core::budget::{Protocol, is_loopback};
use spendgate_import::Bound;
use tower::{BoxError, Layer, ServiceExt};

use super::headers::remove_hop_by_hop;
use super::incoming::{other_protocol, refuse, too_large, whole};
use super::relay::{Relay, Sequel, host_in};
use super::{client, hosts, recorders, socket};

impl Relay {
    /// Forwards a request to the upstream `name`. If that is an MCP server, `mcp` holds its cap on results.
    pub(super) async fn forward(
        &self,
        request: Request<Incoming>,
        name: &str,
        mcp: Option<Option<usize>>,
        number: usize,
        sequel: &Sequel,
    ) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        let is_socket = match other_protocol(&head) {
            None => false,
            Some(Protocol::WebSocket(path)) if mcp.is_none() && spendgate_wire::socket::is_at(&path) => true,
            Some(protocol) => {
                let why = format!("{protocol} cannot be metered; use HTTP");
                self.noted.note_unread(protocol, name);
                return refuse(426, "upgrade_refused", &why);
            }
        };
        let Some(mut body) = whole(body).await? else { return too_large(head.uri.host().unwrap_or(name)) };
        remove_hop_by_hop(&mut head.headers);
        // A signature covers the host.
        if !spendgate_wire::is_sigv4(&head.headers) {
            head.headers.remove(header::HOST);
        }
        head.extensions.insert(UpstreamName(name.to_owned()));
        let worker = Worker::of(&self.session, number);
        let session = worker.session();
        if let Some(max_result_bytes) = mcp {
            let session = Some(
                spendgate_wire::take_case(&mut head.headers)
                    .map_or(session.clone(), |name| session.case(&name)),
            );
            let server = McpServer { name: name.to_owned(), session, max_result_bytes };
            if let Some((host, port)) = host_in(&head.uri)
                && !server.is_replayed()
                && self.session.withholds_from(&hosts::normal(host), port)
            {
                return refuse(403, "refused", &format!("{host} is not in `live_hosts`"));
            }
            if self.recorders.imports() && !head.uri.host().is_some_and(is_loopback) {
                return refuse(403, "refused", &format!("an import does not reach the MCP server {name}"));
            }
            return Box::pin(super::mcp::answer(server, Request::from_parts(head, body))).await;
        }
        if worker.records() {
            self.noted.note_keys(&head);
        }
        let recorded = match self.recorders.play((&worker, number), (&mut head, &mut body), Bound::Provider) {
            Ok(recorded) => recorded,
            Err(why) => return refuse(403, "not_in_cassette", &why),
        };
        let answered = if is_socket && recorded.is_none() {
            Box::pin(socket::open(head, name, worker, self.noted.clone())).await.map(
                |(response, accepted)| {
                    accepted.into_iter().for_each(|accepted| sequel.set(accepted.carry().boxed()));
                    response
                },
            )
        } else {
            let body = out_of_the_read_buffer(&mut head.headers, body);
            let send = move |request| send_unless_recorded(recorded.clone(), request);
            let service = session.model_layer().layer(tower::service_fn(send));
            service.oneshot(Request::from_parts(head, Full::new(body))).await
        };
        match answered {
            Ok(mut response) => {
                if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    remove_hop_by_hop(response.headers_mut());
                }
                *response.version_mut() = http::Version::HTTP_11;
                Ok(response)
            }
            Err(error) if is_injected_break(&error) || !client::never_connected(&error) => Err(error),
            Err(error) => refuse(
                502,
                "upstream_unreachable",
                &format!("cannot reach the upstream {name}: {}", client::cause(&error)),
            ),
        }
    }
}

fn send_unless_recorded(
    recorded: Option<Box<Response<Bytes>>>,
    request: Request<Full<Bytes>>,
) -> impl Future<Output = Result<Response<Body>, BoxError>> {
    match recorded {
        Some(recorded) => future::ok(recorders::respond(*recorded)).left_future(),
        None => client::send(request).right_future(),
    }
}

/// Copies the headers and a small body out of the server's read buffer. The buffer stays allocated while
/// anything points into it, and a reply can be slow to begin.
fn out_of_the_read_buffer(headers: &mut HeaderMap, body: Bytes) -> Bytes {
    const BUFFER_BYTES: usize = 8 << 10;
    for value in headers.values_mut() {
        if let Ok(copy) = http::HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
    if body.len() < BUFFER_BYTES { Bytes::copy_from_slice(&body) } else { body }
}
