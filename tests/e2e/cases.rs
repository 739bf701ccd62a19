//! Each case of a suite has a budget of its own. `example_suite.rs` has the real plugins.

use serde_json::json;
use spendgate::Verdict;
use spendgate_tests::http::Request;
use spendgate_tests::{Provider, Reply, items};

use crate::mcp::{Shop, Transport};
use crate::pair::{AS_USUAL, CHAT, Client, MESSAGES, Pair, Serve, assert_only_prompt_changed};
use crate::shell_suite::{Suite, Test, quoted, test, tests};

const PAY: &str = "baseline refresh --live --only-stale";

fn grown(test: &Test) -> Test {
    Test { system: test.system.repeat(2), ..test.clone() }
}

#[test]
fn one_dearer_case_fails_by_name_in_every_report_though_the_total_holds() {
    let mut tests = tests(12);
    let suite = Suite::recorded(&tests);
    assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 12);

    tests[7] = grown(&tests[7]);
    let outcome = suite.set(&tests).free("gate --report a.md --report a.html --report a.xml --report a.prom");
    let run = outcome.assert_exit(1).assert_mentions("11 within 2% of the baseline").run();
    assert_eq!(run.cases_with("verdict", "fail"), ["test_7"]);
    assert!(items(&run.json["comparison"]).iter().all(|row| row["standing"] == "within"), "{outcome}");
    assert!(!outcome.stdout.contains("test_6") && !suite.project.read("a.md").contains("_6"), "{outcome}");
    for report in ["a.md", "a.html", "a.xml", "a.prom"] {
        assert!(suite.project.read(report).contains("test_7"), "{report}");
    }

    suite
        .rules("[cases.test_7.limits]\ntotal_tokens = '+100%'\ncost_usd = 'off'")
        .free("gate")
        .assert_only_prompt_changed();
    let outcome = suite.rules("[cases.'test_1*'.limits]\nrequests = 0").free("gate");
    assert_eq!(outcome.run().cases_with("verdict", "fail"), ["test_1", "test_10", "test_11", "test_7"]);
}

#[test]
fn a_refresh_with_no_key_rewrites_only_the_cases_that_changed() {
    let mut tests = tests(4);
    tests[2].questions.push("And in green?".into());
    let suite = Suite::recorded(&tests);
    let before = suite.project.files("budgets");
    suite.free("baseline refresh").assert_exit(0).assert_mentions("Nothing changed");

    tests[1] = grown(&tests[1]);
    tests[2].questions.pop();
    suite.set(&tests[..3]).free("baseline refresh").assert_exit(0);
    let after = suite.project.files("budgets");
    let kept = Vec::from_iter(before.iter().filter(|(path, text)| after.get(*path) == Some(text)));
    assert_eq!((kept.len(), after.len()), (4, 8), "the scenario, its marker, and a pair for each case");
    assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 3);
}

#[test]
fn a_new_case_warns_and_is_all_that_is_paid_for() {
    let mut tests = tests(4);
    let suite = Suite::recorded(&tests);
    tests.push(test("test_new", "Do you sell ladders?"));
    let outcome = suite.set(&tests).free("gate");
    outcome.assert_exit(0).assert_mentions("--live --only-stale").run().assert_finding("new-case", "warn");

    let before = suite.project.files("budgets");
    suite.project.spendgate("gate --live --only-stale").assert_exit(0);
    assert_eq!((suite.provider.take_bill().requests, &suite.project.files("budgets")), (1, &before));
    suite.project.spendgate(PAY).assert_exit(0).assert_mentions("1 case stored");
    assert_eq!(suite.provider.log()[0].request_json(), tests[4].bodies()[0]);
    assert_eq!(suite.provider.take_bill().requests, 1);
    assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 5);
}

#[test]
fn a_conversation_goes_live_at_its_first_unrecorded_step() {
    let mut tests = tests(3);
    let suite = Suite::recorded(&tests);
    tests[1].questions.push("And in green?".into());
    let outcome = suite.set(&tests).free("gate");
    outcome.assert_mentions("--live --only-stale").assert_mentions("for about $");
    assert_eq!(outcome.run().cases_with("verdict", "pass"), ["test_0", "test_2"]);
    suite.project.spendgate(PAY).assert_exit(0);
    assert_eq!(suite.provider.log()[0].request_json(), tests[1].bodies()[1]);
    assert_eq!(suite.provider.take_bill().requests, 1);
    assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 4);
}

