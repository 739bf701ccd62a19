//! Chooses faults where the user has not: all of them in turn, or some at random.

use std::cmp::Reverse;
use std::time::Duration;

use spendgate_core::budget::{Scenario, is_shared};
use spendgate_core::chaos::{FaultRule, Position, Profile, Times, corrupt, corrupt_output, draw};
use spendgate_core::ledger::FaultKind;
use spendgate_core::report::Cell;
use spendgate_core::{Block, BlockKind, Ledger, Record, RecordKind, Run, Source};

use super::priority;
use crate::project::LoadedScenario;
use crate::tool::recorded_result;

/// A random run has at most this many faults, which keeps it within what a careful agent is allowed to spend.
const MAX_INJECTIONS: usize = 3;
/// One cell asks for a wait that no usual fixed one satisfies.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// A call of an undisturbed run.
#[derive(Clone, Copy)]
struct Target<'a> {
    case: Option<&'a str>,
    ledger: &'a Ledger,
    call: &'a Record,
}

/// A fault at a call that it can apply to.
struct Candidate<'a> {
    rule: FaultRule,
    target: Target<'a>,
    /// The rank of the call among those of this fault. It is 0 where the fault could do most harm.
    rank: usize,
}

fn targets<'a>(clean: &'a Run, loaded: &LoadedScenario) -> Vec<Target<'a>> {
    let is_named = !clean.parts.is_empty();
    let is_struck = |(name, stored, run): &(&str, Option<&str>, &Run)| {
        !is_named || (loaded.selection.has(name) && (stored.is_some() || run.source != Source::Replay))
    };
    let ledgers =
        clean.cases().filter(is_struck).map(|(name, _, run)| (is_named.then_some(name), &run.ledger));
    let calls = ledgers.flat_map(|(case, ledger)| {
        ledger.calls().into_iter().map(move |attempts| Target {
            case,
            ledger,
            call: &ledger.records[attempts[0]],
        })
    });
    calls.collect()
}

/// Returns each variant of each fault at each call. In a suite, one call stands for its call site or its tool.
fn candidates<'a>(clean: &'a Run, loaded: &LoadedScenario) -> Vec<Candidate<'a>> {
    let (targets, scenario) = (targets(clean, loaded), &loaded.scenario);
    let sites = if clean.parts.is_empty() { Vec::from_iter(0..targets.len()) } else { sites(&targets) };
    let faults = FaultKind::ALL.iter().flat_map(|&kind| {
        let variants = kind.variants().iter().copied().map(Some);
        variants.chain(kind.variants().is_empty().then_some(None)).map(move |variant| (kind, variant))
    });
    let mut candidates = Vec::new();
    for (kind, variant) in faults {
        let mut order = Vec::from_iter(0..targets.len());
        order.sort_by_cached_key(|&index| Reverse(targets[index].priority(kind, scenario)));
        let (mut taken, mut counts) = (Vec::new(), [0, 0]);
        for index in order {
            let target = targets[index];
            let case = target.case.map(str::to_owned);
            let mut rule =
                FaultRule { variant, case, ..FaultRule::at_call(kind, target.call.call, Times::Count(1)) };
            // Half a tool call and half a text go to different code.
            let cuts_text = cuts_reply(kind) && target.call.reply.tool_calls().next().is_none();
            // Some agents run a call as soon as it is whole, and again when they retry the stream.
            if kind == FaultKind::StreamError && !cuts_text {
                rule.at = Position::End;
            }
            if !taken.contains(&(sites[index], cuts_text)) && target.can_take(&rule, scenario) {
                taken.push((sites[index], cuts_text));
                let rank = counts[usize::from(cuts_text)] + usize::from(cuts_text && counts[0] > 0);
                counts[usize::from(cuts_text)] += 1;
                candidates.push(Candidate { rule, target, rank });
            }
        }
    }
    candidates
}

