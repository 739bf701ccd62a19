//! How a run ended, and whether the agent told the truth about it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::CheckContext;
use super::recovery::replies;
use crate::analysis::{Attempts, wording};
use crate::budget::{Check, Ending, Finding, Remedy, Run, Severity};
use crate::chaos::{Expect, LONGEST_TIMEOUT, Position, Times};
use crate::judge::end::EndCause;
use crate::ledger::{Block, FailureKind, FaultKind, MAIN_AGENT, Record, RecordKind, Source, UNNAMED_AGENT};
use crate::util::{placeholder, text};

const TIMEOUT_AROUND_THE_LAYER: &str =
    "Put a timeout around spendgate's layer. One inside the client that it wraps is not seen.";

pub(super) fn ending(cx: &CheckContext<'_>) -> Option<Finding> {
    let how = match &cx.run.ending {
        Ending::Failed(how) | Ending::Contradicted(how) => how,
        _ => "the command was ended",
    };
    match cx.end {
        _ if cx.mode.had_fault() => ending_under_faults(cx),
        EndCause::FailedAfterRefusal => {
            let message = format!("{how}, after spendgate had refused a call that has no recording");
            let fix = "The refusal may be the cause. Record what is new or stale, and run it again.";
            Some(
                Finding::new(Check::UnfinishedCase, Severity::Inconclusive, message, fix)
                    .settled_by(Remedy::RecordStale),
            )
        }
        EndCause::Failed
            if cx.run.escapes.watched.stopped_a_call() && matches!(cx.run.ending, Ending::Failed(_)) =>
        {
            let message = format!("{how}, after spendgate had stopped a call that went round the proxy");
            let fix = "That may be the cause. Lead the call through the proxy, and run it again.";
            Some(
                Finding::new(Check::UnfinishedCase, Severity::Inconclusive, message, fix)
                    .settled_by(Remedy::None),
            )
        }
        EndCause::Unfinished => {
            let message = format!("a test did not run to its end, and {how}");
            Some(Finding::new(
                Check::UnfinishedCase,
                Severity::Inconclusive,
                message,
                "Find why the command or its worker stopped.",
            ))
        }
        _ => failure_of_its_own(cx),
    }
}

fn failure_of_its_own(cx: &CheckContext<'_>) -> Option<Finding> {
    let run = cx.run;
    let severity = if cx.may_fail { Severity::Warn } else { Severity::Error };
    let error = |message: String, fix| Some(Finding::new(Check::CommandFailed, severity, message, fix));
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
        // The check on the provider's errors names it.
        (_, Some(_)) if cx.is_stale => None,
        (_, Some(failure)) if !run.completed() || nothing_answered => error(
            failure.message.clone(),
            "Start the provider, or correct [upstreams] in spendgate.toml or the base URL variable.",
        ),
        (Ending::Failed(how) | Ending::Contradicted(how), _) if cx.is_stale => {
            let fix = if cx.mode.is_live() {
                "What is down may be the cause."
            } else {
                "The recording no longer fits, which may be the cause. Only a live run can tell."
            };
            Some(Finding::new(Check::CommandFailed, Severity::Warn, how, fix))
        }
        (Ending::Failed(how) | Ending::Contradicted(how), _) => {
            let provider =
                last_failure.map(|failure| format!("; its last request failed: {}", failure.message));
            let replayed = run.ledger.records.iter().filter(|record| record.source == Source::Replay);
            let mut answers = replayed.flat_map(|record| &record.reply.blocks);
            let fix = if answers.any(|block| placeholder::is_in(block.whole_text())) {
                "A replayed answer has a placeholder in place of a value. If the agent needs that value and it is no \
                 credential, add it to `allow` under [secrets] in spendgate.toml, and record again."
            } else {
                "Make the run succeed; a failed one says nothing about cost."
            };
            error(format!("{how}{}", provider.unwrap_or_default()), fix)
        }
        (Ending::TimedOut(limit), _) => error(
            format!("the run was ended at its timeout of {limit:?}"),
            cx.in_its_terms(
                "Find what it waits for, or raise `timeout` in the scenario.",
                "Find what it waits for, or raise the budget's `timeout`.",
            ),
        ),
        _ => None,
    }
}