#[test]
fn growth_cannot_hide_behind_another_name_or_the_pull_requests_own_baseline() {
    let mut tests = tests(4);
    let suite = Suite::recorded(&tests);
    suite.project.git("init --initial-branch main");
    suite.project.commit();
    tests[0].name = "test_renamed".into();
    assert_eq!(
        suite.set(&tests).free("gate").assert_exit(0).run().cases_with("renamed_from", "test_0").len(),
        1
    );

    tests[0] = grown(&tests[0]);
    assert_eq!(
        suite.set(&tests).free("gate").assert_exit(1).run().cases_with("verdict", "fail"),
        ["test_renamed"]
    );
    suite.free("baseline refresh").assert_exit(0);
    suite.free("gate").assert_exit(0);
    let outcome =
        suite.rules("[cases.'*'.limits]\ntotal_tokens = 'off'\ncost_usd = 'off'").free("gate --against main");
    assert_eq!(outcome.assert_exit(1).run().cases_with("verdict", "fail"), ["test_renamed"]);
}

#[test]
fn a_far_dearer_case_in_the_place_of_a_removed_one_must_be_recorded() {
    let mut tests = tests(4);
    let suite = Suite::recorded(&tests);
    tests[0] = test("test_other", "Do you lend ladders?");
    suite.set(&tests).free("gate").assert_exit(0);
    tests[0] = test("test_other", &"Read the whole handbook first. ".repeat(90));
    suite
        .set(&tests)
        .free("gate")
        .assert_exit(3)
        .assert_mentions("test_other may be the removed test_0")
        .assert_mentions("--only-stale");
}

#[test]
fn most_of_a_suite_cannot_vanish_unless_it_is_left_out() {
    let tests = tests(4);
    let suite = Suite::recorded(&tests);
    assert_eq!(
        suite.free("gate --case test_0").assert_exit(0).run().cases_with("status", "not-run").len(),
        3
    );
    let before = suite.project.files("budgets");
    suite.project.spendgate("baseline refresh --live --case TEST_0").assert_exit(0);
    assert_eq!(suite.provider.take_bill().requests, 1);
    assert!(suite.project.files("budgets").keys().eq(before.keys()));
    for command in ["gate", "baseline refresh", "chaos"] {
        suite.free(&format!("{command} --case test_9")).assert_exit(2).assert_mentions("test_9");
    }
    assert_eq!(
        suite.set(&tests[..3]).free("gate").assert_exit(0).run().cases_with("status", "removed"),
        ["test_3"]
    );
    suite.set(&tests[..1]).free("gate").assert_exit(3).run().assert_finding("collapsed", "inconclusive");
}

#[test]
fn a_failed_test_is_an_error_and_a_dead_worker_removes_nothing() {
    let mut tests = tests(4);
    let suite = Suite::recorded(&tests);
    let before = suite.project.files("budgets");
    tests[2].last = "false";
    assert_eq!(
        suite.set(&tests).free("gate").assert_exit(4).run().cases_with("verdict", "error"),
        ["test_2"]
    );

    tests[2].last = "kill -9 $$";
    let outcome = suite.set(&tests).free("gate");
    assert_eq!(outcome.assert_exit(3).run().cases_with("verdict", "inconclusive"), ["test_2", "test_3"]);
    suite.free("baseline refresh").assert_exit(3);
    assert_eq!(suite.project.files("budgets"), before);
}

#[test]
fn a_name_is_any_text_and_stays_text() {
    let names = ["../../out", "Refund", "refund", "<script>x</script> | `@all`\n::error::\u{1b}[2J", "退款"];
    let tests =
        Vec::from_iter(tests(5).into_iter().zip(names).map(|(it, name)| Test { name: name.into(), ..it }));
    let suite = Suite::recorded(&tests);
    assert_eq!(suite.project.files("budgets/baselines/suite").len(), 5);
    assert_eq!(suite.project.files("").len(), 13);

    let outcome =
        suite.set(&Vec::from_iter(tests.iter().map(grown))).free("gate --report a.md --report a.html");
    let mut sorted = names;
    sorted.sort_unstable();
    assert_eq!(outcome.assert_exit(1).run().cases_with("verdict", "fail"), sorted);
    assert!(!outcome.stdout.contains('\u{1b}') && !outcome.stdout.contains("\n::error"), "{outcome}");
    assert!(!suite.project.read("a.html").contains("<script>"));
    let comment = suite.project.read("a.md");
    let is_markup = |event| matches!(event, pulldown_cmark::Event::InlineHtml(it) if it.contains("script"));
    assert!(!pulldown_cmark::Parser::new(&comment).any(is_markup), "{comment}");
}

