//! What is read from a judged run, and how a sweep trims one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use easy_ext::ext;

use super::{AgentTotals, CaseReport, CaseStatus, RunReport};
use crate::budget::{Check, Finding, Precedence, Verdict};
use crate::cost::Cause;
use crate::ledger::{Basis, Source, UNNAMED_AGENT, Usd};
use crate::util::text;

/// A sort key. It has a name since an `impl Ord` that a trait returns would borrow the run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Badness(Precedence, bool, Reverse<u64>, Reverse<Option<Usd>>);

/// What the formats and the workflows need of a run.
#[ext(RunReportExt)]
#[doc(hidden)]
pub impl RunReport {
    /// Whether spendgate chose what it was put through, in a sweep, at random or on a ladder.
    fn is_explored(&self) -> bool {
        self.history_tokens.is_some() || self.chaos.as_ref().is_some_and(|chaos| chaos.explored)
    }

    /// What the figures rest on, such as ` (replay, estimated)`.
    fn how_it_ran(&self) -> String {
        let source = match self.source {
            Source::Live => "live",
            Source::Replay => "replay",
            Source::Script => "scripted model",
            _ => "from a file",
        };
        let facts = [
            Some(source.to_owned()),
            self.sample.map(|sample| format!("{} of {} runs completed", sample.completed, sample.runs)),
            self.chaos.as_ref().map(|chaos| format!("seed {}", chaos.seed)),
            self.chaos.as_ref().filter(|_| self.completed == Some(false)).map(|_| "not completed".into()),
            (self.metrics.basis != Basis::Reported).then(|| format!("figures {}", self.metrics.basis)),
        ];
        if self.ledger.is_empty() {
            String::new()
        } else {
            format!(" ({})", Vec::from_iter(facts.into_iter().flatten()).join(", "))
        }
    }

    /// Whether it was only searched for savings, and not judged.
    fn is_advice(&self) -> bool {
        self.savings.is_some() && self.source == Source::Import
    }

    /// `$0.0349 for 6 requests and 11,200 tokens`.
    fn spend_in_words(&self) -> String {
        let cost = self.metrics.cost_usd.map(|cost| format!("{} for ", text::dollars(cost.dollars())));
        let tokens = self.metrics.total_tokens.map(|tokens| format!(" and {}", text::count(tokens, "token")));
        cost.unwrap_or_default()
            + &text::count(self.metrics.requests, "request")
            + &tokens.unwrap_or_default()
    }

    /// What to say after the savings.
    fn verdict_on_savings(&self) -> Option<String> {
        match (self.savings.as_ref()?.len(), self.savings_together) {
            (0, _) if self.metrics.requests == 0 => {
                Some("There is no call to a model, so there is nothing to save.".into())
            }
            (0, _) => {
                Some("There is nothing to save: no known change takes 2% and 300 tokens off this run.".into())
            }
            (_, together) => Some(format!(
                "Each saving is for its change alone, so they do not add up. All together save {}.",
                super::spending::percent(together?)
            )),
        }
    }

    /// The causes that are worth a reader's time. Under chaos the cause is the fault, so there are none.
    fn notable_causes(&self) -> Vec<&Cause> {
        let least = self.metrics.cost_usd.unwrap_or_default().dollars() / 200.0;
        let is_notable = |cause: &&Cause| cause.dollars() == 0.0 || cause.dollars().abs() >= least;
        // Where something has gone over its limit, even a small cause may be why.
        let all = self.causes.iter().filter(|_| self.chaos.is_none());
        all.enumerate()
            .filter(|(at, it)| is_notable(it) || (*at == 0 && self.verdict == Verdict::Fail))
            .map(|it| it.1)
            .collect()
    }

    /// The agents worth a row. Conversations that nothing names or starts are shown by call site instead.
    fn related_agents(&self) -> Vec<(usize, &AgentTotals)> {
        let parents =
            std::collections::HashSet::<_>::from_iter(self.agents.iter().filter_map(|it| it.parent.as_ref()));
        let is_separate = |it: &AgentTotals| {
            it.id.starts_with(UNNAMED_AGENT) && it.parent.is_none() && !parents.contains(&it.id)
        };
        let mut tree = self.agent_tree();
        tree.retain(|(_, agent)| !is_separate(agent));
        if tree.len() > 1 && self.cases.is_empty() { tree } else { Vec::new() }
    }

