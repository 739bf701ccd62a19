//! Ordinary pull requests to `examples/suite`, with the installed wheel and npm package.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use serde_json::json;
use spendgate_tests::provider::Conversation;
use spendgate_tests::{Outcome, Project, Provider, Reply, Runtime, items, text};

use crate::manual::repository;
use crate::support::project;

const APP: &str = "helpdesk.py";
const TESTS: &str = "tests/test_answers.py";
const INVOICE: &str = "tests/test_answers.py::test_invoice";
const LADDER: &str =
    "def test_ladder(helpdesk):\n    assert helpdesk.answer('Do you lend ladders for a weekend?')\n";
const PAY: &str = "baseline refresh --live --only-stale";

fn model(conversation: &Conversation) -> Reply {
    let order = conversation.task().strip_prefix("Order ").and_then(|rest| rest.split(' ').next());
    match order.zip(["get_order", "refund"].get(conversation.turn())) {
        Some((order, tool)) => Reply::call(tool, json!({ "order_id": order })),
        None => Reply::text(format!("On {:.20}: yes.", conversation.task())),
    }
}

pub(crate) struct Example {
    pub(crate) project: Project,
    pub(crate) provider: Provider,
    scenario: &'static str,
}

impl Example {
    /// With one scenario recorded and committed, and keys only where a test gives them.
    pub(crate) fn recorded(scenario: &'static str) -> Self {
        let provider = Provider::with().model(model).start();
        let python = Runtime::python();
        let path =
            format!("{}:{}", Path::new(&python).parent().unwrap().display(), env::var("PATH").unwrap());
        let project = project().upstream(&provider).env("PATH", &path).env("OPENAI_API_KEY", "");
        // The example does not require this plugin, whose thread would keep its runs from being forked.
        let project = project.env("PYTEST_ADDOPTS", "-p no:rerunfailures");
        project
            .add_folder(&repository().join("examples/suite"))
            .write(".gitignore", "node_modules\n.pytest_cache");
        symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
        let example = Self { project, provider, scenario };
        example.pay("baseline refresh --live").run().assert_billed(example.provider.take_bill());
        example.project.git("init --initial-branch main");
        example.project.commit();
        example
    }

    fn with_scenario(self, scenario: &'static str) -> Self {
        Self { scenario, ..self }
    }

    #[track_caller]
    pub(crate) fn pay(&self, line: &str) -> Outcome {
        self.project.write("../key.env", "OPENAI_API_KEY=key-for-the-test-provider");
        self.project.write("spendgate.toml", "[defaults]\nenv_file = '../key.env'");
        let outcome = self.project.judge(&format!("{line} {}", self.scenario));
        fs::remove_file(self.project.path("../key.env")).unwrap();
        outcome.assert_exit(0);
        outcome
    }

    #[track_caller]
    pub(crate) fn free(&self, line: &str) -> Outcome {
        let outcome = self.project.judge(&format!("{line} {}", self.scenario));
        assert!(self.provider.log().is_empty(), "the provider was called\n{outcome}");
        outcome
    }

    /// Gates a pull request that makes these replacements, each in a file.
    #[track_caller]
    fn gate_after(&self, edits: &[(&str, &str, &str)]) -> Outcome {
        self.project.git("reset --hard");
        edits.iter().for_each(|(file, old, new)| _ = self.project.edit(file, old, new));
        self.free("gate --against main")
    }
}

#[track_caller]
fn assert_stopped<'a>(outcome: &'a Outcome, verdict: &str) -> Vec<&'a str> {
    let stopped = outcome.run().cases_with("verdict", verdict);
    assert!(outcome.code != Some(0) && stopped.iter().any(|name| outcome.stdout.contains(name)), "{outcome}");
    stopped
}

