//! A scenario's baselines, commit by commit.

#![warn(missing_docs)]

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::budget::Selection;
use crate::cost::{Metric, PriceBook, Pricing, cache};
use crate::ledger::Usd;
use crate::stored::{BaselineFile, StoredCase, Suite};
use crate::util::text;

const OWN_CACHES: &str =
    "Some recordings cannot be read, so there each case is priced with a prompt cache of its own.";

/// How the baseline of a scenario, or of some of its cases, has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct History {
    /// The scenario.
    pub name: String,
    /// The patterns that chose its cases. Empty for the whole scenario.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<String>,
    /// The commits that changed its figures or gave it a note, oldest first.
    pub revisions: Vec<Revision>,
    /// Remarks for people, such as that the clone is shallow.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// A baseline as one commit left it. A figure is `None` if it is unknown, or there was no baseline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revision {
    /// The commit's id.
    pub commit: String,
    /// The day on which it was committed, as `2026-01-31`.
    pub date: String,
    /// The first line of its message.
    pub subject: String,
    /// What `baseline refresh --note` said of the change.
    pub note: Option<String>,
    /// How many cases the figures are the sum of. `None` for a scenario that is stored whole.
    pub cases: Option<usize>,
    /// The requests of one run.
    pub requests: Option<u64>,
    /// Its input and output tokens.
    pub total_tokens: Option<u64>,
    /// Its cost from a cold cache, at the prices of that time.
    pub cost_usd: Option<Usd>,
}

/// One commit, and each baseline file of a scenario that it changed. A file that it removed has no text.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "only the binary makes one")]
pub struct Committed {
    pub commit: String,
    pub date: String,
    pub subject: String,
    pub files: Vec<(String, Option<String>)>,
}

/// Gives the recordings that belong to some baseline files in a commit.
type ReadRecordings<'a> = &'a dyn Fn(&str, &[&str]) -> Vec<Option<String>>;

/// A case, and what it costs by itself.
type PricedCase = (Arc<StoredCase>, Option<Usd>);

/// The cases of a suite as a commit left them, by the path of each one's baseline.
struct SharedCache<'a> {
    book: &'a PriceBook,
    /// A case is `None` if its recording cannot be read.
    cases: BTreeMap<String, Option<PricedCase>>,
}

impl SharedCache<'_> {
    fn cost(&self, cases: impl Iterator<Item = Arc<StoredCase>>) -> Option<Usd> {
        let suite =
            Suite { cases: cases.map(|case| (case.name().to_owned(), case)).collect(), ..Suite::default() };
        suite.total(Pricing { book: self.book, date: suite.priced_at()? }).cost_usd
    }

    fn update(&mut self, commit: &Committed, selection: &Selection, read_recordings: ReadRecordings<'_>) {
        let mut changed = Vec::new();
        for (path, text) in &commit.files {
            self.cases.remove(path);
            if let Some(Ok(BaselineFile::Case(summary))) = text.as_deref().map(BaselineFile::parse)
                && summary.case.as_ref().is_some_and(|case| selection.has(case))
            {
                changed.push((path.as_str(), *summary));
            }
        }
        let texts = read_recordings(&commit.commit, &Vec::from_iter(changed.iter().map(|(path, _)| *path)));
        for ((path, summary), text) in changed.into_iter().zip(texts) {
            let case =
                text.and_then(|text| StoredCase::parse(summary, Some(&text), None, "").ok()).map(Arc::new);
            let priced = case.map(|case| (case.clone(), self.cost([case].into_iter())));
            self.cases.insert(path.to_owned(), priced);
        }
    }

    /// What the cases cost together, as a share of what they cost each with a cache of its own.
    fn factor(&self) -> Option<f64> {
        let cases = self.cases.values().map(Option::as_ref).collect::<Option<Vec<_>>>()?;
        let may_share = |case: &StoredCase| {
            case.recording.shows_cache_use()
                || case
                    .ledger()
                    .model_requests()
                    .any(|record| cache::is_used_by(record) || !record.request.breakpoints().is_empty())
        };
        if cases.len() < 2 || !cases.iter().any(|(case, _)| may_share(case)) {
            return Some(1.0);
        }
        let alone: Option<Usd> = cases.iter().map(|(_, cost)| *cost).sum();
        let costs = self.cost(cases.iter().map(|(case, _)| case.clone())).zip(alone);
        Some(
            costs
                .filter(|(_, alone)| *alone > Usd::ZERO)
                .map_or(1.0, |(together, alone)| together.dollars() / alone.dollars()),
        )
    }
}

/// The figures in one file. `None` if it has none that were asked for.
fn read(text: &str, selection: &Selection) -> Option<Revision> {
    match BaselineFile::parse(text) {
        Ok(BaselineFile::Suite) => None,
        Ok(BaselineFile::Case(summary)) => {
            let is_chosen = summary.case.as_ref().map_or(selection.is_all(), |case| selection.has(case));
            is_chosen.then(|| Revision {
                cases: summary.case.is_some().then_some(1),
                requests: Some(summary.requests),
                total_tokens: summary.total_tokens(),
                cost_usd: summary.cost_usd,
                note: summary.note,
                ..Revision::default()
            })
        }
        Err(_) => selection
            .is_all()
            .then(|| Revision { note: Some("(a baseline cannot be read)".into()), ..Revision::default() }),
    }
}

