//! Claude Code transcripts. A reply is written as a line for each of its blocks, each with the usage so far.
//!
//! What Claude Code prints as `stream-json` has the same lines under other names. Their output counts are
//! placeholders, and a `result` line has the true totals.

mod line;
mod result;
mod totals;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::de::IgnoredAny;
use spendgate_core::util::text;
use spendgate_core::{Basis, BlockKind, Failure, FailureKind, Stop, Usage};
use spendgate_wire::{Json, without_lone_surrogates};

use super::call::{Call, Tariff, Thread};
use super::piece::{Content, Piece, flatten};
use super::{Parser, Transcript, Typed, family, owned, text_of, time_of};
use crate::{Detail, Format, find, input};
use line::{Counts, Line, Message, Part, SubagentLine};
pub(super) use totals::{Hints, reconcile};
use totals::{Spawn, Total};

const LINE_TYPES: [&str; 6] = ["assistant", "user", "system", "attachment", "cost-state", "result"];
/// Stands for all the subagents that older versions wrote into the main file, with no id.
const UNNAMED_SUBAGENT: &str = "sidechain";
const SUBAGENT_TOOLS: [&str; 2] = ["Agent", "Task"];

pub(super) struct Claude {
    detail: Detail,
    transcript: Transcript,
    /// For each thread, the results that its next request will carry.
    results: Vec<Vec<Piece>>,
    /// The thread and position of each reply, by its message id.
    replies: HashMap<u128, (usize, usize)>,
    tariff: Arc<Tariff>,
    aside_model: Option<String>,
    /// Requests that were logged, less those that were answered or failed.
    unanswered: i64,
    /// Sessions other than the last, and how many of the main thread's calls stand before their end.
    earlier_sessions: Vec<(String, usize)>,
}

impl Parser for Claude {
    fn line(&mut self, text: &str) -> serde_json::Result<()> {
        // Half of a file is lines that only need to be whole. Most of those start with their type.
        let kind = text.strip_prefix(r#"{"type":""#).and_then(|rest| Some(rest.split_once('"')?.0));
        if let Some(kind) =
            kind.filter(|kind| !LINE_TYPES.contains(kind) && self.transcript.opened_at.is_some())
        {
            serde_json::from_str::<IgnoredAny>(text)?;
            self.unanswered += i64::from(kind == "api-request");
            return Ok(());
        }
        let line: Line<'_> = match serde_json::from_str(text) {
            Ok(line) => line,
            Err(_) if let Some(mended) = without_lone_surrogates(text) => return self.line(&mended),
            Err(error) => return if may_hold_spend(text)? { Err(error) } else { Ok(()) },
        };
        self.note_origin(&line);
        match (text_of(&line.kind), text_of(&line.subtype), &line.message) {
            ("assistant", _, Some(message)) if text_of(&message.model) == "<synthetic>" => self.notice(&line),
            ("assistant", _, Some(message)) => self.reply(&line, message),
            ("assistant", _, None) => return Err(serde::de::Error::missing_field("message")),
            ("user", _, Some(message)) => self.tool_results(text, &line, message),
            ("system", "api_error", _) => {
                let error = line.error.and_then(|error| Json::parse(error.get())).unwrap_or_default();
                self.failed_attempt(&line, error["status"].u64().and_then(|status| status.try_into().ok()));
            }
            ("system", "api_retry", _) => self.failed_attempt(&line, line.error_status),
            ("system", "compact_boundary", _) if line.forked_from.is_none() => {
                self.transcript.claude.compactions.push(time_of(&line.timestamp));
                let thread = self.thread(&line);
                self.transcript.threads[thread].note_compaction();
            }
            ("attachment", ..) => self.aside(&line),
            ("api-request", ..) => self.unanswered += 1,
            ("cost-state", ..) => self.total(line),
            ("result", ..) => self.result(line),
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, path: &Path) -> Transcript {
        let Self { mut transcript, unanswered, earlier_sessions, .. } = *self;
        transcript.format = Some(Format::ClaudeCode);
        let stem = find::stem(path);
        if let Some(main) = transcript.threads.iter_mut().find(|thread| thread.agent.is_none())
            && transcript.id == stem
        {
            // Some versions copy a session's lines into its successor unchanged.
            let copied =
                earlier_sessions.iter().take_while(|(id, _)| *id != stem).map(|(_, calls)| *calls).last();
            main.calls.iter_mut().take(copied.unwrap_or_default()).for_each(|call| call.is_copy = true);
        }
        if transcript.id.is_empty() {
            transcript.id = stem.clone();
        }
        let has_main = transcript.threads.iter().any(|thread| thread.agent.is_none());
        let in_subagents = family::session_folder(path).is_some();
        let is_subagent = in_subagents || (!has_main && !transcript.threads.is_empty());
        if is_subagent {
            transcript.spawned_by = Some(transcript.id.clone());
            transcript.threads.iter_mut().for_each(|thread| describe_subagent(thread, path, &stem));
        }
        for thread in &mut transcript.threads {
            thread.calls.shrink_to_fit();
            if let Some(id) = thread.agent.as_mut().filter(|id| id.is_empty()) {
                id.push_str(UNNAMED_SUBAGENT);
            }
        }
        if unanswered > 0 {
            let (name, requests) = (find::name(path), text::count(unanswered, "request"));
            transcript.gaps.push(format!("{name} shows no reply to {requests}"));
        }
        transcript
    }
}

impl Claude {
    pub(super) fn new(detail: Detail) -> Self {
        Self {
            detail,
            transcript: Transcript::default(),
            results: Vec::new(),
            replies: HashMap::new(),
            tariff: Arc::default(),
            aside_model: None,
            unanswered: 0,
            earlier_sessions: Vec::new(),
        }
    }

