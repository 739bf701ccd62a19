//! The text of a recording.
//!
//! A header line is followed by `block` and `exchange` lines. Blocks are numbered from 0 in the order written,
//! and a prompt copies stretches of an earlier one, so a file grows in step with its conversation. `mcp` lines
//! hold what MCP servers answered to requests other than tool calls. In a stored case, more lines may follow it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::labeller::Labeller;
use super::{callee, migrate};
use crate::ledger::{
    Agent, Answer, Bill, Block, Caching, Failure, Fit, HeldHistory, Interner, Ledger, Record, RecordKind,
    Reply, Request, Stop, mcp,
};
use crate::replay::{Lack, Recording};
use crate::util::{Digest, FileError, Scrubber, WORKING_FOLDER, is_default, placeholder, replace_folder};

/// The line that ends a recording, and comes before the requests that a refresh with no key has accepted.
pub(super) const ACCEPTED: &str = r#"{"accepted":true}"#;
/// The line that comes before what was measured of a case beyond one run.
pub(super) const MEASURED: &str = r#"{"measured":true}"#;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    recorded_at: Timestamp,
    agents: Vec<Agent>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    lacks: BTreeSet<Lack>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    Block(Arc<Block>),
    Exchange(Box<Exchange>),
    Mcp(mcp::McpCall),
}

#[derive(Serialize, Deserialize)]
struct Exchange {
    kind: RecordKind,
    call: u32,
    attempt: u32,
    /// The exchange whose reply this one continues, numbered from 0.
    parent: Option<usize>,
    agent: String,
    /// The host or server that it was meant for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    host: String,
    /// When it began, when its reply began and when that ended, in microseconds since the run's first request.
    #[serde(default, skip_serializing_if = "is_default")]
    timing: [u64; 3],
    request: Request,
    /// The names of the request's headers that had not changed since its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept_headers: Vec<String>,
    prompt: Vec<Piece>,
    reply: Vec<usize>,
    stop: Stop,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    bill: Bill,
    #[serde(default, skip_serializing_if = "is_default")]
    raced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    alone: bool,
    /// The provider held its history.
    #[serde(default, skip_serializing_if = "is_default")]
    held: bool,
    status: Option<u16>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    document: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    base64: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Block(usize),
    /// A start and a length in the parent's prompt, or for a root in the prompt of the exchange before it.
    Copied(usize, usize),
}

impl Recording {
    /// Identifies a recording's text, whatever a checkout did to its line endings.
    pub fn hash(text: &str) -> String {
        Digest::of(lines(text).map(|(_, line)| line)).to_string()
    }

