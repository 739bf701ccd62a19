//! A recording: the replies of one live run, and the requests that they answered.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::races;
use crate::cost::Estimator;
use crate::ledger::{
    Basis, Block, Callee, FailureKind, Fit, HeldHistory, Ledger, Record, RecordKind, Request,
};
use crate::util::Digest;

#[derive(Clone, Debug)]
pub struct Recording {
    recorded_at: Timestamp,
    lacks: BTreeSet<Lack>,
    ledger: Arc<Ledger>,
    estimator: OnceLock<Arc<Estimator>>,
    shows_cache_use: OnceLock<bool>,
}

/// Something that a recording's source never held, so that a run cannot be compared with it in that respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lack {
    /// The options that spendgate cannot price, and whether reasoning was turned on.
    Options,
    ImageSizes,
    UnmeteredBodies,
    /// The query, the headers and the times of each request, and what its documents held.
    Circumstances,
    /// The prompts. Only the counts of the requests are known.
    Prompts,
}

impl Lack {
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Options => "unknown options",
            Self::ImageSizes => "image sizes",
            Self::UnmeteredBodies => "the bodies of unmetered requests",
            Self::Circumstances => "times, headers, queries, the contents of documents",
            Self::Prompts => "prompts",
        }
    }

    /// Takes it out of a request, so that the request can be compared with a recorded one.
    pub(super) fn remove_from(self, request: &mut Request) {
        match self {
            Self::Options => {
                request.other_options.clear();
                if let Some(caching) = &mut request.cache {
                    (caching.opted_out, caching.key, caching.retained) = (false, None, false);
                }
                if let Some(HeldHistory::Thread(id)) = &request.held_history {
                    request.held_history = Some(HeldHistory::AfterReply(id.clone()));
                }
            }
            Self::Circumstances => request.other_options.retain(|name, _| !name.starts_with(Request::QUERY)),
            Self::ImageSizes => {
                for image in request.prompt.iter_mut().filter(|block| block.pixels().is_some()) {
                    *image = Arc::new(Block::clone(image).with_pixels(None));
                }
            }
            Self::UnmeteredBodies if !matches!(request.callee, Callee::Endpoint(_)) => {}
            Self::UnmeteredBodies | Self::Prompts => request.prompt.clear(),
        }
    }
}

impl Recording {
    /// Keeps what a replay needs of a run. Attempts that failed and were retried are left out, so that a
    /// provider's bad day does not become headroom.
    pub fn of(run: &Ledger, recorded_at: Timestamp) -> Self {
        let mut kept_as: HashMap<usize, usize> = HashMap::new();
        let mut calls: HashMap<(RecordKind, Option<usize>, Digest), (u32, u32)> = HashMap::new();
        let mut calls_of_kind: HashMap<RecordKind, u32> = HashMap::new();
        let (mut records, alone) = (Vec::new(), races::sent_alone(run));
        for index in kept_records(run) {
            let record = &run.records[index];
            let parent = record.parent.and_then(|parent| kept_as.get(&parent).copied());
            let (call, attempt) =
                calls.entry((record.kind, parent, record.request.digest())).or_insert_with(|| {
                    (*calls_of_kind.entry(record.kind).and_modify(|count| *count += 1).or_insert(1), 0)
                });
            *attempt += 1;
            kept_as.insert(index, records.len());
            let (call, attempt, fit) = (*call, *attempt, Fit::Same(records.len()));
            records.push(Record {
                call,
                attempt,
                parent,
                fit,
                retry: false,
                made_at: None,
                was_alone: record.was_alone || alone.contains(&index),
                ..record.clone()
            });
        }
        let mcp = run.mcp.clone();
        Self::holding(Ledger { records, agents: run.agents.clone(), mcp, ..Ledger::default() }, recorded_at)
    }

    /// The same recording with only some of its exchanges.
    pub(crate) fn keeping(&self, is_kept: impl FnMut(usize) -> bool) -> Self {
        Self::holding(self.ledger.keeping(is_kept), self.recorded_at).lacking(self.lacks.clone())
    }

    /// A ledger as it stands, such as that of several recordings in a row.
    pub(crate) fn holding(ledger: Ledger, recorded_at: Timestamp) -> Self {
        Self {
            lacks: BTreeSet::new(),
            recorded_at,
            ledger: Arc::new(ledger),
            estimator: OnceLock::new(),
            shows_cache_use: OnceLock::new(),
        }
    }

    /// One that answers nothing.
    pub fn empty() -> Self {
        Self::holding(Ledger::default(), Timestamp::default())
    }

    pub(crate) fn lacking(self, lacks: BTreeSet<Lack>) -> Self {
        Self { lacks, ..self }
    }

    pub fn lacks(&self) -> &BTreeSet<Lack> {
        &self.lacks
    }

    /// Whether it holds a model's reply that another recording does not, as it does once it has been recorded again.
    pub(crate) fn has_replies_beyond(&self, other: &Self) -> bool {
        let reply = |record: &Record| {
            let blocks =
                record.reply.blocks.iter().map(|block| block.digest()).fold(Digest::default(), Digest::then);
            (blocks, record.bill.main_usage().output_tokens)
        };
        let exchange =
            |record: &Record| (record.request.digest(), record.bill.main_usage().input_tokens, reply(record));
        let replies = HashSet::<_>::from_iter(other.ledger.model_requests().map(reply));
        let exchanges = HashSet::<_>::from_iter(other.ledger.model_requests().map(exchange));
        // An old reply that was served to a changed request, such as one with a host's new answer, is no new sample.
        let was_reused =
            |record: &Record| record.bill.basis == Basis::Estimated && replies.contains(&reply(record));
        self.ledger
            .model_requests()
            .any(|record| !exchanges.contains(&exchange(record)) && !was_reused(record))
    }

    /// Whether it holds no answer of a model, a tool or a server.
    pub fn is_empty(&self) -> bool {
        self.ledger.records.is_empty() && self.ledger.mcp.exchanges.is_empty()
    }

    pub fn recorded_at(&self) -> Timestamp {
        self.recorded_at
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Calibrated on the recorded counts, once for all the runs that replay them.
    pub(crate) fn estimator(&self) -> Arc<Estimator> {
        self.estimator.get_or_init(|| Arc::new(self.ledger.estimator())).clone()
    }

    /// Whether its provider is seen to cache.
    pub fn shows_cache_use(&self) -> bool {
        *self.shows_cache_use.get_or_init(|| crate::cost::cache::shows_cache_use(&self.ledger))
    }

    pub fn exchanges(&self) -> &[Record] {
        &self.ledger.records
    }
}

fn kept_records(run: &Ledger) -> impl Iterator<Item = usize> {
    let continued: HashSet<usize> = run.records.iter().filter_map(|record| record.parent).collect();
    let call = |record: &Record| (record.kind, record.call);
    let answered: HashSet<_> = run.records.iter().filter(|record| record.is_good()).map(call).collect();
    let retried: HashSet<_> =
        run.records.iter().filter(|r| r.retry).map(|r| (call(r), r.attempt - 1)).collect();
    (0..run.records.len()).filter(move |index| {
        let record = &run.records[*index];
        let superseded = retried.contains(&(call(record), record.attempt))
            || (record.retry && answered.contains(&call(record)));
        record.is_good()
            || continued.contains(index)
            || !(superseded || record.failed_with(FailureKind::Refused))
    })
}
