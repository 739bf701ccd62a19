//! Requests that are not spend: token counts, and endpoints that no dialect knows.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use spendgate_core::replay::Arrival;
use spendgate_core::{Answer, Bill, Callee, RecordKind, Reply, Source};
use spendgate_wire::{Json, ModelCall, Rendered, encoding};

use super::client::{self, Client, Outcome};
use super::respond::respond;
use crate::session::Attempt;
use crate::{Body, Session};

/// A longer reply from an unknown endpoint is not recorded.
const MOST_RECORDED_BYTES: usize = 1 << 20;

pub(super) async fn count(
    session: &Session,
    call: &ModelCall,
    asked: &spendgate_core::Request,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    if session.source() == Source::Live {
        return client(request).await;
    }
    let tokens = session.state().builder.estimator().input(asked);
    Ok(respond(call.render_count(tokens).unwrap_or_else(not_recorded)))
}

pub(super) async fn pass(
    session: &Session,
    arrival: Arrival,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    let callee = Callee::Endpoint(format!("{} {}", request.method(), request.uri().path()));
    let asked = spendgate_core::Request { callee, ..Default::default() };
    let mut attempt = session.open(Arrival { kind: RecordKind::Unmetered, request: asked, ..arrival });
    attempt.deliver(Reply::default(), None);
    if attempt.is_live() {
        let host = client::host(&request);
        let sent = client(request).await;
        let response = sent
            .inspect_err(|error| attempt.deliver(Reply::default(), Some(client::failure_of(error, &host))))?;
        return Ok(if session.plan().records { recorded(attempt, response) } else { response });
    }
    let recording = session.plan().replies.recording();
    let exchange = attempt
        .read(|record, _| record.fit.exchange())
        .zip(recording)
        .map(|(index, it)| &it.exchanges()[index]);
    // Looking something up costs nothing, so only a new request that may do work makes a recording stale.
    if exchange.is_none() && recording.is_some() && !request.method().is_safe() {
        attempt.edit(|record| record.source = Source::Synthetic);
    }
    Ok(respond(
        exchange.and_then(|exchange| exchange.answer.as_ref()).map_or_else(not_recorded, Rendered::stored),
    ))
}

fn not_recorded() -> Rendered {
    Rendered::own_error(
        404,
        "not_found",
        "no reply to this request is recorded, and only a live run reaches a provider",
    )
}

/// Keeps a copy of a body as it passes.
struct BodyCopy {
    attempt: Attempt,
    status: u16,
    encoding: Option<String>,
    bytes: Vec<u8>,
}

fn recorded(attempt: Attempt, response: Response<Body>) -> Response<Body> {
    let encoding = response.headers().get(http::header::CONTENT_ENCODING).and_then(|name| name.to_str().ok());
    let mut copy = BodyCopy {
        attempt,
        status: response.status().as_u16(),
        encoding: encoding.map(str::to_owned),
        bytes: Vec::new(),
    };
    response.map(|body| Body::new(body.inspect_frame(move |frame| copy.push(frame.data_ref()))))
}

impl BodyCopy {
    fn push(&mut self, chunk: Option<&Bytes>) {
        if self.bytes.len() <= MOST_RECORDED_BYTES {
            self.bytes.extend(chunk.into_iter().flatten());
        }
    }
}

impl Drop for BodyCopy {
    fn drop(&mut self) {
        let decoded = encoding::decode(self.encoding.as_deref(), &self.bytes);
        let answer = decoded.filter(|body| body.len() <= MOST_RECORDED_BYTES).map(|body| {
            let document =
                Json::parse(&body).unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned().into());
            Answer { status: self.status, document: document.to_string().into() }
        });
        self.attempt.bill(Bill::default(), || answer);
    }
}
