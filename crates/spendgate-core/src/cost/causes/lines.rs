//! Sums effects into the few lines that people read, and puts those in words.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Cause;
use super::cache::Shift;
use crate::cost::Part;
use crate::ledger::{Block, Ledger, Record};
use crate::util::{Scrubber, diff, text};

/// More lines than this of one kind are summed.
const MAX_OF_A_KIND: usize = 2;
/// A line with less than this share of all the movement is left to the rest.
const MIN_SHARE: f64 = 0.005;
const MAX_DIFF_LINES: usize = 8;
const MAX_DIFF_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Part(Part),
    /// Holds the old and the new model.
    Price(String),
    LostCache,
    GainedCache,
    CacheWrites,
    Extra,
    Fewer,
    Retries,
}

impl Subject {
    fn kind(&self) -> &'static str {
        match self {
            Self::Part(part) => part.kind(),
            Self::Price(_) => "model price",
            Self::LostCache => "lost cache",
            Self::GainedCache => "gained cache",
            Self::CacheWrites => "cache writes",
            Self::Extra => "extra requests",
            Self::Fewer => "fewer requests",
            Self::Retries => "retries",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Line<'r> {
    pub(super) subject: Subject,
    /// The subjects of the other lines that were summed into it.
    pub(super) others: BTreeSet<Subject>,
    pub(super) dollars: f64,
    pub(super) tokens: i64,
    /// Then and now, over all its requests: the tokens of what changed, or else a count of requests.
    pub(super) sizes: [u64; 2],
    pub(super) records: Vec<&'r Record>,
    /// How many requests it stands for, where those were not kept.
    pub(super) times: u64,
    pub(super) sites: BTreeSet<usize>,
    /// The block that grew most: by how much, and as it was and is.
    pub(super) sample: Option<(i64, [Option<Arc<Block>>; 2])>,
    pub(super) shift: Option<Shift>,
    /// Its requests differ in the size of what changed.
    pub(super) is_mean: bool,
    /// It makes a prompt long enough for the cache, or too short, and its dollars include that.
    pub(super) crosses_minimum: bool,
}

impl<'r> Line<'r> {
    pub(super) fn new(subject: Subject, dollars: f64, tokens: i64) -> Self {
        let (others, records, sites, sample, shift) = Default::default();
        Self {
            subject,
            others,
            dollars,
            tokens,
            sizes: [0; 2],
            records,
            times: 0,
            sites,
            sample,
            shift,
            is_mean: false,
            crosses_minimum: false,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        let is_sent_again = self.subject == other.subject && !self.records.is_empty();
        self.is_mean |= other.is_mean || (is_sent_again && !self.has_sizes_of(&other));
        self.crosses_minimum |= other.crosses_minimum;
        (self.dollars, self.tokens) = (self.dollars + other.dollars, self.tokens + other.tokens);
        self.sizes = [self.sizes[0] + other.sizes[0], self.sizes[1] + other.sizes[1]];
        self.others.extend(other.others.into_iter().chain([other.subject]).filter(|it| *it != self.subject));
        self.records.extend(other.records);
        self.times = self.times.max(other.times);
        self.sites.extend(other.sites);
        if other.sample.as_ref().map(|it| it.0) > self.sample.as_ref().map(|it| it.0) {
            self.sample = other.sample;
        }
        self.shift.iter_mut().zip(&other.shift).for_each(|(own, other)| own.add(other));
    }

    /// Whether what changed is about as large in each request of both.
    fn has_sizes_of(&self, other: &Self) -> bool {
        let means = |line: &Self| line.sizes.map(|size| size / line.records.len().max(1) as u64);
        means(self).into_iter().zip(means(other)).all(|(a, b)| a.abs_diff(b) <= 1 + a / 20)
    }

    fn describe(&self) -> String {
        let requests =
            BTreeSet::from_iter(self.records.iter().map(|it| std::ptr::from_ref(*it))).len() as u64;
        let requests = requests.max(self.times).max(1);
        let change = |[old, new]: [u64; 2]| format!("{} → {}", text::thousands(old), text::thousands(new));
        let tokens = text::count(self.tokens.unsigned_abs(), "token");
        let subjects = || [&self.subject].into_iter().chain(&self.others);
        match &self.subject {
            Subject::Extra => format!("{} more, with {tokens}", text::thousands(self.sizes[1])),
            Subject::Fewer => format!("{} fewer, with {tokens}", text::thousands(self.sizes[0])),
            Subject::Retries => format!("{} lost attempts were billed", change(self.sizes)),
            Subject::Price(_) => {
                let changes = subjects()
                    .filter_map(|it| if let Subject::Price(how) = it { Some(&**how) } else { None });
                let changes = text::listed(&Vec::from_iter(changes), 3);
                if self.records.is_empty() {
                    changes
                } else {
                    format!("{changes}, for {}", text::count(requests, "request"))
                }
            }
            Subject::LostCache | Subject::GainedCache | Subject::CacheWrites => {
                self.shift.clone().unwrap_or_default().describe()
            }
            Subject::Part(Part::Input) => {
                format!("{tokens} {}", if self.tokens < 0 { "fewer" } else { "more" })
            }
            Subject::Part(Part::Output | Part::History) => format!("{} tokens in all", change(self.sizes)),
            Subject::Part(_) => {
                let tools = (!self.others.is_empty()).then(|| format!("{} tools, ", self.others.len() + 1));
                let mean = if self.is_mean { " on average" } else { "" };
                let times = if requests == 1 {
                    "once".into()
                } else {
                    format!("{} times", text::thousands(requests))
                };
                let sizes = change(self.sizes.map(|size| (size + requests / 2) / requests));
                format!("{}{sizes} tokens{mean}, sent {times}", tools.unwrap_or_default())
            }
        }
    }

    fn diff(&self, scrubber: &Scrubber) -> Vec<String> {
        let Some((_, blocks)) = &self.sample else { return Vec::new() };
        let [old, new] = blocks.each_ref().map(|it| it.as_ref().map(|it| it.readable(scrubber)));
        let mut lines = diff::growing(&old.unwrap_or_default(), &new.unwrap_or_default());
        lines.retain(|line| line.contains(char::is_alphanumeric));
        // What was added is what costs.
        if lines.iter().take(MAX_DIFF_LINES).all(|line| !line.starts_with('+')) {
            lines.retain(|line| line.starts_with('+'));
        }
        let more = lines.len().saturating_sub(MAX_DIFF_LINES);
        let shown = lines.iter().take(MAX_DIFF_LINES).map(|line| text::excerpt(line, MAX_DIFF_CHARACTERS));
        shown.chain((more > 0).then(|| format!("  … and {}", text::count(more, "more line")))).collect()
    }

    fn cause(&self, named_in: Option<&Ledger>, now: &Ledger, scrubber: &Scrubber, shows_diff: bool) -> Cause {
        let part = match &self.subject {
            Subject::Part(part) if self.others.is_empty() => part.name(),
            subject => subject.kind().to_owned(),
        };
        let site =
            named_in.filter(|_| self.sites.len() == 1).map(|it| it.name_of_site(&self.records, scrubber));
        let place = match (&site, self.sites.len()) {
            (Some(site), _) => format!(" in {site}"),
            (None, sites @ 2..) => format!(" in {sites} call sites"),
            _ => String::new(),
        };
        let shift = self.shift.as_ref().filter(|_| self.subject == Subject::LostCache);
        let (reason, lines) = shift.and_then(|shift| shift.reason(&self.records, now, scrubber)).unzip();
        let reason = match (reason, self.crosses_minimum) {
            (Some(reason), _) => format!(", since {reason}"),
            (None, true) if self.tokens > 0 => ", which makes the prompt long enough to be cached".into(),
            (None, true) => ", which makes the prompt too short to be cached".into(),
            (None, false) => String::new(),
        };
        let description = scrubber.scrub(&format!("{}{place}{reason}", self.describe()));
        let diff = if shows_diff { lines.unwrap_or_else(|| self.diff(scrubber)) } else { Vec::new() };
        Cause { site, diff, ..Cause::new(&part, &description, self.tokens, self.dollars) }
    }
}

/// Sums the lines of one kind: those that say the same of several sites, and then all but one that stands out.
fn summed<'r>(kind: Vec<Line<'r>>, weight: impl Fn(&Line<'_>) -> f64) -> Vec<Line<'r>> {
    let mut lines: Vec<Line<'r>> = Vec::new();
    for line in kind {
        match lines.last_mut().filter(|last| last.subject == line.subject && last.has_sizes_of(&line)) {
            Some(last) => last.add(line),
            None => lines.push(line),
        }
    }
    if lines.len() > MAX_OF_A_KIND {
        lines.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let kept = usize::from(2.0 * weight(&lines[0]) > lines.iter().map(&weight).sum());
        lines.split_off(kept + 1).into_iter().for_each(|line| lines[kept].add(line));
    }
    lines
}

/// Largest first. Sites are named where `named_in` holds the ledger that knows their agents.
pub(super) fn causes(
    mut lines: Vec<Line<'_>>,
    named_in: Option<&Ledger>,
    now: &Ledger,
    scrubber: &Scrubber,
) -> Vec<Cause> {
    let is_priced = lines.iter().any(|line| line.dollars != 0.0);
    let weight = |line: &Line<'_>| if is_priced { line.dollars.abs() } else { line.tokens.abs() as f64 };
    lines.sort_by(|a, b| a.subject.cmp(&b.subject));
    let kinds = lines.chunk_by(|a, b| a.subject.kind() == b.subject.kind());
    let mut lines = Vec::from_iter(kinds.flat_map(|kind| summed(kind.to_vec(), weight)));
    let least = MIN_SHARE * lines.iter().map(weight).sum::<f64>();
    // A model with no price moves tokens alone.
    lines.retain(|line| weight(line) > least || (line.dollars == 0.0 && line.tokens != 0));
    lines.sort_by(|a, b| weight(b).total_cmp(&weight(a)).then(b.tokens.abs().cmp(&a.tokens.abs())));
    let rise = lines.iter().position(|line| line.dollars > 0.0 || (!is_priced && line.tokens > 0));
    let cause = |(index, line): (usize, &Line<'_>)| line.cause(named_in, now, scrubber, Some(index) == rise);
    lines.iter().enumerate().map(cause).collect()
}