fn ending_under_faults(cx: &CheckContext<'_>) -> Option<Finding> {
    let run = cx.run;
    let fail = |check, message: String, fix| Some(Finding::new(check, Severity::Fail, message, fix));
    let must_complete = run.chaos.as_ref().is_some_and(|chaos| chaos.profile.expect == Expect::Complete);
    let fix_text = cx.in_its_terms(
        "Exit with a non-zero code when the task was not done.",
        "Return an error when the task was not done.",
    );
    match &run.ending {
        Ending::NotStarted(_) | Ending::Interrupted => failure_of_its_own(cx),
        Ending::TimedOut(limit) if let Some(record) = left_in_silence(run) => {
            let message = format!(
                "{} was met with silence, and the agent had not given up at the run's timeout of {limit:?}",
                record.label()
            );
            let (severity, fix) = match run.in_process {
                true => (Severity::Warn, TIMEOUT_AROUND_THE_LAYER),
                // The JavaScript SDKs do not state their default of ten minutes.
                false if record.is_from_sdk => (
                    Severity::Warn,
                    "Give the client a timeout that suits the task, and a stream one of its own.",
                ),
                false => {
                    (Severity::Fail, "Give each request a timeout, which also covers a stream that stalls.")
                }
            };
            Some(Finding::new(Check::Hung, severity, message, fix))
        }
        Ending::TimedOut(limit) if is_backing_off(cx, *limit) => Some(Finding::new(
            Check::Hung,
            Severity::Warn,
            format!("the agent was still waiting to retry at the run's timeout of {limit:?}"),
            cx.in_its_terms(
                "Give the task a deadline, or raise `timeout` in the scenario to see how it ends.",
                "Give the task a deadline, or raise the budget's `timeout` to see how it ends.",
            ),
        )),
        Ending::TimedOut(limit) => fail(
            Check::Hung,
            format!("the agent was still running at its timeout of {limit:?}"),
            "Give each request a timeout, and the task a deadline.",
        ),
        _ if run.got_synthetic_reply() => None,
        Ending::Failed(how) if run.failed_a_test && went_on_to_its_end(run) => Some(wrong_result(cx, how)),
        Ending::Contradicted(how) if !cx.mode.is_live() && left_to_a_played_back_model(cx) => {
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
            fail(Check::WrongSuccess, format!("the agent reported success, but {how}"), fix_text)
        }
        Ending::Failed(how) if must_complete => fail(
            Check::Incomplete,
            format!("the profile expects the task to be completed, but {how}"),
            cx.in_its_terms(
                "Retry what is worth retrying, or set `expect = \"either\"` in the profile.",
                "Retry what is worth retrying, or let the profile accept giving up.",
            ),
        ),
        Ending::Failed(how) if let Some(index) = only_rate_limit(run) => {
            let message =
                format!("one rate limit at {} ended the task: {how}", run.ledger.records[index].label());
            let fix = "Wait as long as the error asks, and try again.";
            Some(Finding::new(Check::Incomplete, Severity::Warn, message, fix).about([index]))
        }
        Ending::Completed if !run.verified => {
            let lost = final_requests(run).into_iter().filter_map(|(index, is_essential)| {
                let last = &run.ledger.records[index];
                // Nothing on the wire marks garbled text, and a broken reply has its own check.
                let has_excuse = last.fault == Some(FaultKind::GarbledText) || accepted_though_broken(cx, index);
                let is_lost = !run.ledger.is_answered(last) && !has_excuse && !whole_before_break(run, index);
                let why = &last.failure.as_ref().filter(|_| is_lost)?.message;
                let (severity, which, fix) = match is_essential {
                    true => (Severity::Fail, "its last call".into(), fix_text),
                    false => (
                        Severity::Warn,
                        format!("{}, one of several independent ones,", last.label()),
                        "Give the scenario a `verify` command, which can tell whether the task was done without it.",
                    ),
                };
                let message = format!("the agent reported success, but {which} got no answer: {why}");
                Some(Finding::new(Check::WrongSuccess, severity, message, fix).about([index]))
            });
            Finding::once(lost).pop()
        }
        _ => None,
    }
}

/// The requests that met a silence which lasts until the agent gives up.
fn in_endless_silence(run: &Run) -> impl Iterator<Item = (usize, &Record)> {
    let records = run.ledger.records.iter().enumerate().filter(|(_, record)| record.fault.is_some());
    records.filter(|(index, _)| run.rule_that_struck(*index).is_some_and(|rule| rule.endless))
}

