//! How a chaos layer tells a budget what an attempt was billed, where the two could not share one record.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spendgate_core::Bill;
use spendgate_core::ledger::{FaultKind, Injection};

use super::{Attempt, Session};

/// One end of the link between the two records of an attempt.
#[derive(Clone, Default)]
pub(crate) struct Handover {
    handed: Arc<Mutex<Handed>>,
    is_below: bool,
}

#[derive(Default)]
struct Handed {
    /// The bill, and whether the provider's own count of it never came.
    bill: Option<(Bill, bool)>,
    /// The fault that struck, and the position of its rule.
    fault: Option<(FaultKind, Option<usize>)>,
}

impl Handover {
    fn lock(&self) -> MutexGuard<'_, Handed> {
        self.handed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Session {
    /// The same session, for one request that a chaos layer further down may strike.
    pub(crate) fn taking_over(&self) -> Self {
        Self { handover: Some(Handover::default()), ..self.clone() }
    }

    /// The same session, for a request that `above` is taking over.
    pub(crate) fn handing_over_to(self, above: &Self) -> Self {
        Self { handover: above.handover.clone().map(|link| Handover { is_below: true, ..link }), ..self }
    }
}

impl Attempt {
    pub(super) fn hand_over_fault(&self, kind: FaultKind, rule: Option<usize>) {
        if let Some(link) = self.session.handover.as_ref().filter(|link| link.is_below) {
            link.lock().fault = Some((kind, rule));
        }
    }

    /// Returns the bill that counts, which is that of the layer nearest to the provider.
    pub(super) fn exchange_bill(&mut self, own: Bill) -> Bill {
        let Some(link) = &self.session.handover else { return own };
        if link.is_below {
            link.lock().bill = Some((own.clone(), self.is_cut_short));
            return own;
        }
        let Handed { bill, fault } = std::mem::take(&mut *link.lock());
        if let Some((kind, rule)) = fault {
            let mut state = self.session.state();
            state.injections.push(Injection { record: self.index, rule, applied: true });
            state.builder.record_mut(self.index).fault = Some(kind);
        }
        let Some((bill, is_cut_short)) = bill else { return own };
        self.is_cut_short = is_cut_short;
        bill
    }
}
