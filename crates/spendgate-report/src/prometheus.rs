//! A report as Prometheus text.

use spendgate_core::Verdict;
use spendgate_core::report::Report;
use spendgate_core::report::prometheus::{Bounded, Families, OTHER, Traffic};

use crate::reading;

const MAX_SCENARIOS: usize = 200;
const MAX_CASES: usize = 200;
const VERDICTS: [Verdict; 4] = [Verdict::Pass, Verdict::Inconclusive, Verdict::Error, Verdict::Fail];

pub(crate) fn render(report: &Report) -> String {
    let (families, scenarios) = (Families::default(), Bounded::to(MAX_SCENARIOS));
    add_runs(&families, &scenarios, report);
    add_comparisons(&families, &scenarios, report);
    add_cases(&families, &scenarios, report);
    let verdicts = families.gauge("spendgate_verdict", "1 for the report's verdict, else 0.", &["verdict"]);
    for verdict in VERDICTS {
        verdicts
            .with_label_values(&[verdict.to_string()])
            .set(f64::from(u8::from(verdict == report.verdict)));
    }
    families.text()
}

fn add_runs(families: &Families, scenarios: &Bounded, report: &Report) {
    let traffic = Traffic::new(families, &["scenario"]);
    let runs = families.counter("spendgate_runs_total", "Runs, by verdict.", &["scenario", "verdict"]);
    let findings =
        families.counter("spendgate_findings_total", "What checks saw.", &["scenario", "check", "severity"]);
    for run in &report.runs {
        let scenario = &scenarios.admit(&run.name);
        runs.with_label_values(&[scenario, &run.verdict.to_string()]).inc();
        for finding in &run.findings {
            let (check, severity) = (finding.check.to_string(), reading::severity(finding));
            findings.with_label_values(&[scenario, &check, &severity]).inc();
        }
        run.ledger.iter().for_each(|entry| traffic.add(&[scenario], entry));
        run.ledger_omitted
            .iter()
            .for_each(|omitted| traffic.add_sum(&[scenario], &omitted.sum, omitted.attempts));
    }
    for skipped in &report.skipped {
        runs.with_label_values(&[&scenarios.admit(&skipped.name), "skipped"]).inc();
    }
}

fn add_comparisons(families: &Families, scenarios: &Bounded, report: &Report) {
    let labels = ["scenario", "metric"];
    let now = families.gauge("spendgate_scenario_value", "A figure that limits are held to.", &labels);
    let baseline = families.gauge("spendgate_scenario_baseline", "That figure in the baseline.", &labels);
    for run in report.runs.iter().filter(|run| run.chaos.is_none()) {
        let scenario = scenarios.admit(&run.name);
        // Unlike counts, these figures cannot be pooled.
        for row in run.comparison.iter().filter(|row| row.agent.is_none() && scenario != OTHER) {
            for (family, value) in [(&now, row.now), (&baseline, row.baseline)] {
                if let Some(value) = value {
                    family.with_label_values(&[&scenario, &row.metric.to_string()]).set(value);
                }
            }
        }
    }
}

/// Adds the figures of cases. A series for every case of a large suite would swamp a server, so only those that
/// moved have one.
fn add_cases(families: &Families, scenarios: &Bounded, report: &Report) {
    let cases = families.counter(
        "spendgate_cases_total",
        "Cases, by status and verdict.",
        &["scenario", "status", "verdict"],
    );
    let labels = ["scenario", "case", "metric"];
    let now = families.gauge("spendgate_case_value", "A figure of a case that moved.", &labels);
    let baseline = families.gauge("spendgate_case_baseline", "That figure in the baseline.", &labels);
    let names = Bounded::to(MAX_CASES);
    for run in report.runs.iter().filter(|run| run.chaos.is_none()) {
        let scenario = scenarios.admit(&run.name);
        for case in &run.cases {
            cases.with_label_values(&[&scenario, &case.status.to_string(), &case.verdict.to_string()]).inc();
        }
        for case in run.moved_cases(MAX_CASES).0 {
            let name = names.admit(&case.name);
            if scenario == OTHER || name == OTHER {
                continue;
            }
            for row in &case.comparison {
                for (family, value) in [(&now, row.now), (&baseline, row.baseline)] {
                    if let Some(value) = value {
                        family.with_label_values(&[&scenario, &name, &row.metric.to_string()]).set(value);
                    }
                }
            }
        }
    }
}
