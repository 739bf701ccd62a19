//! The calls of an undisturbed run that a fault can strike, and their call sites.

use std::collections::{BTreeSet, HashMap};

use spendgate_core::budget::{Scenario, is_shared};
use spendgate_core::chaos::{Cell, FaultRule, Position, Profile, Times, corrupt, corrupt_output};
use spendgate_core::ledger::{FaultKind, Offsets};
use spendgate_core::{Block, BlockKind, Ledger, Record, RecordKind, Run, Source};

use crate::project::LoadedScenario;
use crate::tool::recorded_result;

/// A call of an undisturbed run.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) case: Option<&'a str>,
    /// The stored case whose replies that case was given.
    pub(super) stored_case: Option<&'a str>,
    pub(super) ledger: &'a Ledger,
    pub(super) call: &'a Record,
    /// The same number for each call of one call site, or of one tool.
    pub(super) site: usize,
    /// A later request continues or quotes its reply.
    is_passed_on: bool,
}

pub(super) fn targets<'a>(clean: &'a Run, loaded: &LoadedScenario) -> Vec<Target<'a>> {
    let is_named = !clean.parts.is_empty();
    let is_struck = |(name, stored, run): &(&str, Option<&str>, &Run)| {
        !is_named || (loaded.selection.has(name) && (stored.is_some() || run.source != Source::Replay))
    };
    let (mut joined, mut found) = (Ledger::default(), Vec::new());
    for (name, stored, Run { ledger, .. }) in clean.cases().filter(is_struck) {
        let passed_on = BTreeSet::from_iter(ledger.quoted_replies().into_iter().flatten());
        for attempts in ledger.calls() {
            let target = Target {
                case: is_named.then_some(name),
                stored_case: stored.filter(|_| is_named),
                ledger,
                call: &ledger.records[attempts[0]],
                site: 0,
                is_passed_on: attempts.iter().any(|index| passed_on.contains(index)),
            };
            found.push((joined.records.len() + attempts[0], target));
        }
        joined.append(ledger, &Offsets::default());
    }

    let sites = joined.sites().into_iter().enumerate();
    let site_of =
        HashMap::<_, _>::from_iter(sites.flat_map(|(site, all)| all.into_iter().map(move |it| (it, site))));
    let mut numbers = HashMap::new();
    let with_site = |(index, target): (usize, Target<'a>)| {
        // A stream meets other faults than a plain request does.
        let key = (site_of.get(&index), target.call.request.target(), target.call.request.stream);
        let next = numbers.len();
        Target { site: *numbers.entry(key).or_insert(next), ..target }
    };
    found.into_iter().map(with_site).collect()
}

/// Each call site's share of the run's cost or, if a model has no price, of its tokens.
pub(super) fn shares(targets: &[Target<'_>], loaded: &LoadedScenario) -> HashMap<usize, f64> {
    let pricing = loaded.pricing();
    let calls = Vec::from_iter(targets.iter().filter(|target| target.call.kind == RecordKind::Llm));
    let dollars: Option<Vec<f64>> = calls.iter().map(|it| Some(pricing.cost(it.call)?.dollars())).collect();
    let tokens = || calls.iter().map(|it| it.call.bill.main_usage().total_tokens() as f64).collect();
    let amounts = dollars.unwrap_or_else(tokens);
    let (total, mut shares) = (amounts.iter().sum::<f64>().max(f64::MIN_POSITIVE), HashMap::new());
    calls.iter().zip(amounts).for_each(|(it, amount)| *shares.entry(it.site).or_default() += amount / total);
    shares
}

/// The faults that would strike a typed client's call, if its type could be made from a changed reply.
pub(super) fn faults_not_taken(clean: &Run, loaded: &LoadedScenario, only: &[FaultKind]) -> Vec<FaultKind> {
    let mut calls = targets(clean, loaded);
    calls.retain(|target| target.call.request.takes_only_real_replies);
    let would_strike = |&kind: &FaultKind| {
        kind.changes_content()
            && (only.is_empty() || only.contains(&kind))
            && calls.iter().any(|target| corrupt(kind, &target.call.request, &target.call.reply).is_some())
    };
    FaultKind::ALL.iter().copied().filter(would_strike).collect()
}

/// Returns whether the agent gets a part of the reply.
fn cuts_reply(kind: FaultKind) -> bool {
    kind.needs_stream() || matches!(kind, FaultKind::TruncatedReply | FaultKind::MalformedToolArgs)
}

impl Target<'_> {
    /// Returns a key that is greater where the fault could do more harm: in a call with a side effect, or else
    /// after one.
    pub(super) fn priority(&self, kind: FaultKind, scenario: &Scenario) -> impl Ord + use<> {
        let (request, is_cut) = (&self.call.request, cuts_reply(kind));
        let has_effect = |call: &Block| scenario.tool(call.name().unwrap_or_default()).once();
        let calls = if is_cut { Vec::from_iter(self.call.reply.tool_calls()) } else { Vec::new() };
        (
            !self.case.is_some_and(is_shared),
            (!calls.is_empty(), calls.iter().any(|call| has_effect(call)), is_cut && self.is_passed_on),
            request.blocks(BlockKind::ToolCall).any(|call| has_effect(call)),
            request.prompt.iter().filter(|block| block.kind().is_reply()).count(),
            self.call.call,
        )
    }

    /// Whether the fault leaves half a text. Half a tool call goes to other code.
    pub(super) fn cuts_text(&self, kind: FaultKind) -> bool {
        cuts_reply(kind) && self.call.reply.tool_calls().next().is_none()
    }

    /// The rule that strikes this call as the cell says.
    pub(super) fn rule(&self, cell: Cell) -> FaultRule {
        let times = if cell.persistent { Times::Always } else { Times::Count(1) };
        // Some agents run a call as soon as it is whole, and again when they retry the stream.
        let is_after_call = cell.kind == FaultKind::StreamError && !self.cuts_text(cell.kind);
        FaultRule {
            variant: cell.variant,
            case: self.case.map(str::to_owned),
            at: if is_after_call { Position::End } else { Position::Middle },
            model: cell.one_model.then(|| self.call.request.model.clone()),
            upstream: cell.one_model.then(|| self.call.upstream.clone()),
            ..FaultRule::at_call(cell.kind, self.call.call, times)
        }
    }

    /// The profile of a cell at this call, with its one rule.
    pub(super) fn profile(&self, cell: Cell, rule: FaultRule) -> Profile {
        let case = self.case.map(|case| format!(" in {case}")).unwrap_or_default();
        let name = format!("{} at call {}{case}", cell.in_words(), cell.call);
        Profile { name, faults: vec![rule], ..Profile::default() }
    }

    pub(super) fn can_take(&self, rule: &FaultRule, scenario: &Scenario) -> bool {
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
