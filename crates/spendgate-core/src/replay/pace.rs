//! Waits for a clock in a cached prompt.
//!
//! A clock that shows whole seconds would stand still between quick replies, and hide that it breaks the prompt cache.
//! So each reply to such a prompt takes a second, in a recording and in its replay alike.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::Recording;
use super::races::is_cached_unasked;
use crate::ledger::{Block, Request};
use crate::util::Digest;

/// Long enough for such a clock to move.
const ONE_TICK: Duration = Duration::from_millis(1050);

#[derive(Debug, Default)]
pub struct Pace {
    /// The set-up of the last prompt whose clock was waited for.
    setup: Option<Digest>,
}

impl Pace {
    /// The least time that a provider's reply is to take, in a run that is being recorded.
    pub fn of_recorded(&mut self, request: &Request) -> Option<Duration> {
        let may_be_cached = !request.breakpoints().is_empty() || is_cached_unasked(request);
        self.wait(request, may_be_cached && shows_clock(request, &[]))
    }

    /// The same for a replay of this exchange.
    pub fn of_replayed(
        &mut self,
        request: &Request,
        recording: &Recording,
        exchange: usize,
    ) -> Option<Duration> {
        let is_cached =
            !request.breakpoints().is_empty() || (request.cache.is_some() && recording.shows_cache_use());
        let recorded = || Vec::from_iter(setup(&recording.exchanges()[exchange].request));
        self.wait(request, is_cached && shows_clock(request, &recorded()))
    }

    fn wait(&mut self, request: &Request, has_clock: bool) -> Option<Duration> {
        let own = has_clock.then(|| request.digest_of(|kind| kind.is_setup()))?;
        // A time that did not move after one wait was read once, when the agent started.
        (self.setup.replace(own) != Some(own)).then_some(ONE_TICK)
    }
}

fn setup(request: &Request) -> impl Iterator<Item = &Block> {
    request.prompt.iter().map(AsRef::as_ref).filter(|block: &&Block| block.kind().is_setup())
}

/// Whether a prompt's set-up shows a time in whole seconds that the `known` blocks do not.
fn shows_clock(request: &Request, known: &[&Block]) -> bool {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\d\d?:\d\d:\d\d|\b1[6-9]\d{8}\b|20\d{6}[-_T]?\d{6})(\.\d)?")
            .expect("the pattern is valid")
    });
    setup(request).filter(|block| !known.contains(block)).any(|block| {
        let mut clocks = CLOCK.captures_iter(block.text()).filter(|clock| clock.get(2).is_none());
        clocks.any(|clock| !known.iter().any(|block| block.text().contains(&clock[1])))
    })
}
