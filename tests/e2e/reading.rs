//! `show`, `diff` and `history`: what is stored, read without a run.

use serde_json::Value;
use spendgate_tests::{Agent, Outcome, Project, Tool, items, text};

use crate::batch::prose;
use crate::manual::repository;
use crate::shell_suite::{Suite, test, tests};
use crate::support::{BASELINE, RECORDING, Recorded, assert_within, project, triple_prompt};

fn committed(project: &Project) -> &Project {
    project.git("init --initial-branch main");
    project.commit()
}

/// The tokens and dollars of the rows of blocks.
fn sums(shown: &Outcome) -> (u64, f64) {
    let rows = shown.stdout.lines().filter(|line| line.starts_with("  ") && !line.starts_with("   "));
    let figures = rows.map(|row| {
        let words = Vec::from_iter(row.split_whitespace().rev());
        (words[2].replace(',', "").parse::<u64>().unwrap(), words[0][1..].parse::<f64>().unwrap())
    });
    figures.fold((0, 0.0), |sum, row| (sum.0 + row.0, sum.1 + row.1))
}

#[test]
fn show_prints_each_block_once_with_figures_that_come_to_the_bill() {
    let Recorded { project, bill, agent, .. } =
        Recorded::new(Agent { task: "Refund A1\x1b[2J\n::error::x".into(), ..Agent::chat() });
    let shown = project.spendgate("show refund");
    shown
        .assert_exit(0)
        .assert_mentions("Call 3: gpt-4o")
        .assert_mentions("result of get_order")
        .assert_mentions("| ::error::x");
    assert!(shown.stdout.matches("| Refund A1").count() == 1 && !shown.stdout.contains('\x1b'), "{shown}");
    assert_eq!(sums(&shown).0, bill.total_tokens(), "{shown}");
    assert_within(2.0, sums(&shown).1, bill.dollars());

    let second = project.spendgate("show refund --call 2");
    assert!(
        agent.system.lines().all(|line| second.stdout.contains(line)) && !second.stdout.contains("Call 1"),
        "{second}"
    );
    project.spendgate("show refund --call 9").assert_exit(2).assert_mentions("from 1 to 3");
    project.spendgate("show refund --case x").assert_exit(2).assert_mentions("leave out --case");
    project.spendgate("show refnud").assert_exit(2).assert_mentions("`refund`");
    project
        .scenario("new", "")
        .spendgate("show new")
        .assert_exit(2)
        .assert_mentions("baseline refresh new --live");
}

#[test]
fn show_numbers_the_calls_within_a_case() {
    let Suite { project, .. } = Suite::recorded(&tests(3));
    let shown = project.spendgate("show suite --case test_2 --call 1");
    assert!(!shown.assert_exit(0).assert_mentions("item2").stdout.contains("item1"), "{shown}");
    project.spendgate("show suite --call 1").assert_exit(2).assert_mentions("--case 'test_0'");
    project.spendgate("show suite --case nothing").assert_exit(2).assert_mentions("test_0");
}

#[test]
fn diff_shows_prompts_tools_and_options() {
    let Recorded { project, mut agent, .. } = Recorded::new(Agent::chat());
    committed(&project).spendgate("diff main").assert_exit(0).assert_mentions("Nothing");
    agent.system += "\nNever mention the weather.";
    agent.tools[0].description = "Fetch an order.".into();
    agent.tools.push(Tool::new("track", "Track a parcel.", "id", "ok"));
    agent.model = "gpt-4o-mini".into();
    project.agent(&agent).spendgate("baseline refresh").assert_exit(0);
    let diff = project.spendgate("diff main refund");
    for line in [
        "+ Never mention the weather.",
        "- model = gpt-4o\n",
        "+ model = gpt-4o-mini",
        "\"Look up an order by its id.\"",
        "\"Fetch an order.\"",
        "tool definition: track, in 3 requests",
        "cost_usd",
    ] {
        diff.assert_exit(0).assert_mentions(line);
    }
    assert!(diff.stdout.lines().count() < 70, "{diff}");
}

