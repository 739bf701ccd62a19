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
    let (mut sums, mut positions) = (Vec::<Omitted>::new(), HashMap::<_, usize>::new());
    for it in entries {
        let outcome = format!("{:?}", (it.source, it.fault, it.failure.as_ref().map(|it| it.kind), it.basis));
        let known = (it.usage.is_some(), it.cost_usd.is_some());
        let kind = (it.kind, &it.model, &it.upstream, &it.tool_calls, it.retry, outcome, known);
        match *positions.entry(kind).or_insert(sums.len()) {
            at if at < sums.len() => sums[at].add(it),
            _ => sums.push(Omitted { attempts: 1, sum: Entry { context: None, ..it.clone() } }),
        }
    }
    sums
}

/// The positions of the attempts that say most of what a fault did, in order.
fn telling(run: &RunReport) -> Vec<usize> {
    let strike = run.ledger.iter().position(|it| it.fault.is_some());
    let guess = run.ledger.iter().position(|it| it.source == Source::Synthetic);
    let found = HashSet::<&usize>::from_iter(run.findings.iter().flat_map(|it| &it.requests));
    let mut kept = Vec::from_iter(0..run.ledger.len());
    kept.sort_by_key(|&at| {
        (![strike, guess].contains(&Some(at)), !found.contains(&at), at.abs_diff(strike.unwrap_or_default()))
    });
    kept.truncate(MAX_ATTEMPTS);
    kept.sort_unstable();
    kept
}

fn excerpt(run: &RunReport) -> RunReport {
    let (kept, mut short) = (telling(run), run.clone());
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
    short.agents.retain(|agent| short.ledger.iter().any(|it| it.agent == agent.id));
    short
}

/// The report as it is stored. A run that people are shown stays whole.
pub fn abridged(report: &Report) -> Cow<'_, Report> {
    let place =
        |run: &RunReport| Some((run.name.clone(), run.chaos.as_ref().filter(|it| it.explored)?.order));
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
