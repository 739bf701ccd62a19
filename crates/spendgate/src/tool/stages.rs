//! The stages of a tool call, whatever makes it: meter, chaos, then the tool or the recording.

use std::sync::Arc;

use spendgate_core::chaos::corrupt_output;
use spendgate_core::ledger::{FaultKind, Variant};
use spendgate_core::replay::Arrival;
use spendgate_core::{
    Bill, Block, BlockKind, CalledTool, Callee, Failure, FailureKind, Ledger, Record, RecordKind, Reply,
    Request, Source,
};
use spendgate_wire::mcp::Answer;

use super::call::{Outcome, ToolCall, ToolError, ToolResult};
use super::rpc::{RpcError, outcome_of};
use crate::Session;
use crate::session::{Attempt, PendingFault, State};

/// Opens the record of a tool call. `server` and `input_responses` tell an MCP call from one to a tool of the same
/// name elsewhere, and from its own earlier round.
pub(super) fn open(
    session: &Session,
    call: &ToolCall,
    server: Option<&str>,
    input_responses: String,
) -> Attempt {
    let mut arguments = call.arguments.clone();
    arguments.sort_all_objects();
    let asked = Block::new(BlockKind::ToolCall, arguments.to_string()).named(Some(&call.name));
    let upstream = server.unwrap_or_default().to_owned();
    let tool = CalledTool { name: call.name.clone(), server: server.map(str::to_owned), input_responses };
    let request =
        Request { callee: Callee::Tool(Box::new(tool)), prompt: vec![Arc::new(asked)], ..Request::default() };
    open_request(session, request, upstream)
}

pub(super) fn open_request(session: &Session, request: Request, upstream: String) -> Attempt {
    let session = &session.current(request.text_bytes() as usize);
    let attempt = session.open(Arrival { kind: RecordKind::Tool, request, upstream, ..Arrival::default() });
    let listed = session.chaos().map(|_| session.state().mcp.tools.clone());
    let session = attempt.session.clone();
    let recorded = session.plan().replies.recording().map(|recording| recording.ledger());
    let mut state = session.state();
    // A fault breaks a result by its schema, which was listed outside this case.
    if let Some(listed) = listed {
        state.mcp.tools = listed;
    }
    if let Some(retry) = retries_a_fault(state.builder.ledger(), attempt.index, recorded, attempt.is_live()) {
        state.builder.record_mut(attempt.index).retry = retry;
    }
    drop(state);
    attempt
}

/// Returns whether an attempt is a retry. The result is `None` unless the one before it met a fault.
///
/// A poll that a replayed model asks for would have come anyway. A repeat that nothing asks for is a retry
/// even after a result that the agent could have used.
fn retries_a_fault(ledger: &Ledger, index: usize, recorded: Option<&Ledger>, is_live: bool) -> Option<bool> {
    let record = Some(&ledger.records[index]).filter(|record| record.attempt > 1)?;
    let of_call = |other: &&Record| (other.kind, other.call) == (record.kind, record.call);
    let before = ledger.records[..index].iter().rfind(of_call).filter(|before| before.fault.is_some())?;
    if is_live && !before.is_good() {
        return None;
    }
    let arguments = record.request.blocks(BlockKind::ToolCall).next()?.text();
    let answered = ledger.model_requests().filter(|request| request.is_good());
    // A client may put the server's name before the tool's.
    let is_this_call = |call: &&Arc<Block>| {
        call.name().is_some_and(|name| name.ends_with(record.request.target()))
            && call.canonical_text() == arguments
    };
    let asked = answered.flat_map(|request| request.reply.tool_calls()).filter(is_this_call).count();
    let usual = match recorded {
        Some(recorded) if before.is_good() => recorded.records.iter().filter(of_call).count(),
        _ => 0,
    };
    Some(record.attempt as usize > asked.max(usual))
}

/// Whether a client can make its own type of a result.
type CanRead = fn(&ToolResult) -> bool;

pub(super) async fn run(attempt: Attempt, tool: impl Future<Output = Outcome>) -> Outcome {
    run_typed(attempt, tool, |_| true).await
}

