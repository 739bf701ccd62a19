//! Which runs a sweep makes, and how it reports them.

use spendgate_tests::{Agent, Outcome, Provider, Reply, Runtime, items, text};

use crate::shell_suite::{Suite, Test, test, tests};
use crate::support::Recorded;
use crate::zoo::exhibit;

fn profiles(outcome: &Outcome) -> Vec<&str> {
    outcome.runs().into_iter().map(|run| text(&run.json["chaos"]["profile"])).collect()
}

fn left(outcome: &Outcome) -> usize {
    outcome.runs().into_iter().map(|run| items(&run.json["chaos"]["left"]).len()).sum()
}

/// A suite whose tests each leave a line in the file `ran`.
fn suite(count: usize) -> Suite {
    let logged = |test| Test { last: "echo >> ran", ..test };
    let suite = Suite::recorded(&Vec::from_iter(tests(count).into_iter().map(logged)));
    suite.project.write("ran", "");
    suite
}

#[test]
fn a_quick_sweep_leads_with_the_worst_harm_on_one_screen() {
    let project = exhibit("swallows-errors", "parallel = true\n[limits]\nretries = 1");
    let quick = project.judge("chaos --quick --jobs 25");
    assert_eq!(quick.assert_exit(1).runs().len(), 25);
    let place =
        |check: &str| quick.stdout.find(&format!("fail [{check}]")).unwrap_or_else(|| panic!("{quick}"));
    assert!(place("wrong-success") < place("retry-storm") && quick.stdout.lines().count() <= 45, "{quick}");
    assert_eq!(quick.stderr.matches("found wrong-success").count(), 1, "it is printed when found\n{quick}");
}

#[test]
#[ignore = "needs Python"]
fn a_terminal_gets_a_progress_bar_and_a_log_gets_no_escape_codes() {
    const IN_A_TERMINAL: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    let project = exhibit("swallows-errors", "parallel = true").env("TERM", "xterm");
    let logged = project.spendgate("chaos --quick --jobs 25");
    assert!(!logged.assert_exit(1).stderr.contains(['\r', '\x1b']), "{logged}");

    let (python, binary) = (Runtime::python(), project.binary());
    let shown = project.execute(&[&python, "-c", IN_A_TERMINAL, &binary, "chaos", "--quick", "--jobs", "25"]);
    shown.assert_mentions("[#").assert_mentions("runs, about").assert_mentions("found wrong-success");
    let (_, after_the_bar) = shown.stdout.rsplit_once("runs, about").unwrap();
    assert!(after_the_bar.lines().next().unwrap().contains("\x1b[2K"), "the bar is cleared\n{shown}");
}

#[test]
fn a_long_sweeps_json_grows_with_its_runs_and_gives_the_same_totals() {
    let bytes_a_run = |calls: usize| {
        let recorded =
            Recorded::from(Provider::with().plan(Reply::lookups(calls - 1)).start(), Agent::chat());
        let project = &recorded.project;
        let sweep = project.judge("chaos --only truncated-reply --report s.json --report s.prom");
        project.spendgate("report s.json --report again.prom");
        let totals = |file: &str| {
            let text = project.read(file);
            let round = |(name, value): (&str, &str)| format!("{name} {:.4}", value.parse::<f64>().unwrap());
            Vec::from_iter(
                text.lines()
                    .filter(|it| !it.starts_with('#'))
                    .filter_map(|it| it.rsplit_once(' '))
                    .map(round),
            )
        };
        let (direct, stored) = (totals("s.prom"), totals("again.prom"));
        assert_eq!(direct.len(), stored.len());
        direct.iter().zip(&stored).for_each(|(direct, stored)| assert_eq!(direct, stored));
        let runs = sweep.runs();
        for run in runs.iter().filter(|run| run.json["chaos"]["explored"] == true) {
            let ledger = items(&run.json["ledger"]);
            let omitted =
                items(&run.json["ledger_omitted"]).iter().map(|it| it["attempts"].as_u64().unwrap());
            assert_eq!(run.json["metrics"]["requests"], ledger.len() as u64 + omitted.sum::<u64>());
            assert!(ledger.iter().any(|entry| entry["fault"] == "truncated-reply"), "{ledger:?}");
        }
        project.read("s.json").len() / runs.len()
    };
    let (short, long) = (bytes_a_run(10), bytes_a_run(30));
    assert!(long < short * 3 / 2, "{short} and {long} bytes a run");
}

#[test]
fn failures_that_only_come_together_are_one_cause() {
    let sweep = exhibit("no-turn-limit", "").judge("chaos --only repeat-tool-call");
    sweep.assert_exit(1).assert_mentions("With it: fail [amplification]");
    assert_eq!(sweep.stdout.lines().filter(|line| line.starts_with("  fail [")).count(), 1, "{sweep}");
}