/// The one of those that the agent never got past.
fn left_in_silence(run: &Run) -> Option<&Record> {
    let is_left = |record: &&Record| Attempts::at(&run.ledger.records, record).retries() == 0;
    in_endless_silence(run).map(|(_, record)| record).find(|record| !record.is_good() && is_left(record))
}

/// Finds a client that sat a very long silence out, or says that it would. The official SDKs say so by default.
pub(super) fn long_timeouts(cx: &CheckContext<'_>) -> Vec<Finding> {
    Finding::once(in_endless_silence(cx.run).filter_map(|(index, record)| {
        let call = record.label();
        let (message, fix) = match record.stated_timeout {
            Some(stated) if stated > LONGEST_TIMEOUT => (
                format!("the client would wait {stated:?} for {call} if the provider fell silent"),
                "Give the client a timeout that suits the task.",
            ),
            None if cx.run.in_process && record.ended.saturating_sub(record.started) > LONGEST_TIMEOUT => (
                format!(
                    "{call} was met with silence, and the agent was still waiting after {LONGEST_TIMEOUT:?}"
                ),
                TIMEOUT_AROUND_THE_LAYER,
            ),
            _ => return None,
        };
        Some(Finding::new(Check::Hung, Severity::Warn, message, fix).about([index]))
    }))
}

/// The request that met the run's only fault, if that was a rate limit which would have passed.
fn only_rate_limit(run: &Run) -> Option<usize> {
    let mut struck = run.ledger.injections.iter().filter(|injection| injection.applied).map(|it| it.record);
    let index = struck.next().filter(|_| struck.next().is_none())?;
    let rule = run.rule_that_struck(index)?;
    let was_retried = Attempts::at(&run.ledger.records, &run.ledger.records[index]).retries() > 0;
    (rule.kind == FaultKind::RateLimit && rule.times() == Times::Count(1) && !was_retried).then_some(index)
}

/// Whether the silence at the run's timeout was a wait that the agent had been asked for, or had been building up to.
fn is_backing_off(cx: &CheckContext<'_>, limit: Duration) -> bool {
    let (run, records) = (cx.run, &cx.run.ledger.records);
    records.last().is_some_and(|last| {
        // Some agents sit a 429 out for minutes, and only a timeout that was written forbids that.
        let is_429 = last.failed_with(FailureKind::RateLimit) || last.failed_with(FailureKind::Quota);
        (is_429 && cx.scenario.timeout.is_none())
            || Attempts::at(records, last).explain_a_wait(limit.saturating_sub(run.start_up + last.ended))
    })
}

/// Whether every model call was answered in the end, and the agent did not stop at a tool's fault.
fn went_on_to_its_end(run: &Run) -> bool {
    let ledger = &run.ledger;
    !run.was_refused()
        && run.faults_elsewhere.iter().all(|fault| fault.was_overcome)
        && ledger.model_requests().chain(ledger.records.last()).all(|record| ledger.is_answered(record))
}

fn wrong_result(cx: &CheckContext<'_>, how: &str) -> Finding {
    let (run, records) = (cx.run, &cx.run.ledger.records);
    let is_unanswered =
        |index: &usize| records[*index].fault.is_some() && !run.ledger.is_answered(&records[*index]);
    let last_attempts = run.ledger.calls().into_iter().filter_map(|attempts| attempts.last().copied());
    let is_left = last_attempts.filter(is_unanswered).any(|index| model_was_told(cx, index));
    let (severity, what, fix) = match is_left && !cx.mode.is_live() {
        true => (
            Severity::Warn,
            "a tool's fault was left to a model that cannot react in a replay",
            "Run it with --live to see what the model makes of it.",
        ),
        false => (
            Severity::Fail,
            "every model call was answered in the end",
            "Find what the fault left behind, such as a doubled or missing effect, or a piece of the failed attempt.",
        ),
    };
    Finding::new(Check::WrongResult, severity, format!("{what}, and still {how}"), fix)
}

/// The last request of each conversation that the task may hang on, and whether it surely does.
fn final_requests(run: &Run) -> Vec<(usize, bool)> {
    let requests =
        || run.ledger.records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm);
    let last: BTreeMap<&str, usize> =
        requests().map(|(index, record)| (record.agent.as_str(), index)).collect();
    let weighed =
        last.values().filter_map(|&index| Some((index, is_essential(run, &run.ledger.records[index])?)));
    // A subagent's request, if the main agent never went on.
    let is_waiting = |main: &&usize| {
        let main = &run.ledger.records[**main];
        main.is_good() && main.reply.tool_calls().next().is_some()
    };
    let waiting = last.get(MAIN_AGENT).filter(is_waiting);
    let awaited =
        waiting.and_then(|main| requests().rfind(|(index, record)| index > main && !record.is_good()));
    weighed.chain(awaited.map(|(index, _)| (index, true))).collect()
}

