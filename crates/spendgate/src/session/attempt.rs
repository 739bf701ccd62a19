//! One attempt's record, from its arrival until both of its sides are settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spendgate_core::budget::Spend;
use spendgate_core::cost::Estimator;
use spendgate_core::replay::{Arrival, Recording};
use spendgate_core::{
    Answer, Basis, Bill, Charge, Failure, FailureKind, Record, RecordKind, Reply, Source, Usage,
};

use spendgate_wire::Observed;

use super::{Replies, Session};

/// Dropping it settles whichever side is still open, so every attempt is settled exactly once.
pub(crate) struct Attempt {
    pub(crate) session: Session,
    /// The record's index in the ledger.
    pub(crate) index: usize,
    /// What the breakers have set aside.
    pub(super) held: Option<Weighed>,
    /// An empty charge to the model, once the request is on its way to a provider.
    sent: Option<Charge>,
    /// Stands in for whatever the reply's bytes would say.
    forced_failure: Option<Failure>,
    is_live: bool,
    is_being_billed: bool,
    /// The provider had the request, and its own count of it never came.
    pub(super) is_cut_short: bool,
    pub(crate) unread: Option<Unread>,
    billed: bool,
    delivered: bool,
}

/// Marks a typed client's response. While it is set, nothing could be read of the reply, so its bill is unknown.
#[derive(Clone, Default)]
pub(crate) struct Unread(pub(crate) Arc<AtomicBool>);

/// What a request may come to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weighed {
    pub(super) input: Spend,
    pub(super) likely: Spend,
    pub(super) most: Spend,
}

impl Session {
    /// The attempt's own session is the part that its case has.
    pub(crate) fn open(&self, mut arrival: Arrival) -> Attempt {
        self.passing_to(self.part_for(&mut arrival)).open_here(arrival, None)
    }

    /// A part of this session, with what the layers above have said of the request.
    pub(super) fn passing_to(&self, part: Self) -> Self {
        Self { shared_schedule: self.shared_schedule.clone(), handover: self.handover.clone(), ..part }
    }

    /// Without `is_live`, the session's source of replies decides that.
    fn open_here(&self, mut arrival: Arrival, is_live: Option<bool>) -> Attempt {
        self.signal(|signals| signals.unsettled += 1);
        let (busy_clock, mut state) = (self.busy_clock(), self.state());
        state.redact(&mut arrival.request.prompt);
        let started = state.now();
        let sequence = self.shared.common.arrivals.fetch_add(1, Ordering::Relaxed);
        let index = state.builder.open(Arrival { started, sequence, ..arrival });
        if let Some(clock) = &busy_clock {
            state.end_wait(index, clock);
        }
        let missing_values = self.find_removed_values(&mut state, index);
        let record = state.builder.record(index);
        let is_live = is_live.unwrap_or_else(|| match &self.plan().replies {
            Replies::ReplayOrLive(..) if !missing_values.is_empty() => true,
            Replies::ReplayOrLive(_, reusable) => !reusable.covers(
                record,
                record.parent.map(|parent| state.builder.record(parent)),
                state.playback.has_gone_live,
            ),
            replies => matches!(replies, Replies::Live),
        });
        state.playback.has_gone_live |= is_live && record.kind == RecordKind::Llm && !record.request.embeds;
        let record = state.builder.record_mut(index);
        record.source = if is_live { Source::Live } else { self.source() };
        if !is_live {
            record.missing_values = missing_values;
        }
        // A figure that is read while the reply is on its way must not look like zero.
        if record.kind == RecordKind::Llm {
            record.bill = Bill::unknown();
        }
        self.count_request(record);
        Attempt {
            session: self.clone(),
            index,
            held: None,
            sent: None,
            forced_failure: None,
            is_live,
            is_being_billed: false,
            is_cut_short: false,
            unread: None,
            billed: false,
            delivered: false,
        }
    }
}