#[test]
fn a_saved_profile_is_never_overwritten_by_one_with_other_faults() {
    const FIRST: &str = "chaos-profiles/found/refund-wrong-success.toml";
    let project = exhibit("swallows-errors", "parallel = true");
    project.judge("chaos --only auth-error").assert_exit(1).assert_mentions(FIRST);
    let saved = project.read(FIRST);
    project.judge("chaos --only auth-error").assert_exit(1);
    assert_eq!(project.files("chaos-profiles/found").len(), 1, "the same faults are saved once");

    project
        .judge("chaos --only context-overflow")
        .assert_exit(1)
        .assert_mentions("refund-wrong-success-2.toml");
    assert_eq!(project.read(FIRST), saved);
    assert!(project.read("chaos-profiles/found/refund-wrong-success-2.toml").contains("context-overflow"));
}

#[test]
fn one_cell_asks_for_a_wait_of_more_than_two_seconds() {
    let outcome = exhibit("ignores-retry-after", "parallel = true").judge("chaos --only rate-limit");
    let findings = outcome.assert_exit(1).runs().into_iter().flat_map(|run| items(&run.json["findings"]));
    assert_eq!(findings.filter(|it| it["allowed"].as_f64() > Some(2.0)).count(), 1, "{outcome}");
    assert!(profiles(&outcome).iter().all(|name| name.starts_with("rate-limit")));
}

#[test]
fn a_suite_is_struck_at_each_call_site_once_and_only_that_test_runs() {
    let (few, many) = (suite(3), suite(6));
    let [of_few, of_many] =
        [&few, &many].map(|suite| left(suite.free("chaos --sweep --dry-run").assert_exit(0)));
    assert!(of_few == of_many && of_few > 20, "{of_few} and {of_many}");
    assert_eq!(many.project.read("ran").lines().count(), 6, "a dry run is one run");

    many.project.write("ran", "");
    assert_eq!(many.free("chaos --only garbled-text").assert_exit(0).runs().len(), 2);
    // All of them undisturbed, one of them undisturbed, and then that one in each cell.
    assert_eq!(many.project.read("ran").lines().count(), 6 + 1 + 2);

    let other =
        Test { system: "Translate into Welsh, and add nothing.".into(), ..test("test_welsh", "Good day") };
    let two_sites = Suite::recorded(&[tests(3), vec![other]].concat());
    assert_eq!(two_sites.free("chaos --only garbled-text").runs().len(), 4);
}

#[test]
fn a_test_that_fails_though_every_call_was_answered_is_a_wrong_result() {
    let script = |second_try: &str| {
        let body = crate::shell_suite::quoted(&test("", "Is it in stock?").bodies()[0].to_string());
        let told = |outcome| format!(r#"'{{"case": "test_stock", "outcome": "{outcome}"}}'"#);
        let (passed, failed) = (told("passed"), told("failed"));
        format!("tell start {passed}\nif ask {body} || {second_try}; then tell end {passed}; else tell end {failed}; exit 1; fi").replace("AGAIN", &format!("ask {body}"))
    };
    let suite = Suite::new(&[]);
    suite.run(&script("false")).project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    suite.project.write("fault.toml", "[[fault]]\nkind = 'server-error'");
    for (second_try, is_wrong) in [("false", false), ("AGAIN", false), ("{ AGAIN; false; }", true)] {
        let outcome = suite.run(&script(second_try)).free("chaos --profile fault.toml");
        assert_eq!(outcome.assert_exit(is_wrong.into()).run().has_finding("wrong-result", "fail"), is_wrong);
        assert_eq!(outcome.run().json["completed"], second_try == "AGAIN");
    }
}

#[test]
fn a_sweep_that_is_out_of_time_or_interrupted_says_what_it_did_not_do() {
    // Only the undisturbed run and the first cell come to their end.
    let project = exhibit("none", "");
    let agent = env!("CARGO_BIN_EXE_zoo-agent");
    let script = format!(
        "echo >> runs; test $(wc -l < runs) -le 2 || {{ touch stuck; sleep 600; }}; exec {agent} none"
    );
    project.write("agent.sh", script).write("budgets/refund.toml", "command = ['sh', 'agent.sh']");

    let mut running = project.spawn("chaos --quick --report REPORT");
    running.wait_until("the second cell has begun", |_| project.path("stuck").exists());
    running.interrupt();
    let stopped = running.wait();
    stopped.assert_mentions("1 gave up").assert_mentions("1 not finished").assert_mentions("23 runs");
    assert!(stopped.code != Some(0) && stopped.runs()[1].json["chaos"]["unfinished"] == true, "{stopped}");

    let late = project.write("runs", "").judge("chaos --quick --max-time 1ms");
    assert_eq!(left(late.assert_exit(3).assert_mentions("--max-time")), 25);
}

#[test]
fn an_unknown_fault_or_a_known_finding_with_no_reason_is_refused() {
    let project = exhibit("none", "");
    project.spendgate("chaos --only rate-limt").assert_exit(2).assert_mentions("did you mean `rate-limit`");
    project.scenario("refund", "[[known]]\ncheck = 'hung'\nfault = 'timeout'\nwhy = ''");
    project.spendgate("chaos").assert_exit(2).assert_mentions("refund.toml").assert_mentions("`why`");
}
