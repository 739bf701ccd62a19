//! Relays MCP's Streamable HTTP.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use spendgate::Body;
use spendgate::internal::{McpAnswer, McpServer, respond};
use spendgate_core::ledger::mcp::ProblemKind;
use spendgate_wire::mcp::{self, Answer, Events, Frame, Message};
use spendgate_wire::{MAX_BODY_BYTES, Rendered};
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

use super::client;
use super::headers::remove_hop_by_hop;
use super::resumption::Resumption;

type Reply = Result<Response<Body>, BoxError>;
type Chunk = Result<Bytes, BoxError>;

/// Relays one request to an MCP server. Returning an error closes the connection with no reply.
pub(super) async fn answer(server: McpServer, request: Request<Bytes>) -> Reply {
    let headers =
        request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let query = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    headers.chain(query).for_each(|(name, value)| server.keep_secret(name, value));
    let message = (request.method() == Method::POST).then(|| Message::read(request.body()));
    match message {
        Some(Message::Request(asked)) => return exchange(server, asked, request).await,
        Some(Message::Batch { calls_tools }) => server.report_batch(calls_tools),
        _ => {}
    }
    if server.is_replayed() {
        // A recording has no session to end, and nothing to push.
        let status = match message {
            None => 405,
            Some(Message::Batch { .. } | Message::Stray) => 400,
            Some(_) => 202,
        };
        return Ok(respond(Rendered::plain(status, "text/plain", String::new())));
    }
    match send(&server, request).await {
        Ok(response) => Ok(response.map(Body::new)),
        Err(error) => unanswered(&server, error),
    }
}

async fn send(server: &McpServer, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
    let mut response = client::send(request.map(Full::new)).await?;
    remove_hop_by_hop(response.headers_mut());
    *response.version_mut() = http::Version::HTTP_11;
    if response.status().is_redirection() {
        server.report(
            ProblemKind::Bypassed,
            "answered with a redirect, which leads a client past the proxy".into(),
        );
    }
    Ok(response)
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"))
}

fn unanswered(server: &McpServer, error: BoxError) -> Reply {
    let cause = client::cause(&error);
    if !error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect) {
        server.report(ProblemKind::Died, format!("broke the connection: {cause}"));
        return Err(error);
    }
    server.report(ProblemKind::Absent, format!("could not be reached: {cause}"));
    let message = format!("cannot reach the MCP server {}: {cause}", server.name);
    Ok(respond(Rendered::own_error(502, "upstream_unreachable", &message)))
}

/// One request and its response. The server may first stream other messages, and wait for replies to them.
struct RelayedRequest {
    server: McpServer,
    asked: mcp::Request,
    /// Sends the response's head to the client. It is taken when the response begins.
    head: Option<oneshot::Sender<Reply>>,
    /// Sends the response's body, once the server's event stream has begun.
    events: mpsc::Sender<Chunk>,
    unread: Option<mpsc::Receiver<Chunk>>,
    /// What the client gets if nothing is changed.
    held: Option<Held>,
    server_owes: bool,
}

enum Held {
    Whole(Response<Bytes>),
    /// The event with the answer, what came in the same chunk after it, and the rest.
    Streamed(Frame, Vec<Frame>, Body),
    Failed(Reply),
}

async fn exchange(server: McpServer, asked: mcp::Request, request: Request<Bytes>) -> Reply {
    let (head, begun) = oneshot::channel();
    let (events, unread) = mpsc::channel(16);
    let exchange = RelayedRequest {
        server,
        asked,
        head: Some(head),
        events: events.clone(),
        unread: Some(unread),
        held: None,
        server_owes: false,
    };
    let (listening, left) = oneshot::channel::<()>();
    // The task outlives this function if the response is a stream, and ends when the client stops listening.
    tokio::spawn(async move {
        let client_left = async {
            if left.await.is_ok() {
                events.closed().await;
            }
        };
        tokio::select! {
            biased;
            () = exchange.run(request) => {}
            () = client_left => {}
        }
    });
    let reply = begun.await;
    let _ = listening.send(());
    reply?
}

impl RelayedRequest {
    async fn run(mut self, request: Request<Bytes>) {
        let (server, asked) = (self.server.clone(), self.asked.clone());
        let (answer, wait) = match server.answer(&asked, self.forward(request)).await {
            McpAnswer::Unchanged => return self.release().await,
            McpAnswer::Crash => return self.fail("the server crashed".into()).await,
            McpAnswer::Made(answer) => (answer.to(&asked.id), None),
            McpAnswer::RateLimited(answer, wait) => (answer.to(&asked.id), Some(wait)),
        };
        let Some(head) = self.head.take() else {
            let _ = self.events.send(Ok(Frame::of(&answer).0)).await;
            return;
        };
        let mut response = respond(Rendered::plain(200, "application/json", answer));
        if let Some(wait) = wait {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            response.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        }
        let _ = head.send(Ok(response));
    }

