//! A live gate runs rounds until it can decide, and pays for no more than that.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spendgate_tests::{Mishap, Provider, Reply, items};

use crate::changed_prompts::{reacting, told};
use crate::shell_suite::{Suite, tests};

/// The same suite, before a model that writes about this many words to each question.
fn answered_by(suite: Suite, words: impl Fn(&str) -> usize + Send + Sync + 'static) -> Suite {
    let calls = AtomicUsize::new(0);
    let model = move |conversation: &spendgate_tests::provider::Conversation| {
        Reply::text("word ".repeat(words(conversation.task()) + calls.fetch_add(11, SeqCst) % 20))
    };
    let provider = Provider::with().model(model).start();
    Suite { project: suite.project.upstream(&provider), provider }
}

#[test]
fn an_unchanged_suite_passes_in_one_round_and_says_what_could_hide() {
    let suite = answered_by(reacting(&tests(10)), |_| 402);
    let outcome = suite.project.judge("gate --live");
    outcome.assert_exit(0).assert_mentions("1 live round of 10 cases").assert_mentions("could still hide");
    assert_eq!(suite.provider.take_bill().requests, 10);
    suite.project.spendgate("gate --live --runs 3").assert_exit(0);
    assert_eq!(suite.provider.take_bill().requests, 30);
}

#[test]
fn one_case_with_steady_replies_fails_a_modest_rise_live_and_once_it_is_committed() {
    for (words, exit) in [(402, 0), (530, 1)] {
        let suite = reacting(&tests(1));
        suite.project.spendgate("baseline refresh --live --runs 3").assert_exit(0);
        suite.project.commit();
        let suite = answered_by(suite, move |_| words);
        suite.set(&told(tests(1), "Hi.")).project.spendgate("gate --live --only-stale").assert_exit(exit);
        suite.project.spendgate("baseline refresh --live --only-stale --runs 3").assert_exit(0);
        suite.provider.take_bill();
        suite.free("gate --against main").assert_exit(exit);
    }
}

#[test]
fn a_model_that_has_drifted_is_told_from_a_change_of_the_code() {
    let suite = answered_by(reacting(&tests(10)), |_| 560);
    suite.project.spendgate("gate --live").assert_exit(1).assert_mentions("the model has drifted");
    let changed = suite.set(&told(tests(10), "Sign as Sam.")).project.spendgate("gate --live");
    assert!(!changed.assert_exit(1).stdout.contains("drifted"), "{changed}");
}

#[test]
fn one_far_dearer_case_is_run_again_by_itself_until_it_fails() {
    let suite = answered_by(reacting(&tests(30)), |task| if task.contains("item7 ") { 2000 } else { 395 });
    let outcome = suite.project.judge("gate --live");
    assert_eq!(outcome.assert_exit(1).runs()[0].cases_with("verdict", "fail"), ["test_7"]);
    assert_eq!(suite.provider.take_bill().requests, 30 + 7);
}

#[test]
fn a_limit_on_one_case_is_held_by_its_own_samples() {
    let suite = answered_by(reacting(&tests(10)), |task| if task.contains("item7 ") { 800 } else { 370 });
    suite.project.spendgate("gate --live").assert_exit(0);
    let outcome = suite.rules("cases.test_7.limits.output_tokens = '+20%'").project.judge("gate --live");
    assert_eq!(outcome.assert_exit(1).runs()[0].cases_with("verdict", "fail"), ["test_7"]);
}

#[test]
fn a_flaky_test_is_run_again_and_one_that_always_fails_is_an_error() {
    let mut all = tests(10);
    let suite = reacting(&all);
    // The replay is its first run, and the round its second.
    all[3].last = r#"{ printf x >>runs; [ "$(cat runs)" != xx ]; }"#;
    suite.set(&all).project.judge("gate --live").assert_exit(0).runs()[0]
        .assert_finding("command-failed", "warn");
    assert_eq!(suite.provider.take_bill().requests, 11);

    all[3].last = "false";
    suite.set(&all).project.spendgate("gate --live").assert_exit(4).assert_mentions("test_3");
    assert_eq!(suite.provider.take_bill().requests, 12);
}

#[test]
fn a_fall_in_the_share_of_tests_that_pass_is_reported() {
    let mut all = tests(12);
    let suite = reacting(&all);
    // Each of these passes its replay, fails its first live run, and would pass its second.
    all[4..].iter_mut().for_each(|test| {
        test.last = r#"{ printf x >>runs; [ "$(wc -c <runs)" -le 8 ] || [ "$(wc -c <runs)" -gt 16 ]; }"#
    });
    suite
        .set(&all)
        .project
        .spendgate("gate --live")
        .assert_exit(4)
        .assert_mentions("4 of 12 live runs of the tests passed");
}

