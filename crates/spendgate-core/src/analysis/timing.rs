//! Times an agent's waits between attempts as often as it takes to know them.
//!
//! A busy machine stretches a wait, and jitter draws it at random. So one run can show backoff where there is none, or
//! none where there is. Such a run is made again before it is judged, and is then judged once, with the waits that
//! were typical.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::retrying::{Attempts, Reading};
use crate::budget::{OUTSIDE, Run, Scenario};
use crate::ledger::{RecordKind, Request};

/// A call's waits are flawed once the runs that show that lead the sound ones by this many.
const LEAD_TO_BE_FLAWED: usize = 4;
/// The waits are sound once the runs with no flaw lead by this many, or one has left no doubt.
const LEAD_TO_BE_SOUND: usize = 2;
const MAX_RUNS: usize = 12;

/// A call's case, kind and number.
type Call = (String, RecordKind, u32);

/// The waits of one run.
struct Timing {
    /// Each wait and the work in it, by the call and the number of the attempt that ended it.
    waits: BTreeMap<(Call, u32), (Duration, Duration)>,
    flawed: BTreeMap<Call, Arc<Request>>,
    is_plain: bool,
}

impl Timing {
    fn of(run: &Run, scenario: &Scenario) -> Self {
        let mut timing = Self { waits: BTreeMap::new(), flawed: BTreeMap::new(), is_plain: true };
        for (case, _, run) in run.cases() {
            let records = &run.ledger.records;
            for attempts in run.ledger.calls().iter().filter(|attempts| attempts.len() > 1) {
                let Some(reading) = Attempts::among(records, attempts).read_waits(scenario) else { continue };
                let first = &records[attempts[0]];
                let call = (case.to_owned(), first.kind, first.call);
                for pair in attempts.windows(2) {
                    let (before, again) = (&records[pair[0]], &records[pair[1]]);
                    timing.waits.insert(
                        (call.clone(), again.attempt),
                        (again.wait_after(before), again.work_in_wait),
                    );
                }
                timing.is_plain &= reading == Reading::Plain;
                if reading == Reading::Flawed {
                    timing.flawed.insert(call, first.request.clone());
                }
            }
        }
        timing
    }
}

/// The call sites and tools whose waits have proved to be flawed. One more run that shows it there needs no others.
#[derive(Default)]
pub struct FlawedSites(Vec<Arc<Request>>);

/// The waits of the runs that were made under one set of faults.
#[derive(Default)]
pub struct Timings(Vec<Timing>);

impl Timings {
    /// Takes the waits of one more run, and returns whether there are now enough.
    pub fn add(&mut self, run: &Run, scenario: &Scenario, known: &mut FlawedSites) -> bool {
        self.0.push(Timing::of(run, scenario));
        let latest = &self.0[self.0.len() - 1];
        let is_known = |request: &Arc<Request>| known.0.iter().any(|site| site.has_site_of(request));
        let sound = self.0.iter().filter(|timing| timing.flawed.is_empty()).count();
        let flawed_in = |call: &Call| self.0.iter().filter(|timing| timing.flawed.contains_key(call)).count();
        let is_proved = |call: &Call| flawed_in(call) >= sound + LEAD_TO_BE_FLAWED;
        if let Some((_, request)) =
            latest.flawed.iter().find(|(call, request)| is_known(request) || is_proved(call))
        {
            let is_new = !is_known(request);
            known.0.extend(is_new.then(|| request.clone()));
            self.0.drain(..self.0.len() - 1);
            return true;
        }
        let most_flawed = self.0.iter().flat_map(|timing| timing.flawed.keys()).map(flawed_in).max();
        let is_sound = latest.is_plain || sound >= most_flawed.unwrap_or_default() + LEAD_TO_BE_SOUND;
        is_sound || self.0.len() >= MAX_RUNS
    }

