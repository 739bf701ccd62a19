//! The model behind the session's layers. It has a prompt cache, can be overloaded, and keeps the true bill.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use spendgate::Session;
use tower::{Layer, ServiceExt, service_fn};

use crate::model::{self, Bill, Model, Prefix, Reply, Request};
use crate::project::Random;
use crate::service::Service;
use crate::text::Question;
use crate::wire;

const LATENCY: Duration = Duration::from_millis(700);
const SLOW_LATENCY: Duration = Duration::from_secs(5);
/// The timeout of a client that is impatient, and of any other.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// The provider during one command. Its cache starts cold.
#[derive(Clone, Default)]
pub(crate) struct Provider(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    cache: Vec<Prefix>,
    payments: Vec<Payment>,
    /// The case whose requests fail, and how many more of them do.
    outage: Option<(String, usize)>,
    /// The outage does not strike the greeting.
    spares_greeting: bool,
    /// Without it, each reply has its mean length.
    noise: Option<Random>,
}

#[derive(Clone, Debug)]
pub(crate) struct Payment {
    pub(crate) case: String,
    pub(crate) question: Question,
    pub(crate) bill: Bill,
    pub(crate) dollars: f64,
}

impl Provider {
    pub(crate) fn noisy(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State { noise: Some(Random::seed_from_u64(seed)), ..State::default() })))
    }

    /// Draws the length of a reply. The product of two factors is skewed as real lengths are, and has a mean of 1.
    fn vary(&self, mut bill: Bill) -> Bill {
        if let Some(random) = &mut self.0.lock().unwrap().noise {
            let factor = random.random_range(0.7..1.3) * random.random_range(0.7..1.3);
            let text = (bill.output - bill.reasoning()) as f64;
            bill.output = (text * factor).round() as u64 + bill.reasoning();
        }
        bill
    }

    pub(crate) fn overload(&self, case: String, times: usize, spares_greeting: bool) {
        let mut state = self.0.lock().unwrap();
        (state.outage, state.spares_greeting) = (Some((case, times)), spares_greeting);
    }

    pub(crate) fn payments(&self) -> Vec<Payment> {
        self.0.lock().unwrap().payments.clone()
    }

    /// Bills a request, and says whether it read from the cache. `None` if it meets the outage.
    fn charge(&self, case: String, question: Question, bill: Bill) -> Option<bool> {
        let mut state = self.0.lock().unwrap();
        let is_spared = state.spares_greeting && question == Question::GREETING;
        if let Some((struck, times @ 1..)) = &mut state.outage
            && *struck == case
            && !is_spared
        {
            *times -= 1;
            return None;
        }
        let reads_cache = bill.cached.is_some_and(|prefix| state.cache.contains(&prefix));
        state.cache.extend(bill.cached);
        let dollars = bill.cost(if reads_cache { 0.0 } else { 1.0 });
        state.payments.push(Payment { case, question, bill, dollars });
        Some(reads_cache)
    }
}

/// One case's way to the provider, through the session.
pub(crate) struct Connection {
    pub(crate) session: Session,
    pub(crate) provider: Provider,
    pub(crate) service: Service,
    pub(crate) case: String,
    pub(crate) sends_header: bool,
    /// The key that the model repeats in its answers.
    pub(crate) secret: Option<String>,
    pub(crate) has_slow_replies: bool,
    pub(crate) timeout: Duration,
    pub(crate) states_timeout: bool,
}

impl Connection {
    /// The session, for a call that has no header to name its case in.
    pub(crate) fn session_of_case(&self) -> Session {
        if self.sends_header { self.session.case(&self.case) } else { self.session.clone() }
    }

    pub(crate) async fn chat(&self, request: &Request) -> Option<Reply> {
        let (reply, bill) = model::answer(request);
        let bill = self.provider.vary(bill);
        let (question, asked) = (reply.stamp.question, request.clone());
        let secret = self.secret.clone();
        let answer =
            move |reads_cache| wire::write_reply(&asked, &reply, secret.as_deref(), &bill, reads_cache);
        let body = self.post(wire::url(request.model), wire::write_request(request), question, bill, answer);
        let body = tokio::time::timeout(self.timeout, body).await.ok()??;
        let reply = wire::read_reply(&body);
        if let Some(secret) = self.secret.as_ref().filter(|_| reply.tool.is_none()) {
            assert!(body.to_string().contains(secret), "the agent got a placeholder or an old key: {body}");
        }
        Some(reply)
    }

    pub(crate) async fn embed(&self, question: Question, texts: &[String]) -> Option<Vec<Vec<f32>>> {
        let (vectors, bill) = model::embed(texts);
        let answer = move |_| wire::write_vectors(&vectors, &bill);
        let body = self.post(wire::EMBEDDINGS_URL, wire::write_inputs(texts), question, bill, answer);
        Some(wire::read_vectors(&body.await?))
    }

    /// The body of a successful response. The provider is asked and paid only if the session lets the request through.
    async fn post(
        &self,
        url: &str,
        body: Value,
        question: Question,
        bill: Bill,
        answer: impl Fn(bool) -> Value + Clone + Send + 'static,
    ) -> Option<Value> {
        let (provider, case) = (self.provider.clone(), self.case.clone());
        let is_slow = self.has_slow_replies && question.is_hard() && bill.model != Model::Embedding;
        let upstream = service_fn(move |_: http::Request<Full<Bytes>>| {
            let (status, body) = match provider.charge(case.clone(), question, bill) {
                Some(reads_cache) => (200, answer(reads_cache)),
                None => (503, json!({ "error": { "type": "server_error", "message": "overloaded" } })),
            };
            async move {
                tokio::time::sleep(if is_slow { SLOW_LATENCY } else { LATENCY }).await;
                let response =
                    http::Response::builder().status(status).header("content-type", "application/json");
                Ok::<_, Infallible>(response.body(Full::new(Bytes::from(body.to_string()))).unwrap())
            }
        });
        let mut request = http::Request::post(url).header("content-type", "application/json");
        if self.sends_header {
            request = request.header("x-spendgate-case", &self.case);
        }
        if self.states_timeout {
            request = request.header("x-stainless-read-timeout", self.timeout.as_secs());
        }
        let request = request.body(Full::new(Bytes::from(body.to_string()))).unwrap();
        let response = self.session.model_layer().layer(upstream).oneshot(request).await.ok()?;
        let is_success = response.status().is_success();
        let bytes = response.into_body().collect().await.ok()?.to_bytes();
        is_success.then(|| serde_json::from_slice(&bytes).expect("a reply is JSON"))
    }
}
