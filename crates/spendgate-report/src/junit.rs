//! JUnit XML: a suite for each scenario.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use spendgate_core::report::{CaseReport, Report, RunReport};
use spendgate_core::util::text::printable;
use spendgate_core::{Metric, Metrics, Verdict};

use crate::reading::{is_explored, no_fault_fired};

const PROPERTIES: [Metric; 4] = [Metric::Requests, Metric::Retries, Metric::TotalTokens, Metric::CostUsd];

pub(crate) fn render(report: &Report) -> String {
    let mut suites: BTreeMap<String, TestSuite> = BTreeMap::new();
    let mut add = |scenario: &str, mut case: TestCase| {
        let name = printable(scenario);
        case.set_classname(format!("spendgate.{name}"));
        suites.entry(name.clone()).or_insert_with(|| TestSuite::new(name)).add_test_case(case);
    };
    // Every run of a sweep is listed, so that a CI service can follow each one from night to night.
    let cases = report.sections();
    let explored = report.runs.iter().filter(|run| is_explored(run));
    for run in cases.iter().filter(|case| !is_explored(case)).chain(explored) {
        add(&run.name, test_case(run));
        if run.chaos.is_none() {
            run.cases.iter().for_each(|case| add(&run.name, of_case(case)));
        }
    }
    for skipped in &report.skipped {
        add(&skipped.name, TestCase::new(printable(&skipped.name), skip(&skipped.reason)));
    }
    if report.runs.is_empty() {
        let status = not_passed(Verdict::Inconclusive, "inconclusive: nothing was run");
        add("spendgate", TestCase::new("any scenario", status));
    }
    let mut junit = quick_junit::Report::new("spendgate");
    junit.add_test_suites(suites.into_values());
    let xml = junit.to_string().expect("writing to memory cannot fail");
    // XML forbids these two, and the writer lets them through.
    xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn test_case(run: &RunReport) -> TestCase {
    let mut case = TestCase::new(printable(&run.title()), status(run));
    case.set_time(Duration::try_from_secs_f64(run.seconds).unwrap_or_default());
    if !run.ledger.is_empty() {
        add_properties(&mut case, &run.metrics);
    }
    case
}

fn of_case(case: &CaseReport) -> TestCase {
    let status = match (case.verdict, case.findings.first()) {
        (Verdict::Pass, _) if case.metrics.is_none() => skip(&case.status.to_string()),
        (Verdict::Pass, _) | (_, None) => TestCaseStatus::success(),
        (verdict, Some(main)) => {
            let mut status = not_passed(verdict, &format!("{verdict} [{}] {}", main.check, main.message));
            // Some services show only the element's text.
            let lines = case
                .findings
                .iter()
                .flat_map(|it| [format!("[{}] {}", it.check, it.message), it.fix.clone()]);
            status.set_description(Vec::from_iter(lines.map(|line| printable(&line))).join("\n"));
            status
        }
    };
    let mut test = TestCase::new(printable(&case.name), status);
    case.metrics.iter().for_each(|metrics| add_properties(&mut test, metrics));
    test
}

fn add_properties(test: &mut TestCase, metrics: &Metrics) {
    for metric in PROPERTIES {
        let value = metrics.get(metric).map_or("unknown".into(), |value| value.to_string());
        test.add_property((metric.to_string(), value));
    }
}

fn status(run: &RunReport) -> TestCaseStatus {
    match run.verdict {
        Verdict::Pass if no_fault_fired(run) => skip("no fault fired"),
        _ if run.is_unjudged() && is_explored(run) => skip("not judged"),
        Verdict::Pass => TestCaseStatus::success(),
        verdict => {
            let why = run.main_finding().map(|main| format!(" [{}] {}", main.check, main.message));
            let mut status = not_passed(verdict, &format!("{verdict}{}", why.unwrap_or_default()));
            status.set_description(run.to_string());
            status
        }
    }
}

/// Returns the status of a run that did not pass. JUnit has no word for inconclusive, and viewers show a skipped
/// test as harmless, so it is an error.
fn not_passed(verdict: Verdict, message: &str) -> TestCaseStatus {
    let kind = if verdict == Verdict::Fail { NonSuccessKind::Failure } else { NonSuccessKind::Error };
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(verdict.to_string()).set_message(printable(message));
    status
}

fn skip(reason: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(printable(reason));
    status
}
