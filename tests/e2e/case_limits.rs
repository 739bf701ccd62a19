//! What the cases of a suite come to together, when they share a cached prompt or some of them are new.

use serde_json::json;
use spendgate_tests::{items, text};

use crate::shell_suite::{Suite, answering, quoted, test, tests};
use crate::support::assert_within;

/// Three cases that ask Claude under one long prompt.
fn sharing_a_prompt(opening: &str, is_marked: bool) -> String {
    let mut prompt =
        json!({ "type": "text", "text": format!("{opening}{}", "Answer from the ledger. ".repeat(800)) });
    if is_marked {
        prompt["cache_control"] = json!({ "type": "ephemeral" });
    }
    let ask = |(case, question): (&str, &str)| {
        let messages = json!([{ "role": "user", "content": question }]);
        let body = json!({ "model": "claude-sonnet-4-5", "max_tokens": 100, "system": [prompt], "messages": messages });
        format!(
            "post {} \"$ANTHROPIC_BASE_URL/v1/messages\" -H 'x-spendgate-case: {case}'\n",
            quoted(&body.to_string())
        )
    };
    [("one", "Where is my parcel?"), ("two", "Refund the lamp."), ("three", "Send an invoice.")]
        .map(ask)
        .concat()
}

#[test]
fn a_growth_limit_beside_an_absolute_one_changes_nothing_about_it() {
    let suite = Suite::served_by(answering().cache().start(), &[]);
    suite.run(&sharing_a_prompt("", false)).record();
    let together = suite.run(&sharing_a_prompt("", true)).true_bill().dollars();
    // The cases share the write, so each costs a third of the total.
    for (max, failing) in [(0.3 * together, vec!["one", "three", "two"]), (0.4 * together, vec![])] {
        for limit in [format!("{max:.6}"), format!("{{ growth = '50%', max = {max:.6} }}")] {
            let outcome = suite.rules(&format!("[cases.'*'.limits]\ncost_usd = {limit}")).free("gate");
            outcome.assert_exit(i32::from(!failing.is_empty()));
            assert_eq!(outcome.run().cases_with("verdict", "fail"), failing, "{outcome}");
        }
    }
}

#[test]
fn history_gives_the_cost_that_the_gate_gave_and_the_provider_billed() {
    let suite = Suite::served_by(answering().cache().start(), &[]);
    let recorded = suite.run(&sharing_a_prompt("", true)).record();
    assert!(recorded.cache_read_tokens > recorded.cache_write_tokens);
    suite.commit_as_main();
    let gated_cost = || {
        let outcome = suite.free("gate");
        let rows = items(&outcome.assert_exit(0).run().json["comparison"]);
        rows.iter().find(|row| row["metric"] == "cost_usd").unwrap()["now"].as_f64().unwrap()
    };
    let first = gated_cost();

    suite.run(&sharing_a_prompt(&"Be brief. ".repeat(300), true)).free("baseline refresh").assert_exit(0);
    suite.project.commit();
    let second = gated_cost();

    let outcome = suite.free("history");
    let revisions = items(&outcome.assert_exit(0).report()["history"][0]["revisions"]);
    let costs = Vec::from_iter(revisions.iter().map(|row| text(&row["cost_usd"]).parse::<f64>().unwrap()));
    assert_eq!(costs.len(), 2, "{outcome}");
    assert_within(0.1, costs[0], first);
    assert_within(0.1, costs[1], second);
    assert_within(1.0, costs[0], recorded.dollars());
    assert_within(10.0, costs[1], suite.true_bill().dollars());
}

#[test]
fn a_new_case_counts_in_an_absolute_limit_and_not_in_growth() {
    let mut tests = tests(4);
    let suite = Suite::new(&tests);
    suite.rules("[limits]\nrequests = 5").record();
    suite.commit_as_main();
    tests.push(test("test_ladder", "Do you lend ladders?"));
    suite.set(&tests).record_stale();
    let outcome = suite.free("gate --against main");
    let row = &outcome.assert_exit(0).run().json["comparison"][0];
    assert_eq!([&row["baseline"], &row["now"], &row["new_cases"]], [4.0, 5.0, 1.0]);

    tests.push(test("test_parking", "Where can I park a van?"));
    suite
        .set(&tests)
        .free("gate --against main")
        .assert_exit(1)
        .assert_mentions("at least 6 with the new cases");
    assert_eq!(suite.true_bill().requests, 6);
}