#[test]
#[ignore = "needs the wheel"]
fn harmless_changes_pass_with_no_key() {
    let example = Example::recorded("tests");
    let lines = example.project.files("budgets/baselines").into_values().map(|it| it.lines().count());
    assert!(lines.sum::<usize>() < 200);
    let with_ladder = format!("{LADDER}\n\ndef test_invoice");
    for (edit, compared) in [
        ((APP, "complete(", "chat("), 19),
        // A newer SDK names itself, and sends a default that the older one left out.
        ((APP, "OpenAI()", "OpenAI(default_headers={'user-agent': 'OpenAI/Python 99.0.0'})"), 19),
        ((APP, "model=model,", "stream=False, model=model,"), 19),
        (
            (
                "pytest.ini",
                "testpaths = tests",
                "testpaths = tests/test_server.py tests/test_refunds.py tests/test_answers.py",
            ),
            19,
        ),
        ((TESTS, "\"topic\", QUESTIONS", "\"topic\", sorted(QUESTIONS)"), 19),
        ((TESTS, "def test_invoice", &with_ladder), 19),
        ((TESTS, "def test_invoice", "def no_longer_invoice"), 18),
        ((TESTS, "def test_policy", "def test_a_policy_is_found"), 19),
    ] {
        let outcome = example.gate_after(&[edit]);
        assert_eq!(
            outcome.assert_exit(0).run().cases_with("status", "compared").len(),
            compared,
            "{outcome}"
        );
    }
}

#[test]
#[ignore = "needs the wheel"]
fn an_edit_to_one_prompt_pays_for_the_tests_of_its_call_site_alone() {
    const CLERK: [&str; 2] =
        ["tests/test_refunds.py::test_damaged_order[A1]", "tests/test_refunds.py::test_damaged_order[B2]"];
    let example = Example::recorded("tests");
    let outcome = example.gate_after(&[("clerk.py", "tell the customer", "tell the buyer")]);
    let mut changed = outcome.assert_only_prompt_changed().run().cases_with("verdict", "inconclusive");
    changed.sort_unstable();
    assert_eq!(changed, CLERK);

    for command in ["gate --live --only-stale --runs 1", PAY] {
        example.pay(command);
        assert!(example.provider.log().iter().all(|it| it.request_json().to_string().contains("the buyer")));
        assert_eq!(example.provider.take_bill().requests, 6, "{command}");
    }
    example.free("gate --against main").assert_exit(0);
}

#[test]
#[ignore = "needs the wheel"]
fn any_number_of_workers_gives_the_same_figures_and_one_test_runs_alone() {
    let example = Example::recorded("tests");
    let alone = example.free("gate --case test_invoice");
    assert_eq!(alone.assert_exit(0).run().cases_with("status", "compared"), [INVOICE]);
    let serial = example.free("gate");
    for workers in [1, 2, 4] {
        let command = format!("\"pytest\", \"-n{workers}\"");
        let outcome = example.gate_after(&[("budgets/tests.toml", "\"pytest\"", &command)]);
        assert_eq!(outcome.assert_exit(0).run().cases_with("status", "compared").len(), 19);
        assert_eq!(outcome.run().metric("total_tokens"), serial.run().metric("total_tokens"));
    }
    example.free("baseline refresh").assert_exit(0).assert_mentions("Nothing changed");

    let dies = "def test_invoice(helpdesk):\n    __import__('os')._exit(1)";
    let edits = [
        ("budgets/tests.toml", "\"pytest\"", "\"pytest\", \"-n2\""),
        (TESTS, "def test_invoice(helpdesk):", dies),
    ];
    assert_eq!(assert_stopped(&example.gate_after(&edits), "inconclusive"), [INVOICE]);
}