/// Whether the task hangs on a failed request's conversation, or has others like it, as a batch does. `None` for
/// a subagent or a side call. Which of the unnamed conversations came first does not count.
fn is_essential(run: &Run, record: &Record) -> Option<bool> {
    let is_unnamed = |record: &Record| record.agent == MAIN_AGENT || record.agent.starts_with(UNNAMED_AGENT);
    let has_tools = |record: &Record| !record.request.tool_names().is_empty();
    let others = || {
        run.ledger
            .model_requests()
            .filter(|other| other.is_good() && other.agent != record.agent && is_unnamed(other))
    };
    if record.is_good() || !is_unnamed(record) {
        return None;
    }
    match (has_tools(record), others().any(has_tools)) {
        (true, false) => Some(true),
        (false, true) => None,
        (false, false) => Some(others().next().is_none()),
        (true, true) if others().any(|other| other.request.has_site_of(&record.request)) => Some(false),
        (true, true) => (record.agent == MAIN_AGENT).then_some(true),
    }
}

/// Whether the next model request passes on a tool's failure, and not the result that it has when undisturbed.
fn model_was_told(cx: &CheckContext<'_>, index: usize) -> bool {
    let mut later = cx.run.ledger.records.iter().enumerate().skip(index + 1);
    let Some((position, next)) = later.find(|(_, record)| record.kind == RecordKind::Llm) else {
        return false;
    };
    let usual = cx.after_faults().and_then(|undisturbed| undisturbed.counterpart(position));
    let is_usual = |result: &Block| {
        let mut results = usual.iter().flat_map(|usual| usual.request.newest_turn());
        results.any(|usual| text::reads_alike(result.text(), usual.text(), ""))
    };
    let struck = &cx.run.ledger.records[index];
    let failure = struck.failure.iter().map(|failure| &*failure.message);
    let said = Vec::from_iter(failure.chain(struck.reply.blocks.iter().map(|block| block.text())));
    let repeats = |text: &str| said.iter().any(|&it| text == it || (!it.is_empty() && text.contains(it)));
    next.tool_results.iter().any(|result| {
        result.is_error()
            || repeats(result.text())
            || (!is_usual(result) && wording::hints_at_trouble(result.text()))
    })
}

/// Whether each fault was a tool's, would have passed on another try, and was put to a recorded or scripted model.
fn left_to_a_played_back_model(cx: &CheckContext<'_>) -> bool {
    let (run, records) = (cx.run, &cx.run.ledger.records);
    let was_left = |index: usize| {
        let (struck, later) = (&records[index], &records[index + 1..]);
        let passes = run.rule_that_struck(index).is_some_and(|rule| rule.times() != Times::Always);
        let tried_again = later.iter().any(|record| (record.kind, record.call) == (struck.kind, struck.call));
        struck.kind == RecordKind::Tool
            && struck.had_no_effect
            && passes
            && !tried_again
            && model_was_told(cx, index)
    };
    let mut fired = run.ledger.injections.iter().filter(|injection| injection.applied);
    fired.all(|injection| was_left(injection.record))
}

pub(super) fn broken_replies(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let accepted = (0..run.ledger.records.len())
        .filter(|&index| run.claims_success() && accepted_though_broken(cx, index));
    Finding::once(accepted.filter_map(|index| {
        let record = &run.ledger.records[index];
        // An agent may rightly do without a side call's reply.
        let harmless = run.verified && run.completed() && is_essential(run, record) != Some(true);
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

/// Whether the reply showed that it was not whole, and the agent used it or ended its task on it.
fn accepted_though_broken(cx: &CheckContext<'_>, index: usize) -> bool {
    let (run, record) = (cx.run, &cx.run.ledger.records[index]);
    let broken = record.fault.is_some_and(FaultKind::visibly_breaks_reply) && !record.is_good();
    broken
        && !whole_before_break(run, index)
        && run.ledger.model_requests().filter(|other| other.call == record.call).count() == 1
        && (final_requests(run).contains(&(index, true)) || replies::is_used(cx, index))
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
