//! The chaos stage's bookkeeping: which rule strikes an attempt, and what came of it.

use std::time::Duration;

use spendgate_core::chaos::{Allowance, FaultRule, QuotaBucket};
use spendgate_core::ledger::{FaultKind, Injection};

use super::Attempt;

/// A rule whose turn it is. It counts as not applicable until it is fired.
pub(crate) struct PendingFault {
    pub(crate) rule: FaultRule,
    injection: usize,
}

impl Attempt {
    pub(crate) fn draw_fault(&self) -> Option<PendingFault> {
        let schedule = self.session.chaos()?;
        let mut guard = self.session.state();
        let state = &mut *guard;
        let record = state.builder.record(self.index);
        let key = |rule| (record.kind, record.call, rule);
        let rule = schedule.rule_for(record, self.session.plan().case.as_deref(), |rule| {
            state.turns.get(&key(rule)).copied().unwrap_or_default()
        })?;
        // A kill starts every case again, so the first case to meet it is the only one.

        let has_killed = self.session.shared.common.signals.borrow().kills > 0;
        if schedule.profile.faults[rule].kind == FaultKind::Kill
            && has_killed
            && !state.builder.ledger().records.iter().any(|record| record.fault == Some(FaultKind::Kill))
        {
            return None;
        }
        *state.turns.entry(key(rule)).or_default() += 1;
        state.injections.push(Injection { record: self.index, rule: Some(rule), applied: false });
        Some(PendingFault {
            rule: schedule.profile.faults[rule].clone(),
            injection: state.injections.len() - 1,
        })
    }

    pub(crate) fn fire(&self, pending: &PendingFault) {
        let mut state = self.session.state();
        state.injections[pending.injection].applied = true;
        state.builder.record_mut(self.index).fault = Some(pending.rule.kind);
        self.hand_over_fault(pending.rule.kind, state.injections[pending.injection].rule);
        if pending.rule.kind == FaultKind::Kill {
            self.session.script_cursor().restarted = true;
            self.session.signal(|signals| signals.kills += 1);
        }
    }

    pub(crate) fn fire_without_rule(&self, kind: FaultKind) {
        let mut state = self.session.state();
        state.injections.push(Injection { record: self.index, rule: None, applied: true });
        state.builder.record_mut(self.index).fault = Some(kind);
        self.hand_over_fault(kind, None);
    }

    /// Takes the request from the profile's quota. Gives what is left, and the wait if it did not fit.
    pub(crate) fn take_quota(&self) -> (Vec<(&'static str, Allowance)>, Option<Duration>) {
        let mut guard = self.session.state();
        let now = guard.now();
        let state = &mut *guard;
        let Some(quota) = self.session.chaos().and_then(|chaos| chaos.profile.quota) else {
            return (Vec::new(), None);
        };
        let quota = state.quota.get_or_insert_with(|| QuotaBucket::new(quota));
        let tokens = state.builder.estimator().input(&state.builder.record(self.index).request);
        let wait = quota.take(tokens, now).err();
        if wait.is_some() {
            state.injections.push(Injection { record: self.index, rule: None, applied: true });
            state.builder.record_mut(self.index).fault = Some(FaultKind::RateLimit);
        }
        (quota.allowances().collect(), wait)
    }
}
