//! What changed between two versions of a scenario's stored requests, each change once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{MAX_CAUSES, Page, Table};

use crate::cost::pairing::{Pairing, pair_requests};
use crate::cost::{Explainer, Metric, Metrics, Part, Pricing, calls_and_retried};
use crate::ledger::{Block, Ledger, Record, Request};
use crate::replay::{Mask, Masker};
use crate::stored::Suite;
use crate::util::{Digest, Scrubber, diff, text};

const MAX_CHANGES: usize = 30;
const MAX_LINES: usize = 60;
/// Results and messages are data, of which a glimpse is enough.
const MAX_LINES_OF_DATA: usize = 8;
const MAX_CHARACTERS: usize = 300;
const MAX_NAMES: usize = 5;

/// What `spendgate diff` prints of one scenario. Both baselines are priced alike.
pub struct Changes<'a> {
    pub name: &'a str,
    pub versions: [&'a Suite; 2],
    pub masks: &'a [Mask],
    pub pricing: Pricing<'a>,
    pub scrubber: &'a Scrubber,
}

/// One edit, and the requests that have it.
struct Edit<'r> {
    /// Options come first, and then the parts in the order of a prompt.
    part: Option<Part>,
    lines: Vec<String>,
    records: Vec<&'r Record>,
}

struct Edits<'r> {
    all: Vec<Edit<'r>>,
    /// By its changed lines, so that an edit of a template counts once.
    positions: HashMap<(Option<Part>, Vec<String>), usize>,
    /// The same by the blocks, so that a history is compared once.
    compared: HashMap<[Option<Digest>; 2], Option<usize>>,
    masker: Masker,
    scrubber: &'r Scrubber,
}

fn options(request: &Request) -> Vec<String> {
    let marks = request.breakpoints();
    let cache = request.cache.clone().unwrap_or_default();
    let own = [
        ("model", Some(request.model.clone())),
        ("output limit", request.output_cap.map(|cap| cap.to_string())),
        ("service tier", request.service_tier.clone()),
        ("stream", request.stream.then(|| "true".into())),
        ("cache marks", (!marks.is_empty()).then(|| marks.len().to_string())),
        ("cache lifetime", (cache.retained || marks.iter().any(|it| it.long_lived)).then(|| "long".into())),
        ("automatic cache", cache.opted_out.then(|| "off".into())),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some(format!("{name} = {}", value?)));
    own.chain(request.options().map(|(name, value)| format!("{name} = {value}"))).collect()
}

impl<'r> Edits<'r> {
    fn position(&mut self, part: Option<Part>, lines: Vec<String>) -> Option<usize> {
        let changed = Vec::from_iter(lines.iter().filter(|line| line.starts_with(['+', '-'])).cloned());
        let add = || {
            self.all.push(Edit { part: part.clone(), lines, records: Vec::new() });
            self.all.len() - 1
        };
        (!changed.is_empty()).then(|| *self.positions.entry((part.clone(), changed)).or_insert_with(add))
    }

    fn note(&mut self, position: Option<usize>, record: &'r Record) {
        let Some(edit) = position.map(|position| &mut self.all[position]) else { return };
        if edit.records.last().is_none_or(|last| !std::ptr::eq(*last, record)) {
            edit.records.push(record);
        }
    }

    fn compare_blocks(&mut self, blocks: [Option<&Arc<Block>>; 2], record: &'r Record) {
        let key = blocks.map(|block| block.map(|block| block.digest()));
        if !self.compared.contains_key(&key) {
            let [old, new] = blocks.map(|block| block.map(|block| self.masker.digest(block)));
            let position = (old != new).then(|| {
                let [old, new] =
                    blocks.map(|block| block.map(|it| it.readable(self.scrubber)).unwrap_or_default());
                let part = blocks.into_iter().flatten().next().map(|block| Part::of(block));
                self.position(part, diff::of_texts(&old, &new, 1))
            });
            self.compared.insert(key, position.flatten());
        }
        self.note(self.compared[&key], record);
    }

    fn compare(&mut self, old: &Record, new: &'r Record) {
        let [before, after] = [old, new]
            .map(|it| Vec::from_iter(options(&it.request).iter().map(|it| self.scrubber.scrub(it))));
        let position = self.position(
            None,
            diff::of_lists(&before, &after, 0).into_iter().filter(|it| it != "  …").collect(),
        );
        self.note(position, new);
        // What the model wrote is no change that anybody made.
        let [before, after] =
            [old, new].map(|it| Vec::from_iter(it.request.prompt.iter().filter(|it| !it.kind().is_reply())));
        let pairing =
            Pairing::new(before.len(), after.len()).by((&before, &after), |block| Some(block.digest()));
        for (old, now) in pairing.by((&before, &after), |block| Some(Part::of(block))).pairs() {
            let blocks = [old.map(|index| before[index]), now.map(|index| after[index])];
            if blocks[0].map(|it| it.digest()) != blocks[1].map(|it| it.digest()) {
                self.compare_blocks(blocks, new);
            }
        }
    }
}

