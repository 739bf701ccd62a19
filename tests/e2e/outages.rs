//! A tool or a provider that is down makes a run cheap, which must neither pass nor become the baseline.

use spendgate_tests::{Agent, Mishap, Provider, text};

use crate::shell_suite::{Suite, Test, answering, test, tests};

const NO_KEY: &str = "Error: 401 Unauthorized, invalid API key";

fn with_lookups_giving(result: &str) -> Agent {
    let mut agent = Agent::chat();
    agent.tools.iter_mut().find(|tool| tool.name == "get_order").unwrap().result = result.into();
    agent
}

/// An agent that has what its tool found digested, unless the tool has no key.
fn digesting() -> Suite {
    let suite = Suite::served_by(Provider::start(), &[]);
    let digest = test("", &"Digest this page on tides. ".repeat(50)).bodies()[0].to_string();
    let agent = env!("CARGO_BIN_EXE_test-agent");
    suite.run(&format!("{agent} || exit 1\ngrep -q Unauthorized agent.json || ask '{digest}'"));
    suite
}

#[test]
fn a_tool_that_worked_and_now_fails_is_named_and_no_free_refresh_accepts_it() {
    let suite = digesting();
    suite.project.agent(&with_lookups_giving("The order was delivered."));
    suite.record();
    let before = suite.project.files("budgets");

    suite.project.agent(&with_lookups_giving(NO_KEY));
    let outcome = suite.free("gate");
    let run = outcome.assert_exit(3).assert_mentions("get_order worked").run();
    run.assert_finding("tool-failed", "inconclusive");
    assert_eq!(text(&run.json["next"]["command"]), "spendgate baseline refresh suite --live");
    suite.free("baseline refresh").assert_exit(3);
    suite.free("baseline refresh --live --only-stale").assert_exit(3);
    assert_eq!(suite.project.files("budgets"), before);

    suite.record();
    suite.free("gate").assert_exit(0);
}

#[test]
fn a_tool_that_gives_another_result_or_has_always_failed_is_not_named() {
    for (then, now) in [("The order was delivered.", "The order is on its way."), (NO_KEY, NO_KEY)] {
        let suite = digesting();
        suite.project.agent(&with_lookups_giving(then));
        suite.record();
        suite.project.agent(&with_lookups_giving(now));
        let outcome = suite.free("gate");
        assert!(!outcome.assert_exit(0).stdout.contains("tool-failed"), "{outcome}");
    }
}

/// Two cases that go on without their answers, behind a provider that is overloaded at one request.
fn overloaded_at(request: usize) -> (Suite, Vec<Test>) {
    let provider =
        answering().mishap(move |number| (number == request).then_some(Mishap::Status(503))).start();
    let (suite, tests) = (Suite::served_by(provider, &[]), tests(2));
    suite.run(&with_a_fallback(&tests));
    (suite, tests)
}

fn with_a_fallback(tests: &[Test]) -> String {
    String::from_iter(tests.iter().map(|test| format!("{} || echo Sorry.\n", test.by_header())))
}

#[test]
fn a_providers_error_does_not_replace_a_good_recording() {
    let (suite, mut tests) = overloaded_at(4);
    let recorded = suite.record();
    let outcome = suite.project.judge("baseline refresh --live");
    let run = outcome.assert_exit(3).run().assert_finding("provider-error", "inconclusive");
    assert_eq!(
        (run.cases_with("verdict", "inconclusive"), suite.provider.take_bill().requests),
        (vec!["test_1"], 1)
    );
    suite.free("gate").assert_exit(0).run().assert_billed(recorded);

    tests[1].system = tests[1].system.repeat(20);
    suite.run(&with_a_fallback(&tests)).free("gate").assert_exit(1);
}

#[test]
fn a_case_that_was_first_recorded_with_an_error_is_no_pass_until_it_is_asked_again() {
    let (suite, _) = overloaded_at(2);
    suite
        .project
        .judge("baseline refresh --live")
        .assert_exit(0)
        .run()
        .assert_finding("provider-error", "warn");
    assert_eq!(suite.provider.take_bill().requests, 1);
    suite.free("gate").assert_exit(3).run().assert_finding("provider-error", "inconclusive");
    assert_eq!(suite.record_stale().requests, 1);
    suite.free("gate").assert_exit(0).run().assert_billed(suite.true_bill());
}

#[test]
fn an_error_that_a_retry_gets_over_is_no_finding() {
    let (suite, tests) = overloaded_at(4);
    let insisting = |test: &Test| format!("{0} || {{ sleep 0.1; {0}; }}\n", test.by_header());
    suite.run(&String::from_iter(tests.iter().map(insisting))).record();
    let outcome = suite.project.spendgate("baseline refresh --live");
    assert!(!outcome.assert_exit(0).stdout.contains("provider-error"), "{outcome}");
    assert_eq!((suite.provider.log().len(), suite.provider.take_bill().requests), (3, 2));
    assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 2);
}
