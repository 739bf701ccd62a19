//! How often the live gate is wrong, in a seeded simulation: 10 runs a side, with a 30% spread.

use std::sync::Arc;

use spendgate_core::budget::{Purpose, Scenario};
use spendgate_core::chaos::draw;
use spendgate_core::cost::PriceBook;
use spendgate_core::judge::Judge;
use spendgate_core::stored::{StoredCase, Suite};
use spendgate_core::{Basis, Bill, Charge, Ending, Ledger, Record, Request, Run, Usage, Verdict};

const TRIALS: u64 = 400;

/// Ten runs whose spend is normal around `mean`, with a standard deviation of 30% of it.
fn runs(seed: u64, side: &str, mean: f64) -> Vec<Run> {
    let run = |nth: u32| {
        let uniform = |which: &str| draw(seed, &[side, &nth.to_string(), which]);
        let normal = (-2.0 * (1.0 - uniform("a")).ln()).sqrt() * (std::f64::consts::TAU * uniform("b")).cos();
        let tokens = (mean * (1.0 + 0.3 * normal)).max(1.0) as u64;
        let charge = Charge {
            model: "house-model".into(),
            usage: Usage::new(tokens, tokens / 10),
            ..Charge::default()
        };
        let request = Arc::new(Request { model: charge.model.clone(), ..Request::default() });
        let record = Record {
            call: 1,
            attempt: 1,
            request,
            bill: Bill::new(Basis::Reported, charge),
            ..Record::default()
        };
        Run {
            ledger: Ledger { records: vec![record], ..Ledger::default() },
            ending: Ending::Completed,
            ..Run::default()
        }
    };
    (0..10).map(run).collect()
}

/// The shares of the trials that pass and that fail.
fn verdicts(growth: f64) -> [f64; 2] {
    let settings =
        spendgate_core::budget::Settings::parse("[prices.house-model]\ninput_mtok = 2\noutput_mtok = 8")
            .unwrap();
    let (scenario, book) = (Scenario::default(), PriceBook::new(&settings.prices));
    let verdict = |seed| {
        let judge = |purpose| Judge::new("noisy", &scenario, &book, jiff::Timestamp::UNIX_EPOCH, purpose);
        let (_, changes) = judge(Purpose::Refresh).refresh(&runs(seed, "baseline", 10_000.0), false);
        let files = &changes.stored[0];
        let stored =
            Suite::whole(StoredCase::parse(files.summary.clone(), Some(&files.text), None, "").unwrap());
        judge(Purpose::Gate).with_stored(&stored).judge(&runs(seed, "now", 10_000.0 * growth))[0].verdict
    };
    let all: Vec<Verdict> = (0..TRIALS).map(verdict).collect();
    let shares = [Verdict::Pass, Verdict::Fail]
        .map(|wanted| all.iter().filter(|&&one| one == wanted).count() as f64 / TRIALS as f64);
    println!("at {growth} times the baseline, {shares:?} pass and fail");
    shares
}

#[test]
fn an_unchanged_agent_mostly_passes_and_hardly_ever_fails() {
    let [passes, fails] = verdicts(1.0);
    assert!(passes >= 0.75 && fails <= 0.01);
}

#[test]
fn a_doubled_agent_mostly_fails_and_hardly_ever_passes() {
    let [passes, fails] = verdicts(2.0);
    assert!(passes <= 0.01 && fails >= 0.5);
}
