//! Gates and refreshes of suites. `play.rs` explains how a suite is written.

use super::outcome;
use super::play::Project;
use crate::cost::Metric;
use crate::judge::Changes;
use crate::ledger::Source::{Live, Replay};
use crate::report::{CaseStatus, Comparison, RunReport};

/// Three tests of 150 tokens each.
const FRUIT: &str = "a: apples, b: pears, c: plums";
const TABLE: &str = "t[0]: apples, t[1]: pears, t[2]: plums";

fn row(report: &RunReport, metric: Metric) -> &Comparison {
    report.comparison.iter().find(|row| row.metric == metric).unwrap()
}

/// Each case, with `<` before the name that it had, `+` if it is new and `-` if it is removed.
fn pairs(report: &RunReport) -> String {
    let cases = report.cases.iter().map(|case| match (case.status, &case.renamed_from) {
        (CaseStatus::New, _) => format!("+{}", case.name),
        (CaseStatus::Removed, _) => format!("-{}", case.name),
        (_, Some(former)) => format!("{}<{former}", case.name),
        _ => case.name.clone(),
    });
    Vec::from_iter(cases).join(" ")
}

#[test]
fn a_case_is_paired_by_its_requests_before_its_name() {
    for (stored, now, expected) in [
        (FRUIT, FRUIT, "a b c"),
        (FRUIT, "c: plums, a: apples, b: pears", "a b c"),
        (FRUIT, "a: apples, b: pears, z: plums", "a b z<c"),
        (FRUIT, "a: apples, b: pears, z: plums +long", "a b z<c"),
        (FRUIT, "a: pears, b: apples, c: plums", "a<b b<a c"),
        (FRUIT, "a: apples, b: pears, c: figs", "a b c"),
        (FRUIT, "a: apples, b: pears, z: figs", "a b -c +z"),
        (FRUIT, "a: apples, b: pears, c: plums, z: plums", "a b c +z"),
        (FRUIT, "a: apples, b: pears, c: +skipped, z: plums", "a b -c +z"),
        (TABLE, "t[0]: figs, t[1]: apples, t[2]: pears, t[3]: plums", "+t[0] t[1]<t[0] t[2]<t[1] t[3]<t[2]"),
        (TABLE, "t[0]: pears, t[1]: plums", "t[0]<t[1] -t[0] t[1]<t[2]"),
        ("a: hello apples, b: hello pears", "y: hello pears, z: hello apples", "y<b z<a"),
    ] {
        assert_eq!(pairs(&Project::recorded(stored, "").gate(now)), expected, "{now}");
    }
}

#[test]
fn growth_over_a_baseline_that_lacks_an_answer_is_not_known() {
    let mut project = Project::recorded("a: apples, b: pears +down", "");
    project.branch();
    project.refresh("a: apples, b: pears", Live);
    assert_eq!(outcome(&project.gate("a: apples, b: pears")), "inconclusive unknown-figure");
    assert_eq!(outcome(&project.gate("a: apples +long, b: pears")), "fail over-limit");
}

#[test]
fn each_way_for_a_case_to_end_has_one_verdict() {
    for (now, expected) in [
        ("a: apples, b: pears, c: plums, quiet:", "pass"),
        ("a: apples, b: pears, c: +skipped", "pass"),
        ("a: apples, b: +skipped, c: +skipped", "inconclusive collapsed"),
        ("a: apples, b: pears +fails, c: plums", "error command-failed"),
        ("a: apples, b: pears, c: plums, quiet: +fails", "error command-failed"),
        ("a: apples, b: pears +dies, c: plums", "inconclusive unfinished-case"),
        ("a: apples, b: pears, c:", "inconclusive stale-recording"),
        ("a: apples, b: pears, c: plums, quiet: figs", "fail over-limit"),
        ("new: figs, a: apples, b: pears, c: plums", "pass"),
        // A refusal may be why a test failed before it asked, but not why one failed with all its replies.
        ("new: figs, a: +fails, b: pears, c: plums", "inconclusive unfinished-case"),
        ("new: figs, a: apples +fails, b: pears, c: plums", "error command-failed"),
        ("quiet: +fails, new: figs, a: apples, b: pears, c: plums", "error command-failed"),
        ("new: figs, a: apples, b: pears, c: plums, quiet: +dies", "inconclusive unfinished-case"),
    ] {
        let report = Project::recorded(&format!("{FRUIT}, quiet:"), "").gate(now);
        assert_eq!(outcome(&report), expected, "{now}\n{report}");
    }
}

#[test]
fn a_stale_case_counts_only_what_it_is_sure_to_spend() {
    let project = Project::recorded(
        "a: apples",
        "limits = { requests = 'off', total_tokens = 'off', cost_usd = 'off' }",
    );
    for now in ["a: apples figs", "a: apples figs +retries", "a: apples figs dates"] {
        let report = project.gate(now);
        assert_eq!(outcome(&report), "inconclusive stale-recording", "{now}");
        // The first turn has 150 tokens, and the second's input has 250.
        for (metric, floor) in [(Metric::Requests, 2.0), (Metric::TotalTokens, 400.0)] {
            let row = row(&report, metric);
            assert_eq!((row.now, row.at_least), (Some(floor), true), "{now}: {metric}");
        }
    }
    for (limit, expected) in [(399, "fail over-limit"), (400, "inconclusive stale-recording")] {
        let limits = format!(
            "limits = {{ requests = 'off', total_tokens = {{ growth = '900%', max = {limit} }}, cost_usd = 'off' }}"
        );
        assert_eq!(
            outcome(&Project::recorded("a: apples", &limits).gate("a: apples figs +retries")),
            expected
        );
    }
}

