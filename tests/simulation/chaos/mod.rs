//! Chaos on generated agents. A seed makes a sound agent, and its twin with one bug in how it meets faults.
//!
//! The sound one must pass, a quick sweep must name most bugs, and a baseline under faults must accept what it has
//! stored and fail what is worse.

mod agent;
mod client;
mod design;
mod provider;

use std::fs;

use rand::{RngExt, SeedableRng};
use spendgate::{Check, Report, Session, Verdict};

use self::agent::{Agent, Disk};
use self::client::Client;
use self::design::{BUGS, Bug, Design, PRICES};
use crate::engine::{InProcess, SCENARIO};
use crate::project::Random;
use crate::world::{Tally, count};
use crate::{on_a_paused_clock, play_seeds};

const AGENTS: u64 = 2 * BUGS.len() as u64;
const LEAST_FOUND: f64 = 0.95;

fn command(design: &Design) -> InProcess<impl AsyncFn(Session, &Disk) -> bool, Disk> {
    InProcess::new(async |session, disk: &Disk| {
        Agent { client: Client { design, session }, disk }.run().await.is_ok()
    })
}

#[track_caller]
fn expect(verdict: Verdict, what: &str, design: &Design, report: &Report) {
    assert!(report.verdict == verdict, "{what}\n{design:?}\n{report}");
}

async fn play(seed: u64, tally: &mut Tally) {
    let random = &mut Random::seed_from_u64(seed);
    let (bug, part, checks) = BUGS[seed as usize % BUGS.len()];
    let sound = Design::generate(random, (bug, part));
    let buggy = Design { bug: Some(bug), ..sound.clone() };

    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let root = folder.path();
    let rules =
        if sound.marks_refund { "[tools.refund]\nonce = true\nskipped_if = 'Already done'" } else { "" };
    fs::create_dir(root.join("budgets")).unwrap();
    fs::write(root.join("spendgate.toml"), PRICES).unwrap();
    fs::write(root.join(format!("budgets/{SCENARIO}.toml")), rules).unwrap();
    // With no fault, both send the same requests.
    expect(Verdict::Pass, "the recording fails", &sound, &command(&sound).record(root).await);

    let is_whole_sweep = random.random_bool(0.1);
    let of_sound = command(&sound).sweep(root, !is_whole_sweep).await;
    expect(Verdict::Pass, "a sound agent does not pass", &sound, &of_sound);
    let of_buggy = command(&buggy).sweep(root, true).await;
    let times = |report: &Report| report.findings().filter(|finding| checks.contains(&finding.check)).count();
    let is_found = times(&of_buggy) > if is_whole_sweep { 0 } else { times(&of_sound) };
    count(tally, if is_found { "found".into() } else { format!("missed {bug:?}") });
    if !is_found {
        println!("seed {seed}: missed in {buggy:?}");
    }

    match random.random_range(0..6) {
        0 => {
            expect(Verdict::Pass, "the refresh fails", &buggy, &command(&buggy).store_faults(root).await);
            expect(Verdict::Pass, "a stored bug fails the gate", &buggy, &command(&buggy).gate(root).await);
            expect(
                Verdict::Pass,
                "a stored bug fails chaos",
                &buggy,
                &command(&buggy).sweep(root, true).await,
            );
        }
        1 => {
            expect(Verdict::Pass, "the refresh fails", &sound, &command(&sound).store_faults(root).await);
            expect(
                Verdict::Pass,
                "an unchanged agent fails the gate",
                &sound,
                &command(&sound).gate(root).await,
            );
            let with = |bug| Design { bug: Some(bug), ..sound.clone() };
            let one_more = Design { attempts: sound.attempts + 1, ..sound.clone() };
            let worse = &[one_more, with(Bug::NestsRetries), with(Bug::FallsBackToADearModel)]
                [random.random_range(0..3)];
            let report = command(worse).gate(root).await;
            expect(Verdict::Fail, "a change that costs more under faults is not failed", worse, &report);
            assert!(report.findings().any(|finding| finding.check == Check::WorseUnderFaults), "{report}");
        }
        _ => {}
    }
}

#[test]
fn chaos_passes_each_sound_agent_and_finds_most_bugs() {
    let (tally, agents) = play_seeds(AGENTS, play);
    let found = tally.get("found").copied().unwrap_or_default();
    if agents >= AGENTS {
        assert!(found as f64 >= LEAST_FOUND * agents as f64, "only {found} were found");
        let each = agents / BUGS.len() as u64;
        let never_found = tally.iter().find(|(what, times)| what.starts_with("missed") && **times >= each);
        assert_eq!(never_found, None);
    }
}

#[test]
fn a_missing_timeout_that_is_stored_does_not_fail_chaos() {
    const SEED: u64 = 66;
    assert_eq!(BUGS[SEED as usize % BUGS.len()].0, Bug::HasNoTimeout);
    assert!(on_a_paused_clock(play(SEED, &mut Tally::new())).is_some());
}