#[test]
#[ignore = "needs the wheel"]
fn costly_changes_are_stopped_and_name_their_tests() {
    let example = Example::recorded("tests");
    let shots = format!(
        "policies below.{}",
        " Customer: is the hose in stock? You: it is, and ships today.".repeat(3)
    );
    let few_shot = (APP, "policies below.", &*shots);
    assert_eq!(assert_stopped(&example.gate_after(&[few_shot]), "fail").len(), 15);
    assert_eq!(assert_stopped(&example.gate_after(&[(APP, "TOP_K = 2", "TOP_K = 5")]), "fail").len(), 15);
    let routed = (APP, "model=model,", "model='gpt-4o' if 'invoice?' in question else model,");
    assert_eq!(assert_stopped(&example.gate_after(&[routed]), "fail"), [INVOICE]);
    let step = (
        APP,
        "[wanted] =",
        "'invoice' in question and complete('Is this rude?', question, headers)\n        [wanted] =",
    );
    let outcome = example.gate_after(&[step]);
    assert_eq!(outcome.run().cases_with("verdict", "pass").len(), 18, "{outcome}");
    outcome.assert_exit(3).assert_mentions(INVOICE).assert_mentions("--live --only-stale");

    let policy = "Ladders: we lend one for a weekend to members who leave a deposit.\n\nPlants: a plant";
    let outcome = example.gate_after(&[("policies.txt", "Plants: a plant", policy)]);
    outcome.assert_exit(3).assert_mentions("what a search would find");

    let deleted = ("tests/test_server.py", "def test_over_http", "def over_http");
    assert_eq!(assert_stopped(&example.gate_after(&[few_shot, deleted]), "fail").len(), 12);
    let renamed = (TESTS, "def test_invoice", "def test_company_name");
    let outcome = example.gate_after(&[routed, renamed]);
    assert_eq!(assert_stopped(&outcome, "fail"), ["tests/test_answers.py::test_company_name"]);
}

#[test]
#[ignore = "needs the wheel"]
fn a_removed_step_whose_reply_no_prompt_quotes_is_accepted_with_no_key() {
    let example = Example::recorded("tests");
    let step = "complete(\"Name the topic of this question in one word.\", question, headers)";
    example.project.edit(APP, "\\nTopic: {topic}", "");
    example.pay(PAY);
    example.provider.take_bill();
    example.project.commit();

    example.gate_after(&[(APP, step, "'any'")]).assert_exit(3).assert_mentions("at no cost");
    example.free("baseline refresh").assert_exit(0);
    example.free("gate").assert_exit(0);
    example.free("gate --against main").assert_exit(0);
}

#[test]
#[ignore = "needs the wheel"]
fn two_branches_each_pay_for_their_own_test_and_merge() {
    let example = Example::recorded("tests");
    let project = &example.project;
    for (branch, item) in [("first", "ladder"), ("second", "wheelbarrow")] {
        project.git(&format!("switch --create {branch} main"));
        project.write(&format!("tests/test_{item}.py"), LADDER.replace("ladder", item));
        example.pay(PAY).assert_mentions("3 calls");
        assert!(example.provider.log().iter().all(|it| it.request_json().to_string().contains(item)));
        assert_eq!(example.provider.take_bill().requests, 3);
        assert_eq!(project.git("status --short --untracked-files=all").lines().count(), 3);
        project.commit();
    }
    project.git("merge --no-edit first");
    let outcome = example.free("gate --against main");
    assert_eq!(outcome.assert_exit(0).run().cases_with("status", "new").len(), 2);
}

