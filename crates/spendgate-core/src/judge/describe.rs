//! The parts of a run's report that say what it did, whatever its verdict.

use std::collections::BTreeMap;

use super::measured::Measured;
use crate::cost::{Metrics, Pricing, tool_calls};
use crate::ledger::{BlockKind, Record, RecordKind, UNNAMED_AGENT};
use crate::report::{AgentTotals, Entry, ModelTotals, SiteTotals, ToolTotals};

impl<'a> Measured<'a> {
    /// The ledger's entries, and each tool's totals, which rest on the same split of the prompts.
    pub(super) fn entries_and_tools(&self) -> (Vec<Entry>, Vec<ToolTotals>) {
        let mut result_tokens: BTreeMap<&str, u64> = BTreeMap::new();
        let entries = self.costs.iter().map(|&(record, cost)| {
            let input = record.bill.main_usage().input_tokens;
            let seen_whole = input > 0 && !record.request.prompt.is_empty();
            let sizes = if seen_whole { self.estimator.split(&record.request, input) } else { Vec::new() };
            let blocks = record.request.prompt.iter().zip(&sizes);
            for (block, size) in blocks.filter(|(block, _)| block.kind() == BlockKind::ToolResult) {
                *result_tokens.entry(block.name().unwrap_or_default()).or_default() += size;
            }
            let mut entry = Entry::of(record, &sizes, cost);
            if let Some(failure) = &mut entry.failure {
                failure.message = self.run.scrubber.scrub(&failure.message);
            }
            if record.kind == RecordKind::Unmetered {
                entry.model = self.run.scrubber.scrub(&entry.model);
            }
            entry
        });
        let entries = entries.collect();
        let tools = tool_calls(self.run.ledger.records.iter()).into_iter().map(|(name, calls)| ToolTotals {
            name: name.to_owned(),
            calls,
            result_tokens: result_tokens.get(name).copied().unwrap_or_default(),
        });
        (entries, tools.collect())
    }

    pub(super) fn agents(&self) -> Vec<AgentTotals> {
        let mut by_agent = Metrics::by(&self.costs, |record| Some(&record.agent));
        let callers = self.run.ledger.callers();
        let lone_calls = self.run.ledger.lone_calls(&callers);
        let agents = self.run.ledger.agents.iter().filter(|agent| !lone_calls.contains(agent.id.as_str()));
        let agents = agents.map(|agent| AgentTotals {
            metrics: by_agent.remove(&agent.id).unwrap_or_else(|| Metrics::sum(&[])),
            id: agent.id.clone(),
            parent: match agent.id.starts_with(UNNAMED_AGENT) {
                true => callers.get(agent.id.as_str()).map(|&caller| caller.to_owned()),
                false => agent.parent.clone(),
            },
            name: agent.name.clone(),
        });
        agents.collect()
    }

    pub(super) fn sites(&self, pricing: Pricing<'_>) -> Vec<SiteTotals> {
        SiteTotals::all((&self.run.ledger, &self.costs), &self.estimator, pricing, &self.run.scrubber)
    }

    pub(super) fn upstreams(&self) -> BTreeMap<String, Metrics> {
        Metrics::by(&self.costs, |record| {
            (record.kind == RecordKind::Llm && !record.upstream.is_empty())
                .then_some(record.upstream.as_str())
        })
    }

    pub(super) fn models(&self, pricing: Pricing<'_>) -> Vec<ModelTotals> {
        let ledger = &self.run.ledger;
        let charges = ledger.records.iter().filter_map(|record| record.bill.charges.first());
        let charges: BTreeMap<&str, _> = charges.map(|charge| (charge.model.as_str(), charge)).collect();
        let billed_as = |record: &'a Record| Some(record.bill.charges.first()?.model.as_str());
        let answers = ledger
            .model_requests()
            .filter_map(|record| Some((record.request.model.as_str(), billed_as(record)?)));
        // An attempt that was not billed goes to the model that answered to the same name.
        let answers: BTreeMap<&str, &str> = answers.collect();
        let by_model = Metrics::by(&self.costs, |record| {
            billed_as(record).or(answers.get(record.request.model.as_str()).copied())
        });
        by_model
            .into_iter()
            .map(|(model, metrics)| ModelTotals::new(pricing.book.row(charges[model.as_str()]), metrics))
            .collect()
    }
}
