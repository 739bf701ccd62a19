//! Codex rollouts. Each call has a usage record, after the items of its reply. Older files have only a running
//! total, which is written again whether or not it moved.

mod line;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::bytes::Regex;
use serde::de::Error as _;
use spendgate_core::util::text;
use spendgate_core::{Basis, Usage};
use spendgate_wire::Json;

use super::call::{Call, Counter, Tariff, Thread, gained};
use super::piece::{Piece, Text, flatten};
use super::{Parser, Transcript, Typed, text_of, time_of};
use crate::{Detail, Format, find};
use line::{Counters, Counts, Line, Payload};

pub(super) const LINE_TYPES: [&str; 5] =
    ["session_meta", "turn_context", "response_item", "event_msg", "token_usage_record"];

/// Matches what Codex adds to a shell result, and would make every repeat look new.
static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)Chunk ID: \w+|Wall time:? [\d.]+|"(?:chunk_id|wall_time_seconds|duration_seconds)": ?[\w."-]+"#)
        .expect("the pattern is valid")
});

/// Matches how a result begins if its command or script failed. What the command printed comes later.
static FAILED: LazyLock<Regex> = LazyLock::new(|| {
    let heading = r"(?:(?:Chunk ID|Wall time)[^\n]*\n)*(?:Script failed|(?:Exit code:|Process exited with code) -?[1-9])";
    let field = r#"(?s:.){0,200}?[^\\]"exit_code": ?-?[1-9]"#;
    Regex::new(&format!(r"(?-u)\A(?:{heading}|{field})")).expect("the pattern is valid")
});

#[derive(Default)]
struct Pending {
    /// The results that the request carried, then the reply.
    pieces: Vec<Piece>,
    at: Option<Timestamp>,
    web_searches: u64,
}

/// Counts streams that left no usage. Codex writes its counter after every stream, so one that nothing explains is
/// all that is left of a stream that broke before its first item. A compaction writes one of its own on each side.
#[derive(Default)]
struct Repeats {
    unexplained: usize,
    /// The next counter follows a record or a compaction.
    is_expected: bool,
    since_record: bool,
    before_record: bool,
}

impl Repeats {
    fn counter(&mut self, has_reply: bool) {
        if !std::mem::take(&mut self.is_expected) && !has_reply {
            self.unexplained += 1;
            self.since_record = true;
        }
    }

    fn record(&mut self) {
        self.before_record = std::mem::take(&mut self.since_record);
        self.is_expected = true;
    }

    fn compaction(&mut self) {
        self.unexplained -= usize::from(std::mem::take(&mut self.before_record));
        self.is_expected = true;
    }
}

pub(super) struct Codex {
    detail: Detail,
    transcript: Transcript,
    thread: Thread,
    tariff: Arc<Tariff>,
    tier: String,
    /// Lines before this ordinal are the parent's history.
    own_from: u64,
    /// The reply whose usage has not come yet.
    reply: Option<Pending>,
    /// Replies that ended with no usage, since the last that had some.
    unbilled: Vec<Pending>,
    /// The results that the next request will carry.
    results: Vec<Piece>,
    has_records: bool,
    repeats: Repeats,
    counter: Option<Usage>,
    /// The input of the last call, which the next one sends again.
    context_tokens: u64,
}