impl Changes<'_> {
    /// `None` if nothing changed.
    pub fn text(&self) -> Option<String> {
        let mut page = Page::default();
        let [then, now] = self.versions.map(|suite| suite.from_cold(self.pricing));
        self.figures(&mut page, &then, &now);
        let lacks_prompts =
            self.versions.iter().flat_map(|suite| suite.cases.values()).any(|case| case.lacks_prompts());
        if !lacks_prompts {
            self.causes(&mut page, &then, &now);
            self.cases(&mut page, &then, &now);
            self.edits(&mut page, &then, &now);
        } else if !page.0.is_empty() {
            page.gap();
            page.line(
                2,
                "One of the baselines was stored without its requests, so only the figures are compared.",
            );
        }
        (!page.0.is_empty())
            .then(|| format!("Scenario {}\n\n{}", text::printable(self.name), page.0.join("\n").trim_end()))
    }

    fn figures(&self, page: &mut Page, then: &Ledger, now: &Ledger) {
        let versions = [then, now].map(|ledger| Metrics::of(ledger.records.iter(), self.pricing));
        let values =
            Metric::SPEND.map(|metric| (metric, versions.each_ref().map(|metrics| metrics.get(metric))));
        if values.iter().all(|(_, [then, now])| then == now) {
            return;
        }
        let mut table = Table::new(["metric", "then", "now", "change"]);
        for (metric, [then, now]) in values {
            let change = then.filter(|&then| then > 0.0).zip(now).map(|(then, now)| {
                if now == then { "0%".into() } else { text::percent_change(now / then - 1.0) }
            });
            let [then, now] =
                [then, now].map(|value| value.map_or("unknown".into(), |value| metric.format(value)));
            table.row([metric.to_string(), then, now, change.unwrap_or_default()]);
        }
        page.table(&table);
    }

    fn causes(&self, page: &mut Page, then: &Ledger, now: &Ledger) {
        let estimator = then.estimator();
        let explainer = Explainer { estimator: &estimator, pricing: self.pricing, scrubber: self.scrubber };
        let causes = explainer.causes(then, now);
        if !causes.is_empty() {
            page.gap();
            page.line(2, "What moved:");
            causes.iter().take(MAX_CAUSES).for_each(|cause| page.line(4, &cause.message));
        }
    }

    fn cases(&self, page: &mut Page, then: &Ledger, now: &Ledger) {
        let [then, now] =
            [then, now].map(|it| BTreeSet::from_iter(it.records.iter().filter_map(|it| it.case.as_deref())));
        page.gap();
        for (how, names) in [("New cases", now.difference(&then)), ("Removed cases", then.difference(&now))] {
            let names = Vec::from_iter(names.copied());
            if !names.is_empty() {
                page.line(2, format!("{how}: {}", text::listed(&names, MAX_NAMES)));
            }
        }
    }

    fn edits(&self, page: &mut Page, then: &Ledger, now: &Ledger) {
        let ([old, _], [new, _]) = (calls_and_retried(then), calls_and_retried(now));
        let (all, positions, compared) = Default::default();
        let mut edits = Edits {
            all,
            positions,
            compared,
            masker: Masker::new(self.masks.to_vec()),
            scrubber: self.scrubber,
        };
        let pairs = Vec::from_iter(pair_requests(&old, &new));
        // A new request shows only the prompts and tools that no compared one has, or had.
        let compared = old.iter().chain(pairs.iter().filter_map(|pair| Some(&new[pair.0.and(pair.1)?])));
        let known =
            HashSet::<Digest>::from_iter(compared.flat_map(|it| &it.request.prompt).map(|it| it.digest()));
        for pair in pairs {
            match (pair.0.map(|index| old[index]), pair.1.map(|index| new[index])) {
                (Some(old), Some(new)) => edits.compare(old, new),
                (None, Some(new)) => {
                    let setup = new
                        .request
                        .prompt
                        .iter()
                        .filter(|it| it.kind().is_setup() && !known.contains(&it.digest()));
                    setup.for_each(|block| edits.compare_blocks([None, Some(block)], new));
                }
                _ => {}
            }
        }
        let mut by_part = BTreeMap::<_, Vec<Edit<'_>>>::new();
        edits.all.into_iter().for_each(|edit| {
            by_part.entry(edit.part.as_ref().map(Part::without_name)).or_default().push(edit)
        });
        for (part, mut edits) in by_part {
            let is_data = !matches!(part, None | Some(Part::System | Part::ToolDefinition(_)));
            let (most, most_lines) =
                if is_data { (MAX_NAMES, MAX_LINES_OF_DATA) } else { (MAX_CHANGES, MAX_LINES) };
            edits.sort_by_key(|edit| std::cmp::Reverse(edit.records.len()));
            for Edit { part, lines, records } in edits.iter().take(most) {
                let (what, requests) = (
                    part.as_ref().map_or("options".into(), Part::name),
                    text::count(records.len(), "request"),
                );
                let is_one_site = records.iter().all(|it| it.request.has_site_of(&records[0].request));
                let site = is_one_site.then(|| format!(" of {}", now.name_of_site(records, self.scrubber)));
                page.gap();
                page.line(
                    2,
                    self.scrubber.scrub(&format!("{what}, in {requests}{}", site.unwrap_or_default())),
                );
                lines
                    .iter()
                    .take(most_lines)
                    .for_each(|line| page.line(4, format!("| {}", text::excerpt(line, MAX_CHARACTERS))));
                if lines.len() > most_lines {
                    page.line(4, format!("| … and {}", text::count(lines.len() - most_lines, "more line")));
                }
            }
            if let Some(left_out @ 1..) = edits.len().checked_sub(most) {
                page.gap();
                page.line(
                    2,
                    format!(
                        "… and {} of {}.",
                        text::count(left_out, "more change"),
                        part.map_or("options", |it| it.kind())
                    ),
                );
            }
        }
    }
}
