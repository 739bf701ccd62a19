//! What follows from a replay's refusal or guess is neither spend nor an error, and excuses nothing else.

use serde_json::json;
use spendgate_tests::{Provider, Reply, items};

use crate::shell_suite::{Suite, Test, quoted, test, test_without_calls, tests};
use crate::support::assert_within;

#[test]
fn retries_after_a_refusal_are_not_billed() {
    let insisting = |tests: &[Test]| {
        let ask = |test: &Test| {
            format!("for try in 1 2 3; do ask {} && break; done\n", quoted(&test.bodies()[0].to_string()))
        };
        String::from_iter(tests.iter().map(ask)) + "true"
    };
    let (mut tests, suite) = (tests(20), Suite::new(&[]));
    suite.run(&insisting(&tests)).record();
    tests.extend(
        ["Invent a title for a pamphlet.", "Name a good bee plant."].map(|question| test("", question)),
    );

    let outcome = suite.run(&insisting(&tests)).free("gate");
    let run = outcome.assert_exit(3).run().assert_finding("stale-recording", "inconclusive");
    let bill = suite.true_bill();
    assert_eq!((bill.requests, run.metric("retries")), (22, 0));
    assert!(run.metric("requests") <= bill.requests && run.dollars() <= bill.dollars(), "{outcome}");
}

#[test]
fn a_test_that_anothers_refused_call_breaks_is_no_error() {
    // A call that fails leaves the connection broken, which the next test finds out and mends.
    let on_one_connection =
        |test: Test| Test { first: "! rm broken 2> /dev/null && touch broken", last: "rm broken", ..test };
    let mut tests = Vec::from_iter(tests(3).into_iter().map(on_one_connection));
    let suite = Suite::recorded(&tests);
    tests.insert(1, on_one_connection(test("test_gift", "Do you sell gift cards?")));

    let outcome = suite.set(&tests).free("gate");
    outcome.assert_exit(3).assert_mentions("spendgate had refused").assert_mentions("--only-stale");
    assert_eq!(outcome.run().cases_with("verdict", "inconclusive"), ["test_1"]);
    assert_eq!(suite.record_stale().requests, 1);
    suite.free("gate").assert_exit(0);
}

#[test]
fn a_new_test_does_not_excuse_anothers_crash() {
    let [old, parser] = [test("test_old", "Do you sell apples?"), test_without_calls("test_parser")];
    let suite = Suite::recorded(&[old.clone(), parser.clone()]);
    let before = suite.project.files("budgets");
    let new = test("test_new", "Translate the handbook into Dutch.");
    suite.set(&[old.clone(), new.clone(), parser.clone()]).free("gate").assert_exit(0);

    suite.set(&[old, new, Test { last: "exit 139", ..parser }]);
    suite.free("gate").assert_exit(3).run().assert_finding("unfinished-case", "inconclusive");
    suite.free("baseline refresh").assert_exit(3);
    assert_eq!(suite.project.files("budgets"), before);
}

#[test]
fn at_least_is_no_more_than_the_true_bill() {
    let provider = Provider::with()
        .model(|conversation| {
            Reply::text("Go north. ".repeat(if conversation.model == "gpt-5" { 700 } else { 1 }))
        })
        .start();
    let trip = |options| [Test { options, ..test("test_trip", "Plan a trip.") }];
    let suite = Suite::served_by(provider, &trip(json!({ "model": "gpt-5", "reasoning_effort": "medium" })));
    suite.record();

    let outcome = suite.set(&trip(json!({ "model": "gpt-4o-mini" }))).free("gate");
    let rows = items(&outcome.assert_exit(3).run().json["comparison"]);
    let cost = rows.iter().find(|row| row["metric"] == "cost_usd").unwrap();
    let floor = cost["now"].as_f64().unwrap();
    assert!(cost["at_least"] == true && 0.0 < floor && floor <= suite.true_bill().dollars(), "{outcome}");
}

#[test]
fn a_search_that_rests_on_a_stand_in_vector_is_no_pass() {
    // Only the provider's vectors have zeros, so with a stand-in the search finds another article.
    let service = |article: &str| {
        let index = json!({ "model": "text-embedding-3-small", "input": [article] }).to_string();
        let quoting =
            |article: &str| Test { system: article.into(), ..test("refund", "What about my refund?") };
        format!(
            "post {} \"$OPENAI_BASE_URL/embeddings\" -H 'x-spendgate-case: index' > vectors\n\
             if tr -d ' \\n' < vectors | grep -Eq '(,0(\\.0)?){{2}},'; then {}; else {}; fi",
            quoted(&index),
            quoting(article).by_header(),
            quoting(&"Parcels leave on Mondays. ".repeat(20)).by_header()
        )
    };
    let suite = Suite::new(&[]);
    let limits =
        "[cases.index.limits]\ntotal_tokens = 'off'\ncost_usd = 'off'\n[limits]\ntotal_tokens = 'off'";
    let before = suite.run(&service(&"Refunds take a week. ".repeat(20))).rules(limits).record();
    suite.free("gate").assert_exit(0);
    suite.commit_as_main();

    let outcome = suite.run(&service(&"Refunds take a week. ".repeat(100))).free("gate");
    outcome.assert_exit(3).assert_mentions("no recorded vector").assert_mentions("--only-stale");
    suite.record_stale();
    let outcome = suite.free("gate --against main");
    assert!(!outcome.assert_exit(1).run().cases_with("verdict", "pass").contains(&"refund"), "{outcome}");
    let truth = suite.true_bill().dollars();
    assert!(truth > 2.0 * before.dollars());
    assert_within(10.0, outcome.run().dollars(), truth);
}
