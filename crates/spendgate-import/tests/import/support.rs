//! Writes small transcripts into a temporary folder, and reads them back.

use std::path::PathBuf;

use serde_json::{Value, json};
use spendgate_core::cost::PriceBook;
use spendgate_core::{Metrics, Pricing};
use spendgate_import::{Detail, Error, Imported};

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    pub(crate) fn lines(&self, name: &str, lines: &[Value]) -> &Self {
        self.write(name, jsonl(lines))
    }

    pub(crate) fn try_read(&self, names: &[&str], detail: Detail) -> Result<Vec<Imported>, Error> {
        let paths: Vec<_> = names.iter().map(|name| self.path(name)).collect();
        spendgate_import::read(&paths, detail, |run| run)
    }

    pub(crate) fn runs(&self) -> Vec<Imported> {
        self.try_read(&[""], Detail::Figures).unwrap()
    }

    /// The one run that a file or folder gives.
    pub(crate) fn run(&self, name: &str) -> Imported {
        self.run_with(name, Detail::Figures)
    }

    pub(crate) fn run_with(&self, name: &str, detail: Detail) -> Imported {
        let [run] = self.try_read(&[name], detail).unwrap().try_into().unwrap();
        run
    }
}

pub(crate) fn jsonl(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// The run of a transcript with these lines.
pub(crate) fn run_of(lines: &[Value]) -> Imported {
    Folder::new().lines("s.jsonl", lines).run("s.jsonl")
}

pub(crate) fn metrics(run: &Imported) -> Metrics {
    metrics_of(run, |_| true)
}

pub(crate) fn metrics_of(run: &Imported, is_agent: impl Fn(&str) -> bool) -> Metrics {
    let pricing = Pricing { book: &PriceBook::default(), date: "2026-12-01T00:00:00Z".parse().unwrap() };
    Metrics::of(run.ledger.records.iter().filter(|record| is_agent(&record.agent)), pricing)
}

/// Requests and total tokens.
pub(crate) fn totals(run: &Imported) -> (u64, u64) {
    let metrics = metrics(run);
    (metrics.requests, metrics.total_tokens.unwrap())
}

/// Each agent as `parent>id=tokens`.
pub(crate) fn tree(run: &Imported) -> Vec<String> {
    let agents = run.ledger.agents.iter().map(|agent| {
        let tokens = metrics_of(run, |id| id == agent.id).total_tokens.unwrap();
        format!("{}>{}={tokens}", agent.parent.as_deref().unwrap_or_default(), agent.id)
    });
    agents.collect()
}

pub(crate) trait With {
    /// Sets the value at a path such as `message/stop_reason`.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
}

impl With for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        *path.split('/').fold(&mut self, |inside, key| &mut inside[key]) = value.into();
        self
    }
}

/// A line of a Claude Code reply.
pub(crate) fn reply(id: &str, input: u64, output: u64) -> Value {
    json!({
        "type": "assistant", "sessionId": "s", "timestamp": "2026-06-01T10:00:00Z",
        "message": {
            "id": id, "model": "claude-sonnet-4-5", "stop_reason": "end_turn",
            "content": [{ "type": "text", "text": "Done." }],
            "usage": { "input_tokens": input, "output_tokens": output },
        },
    })
}
