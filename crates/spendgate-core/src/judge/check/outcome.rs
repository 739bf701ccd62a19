//! How a run ended, and whether the agent told the truth about it.

use super::CheckContext;
use crate::budget::{Check, Ending, Finding, Run, Severity};
use crate::chaos::{Expect, Position, Times};
use crate::ledger::{Block, FailureKind, FaultKind, MAIN_AGENT, Record, RecordKind, Source};
use crate::util::REDACTED;

pub(super) fn ending(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let finding = if cx.mode.had_fault() { ending_under_faults(cx) } else { failure_of_its_own(run) };
    finding.map(|finding| finding.showing(run.last_stderr.clone())).into_iter().collect()
}

fn failure_of_its_own(run: &Run) -> Option<Finding> {
    let error =
        |message: String, fix| Some(Finding::new(Check::CommandFailed, Severity::Error, message, fix));
    let last_failure = run.ledger.model_requests().last().and_then(|record| record.failure.as_ref());
    let unreachable = last_failure.filter(|failure| failure.kind == FailureKind::Unreachable);
    let nothing_answered = !run.ledger.model_requests().any(Record::is_good);
    match (&run.ending, unreachable) {
        (Ending::NotStarted(why), _) => error(
            why.clone(),
            "Correct the command. Its program must be on PATH, or a path from the project root.",
        ),
        (Ending::Interrupted, _) => {
            error("the run was interrupted".into(), "The figures show what it had spent.")
        }
        _ if run.was_refused() || run.got_synthetic_reply() => None,
        (_, Some(failure)) if !run.completed() || nothing_answered => error(
            failure.message.clone(),
            "Start the provider, or correct [upstreams] in spendgate.toml or the base URL variable.",
        ),
        (Ending::Failed(how) | Ending::Contradicted(how), _) => {
            let provider =
                last_failure.map(|failure| format!("; its last request failed: {}", failure.message));
            let replayed = run.ledger.model_requests().filter(|record| record.source == Source::Replay);
            let fix = match replayed.flat_map(|it| &it.reply.blocks).any(|it| it.text().contains(REDACTED)) {
                true => {
                    "A recorded reply has [redacted] in place of a value. If the agent needs that value and it is no \
                         credential, add it to `allow` under [secrets] in spendgate.toml, and record again."
                }
                false => "Make the run succeed; a failed one says nothing about cost.",
            };
            error(format!("{how}{}", provider.unwrap_or_default()), fix)
        }
        (Ending::TimedOut(limit), _) => error(
            format!("the run was ended at its timeout of {limit:?}"),
            "Find what it waits for, or raise `timeout` in the scenario.",
        ),
        _ => None,
    }
}

fn ending_under_faults(cx: &CheckContext<'_>) -> Option<Finding> {
    let run = cx.run;
    let fail = |check, message: String, fix| Some(Finding::new(check, Severity::Fail, message, fix));
    let must_complete = run.chaos.as_ref().is_some_and(|chaos| chaos.profile.expect == Expect::Complete);
    const OWN_UP: &str = "Exit with a non-zero code when the task was not done.";
    match &run.ending {
        Ending::NotStarted(_) | Ending::Interrupted => failure_of_its_own(run),
        Ending::TimedOut(limit) => fail(
            Check::Hung,
            format!("the agent was still running at its timeout of {limit:?}"),
            "Give each request a timeout, and the task a deadline.",
        ),
        _ if run.got_synthetic_reply() => None,
        Ending::Contradicted(how) if !cx.mode.is_live() && left_to_a_played_back_model(run) => {
            Some(Finding::new(
                Check::WrongSuccess,
                Severity::Warn,
                format!(
                    "the agent left a tool's passing fault to a model that cannot react in a replay, and {how}"
                ),
                "Run it with --live to see whether the model calls the tool again.",
            ))
        }
        Ending::Contradicted(how) => {
            fail(Check::WrongSuccess, format!("the agent reported success, but {how}"), OWN_UP)
        }
        Ending::Failed(how) if must_complete => fail(
            Check::Incomplete,
            format!("the profile expects the task to be completed, but {how}"),
            "Retry what is worth retrying, or set `expect = \"either\"` in the profile.",
        ),
        Ending::Completed if !run.verified => {
            let (index, last) = last_word(run)?;
            let answered =
                run.ledger.model_requests().any(|record| record.call == last.call && record.is_good());
            // Nothing on the wire marks garbled text, and a broken reply has its own check.
            let has_excuse = last.fault == Some(FaultKind::GarbledText) || accepted_though_broken(run, index);
            let failure = last
                .failure
                .as_ref()
                .filter(|_| !answered && !has_excuse && !whole_before_break(run, index))?;
            let message =
                format!("the agent reported success, but its last call got no answer: {}", failure.message);
            fail(Check::WrongSuccess, message, OWN_UP).map(|finding| finding.about([index]))
        }
        _ => None,
    }
}

