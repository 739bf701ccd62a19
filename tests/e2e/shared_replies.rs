//! A reply that a suite gets once, as in a fixture, and that its tests pass on to the model.

use std::sync::atomic::{AtomicUsize, Ordering};

use spendgate_tests::{Provider, Reply, text};

use crate::changed_prompts::told;
use crate::shell_suite::{Suite, Test, quoted, test, tests};
use crate::support::assert_within;

const SAMPLE: &str = "gate --live --only-stale";
const RECORD: &str = "baseline refresh --live --only-stale";
const TASK: &str = "Write the brief.";

/// Has the model write a brief by `instruction`, and ends the system prompt of five tests with it, after `filter`.
fn brief_by(suite: &Suite, instruction: &str, filter: &str) {
    let writer = Test { system: instruction.into(), ..test("", TASK) };
    let body = quoted(&writer.bodies()[0].to_string());
    let tests = String::from_iter(told(tests(5), "BRIEF").iter().map(Test::script));
    let tests = tests.replace("BRIEF", r#"'"$brief"'"#);
    suite.run(&format!("brief=$(ask {body} | grep -o 'Brief [a-z0-9 ]*' | {filter})\n{tests}"));
}

/// A committed suite. No two briefs are alike, and an urgent one makes the answers to the tests far longer.
fn recorded(filter: &str) -> Suite {
    let briefs = AtomicUsize::new(10);
    let provider = Provider::with().model(move |conversation| {
        let is_urgent = conversation.was_told("urgent");
        if conversation.task() != TASK {
            return Reply::text("word ".repeat(if is_urgent { 400 } else { 100 }));
        }
        let mood = if is_urgent { "urgent" } else { "calm" };
        Reply::text(format!("Brief {} is a {mood} one", briefs.fetch_add(1, Ordering::SeqCst)))
    });
    let suite = Suite::served_by(provider.start(), &[]);
    brief_by(&suite, "Be calm.", filter);
    suite.record();
    suite.commit_as_main();
    suite
}

#[test]
fn one_refresh_at_the_quoted_price_records_the_tests_that_pass_on_a_new_reply() {
    let suite = recorded("cat");
    brief_by(&suite, "Stay calm.", "cat");
    let gate = suite.free("gate");
    let quote = text(&gate.assert_exit(3).run().json["next"]["cost_usd"]).parse().unwrap();
    suite.project.spendgate(RECORD).assert_exit(0);
    let bill = suite.provider.take_bill();
    assert_eq!(bill.requests, 6);
    assert_within(10.0, quote, bill.dollars());
    suite.free("gate --against main").assert_exit(0);
}

#[test]
fn a_live_gate_samples_the_tests_that_use_part_of_a_new_reply() {
    const PART: &str = "cut -c7-";
    let suite = recorded(PART);
    for (instruction, code) in [("Stay calm.", 0), ("Be urgent.", 1)] {
        brief_by(&suite, instruction, PART);
        suite.project.judge(&format!("{SAMPLE} --runs 1")).assert_exit(code);
        assert_eq!(suite.provider.take_bill().requests, 6);
    }
}

#[test]
fn tests_that_make_no_use_of_a_new_reply_are_not_paid_for() {
    const NOTHING: &str = "cut -c1-5";
    let suite = recorded(NOTHING);
    brief_by(&suite, "Stay calm.", NOTHING);
    for line in [&format!("{SAMPLE} --runs 1"), RECORD] {
        suite.project.spendgate(line).assert_exit(0);
        assert_eq!(suite.provider.take_bill().requests, 1);
    }
}

#[test]
fn the_recordings_of_several_runs_fit_together() {
    // The median run of a test by itself is the one with the shortest brief.
    let briefs = AtomicUsize::new(0);
    let provider = Provider::with().model(move |conversation| match conversation.task() {
        TASK => {
            let words = [100, 10, 200][briefs.fetch_add(1, Ordering::SeqCst)];
            Reply::text(format!("Brief {}", "note ".repeat(words)))
        }
        _ => Reply::text("word ".repeat([600, 300, 1][briefs.load(Ordering::SeqCst) - 1])),
    });
    let suite = Suite::served_by(provider.start(), &[]);
    brief_by(&suite, "Be calm.", "cat");
    let refresh = suite.project.spendgate("baseline refresh --live --runs 3");
    suite.provider.take_bill();
    suite.free("gate").assert_exit(0);
    assert!(!refresh.assert_exit(0).stdout.contains("differs from one run to the next"), "{refresh}");
}