    fn note_origin(&mut self, line: &Line<'_>) {
        let transcript = &mut self.transcript;
        if transcript.opened_at.is_none() {
            transcript.opened_at = time_of(&line.timestamp);
        }
        if !matches!(text_of(&line.kind), "user" | "assistant") && !transcript.id.is_empty() {
            return;
        }
        if let Some(total) = transcript.claude.totals.last_mut().filter(|total| total.until.is_none()) {
            total.until = time_of(&line.timestamp);
        }
        let session = text_of(&line.session_id);
        if !session.is_empty() && session != transcript.id {
            let earlier = std::mem::replace(&mut transcript.id, session.to_owned());
            self.earlier_sessions.push((earlier, self.transcript.main_calls().len()));
        }
    }

    /// Returns the index of the thread that a line belongs to. A sidechain with no id has an empty one.
    fn thread(&mut self, line: &Line<'_>) -> usize {
        let sidechain = line.is_sidechain.unwrap_or_default().then(|| text_of(&line.agent_id));
        self.thread_of(sidechain.or(line.parent_tool_use_id.as_ref().map(|id| &*id.0)))
    }

    fn thread_of(&mut self, agent: Option<&str>) -> usize {
        let threads = &mut self.transcript.threads;
        threads.iter().rposition(|thread| thread.agent.as_deref() == agent).unwrap_or_else(|| {
            threads.push(Thread { agent: agent.map(str::to_owned), ..Thread::default() });
            self.results.push(Vec::new());
            threads.len() - 1
        })
    }

    fn push(&mut self, thread: usize, call: Call) -> (usize, usize) {
        self.unanswered -= i64::from(!call.is_copy && !call.is_aside);
        let calls = &mut self.transcript.threads[thread].calls;
        calls.push(call);
        (thread, calls.len() - 1)
    }

    fn reply(&mut self, line: &Line<'_>, message: &Message<'_>) {
        let (id, request) = (text_of(&message.id), text_of(&line.request_id));
        let (bare_key, key) = match id {
            "" => (Call::key(request, ""), Call::key(request, "")),
            _ => (Call::key(id, ""), Call::key(id, request)),
        };
        // Some gateways give every reply the same id. Only the request id tells those apart.
        let known = bare_key.and_then(|key| self.replies.get(&key)).copied().filter(|&(thread, at)| {
            let known = self.transcript.threads[thread].calls[at].key;
            known == key || known == bare_key || key == bare_key
        });
        let (thread, at) = known.unwrap_or_else(|| {
            let thread = self.thread(line);
            let call = Call {
                key: key.or_else(|| Call::key(text_of(&line.uuid), "")),
                at: time_of(&line.timestamp),
                basis: Basis::Partial,
                pieces: std::mem::take(&mut self.results[thread]),
                is_copy: is_copy(line),
                ..Call::default()
            };
            let place = self.push(thread, call);
            self.replies.extend(bare_key.map(|key| (key, place)));
            place
        });

        let call = &mut self.transcript.threads[thread].calls[at];
        for part in parts(message) {
            let id = text_of(&part.id);
            let is_new = || {
                id.is_empty()
                    || !call.pieces.iter().any(|piece| piece.kind == BlockKind::ToolCall && *piece.id == *id)
            };
            let piece = match text_of(&part.kind) {
                "tool_use" if is_new() => {
                    let arguments = part.input.map_or("{}", |input| input.get());
                    Piece::call(id, text_of(&part.name), arguments.as_bytes(), self.detail)
                }
                "text" if self.detail == Detail::Replies => Piece::reply_text(&flatten(part.text)),
                _ => continue,
            };
            call.pieces.reserve_exact(1);
            call.pieces.push(piece);
        }
        settle(
            call,
            &mut self.tariff,
            text_of(&message.model),
            text_of(&message.stop_reason),
            &message.usage,
        );
    }