impl Attempt {
    /// Opens a request that travels within this one, and so is live if this one is.
    pub(crate) fn open_beside(&self, arrival: Arrival) -> Self {
        self.session.open_here(arrival, Some(self.is_live))
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Record, &Estimator) -> T) -> T {
        let state = self.session.state();
        read(state.builder.record(self.index), state.builder.estimator())
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Record)) {
        edit(self.session.state().builder.record_mut(self.index));
    }

    /// From here on, giving up does not make the request free.
    pub(crate) fn mark_sent(&mut self, asked: Charge) {
        self.sent = Some(asked);
        self.is_being_billed = self.read(|record, _| !record.request.stream);
        if self.is_being_billed {
            self.session.signal(|signals| signals.being_billed += 1);
        }
    }

    /// Notes that the reply has begun, or that none will.
    pub(crate) fn begin_reply(&self) {
        let mut state = self.session.state();
        state.builder.record_mut(self.index).first_byte = state.now();
        state.builder.begin_reply(self.index);
    }

    pub(crate) fn fail_as(&mut self, failure: Failure) {
        self.forced_failure = Some(failure);
    }

    pub(crate) fn is_billed(&self) -> bool {
        self.billed
    }

    /// Settles the provider's side, unless that has been done.
    pub(crate) fn bill(&mut self, bill: Bill, answer: impl FnOnce() -> Option<Answer>) {
        if !std::mem::replace(&mut self.billed, true) {
            let answer = self.session.plan().records.then(answer).flatten();
            let bill = self.exchange_bill(bill);
            let mut state = self.session.state();
            state.builder.bill(self.index, bill, answer);
            let record = state.builder.record_mut(self.index);
            // A provider stops a stream that nobody reads, and finishes any other reply.
            record.was_unseen = self.is_cut_short && !record.request.stream;
            self.session.count_bill(record, false);
            drop(state);
            self.release();
        }
    }

    /// What a provider billed for this reply. Where it broke off, that is more than was seen.
    pub(crate) fn bill_for(&mut self, observed: &Observed) -> Bill {
        if self.unread.as_ref().is_some_and(|unread| unread.0.load(Ordering::Relaxed)) {
            return Bill::unknown();
        }
        let bill = self.read(|record, estimator| {
            let (mut bill, request) = (observed.bill(&record.request, estimator), &record.request);
            let forecast = &mut self.session.usage_history().forecast;
            if bill.basis == Basis::Reported && !bill.charges.is_empty() {
                forecast.learn_hidden(request, observed.written(), bill.main_usage());
            } else if request.stream && observed.failure.is_some() {
                forecast.add_hidden(&mut bill, request, &self.session.plan().prices);
            }
            bill
        });
        self.is_cut_short = self.is_live && observed.failure.is_some() && bill.basis != Basis::Reported;
        bill
    }

    /// Bills a request that reached a provider, and whose reply was never seen.
    pub(crate) fn bill_unseen(&mut self) {
        // An estimate is the dearest thing that a request can need, so none is made for nothing.
        let bill = self.sent.take().filter(|_| !self.billed).map(|asked| {
            let state = self.session.state();
            let record = state.builder.record(self.index);
            // A provider stops a stream that nobody reads, and finishes any other reply.
            let output = if record.request.stream {
                0
            } else {
                self.session.usage_history().forecast.typical_output(record)
            };
            let usage = Usage::new(state.builder.estimator().input(&record.request), output);
            let is_known = !record.request.prompt.is_empty();
            let mut bill = if is_known {
                Bill::new(Basis::Estimated, Charge { usage, ..asked })
            } else {
                Bill::unknown()
            };
            if record.request.stream {
                self.session.usage_history().forecast.add_hidden(
                    &mut bill,
                    &record.request,
                    &self.session.plan().prices,
                );
            }
            bill
        });
        self.is_cut_short |= bill.is_some();
        self.bill(bill.unwrap_or_default(), || None);
    }

    /// Settles the agent's side. A stream does so when its content is done, and again when it ends.
    pub(crate) fn deliver(&mut self, mut reply: Reply, failure: Option<Failure>) {
        self.delivered = true;
        let failure = self.forced_failure.clone().or(failure);
        let (busy_clock, mut state) = (self.session.busy_clock(), self.session.state());
        // A request is placed by the replies in its history, so both must lose the same values.
        let mut whole_calls = std::mem::take(&mut state.builder.record_mut(self.index).whole_calls);
        state.redact(&mut reply.blocks);
        state.redact(&mut whole_calls);
        state.builder.record_mut(self.index).whole_calls = whole_calls;
        let (now, record) = (state.now(), state.builder.record(self.index));
        // An agent may hold an error's body unread while it waits, and the wait counts from the error.
        let ended = if record.is_good() { now } else { record.ended };
        if let Some(clock) = busy_clock.filter(|_| record.is_good() && failure.is_some()) {
            state.begin_wait(self.index, &clock);
        }
        for retry in state.builder.deliver(self.index, reply, failure, ended) {
            self.session.count_retry(state.builder.record(retry));
        }
    }

    /// Turns the request away. `for_good` says that the agent must now stop.
    pub(crate) fn refuse(&mut self, why: &str, for_good: bool) {
        self.fail_as(Failure::new(FailureKind::Refused, why));
        self.deliver(Reply::default(), None);
        let refusals = {
            let mut state = self.session.state();
            state.refusals += 1;
            state.refusals
        };
        self.session.signal(|signals| {
            signals.refusals = signals.refusals.max(refusals);
            signals.refused_for_good |= for_good;
        });
    }

    /// The recording, if it answers this tool call.
    pub(crate) fn replayed_from(&self) -> Option<Arc<Recording>> {
        let is_replayed = self.read(|record, _| self.session.plan().replays_tool(&record.request));
        if is_replayed { self.session.replayed_tools().cloned() } else { None }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_live
    }

    /// Whether a recording answers it in a run that pays for others. It then takes nothing from a cap.
    pub(super) fn is_replayed(&self) -> bool {
        self.session.plan().is_live && !self.is_live
    }

    /// Keeps a replayed answer for the new recording.
    pub(crate) fn keep_answer(&self, answer: impl FnOnce() -> Option<Answer>) {
        if self.session.plan().records && self.is_replayed() {
            let answer = answer();
            self.edit(|record| record.answer = answer);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.delivered {
            self.deliver(
                Reply::default(),
                Some(Failure::new(FailureKind::Cancelled, "the agent stopped waiting")),
            );
        }
        self.bill_unseen();
        self.read(|record, _| {
            self.session.count_reply(record);
            if let Some(observer) = &self.session.plan().observer {
                observer(record, self.session.pricing());
            }
        });
        self.session.signal(|signals| {
            signals.unsettled -= 1;
            signals.being_billed -= usize::from(self.is_being_billed);
        });
    }
}
