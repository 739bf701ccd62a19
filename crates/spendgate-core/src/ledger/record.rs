//! The ledger: one record for each attempt, whatever the source.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bill, Block, Failure, FailureKind, FaultKind, Injection, Reply, Request, is_read, mcp};
use crate::util::Digest;

/// The id of the agent that a run starts with.
pub const MAIN_AGENT: &str = "main";
/// How the id of any other conversation starts, where no header names it.
pub const UNNAMED_AGENT: &str = "conversation-";
/// The case of whatever lies outside every other, such as the import of a module.
pub const OUTSIDE: &str = "(outside any test)";

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// In order of arrival.
    pub records: Vec<Record>,
    pub agents: Vec<Agent>,
    /// Why the breaker opened.
    pub breaker: Option<String>,
    /// Spend that is missing from the records, a line for each reason. Any makes the totals a lower bound.
    pub gaps: Vec<String>,
    pub unread: Unread,
    pub injections: Vec<Injection>,
    pub mcp: mcp::Servers,
    /// The records that come first after a compaction, in order, where a file says so and lacks the prompts.
    pub after_compaction: Vec<usize>,
}

/// The parts of a run that its files lack, even if a running total shows what they cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unread {
    pub subagents: usize,
    pub lines: usize,
    /// The replies whose content a trace lacks.
    pub replies: usize,
}

impl Unread {
    pub(crate) fn hides_tool_calls(self) -> bool {
        self.subagents + self.lines + self.replies > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub id: String,
    pub parent: Option<String>,
    /// A name for people, where the id is random.
    pub name: Option<String>,
}

/// What an entry in the ledger stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum RecordKind {
    /// A request to a model.
    #[default]
    Llm,
    /// A tool call that passed through spendgate.
    Tool,
    /// A request to an endpoint that no dialect knows.
    Unmetered,
    /// Spend that a transcript's totals show, but none of its lines.
    Unattributed,
}

/// One attempt, from both sides: what the agent got, and what the provider billed.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub kind: RecordKind,
    /// From 1, within its kind.
    pub call: u32,
    /// From 1, within its call.
    pub attempt: u32,
    pub retry: bool,
    /// An official SDK sent it.
    pub is_from_sdk: bool,
    /// An official SDK marked it as a retry of its own.
    pub sdk_retry: bool,
    /// The index of the record whose reply this request continues.
    pub parent: Option<usize>,
    pub agent: String,
    /// Its case, in a ledger that joins those of several.
    pub case: Option<Arc<str>>,
    /// Its call site, in a run that compares models.
    pub site: Option<usize>,
    /// The host that the request was meant for.
    pub upstream: String,
    pub request: Arc<Request>,
    /// The headers that a provider may act on, each with a digest of its value. They are never stored.
    pub headers: Vec<(String, Digest)>,
    /// The names of those that are as they were in the request that this one continues.
    pub kept_headers: Vec<String>,
    /// The tool results that this request is the first to carry.
    pub tool_results: Vec<Arc<Block>>,
    /// Since the run's first request.
    pub started: Duration,
    /// The wait between the attempt before it and this one, where a run that was made again shows that better.
    pub typical_wait: Option<Duration>,
    /// The part of that wait in which the agent is known not to have slept.
    pub work_in_wait: Duration,
    /// How long its client says that it will wait, whether or not a recording holds such things.
    pub stated_timeout: Option<Duration>,
    /// When a provider's reply began.
    pub first_byte: Duration,
    pub ended: Duration,
    /// How many requests the run had before it, in all of its cases.
    pub sequence: u64,
    /// When an imported call was made. Others are priced at the run's date.
    pub made_at: Option<Timestamp>,
    pub source: Source,
    /// The provider will have finished its reply and billed it, and nothing was seen of that. The bill is a guess.
    pub was_unseen: bool,
    pub fit: Fit,
    pub fault: Option<FaultKind>,
    /// A tool call that was stopped before the tool or only asked for input, or an unmetered request that is
    /// known to be free.
    pub had_no_effect: bool,
    /// It uploads or submits a batch, whose requests have records of their own.
    pub carries_a_batch: bool,
    /// A host does nothing for a second request that has the same one.
    pub idempotency_key: Option<Digest>,
    /// Another request was writing the same cache entry at the same time, so neither could read it.
    pub raced: bool,
    /// In a recording: it took a while, and the agent sent no other request meanwhile but those that it raced.
    pub was_alone: bool,
    /// A replay took its time over the reply.
    pub was_slowed: bool,
    /// Why a replay refused it, as a provider would have, or why it could not be sent to another model.
    pub rejection: Option<String>,
    /// How many of the vectors in its reply were made up, for inputs that the recording lacks.
    pub stand_ins: usize,
    /// A tool made it while it was recorded. The replay skipped that tool, and counts this as it was.
    pub is_of_a_skipped_tool: bool,
    /// The labels of the removed values that could not be put back, for want of which its recorded reply was not served.
    pub missing_values: Vec<String>,
    /// As much of the reply as the agent got.
    pub reply: Reply,
    /// The tool calls that the reply had before a fault changed it.
    pub whole_calls: Vec<Arc<Block>>,
    /// What a tool really answered, where a fault kept that from the agent.
    pub lost_result: Option<Arc<Block>>,
    pub failure: Option<Failure>,
    pub bill: Bill,
    /// The answer in its own words: an MCP server's, or while recording a provider's.
    pub answer: Option<Answer>,
}