impl Parser for Codex {
    fn line(&mut self, text: &str) -> serde_json::Result<()> {
        let line: Line<'_> = match serde_json::from_str(text) {
            Ok(line) => line,
            Err(error) => return if may_hold_spend(text)? { Err(error) } else { Ok(()) },
        };
        let Some(payload) = &line.payload else { return Ok(()) };
        let is_inherited = line.ordinal.is_some_and(|ordinal| ordinal < self.own_from);
        match (text_of(&line.kind), text_of(&payload.kind)) {
            ("session_meta", _) => self.meta(&serde_json::from_str(text)?),
            ("turn_context", _) => self.set_model(text_of(&payload.model), text_of(&payload.service_tier)),
            ("event_msg", "thread_settings_applied") => {
                if let Some(settings) = &payload.thread_settings {
                    self.tier.clear();
                    self.set_model(text_of(&settings.model), text_of(&settings.service_tier));
                }
            }
            ("event_msg", "token_count") => self.count(&payload.info, time_of(&line.timestamp), is_inherited),
            _ if is_inherited || line.metadata.as_ref().is_some_and(|item| item.inherited_user_message) => {}
            ("token_usage_record", _) => {
                let counts = payload.usage.ok_or_else(|| serde_json::Error::missing_field("usage"))?;
                self.record(payload, counts.usage(), time_of(&line.timestamp));
            }
            ("response_item", _) => self.item(&line, payload),
            ("event_msg", "task_started" | "turn_aborted") => self.unbilled.extend(self.reply.take()),
            ("compacted", _) => {
                self.context_tokens = 0;
                self.repeats.compaction();
                self.thread.note_compaction();
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, path: &Path) -> Transcript {
        self.unbilled.extend(self.reply.take());
        match self.thread.calls.last_mut() {
            // Some older versions write a reply's items after its usage.
            Some(last) if !self.has_records => {
                last.pieces.extend(self.unbilled.drain(..).flat_map(|reply| reply.pieces))
            }
            _ => self.add_cut_replies(),
        }
        if self.has_records && self.repeats.unexplained > 0 {
            let (name, streams) = (find::name(path), text::count(self.repeats.unexplained, "stream"));
            self.transcript.gaps.push(format!("{name} shows {streams} that ended with no usage"));
        }
        let Self { mut transcript, mut thread, .. } = *self;
        if transcript.id.is_empty() {
            transcript.id = find::stem(path);
        }
        thread.calls.shrink_to_fit();
        Transcript { format: Some(Format::Codex), threads: vec![thread], ..transcript }
    }
}

impl Codex {
    pub(super) fn new(detail: Detail) -> Self {
        Self {
            detail,
            transcript: Transcript::default(),
            thread: Thread::default(),
            tariff: Arc::default(),
            tier: String::new(),
            own_from: 0,
            reply: None,
            unbilled: Vec::new(),
            results: Vec::new(),
            has_records: false,
            repeats: Repeats::default(),
            counter: None,
            context_tokens: 0,
        }
    }

    fn meta(&mut self, line: &Json) {
        let (meta, transcript) = (&line["payload"], &mut self.transcript);
        let owned = |value: &Json| value.str().map(str::to_owned);
        if !transcript.id.is_empty() {
            // A second `session_meta` line is the parent's, at the start of the history that was copied.
            if meta["id"] != transcript.id.as_str() && transcript.forked_from.is_none() {
                transcript.forked_from = owned(&meta["id"]);
            }
            return;
        }
        let spawn = &meta["source"]["subagent"]["thread_spawn"];
        transcript.id = meta["id"].text().to_owned();
        transcript.opened_at = line["timestamp"].text().parse().ok();
        transcript.spawned_by = owned(meta["parent_thread_id"].or(&spawn["parent_thread_id"]));
        transcript.forked_from = owned(&meta["forked_from_id"]);
        self.own_from = meta["subagent_history_start_ordinal"].count();
        self.thread.agent = transcript.spawned_by.as_ref().map(|_| transcript.id.clone());
        self.thread.parent = transcript.spawned_by.clone();
        self.thread.name = owned(meta["agent_path"].or(&spawn["agent_path"]).or(&meta["agent_nickname"]));
    }

    fn set_model(&mut self, model: &str, tier: &str) {
        if !tier.is_empty() {
            tier.clone_into(&mut self.tier);
        }
        if !model.is_empty() {
            Tariff::update(&mut self.tariff, model, &self.tier, false);
        }
    }

    fn item(&mut self, line: &Line<'_>, item: &Payload<'_>) {
        let (kind, id) = (text_of(&item.kind), text_of(&item.call_id));
        let piece = match kind {
            "message" if text_of(&item.role) == "assistant" => {
                (self.detail == Detail::Replies).then(|| Piece::reply_text(&flatten(item.content)))
            }
            "reasoning" | "web_search_call" => None,
            "function_call" | "custom_tool_call" | "local_shell_call" => {
                let name = Some(text_of(&item.name)).filter(|name| !name.is_empty()).unwrap_or("local_shell");
                Some(Piece::call(
                    id,
                    name,
                    &flatten(item.arguments.or(item.input).or(item.action)),
                    self.detail,
                ))
            }
            "function_call_output" | "custom_tool_call_output" => {
                return self.result(id, &flatten(item.output));
            }
            _ => return,
        };
        let reply = self.reply.get_or_insert_with(|| Pending {
            pieces: std::mem::take(&mut self.results),
            at: time_of(&line.timestamp),
            web_searches: 0,
        });
        if kind == "web_search_call" {
            // Opening a page that a search found is free.
            let action = Json::parse(item.action.map_or("", |action| action.get())).unwrap_or_default();
            reply.web_searches +=
                u64::from(!matches!(action["type"].text(), "open_page" | "find_in_page" | "find"));
        }
        reply.pieces.reserve_exact(piece.iter().len());
        reply.pieces.extend(piece);
    }