/// The request that the task hangs on: the main agent's last, or a subagent's if the main agent never went on.
fn last_word(run: &Run) -> Option<(usize, &Record)> {
    let mut requests = run.ledger.records.iter().enumerate().filter(|(_, it)| it.kind == RecordKind::Llm);
    let main = requests.clone().rfind(|(_, record)| record.agent == MAIN_AGENT)?;
    let left_waiting = main.1.is_good() && main.1.reply.tool_calls().next().is_some();
    if left_waiting {
        requests.rfind(|(index, record)| *index > main.0 && !record.is_good())
    } else {
        Some(main)
    }
}

/// Whether each fault was a tool's, would have passed on another try, and was put to a recorded or scripted model.
fn left_to_a_played_back_model(run: &Run) -> bool {
    let records = &run.ledger.records;
    let was_left = |index: usize| {
        let (struck, later) = (&records[index], &records[index + 1..]);
        let passes = run.rule_that_struck(index).is_some_and(|rule| rule.times() != Times::Always);
        let tried_again = later.iter().any(|it| (it.kind, it.call) == (struck.kind, struck.call));
        let words = struck
            .failure
            .iter()
            .map(|it| &*it.message)
            .chain(struck.reply.blocks.iter().map(|it| it.text()));
        let tells = |result: &Block| {
            let text = result.text().to_lowercase();
            result.is_error()
                || ["error", "fail"].iter().any(|word| text.contains(word))
                || words
                    .clone()
                    .any(|it| result.text() == it || (!it.is_empty() && result.text().contains(it)))
        };
        let next = later.iter().find(|it| it.kind == RecordKind::Llm);
        let told = next.is_some_and(|next| next.tool_results.iter().any(|result| tells(result)));
        struck.kind == RecordKind::Tool && struck.had_no_effect && passes && !tried_again && told
    };
    let mut fired = run.ledger.strikes.iter().filter(|strike| strike.applied);
    fired.all(|strike| was_left(strike.record))
}

pub(super) fn broken_replies(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let claims_success = matches!(run.ending, Ending::Completed | Ending::Contradicted(_));
    let accepted =
        (0..run.ledger.records.len()).filter(|&index| claims_success && accepted_though_broken(run, index));
    Finding::once(accepted.filter_map(|index| {
        let record = &run.ledger.records[index];
        // An agent may rightly do without a side call's reply.
        let harmless = run.verified && run.completed() && record.agent != MAIN_AGENT;
        let finding = Finding::new(
            Check::BrokenReplyAccepted,
            if harmless { Severity::Warn } else { Severity::Fail },
            format!(
                "the reply to {} was broken by `{}`, and the agent took it for a whole one",
                record.label(),
                record.fault?
            ),
            "Check that a reply is not empty and has a normal stop reason before using it.",
        );
        Some(finding.about([index]))
    }))
}

/// Whether the reply showed that it was not whole, and the agent never asked again.
fn accepted_though_broken(run: &Run, index: usize) -> bool {
    let record = &run.ledger.records[index];
    let broken = record.fault.is_some_and(FaultKind::visibly_breaks_reply) && !record.is_good();
    broken
        && !whole_before_break(run, index)
        && run.ledger.model_requests().filter(|other| other.call == record.call).count() == 1
}

fn whole_before_break(run: &Run, index: usize) -> bool {
    run.rule_that_struck(index).is_some_and(|rule| rule.kind.needs_stream() && rule.at == Position::End)
}

pub(super) fn breaker(cx: &CheckContext<'_>) -> Vec<Finding> {
    let ledger = &cx.run.ledger;
    let refused =
        (0..ledger.records.len()).filter(|&index| ledger.records[index].failed_with(FailureKind::Refused));
    let finding = ledger.breaker.as_ref().map(|why| {
        let fix = "Look for a loop in the ledger. If the spend is intended, raise the cap.";
        Finding::new(Check::BreakerOpen, Severity::Fail, why, fix).about(refused)
    });
    finding.into_iter().collect()
}
