//! Pull requests on a small suite whose tests pass on a reply that a fixture got. No two of those replies are alike, so
//! the cases' recordings fit together only if they come from one run. The answers are steady, noisy, or of two
//! lengths, as when an agent has two ways to do a task.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};
use serde_json::Value;
use spendgate::{Report, Session, Verdict};

use crate::engine::{InProcess, Outcome, Plugin, SCENARIO};
use crate::history::Mode;
use crate::model::Model;
use crate::project::{Random, pick};
use crate::text::{tokens, words};
use crate::world::{Tally, count, write};
use crate::{direct, play_seeds};

const TRIALS: u64 = 80;
const RUNS: usize = 3;
const FIXTURE: &str = "(fixture brief)";
const TASK: &str = "Write the brief.";
/// By what factor the model lengthens an answer whose system prompt has these words.
const REACTIONS: [(&str, f64); 4] =
    [("urgent", 4.0), ("120 seconds", 4.0), ("Explain fully.", 4.0), ("Add a note.", 1.45)];
const LONG_WAY: f64 = 1.6;
/// Told this, the model loops in every other run of the first test, writes this many times as much, and fails it.
const LOOPS: (&str, f64) = ("Check again.", 12.0);
const GAVE_UP: &str = "I give up.";

#[derive(Clone, Copy, Debug)]
struct Code {
    tests: usize,
    /// What the fixture tells the model.
    instruction: &'static str,
    /// What the tests tell it, just before the brief.
    style: &'static str,
    /// The tests leave out this many bytes at the start of the brief.
    skipped: usize,
    /// How the tests' names start.
    prefix: &'static str,
    /// The tests are the rows of one table.
    are_rows: bool,
    /// They also pass the brief on in their questions, which then differ in each recording.
    quotes_in_question: bool,
}

struct Provider {
    /// The share by which the length of an answer varies.
    noise: f64,
    /// The share of answers that take the long way.
    detours: f64,
    random: Mutex<Random>,
    /// The user's message of each request that was paid for.
    paid: Mutex<Vec<String>>,
}

impl Provider {
    fn answer(&self, request: &Value) -> Value {
        let text = |message: usize| request["messages"][message]["content"].as_str().unwrap();
        let (system, user, mut random) = (text(0), text(1), self.random.lock().unwrap());
        let (is_first_test, mut paid) =
            (|asked: &str| asked.starts_with(&question(0)), self.paid.lock().unwrap());
        paid.push(user.to_owned());
        let times_asked = paid.iter().filter(|asked| is_first_test(asked)).count();
        let loops = system.contains(LOOPS.0) && is_first_test(user) && times_asked % 2 == 1;
        let (content, output) = if user == TASK {
            let mood = if system.contains("Hurry") { "urgent" } else { "calm" };
            let brief =
                format!("Brief{} {mood}", words(random.random_range(0..1 << 20), random.random_range(8..12)));
            (brief.clone(), tokens(&brief))
        } else {
            let reactions = REACTIONS.iter().filter(|(words, _)| system.contains(words));
            let way = if loops {
                LOOPS.1
            } else if random.random_bool(self.detours) {
                LONG_WAY
            } else {
                1.0
            };
            let factor = way * reactions.map(|(_, factor)| factor).product::<f64>();
            (
                if loops { GAVE_UP } else { "Done." }.to_owned(),
                (400.0 * factor * (1.0 + random.random_range(-self.noise..self.noise))) as u64,
            )
        };
        direct::completion(request, &content, [tokens(system) + tokens(user) + 11, output])
    }

    fn take_paid(&self) -> Vec<String> {
        std::mem::take(&mut self.paid.lock().unwrap())
    }
}

async fn ask(session: &Session, provider: &Arc<Provider>, system: &str, user: &str) -> Option<String> {
    let provider = provider.clone();
    let answer = move |request: &Value| provider.answer(request);
    direct::chat(session, "Bearer dummy", Model::Small.name(), [system, user], answer).await
}

fn question(test: usize) -> String {
    format!("Answer the ticket about{}.", words(500 + test, 6))
}

async fn run_suite(session: Session, code: Code, provider: &Arc<Provider>) -> bool {
    let (plugin, mut brief, mut have_all_passed) = (Plugin::start(&session), None, true);
    let uses = [FIXTURE.to_owned()];
    for test in 0..code.tests {
        let (prefix, own) = (code.prefix, words(test, 2).trim().replace(' ', "_"));
        let name = if code.are_rows { format!("{prefix}[{own}]") } else { format!("{prefix}_{own}") };
        if plugin.start_test(&name) {
            plugin.end(&name, Outcome::Skipped, &[]);
            continue;
        }
        if brief.is_none() {
            plugin.start_fixture(FIXTURE, &name);
            brief = ask(&plugin.session(), provider, code.instruction, TASK).await;
            plugin.end(FIXTURE, Outcome::Passed, &[]);
        }
        let part = brief.as_ref().and_then(|brief| brief.get(code.skipped..)).unwrap_or_default();
        let system = format!("You answer the tickets of a shop. {} {part}", code.style);
        let question =
            if code.quotes_in_question { format!("{} {part}", question(test)) } else { question(test) };
        let has_passed = ask(&plugin.session(), provider, &system, &question)
            .await
            .is_some_and(|answer| answer != GAVE_UP);
        plugin.end(
            &name,
            if has_passed { Outcome::Passed } else { Outcome::Failed("no answer".into()) },
            &uses,
        );
        have_all_passed &= has_passed;
    }
    have_all_passed
}

