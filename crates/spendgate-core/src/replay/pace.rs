//! How slowly a replay answers.
//!
//! What an agent does while it waits can cost money: it gives up and asks again, starts other calls, or has a timer
//! make some. So each call site's first reply takes about as long as its slowest did, and the others take no time.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Recording;
use super::races::Contest;
use crate::ledger::{Ledger, Offsets, Record, RecordKind, ReplyTimes};

/// No reply is slower than this.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A reply takes this share of its recorded time, so that a busy machine passes no timeout that the provider kept.
const SHARE: f64 = 0.9;
/// Only the call sites with the most tokens are slow, since a suite may have one for each case.
const MAX_SITES: usize = 8;
/// How long a run waits to see whether requests race for the cache. Once some do, it looks at them all.
const RACE_ALLOWANCE: Duration = Duration::from_secs(4);

/// Identifies a case by the address of its recording.
type CaseId = usize;

#[derive(Debug, Default)]
pub struct Pace {
    /// They are held so that no other takes the address of one.
    recordings: Vec<Arc<Recording>>,
    /// The call site of each exchange that the agent is known to wait for.
    site_of: HashMap<(CaseId, usize), usize>,
    /// The slowest replies of each site in each case, to a plain request and to one for a stream.
    slowest: HashMap<(CaseId, usize), [ReplyTimes; 2]>,
    sites: Vec<Site>,
    /// When the latest slow reply of each case ends.
    slow_until: HashMap<CaseId, Duration>,
    waited_for_races: Duration,
    has_new_race: bool,
}

#[derive(Debug, Default)]
struct Site {
    /// The time of its slowest reply in any case.
    slowest: Duration,
    /// The longest that a reply has taken in this run.
    waited: Duration,
}

impl Pace {
    /// Plans a run that these recordings answer. The default pace is to answer at once.
    pub fn of(recordings: Vec<Arc<Recording>>) -> Self {
        let (mut joined, mut offsets, mut origins) = (Ledger::default(), Offsets::default(), Vec::new());
        for recording in &recordings {
            joined.append_case("", recording.ledger(), &mut offsets);
            origins.extend((0..recording.exchanges().len()).map(|exchange| (id(recording), exchange)));
        }
        let mut sites = joined.sites();
        sites.sort_by_cached_key(|site| {
            let tokens = site.iter().map(|&index| joined.records[index].bill.main_usage().total_tokens());
            Reverse(tokens.fold(0, u64::saturating_add))
        });
        let mut pace =
            Self { sites: Vec::from_iter(sites.iter().map(|_| Site::default())), ..Self::default() };
        for (site, indexes) in sites.iter().enumerate() {
            pace.site_of.extend(indexes.iter().map(|&index| (origins[index], site)));
        }
        for recording in &recordings {
            let (case, exchanges) = (id(recording), recording.exchanges());
            for index in in_background(exchanges, |index| pace.site_of.get(&(case, index)).copied()) {
                pace.site_of.remove(&(case, index));
            }
            for (index, exchange) in exchanges.iter().enumerate().filter(|(_, exchange)| exchange.is_good()) {
                let Some(&site) = pace.site_of.get(&(case, index)).filter(|&&site| site < MAX_SITES) else {
                    continue;
                };
                let [plain, stream] = pace.slowest.entry((case, site)).or_default();
                *plain = plain.max(paced(exchange, false));
                *stream = stream.max(paced(exchange, true));
                pace.sites[site].slowest = pace.sites[site].slowest.max(plain.end);
            }
        }
        Self { recordings, ..pace }
    }

    /// Returns how long the reply to a request is to take, if it takes any time.
    pub fn times(&mut self, record: &Record, recording: &Recording, contest: Contest) -> Option<ReplyTimes> {
        let (case, index) = (id(recording), record.fit.exchange().filter(|_| !self.recordings.is_empty())?);
        let (site, is_stream) = (self.site_of.get(&(case, index)).copied(), record.request.stream);
        let own = paced(&recording.exchanges()[index], is_stream);
        self.has_new_race |= contest == Contest::NewRace;
        let writes = contest != Contest::None;
        let is_meanwhile = self.slow_until.get(&case).is_some_and(|&until| record.started < until);

        let times = match site.and_then(|site| self.first_reply(case, site, is_stream)) {
            Some(times) => times.max(own),
            // What is sent during a slow reply takes its own time, so that replies keep their recorded order.
            None if is_meanwhile => return (site.is_some() || writes).then_some(own),
            None if writes && (self.has_new_race || self.waited_for_races < RACE_ALLOWANCE) => own,
            None => return None,
        };
        if writes {
            self.waited_for_races += times.end;
        }
        let until = self.slow_until.entry(case).or_default();
        *until = (record.started + times.end).max(*until);
        Some(times)
    }