pub(super) async fn run_typed(
    mut attempt: Attempt,
    tool: impl Future<Output = Outcome>,
    can_read: CanRead,
) -> Outcome {
    let origin = match attempt.replayed_from() {
        None => Origin::Tool,
        Some(recording) => attempt.read(|record, _| record.fit.exchange()).map_or(Origin::Missing, |index| {
            Origin::Recorded(recorded_result(&attempt.restored(&recording, &recording.exchanges()[index])))
        }),
    };
    if matches!(&origin, Origin::Recorded(Ok(result)) if !result.is_error && !can_read(result)) {
        let why = attempt.session.set_config_error(
            "a tool's result cannot be played back, since `ToolRequest::response` gave None; read the result there, \
             record again if its type has changed, or let tools run for real",
        );
        return refuse(&mut attempt, why.to_string(), true).await;
    }
    let outcome = strike(&mut attempt, origin, tool, can_read).await;
    settle(attempt, &outcome);
    outcome
}

/// What answers a call, unless a fault does.
pub(super) enum Origin {
    Tool,
    Recorded(Outcome),
    /// The recording is to answer it, and cannot.
    Missing,
}

/// Returns what the agent is to get, after any fault. The attempt is left to be settled.
pub(super) async fn strike(
    attempt: &mut Attempt,
    origin: Origin,
    tool: impl Future<Output = Outcome>,
    can_read: CanRead,
) -> Outcome {
    attempt.edit(|record| record.had_no_effect = true);
    match attempt.within_attempts().map(|()| attempt.draw_fault()) {
        Err(why) => refuse(attempt, why, true).await,
        Ok(None) => answer(attempt, origin, tool).await,
        Ok(Some(pending)) if pending.rule.kind.changes_result() => {
            let real = answer(attempt, origin, tool).await;
            real.map(|real| corrupt_result(attempt, &pending, real, can_read))
        }
        Ok(Some(pending)) => fail(attempt, &pending, origin, tool).await,
    }
}

async fn fail(
    attempt: &mut Attempt,
    pending: &PendingFault,
    origin: Origin,
    tool: impl Future<Output = Outcome>,
) -> Outcome {
    let rule = &pending.rule;
    if rule.variant.or(rule.kind.variants().first().copied()) == Some(Variant::AfterEffect) {
        let real = answer(attempt, origin, tool).await;
        if real.is_err() || attempt.read(|record, _| record.had_no_effect) {
            return real;
        }
        note_lost(attempt, &real);
    }
    attempt.fire(pending);
    match rule.kind {
        FaultKind::ToolRateLimit => {
            Err(ToolError::RateLimited { retry_after: rule.wait().unwrap_or_default() }.into())
        }
        FaultKind::ToolTimeout => {
            tokio::time::sleep(rule.silence()).await;
            Err(ToolError::TimedOut.into())
        }
        FaultKind::ToolCrash => Err(ToolError::Crashed.into()),
        _ => Ok(ToolResult::error("Error: the service is temporarily unavailable.")),
    }
}

fn corrupt_result(
    attempt: &mut Attempt,
    pending: &PendingFault,
    real: ToolResult,
    can_read: CanRead,
) -> ToolResult {
    let (tool, server, had_no_effect) = attempt.read(|record, _| {
        (record.request.target().to_owned(), record.upstream.clone(), record.had_no_effect)
    });
    // An error has no shape to break, though it can be too long.
    if had_no_effect
        || real.task_id().is_some()
        || (real.is_error && pending.rule.kind != FaultKind::ToolOversized)
    {
        return real;
    }
    let declared = || attempt.session.state().mcp.output_schema(&server, &tool).cloned();
    let schema = attempt.session.plan().scenario.tool(&tool).result.or_else(declared);
    let Some((output, usable)) = corrupt_output(&pending.rule, &real.output(), schema.as_ref()) else {
        return real;
    };
    let changed = ToolResult {
        content: output.text,
        structured: output.structured,
        original: None,
        is_error: real.is_error,
    };
    // The agent would get an error, where the fault is meant to leave a result.
    if usable && !can_read(&changed) {
        return real;
    }
    attempt.fire(pending);
    note_lost(attempt, &Ok(real));
    if !usable {
        let fault = pending.rule.kind.with_variant(pending.rule.variant);
        attempt.fail_as(Failure::new(FailureKind::Unusable, format!("the result was spoiled by {fault}")));
    }
    changed
}