    /// The file's text, with no credential in it and a placeholder for the folder that the run worked in.
    pub fn to_text(&self, scrubber: &Scrubber, folder: &str) -> String {
        let labeller = Labeller::new(self.ledger(), scrubber);
        let scrubber = &labeller.scrubber;
        let clean = |text: &str| replace_folder(&scrubber.scrub(text), folder, WORKING_FOLDER);
        let clean_json =
            |json: &str| RawValue::from_string(replace_folder(&labeller.json(json), folder, WORKING_FOLDER));
        let header = Header {
            format: migrate::CURRENT,
            recorded_at: self.recorded_at(),
            agents: self.ledger().agents.clone(),
            lacks: self.lacks().clone(),
        };
        let mut text = json_line(&header);
        let requests: Vec<_> =
            self.exchanges().iter().map(|record| callee::to_stored(&record.request)).collect();
        let mut numbers = HashMap::new();
        for (index, (record, request)) in self.exchanges().iter().zip(&requests).enumerate() {
            for block in request.prompt.iter().chain(&record.reply.blocks) {
                let next = numbers.len();
                numbers.entry(block.with_removed()).or_insert_with(|| {
                    let block = labeller.block(block);
                    let block = block.with_text(replace_folder(block.text(), folder, WORKING_FOLDER));
                    text += &json_line(&Line::Block(Arc::new(block)));
                    next
                });
            }
            let numbered =
                |blocks: &[Arc<Block>]| blocks.iter().map(|b| numbers[&b.with_removed()]).collect::<Vec<_>>();
            let base = numbered(base_prompt(&requests[..index], record.parent));
            let failure =
                record.failure.clone().map(|failure| Failure { message: clean(&failure.message), ..failure });
            let cleaned = |options: &BTreeMap<String, String>| {
                options
                    .iter()
                    .map(|(name, value)| (clean(name), clean(&scrubber.scrub_option(name, value))))
                    .collect()
            };
            let exchange = Exchange {
                kind: record.kind,
                call: record.call,
                attempt: record.attempt,
                parent: record.parent,
                agent: record.agent.clone(),
                host: clean(&record.upstream),
                timing: [record.started, record.first_byte, record.ended].map(|time| time.as_micros() as u64),
                request: Request {
                    model: clean(&request.model),
                    billing_options: cleaned(&request.billing_options),
                    cache: request
                        .cache
                        .clone()
                        .map(|cache| Caching { key: cache.key.as_deref().map(clean), ..cache }),
                    other_options: cleaned(&request.other_options),
                    ..(**request).clone()
                },
                kept_headers: record.kept_headers.clone(),
                prompt: pieces(&numbered(&request.prompt), &base),
                reply: numbered(&record.reply.blocks),
                stop: record.reply.stop,
                failure,
                bill: record.bill.clone(),
                raced: record.raced,
                alone: record.was_alone,
                held: request.held_history.is_some(),
                headers: record.answer.as_ref().map(|answer| answer.headers.clone()).unwrap_or_default(),
                base64: record
                    .answer
                    .as_ref()
                    .map(|answer| {
                        BASE64_STANDARD.encode(if request.embeds {
                            answer.bytes.to_vec()
                        } else {
                            scrubber.scrub_bytes(&answer.bytes)
                        })
                    })
                    .unwrap_or_default(),
                status: record.answer.as_ref().map(|answer| answer.status),
                document: record.answer.as_ref().and_then(|a| clean_json(&a.document).ok()),
            };
            text += &json_line(&Line::Exchange(Box::new(exchange)));
        }
        for exchange in &self.ledger().mcp.exchanges {
            let Ok(answer) = clean_json(exchange.answer.get()) else { continue };
            let exchange = mcp::McpCall { params: clean(&exchange.params), answer, ..exchange.clone() };
            text += &json_line(&Line::Mcp(exchange));
        }
        text
    }

    /// Reads a recording as if it had been made in `folder`.
    pub fn parse(text: &str, folder: &str) -> Result<Self, FileError> {
        Self::of_lines(lines(text), folder, &mut Interner::default())
    }

    /// Reads numbered lines, up to the end of the recording that they begin with.
    pub(super) fn of_lines<'a>(
        lines: impl Iterator<Item = (usize, &'a str)>,
        folder: &str,
        interner: &mut Interner,
    ) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let mut lines = lines.take_while(|(_, line)| ![ACCEPTED, MEASURED].contains(line));
        let (number, first) = lines.next().ok_or_else(|| corrupt(1, "it is empty".into()))?;
        let unreadable = |error: serde_json::Error| corrupt(number, error.to_string());
        migrate::check_readable(serde_json::from_str::<Version>(first).map_err(unreadable)?.format)?;
        let mut header: Header = serde_json::from_str(first).map_err(unreadable)?;

        let folder_in_json = serde_json::Value::from(folder).to_string();
        let mut requests = Vec::new();
        let (mut blocks, mut records, mut mcp) = (Vec::new(), Vec::new(), mcp::Servers::default());
        for (number, line) in lines {
            let line = migrate::line(header.format, line)
                .replace(WORKING_FOLDER, &folder_in_json[1..folder_in_json.len() - 1]);
            match serde_json::from_str(&line).map_err(|error| corrupt(number, error.to_string()))? {
                Line::Block(block) => {
                    let mut block = [without_labels(block)];
                    interner.intern(&mut block);
                    blocks.extend(block);
                }
                Line::Mcp(exchange) => mcp.exchanges.push(exchange),
                Line::Exchange(mut exchange) => {
                    migrate::request(header.format, &mut exchange.request);
                    migrate::timing(header.format, exchange.alone, &mut exchange.timing);
                    records.push((exchange.into_record(&blocks, &mut requests)).ok_or_else(|| {
                        corrupt(number, "it refers to a line that is missing, or has bad base64".into())
                    })?)
                }
            }
        }
        // A suite has thousands of recordings, most of them short.
        records.shrink_to_fit();
        records.iter_mut().for_each(|record| record.bill.charges.shrink_to_fit());
        header.agents.shrink_to_fit();
        let ledger = Ledger { records, agents: header.agents, mcp, ..Ledger::default() };
        Ok(Self::holding(ledger, header.recorded_at).lacking(migrate::lacks(header.format, header.lacks)))
    }
}

