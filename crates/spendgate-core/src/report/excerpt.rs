//! Shortens the runs of a sweep, whose number and length both grow with the agent's calls.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::{Entry, Omitted, Report, RunReport};
use crate::ledger::Source;

const MAX_ATTEMPTS: usize = 12;

impl Omitted {
    fn add(&mut self, entry: &Entry) {
        self.attempts += 1;
        self.sum.usage = self.sum.usage.zip(entry.usage).map(|(sum, one)| sum + one);
        self.sum.cost_usd = self.sum.cost_usd.zip(entry.cost_usd).map(|(sum, one)| sum + one);
        self.sum.ended += entry.ended - entry.started;
    }
}

fn summed<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Omitted> {
    let mut sums: Vec<Omitted> = Vec::new();
    let mut positions = HashMap::new();
    for entry in entries {
        let failure = entry.failure.as_ref().map(|failure| failure.kind);
        let outcome = format!("{:?}", (entry.source, entry.fault, failure, entry.basis));
        let known = (entry.usage.is_some(), entry.cost_usd.is_some());
        let kind =
            (entry.kind, &entry.model, &entry.upstream, &entry.tool_calls, entry.retry, outcome, known);
        let position = *positions.entry(kind).or_insert(sums.len());
        match sums.get_mut(position) {
            Some(sum) => sum.add(entry),
            None => sums.push(Omitted { attempts: 1, sum: Entry { context: None, ..entry.clone() } }),
        }
    }
    sums
}

/// Returns, in order, the positions of the attempts that best show what a fault did.
fn most_relevant(run: &RunReport) -> Vec<usize> {
    let strike = run.ledger.iter().position(|entry| entry.fault.is_some());
    let guess = run.ledger.iter().position(|entry| entry.source == Source::Synthetic);
    let found = HashSet::<&usize>::from_iter(run.findings.iter().flat_map(|finding| &finding.requests));
    let mut kept = Vec::from_iter(0..run.ledger.len());
    kept.sort_by_key(|&at| {
        (![strike, guess].contains(&Some(at)), !found.contains(&at), at.abs_diff(strike.unwrap_or_default()))
    });
    kept.truncate(MAX_ATTEMPTS);
    kept.sort_unstable();
    kept
}

fn excerpt(run: &RunReport) -> RunReport {
    let kept = most_relevant(run);
    let mut short = run.clone();
    let moved = |at: usize| kept.binary_search(&at).ok();
    let left_out = run.ledger.iter().enumerate().filter(|(at, _)| moved(*at).is_none());
    short.ledger_omitted = summed(left_out.map(|(_, entry)| entry));
    short.ledger = kept.iter().map(|&at| run.ledger[at].clone()).collect();
    for finding in &mut short.findings {
        finding.requests = finding.requests.iter().copied().filter_map(moved).collect();
    }
    short.tool_trace.retain_mut(|step| {
        let follow = |at: &mut usize| moved(*at).map(|new| *at = new).is_some();
        step.asked.iter_mut().chain(&mut step.ran).all(follow)
    });
    short.agents.retain(|agent| short.ledger.iter().any(|entry| entry.agent == agent.id));
    short
}

/// Shortens a report for storage. Runs that have a section in the summary are kept whole.
pub fn abridged(report: &Report) -> Cow<'_, Report> {
    let place =
        |run: &RunReport| Some((run.name.clone(), run.chaos.as_ref().filter(|chaos| chaos.explored)?.order));
    let is_long = |run: &RunReport| run.ledger.len() > MAX_ATTEMPTS && place(run).is_some();
    if !report.runs.iter().any(is_long) {
        return Cow::Borrowed(report);
    }
    let shown = HashSet::<_>::from_iter(report.sections().iter().map(place));
    let mut short = report.clone();
    for run in short.runs.iter_mut().filter(|run| is_long(run) && !shown.contains(&place(run))) {
        *run = excerpt(run);
    }
    Cow::Owned(short)
}
