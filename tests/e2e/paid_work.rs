//! A refresh costs about what was quoted, and nothing makes a user pay twice for one reply.

use serde_json::json;
use spendgate_tests::{Agent, Mishap, Outcome, Provider, Reply, text, wait_until};

use crate::shell_suite::{Suite, Test, answering, quoted, rows, test, tests};
use crate::support::{Recorded, assert_within};

/// The arguments of the command that a report advises, and its price.
fn advice(outcome: &Outcome) -> (&str, f64) {
    let next = &outcome.run().json["next"];
    let price = text(&next["cost_usd"]).parse().unwrap_or_else(|_| panic!("no price is quoted\n{outcome}"));
    (text(&next["command"]).trim_start_matches("spendgate "), price)
}

#[test]
fn the_quote_counts_the_rest_of_a_stale_conversation() {
    let opening_with = |tool: &str| {
        let first = Reply::call(tool, json!({ "order_id": "A1" }));
        Provider::with().plan(Vec::from_iter([first].into_iter().chain(Reply::lookups(4)))).start()
    };
    let recorded = Recorded::from(opening_with("refund"), Agent::chat());
    let outcome = recorded.gate_after(|agent| {
        agent.tools.iter_mut().find(|tool| tool.name == "refund").unwrap().name = "pay_back".into();
    });
    let (command, price) = advice(outcome.assert_exit(3));

    let provider = opening_with("pay_back");
    recorded.project.upstream(&provider).spendgate(command).assert_exit(0);
    assert_eq!(provider.bill().requests, 6);
    assert_within(20.0, price, provider.bill().dollars());
}

#[test]
fn the_advised_refresh_is_not_stopped_by_its_own_default_cap() {
    let digests = |options: serde_json::Value| {
        let digest = |test| Test { system: "tide ".repeat(12_000), options: options.clone(), ..test };
        Vec::from_iter(tests(12).into_iter().map(digest))
    };
    let suite = Suite::new(&digests(json!({ "model": "gpt-4o-mini" })));
    let before = suite.record().dollars();
    let outcome = suite.set(&digests(json!({ "model": "gpt-5", "reasoning_effort": "medium" }))).free("gate");
    let (command, price) = advice(&outcome);

    suite.project.spendgate(command).assert_exit(0);
    let paid = suite.provider.take_bill();
    assert!(
        paid.dollars() > (5.0 * before).max(before + 0.15),
        "{paid:?} is under the cap of the old baseline"
    );
    assert_within(20.0, price, paid.dollars());
    suite.free("gate").assert_exit(0).run().assert_billed(paid);
}

#[test]
fn the_cases_that_passed_before_a_cap_or_beside_a_failure_are_kept() {
    for (command, last, kept) in
        [("baseline refresh --live --max-requests 2", ":", 2), ("baseline refresh --live", "false", 3)]
    {
        let mut broken = tests(4);
        broken[2].last = last;
        let suite = Suite::new(&broken);
        let outcome = suite.project.spendgate(command);
        assert_ne!(outcome.code, Some(0), "{outcome}");
        assert_eq!(suite.project.files("budgets/recordings").len(), kept, "{outcome}");

        suite.provider.take_bill();
        assert_eq!(suite.set(&tests(4)).record_stale().requests, 4 - kept as u64);
        assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 4);
    }
}

#[test]
fn the_runs_that_finished_before_an_outage_are_kept_where_there_are_no_cases() {
    let provider = answering().mishap(|request| (request > 2).then_some(Mishap::Status(503))).start();
    let suite = Suite::served_by(provider, &[]);
    suite.run(&format!("ask {}", quoted(&tests(1)[0].bodies()[0].to_string())));
    suite.project.spendgate("baseline refresh --live --runs 3");
    suite.provider.take_bill();
    suite.free("gate").assert_exit(0);
}

#[test]
fn a_run_that_fails_a_check_is_not_stored_for_having_met_an_expected_error() {
    let provider = answering().mishap(|request| (request == 4).then_some(Mishap::Status(503))).start();
    let suite = Suite::served_by(provider, &[]);
    let ask = |test: &Test| format!("ask {} || true\n", quoted(&test.bodies()[0].to_string()));
    suite.run(&String::from_iter(tests(2).iter().map(ask))).record();
    suite.rules("[checks]\nprovider-error = 'warn'\n[workflow]\ncalled = ['refund']");
    let stored = suite.project.files("budgets");
    suite.project.spendgate("baseline refresh --live").assert_exit(1).assert_mentions("provider-error");
    assert_eq!(suite.project.files("budgets"), stored);
}

#[test]
fn the_cases_that_passed_before_a_timeout_are_kept() {
    let mut hanging = tests(2);
    hanging[1].first = "sleep 600";
    let suite = Suite::new(&hanging);
    suite.rules("timeout = '8s'").project.spendgate("baseline refresh --live").assert_exit(4);
    assert_eq!(suite.provider.take_bill().requests, 1);
    assert_eq!(suite.set(&tests(2)).rules("").record_stale().requests, 1);
    assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 2);
}

/// Records the suite, changes it to `now`, and runs `meanwhile` while a refresh waits for the first reply that it pays for.
fn refresh_during_another(then: &[Test], now: &[Test], meanwhile: &str) -> Suite {
    let held = then.len() + 1;
    let provider = answering().mishap(move |number| (number == held).then_some(Mishap::Hold)).start();
    let suite = Suite::served_by(provider, then);
    suite.record();
    let slow = suite.set(now).project.spawn("baseline refresh --live --only-stale");
    wait_until("the first refresh pays", || !suite.provider.log().is_empty());
    suite.project.spendgate(meanwhile).assert_exit(0);
    suite.provider.release();
    slow.wait().assert_exit(0);
    suite.provider.take_bill();
    suite
}

#[test]
fn two_refreshes_at_once_each_keep_what_they_paid_for() {
    let now = [tests(3), vec![test("test_new", "Do you lend ladders?")]].concat();
    let suite = refresh_during_another(&now[..3], &now, "baseline refresh --live --case test_1");
    assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 4);
}

#[test]
fn a_refresh_that_another_has_overtaken_does_not_write_over_a_row_that_it_meant_to_move() {
    let questions =
        ["Write an essay on soil.", "When do you open?", "Which compost is best?", "Is parking free?"];
    let suite =
        refresh_during_another(&rows(&questions[1..]), &rows(&questions), "baseline refresh --live --case 3");
    assert_eq!(suite.record_stale().requests, 0);
    suite.free("gate").assert_exit(0).run().assert_billed(suite.true_bill());
    assert_eq!(suite.project.files("budgets/recordings").len(), 4);
}