#[test]
fn diff_shows_an_edit_of_a_shared_prompt_once() {
    let suite = Suite::recorded(&tests(12));
    committed(&suite.project);
    let mut edited = tests(12);
    edited.push(test("test_rakes", "Which rakes do you lend?"));
    edited.iter_mut().for_each(|test| test.system += "\nSay thank you.");
    suite.set(&edited).project.spendgate("baseline refresh --live").assert_exit(0);
    let diff = suite.project.spendgate("diff HEAD");
    diff.assert_exit(0)
        .assert_mentions("system prompt, in 12 requests")
        .assert_mentions("New cases: test_rakes");
    assert_eq!(diff.stdout.matches("Say thank you.").count(), 1, "{diff}");
}

fn revisions(outcome: &Outcome) -> &[Value] {
    items(&outcome.assert_exit(0).report()["history"][0]["revisions"])
}

#[test]
fn history_reads_both_formats_with_their_commits_and_notes() {
    let (project, stored) = (project(), repository().join("tests/stored/1/chat"));
    for (file, from) in
        [(BASELINE, "baseline.toml"), (RECORDING, "recording.jsonl"), ("agent.json", "agent.json")]
    {
        project.write(file, std::fs::read(stored.join(from)).unwrap());
    }
    let mut agent: Agent = serde_json::from_str(&project.read("agent.json")).unwrap();
    committed(project.scenario("refund", "")).write("README", "").commit();
    triple_prompt(&mut agent);
    let refreshed = project.agent(&agent).judge("baseline refresh --note <b>longer</b>");
    project.git("checkout -b change");
    project.commit().git("checkout main");
    project.git("merge --no-ff change --message Merge-the-policy");

    let outcome = project.judge("history --report h.html --report h.md");
    let [first, second] = revisions(&outcome) else { panic!("{outcome}") };
    let bill: Value = serde_json::from_slice(&std::fs::read(stored.join("bill.json")).unwrap()).unwrap();
    assert_eq!(
        first["total_tokens"],
        bill["input_tokens"].as_u64().unwrap() + bill["output_tokens"].as_u64().unwrap()
    );
    assert_eq!(second["total_tokens"], refreshed.run().metric("total_tokens"));
    assert_eq!(text(&second["commit"]), project.git("rev-parse HEAD").trim());
    outcome.assert_mentions("Merge-the-policy: <b>longer</b>");
    let page = project.read("h.html");
    assert!(page.matches("<circle").count() == 2 && !page.contains("<b>longer"), "{page}");
    assert!(project.read("h.md").contains(r"\<b\>longer"));
}

#[test]
fn history_follows_one_case() {
    let suite = Suite::recorded(&tests(3));
    committed(&suite.project);
    let mut edited = tests(3);
    edited[1].system += &prose("new", 2);
    suite.set(&edited).project.spendgate("baseline refresh").assert_exit(0);
    let project = suite.project.commit();
    for (flags, changes, cases) in [("", 2, 3), ("--case test_1", 2, 1), ("--case test_2", 1, 1)] {
        let outcome = project.judge(&format!("history suite {flags}"));
        assert!(
            revisions(&outcome).len() == changes && revisions(&outcome)[0]["cases"] == cases,
            "{outcome}"
        );
    }
    project.spendgate("history --case nothing").assert_exit(2).assert_mentions("--case");
}

#[test]
fn a_missing_past_gets_the_next_step() {
    let Recorded { project, .. } = Recorded::new(Agent::chat());
    project.spendgate("history").assert_exit(2).assert_mentions("commit budgets/");
    project.git("init --initial-branch main");
    project.git("commit --allow-empty --message start");
    project.spendgate("history").assert_exit(2).assert_mentions("commit budgets/");
    project.commit().spendgate("diff HEAD~1").assert_exit(2).assert_mentions("has no project");
    project.spendgate("diff HEAD refnud").assert_exit(2).assert_mentions("`refund`");

    let shallow = crate::support::project();
    shallow.git(&format!("clone --depth 1 file://{} .", project.path("").display()));
    shallow.spendgate("history").assert_exit(0).assert_mentions("git fetch --unshallow");
    shallow.spendgate("diff HEAD~1").assert_exit(2).assert_mentions("git fetch --unshallow");
}