#[test]
fn a_cap_and_an_outage_are_inconclusive() {
    let suite = reacting(&tests(10));
    let capped = suite.project.judge("gate --live --max-requests 4");
    capped
        .assert_exit(3)
        .assert_mentions("4 requests went to the provider")
        .run()
        .assert_finding("breaker-open", "inconclusive");
    assert_eq!(suite.provider.take_bill().requests, 4);

    let down = Provider::with().mishap(|_| Some(Mishap::Status(503))).start();
    let outcome = suite.project.upstream(&down).judge("gate --live");
    outcome.assert_exit(3).run().assert_finding("provider-error", "inconclusive");
    outcome.assert_mentions("cost at least $0.0000, tokens at least 0");
    assert_eq!(down.log().len(), 10, "no further round is tried");
}

#[test]
fn a_run_that_fails_at_great_cost_counts_live_and_once_it_is_committed() {
    // Every second live run of the first test gets a reply of this length, and fails.
    for (words, exit) in [(300, 0), (9000, 1)] {
        let mut all = told(tests(3), "Hi.");
        let suite = reacting(&tests(3));
        suite.project.spendgate("baseline refresh --live --runs 3").assert_exit(0);
        suite.project.commit();
        let (asked, marker) = (AtomicUsize::new(0), suite.project.path("looped"));
        let suite = answered_by(suite, move |task| {
            let loops = task.contains("item0 ") && asked.fetch_add(1, SeqCst).is_multiple_of(2);
            std::fs::write(&marker, if loops { "yes" } else { "" }).unwrap();
            if loops { words } else { 400 }
        });
        all[0].last = "[ ! -s looped ]";
        suite.set(&all).project.spendgate("gate --live --only-stale --runs 2").assert_exit(exit);
        suite.project.spendgate("baseline refresh --live --only-stale --runs 2").assert_exit(0);
        suite.provider.take_bill();
        suite.free("gate --against main").assert_exit(exit);
    }
}

#[test]
fn a_run_that_looped_in_the_baseline_hides_no_longer_prompt() {
    let (suite, asked) = (reacting(&tests(1)), AtomicUsize::new(0));
    let suite = answered_by(suite, move |_| if asked.fetch_add(1, SeqCst) == 1 { 9000 } else { 400 });
    suite.project.spendgate("baseline refresh --live --runs 3").assert_exit(0);
    suite.project.spendgate("gate --live").assert_exit(0);
    let longer = suite.set(&told(tests(1), &"Mind the rules of the shop. ".repeat(300)));
    longer.project.spendgate("gate --live").assert_exit(1).assert_mentions("with the baseline's replies");
}

#[test]
fn an_outage_that_leaves_too_few_samples_is_inconclusive() {
    for (good_requests, exit) in [(1, 3), (3, 0)] {
        let (suite, asked) = (reacting(&tests(1)), AtomicUsize::new(0));
        let model = move |_: &_| Reply::text("word ".repeat(560 + asked.fetch_add(1, SeqCst)));
        let down = move |request: usize| (request > good_requests).then_some(Mishap::Status(503));
        let provider = Provider::with().model(model).mishap(down).start();
        let outcome = suite.project.upstream(&provider).judge("gate --live --runs 4");
        outcome.assert_exit(exit);
        assert_eq!(outcome.stdout.contains("too few to judge"), exit == 3, "{outcome}");
    }
}

#[test]
fn a_baseline_keeps_its_samples_while_its_prompt_stands() {
    let suite = reacting(&tests(2));
    let stored_samples = || {
        let outcome = suite.project.judge("gate --live --runs 1");
        let cases = items(&outcome.assert_exit(0).run().json["sampling"]["cases"]);
        Vec::from_iter(cases.iter().map(|case| items(&case["before"]).len()))
    };
    suite.project.spendgate("baseline refresh --live --runs 2").assert_exit(0);
    assert_eq!(stored_samples(), [3, 3]);

    let mut edited = tests(2);
    edited[1].system += "Sign as Sam.";
    suite.set(&edited).project.spendgate("baseline refresh --live").assert_exit(0);
    assert_eq!(stored_samples(), [4, 1]);
}