    fn result(&mut self, id: &str, text: &[u8]) {
        let own_call = self.thread.calls.last().filter(|call| !call.is_copy).map(|call| &call.pieces);
        let mut asked = self.reply.iter().map(|reply| &reply.pieces).chain(own_call).flatten();
        if asked.any(|piece| *piece.id == *id && piece.calls_one_of(&["spawn_agent"]))
            && Json::parse(text).is_some()
        {
            self.transcript.spawned += 1;
        }
        self.results.reserve_exact(1);
        let steady = Text::of_result(&VOLATILE.replace_all(text, b""), text.len());
        self.results.push(Piece::result(id, steady, FAILED.is_match(text)));
    }

    fn record(&mut self, record: &Payload<'_>, usage: Usage, at: Option<Timestamp>) {
        let key = Call::key(text_of(&record.response_id), "");
        self.repeats.record();
        let is_first = !std::mem::replace(&mut self.has_records, true);
        if let Some(last) = self.thread.calls.last_mut()
            && (is_first && last.usage == usage && self.reply.is_none() || key.is_some() && last.key == key)
        {
            last.key = key;
            return;
        }
        self.set_model(text_of(&record.model), text_of(&record.service_tier));
        self.add_cut_replies();
        let made_by = text_of(&record.thread_id);
        let is_copy =
            !made_by.is_empty() && made_by != self.transcript.id && self.transcript.forked_from.is_some();
        self.add(Call { key, at, usage, is_copy, ..Call::default() });
    }

    fn count(&mut self, counters: &Option<Counters>, at: Option<Timestamp>, is_copy: bool) {
        let last = counters.as_ref().and_then(|counters| counters.last_token_usage).map(Counts::usage);
        let total = counters.as_ref().and_then(|counters| counters.total_token_usage).map(Counts::usage);
        let total = total.or_else(|| Some(self.counter.unwrap_or_default() + last?));
        let Some(total) = total.filter(|&total| !self.has_records && Some(total) != self.counter) else {
            if !is_copy {
                self.repeats.counter(self.reply.is_some());
            }
            return self.unbilled.extend(self.reply.take());
        };
        // Versions with no records repeat the counter freely.
        self.repeats = Repeats::default();
        // A total that went down has started again.
        let earlier = self.counter.replace(total);
        let usage = match earlier.filter(|earlier| earlier.input_tokens <= total.input_tokens) {
            Some(earlier) => gained(total, earlier),
            None => last.unwrap_or(total),
        };
        if usage.total_tokens() == 0 {
            return;
        }
        let place = format!("{} {} {}", self.thread.calls.len(), total.input_tokens, total.output_tokens);
        let mut call =
            Call { key: Call::key(&self.transcript.id, &place), at, usage, is_copy, ..Call::default() };
        call.rare().counter = Some(Counter { total, start_unknown: earlier.is_none() && last.is_none() });
        self.add(call);
    }

    fn add(&mut self, mut call: Call) {
        let web_searches = self.unbilled.iter().chain(&self.reply).map(|reply| reply.web_searches).sum();
        if web_searches > 0 {
            call.rare().web_searches = web_searches;
        }
        // Only a running total can find unbilled replies here, and it cannot tell a cut from a late write.
        call.pieces =
            self.unbilled.drain(..).chain(self.reply.take()).flat_map(|reply| reply.pieces).collect();
        call.pieces.shrink_to_fit();
        call.tariff = self.tariff.clone();
        self.context_tokens = call.usage.input_tokens;
        self.thread.calls.push(call);
    }

    /// Adds a call for each reply whose stream was cut. A stream that was cut has no usage. It sent the last
    /// context again, at best all from the cache.
    fn add_cut_replies(&mut self) {
        for Pending { pieces, at, .. } in self.unbilled.drain(..) {
            self.thread.calls.push(Call {
                at,
                tariff: self.tariff.clone(),
                usage: Usage::new(self.context_tokens, 0).with_cache(self.context_tokens, 0, 0),
                basis: Basis::Estimated,
                pieces,
                ..Call::default()
            });
        }
    }
}

/// Returns whether a line that has a field of an unexpected shape may hold spend. Other types of line are free to
/// use our names differently.
fn may_hold_spend(text: &str) -> serde_json::Result<bool> {
    let line: Typed<'_> = serde_json::from_str(text)?;
    Ok(matches!(text_of(&line.kind), "token_usage_record" | "session_meta")
        || text.contains(r#""token_count""#))
}
