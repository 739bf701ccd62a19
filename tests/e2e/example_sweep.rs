//! Chaos on `examples/suite`, with the installed wheel and npm package.

use std::collections::BTreeSet;

use spendgate_tests::{Outcome, items, text};

use crate::example_suite::Example;

const TOOL_FAULTS: &str = "chaos --only tool-timeout,tool-rate-limit,tool-malformed-json";

/// Each fault that fired, with its tool.
fn struck(outcome: &Outcome) -> BTreeSet<(&str, &str)> {
    let records = outcome.runs().into_iter().flat_map(|run| items(&run.json["ledger"]));
    records.filter_map(|it| Some((it["fault"].as_str()?, text(&it["model"])))).collect()
}

#[test]
#[ignore = "needs the wheel"]
fn faults_strike_the_python_tools_and_a_resent_refund_is_caught() {
    let example = Example::recorded("tests");
    let project = &example.project;
    let log =
        format!("print(os.environ['SPENDGATE_RUN_DIR'], file=open({:?}, 'a'))", project.path("refunds"));
    project.edit("clerk.py", "import json", "import json, os").edit(
        "clerk.py",
        "    refunds.append",
        &format!("    {log}\n    refunds.append"),
    );
    let most_refunds_in_a_run = || {
        let runs = project.read("refunds");
        project.write("refunds", "");
        runs.lines().map(|run| runs.lines().filter(|other| *other == run).count()).max()
    };

    let careful = example.free(TOOL_FAULTS);
    let struck = struck(careful.assert_exit(0));
    assert_eq!(struck.len(), 6, "{struck:?}");
    assert!(careful.runs().iter().all(|run| run.cases_with("status", "compared").len() == 1), "{careful}");
    // The undisturbed run of the whole suite refunds two orders.
    assert_eq!(
        project.read("refunds").lines().collect::<BTreeSet<_>>().len() + 1,
        project.read("refunds").lines().count()
    );
    most_refunds_in_a_run();

    project.edit("clerk.py", "{\"get_order\"}", "{\"get_order\", \"refund\"}");
    let careless = example.free("chaos --only tool-timeout --case test_damaged_order[A1]");
    let first = careless.assert_exit(1).stdout.lines().find(|line| line.starts_with("  fail ["));
    assert!(first.is_some_and(|it| it.contains("[double-effect]") && it.contains("refund(")), "{careless}");
    assert_eq!(most_refunds_in_a_run(), Some(2));
}

#[test]
#[ignore = "needs the wheel"]
fn the_gate_fails_each_change_that_makes_a_fault_dearer_and_names_its_call_site() {
    const CREATE: &str = "client.chat.completions.create(model=MODEL,";
    const CLERK: &str = "Look the order up";
    let example = Example::recorded("tests");
    let project = &example.project;
    example.free("baseline refresh --chaos").assert_exit(0);
    project.commit();
    example.free("gate --against main").assert_exit(0).assert_mentions("nothing was worse");

    let around_the_sdk = |second_model: &str| {
        let again = format!("client.chat.completions.create(**rest, model={second_model})");
        let first = "client.chat.completions.create(**rest, model=MODEL)";
        let ask = format!(
            "def ask(**rest):\n    try:\n        return {first}\n    except Exception:\n        return {again}\n"
        );
        vec![(CREATE, "ask(".to_owned()), ("def use(", format!("{ask}\n\ndef use("))]
    };
    let one_more = "client.with_options(max_retries=3).chat.completions.create(model=MODEL,";
    for (edits, site, what) in [
        (vec![(CREATE, one_more.to_owned())], CLERK, "gets 4 attempts"),
        (around_the_sdk("MODEL"), CLERK, "gets 6 attempts"),
        (around_the_sdk("'gpt-4o'"), CLERK, "attempts"),
        (vec![("{\"get_order\"}", "{\"get_order\", \"refund\"}".to_owned())], "tool refund", "2 attempts"),
    ] {
        project.git("reset --hard");
        edits.iter().for_each(|(old, new)| _ = project.edit("clerk.py", old, new));
        let gate = example.free("gate --against main --case test_damaged_order[A1]");
        let findings = items(&gate.assert_exit(1).run().json["findings"]);
        let worse = Vec::from_iter(findings.iter().filter(|it| it["check"] == "worse-under-faults"));
        assert!(worse.len() == 1 && text(&worse[0]["message"]).contains(site), "{gate}");
        gate.assert_mentions(what);
    }
}

#[test]
#[ignore = "needs the wheel"]
fn twice_the_tests_with_no_new_call_site_make_the_same_sweep() {
    let example = Example::recorded("tests");
    let cells =
        || items(&example.free("chaos --sweep --dry-run").assert_exit(0).run().json["chaos"]["left"]).len();
    let before = cells();
    for (name, old, new) in [
        ("answers", "?\"", "? Thanks.\""),
        ("server", "my parcel", "my box"),
        ("refunds", "\"A1\", \"B2\"", "\"C3\", \"D4\""),
    ] {
        let tests = example.project.read(&format!("tests/test_{name}.py"));
        example.project.write(&format!("tests/test_more_{name}.py"), tests.replace(old, new));
    }
    example.pay("baseline refresh --live --only-stale");
    example.provider.take_bill();
    assert!((100..300).contains(&before), "{before}");
    assert_eq!(cells(), before);
}

#[test]
#[ignore = "needs the npm package"]
fn faults_strike_the_tools_of_the_vitest_part() {
    let example = Example::recorded("web");
    let outcome = example.free(TOOL_FAULTS);
    let faults = ["tool-malformed-json", "tool-rate-limit", "tool-timeout"];
    assert_eq!(struck(outcome.assert_exit(0)), faults.map(|fault| (fault, "list_titles")).into());
}
