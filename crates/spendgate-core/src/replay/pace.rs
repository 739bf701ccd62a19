//! Waits for a clock in a cached prompt.
//!
//! A clock that shows whole seconds would stand still between quick replies, and hide that it breaks the prompt cache.
//! So the reply to such a prompt waits until the clock has moved, in a recording and in its replay alike.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::Recording;
use super::races::is_cached_unasked;
use crate::cost::cache::prefix_digests;
use crate::ledger::{Block, BlockKind, Record, Request};
use crate::util::Digest;

/// A wait this long lets a clock that shows whole seconds move.
const ONE_TICK: Duration = Duration::from_millis(1050);

/// Most times in a user's message are harmless, so only this many are waited for under one set-up, unless one is
/// seen to move.
const TRIES: usize = 5;

/// This many bytes are about the least that an automatic cache can lose.
const FOLLOWING_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Pace {
    /// When each time that was waited for will have passed.
    passes_at: HashMap<Digest, Duration>,
    /// The time that each place last showed.
    shown: HashMap<Digest, Digest>,
    setups: HashMap<Digest, Setup>,
}

#[derive(Debug, Default)]
struct Setup {
    waits: usize,
    has_moving_clock: bool,
}

struct Clock {
    time: Digest,
    /// A digest of all of the prompt before the time, and a little of what follows it.
    place: Digest,
}

impl Pace {
    /// Returns the least time that a provider's reply is to take, in a run that is being recorded.
    pub fn of_recorded(&mut self, record: &Record) -> Option<Duration> {
        self.wait(record, new_clocks(&record.request, is_cached_unasked(&record.request), None))
    }

    /// Returns the least time that the reply is to take when it is replayed from this exchange.
    pub fn of_replayed(
        &mut self,
        record: &Record,
        recording: &Recording,
        exchange: usize,
    ) -> Option<Duration> {
        let is_automatic = is_cached_unasked(&record.request) && recording.shows_cache_use();
        let recorded = &recording.exchanges()[exchange].request;
        self.wait(record, new_clocks(&record.request, is_automatic, Some(recorded)))
    }

    fn wait(&mut self, record: &Record, clocks: Vec<Clock>) -> Option<Duration> {
        if clocks.is_empty() {
            return None;
        }
        let setup = self.setups.entry(record.request.digest_of(|kind| kind.is_setup())).or_default();
        for Clock { time, place } in &clocks {
            setup.has_moving_clock |= self.shown.insert(*place, *time).is_some_and(|then| then != *time);
        }
        // A time that is still shown after its wait was read only once by the agent, and needs no second wait.
        let is_new = clocks.iter().any(|clock| !self.passes_at.contains_key(&clock.time));
        if is_new && (setup.has_moving_clock || setup.waits < TRIES) {
            setup.waits += 1;
            for clock in &clocks {
                self.passes_at.entry(clock.time).or_insert(record.started + ONE_TICK);
            }
        }
        let last = clocks.iter().filter_map(|clock| self.passes_at.get(&clock.time)).max()?;
        last.checked_sub(record.started).filter(|wait| !wait.is_zero())
    }
}

/// Returns the times in whole seconds that the agent wrote into the cached part of a prompt, and that were not
/// recorded.
fn new_clocks(request: &Request, is_automatic: bool, recorded: Option<&Request>) -> Vec<Clock> {
    let marked = request.breakpoints().iter().map(|point| point.blocks).max().unwrap_or(0);
    let cached = if is_automatic { request.prompt.len() } else { marked };
    let mut clocks = Vec::new();
    if cached == 0 || recorded.is_some_and(|recorded| recorded.digest() == request.digest()) {
        return clocks;
    }
    let is_written = |block: &Block| block.kind().is_setup() || block.kind() == BlockKind::User;
    let known = || recorded.iter().flat_map(|request| &request.prompt).filter(|block| is_written(block));
    let known_blocks = HashSet::from_iter(known().map(|block| block.digest()));
    let known_times = LazyLock::new(|| {
        HashSet::from_iter(known().flat_map(|block| times(block.text())).map(|time| time.as_str()))
    });
    for (at, (block, mut before)) in
        request.prompt.iter().zip(prefix_digests(request)).take(cached).enumerate()
    {
        if !is_written(block) || known_blocks.contains(&block.digest()) {
            continue;
        }
        let (text, mut read) = (block.text(), 0);
        for time in times(text).filter(|time| !known_times.contains(time.as_str())) {
            before = before.then(Digest::quick(&text[read..time.start()]));
            read = time.start();
            let rest = [&text[time.end()..]]
                .into_iter()
                .chain(request.prompt[at + 1..].iter().map(|later| later.text()));
            let following = Vec::from_iter(rest.flat_map(str::bytes).take(FOLLOWING_BYTES));
            if !is_automatic || following.len() == FOLLOWING_BYTES {
                clocks.push(Clock {
                    time: Digest::quick(time.as_str()),
                    place: before.then(Digest::quick(following)),
                });
            }
        }
    }
    clocks
}

fn times(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\d\d?:\d\d:\d\d|\b1[6-9]\d{8}\b|20\d{6}[-_T]?\d{6})(\.\d)?")
            .expect("the pattern is valid")
    });
    CLOCK.find_iter(text).filter(|time| !time.as_str().contains('.'))
}