impl Record {
    /// An agent may send its next request this long before the end of a stream, and still have waited for it.
    pub(crate) const OVERLAP: Duration = Duration::from_millis(10);

    /// How long the agent waited between the attempt before this one and this one.
    pub(crate) fn wait_after(&self, before: &Self) -> Duration {
        self.typical_wait.unwrap_or(self.started.saturating_sub(before.ended))
    }

    pub fn is_good(&self) -> bool {
        self.failure.is_none()
    }

    /// Whether it asks a model for a reply, and not for vectors.
    pub(crate) fn is_chat(&self) -> bool {
        self.kind == RecordKind::Llm && !self.request.embeds
    }

    /// `call 2`, or `tool call 2 (refund)`.
    pub fn label(&self) -> String {
        match self.kind {
            RecordKind::Tool => format!("tool call {} ({})", self.call, self.request.target()),
            RecordKind::Unmetered => self.request.target().to_owned(),
            _ => format!("call {}", self.call),
        }
    }

    /// Whether a fault of this kind strikes attempts such as this.
    pub fn can_meet(&self, fault: FaultKind) -> bool {
        self.kind == if fault.strikes_tools() { RecordKind::Tool } else { RecordKind::Llm }
            && !self.request.is_batched()
    }

    /// Whether it is a request to an unknown endpoint that may do paid work, as opposed to looking something up.
    pub fn may_cost_unseen(&self) -> bool {
        self.is_unmetered_work() && !self.had_no_effect
    }

    /// The same, even if the work is known to be free.
    pub(crate) fn is_unmetered_work(&self) -> bool {
        self.kind == RecordKind::Unmetered && !is_read(self.request.target()) && !self.carries_a_batch
    }

    /// Whether it hands a provider work that has a cost, and is no model request.
    pub(crate) fn is_a_job(&self) -> bool {
        self.may_cost_unseen() || self.carries_a_batch
    }

    /// The tool calls whose arguments a fault has broken, each with its position and as it was when whole.
    pub(crate) fn broken_calls(&self) -> impl Iterator<Item = (usize, &Block, &Block)> {
        let pairs = self.reply.tool_calls().zip(&self.whole_calls).enumerate();
        pairs.map(|(position, (got, whole))| (position, &**got, &**whole)).filter(|(_, got, whole)| {
            self.fault != Some(FaultKind::RepeatToolCall)
                && got.name() == whole.name()
                && got.canonical_text() != whole.canonical_text()
        })
    }

    /// Whether it was sent to a provider in this run.
    pub(crate) fn was_paid_for(&self) -> bool {
        self.source == Source::Live && !self.failed_with(FailureKind::Refused)
    }

    pub(crate) fn was_billed(&self) -> bool {
        self.bill.charges.iter().any(|charge| charge.usage.total_tokens() > 0)
    }

