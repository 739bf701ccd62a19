//! OpenTelemetry traces. Each file is a run, but all are read together, since two files may hold spans of one call.

mod content;
mod names;
mod once;
mod otlp;
mod span;
mod usage;

use std::collections::HashSet;
use std::path::Path;

use serde_json::value::RawValue;
use spendgate_core::Digest;
use spendgate_core::util::text;

use crate::calls::{self, Blocks};
use crate::find::File;
use crate::input::{self, Lines, Skips};
use crate::{Error, Format, Imported};
use once::Tree;
use otlp::Span;
pub(crate) use otlp::is_export;
use span::{Meaning, ModelSpan};

/// The spans of all the files.
#[derive(Default)]
struct Spans {
    of_models: Vec<ModelSpan>,
    /// The model spans so far, by their ids and what they say.
    seen: HashSet<(Digest, Option<jiff::Timestamp>, u64)>,
    tree: Tree,
    blocks: Blocks,
    files: Vec<FileFacts>,
}

/// What a file has besides its model calls.
#[derive(Default)]
struct FileFacts {
    spans: usize,
    model_spans: usize,
    damaged_spans: usize,
    skips: Skips,
    /// The spans that have counts and are no model calls.
    summaries: Vec<Option<Digest>>,
}

pub(crate) fn read(files: Vec<File>) -> Result<Vec<(Imported, File)>, Error> {
    let mut spans = Spans::default();
    files.iter().try_for_each(|file| spans.read(&file.path))?;
    let Spans { of_models, tree, files: facts, .. } = spans;
    let explained: HashSet<Digest> = of_models.iter().flat_map(|span| tree.above(span.key)).collect();
    let mut calls = Vec::from_iter(files.iter().map(|_| Vec::new()));
    once::merge(of_models, &tree).into_iter().for_each(|span| calls[span.file].push(span));
    let each = files.into_iter().zip(facts).zip(calls);
    Ok(each.map(|((file, facts), calls)| (run(&file.path, calls, &facts, &explained), file)).collect())
}

impl Spans {
    fn read(&mut self, path: &Path) -> Result<(), Error> {
        self.files.push(FileFacts::default());
        let most_calls = input::room(path).most_calls();
        if input::has_json_lines(path) {
            let mut lines = Lines::open(path)?;
            while let Some((number, line)) = lines.next()?.filter(|_| self.facts().model_spans <= most_calls)
            {
                let line = String::from_utf8_lossy(line);
                if !line.trim().is_empty() && self.export(line.trim(), most_calls).is_err() {
                    self.facts().skips.add(number);
                }
            }
        } else {
            let (text, _) = input::document(path)?;
            for export in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
                let export = export
                    .map_err(|error| Error::new(path, format!("is not JSON ({error}); export it again")))?;
                if self.export(export.get(), most_calls).is_err() {
                    let message = "does not nest `resourceSpans`, `scopeSpans` and `spans` as OTLP does; export it again";
                    return Err(Error::new(path, message));
                }
            }
        }
        if self.facts().model_spans > most_calls {
            Err(input::too_many_calls(path, most_calls))
        } else {
            Ok(())
        }
    }

    fn facts(&mut self) -> &mut FileFacts {
        self.files.last_mut().expect("a file is being read")
    }

    fn export(&mut self, json: &str, most_calls: usize) -> serde_json::Result<()> {
        otlp::spans(json, &mut |library, span| match span {
            _ if self.facts().model_spans > most_calls => {}
            Some(span) => self.add(library, &span),
            None => self.facts().damaged_spans += 1,
        })
    }

    fn add(&mut self, library: &str, span: &Span<'_>) {
        self.facts().spans += 1;
        let key = span.key_of(&span.span_id);
        self.tree.0.extend(key.zip(span.key_of(&span.parent_span_id)));
        match span.meaning(library, self.files.len() - 1) {
            Meaning::Call(mut span) => {
                self.facts().model_spans += 1;
                let tokens = span.call.bill.main_usage().total_tokens();
                if key.is_none_or(|key| self.seen.insert((key, span.call.at, tokens))) {
                    self.blocks.share(&mut span.call);
                    self.of_models.push(span);
                }
            }
            Meaning::Summary => self.facts().summaries.push(key),
            Meaning::Other => {}
        }
    }
}

/// `explained` are the spans that have a model call below them.
fn run(path: &Path, spans: Vec<ModelSpan>, facts: &FileFacts, explained: &HashSet<Digest>) -> Imported {
    let is_unexplained = |key: &&Option<Digest>| key.is_none_or(|key| !explained.contains(&key));
    let unexplained = facts.summaries.iter().filter(is_unexplained).count();
    let sampled = spans.iter().filter(|span| span.sample_rate < 1.0).count();
    let sample_rate = spans.len() as f64 / spans.iter().map(|span| span.sample_rate.recip()).sum::<f64>();
    let notes = notes(&spans, facts);
    let has_calls = !spans.is_empty();

    let mut ledger = calls::ledger(spans.into_iter().map(|span| *span.call).collect());
    facts.skips.report(path, &mut ledger);
    let gaps = [
        (facts.damaged_spans, format!("{} cannot be read", text::count(facts.damaged_spans, "span"))),
        (
            unexplained,
            format!("no model call is traced below {} with token counts", text::count(unexplained, "span")),
        ),
        (sampled, format!("the traces are sampled, and show about 1 call in {:.1}", sample_rate.recip())),
    ];
    ledger.gaps.extend(gaps.into_iter().filter(|(count, _)| *count > 0).map(|(_, gap)| gap));
    let why_unread = (!has_calls && ledger.gaps.is_empty()).then(|| notes.concat());
    let sample_rate = (sampled > 0).then_some(sample_rate);
    Imported { format: Some(Format::Traces), ledger, notes, sample_rate, why_unread, ..Imported::empty(path) }
}

/// Says what the traces cannot show.
fn notes(spans: &[ModelSpan], facts: &FileFacts) -> Vec<String> {
    if spans.is_empty() {
        return vec![match facts {
            FileFacts { model_spans: 1.., .. } => {
                "its calls are in an earlier file too, and count there".into()
            }
            FileFacts { spans: 0, .. } => "it has no spans, and logs and metrics are not read".into(),
            _ => format!(
                "none of its {} is a model call in a known convention",
                text::count(facts.spans, "span")
            ),
        }];
    }
    let calls_that = |lacks: fn(&ModelSpan) -> bool| {
        let count = spans.iter().filter(|span| lacks(span)).count();
        (count > 0).then(|| text::count(count, "call"))
    };
    let notes = [
        calls_that(|span| span.call.request.prompt.is_empty() && !span.call.request.embeds).map(|calls| {
            format!("the traces lack the content of {calls}, so they cannot show those prompts, tool calls or call sites")
        }),
        calls_that(|span| span.call.bill.main_usage().cache_write_tokens > 0 && !span.has_lifetimes).map(|calls| {
            format!("the traces do not say how long the cache writes of {calls} live, so those have the lower price")
        }),
        Some("traces cannot show a client's own retries, or calls that a sampler dropped without a mark".into()),
    ];
    notes.into_iter().flatten().collect()
}