    /// Reads a line that Claude Code wrote in the model's place, usually to report an error.
    fn notice(&mut self, line: &Line<'_>) {
        let thread = self.thread(line);
        if line.stream_cut_cause.is_some() {
            // It follows the lines of the reply that was cut, if that reply has any.
            if self.unanswered <= 0
                && let Some(call) = self.transcript.threads[thread].calls.last_mut()
            {
                call.basis = Basis::Partial;
            }
        } else if line.api_error_status.is_some() {
            self.failed_attempt(line, line.api_error_status);
            // The agent gave up, so what comes next is no retry.
            if let Some(call) = self.transcript.threads[thread].calls.last_mut() {
                call.rare().is_final = true;
            }
        }
    }

    fn failed_attempt(&mut self, line: &Line<'_>, status: Option<u16>) {
        let kind = status.map_or(FailureKind::Cut, FailureKind::of_status);
        let message = status.map_or("the connection failed".into(), |status| format!("status {status}"));
        let mut call = Call {
            key: Call::key(text_of(&line.uuid), ""),
            at: time_of(&line.timestamp),
            tariff: self.tariff.clone(),
            // A refusal is free. A connection may have broken after the provider began to bill.
            basis: if status.is_some() { Basis::Reported } else { Basis::Partial },
            is_copy: is_copy(line),
            ..Call::default()
        };
        call.rare().failure = Some(Failure::new(kind, message).answered(status, None));
        let thread = self.thread(line);
        self.push(thread, call);
    }

