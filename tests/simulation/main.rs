//! A simulation of projects under the gate. A seed makes a project and a history of pull requests, commands and
//! accidents, which is played in process on a paused clock. The invariants are checked after every step.
//!
//! `SIMULATION_HISTORIES` sets how many seeds are played, and `SIMULATION_SEED` is the first. Given alone, it is the only one.

mod agent;
mod chained;
mod chaos;
mod compare;
mod direct;
mod edit;
mod engine;
mod executor;
mod history;
mod invariants;
mod limits;
mod model;
mod noisy;
mod outages;
mod project;
mod provider;
mod service;
mod shrinker;
mod text;
mod truth;
mod wire;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use history::History;
use invariants::Violation;
use world::Tally;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HISTORIES: u64 = 2_000;
/// Seeds that each meet a situation too rare for a short run, most of them in the pairing of cases or in a quote.
const RARE_SEEDS: &[u64] = &[
    2915, 2997, 3404, 4092, 5094, 6486, 6630, 7049, 7216, 7321, 7878, 10496, 10767, 12224, 13818, 13904,
    14779, 15232, 16438, 19820, 20509, 27676, 31552, 41384, 41859, 43988, 44166, 75832, 117_681, 119_885,
    123_769, 125_413, 86197, 91324, 91474, 101_826, 109_389, 142_434, 156_366, 156_949, 167_276,
];
/// A run of `HISTORIES` must meet each of these often, or it shows little.
const SITUATIONS: [&str; 10] = [
    "gate: pass",
    "gate: fail",
    "gate: inconclusive",
    "gate: error",
    "refresh Free: pass",
    "refresh Live: pass",
    "refresh Live: error",
    "refresh OnlyStale: pass",
    "advice: Free",
    "advice: OnlyStale",
];

/// `None` if it panics.
fn on_a_paused_clock<T>(future: impl Future<Output = T>) -> Option<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    catch_unwind(AssertUnwindSafe(|| runtime.block_on(future))).ok()
}

/// Plays the seeds of a test that has `usual` of them, and fails if any panics. Returns what they met, and their number.
fn play_seeds(usual: u64, play: impl AsyncFn(u64, &mut Tally)) -> (Tally, u64) {
    let (seeds, mut tally) = (seeds(usual), Tally::new());
    let count = seeds.end - seeds.start;
    let broken = Vec::from_iter(seeds.filter(|seed| on_a_paused_clock(play(*seed, &mut tally)).is_none()));
    println!("{count} seeds: {tally:#?}");
    assert!(broken.is_empty(), "these values of SIMULATION_SEED fail, as is printed above: {broken:?}");
    (tally, count)
}

fn play(history: &History, tally: &mut Tally) -> Result<(), Violation> {
    on_a_paused_clock(world::play(history, tally))
        .unwrap_or_else(|| Err(Violation::new("a panic", "Its message is printed above.")))
}

/// Plays the seeds on every core. Returns those that fail, by the kind of failure.
fn play_all(seeds: std::ops::Range<u64>) -> (BTreeMap<&'static str, Vec<u64>>, Tally) {
    let (next, results) = (AtomicU64::new(seeds.start), Mutex::new((BTreeMap::new(), Tally::new())));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let mut own = Tally::new();
            let result = play(&History::generate(seed), &mut own);
            let (failures, tally) = &mut *results.lock().unwrap();
            own.into_iter().for_each(|(situation, count)| *tally.entry(situation).or_default() += count);
            if let Err(violation) = result {
                println!("seed {seed}: {}", violation.kind);
                failures.entry(violation.kind).or_insert_with(Vec::new).push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    results.into_inner().unwrap()
}

/// Describes a kind of failure by its lowest seed, shrunk.
fn describe(kind: &str, mut seeds: Vec<u64>) -> String {
    seeds.sort_unstable();
    let failure =
        |history: &History| play(history, &mut Tally::new()).err().filter(|found| found.kind == kind);
    let history = shrinker::shrink(History::generate(seeds[0]), |history| failure(history).is_some());
    let detail = failure(&history).map_or("It did not fail again.".into(), |violation| violation.detail);
    format!(
        "== {kind}\n{} of the histories, such as {:?}. SIMULATION_SEED={} shrinks to:\n{history}{detail}\n",
        seeds.len(),
        &seeds[..seeds.len().min(8)],
        seeds[0]
    )
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

/// The seeds of a test that plays `usual` of them in a run of `HISTORIES`.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let count = number_in("SIMULATION_HISTORIES").map(|histories| histories * usual / HISTORIES);
    match number_in("SIMULATION_SEED") {
        Some(first) => first..first + count.unwrap_or(1),
        None => 0..count.unwrap_or(usual),
    }
}

#[test]
fn rare_histories_keep_the_invariants() {
    for &seed in RARE_SEEDS {
        if let Err(violation) = play(&History::generate(seed), &mut Tally::new()) {
            panic!("{}", describe(violation.kind, vec![seed]));
        }
    }
}

#[test]
fn every_history_keeps_the_invariants() {
    let seeds = seeds(HISTORIES);
    let histories = seeds.end - seeds.start;
    let (failures, tally) = play_all(seeds);
    println!("{histories} histories: {tally:#?}");
    let failures = Vec::from_iter(failures.into_iter().map(|(kind, seeds)| describe(kind, seeds)));
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    if histories >= HISTORIES {
        for situation in SITUATIONS {
            assert!(tally.get(situation) >= Some(&20), "too few histories met `{situation}`");
        }
    }
}
