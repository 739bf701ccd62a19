//! Files of any other tool that hold providers' replies whole, such as the results of a batch or the log of an
//! evaluation.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use http::HeaderMap;
use jiff::Timestamp;
use spendgate_core::util::{is_blanked_out, text, weight};
use spendgate_core::{Basis, RecordKind};
use spendgate_wire::wrapped::{Found, Hints, Reading, Search, json_of_line};
use spendgate_wire::{End, Json, ModelCall, Observed, Reader};

use crate::calls::{self, Blocks, Call};
use crate::input::{self, Lines, Skips};
use crate::unread_rows::UnreadRows;
use crate::{Error, Format, Imported, capture, find};

/// A time before 2020 or after 2100 is made up, or is not in seconds.
const SECONDS_OF_CALLS: std::ops::Range<u64> = 1_577_836_800..4_102_444_800;
/// How many of the latest calls with its id and counts a reply is compared with, which keeps the time linear.
const RECENT: usize = 64;

#[derive(Default)]
struct Collector {
    search: Search,
    blocks: Blocks,
    calls: Vec<Call>,
    /// The positions of the calls with each id and counts. Some gateways give every reply the same id.
    by_id: HashMap<(String, u64, u64), Vec<usize>>,
    /// The ids that several calls have, as when a recorder has redacted them.
    shared_ids: HashSet<String>,
    /// The position of the latest call with each id.
    latest: HashMap<String, usize>,
    skips: Skips,
    unread_rows: UnreadRows,
}

/// Reads the replies in a file. If it has none, the run has no format, and says whether the file could hold calls.
pub(crate) fn read(path: &Path) -> Result<Imported, Error> {
    let mut collector = Collector::default();
    let most_calls = input::room(path).most_calls();
    let check_room = |collector: &Collector| match collector.calls.len() > most_calls {
        true => Err(input::too_many_calls(path, most_calls)),
        false => Ok(()),
    };
    match documents(path)? {
        Some(documents) if documents.first().is_some_and(is_own_report) => return Ok(Imported::empty(path)),
        Some(documents) => documents.into_iter().for_each(|document| collector.add(&document)),
        None => {
            let mut lines = Lines::open(path)?;
            while let Some((number, line)) = lines.next()? {
                match json_of_line(&String::from_utf8_lossy(line)).map(Json::parse) {
                    Some(Some(value)) => collector.add(&value),
                    Some(None) => collector.skips.add(number),
                    None => {}
                }
                check_room(&collector)?;
            }
        }
    }
    collector.search.finish();
    collector.collect();
    check_room(&collector)?;
    Ok(collector.into_run(path))
}

/// Returns the documents of a file, or `None` if it is to be read a line at a time.
fn documents(path: &Path) -> Result<Option<Vec<Json>>, Error> {
    let is_yaml = find::has_ending(path, &[".yaml", ".yml"]);
    if !is_yaml && input::has_json_lines(path) {
        return Ok(None);
    }
    let (text, room) = match input::document(path) {
        Err(_) if find::is_transcript(path) => return Ok(None),
        document => document?,
    };
    if is_yaml {
        return capture::yaml::documents(&text, room.document_weight())
            .map(Some)
            .map_err(|why| Error::new(path, why));
    }
    if weight::of(text.as_bytes()) > room.document_weight() {
        return Err(input::grows_too_large(path, room.document_weight() as u64));
    }
    Ok(Json::parse_any_size(&text).ok().map(|document| vec![document]))
}

/// A report of spendgate's own is often written beside the files that it is about.
fn is_own_report(document: &Json) -> bool {
    ["format", "verdict", "runs"].iter().all(|key| !document[*key].is_null())
}

impl Collector {
    fn add(&mut self, value: &Json) {
        self.search.value(value);
        self.collect();
    }

    fn collect(&mut self) {
        let mut calls_before = vec![self.calls.len()];
        for found in self.search.take() {
            let Reading { request, reply, failure, bill, time } = found.read();
            let mut call = Call {
                request,
                reply,
                failure,
                bill,
                at: time_of(&time),
                shows_reply: true,
                ..Call::default()
            };
            self.blocks.share(&mut call);
            self.keep_once(call);
            calls_before.push(self.calls.len());
        }
        for (row, replies) in self.search.take_rows_without_replies() {
            self.unread_rows.add(row, calls_before.get(replies).copied().unwrap_or(self.calls.len()));
        }
    }