impl Exchange {
    /// `earlier` holds the requests so far as they are stored, and gets this one.
    fn into_record(self, blocks: &[Arc<Block>], earlier: &mut Vec<Arc<Request>>) -> Option<Record> {
        /// Far above any model's window, and low enough that a corrupt file cannot fill the memory.
        const MAX_BLOCKS: usize = 1 << 20;
        if self.parent.is_some_and(|parent| parent >= earlier.len()) {
            return None;
        }
        let (mut request, bytes) = (self.request, BASE64_STANDARD.decode(self.base64).ok()?.into());
        request.held_history = self.held.then(|| HeldHistory::AfterReply(String::new()));
        for piece in self.prompt {
            request.prompt.extend_from_slice(match piece {
                Piece::Block(number) => std::slice::from_ref(blocks.get(number)?),
                Piece::Copied(start, length) => {
                    base_prompt(earlier, self.parent).get(start..)?.get(..length)?
                }
            });
            if request.prompt.len() > MAX_BLOCKS {
                return None;
            }
        }
        let reply_blocks =
            self.reply.iter().map(|&number| blocks.get(number).cloned()).collect::<Option<_>>()?;
        let model = self.bill.charges.first().map(|charge| charge.model.clone());
        let request = Arc::new(request);
        earlier.push(request.clone());
        let [started, first_byte, ended] = self.timing.map(Duration::from_micros);
        Some(Record {
            kind: self.kind,
            upstream: self.host,
            started,
            first_byte,
            ended,
            call: self.call,
            attempt: self.attempt,
            parent: self.parent,
            agent: self.agent,
            request: callee::from_stored(self.kind, request),
            fit: Fit::Same(earlier.len() - 1),
            reply: Reply { id: None, model, blocks: reply_blocks, stop: self.stop },
            failure: self.failure,
            bill: self.bill,
            answer: self.status.zip(self.document).map(|(status, text)| Answer {
                bytes,
                headers: self.headers,
                ..Answer::new(status, text.get())
            }),
            raced: self.raced,
            was_alone: self.alone,
            kept_headers: self.kept_headers,
            ..Record::default()
        })
    }
}

/// Requests are compared with plain placeholders, since a run does not know the labels of its own values.
fn without_labels(block: Arc<Block>) -> Arc<Block> {
    let places = Vec::from_iter(placeholder::labels(block.text()).map(|(place, _)| place));
    if places.is_empty() { block } else { Arc::new(block.without(places)) }
}

pub(super) fn corrupt(line: usize, why: String) -> FileError {
    FileError {
        line: Some((line, String::new())),
        message: format!(
            "the recording is corrupt ({why}); restore it from version control, or record it again"
        ),
    }
}

fn base_prompt(earlier: &[Arc<Request>], parent: Option<usize>) -> &[Arc<Block>] {
    parent.map_or(earlier.last(), |parent| earlier.get(parent)).map_or(&[], |base| &base.prompt)
}

fn pieces(prompt: &[usize], base: &[usize]) -> Vec<Piece> {
    let first_position: HashMap<usize, usize> =
        base.iter().enumerate().rev().map(|(index, &n)| (n, index)).collect();
    let mut pieces = Vec::new();
    let mut index = 0;
    while index < prompt.len() {
        let length_from = |start: usize| {
            prompt[index..].iter().zip(base.iter().skip(start)).take_while(|(a, b)| a == b).count()
        };
        let start = first_position
            .get(&prompt[index])
            .into_iter()
            .chain([&index])
            .copied()
            .max_by_key(|&s| length_from(s));
        let (piece, length) = match start.map(|start| (start, length_from(start))) {
            Some((start, length)) if length > 1 => (Piece::Copied(start, length), length),
            _ => (Piece::Block(prompt[index]), 1),
        };
        pieces.push(piece);
        index += length;
    }
    pieces
}

/// The lines that are not blank, numbered from 1.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let numbered = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    numbered.filter(|(_, line)| !line.is_empty())
}

pub(super) fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a recording has only string keys") + "\n"
}
