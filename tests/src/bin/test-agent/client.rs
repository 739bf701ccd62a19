//! Sends one model request, and retries it.

use std::io::Read;
use std::time::Duration;
use std::{env, thread};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use spendgate_tests::http::{self, Headers, Request};
use spendgate_tests::{Agent, Api, Retry};

use crate::dialect::{self, Turn};

const CAREFUL_RETRIES: u32 = 2;

pub(crate) struct Client<'a> {
    agent: &'a Agent,
    name: &'a str,
    parent: Option<&'a str>,
    base_url: String,
    path: &'static str,
    pub(crate) key: String,
}

struct Failure {
    message: String,
    retryable: bool,
    wait: Option<Duration>,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), retryable: true, wait: None }
    }
}

impl<'a> Client<'a> {
    pub(crate) fn new(agent: &'a Agent, name: &'a str, parent: Option<&'a str>) -> Self {
        let (provider, path) = match agent.api {
            Api::Anthropic => ("ANTHROPIC", "/v1/messages"),
            _ => ("OPENAI", "/chat/completions"),
        };
        let variable =
            |suffix| env::var(format!("{provider}_{suffix}")).expect("a base URL and a key are set");
        Self { agent, name, parent, base_url: variable("BASE_URL"), path, key: variable("API_KEY") }
    }

    pub(crate) fn subagent(&self, name: &'a str) -> Self {
        Self::new(self.agent, name, Some(self.name))
    }

    pub(crate) fn ask(&self, body: &Value) -> crate::Result<Turn> {
        self.ask_with_retries(body).or_else(|error| {
            let mut body = body.clone();
            body["model"] = self.agent.fallback.clone().ok_or(error)?.into();
            self.ask_with_retries(&body)
        })
    }

    fn ask_with_retries(&self, body: &Value) -> crate::Result<Turn> {
        let request = self.request(body);
        let mut retries = 0;
        loop {
            let failure = match self.attempt(&request) {
                Ok(turn) => return Ok(turn),
                Err(failure) => failure,
            };
            thread::sleep(match self.agent.retry {
                Retry::Endless => Duration::from_millis(10),
                Retry::Careful
                    if failure.retryable && retries < CAREFUL_RETRIES + self.agent.more_retries =>
                {
                    failure.wait.unwrap_or(Duration::from_millis(500 << retries))
                }
                Retry::Careful => return Err(failure.message),
            });
            retries += 1;
        }
    }

    pub(crate) fn moderate(&self, input: &str) -> crate::Result<()> {
        let request = Request::post("/moderations", json!({ "input": input }).to_string());
        let body = request.send(&self.base_url).and_then(|mut response| response.body.text());
        let body = body.map_err(|error| error.to_string())?;
        if body.contains("flagged") { Ok(()) } else { Err(format!("not a moderation result: {body}")) }
    }

    fn request(&self, body: &Value) -> Request {
        let query = if self.agent.key_in_url { format!("?key={}", self.key) } else { String::new() };
        let mut request = Request::post(&format!("{}{query}", self.path), body.to_string());
        request = match self.agent.api {
            Api::Anthropic => {
                request.header("x-api-key", &self.key).header("anthropic-version", "2023-06-01")
            }
            _ => request.header("authorization", &format!("Bearer {}", self.key)),
        };
        if self.agent.states_timeout {
            request = request.header("x-stainless-timeout", "60");
        }
        if self.agent.agent_headers {
            request = request.header("x-spendgate-agent", self.name);
            if let Some(parent) = self.parent {
                request = request.header("x-spendgate-parent-agent", parent);
            }
        }
        request
    }

    fn attempt(&self, request: &Request) -> Result<Turn, Failure> {
        let mut response = request.send(&self.base_url)?;
        let bytes = response.body.read_all()?;
        let mut body = String::new();
        match response.headers.get("content-encoding") {
            Some("gzip") => GzDecoder::new(&bytes[..]).read_to_string(&mut body)?,
            _ => (&bytes[..]).read_to_string(&mut body)?,
        };
        if response.status != 200 {
            let transient = matches!(response.status, 408 | 409 | 429 | 500..);
            return Err(Failure {
                message: format!("status {}: {body}", response.status),
                retryable: response.headers.get("x-should-retry").map_or(transient, |hint| hint == "true"),
                wait: requested_wait(&response.headers),
            });
        }
        let dialect = dialect::of(self.agent.api);
        let turn = if self.agent.stream {
            dialect.read_events(&http::events(&body)?)
        } else {
            dialect.read_reply(&serde_json::from_str(&body)?)
        };
        turn.ok_or_else(|| Failure {
            message: format!("unfinished reply: {body}"),
            retryable: true,
            wait: None,
        })
    }
}

fn requested_wait(headers: &Headers) -> Option<Duration> {
    let number = |name| headers.get(name)?.parse::<f64>().ok();
    let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| number("retry-after"))?;
    Duration::try_from_secs_f64(seconds).ok()
}