    fn keep_once(&mut self, call: Call) {
        let Some(id) = call.reply.id.clone().filter(|id| !id.is_empty()) else {
            return self.calls.push(call);
        };
        let usage = call.bill.main_usage();
        let is_final = |call: &Call| call.bill.basis == Basis::Reported;
        let key = (id.clone(), usage.input_tokens, usage.output_tokens);
        let by_id_alone = self.latest.get(&id).filter(|&&at| !is_final(&call) || !is_final(&self.calls[at]));
        // A reply may stand in a later request's history too, so another request alone does not make another call.
        let is_shared = self.shared_ids.contains(&id) || is_blanked_out(&id);
        let is_another = |known: &Call| {
            let [then, now] = [&known.request.prompt, &call.request.prompt];
            let has_requests = !then.is_empty() && !now.is_empty();
            let [said, says] = [known.reply.text(), call.reply.text()];
            let has_texts = !said.is_empty() && !says.is_empty() && is_final(known) && is_final(&call);
            let has_other_time = known.at.zip(call.at).is_some_and(|(then, now)| then != now);
            ((has_requests || has_texts) && said != says)
                || (is_shared && (has_other_time || (has_requests && then != now)))
        };
        let alike = self.by_id.entry(key).or_default();
        let copy_of = alike.iter().rev().take(RECENT).find(|&&at| !is_another(&self.calls[at])).copied();
        let at = copy_of.or(by_id_alone.copied()).unwrap_or(self.calls.len());
        alike.extend(copy_of.is_none().then_some(at));
        if self.latest.insert(id.clone(), at).is_some_and(|earlier| earlier != at) {
            self.shared_ids.insert(id);
        }
        let Some(known) = self.calls.get_mut(at) else { return self.calls.push(call) };
        let fullness = |call: &Call| (is_final(call), call.bill.main_usage().total_tokens());
        let other = if fullness(&call) > fullness(known) { std::mem::replace(known, call) } else { call };
        if known.request.prompt.is_empty() && !other.request.prompt.is_empty() {
            known.request = other.request;
        }
        if known.reply.blocks.is_empty() {
            known.reply.blocks = other.reply.blocks;
        }
    }

    fn into_run(self, path: &Path) -> Imported {
        let Self { search: Search { hints, .. }, calls, skips, unread_rows, .. } = self;
        if calls.is_empty() {
            let why = match hints {
                Hints { input: 1.., .. } | Hints { output: 1.., .. } => {
                    Some("it has token counts, but no reply as a provider sent it")
                }
                Hints { has_request: true, .. } => {
                    Some("it has requests to a model, but no reply as a provider sent it")
                }
                Hints { has_vectors: true, .. } => Some("it has embeddings, but not their token counts"),
                _ if hints.has_cut_reply || skips.count() > 0 => {
                    Some("it speaks of model calls, but is not JSON")
                }
                _ => None,
            };
            return Imported { why_unread: why.map(str::to_owned), ..Imported::empty(path) };
        }
        let unasked = calls.iter().filter(|call| call.request.prompt.is_empty()).count();
        let lacks_a_call = unread_rows.show_a_call_beside(&calls);
        let mut ledger = calls::ledger(calls);
        skips.report(path, &mut ledger);
        let usages = ledger.of_kind(RecordKind::Llm).filter_map(|record| record.bill.usage());
        let output = usages.sum::<spendgate_core::Usage>().output_tokens;
        if hints.output > output {
            let [stated, found] = [hints.output, output].map(text::thousands);
            ledger
                .gaps
                .push(format!("the file states {stated} output tokens, and the replies in it have {found}"));
        } else if lacks_a_call {
            ledger
                .gaps
                .push("a row of the file shows a call, and has no reply that spendgate can read".into());
        }
        let note = format!(
            "no request was found for {}, so the checks on prompts do not apply there",
            text::count(unasked, "reply")
        );
        let notes = Vec::from_iter((unasked > 0).then_some(note));
        Imported { format: Some(Format::Replies), ledger, notes, ..Imported::empty(path) }
    }
}

fn time_of(value: &Json) -> Option<Timestamp> {
    match value.u64() {
        Some(seconds) => {
            SECONDS_OF_CALLS.contains(&seconds).then(|| Timestamp::from_second(seconds.cast_signed()).ok())?
        }
        None => value.text().parse().ok(),
    }
}

/// Reads the body of a captured response. A recorder may have put the reply inside an object of its own.
pub(crate) fn observe(call: &ModelCall, status: u16, headers: &HeaderMap, body: &[u8]) -> Observed {
    let read = |body: &[u8]| {
        let mut reader = Reader::new(call, status, headers);
        reader.push(body);
        reader.finish(End::Complete)
    };
    let observed = read(body);
    if !observed.is_blank() && !call.is_embedding() {
        return observed;
    }
    let mut search = Search::default();
    observed.document().fields().iter().for_each(|(_, value)| search.value(value));
    search.finish();
    let found = search.take();
    let document = found.iter().rev().find_map(Found::document);
    document.map_or(observed, |document| read(document.to_string().as_bytes()))
}