/// The code after a pull request, and whether that costs too much.
fn changed(random: &mut Random, code: Code, is_steady: bool) -> (Code, bool) {
    let changes = [
        (Code { instruction: "Stay calm.", ..code }, false),
        (Code { style: "Be kind.", ..code }, false),
        (Code { instruction: "Hurry up.", ..code }, true),
        (Code { style: "Explain fully.", ..code }, true),
        (Code { style: "Explain fully.", prefix: "test_new", ..code }, true),
        (Code { style: "Speak for 120 seconds.", ..code }, true),
        (Code { style: LOOPS.0, ..code }, true),
        (Code { style: "Add a note.", ..code }, true),
    ];
    // Noise can hide the last, which is modest.
    pick(random, &changes[..changes.len() - usize::from(!is_steady)])
}

fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target);
        } else {
            write(&target, &fs::read_to_string(entry.path()).unwrap());
        }
    }
}

#[track_caller]
fn assert_passes(report: &Report) {
    assert_eq!(report.verdict, Verdict::Pass, "{report}");
}

async fn play(seed: u64, tally: &mut Tally) {
    let random = &mut Random::seed_from_u64(seed);
    let (tests, skipped, noise) =
        (random.random_range(1..=5), pick(random, &[0, 6]), pick(random, &[0.02, 0.25]));
    let detours = pick(random, &[0.0, 0.0, 0.3]);
    let (are_rows, quotes_in_question) = (random.random_bool(0.5), random.random_bool(0.5));
    let (instruction, style) = ("Be calm.", "Speak for 30 seconds.");
    let before = Code { tests, instruction, style, skipped, prefix: "test", are_rows, quotes_in_question };
    let (after, is_dearer) = changed(random, before, noise < 0.1 && detours == 0.0);
    let provider = &Arc::new(Provider {
        noise,
        detours,
        random: Mutex::new(Random::seed_from_u64(random.random())),
        paid: Mutex::default(),
    });
    let [old, new] = [before, after]
        .map(|code| InProcess::new(async move |session, (): &()| run_suite(session, code, provider).await));
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (root, main) = (&folder.path().join("work"), &folder.path().join("main"));
    write(&root.join("spendgate.toml"), &Model::Small.price_table());
    write(&root.join(format!("budgets/{SCENARIO}.toml")), "");

    assert_passes(&old.refresh_as(root, Mode::Live, RUNS).await);
    copy(root, main);
    assert_passes(&old.gate_as(root, Mode::Free, None).await);
    assert_passes(&old.refresh_as(root, Mode::Free, 1).await);
    let baselines = |root: &Path| {
        let files = fs::read_dir(root.join(format!("budgets/baselines/{SCENARIO}"))).unwrap();
        let mut texts = Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
        texts.sort();
        texts
    };
    assert_eq!(baselines(root), baselines(main), "a refresh of unchanged code has touched what was paid for");

    provider.take_paid();
    let replay = new.gate_as(root, Mode::Free, None).await;
    assert!(replay.verdict != Verdict::Pass && provider.take_paid().is_empty(), "{after:?}\n{replay}");
    let assert_all_were_sampled = |report: &Report| {
        let paid = provider.take_paid();
        assert!(
            (0..tests).all(|test| paid.iter().any(|asked| asked.starts_with(&question(test)))),
            "{after:?} {paid:?}\n{report}"
        );
    };
    let rounds = new.gate_as(root, Mode::OnlyStale, None).await;
    assert_all_were_sampled(&rounds);
    let refresh = new.accept(root, RUNS).await;
    assert_passes(&refresh);
    assert_all_were_sampled(&refresh);
    assert_eq!(baselines(root).len(), baselines(main).len(), "{after:?}\n{refresh}");
    assert_passes(&new.gate_as(root, Mode::Free, None).await);
    for report in [rounds, new.gate_as(root, Mode::Free, Some(main)).await] {
        assert!(!is_dearer || report.verdict != Verdict::Pass, "{after:?}\n{report}");
        if !is_dearer {
            count(
                tally,
                format!("harmless: {}", if report.verdict == Verdict::Pass { "passed" } else { "held up" }),
            );
        }
    }
}

#[test]
fn a_change_that_reaches_tests_through_a_reply_is_sampled_and_a_dear_one_never_passes() {
    let (tally, trials) = play_seeds(TRIALS, play);
    let [passed, held_up] =
        ["harmless: passed", "harmless: held up"].map(|what| tally.get(what).copied().unwrap_or_default());
    assert!(trials < TRIALS || (passed >= 20 && passed >= 19 * held_up), "{tally:?}");
}