#[test]
#[ignore = "needs the wheel"]
fn each_shared_fixture_is_a_case_however_often_it_is_set_up() {
    let fixture = |name: &str, topic: &str| {
        format!(
            "import helpdesk, pytest\n@pytest.fixture(scope='module')\n\
             def {name}(): return helpdesk.complete('Sum it up.', 'The handbook on {topic}. ' * 9, {{}})\n"
        )
    };
    let test = |topic: &str, fixture: &str| {
        format!(
            "import helpdesk\ndef test_it({fixture}): helpdesk.complete({fixture}, 'Is there a {topic}?', {{}})\n"
        )
    };
    let example = Example::recorded("web").with_scenario("tests");
    let project = &example.project;
    fs::remove_dir_all(project.path("tests")).unwrap();
    project.write("tests/conftest.py", fixture("common", "soil"));
    project
        .write("tests/test_a.py", test("rake", "common"))
        .write("tests/test_b.py", test("sieve", "common"));
    project.write("tests/test_c.py", fixture("own", "roses") + &test("trellis", "own"));
    example.pay("baseline refresh --live");
    example.provider.take_bill();
    project.commit();
    let spread = ("budgets/tests.toml", "\"pytest\"", "\"pytest\", \"-n2\", \"--dist=loadfile\"");
    assert_eq!(example.gate_after(&[spread]).assert_exit(0).run().metric("requests"), 5);

    let outcome =
        example.gate_after(&[("tests/conftest.py", "* 9", "* 15"), ("tests/test_c.py", "test_it", "gone")]);
    assert_eq!(assert_stopped(&outcome, "fail"), ["(fixture tests::common)"]);
    let step = fixture("extra", "pests") + "def test_it(extra, ";
    let outcome = example.gate_after(&[("tests/test_a.py", "def test_it(", &step)]);
    assert_eq!(assert_stopped(&outcome, "inconclusive"), ["tests/test_a.py::test_it"]);

    project
        .write("tests/test_d.py", fixture("own", "ponds") + &test("pump", "own") + "def test_too(own): pass");
    project.write("tests/test_e.py", test("kneeler", "common"));
    example.gate_after(&[]).assert_exit(0);
    example.pay(PAY);
    assert_eq!(example.provider.take_bill().requests, 3);
    assert_eq!(project.git("diff --name-only"), "");
}

#[test]
#[ignore = "needs the wheel"]
fn a_test_that_is_skipped_keeps_its_files_and_one_that_fails_loses_no_paid_work() {
    let example = Example::recorded("tests");
    example.gate_after(&[(TESTS, "def test_invoice", "@pytest.mark.skip\ndef test_invoice")]).assert_exit(0);
    example.project.edit("pytest.ini", "testpaths", "addopts = -k 'not over_http'\ntestpaths");
    example.free("baseline refresh").assert_exit(0).assert_mentions("Nothing changed");

    let rows = "import spendgate\ndef test_rows(helpdesk):\n    with spendgate.case('ladder'):\n        \
                return helpdesk.answer('Do you lend ladders?') and None\n    assert False\ndef test_invoice";
    example.gate_after(&[(TESTS, "def test_invoice", rows)]).assert_exit(0);
    // It runs before the new row is refused, so that the refusal cannot be why it fails.
    example.project.write("tests/test_addition.py", "def test_sum(): assert 1 + 1 == 3");
    example.free("gate").assert_exit(4).assert_mentions("test_addition.py::test_sum failed");
    example.project.write("../key.env", "OPENAI_API_KEY=key-for-the-test-provider");
    example.project.spendgate(&format!("{PAY} tests")).assert_exit(4).assert_mentions("1 case stored");
    assert_eq!(example.provider.take_bill().requests, 3, "only the new row is paid for");
}

#[test]
#[ignore = "needs the wheel"]
fn thirty_rows_in_flight_each_have_a_budget() {
    let example = Example::recorded("evaluation");
    let added =
        ("evaluate.py", "\n\n\ndef score", "\nROWS['ladder'] = 'Do you lend ladders?'\n\n\ndef score");
    assert_eq!(example.gate_after(&[added]).assert_exit(0).run().cases_with("status", "new"), ["ladder"]);
    let dropped = ("evaluate.py", "ROWS['ladder']", "del ROWS['return-pot']\nROWS['ladder']");
    let outcome = example.gate_after(&[added, dropped]);
    assert_eq!(outcome.assert_exit(0).run().cases_with("status", "removed"), ["return-pot"]);
    let routed = (APP, "model=model,", "model='gpt-4o' if 'rose to Norway' in question else model,");
    assert_eq!(assert_stopped(&example.gate_after(&[routed]), "fail"), ["abroad-rose"]);
    assert_eq!(
        example.free("gate --case return-*").assert_exit(0).run().cases_with("status", "compared").len(),
        6
    );
}