fn note_lost(attempt: &mut Attempt, real: &Outcome) {
    let (reply, _) = received(&attempt.session.state(), attempt.index, real);
    attempt.edit(|record| record.lost_result = reply.blocks.into_iter().next());
}

async fn answer(attempt: &mut Attempt, origin: Origin, tool: impl Future<Output = Outcome>) -> Outcome {
    let outcome = match origin {
        Origin::Tool => {
            attempt.edit(|record| (record.source, record.had_no_effect) = (Source::Live, false));
            tool.await
        }
        Origin::Recorded(outcome) => outcome,
        Origin::Missing => {
            attempt.edit(|record| record.source = Source::Synthetic);
            return refuse(attempt, "this tool call is not in the recording".into(), false).await;
        }
    };
    attempt.edit(|record| record.had_no_effect = outcome.as_ref().is_ok_and(ToolResult::asks_for_input));
    outcome
}

/// Returns what the tool gave in a settled attempt.
pub(crate) fn recorded_result(record: &Record) -> Outcome {
    match (&record.answer, record.reply.blocks.first()) {
        (Some(answer), _) if !record.request.is_http() => outcome_of(Answer::stored(&answer.document)),
        (_, Some(block)) => Ok(ToolResult { is_error: block.is_error(), ..ToolResult::ok(block.text()) }),
        (_, None) => {
            Err(ToolError::Recorded(record.failure.iter().map(|failure| failure.message.as_str()).collect())
                .into())
        }
    }
}

async fn refuse(attempt: &mut Attempt, why: String, for_good: bool) -> Outcome {
    attempt.refuse(&why, for_good);
    tokio::task::yield_now().await;
    Err(ToolError::Refused(why).into())
}

pub(super) fn settle(mut attempt: Attempt, outcome: &Outcome) {
    let (reply, failure) = received(&attempt.session.state(), attempt.index, outcome);
    attempt.deliver(reply, failure);
    attempt.bill(Bill::default(), || None);
    let original = match outcome {
        Ok(result) => result.original.as_ref(),
        Err(error) => error.downcast_ref::<RpcError>().map(|error| &error.original),
    };
    let answer = original.map(|original| spendgate_core::Answer::new(200, original.text().clone()));
    attempt.edit(|record| record.answer = answer);
    if let Some(task) = outcome.as_ref().ok().and_then(ToolResult::task_id) {
        let server = attempt.read(|record, _| record.upstream.clone());
        attempt.session.state().tasks.insert((server, task), attempt.index);
    }
}

/// Gives a call that was answered with a task the result that the task came to.
pub(super) fn settle_task(state: &mut State, server: &str, task: &str, answer: Answer) {
    if let Some(index) = state.tasks.remove(&(server.to_owned(), task.to_owned())) {
        let ((reply, failure), now) = (received(state, index, &outcome_of(answer)), state.now());
        state.builder.deliver(index, reply, failure, now);
    }
}

pub(super) fn received(state: &State, index: usize, outcome: &Outcome) -> (Reply, Option<Failure>) {
    match outcome {
        Ok(result) => {
            let name = state.builder.record(index).request.target();
            let block =
                Block::new(BlockKind::ToolResult, &result.content).named(Some(name)).failed(result.is_error);
            let failure = Failure::new(FailureKind::ToolError, "the tool gave an error result");
            (Reply { blocks: vec![Arc::new(block)], ..Reply::default() }, result.is_error.then_some(failure))
        }
        Err(error) => {
            let (kind, retry_after) = match error.downcast_ref() {
                Some(ToolError::RateLimited { retry_after }) => (FailureKind::RateLimit, Some(*retry_after)),
                Some(ToolError::TimedOut | ToolError::Crashed) => (FailureKind::Cut, None),
                _ => (FailureKind::ToolError, None),
            };
            let message = state.scrubber.scrub(&error.to_string());
            (Reply::default(), Some(Failure::new(kind, message).answered(None, retry_after)))
        }
    }
}
