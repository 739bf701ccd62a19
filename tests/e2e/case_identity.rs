//! A case is known by its requests, so no rename, move or inserted row hides a rise or gives it another's reply.

use serde_json::json;
use spendgate_tests::{items, text};

use crate::shell_suite::{Suite, Test, answer, rows, test, test_without_calls, tests};

const QUESTIONS: [&str; 3] = [
    "When do you open on Sundays?",
    "Which compost suits tomatoes?",
    "Can a hose come back without its box?",
];

/// Runs the tests by their headers, and keeps each reply in a file that is named by the test's position.
fn keeping_replies(tests: &[Test]) -> String {
    let ask = |(position, test): (usize, &Test)| format!("{} > reply-{position}\n", test.by_header());
    String::from_iter(tests.iter().enumerate().map(ask)) + "true"
}

#[track_caller]
fn assert_each_got_its_own_reply(suite: &Suite, tests: &[Test]) {
    for (position, test) in tests.iter().enumerate() {
        let reply = suite.project.read(&format!("reply-{position}"));
        assert!(reply.contains(&answer(&test.questions[0], 0)), "{} got {reply}", test.name);
    }
}

#[test]
fn an_inserted_row_is_paid_for_and_the_rows_below_it_keep_their_replies() {
    let suite = Suite::new(&[]);
    suite.run(&keeping_replies(&rows(&QUESTIONS))).record();
    let table = rows(&[&["Write a long essay on soil."], &QUESTIONS[..]].concat());
    let outcome = suite.run(&keeping_replies(&table)).free("gate");
    assert_eq!(outcome.assert_exit(0).run().cases_with("status", "new"), ["test_row[0]"]);
    assert_eq!(suite.project.read("reply-0"), "");

    assert_eq!(suite.record_stale().requests, 1);
    let outcome = suite.free("gate");
    assert_each_got_its_own_reply(&suite, &table);
    outcome.assert_exit(0).run().assert_billed(suite.true_bill());
}

#[test]
fn a_row_that_shares_a_few_words_with_a_removed_one_does_not_get_its_reply() {
    let grid = ["spade", "rake", "shed"].into_iter().flat_map(|item| {
        [format!("Where is my parcel with the {item}?"), format!("Please refund the {item}.")]
    });
    let mut tests = Vec::from_iter(grid.map(|question| test(&question, &question)));
    let suite = Suite::new(&[]);
    suite.run(&keeping_replies(&tests)).record();

    let complaint = "Fetch your manager, so I can complain about the shed.";
    tests[5] = test(complaint, complaint);
    let outcome = suite.run(&keeping_replies(&tests)).free("gate");
    assert_eq!(outcome.run().cases_with("status", "new"), [complaint], "{outcome}");
    assert_eq!(suite.project.read("reply-5"), "");

    assert_eq!(suite.record_stale().requests, 1);
    suite.free("gate").assert_exit(0);
    assert_each_got_its_own_reply(&suite, &tests);
}

#[test]
fn recording_a_dearer_test_under_a_new_name_does_not_get_it_past_the_base_branch() {
    let mut tests = tests(4);
    let suite = Suite::new(&tests);
    let before = suite.record();
    suite.commit_as_main();
    tests[3] = test("test_write_up", &"Read these notes first. ".repeat(400));
    suite.set(&tests).free("gate --against main").assert_exit(3);

    assert_eq!(suite.record_stale().requests, 1);
    suite.free("gate").assert_exit(0);
    let outcome = suite.free("gate --against main");
    outcome.assert_exit(3).assert_mentions("test_write_up may be the removed test_3");
    let now = suite.true_bill();
    assert!(now.nanodollars > 3 * before.nanodollars);
    outcome.run().assert_billed(now);
}

#[test]
fn a_test_that_gains_a_call_has_risen_from_nothing() {
    let asking = test("test_answer", "Do you sell apples?");
    let suite = Suite::recorded(&[asking.clone(), test_without_calls("test_route")]);
    assert_eq!(suite.project.read("budgets/baselines/suite/no-calls.jsonl"), "\"test_route\"\n");
    suite.commit_as_main();

    let outcome = suite.set(&[asking, test("test_route", "Which desk handles this?")]).free("gate");
    assert_eq!(outcome.assert_exit(1).run().cases_with("verdict", "fail"), ["test_route"]);
    assert_eq!(suite.record_stale().requests, 1);
    assert!(!suite.project.path("budgets/baselines/suite/no-calls.jsonl").exists());
    suite.free("gate").assert_exit(0);
    assert_eq!(
        suite.free("gate --against main").assert_exit(1).run().cases_with("verdict", "fail"),
        ["test_route"]
    );
}

/// Gates the suite, and returns the processor time that this took, which the shell's `times` prints last.
fn seconds_to_gate(suite: &Suite) -> f64 {
    let outcome = suite.project.execute(&[
        "sh",
        "-c",
        r#""$0" gate --report gate.json && times"#,
        &suite.project.binary(),
    ]);
    let seconds = |time: &str| {
        let (minutes, seconds) = time.trim_end_matches('s').split_once('m').unwrap();
        60.0 * minutes.parse::<f64>().unwrap() + seconds.parse::<f64>().unwrap()
    };
    outcome.assert_exit(0).stdout.lines().last().unwrap().split(' ').map(seconds).sum()
}

#[test]
fn a_moved_file_of_many_alike_tests_is_recognised_in_about_the_usual_time() {
    let suite = Suite::new(&[]);
    suite.project.write("body.json", test("", "Take the next ticket.").bodies()[0].to_string());
    let place_in = |folder: &str| {
        let request = |row| {
            let case =
                format!("{folder}/support/test_desk.py::TestTheQueue::test_answers_politely[row-{row}]");
            format!(r#"--json @body.json "$OPENAI_BASE_URL/chat/completions" -H 'x-spendgate-case: {case}'"#)
        };
        suite.run(&format!(
            "curl --silent {} > /dev/null",
            Vec::from_iter((0..300).map(request)).join(" --next ")
        ))
    };
    assert_eq!(place_in("tests").record().requests, 300);
    let unchanged = seconds_to_gate(&suite);
    let moved = seconds_to_gate(place_in("tests/unit"));
    assert!(moved < 4.0 * unchanged, "{moved} s against {unchanged} s");

    let report: serde_json::Value = serde_json::from_str(&suite.project.read("gate.json")).unwrap();
    let cases = items(&report["runs"][0]["cases"]);
    assert_eq!((cases.len(), suite.provider.bill().requests), (300, 0));
    for case in cases {
        assert_eq!(case["renamed_from"], json!(text(&case["name"]).replace("tests/unit", "tests")));
    }
}