    fn monthly_change(&self) -> Option<String> {
        self.monthly_change_usd.as_ref()?.parse().ok().map(text::signed_dollars)
    }

    /// The agents with each one's depth, parents before their subagents.
    fn agent_tree(&self) -> Vec<(usize, &AgentTotals)> {
        let mut children: BTreeMap<Option<&str>, Vec<&AgentTotals>> = BTreeMap::new();
        let ids: std::collections::HashSet<&str> =
            self.agents.iter().map(|agent| agent.id.as_str()).collect();
        for agent in self.agents.iter().rev() {
            children.entry(agent.parent.as_deref().filter(|id| ids.contains(id))).or_default().push(agent);
        }
        let mut tree = Vec::new();
        // The roots come first. Agents that name each other as parents follow, as roots too.
        while let Some((_, roots)) = children.pop_first() {
            let mut stack: Vec<_> = roots.into_iter().map(|agent| (0, agent)).collect();
            while let Some((depth, agent)) = stack.pop() {
                tree.push((depth, agent));
                stack.extend(
                    children.remove(&Some(&agent.id)).into_iter().flatten().map(|child| (depth + 1, child)),
                );
            }
        }
        tree
    }

    /// Up to `most` of the cases that moved, worst first, and a sentence on all the others.
    fn moved_cases(&self, most: usize) -> (Vec<&CaseReport>, String) {
        let (mut moved, rest): (Vec<_>, Vec<_>) = self.cases.iter().partition(|case| case.has_moved());
        let cost = |case: &CaseReport| case.metrics.as_ref().and_then(|metrics| metrics.cost_usd);
        moved.sort_by_key(|case| {
            (Reverse(case.verdict), case.status, Reverse((case.change() * 1e3) as u64), Reverse(cost(case)))
        });
        let not_run = rest.iter().filter(|case| case.status == CaseStatus::NotRun).count();
        let is_all_new = moved.iter().all(|case| case.status == CaseStatus::New);
        let others = [
            (
                moved.len().saturating_sub(most),
                if is_all_new { "more that are new" } else { "more that moved" },
            ),
            (rest.len() - not_run, "within 2% of the baseline"),
            (not_run, "not run"),
        ];
        let others =
            Vec::from_iter(others.iter().filter(|it| it.0 > 0).map(|(count, how)| format!("{count} {how}")));
        let sentence = match &others[..] {
            [] => format!("{}.", text::count(self.cases.len(), "case")),
            _ => format!("{}: {}.", text::count(self.cases.len(), "case"), others.join(", ")),
        };
        moved.truncate(most);
        (moved, sentence)
    }

    /// Sorts the runs with one cause, the worst first. A run whose main finding it is shows it best.
    fn badness(&self, finding: &Finding) -> Badness {
        let is_main = self.findings.first().is_some_and(|main| main.check == finding.check);
        let observed = (finding.observed.unwrap_or_default() * 100.0) as u64;
        // Waits differ from one sweep to the next, and must not decide which run leads.
        let size = if finding.check == Check::RetryAfterIgnored { 0 } else { observed };
        Badness(finding.precedence(), !is_main, Reverse(size), Reverse(self.metrics.cost_usd))
    }

    fn drop_cases_not_run(&mut self) {
        self.cases.retain(|case| case.status != CaseStatus::NotRun);
    }

    /// Lists those of a suite's cases that it lacks, as not run.
    fn name_other_cases(&mut self, mut all: Vec<CaseReport>) {
        all.retain(|case| self.cases.iter().all(|own| own.name != case.name));
        self.cases.extend(all.into_iter().map(CaseReport::not_run));
        self.cases.sort_by(|a, b| a.name.cmp(&b.name));
    }
}
