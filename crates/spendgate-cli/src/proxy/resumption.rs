//! An MCP server may close a call's stream, and give the answer to whoever asks for the events after the last one.
//!
//! The relay asks in the client's place, so that the call keeps one record, and its answer can meet a fault.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use spendgate_wire::mcp::Frame;

pub(super) struct Resumption {
    request: Request<Bytes>,
    wait: Duration,
}

const LAST_EVENT_ID: &str = "last-event-id";

impl Resumption {
    pub(super) fn of(call: &Request<Bytes>) -> Self {
        let mut request = call.clone().map(|_| Bytes::new());
        *request.method_mut() = Method::GET;
        for name in [header::CONTENT_LENGTH.as_str(), header::CONTENT_TYPE.as_str(), LAST_EVENT_ID] {
            request.headers_mut().remove(name);
        }
        Self { request, wait: Duration::from_secs(1) }
    }

    pub(super) fn note(&mut self, frame: &Frame) {
        if let Some(id) = frame.field("id").and_then(|id| HeaderValue::from_str(id).ok()) {
            self.request.headers_mut().insert(LAST_EVENT_ID, id);
        }
        if let Some(milliseconds) = frame.field("retry").and_then(|wait| wait.parse().ok()) {
            self.wait = Duration::from_millis(milliseconds);
        }
    }

    /// Waits as long as the server asked, then returns the request that resumes the stream. Returns `None`
    /// if the server's events have no ids.
    pub(super) async fn request(&self) -> Option<Request<Bytes>> {
        self.request.headers().get(LAST_EVENT_ID).filter(|id| !id.is_empty())?;
        tokio::time::sleep(self.wait).await;
        Some(self.request.clone())
    }
}
