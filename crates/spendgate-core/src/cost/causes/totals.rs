//! Causes against a baseline of format 1 whose requests were not stored. It has only each part's totals.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::cache::Shift;
use super::effects::Effects;
use super::lines::{self, Subject};
use super::{Cause, Explainer, calls_and_retried};
use crate::cost::breakdown::Rates;
use crate::cost::{Part, Span, spans};
use crate::ledger::{Block, BlockKind, Ledger, Usage};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Parts(BTreeMap<String, Total>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
struct Total {
    /// The requests that had it.
    sent: u64,
    total_tokens: u64,
    /// What it would have cost with no cache, and what it did cost.
    uncached_usd: f64,
    cost_usd: f64,
}

/// Format 1 calls all the rest of a prompt its history.
fn part_named(name: &str) -> Part {
    match name.split_once(": ") {
        Some(("tool definition", tool)) => Part::ToolDefinition(tool.into()),
        Some(("tool results", tool)) => Part::ToolResults(tool.into()),
        _ => [Part::System, Part::Output].into_iter().find(|it| it.name() == name).unwrap_or(Part::History),
    }
}

impl Parts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn scale_dollars(&mut self, factor: f64) {
        for total in self.0.values_mut() {
            (total.uncached_usd, total.cost_usd) = (total.uncached_usd * factor, total.cost_usd * factor);
        }
    }

    /// The whole run as one request. A part counts as edited if its size differs.
    fn spans(&self) -> Vec<Span> {
        let span = |(name, total): (&String, &Total)| {
            let tokens = total.total_tokens;
            let [fresh, read] = [total.uncached_usd, total.cost_usd].map(|it| it / tokens.max(1) as f64);
            let block = Block::new(BlockKind::User, "").named(Some(&format!("{name} {tokens}")));
            let whole = Span::fresh(part_named(name), tokens, Rates { fresh, read, write: 0.0 });
            Span { block: Some(block.into()), read: tokens, ..whole }
        };
        self.0.iter().map(span).collect()
    }
}

impl Explainer<'_> {
    /// `tariffs` says how the models changed, if they did.
    pub(crate) fn causes_by_totals(
        &self,
        (then, usage): (&Parts, Usage),
        now: &Ledger,
        tariffs: Option<String>,
    ) -> Vec<Cause> {
        let (mut parts, records) = (Parts::default(), calls_and_retried(now).concat());
        for record in &records {
            let cost = self.pricing.cost(record).unwrap_or_default().dollars();
            let mut seen = Vec::new();
            for span in spans(record, cost, self.estimator, self.pricing) {
                let name = part_named(&span.part.name()).name();
                let total = parts.0.entry(name.clone()).or_default();
                total.sent += u64::from(!seen.contains(&name));
                total.total_tokens += span.tokens;
                total.uncached_usd += span.tokens as f64 * span.rates.fresh;
                total.cost_usd += span.dollars();
                seen.extend((!seen.contains(&name)).then_some(name));
            }
        }
        let mut then = then.clone();
        // A price that is missing on one side would read as a saving.
        if [&then, &parts].iter().any(|side| side.0.values().all(|total| total.cost_usd == 0.0)) {
            [&mut then, &mut parts].into_iter().for_each(|side| side.scale_dollars(0.0));
        }
        let effects = Effects::of(&then.spans(), &parts.spans());
        let mut lines = match tariffs {
            Some(how) => effects.with_new_price(how, 0.0, 0),
            None => {
                let now = records.iter().map(|record| record.bill.main_usage()).sum();
                effects.at_one_price(Shift::between([usage, now]), 0)
            }
        };
        for line in &mut lines {
            if let Subject::Part(part) = &line.subject {
                let sent = |side: &Parts| side.0.get(&part.name()).map(|total| total.sent);
                let (old, new) = (sent(&then), sent(&parts));
                line.times = new.or(old).unwrap_or_default();
                // Its size is shown for one request, and there may have been another number of them.
                if !matches!(part, Part::History | Part::Output) {
                    line.sizes[0] = line.sizes[0] * line.times / old.unwrap_or(1).max(1);
                }
            }
        }
        lines::causes(lines, None, now, self.scrubber)
    }
}
