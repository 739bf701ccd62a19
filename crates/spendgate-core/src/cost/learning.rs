//! Calibrates an estimator on the counts in a ledger.

use super::Estimator;
use crate::ledger::{Basis, Ledger, Record};

impl Record {
    /// Calibrates an estimator on this record. Its input counts only if the provider counted exactly the prompt that we saw.
    pub(crate) fn teach(&self, estimator: &mut Estimator) {
        let input = self.bill.main_usage().input_tokens;
        let provider_added_input = self.reply.has_server_tool();
        let history_unseen =
            self.request.prompt.is_empty() || (self.request.held_history.is_some() && self.parent.is_none());
        if self.bill.basis <= Basis::Partial && input > 0 && !provider_added_input && !history_unseen {
            estimator.learn(&self.request, input);
        }
        estimator.learn_reasoning(&self.request, &self.reply.blocks, self.bill.main_usage().reasoning_tokens);
    }
}

impl Ledger {
    /// An estimator calibrated on the counts that providers gave for these requests.
    pub fn estimator(&self) -> Estimator {
        let mut estimator = Estimator::default();
        self.model_requests().for_each(|record| record.teach(&mut estimator));
        estimator
    }
}