    pub fn failed_with(&self, kind: FailureKind) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.kind == kind)
    }
}

/// Where a reply came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Source {
    /// The real provider or tool.
    #[default]
    Live,
    /// A recording.
    Replay,
    /// A scripted model.
    Script,
    /// A made-up reply, for a request that the recording or script has no answer to.
    Synthetic,
    /// A transcript or a capture that was read from a file.
    Import,
}

/// How a request relates to the recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Fit {
    /// There is no recording.
    #[default]
    Unrecorded,
    /// It is the request of this exchange, after masks.
    Same(usize),
    /// It stands in this exchange's place, with other content, tools or model.
    Drifted(usize),
    /// It has no place.
    Nowhere { nearest: Option<usize>, ambiguous: bool },
}

impl Fit {
    pub fn exchange(&self) -> Option<usize> {
        match self {
            Self::Same(exchange) | Self::Drifted(exchange) => Some(*exchange),
            Self::Unrecorded | Self::Nowhere { .. } => None,
        }
    }
}

/// A whole answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: u16,
    /// JSON text. A stream is folded into the document that a plain request would have got.
    pub document: Arc<str>,
    /// What is not text, and is kept out of the document: vectors, or a body such as a sound.
    pub bytes: Arc<[u8]>,
    /// The `content-type` and `content-encoding` of a body that is to be served byte for byte.
    pub headers: BTreeMap<String, String>,
}

impl Answer {
    pub fn new(status: u16, document: impl Into<Arc<str>>) -> Self {
        Self { status, document: document.into(), bytes: Arc::default(), headers: BTreeMap::new() }
    }
}

impl Ledger {
    pub fn of_kind(&self, kind: RecordKind) -> impl Iterator<Item = &Record> + Clone {
        self.records.iter().filter(move |record| record.kind == kind)
    }

    pub fn model_requests(&self) -> impl Iterator<Item = &Record> + Clone {
        self.of_kind(RecordKind::Llm)
    }

    /// The model requests that continue no earlier reply.
    pub(crate) fn openings(&self) -> impl Iterator<Item = &Record> {
        self.model_requests().filter(|record| record.parent.is_none())
    }

    /// The indexes of each call's attempts, in order.
    pub fn calls(&self) -> Vec<Vec<usize>> {
        let call = |index: &usize| (self.records[*index].kind, self.records[*index].call);
        self.call_order().chunk_by(|a, b| call(a) == call(b)).map(<[usize]>::to_vec).collect()
    }

    /// Whether any attempt at this record's call got a good answer.
    pub(crate) fn is_answered(&self, record: &Record) -> bool {
        record.is_good() || self.of_kind(record.kind).any(|it| it.call == record.call && it.is_good())
    }

    /// The model requests that met an error which may pass, and whose call was never answered.
    pub(crate) fn provider_errors(&self) -> impl Iterator<Item = usize> {
        use FailureKind::{Auth, Broken, Cut, Overloaded, Quota, RateLimit, Server, Unreachable};
        let may_pass = |record: &Record| {
            [RateLimit, Quota, Overloaded, Server, Auth, Unreachable, Cut, Broken]
                .into_iter()
                .any(|kind| record.failed_with(kind))
        };
        let answered: HashSet<u32> =
            self.model_requests().filter(|record| record.is_good()).map(|record| record.call).collect();
        let records = self.records.iter().enumerate();
        records
            .filter(move |(_, record)| {
                record.kind == RecordKind::Llm && may_pass(record) && !answered.contains(&record.call)
            })
            .map(|(index, _)| index)
    }

    /// The first request to another host that a replay had no answer to. What the run would do with one is not known.
    pub(crate) fn unrecorded_host_call(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.request.is_http() && record.source == Source::Synthetic)
    }

    /// Whether the text of any of its model requests is known.
    pub(crate) fn has_prompts(&self) -> bool {
        self.model_requests().any(|record| !record.request.prompt.is_empty())
    }

    /// Record indexes by call and attempt: an order that concurrency does not change.
    pub fn call_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.records.len()).collect();
        order.sort_by_key(|&index| {
            (self.records[index].kind, self.records[index].call, self.records[index].attempt)
        });
        order
    }
}