    async fn forward(&mut self, mut request: Request<Bytes>) -> Result<Answer, BoxError> {
        // The proxy has to read the answer, so it must not be compressed.
        request.headers_mut().remove(header::ACCEPT_ENCODING);
        self.server_owes = true;
        let answer = self.ask(request).await;
        self.server_owes = false;
        answer
            .unwrap_or_else(|error| {
                let cause = client::cause(&error);
                self.held = Some(Held::Failed(unanswered(&self.server, error)));
                Err(cause)
            })
            .map_err(Into::into)
    }

    /// Asks the server. The outer error means that the connection failed, and the inner one that the
    /// response held no answer.
    async fn ask(&mut self, request: Request<Bytes>) -> Result<Result<Answer, String>, BoxError> {
        let mut resumption = Resumption::of(&request);
        let (mut head, mut body) = send(&self.server, request).await?.into_parts();
        if !is_event_stream(&head.headers) {
            let bytes = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
            let answer = match Message::read(&bytes) {
                Message::Response { answer, .. } => Ok(answer),
                _ => Err(format!("the server gave status {} and no answer", head.status.as_u16())),
            };
            self.held = Some(Held::Whole(Response::from_parts(head, bytes)));
            return Ok(answer);
        }
        head.headers.remove(header::CONTENT_LENGTH);
        if let Some((begin, mut unread)) = self.head.take().zip(self.unread.take()) {
            let chunks = stream::poll_fn(move |cx| unread.poll_recv(cx));
            let frames = StreamBody::new(chunks.map(|chunk| chunk.map(hyper::body::Frame::data)));
            let _ = begin.send(Ok(Response::from_parts(head, Body::new(frames))));
        }
        let mut events = Events::default();
        loop {
            let chunk = body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default());
            let mut frames = match &chunk {
                Some(chunk) => events.push(chunk),
                None => vec![events.rest()],
            }
            .into_iter();
            while let Some(frame) = frames.next() {
                resumption.note(&frame);
                match frame.message() {
                    Some(Message::Response { id, answer }) if id == self.asked.id => {
                        self.held =
                            Some(Held::Streamed(frame, frames.chain([events.rest()]).collect(), body));
                        return Ok(Ok(answer));
                    }
                    _ => drop(self.events.send(Ok(frame.0)).await),
                }
            }
            if chunk.is_none() {
                let resumed = match resumption.request().await {
                    Some(request) => Some(send(&self.server, request).await?),
                    None => None,
                };
                match resumed.filter(|response| is_event_stream(response.headers())) {
                    Some(response) => body = response.into_body(),
                    None => return Ok(Err("the server's stream ended with no answer".into())),
                }
            }
            if events.pending_bytes() > MAX_BODY_BYTES {
                return Err(format!("an event is over the limit of {} MiB", MAX_BODY_BYTES >> 20).into());
            }
        }
    }

    /// Gives the client what the server gave.
    async fn release(&mut self) {
        match (self.held.take(), self.head.take()) {
            (Some(Held::Whole(response)), Some(head)) => {
                drop(head.send(Ok(response.map(|bytes| Body::new(Full::new(bytes))))));
            }
            (Some(Held::Failed(reply)), Some(head)) => drop(head.send(reply)),
            (Some(Held::Failed(_)), None) => self.fail("the server broke the connection".into()).await,
            (Some(Held::Streamed(answer, after, rest)), _) => {
                let read = stream::iter([answer].into_iter().chain(after)).map(|frame| Ok(frame.0));
                let mut chunks = read.chain(rest.into_data_stream());
                while let Some(chunk) = chunks.next().await {
                    let _ = self.events.send(chunk).await;
                }
            }
            _ => {}
        }
    }

    async fn fail(&mut self, error: BoxError) {
        match self.head.take() {
            Some(head) => drop(head.send(Err(error))),
            None => drop(self.events.send(Err(error)).await),
        }
    }
}

impl Drop for RelayedRequest {
    fn drop(&mut self) {
        if self.server_owes && !self.asked.is_probe() {
            self.server.report(ProblemKind::Hung, format!("never answered {}", self.asked.label()));
        }
    }
}
