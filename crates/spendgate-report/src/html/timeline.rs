//! Each request over time, with its fault and the wait before a retry.

use std::collections::HashMap;

use askama::Template;
use spendgate_core::RecordKind;
use spendgate_core::report::Entry;

use super::{line, percent};

/// In a longer run, faults, failures and retries are shown before the rest.
const MAX_ROWS: usize = 150;

#[derive(Template)]
#[template(path = "timeline.html", whitespace = "minimize")]
pub(super) struct Timeline<'a> {
    rows: Vec<Row<'a>>,
    seconds: f64,
    left_out: usize,
    several_agents: bool,
}

struct Row<'a> {
    entry: &'a Entry,
    /// For a retry, when the attempt before it ended.
    waiting_since: Option<f64>,
}

impl<'a> Timeline<'a> {
    /// Lays a ledger out over time, or returns `None` if its source has no times.
    pub(super) fn of(ledger: &'a [Entry]) -> Option<Self> {
        let mut last_ends = HashMap::new();
        let requests = ledger.iter().filter(|entry| entry.kind != RecordKind::Unattributed);
        let rows = requests.map(|entry| {
            let last_end = last_ends.insert((entry.kind, entry.call), entry.ended);
            Row { entry, waiting_since: last_end.filter(|&end| entry.retry && end < entry.started) }
        });
        let mut rows: Vec<_> = rows.collect();
        let seconds = rows.iter().map(|row| row.entry.ended).fold(0.0, f64::max);
        let several_agents = rows.windows(2).any(|pair| pair[0].entry.agent != pair[1].entry.agent);
        let left_out = rows.len().saturating_sub(MAX_ROWS);
        if left_out > 0 {
            rows.sort_by_key(|row| row.class() == "good" && !row.entry.retry);
            rows.truncate(MAX_ROWS);
        }
        rows.sort_by(|a, b| a.entry.started.total_cmp(&b.entry.started));
        (seconds > 0.0).then_some(Self { rows, seconds, left_out, several_agents })
    }

    /// Returns the CSS that places a bar.
    fn span(&self, from: &f64, to: &f64) -> String {
        format!("left:{};width:{}", percent(*from, self.seconds), percent(to - from, self.seconds))
    }
}

impl Row<'_> {
    fn label(&self) -> String {
        let Entry { kind, call, attempt, model, .. } = self.entry;
        let name = match kind {
            RecordKind::Llm => format!("call {call}"),
            _ => model.clone(),
        };
        if *attempt > 1 { format!("{name}, attempt {attempt}") } else { name }
    }

    fn class(&self) -> &'static str {
        match (self.entry.fault, &self.entry.failure) {
            (Some(_), _) => "fault",
            (None, Some(_)) => "failed",
            (None, None) => "good",
        }
    }

    fn what_happened(&self) -> String {
        let entry = self.entry;
        let failure = entry.failure.as_ref();
        let facts = [
            self.waiting_since.map(|since| format!("waited {}", duration(&(entry.started - since)))),
            entry.fault.map(|fault| fault.to_string()).or(failure.map(|failure| failure.kind.to_string())),
            failure.and_then(|failure| failure.status).map(|status| format!("HTTP {status}")),
            (!entry.tool_calls.is_empty()).then(|| format!("→ {}", entry.tool_calls.join(", "))),
        ];
        Vec::from_iter(facts.into_iter().flatten()).join(" · ")
    }

    fn tooltip(&self) -> String {
        let took = duration(&(self.entry.ended - self.entry.started));
        let why = self.entry.failure.as_ref().map(|failure| format!(": {}", failure.message));
        format!("{}, {took}{}", self.entry.model, why.unwrap_or_default())
    }
}

fn duration(seconds: &f64) -> String {
    match *seconds {
        seconds if seconds < 1.0 => format!("{:.0} ms", seconds * 1000.0),
        seconds if seconds < 120.0 => format!("{seconds:.1} s"),
        seconds if seconds < 7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}