#[test]
fn a_growth_limit_and_an_absolute_one_each_hold_by_themselves() {
    // The case grows from 150 tokens to 450, and the total from 450 to 750.
    for (of_total, of_case, expected) in [
        ("'off'", "'+200%'", "pass"),
        ("'off'", "'+199%'", "fail over-limit"),
        ("'off'", "450", "pass"),
        ("'off'", "449", "fail over-limit"),
        ("'off'", "{ growth = '900%', max = 449 }", "fail over-limit"),
        ("'off'", "{ growth = '199%', max = 9000 }", "fail over-limit"),
        ("750", "'off'", "pass"),
        ("749", "'off'", "fail over-limit"),
        ("{ growth = '900%', max = 749 }", "'off'", "fail over-limit"),
        ("{ growth = '60%', max = 9000 }", "'off'", "fail over-limit"),
    ] {
        let scenario = format!(
            "limits = {{ total_tokens = {of_total}, cost_usd = 'off' }}\n\
             cases.a.limits.total_tokens = {of_case}\nchecks.changed-prompt = 'warn'"
        );
        let report = Project::recorded(FRUIT, &scenario).gate("a: apples +long, b: pears, c: plums");
        assert_eq!(outcome(&report), expected, "{scenario}");
    }
}

#[test]
fn an_unrecorded_case_needs_room_under_an_absolute_limit() {
    // Its first prompt has 100 tokens, and the dearest stored case has 150.
    for (scenario, expected) in [
        ("", "pass"),
        ("limits.total_tokens = 600", "pass"),
        ("limits.total_tokens = 599", "inconclusive unknown-figure"),
        ("limits.total_tokens = 549", "fail over-limit"),
        ("cases.new.limits.total_tokens = 99", "fail over-limit"),
        ("checks.new-case = 'fail'", "fail new-case"),
    ] {
        let report = Project::recorded(FRUIT, scenario).gate(&format!("{FRUIT}, new: figs"));
        assert_eq!(outcome(&report), expected, "{scenario}");
    }
}

#[test]
fn a_case_that_a_branch_has_recorded_counts_in_the_total_and_not_in_its_growth() {
    let with_new = format!("{FRUIT}, new: figs +long");
    for (now, scenario, expected) in [
        (&*with_new, "", "pass"),
        (&with_new, "limits.total_tokens = 900", "pass"),
        (&with_new, "limits.total_tokens = 899", "fail over-limit"),
        ("a: apples, b: pears, new: figs +long", "", "inconclusive stale-recording"),
    ] {
        let mut project = Project::recorded(FRUIT, scenario);
        project.branch();
        project.refresh(now, Live);
        let report = project.gate(now);
        assert_eq!(outcome(&report), expected, "{now} with {scenario}");
        assert_eq!(row(&report, Metric::TotalTokens).new_cases, Some(450.0));
    }
}

#[test]
fn the_next_command_is_the_cheapest_that_settles_the_verdict() {
    const ACCEPT: &str = "spendgate baseline refresh s";
    const RECORD: &str = "spendgate baseline refresh s --live --only-stale";
    for (now, scenario, expected) in [
        (FRUIT, "", None),
        ("a: apples +long, b: pears, c: plums", "", Some((ACCEPT, None))),
        ("a: apples +long, b: pears, c: plums", "limits.total_tokens = 500", None),
        ("a: apples, b: pears, c:", "", Some((ACCEPT, None))),
        ("a: apples", "", Some((ACCEPT, None))),
        ("a: apples, b: +skipped, c: +skipped", "", None),
        ("a: apples figs, b: pears, c: plums", "", Some((RECORD, Some(0.3)))),
        ("a: apples figs +retries, b: pears, c: plums", "", Some((RECORD, Some(0.3)))),
        ("a: apples figs, b: pears +long, c: plums", "", Some((RECORD, Some(0.75)))),
        ("a: apples, b: pears, c: plums, new: figs", "", Some((RECORD, Some(0.15)))),
        ("a: apples, b: pears +fails, c: plums", "", None),
    ] {
        let next = Project::recorded(FRUIT, scenario).gate(now).next;
        let next = next.as_ref().map(|next| (&*next.command, next.cost_usd.map(|cost| cost.dollars())));
        assert_eq!(next, expected, "{now}");
    }
}

/// The files that are written, in their order, and then those that are removed, each with a `-`.
fn written(changes: &Changes) -> String {
    let name =
        |name: &str| name.split_once(" [").map_or(name.to_owned(), |(name, _)| format!("{name}(aside)"));
    let stored = changes.stored.iter().map(|files| name(files.summary.name()));
    Vec::from_iter(stored.chain(changes.removed.iter().map(|case| format!("-{}", name(case))))).join(" ")
}