impl Revision {
    fn figures(&self) -> [Option<f64>; 3] {
        let [requests, tokens] =
            [self.requests, self.total_tokens].map(|count| count.map(|count| count as f64));
        [requests, tokens, self.cost_usd.map(Usd::dollars)]
    }

    fn sum<'a>(files: impl Iterator<Item = &'a Self> + Clone) -> Self {
        if files.clone().next().is_none() {
            return Self { note: Some("(removed)".into()), ..Self::default() };
        }
        Self {
            cases: Some(files.clone().filter_map(|file| file.cases).sum()).filter(|&cases| cases > 0),
            requests: files.clone().map(|file| file.requests).sum(),
            total_tokens: files.clone().map(|file| file.total_tokens).sum(),
            cost_usd: files.map(|file| file.cost_usd).sum(),
            ..Self::default()
        }
    }
}

impl History {
    #[doc(hidden)]
    pub const HEADINGS: [&'static str; 8] =
        ["commit", "date", "cases", "requests", "tokens", "cost", "change", "why"];

    /// `commits` start with the oldest.
    #[doc(hidden)]
    pub fn of(
        name: &str,
        patterns: &[String],
        commits: Vec<Committed>,
        mut notes: Vec<String>,
        book: &PriceBook,
        read_recordings: ReadRecordings<'_>,
    ) -> History {
        let selection = Selection::Patterns(patterns.to_vec());
        let (mut files, mut revisions) = (BTreeMap::<String, Revision>::new(), Vec::<Revision>::new());
        let mut shared_cache = SharedCache { book, cases: BTreeMap::new() };
        let mut lacks_recordings = false;
        for committed in commits {
            shared_cache.update(&committed, &selection, read_recordings);
            let Committed { commit, date, subject, files: changed } = committed;
            let (mut notes, mut is_touched) = (Vec::new(), false);
            for (path, text) in changed {
                let (old, new) = (files.remove(&path), text.and_then(|text| read(&text, &selection)));
                is_touched |= old != new;
                if old != new {
                    notes.extend(new.as_ref().and_then(|file| file.note.clone()));
                }
                files.extend(new.map(|new| (path, new)));
            }
            notes.sort();
            notes.dedup();
            let mut sum = Revision::sum(files.values());
            match shared_cache.factor() {
                Some(factor) if factor != 1.0 => sum.cost_usd = sum.cost_usd.map(|cost| cost.scaled(factor)),
                Some(_) => {}
                None => lacks_recordings = true,
            }
            let is_same = revisions
                .last()
                .is_some_and(|last| (last.figures(), last.cases) == (sum.figures(), sum.cases));
            if (is_touched || !revisions.is_empty()) && !(is_same && notes.is_empty()) {
                let note = (!notes.is_empty()).then(|| notes.join("; ")).or(sum.note.clone());
                revisions.push(Revision { commit, date, subject, note, ..sum });
            }
        }
        if lacks_recordings {
            notes.push(OWN_CACHES.into());
        }
        History { name: name.to_owned(), cases: patterns.to_vec(), revisions, notes }
    }

    #[doc(hidden)]
    pub fn title(&self) -> String {
        match &self.cases[..] {
            [] => self.name.clone(),
            patterns => format!("{}, case {}", self.name, patterns.join(", ")),
        }
    }

    /// The cost, or the tokens where that is unknown, and its value in each revision.
    #[doc(hidden)]
    pub fn spend(&self) -> (Metric, Vec<Option<f64>>) {
        let is_priced = self
            .revisions
            .iter()
            .all(|revision| revision.cost_usd.is_some() || revision.total_tokens.is_none());
        let (metric, position) = if is_priced { (Metric::CostUsd, 2) } else { (Metric::TotalTokens, 1) };
        (metric, self.revisions.iter().map(|revision| revision.figures()[position]).collect())
    }

    /// A row under the headings for each revision.
    #[doc(hidden)]
    pub fn rows(&self) -> Vec<[String; 8]> {
        let (_, spend) = self.spend();
        let row = |(index, revision): (usize, &Revision)| {
            let mut figures = Metric::SPEND.into_iter().zip(revision.figures());
            let mut figure =
                || figures.next().and_then(|(metric, value)| Some(metric.format(value?))).unwrap_or_default();
            let before = index.checked_sub(1).and_then(|before| spend[before]).filter(|&before| before > 0.0);
            let note = revision.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            [
                revision.commit.chars().take(7).collect(),
                revision.date.clone(),
                revision.cases.map(|cases| cases.to_string()).unwrap_or_default(),
                figure(),
                figure(),
                figure(),
                before
                    .zip(spend[index])
                    .map(|(then, now)| text::percent_change(now / then - 1.0))
                    .unwrap_or_default(),
                text::excerpt(&revision.subject, 72) + &text::excerpt(&note, 200),
            ]
        };
        self.revisions.iter().enumerate().map(row).collect()
    }
}
