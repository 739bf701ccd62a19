//! Builds requests, ledgers and runs for table tests.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::budget::{Ending, Run};
use crate::judge::Changes;
use crate::ledger::{
    Basis, Bill, Block, BlockKind, Charge, Failure, FailureKind, Record, Reply, Request, Source, Usage,
};
use crate::replay::{Arrival, LedgerBuilder, Recording};
use crate::stored::{StoredCase, Suite};

/// Has no price unless a test gives it one.
pub(crate) const MODEL: &str = "house-model";

/// A block from `KIND: TEXT`, or `KIND NAME: TEXT` for a tool's definition, call or result.
pub(crate) fn block(written: &str) -> Arc<Block> {
    let (head, text) = written.split_once(": ").expect("a block starts with its kind");
    let (kind, name) = head.split_once(' ').map_or((head, None), |(kind, name)| (kind, Some(name)));
    let kind = match kind {
        "tool" => BlockKind::ToolDefinition,
        "system" => BlockKind::System,
        "user" => BlockKind::User,
        "assistant" => BlockKind::Assistant,
        "call" => BlockKind::ToolCall,
        "result" => BlockKind::ToolResult,
        other => panic!("`{other}` is no kind of block"),
    };
    Arc::new(Block::new(kind, text).named(name))
}

pub(crate) fn request(blocks: &[&str]) -> Request {
    Request { model: MODEL.into(), prompt: blocks.iter().map(|it| block(it)).collect(), ..Request::default() }
}

/// A run in progress, in which each request is settled before the next is sent.
pub(crate) struct Agent {
    builder: LedgerBuilder,
    recording: Option<Arc<Recording>>,
}

impl Agent {
    pub(crate) fn live() -> Self {
        Self { builder: LedgerBuilder::new(None, Vec::new()), recording: None }
    }

    pub(crate) fn replaying(recorded: &Run) -> Self {
        let recording = Some(Arc::new(Recording::of(&recorded.ledger, Timestamp::UNIX_EPOCH)));
        Self { builder: LedgerBuilder::new(recording.clone(), Vec::new()), recording }
    }

    /// Sends a request, which gets this reply and is billed this usage.
    pub(crate) fn ask(&mut self, request: Request, reply: &str, usage: Usage) -> &Record {
        let charge = Charge { model: request.model.clone(), usage, ..Charge::default() };
        let reply = Reply { blocks: vec![block(reply)], ..Reply::default() };
        self.settle(request, reply, None, Bill::new(Basis::Reported, charge))
    }

    /// Sends a request, which fails and is not billed.
    pub(crate) fn fail(&mut self, request: Request, kind: FailureKind) -> &Record {
        self.settle(request, Reply::default(), Some(Failure::new(kind, "it failed")), Bill::default())
    }

    fn settle(&mut self, request: Request, reply: Reply, failure: Option<Failure>, bill: Bill) -> &Record {
        let index = self.builder.open(Arrival { request, ..Arrival::default() });
        self.builder.record_mut(index).source = self.source();
        self.builder.deliver(index, reply, failure, Duration::ZERO);
        self.builder.bill(index, bill, None);
        self.builder.record(index)
    }

    fn source(&self) -> Source {
        if self.recording.is_some() { Source::Replay } else { Source::Live }
    }

    pub(crate) fn end(self, ending: Ending) -> Run {
        let (ledger, source) = (self.builder.ledger().clone(), self.source());
        Run { ledger, ending, source, recording: self.recording, ..Run::default() }
    }
}

impl Suite {
    /// The suite as it is read back once these changes have been written.
    pub(crate) fn with(&self, changes: &Changes) -> Self {
        let mut suite = Self { is_whole: changes.is_whole, ..self.clone() };
        suite.cases.retain(|name, _| !changes.removed.contains(name));
        for files in &changes.stored {
            let case = StoredCase::parse(files.summary.clone(), Some(&files.text), None, "").unwrap();
            suite.cases.insert(case.name().to_owned(), Arc::new(case));
        }
        suite.without_calls = changes.without_calls.clone().unwrap_or(suite.without_calls);
        suite
    }
}