#[test]
fn a_refresh_stores_each_case_that_passed_and_removes_only_what_is_gone() {
    for (now, source, expected) in [
        (FRUIT, Replay, ""),
        (FRUIT, Live, "a b c"),
        ("a: apples +long, b: pears, c: plums", Replay, "a"),
        ("a: apples +long, b: pears +long +fails, c: plums", Replay, "a"),
        ("a: apples, b: pears +fails, c: plums", Live, "a c"),
        ("a: apples, b: pears +down, c: plums", Live, "a c"),
        ("a: apples, b: pears +dies, c: plums", Live, "a"),
        ("a: apples, b: pears, c: plums, new: figs", Replay, ""),
        ("a: apples figs, b: pears +long, c: plums", Replay, "b"),
        ("a: apples, b: pears", Replay, "-c"),
        ("a: apples, b: pears, c:", Replay, "-c"),
        ("a: apples, b: pears, c: +skipped", Replay, ""),
        ("a: apples, b: pears +dies", Replay, ""),
        ("a: apples, b: pears, z: plums", Replay, "z -c"),
        ("a: apples, b: pears, z: plums +fails", Replay, ""),
    ] {
        assert_eq!(written(&Project::recorded(FRUIT, "").refresh(now, source)), expected, "{now}");
    }
}

#[test]
fn a_test_that_skips_itself_halfway_keeps_the_replies_that_it_did_not_get_to() {
    let [whole, halfway] =
        ["dates figs", "dates +skipped"].map(|last| format!("{FRUIT}, y: limes, z: {last}"));
    let mut project = Project::recorded(&whole, "");
    let report = project.gate(&halfway);
    assert_eq!((outcome(&report), pairs(&report)), ("pass".into(), "a b c y -z".into()));
    assert_eq!(written(&project.refresh(&halfway, Replay)), "");
    assert_eq!(written(&project.refresh(&halfway, Live)), "a b c y");
    assert_eq!(outcome(&project.gate(&whole)), "pass");
    // One that skips itself only at its end is judged.
    assert_eq!(outcome(&project.gate(&format!("{whole} +long +skipped"))), "fail over-limit");
}

#[test]
fn no_row_is_written_over_before_it_has_moved() {
    for (now, source, expected) in [
        ("t[0]: figs, t[1]: apples, t[2]: pears, t[3]: plums", Live, "t[3] t[2] t[1] t[0]"),
        ("t[0]: figs, t[1]: apples, t[2]: pears, t[3]: plums", Replay, "t[3] t[2] t[1] -t[0]"),
        ("t[0]: pears, t[1]: plums", Replay, "t[0] t[1] -t[2]"),
        ("t[0]: figs, t[1]: apples, t[2]: pears, t[3]: +skipped", Replay, "t[2](aside) t[2] t[1] -t[0]"),
        (
            "t[0]: figs, t[1]: apples +fails, t[2]: pears, t[3]: plums",
            Live,
            "t[3] t[2] t[0](aside) t[0] -t[1]",
        ),
    ] {
        let mut project = Project::recorded(TABLE, "");
        assert_eq!(written(&project.refresh(now, source)), expected, "{now}");
    }
}

#[test]
fn a_row_that_was_set_aside_is_found_again_at_no_cost() {
    let mut project = Project::recorded(TABLE, "");
    project.refresh("t[0]: figs, t[1]: apples, t[2]: pears, t[3]: +skipped", Live);
    let whole_table = "t[0]: figs, t[1]: apples, t[2]: pears, t[3]: plums";
    let report = project.gate(whole_table);
    assert_eq!((outcome(&report), report.metrics.requests, report.next), ("pass".into(), 4, None));
    assert_eq!(written(&project.refresh(whole_table, Replay)), "t[3] -t[2](aside)");
}

#[test]
fn rows_that_were_set_aside_are_not_missed() {
    let mut project = Project::recorded(TABLE, "");
    project.refresh("t[0]: figs, t[1]: dates, t[2]: limes, t[3]: +skipped", Live);
    assert_eq!(project.stored.cases.len(), 6);
    assert_eq!(project.gate("t[0]: figs, t[1]: dates").verdict, crate::Verdict::Pass);
    assert_eq!(project.gate("t[0]: figs").verdict, crate::Verdict::Inconclusive);
}

#[test]
fn the_tests_that_make_no_call_are_listed_while_they_exist() {
    for (now, expected) in [
        ("a: apples, quiet:, still:", vec!["quiet", "still"]),
        ("a: apples, quiet: +skipped", vec!["quiet"]),
        ("a: apples, quiet: +fails, still: +fails", vec!["quiet"]),
        ("a: apples, quiet: figs", vec![]),
        ("a: apples", vec![]),
    ] {
        let mut project = Project::recorded("a: apples, quiet:", "");
        project.refresh(now, Live);
        assert_eq!(Vec::from_iter(&project.stored.without_calls), expected, "{now}");
    }
}