#[test]
#[ignore = "needs the npm package"]
fn each_vitest_test_has_a_budget() {
    const FILE: &str = "web/title.test.js";
    let example = Example::recorded("web");
    let ladder = "test('new', () => title('Do you lend ladders?'));\ndescribe(";
    let outcome = example.gate_after(&[(FILE, "describe(", ladder), (FILE, "of a request", "of a wish")]);
    assert_eq!(outcome.assert_exit(0).run().cases_with("status", "new"), ["web/title.test.js > new"]);
    example.pay(PAY);
    assert_eq!(example.provider.take_bill().requests, 1);
    // The renamed test called its tool before it was recognised.
    example.project.write("spendgate.toml", "[defaults]\nreplay_tools = true");
    assert_eq!(example.free("gate").assert_exit(0).run().metric("tool_calls"), 3);

    let longer = format!("twice?{}", " I have written to you before.".repeat(5));
    let outcome = example.gate_after(&[(FILE, "twice?", &longer)]);
    assert_eq!(assert_stopped(&outcome, "fail"), ["web/title.test.js > title > of a complaint"]);
    example.free("gate --case request").assert_exit(0);
    assert_eq!(assert_stopped(&example.gate_after(&[(FILE, ".not.toBe", ".toBe")]), "error").len(), 2);

    example.project.git("clean --force budgets");
    let row = "import { withCase } from 'spendgate';\n\
               test('rows', () => withCase('größe', () => title('Which size of pot?')));\ndescribe(";
    let set_up = "import { beforeAll, test } from 'vitest';\nimport { title } from './title.js';\n\
beforeAll(() => title('Is the shop open?'));\ntest('later', () => {});";
    example.project.write("web/later.test.js", set_up);
    assert_eq!(
        example.gate_after(&[(FILE, "describe(", row)]).assert_exit(0).run().cases_with("status", "new"),
        ["(fixture web/later.test.js)", "größe"]
    );
}

#[test]
#[ignore = "needs the wheel and the npm package"]
fn outside_a_run_the_plugins_do_nothing() {
    let Example { project, provider, .. } = Example::recorded("web");
    let project = project.env("OPENAI_API_KEY", "key-for-the-test-provider");
    project.execute(&["pytest"]).assert_exit(0).assert_mentions("17 passed");
    project.execute(&["python3", "evaluate.py"]).assert_exit(0).assert_mentions("30 of 30");
    project.execute(&["sh", "-c", "node_modules/.bin/vitest run"]).assert_exit(0);
    assert!(provider.log().iter().all(|it| it.request.headers.get("x-spendgate-case").is_none()));
}

#[test]
#[ignore = "needs the wheel"]
fn the_example_has_nothing_to_save_and_one_edited_prompt_is_the_only_cause() {
    let example = Example::recorded("tests");
    let advice = example.free("advise");
    println!("{}", advice.assert_exit(0).assert_mentions("nothing to save").stdout);

    let outcome = example.gate_after(&[(APP, "TOP_K = 2", "TOP_K = 5")]);
    println!("{}", outcome.assert_exit(1).stdout);
    let [cause] = items(&outcome.run().json["causes"]) else { panic!("{outcome}") };
    assert!(text(&cause["site"]).contains("You answer the customers"), "{outcome}");
}

#[test]
#[ignore = "needs the wheel"]
fn a_mistyped_case_is_named_though_pytest_fails_when_it_selects_nothing() {
    let gate = Example::recorded("tests").project.spendgate("gate tests --case damaged_order");
    gate.assert_exit(2).assert_mentions("no case fits");
}