    /// Gives a run the waits that stand: those that proved a flaw, or else those with the fewest.
    pub fn apply_to(self, mut run: Run) -> Run {
        let typical = self.0.iter().min_by_key(|timing| timing.flawed.len());
        let Some(typical) = typical.filter(|timing| !timing.waits.is_empty()) else { return run };
        let parts = run.parts.iter_mut().map(|(name, case)| (name.as_str(), &mut case.run.ledger));
        let mut ledgers = Vec::from_iter(parts);
        if ledgers.is_empty() {
            ledgers.push((OUTSIDE, &mut run.ledger));
        }
        for (case, ledger) in ledgers {
            for record in ledger.records.iter_mut().filter(|record| record.attempt > 1) {
                let call = (case.to_owned(), record.kind, record.call);
                if let Some(&(wait, work)) = typical.waits.get(&(call, record.attempt)) {
                    (record.typical_wait, record.work_in_wait) = (Some(wait), work);
                }
            }
        }
        run
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Ending;
    use crate::ledger::FailureKind;
    use crate::testing::{Agent, request};

    /// A run that was refused three times, with these milliseconds in between.
    fn run(waits: [u64; 2]) -> Run {
        let mut agent = Agent::live();
        (0..3).for_each(|_| _ = agent.fail(request(&["user: Hello."]), FailureKind::Overloaded));
        let mut run = agent.end(Ending::Completed);
        for (record, time) in run.ledger.records.iter_mut().zip([0, waits[0], waits[0] + waits[1]]) {
            (record.started, record.ended) = (Duration::from_millis(time), Duration::from_millis(time));
        }
        run
    }

    /// How many of these runs are asked for, and what the first then shows.
    fn settle(runs: &[[u64; 2]], known: &mut FlawedSites) -> (usize, Reading) {
        let (scenario, mut timings) = (Scenario::default(), Timings::default());
        let made = runs.iter().position(|waits| timings.add(&run(*waits), &scenario, known)).unwrap() + 1;
        let records = timings.apply_to(run(runs[0])).ledger.records;
        (made, Attempts::among(&records, &[0, 1, 2]).read_waits(&scenario).unwrap())
    }

    #[test]
    fn one_stretched_wait_neither_hides_a_flaw_nor_makes_one() {
        for (runs, expected) in [
            (&[[500, 1000]][..], (1, Reading::Plain)),
            (&[[300, 305], [150, 300]], (2, Reading::Plain)),
            (&[[10, 20], [10, 21]], (2, Reading::Close)),
            (&[[44, 44], [36, 56], [40, 47], [35, 52], [32, 44], [29, 50]], (6, Reading::Close)),
            (&[[1, 1], [2, 1], [1, 2], [19, 2]], (4, Reading::Flawed)),
            (&[[1, 400], [2, 1], [1, 2], [1, 1], [3, 1], [9, 3]], (6, Reading::Flawed)),
            (&[[400, 500], [400, 401], [402, 400], [400, 400], [409, 400], [400, 411]], (6, Reading::Flawed)),
        ] {
            assert_eq!(settle(runs, &mut FlawedSites::default()), expected, "{runs:?}");
        }
    }

    #[test]
    fn work_is_no_backoff_and_hides_none() {
        for (waits, work, expected) in [
            ([99, 4], [98, 3], Reading::Flawed),
            ([60, 130], [59, 127], Reading::Flawed),
            ([500, 500], [200, 0], Reading::Flawed),
            ([90, 130], [70, 60], Reading::Close),
            ([500, 1000], [499, 999], Reading::Plain),
        ] {
            let mut records = run(waits).ledger.records;
            for (record, work) in records[1..].iter_mut().zip(work) {
                record.work_in_wait = Duration::from_millis(work);
            }
            let reading = Attempts::among(&records, &[0, 1, 2]).read_waits(&Scenario::default());
            assert_eq!(reading, Some(expected), "{waits:?}");
        }
    }

    #[test]
    fn a_flaw_is_proved_once_for_each_call_site() {
        let known = &mut FlawedSites::default();
        assert_eq!(settle(&[[1, 1]; 4], known), (4, Reading::Flawed));
        assert_eq!(settle(&[[1, 1]; 4], known), (1, Reading::Flawed));
        assert_eq!(settle(&[[500, 1000]], known), (1, Reading::Plain));
    }
}
