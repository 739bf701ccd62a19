//! Pull requests under a model whose replies vary in length, and react to what it is told.
//!
//! What a replay can know and what is paid are checked in every trial. A verdict on samples may be wrong by chance,
//! so those are counted over all the seeds.

use rand::{RngExt, SeedableRng};
use spendgate::{Check, RunReport, Verdict};

use crate::engine;
use crate::executor::Command;
use crate::history::Mode;
use crate::model::{Model, Style};
use crate::play_seeds;
use crate::project::{Limits, Project, Random, Runner, Supply, pick};
use crate::provider::Provider;
use crate::truth::{self, Case, Spend};
use crate::world::{Tally, World, count};

const TRIALS: u64 = 60;
const WAYS: [&str; 2] = ["rounds", "committed samples"];
/// A change that truly costs no more, and one that at least doubles the cost.
const HARMLESS: &str = "harmless";
const DOUBLED: &str = "doubled";

/// A project, and the same project with another style at some of its call sites.
fn generate(random: &mut Random) -> (Project, Project) {
    let supply = &mut Supply::new();
    let mut before = Project::generate(random, supply);
    before.tests.extend((0..6).map(|_| supply.test(random, 0.0)));
    before.limits =
        Limits { growth_percent: 10, total: None, each_case: None, prices_changed_prompts: false };
    if before.runner == Runner::NoCases {
        before.runner = Runner::Headers;
    }
    for site in &mut before.sites {
        site.style =
            pick(random, &[Style::Concise, Style::Concise, Style::Plain, Style::Plain, Style::Thorough]);
    }
    let mut after = before.clone();
    let is_all_thorough = random.random_bool(0.45);
    for site in &mut after.sites {
        let style = pick(random, &[site.style, Style::Polite, Style::Plain, Style::Thorough]);
        site.style = if is_all_thorough { Style::Thorough } else { style };
    }
    (before, after)
}

fn dollars(cases: &[Case]) -> f64 {
    Spend::total(&Vec::from_iter(cases)).dollars
}

/// The command, with a provider whose noise is new.
fn noisy<'a>(project: &'a Project, random: &mut Random) -> Command<'a> {
    Command::with(project, Provider::noisy(random.random()))
}

#[track_caller]
fn check_payments(command: &Command<'_>, report: &RunReport, may_pay_for: &[&Case]) {
    let payments = command.provider.payments();
    for payment in &payments {
        let is_due = may_pay_for.iter().any(|case| case.name == payment.case);
        // The documents are embedded again for a search that goes live.
        assert!(is_due || payment.bill.model == Model::Embedding, "{} is unchanged\n{report}", payment.case);
    }
    let billed: f64 = payments.iter().map(|payment| payment.dollars).sum();
    let reported =
        report.sampling.as_ref().and_then(|sampling| sampling.paid_usd).map_or(0.0, |usd| usd.dollars());
    assert!((billed - reported).abs() < 1e-6, "${billed} was billed, and not ${reported}\n{report}");
}

async fn play(seed: u64, tally: &mut Tally) {
    let random = &mut Random::seed_from_u64(seed);
    let (before, after) = generate(random);
    let mut world = World::new(before.clone());
    let (root, main) = (world.root(), world.main());
    let baseline_runs = pick(random, &[1, 3]);
    let recorded = engine::record(&root, baseline_runs, &noisy(&before, random)).await.unwrap();
    assert!(recorded.iter().all(|report| report.verdict == Verdict::Pass), "{}", recorded[0]);
    world.merge();

    let (old, new) = (truth::cases_of(&before), truth::cases_of(&after));
    let pairs = old.iter().zip(&new).filter(|(old, new)| !old.is_made_of(&new.exchanges));
    let changed = Vec::from_iter(pairs.clone().map(|(_, new)| new));
    let command = noisy(&after, random);
    let replay = engine::gate(&root, Some(&main), &command).await.unwrap();
    assert_eq!(replay.verdict == Verdict::Pass, changed.is_empty(), "{replay}");
    assert!(command.provider.payments().is_empty(), "a replay reached the provider");

    // With nothing changed, this is the nightly run, which samples every case.
    let (mode, sampled) =
        if changed.is_empty() { (Mode::Live, Vec::from_iter(&new)) } else { (Mode::OnlyStale, changed) };
    let command = noisy(&after, random);
    let rounds = engine::sample(&root, mode, &command).await.unwrap();
    check_payments(&command, &rounds, &sampled);

    let mut refresh = engine::refresh(&root, mode, None, &noisy(&after, random)).await.unwrap();
    // A change that costs many times as much meets the default cap, and its author raises that.
    if refresh.findings.iter().any(|finding| finding.check == Check::BreakerOpen) {
        assert!(dollars(&new) > 2.0 * dollars(&old), "the cap has stopped a modest change\n{refresh}");
        refresh = engine::refresh(&root, Mode::OnlyStale, Some(1e3), &noisy(&after, random)).await.unwrap();
    }
    assert_eq!(refresh.verdict, Verdict::Pass, "{refresh}");
    let committed = engine::gate(&root, Some(&main), &noisy(&after, random)).await.unwrap();

    let is_no_dearer = |(old, new): (&Case, &Case)| {
        let output = |case: &Case| case.exchanges.iter().map(|exchange| exchange.bill.output).sum::<u64>();
        output(new) <= output(old)
    };
    let truth = match dollars(&new) / dollars(&old) {
        2.0.. => DOUBLED,
        ..1.03 if pairs.clone().all(is_no_dearer) => HARMLESS,
        _ => return,
    };
    for (way, report) in WAYS.into_iter().zip([rounds, committed]) {
        count(tally, format!("{truth}, {way}"));
        count(tally, format!("{truth}, {way}: {}", report.verdict));
    }
}

#[test]
fn samples_stop_a_prompt_that_doubles_the_cost_and_pass_a_harmless_one() {
    let (tally, trials) = play_seeds(TRIALS, play);
    if trials < TRIALS {
        return;
    }
    let counted = |situation: String| tally.get(&situation).copied().unwrap_or_default() as f64;
    for (truth, right, least) in [(HARMLESS, Verdict::Pass, 0.93), (DOUBLED, Verdict::Fail, 0.97)] {
        for way in WAYS {
            let (all, right) =
                (counted(format!("{truth}, {way}")), counted(format!("{truth}, {way}: {right}")));
            assert!(
                all >= 6.0 && right >= least * all,
                "{truth}, {way}: {right} of {all} verdicts are right"
            );
        }
    }
}

/// One style takes the place of another of the same size, which no figure of a replay shows.
async fn accept_with_no_key(seed: u64) {
    let random = &mut Random::seed_from_u64(seed);
    let (before, after) = generate(random);
    let world = World::new(before.clone());
    let root = world.root();
    engine::record(&root, 1, &noisy(&before, random)).await.unwrap();
    let refresh = engine::refresh(&root, Mode::Free, None, &noisy(&after, random)).await.unwrap();
    let gate = engine::gate(&root, None, &noisy(&after, random)).await.unwrap();
    // A changed request that fits several recorded ones equally well needs the model.
    let is_ambiguous = refresh.findings.iter().any(|finding| finding.message.contains("equally well"));
    let expected = if is_ambiguous { Verdict::Inconclusive } else { Verdict::Pass };
    assert_eq!([refresh.verdict, gate.verdict], [expected; 2], "{refresh}\n{gate}");
}

#[test]
fn a_refresh_with_no_key_settles_any_change_of_style() {
    play_seeds(TRIALS / 3, async |seed, _| accept_with_no_key(seed).await);
}