#[test]
fn the_header_names_a_case_and_does_not_reach_the_provider() {
    let rows = |tests: &[Test]| {
        let ask = |it: &Test| {
            format!("ask {} -H 'X-Spendgate-Case: {}' &\n", quoted(&it.bodies()[0].to_string()), it.name)
        };
        String::from_iter(tests.iter().map(ask)) + "wait"
    };
    let (mut tests, suite) = (tests(3), Suite::new(&[]));
    suite.run(&rows(&tests)).project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(suite.provider.log().iter().all(|it| it.request.headers.get("x-spendgate-case").is_none()));
    assert_eq!(suite.provider.take_bill().requests, 3);
    tests[1] = grown(&tests[1]);
    assert_eq!(
        suite.run(&rows(&tests)).free("gate").assert_exit(1).run().cases_with("verdict", "fail"),
        ["test_1"]
    );
}

#[test]
fn a_run_with_no_cases_is_stored_and_judged_whole() {
    let ask = |it: &Test| format!("ask {}\n", quoted(&it.bodies()[0].to_string()));
    let (tests, suite) = (tests(3), Suite::new(&[]));
    suite
        .run(&(ask(&tests[0]) + &ask(&tests[1])))
        .project
        .spendgate("baseline refresh --live")
        .assert_exit(0);
    assert_eq!((suite.provider.take_bill().requests, suite.project.files("budgets").len()), (2, 3));
    let outcome = suite.run(&String::from_iter(tests.iter().map(ask))).free("gate");
    assert!(outcome.code != Some(0) && items(&outcome.run().json["cases"]).is_empty(), "{outcome}");
    suite.project.spendgate(PAY).assert_exit(0);
    assert_eq!(suite.provider.take_bill().requests, 1);
    suite.set(&tests).free("gate").assert_exit(0);
}

#[test]
fn a_fault_strikes_within_a_case() {
    let suite = Suite::recorded(&tests(3));
    suite.project.write("down.toml", "expect = 'complete'\n[[fault]]\nkind = 'server-error'\ncall = 1");
    let outcome = suite.free("chaos --profile down.toml --case test_1");
    let run = outcome.assert_exit(1).run().assert_finding("incomplete", "fail");
    assert_eq!(run.cases_with("verdict", "fail"), ["test_1"]);
}

#[test]
fn the_plugins_routes_are_guarded_as_the_proxys_are() {
    let suite = Suite::new(&[]);
    let (_server, address) = suite.project.serve();
    let status = |request: Request| request.send(&address).unwrap().status;
    for path in ["/spendgate/start", "/workers/1/spendgate/start"] {
        let start = || Request::post(path, json!({ "case": "a" }).to_string());
        assert_eq!(status(start()), 200);
        assert_eq!(status(start().header("origin", "https://shop.test")), 403);
        assert_eq!(status(start().header("host", "shop.test")), 403);
        assert_eq!(status(Request::post(path, "[")), 400);
    }
}

#[tokio::test]
async fn a_session_names_its_cases() {
    let evaluate = |times: usize| {
        async move |client: Client| {
            for (name, question) in
                [("short", "Where is my parcel?".into()), ("long", "Is it sold? ".repeat(times))]
            {
                let body =
                    json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": question }] });
                client.of_case(name).ask(CHAT, body).await?;
            }
            Ok(())
        }
    };
    let pair = Pair::record(AS_USUAL, evaluate(20)).await;
    pair.gate(evaluate(20)).await.assert_pass();
    let report = pair.gate(evaluate(40)).await;
    let verdicts = Vec::from_iter(report.runs[0].cases.iter().map(|case| (&*case.name, case.verdict)));
    assert_eq!(verdicts, [("long", Verdict::Fail), ("short", Verdict::Pass)]);
}

