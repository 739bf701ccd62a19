//! What passes between the stages: a call on its way down, and its answer on the way back.

use bytes::Bytes;
use http::{Request, Response};
use spendgate_wire::{Json, ModelCall, Observed, Rendered};
use tower::{BoxError, Service};

use super::client::Client;
use super::respond::respond;
use crate::Body;
use crate::session::Attempt;

/// A stage is a Tower service, and knows only that there is a next one.
pub(super) trait Stage:
    Service<Box<Call>, Response = Answer, Error = BoxError, Future: Send> + Copy + Send + 'static
{
}

impl<S> Stage for S where
    S: Service<Box<Call>, Response = Answer, Error = BoxError, Future: Send> + Copy + Send + 'static
{
}

/// A model request on its way to its source. It travels in a box, or each stage would make room for a copy.
pub(super) struct Call {
    pub(super) in_flight: Box<InFlight>,
    pub(super) request: Request<Bytes>,
    pub(super) client: Client,
    /// A stage means to change or delay the reply, so it must be read and billed whole before it comes back.
    pub(super) holds_reply: bool,
}

/// The state of a request that lasts until the reply has ended.
pub(super) struct InFlight {
    pub(super) attempt: Attempt,
    pub(super) call: ModelCall,
}

/// A response on its way to the agent.
pub(super) struct Answer {
    pub(super) in_flight: Box<InFlight>,
    pub(super) response: Response<Body>,
    /// The whole reply, if it was played back or held. It is `None` also where the source failed by itself.
    pub(super) document: Option<Json>,
    /// The response has a usage chunk that the client did not ask for.
    pub(super) hides_usage: bool,
    /// spendgate turned the request away, and the attempt is settled.
    pub(super) is_refusal: bool,
}

impl Answer {
    pub(super) fn new(in_flight: Box<InFlight>, response: Response<Body>) -> Self {
        Self { in_flight, response, document: None, hides_usage: false, is_refusal: false }
    }

    /// Answers in the provider's place. What is not billed by now is free.
    pub(super) fn made(mut in_flight: Box<InFlight>, rendered: Rendered) -> Self {
        in_flight.attempt.bill_unseen();
        Self::new(in_flight, respond(rendered))
    }

    /// Turns the request away. `for_good` says that the agent must now stop.
    pub(super) fn refusal(mut in_flight: Box<InFlight>, why: &str, for_good: bool) -> Self {
        in_flight.attempt.refuse(why, for_good);
        let response = respond(in_flight.call.render_refusal(why));
        Self { is_refusal: true, ..Self::new(in_flight, response) }
    }
}

/// Settles the provider's side from what it sent.
pub(super) fn bill(attempt: &mut Attempt, observed: &Observed) {
    if !attempt.is_billed() {
        let bill = attempt.bill_for(observed);
        attempt.bill(bill, || observed.is_readable().then(|| observed.answer()));
    } else {
        attempt.keep_answer(|| observed.is_readable().then(|| observed.answer()));
    }
}
