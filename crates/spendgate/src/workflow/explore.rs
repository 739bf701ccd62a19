//! Chooses faults where the user has not: all of them in turn, or some at random.

use spendgate_core::budget::Scenario;
use spendgate_core::chaos::{FaultRule, Profile, Times, corrupt, corrupt_output, draw};
use spendgate_core::ledger::FaultKind;
use spendgate_core::report::Cell;
use spendgate_core::{Ledger, Record, RecordKind};

use crate::tool::recorded_result;

/// Keeps a random run within what a careful agent is allowed to spend.
const MOST_STRIKES: usize = 3;

/// A rule for each variant of each fault, at each call of an undisturbed run that it can apply to.
fn targets(clean: &Ledger, scenario: &Scenario) -> Vec<FaultRule> {
    let calls: Vec<&Record> = clean.calls().iter().map(|attempts| &clean.records[attempts[0]]).collect();
    let faults = FaultKind::ALL.iter().flat_map(|&kind| {
        let variants = kind.variants().iter().copied().map(Some);
        variants.chain(kind.variants().is_empty().then_some(None)).map(move |variant| (kind, variant))
    });
    let pairs = faults.flat_map(|fault| calls.iter().map(move |&call| (fault, call)));
    let rules = pairs.filter_map(|((kind, variant), call)| {
        let rule = FaultRule { variant, ..FaultRule::at_call(kind, call.call, Times::Count(1)) };
        applies(&rule, call, clean, scenario).then_some(rule)
    });
    rules.collect()
}

fn applies(rule: &FaultRule, call: &Record, clean: &Ledger, scenario: &Scenario) -> bool {
    match rule.kind {
        kind if !call.can_meet(kind) => false,
        kind if kind.changes_result() => recorded_result(call).is_ok_and(|real| {
            let (tool, own) = (call.request.target(), scenario.tool(call.request.target()).result);
            let schema = own.as_ref().or(clean.mcp.output_schema(&call.upstream, tool));
            !call.had_no_effect
                && (!real.is_error || kind == FaultKind::ToolOversized)
                && corrupt_output(rule, &real.output(), schema).is_some()
        }),
        _ if call.kind == RecordKind::Tool => true,
        kind if kind.needs_stream() => call.request.stream,
        kind if kind.changes_content() => corrupt(kind, &call.request, &call.reply).is_some(),
        _ => true,
    }
}

pub(super) fn sweep(clean: &Ledger, scenario: &Scenario) -> Vec<(Cell, Profile)> {
    let rules = targets(clean, scenario).into_iter().flat_map(|rule| [(rule.clone(), false), (rule, true)]);
    // An agent that is killed every time can show nothing.
    let rules = rules.filter(|(rule, persistent)| !(*persistent && rule.kind == FaultKind::Kill));
    let square = |(rule, persistent): (FaultRule, bool)| {
        let (times, word) = if persistent { (Times::Always, "always") } else { (Times::Count(1), "once") };
        let (kind, variant, call) = (rule.kind, rule.variant, rule.call?);
        let profile = Profile {
            name: format!("{} {word} at call {call}", kind.with_variant(variant)),
            faults: vec![FaultRule { times: Some(times), ..rule }],
            ..Profile::default()
        };
        Some((Cell::new(kind, variant, call, persistent), profile))
    };
    rules.filter_map(square).collect()
}

/// A few faults, which may fall on the same call. The same seed gives the same ones.
pub(super) fn combination(clean: &Ledger, scenario: &Scenario, seed: u64) -> Profile {
    let targets = targets(clean, scenario);
    let pick = |what: &str, among: usize| (draw(seed, &["combination", what]) * among as f64) as usize;
    let most = MOST_STRIKES.min(clean.model_requests().count() + 1);
    let mut faults: Vec<FaultRule> = Vec::new();
    for nth in 0..=pick("count", most) {
        let Some(target) = targets.get(pick(&nth.to_string(), targets.len())) else { break };
        if target.kind != FaultKind::Kill || faults.iter().all(|rule| rule.kind != target.kind) {
            faults.push(target.clone());
        }
    }
    Profile { name: "random faults".into(), faults, ..Profile::default() }
}