    fn tool_results(&mut self, json: &str, line: &Line<'_>, message: &Message<'_>) {
        let thread = self.thread(line);
        let told = LazyCell::new(|| serde_json::from_str::<SubagentLine<'_>>(json));
        for part in parts(message).iter().filter(|part| text_of(&part.kind) == "tool_result") {
            let (id, text) = (text_of(&part.id), part.content.clone().unwrap_or_default());
            // The reply that follows is kept with them, and most replies are one call.
            self.results[thread].reserve_exact(2);
            self.results[thread].push(Piece::result(id, text, part.is_error.unwrap_or_default()));

            let calls = &self.transcript.threads[thread].calls;
            let started_subagent = |piece: &Piece| piece.calls_one_of(&SUBAGENT_TOOLS) && *piece.id == *id;
            if let Some(caller) = calls.last().filter(|call| call.pieces.iter().any(started_subagent))
                && let Ok(SubagentLine { tool_use_result: result }) = &*told
                && (result.agent_id.is_some() || result.usage.is_some())
            {
                let mut last_call = result.usage.as_ref().map(|counts| caller.tariff.charge(counts.usage()));
                if let Some((charge, model)) = last_call.as_mut().zip(owned(&result.resolved_model)) {
                    charge.model = model;
                }
                let caller = (thread, calls.len() - 1);
                self.transcript.claude.spawns.push(Spawn {
                    agent: owned(&result.agent_id),
                    caller,
                    last_call,
                });
            }
        }
    }

    fn aside(&mut self, line: &Line<'_>) {
        let Some(attachment) =
            line.attachment.as_ref().filter(|attachment| text_of(&attachment.kind) == "model_call")
        else {
            return;
        };
        if let Some(sent) = &attachment.sent {
            self.aside_model = owned(&sent.model);
        }
        if let Some(came) = &attachment.came {
            let mut call = Call {
                key: Call::key(text_of(&came.request_id), "").or_else(|| Call::key(text_of(&line.uuid), "")),
                at: time_of(&line.timestamp),
                basis: Basis::Partial,
                is_aside: true,
                ..Call::default()
            };
            let model = owned(&came.model).or(self.aside_model.clone()).unwrap_or_default();
            settle(&mut call, &mut self.tariff, &model, text_of(&came.stop_reason), &came.usage);
            let thread = self.thread_of(None);
            self.push(thread, call);
        }
    }

    fn total(&mut self, line: Line<'_>) {
        let by_model = line.model_usage.unwrap_or_default().into_iter();
        let total = Total {
            epoch: line.start_time.map(|time| time.get().to_owned()),
            charges: by_model.map(|(model, total)| total.charge(model)).collect(),
            main_calls: self.transcript.main_calls().len(),
            until: None,
        };
        self.transcript.claude.totals.push(total);
    }
}

/// Takes one line's view of a call's usage. Counts only grow, so the largest is the latest.
fn settle(
    call: &mut Call,
    tariff: &mut Arc<Tariff>,
    model: &str,
    stop: &str,
    counts: &Option<Box<Counts<'_>>>,
) {
    let Some(counts) = counts else {
        if call.usage == Usage::default() {
            call.tariff = Tariff::update(tariff, model, "", false);
        }
        return;
    };
    let usage = counts.usage();
    if (usage.output_tokens, usage.input_tokens) >= (call.usage.output_tokens, call.usage.input_tokens) {
        let tier = if text_of(&counts.speed) == "fast" { "fast" } else { text_of(&counts.service_tier) };
        call.tariff = Tariff::update(tariff, model, tier, text_of(&counts.inference_geo) == "us");
        call.usage = usage;
        if counts.web_searches() > 0 {
            call.rare().web_searches = counts.web_searches();
        }
        add_steps(call, counts.iterations.as_deref().unwrap_or_default());
    }
    // A stream starts with an output count of 1, and keeps it if it is cut. No tool call is that short.
    let is_final = !stop.is_empty() && (stop != "tool_use" || call.usage.output_tokens > 1);
    if is_final && call.usage.input_tokens > 0 {
        call.basis = Basis::Reported;
    }
    match stop {
        "max_tokens" | "model_context_window_exceeded" => call.stop = Stop::OutputCap,
        "refusal" => call.stop = Stop::Refusal,
        _ => {}
    }
}

/// Adds the steps that are billed beside a call. The top level of a usage sums the `message` steps, or after a
/// fallback shows the last step. The rest is extra.
fn add_steps(call: &mut Call, steps: &[Counts<'_>]) {
    let fell_back = steps.iter().any(|step| text_of(&step.kind) == "fallback_message");
    let counted = if fell_back { "fallback_message" } else { "message" };
    let further = steps.iter().filter(|step| text_of(&step.kind) != counted).map(|step| {
        let charge = call.tariff.charge(step.usage());
        spendgate_core::Charge { model: owned(&step.model).unwrap_or(charge.model.clone()), ..charge }
    });
    let further: Vec<_> = further.collect();
    if !further.is_empty() {
        call.rare().further = further;
    }
}

fn parts<'a, 'line>(message: &'a Message<'line>) -> &'a [Part<'line>] {
    match &message.content {
        Some(Content::Parts(parts)) => parts,
        _ => &[],
    }
}

fn is_copy(line: &Line<'_>) -> bool {
    let made_by = text_of(&line.request_session_id);
    line.forked_from.is_some() || (!made_by.is_empty() && made_by != text_of(&line.session_id))
}

/// Returns whether a line that has a field of an unexpected shape may hold spend. Other types of line are free to
/// use our names differently.
fn may_hold_spend(text: &str) -> serde_json::Result<bool> {
    let kind = serde_json::from_str::<Typed<'_>>(text)?.kind;
    Ok(matches!(text_of(&kind), "assistant" | "cost-state" | "result") || text.contains(r#""model_call""#))
}

/// Names a thread in a subagent's file. The `.meta.json` beside it is optional, and holds no spend.
fn describe_subagent(thread: &mut Thread, path: &Path, stem: &str) {
    if thread.calls.iter().any(|call| call.is_aside) {
        return;
    }
    if thread.agent.as_ref().is_none_or(String::is_empty) {
        thread.agent = Some(stem.strip_prefix("agent-").unwrap_or(stem).to_owned());
    }
    let meta = input::document(&find::unpacked(path).with_extension("meta.json")).ok();
    let meta = meta.and_then(|(text, _)| Json::parse(text)).unwrap_or_default();
    thread.parent = meta["parentAgentId"].str().map(str::to_owned);
    thread.name = meta["description"].or(&meta["agentType"]).str().map(str::to_owned);
}

impl Transcript {
    fn main_calls(&self) -> &[Call] {
        self.threads.iter().find(|thread| thread.agent.is_none()).map_or(&[], |thread| &thread.calls)
    }
}