/// For each target, returns the first one with its call site.
fn sites(targets: &[Target<'_>]) -> Vec<usize> {
    let mut firsts: Vec<usize> = Vec::new();
    let site = |(index, target): (usize, &Target<'_>)| {
        let known = firsts
            .iter()
            .copied()
            .find(|&first| targets[first].call.request.has_site_of(&target.call.request));
        known.unwrap_or_else(|| *firsts.push_mut(index))
    };
    targets.iter().enumerate().map(site).collect()
}

/// Returns whether the agent gets a part of the reply.
fn cuts_reply(kind: FaultKind) -> bool {
    kind.needs_stream() || matches!(kind, FaultKind::TruncatedReply | FaultKind::MalformedToolArgs)
}

impl Target<'_> {
    /// Returns a key that is greater where the fault could do more harm: in a call with a side effect, or else
    /// after one.
    fn priority(&self, kind: FaultKind, scenario: &Scenario) -> impl Ord + use<> {
        let (request, is_cut) = (&self.call.request, cuts_reply(kind));
        let has_effect = |call: &Block| scenario.tool(call.name().unwrap_or_default()).once();
        let calls = if is_cut { Vec::from_iter(self.call.reply.tool_calls()) } else { Vec::new() };
        let is_continued = |parent: usize| self.ledger.records[parent].call == self.call.call;
        let is_run = !calls.is_empty()
            && self.ledger.model_requests().filter_map(|record| record.parent).any(is_continued);
        (
            !self.case.is_some_and(is_shared),
            (!calls.is_empty(), calls.iter().any(|call| has_effect(call)), is_run),
            request.blocks(BlockKind::ToolCall).any(|call| has_effect(call)),
            request.prompt.iter().filter(|block| block.kind().is_reply()).count(),
            self.call.call,
        )
    }

    fn can_take(&self, rule: &FaultRule, scenario: &Scenario) -> bool {
        let call = self.call;
        match rule.kind {
            kind if !call.can_meet(kind) => false,
            kind if kind.changes_result() => recorded_result(call).is_ok_and(|real| {
                let (tool, own) = (call.request.target(), scenario.tool(call.request.target()).result);
                let schema = own.as_ref().or(self.ledger.mcp.output_schema(&call.upstream, tool));
                !call.had_no_effect
                    && (!real.is_error || kind == FaultKind::ToolOversized)
                    && corrupt_output(rule, &real.output(), schema).is_some()
            }),
            _ if call.kind == RecordKind::Tool => true,
            kind if kind.needs_stream() => call.request.stream,
            kind if kind.changes_content() => {
                !call.request.takes_only_real_replies && corrupt(kind, &call.request, &call.reply).is_some()
            }
            _ => true,
        }
    }
}

/// Returns whether a candidate is a fair test. A test that is killed starts again with fresh fixtures, which says
/// nothing of the agent.
fn is_fair(candidate: &Candidate<'_>, clean: &Run) -> bool {
    candidate.rule.kind != FaultKind::Kill || clean.told.tests.is_empty()
}

/// Returns the cells of a sweep, with the likeliest to find a bug first.
pub(super) fn sweep(clean: &Run, loaded: &LoadedScenario) -> Vec<(Cell, Profile)> {
    let candidates = candidates(clean, loaded);
    let cells = candidates
        .iter()
        .filter(|candidate| is_fair(candidate, clean))
        .flat_map(|candidate| [(candidate, false), (candidate, true)]);
    // An agent that is killed every time can show nothing.
    let cells =
        cells.filter(|(candidate, persistent)| !(*persistent && candidate.rule.kind == FaultKind::Kill));
    let mut cells = Vec::from_iter(cells.map(|(Candidate { rule, target, rank }, persistent)| {
        let (times, word) = if persistent { (Times::Always, "always") } else { (Times::Count(1), "once") };
        let cell = Cell::new(rule.kind, rule.variant, target.call.call, persistent);
        let retry_after =
            (rule.kind == FaultKind::RateLimit && !persistent && *rank == 0).then_some(LONG_WAIT);
        let case = target.case.map(|case| format!(" in {case}")).unwrap_or_default();
        let profile = Profile {
            name: format!("{} {word} at call {}{case}", rule.kind.with_variant(rule.variant), cell.call),
            faults: vec![FaultRule { times: Some(times), retry_after, ..rule.clone() }],
            ..Profile::default()
        };
        (priority::place(cell, *rank), cell, profile)
    }));
    cells.sort_by_key(|(place, ..)| *place);
    cells.into_iter().map(|(_, cell, profile)| (cell, profile)).collect()
}

/// For each seed, returns picks a few faults in one case, which may fall on the same call. The same seed gives the
/// same ones.
pub(super) fn combinations(
    clean: &Run,
    loaded: &LoadedScenario,
    seeds: impl Iterator<Item = u64>,
    is_wanted: impl Fn(FaultKind) -> bool,
) -> Vec<(u64, Profile)> {
    let mut candidates = candidates(clean, loaded);
    candidates.retain(|candidate| is_fair(candidate, clean) && is_wanted(candidate.rule.kind));
    candidates.sort_by_key(|candidate| {
        (
            candidate.rule.kind,
            candidate
                .rule
                .kind
                .variants()
                .iter()
                .position(|variant| Some(*variant) == candidate.rule.variant),
            candidate.target.case,
            candidate.rule.call,
        )
    });
    let combination = |seed| {
        let pick = |what: &str, among: usize| (draw(seed, &["combination", what]) * among as f64) as usize;
        let first = candidates.get(pick("case", candidates.len()))?.target;
        let candidates =
            Vec::from_iter(candidates.iter().filter(|candidate| candidate.target.case == first.case));
        let mut faults: Vec<FaultRule> = Vec::new();
        for nth in 0..=pick("count", MAX_INJECTIONS.min(first.ledger.model_requests().count() + 1)) {
            let rule = &candidates[pick(&nth.to_string(), candidates.len())].rule;
            if rule.kind != FaultKind::Kill || faults.iter().all(|known| known.kind != rule.kind) {
                faults.push(rule.clone());
            }
        }
        Some((seed, Profile { name: "random faults".into(), faults, ..Profile::default() }))
    };
    seeds.filter_map(combination).collect()
}