#[tokio::test]
async fn the_case_that_wrote_the_cache_for_all_weighs_no_more_than_the_others() {
    let serve: Serve = |_, request, reply| {
        let is_first = request["messages"][0]["content"] == "a";
        let part = if is_first { "cache_creation_input_tokens" } else { "cache_read_input_tokens" };
        reply["usage"][part] = std::mem::replace(&mut reply["usage"]["input_tokens"], 5.into());
    };
    let worded = async |client: Client, cases: &str, opening: fn(&str) -> String| {
        for name in cases.split(' ') {
            let prompt = opening(name) + &"Be kind. ".repeat(9000);
            let system =
                json!([{ "type": "text", "text": prompt, "cache_control": { "type": "ephemeral" } }]);
            let messages = json!([{ "role": "user", "content": name }]);
            let body = json!({ "model": "claude-sonnet-5", "system": system, "messages": messages });
            client.of_case(name).ask(MESSAGES, body).await?;
        }
        Ok(())
    };
    let agent = async |client: Client, cases: &str| worded(client, cases, |_| String::new()).await;
    let pair = Pair::record(serve, async |client| agent(client, "a b c d").await).await;
    pair.gate(async |client| agent(client, "b c d").await).await.assert_pass();
    assert_eq!(pair.gate(async |client| agent(client, "a").await).await.verdict, Verdict::Inconclusive);

    // After an edit, one write still serves them all.
    let recorded = pair.gate(async |client| agent(client, "a b c d").await).await.runs[0].metrics.cost_usd;
    let pair = pair.with_rules(&format!("[limits]\ncost_usd = {}", recorded.unwrap().dollars() * 1.1));
    assert_only_prompt_changed(
        &pair.gate(async |client| worded(client, "a b c d", |_| "Hello. ".into()).await).await,
    );
    let report = pair.gate(async |client| worded(client, "a b c d", |name| format!("{name}. ")).await).await;
    assert_eq!(report.verdict, Verdict::Fail, "{report}");
}

#[test]
fn replies_that_a_refused_new_case_kept_the_command_from_are_not_dropped() {
    let ask = |case: &str, question: &str| {
        let body = quoted(&test("", question).bodies()[0].to_string());
        format!("ask {body} -H 'x-spendgate-case: {case}' || exit 1\n")
    };
    let [first, second, other] = ["Is it red?", "Will it rust in the rain?", "Where do I park?"];
    let suite = Suite::new(&[]);
    suite.run(&(ask("one", first) + &ask("one", second) + &ask("two", other)));
    suite.project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    let before = suite.project.files("budgets");

    let new = ask("new", "Translate the handbook into Dutch.");
    for script in [
        ask("two", other) + &ask("one", first) + &new + &ask("one", second),
        ask("one", first) + &ask("one", second) + &new + &ask("two", other),
    ] {
        suite.run(&script).free("gate").assert_exit(3).assert_mentions("--live --only-stale");
        suite.free("baseline refresh").assert_exit(3);
        assert_eq!(suite.project.files("budgets"), before);
    }
    suite.project.spendgate(PAY).assert_exit(0).assert_mentions("not in its growth: new");
    suite.provider.take_bill();
    assert_eq!(suite.free("gate").assert_exit(0).run().metric("requests"), 4);
}

#[test]
fn a_conversation_that_the_provider_holds_is_recorded_from_its_start() {
    const TURN: &str = r#"
id=$(post '{"model":"gpt-4o","input":"'"$question"'","previous_response_id":'"${id:-null}"'}' \
    "$OPENAI_BASE_URL/responses" -H 'x-spendgate-case: held' | grep -o '"resp_[^"]*"') || exit 1
"#;
    let turns = |count| String::from_iter((0..count).map(|n| format!("question='Where is A{n}?'{TURN}")));
    let suite = Suite::new(&[]);
    suite.run(&turns(2)).project.spendgate("baseline refresh --live").assert_exit(0);
    suite.run(&turns(3));
    // This one has forgotten the recorded conversation.
    let provider = Provider::with().plan([Reply::text("It is on its way.")]).start();
    let project = suite.project.upstream(&provider);
    project.spendgate(PAY).assert_exit(0);
    assert_eq!((provider.log().len(), provider.bill().requests), (3, 3));
    provider.stop();
    assert_eq!(project.judge("gate").assert_exit(0).run().metric("requests"), 3);
}

#[test]
fn a_cases_mcp_calls_are_its_own_and_are_replayed() {
    let shop = Shop::new(Transport::Stdio, "agent");
    let tell = |event| format!("curl -s --json '{{\"case\": \"'$1'\"}}' $SPENDGATE_URL/spendgate/{event}");
    let test = format!("{} && {} agent && {}", tell("start"), env!("CARGO_BIN_EXE_test-shop"), tell("end"));
    shop.project.write("test.sh", test).write(
        "budgets/refund.toml",
        "command = ['sh', '-c', 'sh test.sh a && { mv refunds first-refunds; sh test.sh b; }']",
    );
    assert_eq!(shop.record().refunds(), 0);
    assert_eq!(shop.project.read("first-refunds").lines().count(), 1);
    let outcome = shop.server_is("gone").project.judge("gate");
    let run = outcome.assert_exit(0).run();
    assert_eq!((run.metric("tool_calls"), shop.refunds()), (4, 0));
    assert_eq!(run.json["cases"][2]["metrics"]["tool_calls"], 2, "{outcome}");
}