    /// A case may have a time limit of its own, so it waits only as long as it did when it was recorded. The first case
    /// to reach a site therefore waits, and so does the one with its slowest reply.
    fn first_reply(&mut self, case: CaseId, site: usize, is_stream: bool) -> Option<ReplyTimes> {
        let times = self.slowest.get(&(case, site))?[usize::from(is_stream)];
        let Site { slowest, waited } = &mut self.sites[site];
        let is_due = times.end > *waited && (waited.is_zero() || times.end == *slowest);
        is_due.then(|| {
            *waited = times.end;
            times
        })
    }
}

fn id(recording: &Recording) -> CaseId {
    std::ptr::from_ref(recording).addr()
}

fn paced(exchange: &Record, is_stream: bool) -> ReplyTimes {
    let ReplyTimes { first_byte, end } = exchange.reply_times(is_stream);
    let [first_byte, end] = [first_byte, end].map(|time| time.mul_f64(SHARE).min(MAX_WAIT));
    ReplyTimes { first_byte, end }
}

/// Returns the exchanges that ran beside another call site's, unless their own site was the last to end. The agent may
/// not wait for them, and a replay would be over before a slow one.
fn in_background(exchanges: &[Record], site_of: impl Fn(usize) -> Option<usize>) -> HashSet<usize> {
    let requests = (0..exchanges.len()).filter(|&index| exchanges[index].kind == RecordKind::Llm);
    let last_site = requests.clone().max_by_key(|&index| exchanges[index].ended).and_then(&site_of);
    let (mut in_flight, mut found) = (Vec::<(usize, Option<usize>)>::new(), HashSet::default());
    for index in requests {
        let site = site_of(index);
        in_flight.retain(|&(other, _)| exchanges[other].ended > exchanges[index].started + Record::OVERLAP);
        for &other in in_flight.iter().filter(|(_, other_site)| *other_site != site) {
            let is_unawaited = |&(index, site): &(usize, _)| site != last_site && !exchanges[index].was_alone;
            found.extend([other, (index, site)].into_iter().filter(is_unawaited).map(|(index, _)| index));
        }
        in_flight.push((index, site));
    }
    found
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::ledger::Fit;
    use crate::testing::request;

    /// A case whose calls each have a site, a start and an end in milliseconds.
    fn case(calls: &[(&str, u64, u64)]) -> Arc<Recording> {
        let record = |(index, &(site, started, ended)): (usize, &(&str, u64, u64))| Record {
            request: Arc::new(request(&[&format!("system: {site}"), "user: Hello."])),
            call: index as u32 + 1,
            fit: Fit::Same(index),
            started: Duration::from_millis(started),
            ended: Duration::from_millis(ended),
            ..Record::default()
        };
        let ledger = Ledger { records: calls.iter().enumerate().map(record).collect(), ..Ledger::default() };
        Arc::new(Recording::holding(ledger, Timestamp::UNIX_EPOCH))
    }

    /// The milliseconds that each reply takes, if the calls are made in turn.
    fn waits(cases: &[Arc<Recording>]) -> Vec<u128> {
        let (mut pace, mut now, mut waits) = (Pace::of(cases.to_vec()), Duration::ZERO, Vec::new());
        for recording in cases {
            for exchange in recording.exchanges() {
                let record = Record { started: now, ..exchange.clone() };
                let wait = pace.times(&record, recording, Contest::None).unwrap_or_default().end;
                now += wait;
                waits.push(wait.as_millis());
            }
        }
        waits
    }

    #[test]
    fn each_sites_first_reply_is_as_slow_as_its_slowest() {
        let calls =
            [("plan", 0, 500), ("write", 500, 60_500), ("plan", 60_500, 62_500), ("write", 62_500, 63_000)];
        assert_eq!(waits(&[case(&calls)]), [1800, 3000, 0, 0]);
    }

    #[test]
    fn only_the_first_case_and_the_slowest_wait_and_neither_longer_than_it_did() {
        let cases = [500, 1000, 2000, 2000, 1500].map(|took| case(&[("plan", 0, took)]));
        assert_eq!(waits(&cases), [450, 0, 1800, 0, 0]);
    }

    #[test]
    fn a_call_that_ran_in_the_background_is_answered_at_once() {
        assert_eq!(
            waits(&[case(&[("title", 0, 2000), ("plan", 5, 1005), ("plan", 1005, 2505)])]),
            [0, 1350, 0]
        );
    }

    #[test]
    fn a_suite_with_a_site_for_each_case_waits_for_only_a_few() {
        let cases = Vec::from_iter((0..50).map(|number| case(&[(&format!("site{number}"), 0, 1000)])));
        assert_eq!(waits(&cases).into_iter().filter(|&wait| wait > 0).count(), MAX_SITES);
    }
}
