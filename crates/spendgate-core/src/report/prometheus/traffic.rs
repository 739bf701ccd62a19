//! The counters and histograms that ledger entries are added to.

use prometheus::{CounterVec, Histogram, HistogramVec};

use super::family::{Bounded, Families};
use crate::ledger::{RecordKind, Source, Usage, Usd};
use crate::report::Entry;

const MAX_MODELS: usize = 64;
const MAX_UPSTREAMS: usize = 16;
const MAX_TOOLS: usize = 128;
/// The most observations made for one summed entry, since an edited report may claim any number.
const MAX_SUMMED: u64 = 100_000;

type TokenCount = fn(&Usage) -> u64;

const TOKENS: [(&str, &str, TokenCount); 5] = [
    ("input", "Billed input tokens, cache included.", |usage| usage.input_tokens),
    ("output", "Billed output tokens, reasoning included.", |usage| usage.output_tokens),
    ("cache_read_input", "Input tokens read from the cache.", |usage| usage.cache_read_tokens),
    ("cache_write_input", "Input tokens written to the cache.", |usage| usage.cache_write_tokens),
    ("reasoning_output", "Output tokens spent on reasoning.", |usage| usage.reasoning_tokens),
];

#[derive(Debug)]
pub struct Traffic {
    models: Bounded,
    upstreams: Bounded,
    tools: Bounded,
    tokens: [(CounterVec, TokenCount); 5],
    cost: CounterVec,
    unpriced: CounterVec,
    requests: CounterVec,
    retries: CounterVec,
    failures: CounterVec,
    duration: HistogramVec,
    tool_calls: CounterVec,
    tool_duration: HistogramVec,
    faults: CounterVec,
    unmetered: CounterVec,
}

impl Traffic {
    /// Creates the metric families. `scope` names the labels that every family starts with.
    pub fn new(families: &Families, scope: &[&str]) -> Self {
        let model = [scope, &["gen_ai_request_model", "upstream"]].concat();
        let tool = with(scope, "gen_ai_tool_name");
        let counter = |name: &str, help, labels: &[&str]| {
            families.counter(&format!("spendgate_{name}_total"), help, labels)
        };
        Self {
            models: Bounded::to(MAX_MODELS),
            upstreams: Bounded::to(MAX_UPSTREAMS),
            tools: Bounded::to(MAX_TOOLS),
            tokens: TOKENS.map(|(part, help, count)| {
                let name = format!("gen_ai_client_inference_usage_{part}_tokens_total");
                (families.counter(&name, help, &model), count)
            }),
            cost: counter("cost_usd", "The cost that is known, in US dollars.", &model),
            unpriced: counter("unpriced_requests", "Model requests whose cost is unknown.", &model),
            requests: counter(
                "requests",
                "Model requests, by what their token counts rest on.",
                &with(&model, "basis"),
            ),
            retries: counter("retries", "Model requests that were retries.", &model),
            failures: counter(
                "failed_requests",
                "Model requests that gave the agent nothing it could use.",
                &with(&model, "error_type"),
            ),
            duration: families.seconds(
                "gen_ai_client_operation_duration_seconds",
                "Time from a live request to the end of its reply.",
                &model,
            ),
            tool_calls: counter("tool_calls", "Tool calls that a model asked for.", &tool),
            tool_duration: families.seconds(
                "gen_ai_execute_tool_duration_seconds",
                "Time taken by tool calls that passed through spendgate.",
                &tool,
            ),
            faults: counter("faults", "Faults that were injected.", &with(scope, "fault")),
            unmetered: counter("unmetered_requests", "Requests to endpoints that are not metered.", scope),
        }
    }

    pub fn add(&self, scope: &[&str], entry: &Entry) {
        self.add_sum(scope, entry, 1);
    }

    /// Adds several similar attempts at once. `entry` holds their total usage, cost and duration.
    pub fn add_sum(&self, scope: &[&str], entry: &Entry, attempts: u64) {
        let times = attempts as f64;
        if let Some(fault) = entry.fault {
            self.faults.with_label_values(&with(scope, &fault.to_string())).inc_by(times);
        }
        match entry.kind {
            RecordKind::Tool => {
                let tool = self.tools.admit(&entry.model);
                observe(&self.tool_duration.with_label_values(&with(scope, &tool)), entry, times);
            }
            RecordKind::Unmetered => self.unmetered.with_label_values(scope).inc_by(times),
            kind => {
                let model = self.models.admit(&entry.model);
                let upstream = self.upstreams.admit(&entry.upstream);
                let labels = [scope, &[&model, &upstream]].concat();
                self.add_spend(&labels, entry, times);
                if kind == RecordKind::Llm {
                    self.add_request(&labels, entry, times);
                }
                for tool in &entry.tool_calls {
                    self.tool_calls.with_label_values(&with(scope, &self.tools.admit(tool))).inc_by(times);
                }
            }
        }
    }

    /// A series appears only once there is a figure for it, so that unknown never reads as zero.
    fn add_spend(&self, labels: &[&str], entry: &Entry, times: f64) {
        let billed = entry.usage.filter(|usage| usage.total_tokens() > 0);
        if let Some(usage) = billed {
            for (family, count) in &self.tokens {
                family.with_label_values(labels).inc_by(count(&usage) as f64);
            }
        }
        match entry.cost_usd {
            None => self.unpriced.with_label_values(labels).inc_by(times),
            // A refused request is free, which says nothing of the model's price.
            Some(Usd::ZERO) if billed.is_none() => {}
            Some(cost) => self.cost.with_label_values(labels).inc_by(cost.dollars()),
        }
    }

    fn add_request(&self, labels: &[&str], entry: &Entry, times: f64) {
        self.requests.with_label_values(&with(labels, &entry.basis.to_string())).inc_by(times);
        self.retries.with_label_values(labels).inc_by(if entry.retry { times } else { 0.0 });
        if let Some(failure) = &entry.failure {
            self.failures.with_label_values(&with(labels, &failure.kind.to_string())).inc_by(times);
        }
        if entry.source == Source::Live {
            observe(&self.duration.with_label_values(labels), entry, times);
        }
    }
}

fn with<'a>(labels: &[&'a str], last: &'a str) -> Vec<&'a str> {
    [labels, &[last]].concat()
}

fn observe(seconds: &Histogram, entry: &Entry, times: f64) {
    let mean = (entry.ended - entry.started).max(0.0) / times;
    for _ in 0..(times as u64).min(MAX_SUMMED) {
        seconds.observe(mean);
    }
}
