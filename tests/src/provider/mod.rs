//! A model provider on loopback that keeps its own bill.
//!
//! It speaks OpenAI Chat and Responses, Anthropic Messages and Gemini, plain and streamed, and embeds. It
//! counts with cl100k plus an overhead for each message, which is not how spendgate estimates.

mod bill;
mod cache;
mod conversation;
mod dialect;
mod embeddings;
mod model;
mod server;
mod signature;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use serde_json::Value;

pub use bill::Bill;
pub use conversation::Conversation;
pub use model::Reply;
pub use signature::AWS_SECRET_KEY;

use crate::http::Request;
use server::Server;

/// Something that goes wrong with one request.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// An error with this status. Not billed.
    Status(u16),
    /// A stream breaks off in the middle of its content. The input and the output so far are billed.
    Cut,
    /// The body, or one event in the middle of a stream, is not JSON. Billed in full.
    Garble,
    /// The reply waits for [`Provider::release`]: a stream in the middle, any other before it starts.
    Hold,
}

/// A request as the provider received it, and what it answered.
#[derive(Clone, Debug)]
pub struct LoggedRequest {
    pub request: Request,
    pub status: u16,
    /// The body as sent, so compressed if the provider compresses.
    pub reply: Vec<u8>,
    pub bill: Bill,
}

impl LoggedRequest {
    pub fn request_json(&self) -> Value {
        serde_json::from_slice(&self.request.body).expect("the request is JSON")
    }
}

/// How a [`Provider`] behaves.
pub struct Options {
    model: Box<dyn Fn(&Conversation) -> Reply + Send + Sync>,
    mishap: Box<dyn Fn(usize) -> Option<Mishap> + Send + Sync>,
    cache: bool,
    gzip: bool,
    delay: Duration,
}

impl Options {
    /// Chooses each reply from the conversation so far.
    pub fn model(mut self, model: impl Fn(&Conversation) -> Reply + Send + Sync + 'static) -> Self {
        self.model = Box::new(model);
        self
    }

    /// Gives every conversation these replies, one a turn, and then the last again.
    pub fn plan(self, replies: impl Into<Vec<Reply>>) -> Self {
        self.model(model::follow(replies.into()))
    }

    /// Chooses what goes wrong, from a model request's number in order of arrival, counted from 1.
    pub fn mishap(mut self, mishap: impl Fn(usize) -> Option<Mishap> + Send + Sync + 'static) -> Self {
        self.mishap = Box::new(mishap);
        self
    }

    /// Caches prompts by each provider's rules. The cache never expires.
    pub fn cache(mut self) -> Self {
        self.cache = true;
        self
    }

    /// Compresses replies that are not streams, whatever the request accepts.
    pub fn gzip(mut self) -> Self {
        self.gzip = true;
        self
    }

    /// Waits this long before a plain reply, and before each event of a stream.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    pub fn start(self) -> Provider {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let server = Arc::new(Server::new(self));
        let accepting = Arc::clone(&server);
        thread::spawn(move || accepting.accept(&listener));
        Provider { address, server }
    }
}

pub struct Provider {
    address: SocketAddr,
    server: Arc<Server>,
}

impl Provider {
    /// Starts a provider whose model calls `get_order`, then `refund`, then answers.
    pub fn start() -> Self {
        Self::with().start()
    }

    pub fn with() -> Options {
        Options {
            model: Box::new(model::follow(model::refund_plan())),
            mishap: Box::new(|_| None),
            cache: false,
            gzip: false,
            delay: Duration::ZERO,
        }
    }

    /// The address, without `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every exchange so far. Each is logged before its reply is sent.
    pub fn log(&self) -> Vec<LoggedRequest> {
        self.server.state().log.clone()
    }

    pub fn bill(&self) -> Bill {
        self.server.state().log.iter().map(|exchange| exchange.bill).sum()
    }

    /// Returns the bill, and clears it and the log. The cache stays warm.
    pub fn take_bill(&self) -> Bill {
        self.server.state().log.drain(..).map(|exchange| exchange.bill).sum()
    }

    /// Lets every held reply go on, now and later.
    pub fn release(&self) {
        self.server.released.store(true, SeqCst);
    }

    /// Hangs up on every later connection. The port is kept, or another test's provider could get it.
    pub fn stop(&self) {
        self.server.stopped.store(true, SeqCst);
    }

    /// How many connections arrived after [`stop`](Self::stop).
    pub fn turned_away(&self) -> usize {
        self.server.turned_away.load(SeqCst)
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.release();
        self.server.closed.store(true, SeqCst);
        // Wakes the accepting thread, so that it sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}
