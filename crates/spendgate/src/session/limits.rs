//! The breaker stage: whether an attempt may go on.

use spendgate_core::budget::Spend;
use spendgate_core::{Charge, Source, Usage};
use spendgate_wire::Observed;

use super::{Attempt, Session, State};
use crate::Breaker;

impl Attempt {
    /// Sets the request's likely spend aside, or says why it is refused. `asked` is an empty charge to its model.
    pub(crate) fn admit(&mut self, asked: Charge) -> Result<(), String> {
        self.within_attempts()?;
        let (plan, pricing) = (self.session.plan(), self.session.pricing());
        if plan.breakers.is_empty() || self.is_spared() {
            return Ok(());
        }
        let mut state = self.session.state();
        let record = state.builder.record(self.index);
        let parent = record.parent.map(|parent| state.builder.record(parent));
        let (charge, has_answered) = {
            let forecast = &self.session.experience().forecast;
            (forecast.charge(record, parent, asked), forecast.knows(&record.request.model))
        };
        let cost = self.caps_cost().then(|| pricing.book.cost_of_calls(&charge, 1, pricing.date)).flatten();
        // The name asked for may be an alias, so a model gets one reply in which to give a name that has a price.
        if cost.is_none() && has_answered && plan.breakers.iter().any(Breaker::promises_a_cost) {
            return Err(format!(
                "model {} has no known price, so the cap on cost cannot be kept",
                charge.model
            ));
        }
        let likely =
            Spend { requests: 1, tokens: charge.usage.total_tokens(), cost: cost.unwrap_or_default() };
        for (position, breaker) in plan.breakers.iter().enumerate() {
            let admitted = breaker.lock().admit(likely);
            if let Err(why) = admitted {
                plan.breakers[..position]
                    .iter()
                    .for_each(|earlier| earlier.lock().settle(likely, Spend::default()));
                state.why_breaker_opened.get_or_insert(why.clone());
                return Err(why);
            }
        }
        self.held = Some(likely);
        Ok(())
    }

    /// Counts a request to an unmetered endpoint against the caps that were asked for.
    pub(crate) fn admit_unpriced(&self) -> Result<(), String> {
        let (plan, mut state) = (self.session.plan(), self.session.state());
        let record = state.builder.record(self.index);
        let endpoint = record.request.target().to_owned();
        if !record.may_cost_unseen() || self.is_spared() || plan.scenario.is_free(&endpoint) {
            return Ok(());
        }
        if plan.breakers.iter().any(Breaker::promises_a_cost)
            && !self.session.experience().unpriced.insert(endpoint.clone())
        {
            return Err(format!("{endpoint} has no known price, so the cap on cost cannot be kept"));
        }
        let one = Spend { requests: 1, ..Spend::default() };
        for mut breaker in plan.breakers.iter().filter(|it| it.is_explicit()).map(Breaker::lock) {
            breaker.admit(one).inspect_err(|why| _ = state.why_breaker_opened.get_or_insert(why.clone()))?;
            breaker.settle(one, one);
        }
        Ok(())
    }

    /// If not, no request has to wait for the price table to load.
    fn caps_cost(&self) -> bool {
        self.session.plan().breakers.iter().any(|breaker| breaker.lock().caps().cost.is_some())
    }

    pub(crate) fn within_attempts(&self) -> Result<(), String> {
        let Some(most) = self.session.plan().most_attempts else { return Ok(()) };
        let state = self.session.state();
        let record = state.builder.record(self.index);
        let of_call =
            |other: &&spendgate_core::Record| (other.kind, other.call) == (record.kind, record.call);
        let retries =
            || state.builder.ledger().records.iter().filter(of_call).filter(|other| other.retry).count();
        if record.attempt > most && record.retry && retries() >= most as usize {
            return Err(format!("{} has been tried {most} times", record.label()));
        }
        Ok(())
    }

    /// Replaces what was set aside with the bill.
    pub(super) fn release(&mut self) {
        let mut guard = self.session.state();
        let state = &mut *guard;
        let record = state.builder.record(self.index);
        self.session.experience().forecast.learn(record);
        let Some(held) = self.held.take() else { return };
        // Unknown is never zero, so the forecast stands in for it.
        let billed = Spend {
            requests: 1,
            tokens: record.bill.usage().as_ref().map_or(held.tokens, Usage::total_tokens),
            cost: self
                .caps_cost()
                .then(|| self.session.pricing().cost(record))
                .flatten()
                .unwrap_or(held.cost),
        };
        self.session.settle_breakers(state, held, billed);
    }
}

impl Session {
    /// Settles a reply that was written in the background, and has now been fetched.
    pub(crate) fn settle_late(&self, index: usize, observed: &Observed) {
        let mut guard = self.state();
        let state = &mut *guard;
        let ended = state.builder.record(index).ended;
        state.builder.deliver(index, observed.reply(), observed.failure.clone(), ended);
        if state.builder.record(index).source == Source::Live {
            let record = state.builder.record(index);
            let bill = observed.bill(&record.request, state.builder.estimator());
            let answer = record.answer.clone();
            state.builder.bill(index, bill, answer);
            let record = state.builder.record(index);
            let tokens = record.bill.usage().unwrap_or_default().total_tokens();
            let billed = Spend { requests: 0, tokens, cost: self.pricing().cost(record).unwrap_or_default() };
            self.settle_breakers(state, Spend::default(), billed);
        }
    }

    fn settle_breakers(&self, state: &mut State, held: Spend, billed: Spend) {
        for breaker in &self.plan().breakers {
            let mut breaker = breaker.lock();
            let was_open = breaker.why_open().is_some();
            breaker.settle(held, billed);
            if let Some(why) = breaker.why_open().filter(|_| !was_open) {
                state.why_breaker_opened.get_or_insert(why.to_owned());
            }
        }
    }
}
