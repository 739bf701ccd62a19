//! Clocks in a cached prompt.
//!
//! A clock breaks the prompt cache each time that it moves, and a replay is too quick for it to move as it did. So a
//! replayed prompt is priced as if its clock had moved just where the recorded one did. Only the two changes that a
//! slow reply can show are kept: a clock that now stands still, and one that now moves.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::Recording;
use crate::ledger::{Block, BlockKind, Record, Request};

#[derive(Debug, Default)]
pub struct Clocks {
    recordings: Vec<Arc<Recording>>,
    /// The first and the last start of a recorded request that shows each time. It is read on first need.
    recorded_spans: Option<HashMap<String, Range<Duration>>>,
    /// When the run first showed each time.
    first_shown: HashMap<String, Duration>,
    /// For each recorded time, the first that the run showed in its place, and the one that is priced there.
    counterparts: HashMap<String, [String; 2]>,
}

impl Clocks {
    pub fn of(recordings: Vec<Arc<Recording>>) -> Self {
        Self { recordings, ..Self::default() }
    }

    /// Returns a request with the times that it would show at the recorded pace, if those are not its own.
    pub fn as_recorded(&mut self, record: &Record, recorded: &Request) -> Option<Request> {
        let request = &record.request;
        request.cache.as_ref()?;
        let (own, then) = (times_only_in(request, recorded), times_only_in(recorded, request));
        if own.len() != then.len() {
            return None;
        }
        let mut edits = Vec::new();
        for ((position, shown), (_, recorded)) in own.into_iter().zip(then) {
            let priced = self.priced(shown.as_str(), recorded.as_str(), record.started);
            edits.extend((priced != shown.as_str()).then(|| (position, shown.range(), priced)));
        }
        let mut edited = (!edits.is_empty()).then(|| Request::clone(request))?;
        for edits in edits.chunk_by(|a, b| a.0 == b.0) {
            let block = &mut edited.prompt[edits[0].0];
            let mut text = block.text().to_owned();
            edits.iter().rev().for_each(|(_, place, time)| text.replace_range(place.clone(), time));
            *block = Arc::new(block.with_text(text));
        }
        Some(edited)
    }

    fn priced(&mut self, shown: &str, recorded: &str, now: Duration) -> String {
        let first_shown = self.first_shown.get(shown).copied();
        self.first_shown.entry(shown.to_owned()).or_insert(now);
        if let Some([first, priced]) = self.counterparts.get(recorded).cloned() {
            let now_moves = shown != first && self.stood_still(recorded);
            return if now_moves { shown.to_owned() } else { priced };
        }
        let had_no_time_to_move = first_shown.is_some_and(|first| now < first + tick(shown));
        let priced = if had_no_time_to_move { recorded } else { shown };
        self.counterparts.insert(recorded.to_owned(), [shown, priced].map(str::to_owned));
        priced.to_owned()
    }

    /// Returns whether the recorded agent showed a time for longer than a clock would.
    fn stood_still(&mut self, time: &str) -> bool {
        let spans = self.recorded_spans.get_or_insert_with(|| spans(&self.recordings));
        spans.get(time).is_some_and(|span| span.end >= span.start + tick(time))
    }
}

fn spans(recordings: &[Arc<Recording>]) -> HashMap<String, Range<Duration>> {
    let (mut spans, mut known) = (HashMap::<String, Range<Duration>>::default(), HashMap::default());
    for exchange in recordings.iter().flat_map(|recording| recording.exchanges()) {
        let started = exchange.started;
        for (_, block) in written(&exchange.request) {
            for time in
                known.entry(block.digest()).or_insert_with(|| Vec::from_iter(times(block.text()))).iter()
            {
                let span = spans.entry(time.as_str().to_owned()).or_insert(started..started);
                *span = span.start.min(started)..span.end.max(started);
            }
        }
    }
    spans
}

/// Returns the blocks that the agent wrote, with their positions.
fn written(request: &Request) -> impl Iterator<Item = (usize, &Arc<Block>)> {
    let blocks = request.prompt.iter().enumerate();
    blocks.filter(|(_, block)| block.kind().is_setup() || block.kind() == BlockKind::User)
}

/// Returns the times in the blocks that the other request does not have, each with the position of its block.
fn times_only_in<'a>(request: &'a Request, other: &Request) -> Vec<(usize, regex::Match<'a>)> {
    let known = HashSet::from_iter(written(other).map(|(_, block)| block.digest()));
    let own = written(request).filter(|(_, block)| !known.contains(&block.digest()));
    own.flat_map(|(position, block)| times(block.text()).map(move |time| (position, time))).collect()
}

/// Returns the times in whole seconds or minutes. A finer clock moves in a replay too.
fn times(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\d\d?:\d\d(:\d\d)?|\b1[6-9]\d{8}\b|20\d{6}[-_T]?\d{6})(\.\d)?")
            .expect("the pattern is valid")
    });
    CLOCK.find_iter(text).filter(|time| !time.as_str().contains('.'))
}

/// Returns how long a clock shows this time.
fn tick(time: &str) -> Duration {
    Duration::from_secs(if time.matches(':').count() == 1 { 60 } else { 1 })
}
