//! Judges a run that has cases: each by itself, and then their total.

mod changes;
mod members;
mod sharing;
mod store;
mod total;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::changes::{listed, notes_on_cases};
use self::members::{Member, members};
pub use self::store::{CaseChanges, Payment};
use super::check::Scope;
use super::measured::Measured;
use super::{Judge, severity, verdict};
use crate::budget::{Baseline, Check, Finding, HeldTo, Mode, Outcome, Purpose, Run, Scenario};
use crate::ledger::{Ledger, Source, Usd};
use crate::replay::Recording;
use crate::report::{CaseReport, CaseStatus, Entry, RunReport};

/// A case of one run, and the report that it has by itself if it was measured.
type Judged<'a> = (Member<'a>, Option<RunReport>);

impl<'a> Judge<'a> {
    pub(super) fn judge_suite(&self, runs: &[Run]) -> Vec<RunReport> {
        let judged = self.judge_cases(runs);
        let totals = self.judge_totals(runs, &judged);
        let each = runs.iter().zip(judged).zip(totals);
        each.map(|((run, cases), total)| self.combine(run, cases, total)).collect()
    }

    /// For each run, its cases. Those of one name are judged together.
    fn judge_cases(&self, runs: &[Run]) -> Vec<Vec<Judged<'a>>> {
        let mut all = Vec::from_iter(
            runs.iter().map(|run| Vec::from_iter(members(self, run).into_iter().map(|it| (it, None)))),
        );
        let mut by_name = BTreeMap::<String, Vec<&mut Judged<'a>>>::new();
        for case in all.iter_mut().flatten().filter(|(member, _)| member.run.is_some()) {
            by_name.entry(case.0.name.clone()).or_default().push(case);
        }
        for (name, cases) in by_name {
            let runs = Vec::from_iter(cases.iter().filter_map(|(member, _)| member.run.clone()));
            let scenario = self.scenario.of_case(&name);
            let reports = self.of_case(&scenario, &cases[0].0).judge(&runs);
            cases.into_iter().zip(reports).for_each(|(case, report)| case.1 = Some(report));
        }
        all
    }

    fn of_case<'b>(&self, scenario: &'b Scenario, member: &Member<'_>) -> Judge<'b>
    where
        'a: 'b,
    {
        let baseline = member.stored.zip(member.run.as_ref()).map(|((_, stored), run)| {
            let HeldTo { baseline: file, recording, .. } = &*stored.held_to;
            let figures = self.baseline_of(stored.held_to.ledger(), recording, run.source);
            Baseline {
                recording: Some(file.recording.clone()),
                known: file.known.clone(),
                live: file.live.clone(),
                ..figures
            }
        });
        // With nothing to be compared with, only what was written down limits a new case.
        let is_unheld = baseline.is_none() && self.purpose == Purpose::Gate;
        let purpose = if is_unheld { Purpose::Meter } else { self.purpose };
        Judge { scenario, baseline, purpose, scope: Scope::Case, suite: None, ..self.clone() }
    }

    /// The figures of a stored ledger, worked out as those of a run from this source will be.
    fn baseline_of(&self, ledger: &Ledger, recording: &Arc<Recording>, source: Source) -> Baseline {
        let run =
            Run { ledger: ledger.clone(), recording: Some(recording.clone()), source, ..Run::default() };
        Measured::of(&run, self.purpose, self.scenario, None, self.pricing).baseline(self.pricing)
    }

    fn combine(&self, run: &Run, mut cases: Vec<Judged<'a>>, mut report: RunReport) -> RunReport {
        sharing::excuse_cache_writes(&mut cases, &mut report);
        let mode = Mode::of(run, self.purpose);
        let cost = self.cost_to_record_cases(&cases);
        let mut own = self.findings_on_cases(run, mode, &cases);
        own.retain_mut(|finding| self.weigh_one(finding, mode));
        report.notes.extend(notes_on_cases(&cases));
        if let Some(replayed) = run.replayed {
            report.notes.push(self.payment_note(run, replayed));
        }

        let has_skipped =
            cases.iter().any(|(it, _)| it.stored.is_some() && it.outcome == Some(Outcome::Skipped));
        report.ledger.clear();
        let mut of_cases = Vec::new();
        for (member, judged) in cases {
            let (name, mut judged) = (run.scrubber.scrub(&member.name), judged);
            let mut findings = judged.as_mut().map(|it| std::mem::take(&mut it.findings)).unwrap_or_default();
            findings.extend(member.unfinished().filter(|_| !mode.had_fault()));
            findings.retain_mut(|finding| member.run.is_some() || self.weigh_one(finding, mode));
            for finding in &mut findings {
                finding.requests.iter_mut().for_each(|index| *index += report.ledger.len());
                finding.case = Some(name.clone());
            }
            of_cases.extend(findings.iter().cloned());
            let entries = judged.iter_mut().flat_map(|it| std::mem::take(&mut it.ledger));
            report.ledger.extend(entries.map(|entry| Entry { case: Some(name.clone()), ..entry }));
            let (metrics, comparison, causes) =
                judged.map(|it| (Some(it.metrics), it.comparison, it.causes)).unwrap_or_default();
            report.cases.push(CaseReport {
                renamed_from: member.stored.map(|(name, _)| name.clone()).filter(|it| *it != member.name),
                name,
                status: match member.stored {
                    Some((_, stored)) if stored.is_added && member.status == CaseStatus::Compared => {
                        CaseStatus::New
                    }
                    _ => member.status,
                },
                verdict: verdict::verdict_of(&findings),
                metrics,
                comparison,
                causes,
                findings,
            });
        }
        report.cases.sort_by(|a, b| a.name.cmp(&b.name));

        if severity::is_stale(&of_cases) {
            severity::excuse_failure(&mut report.findings, &run.ending);
            let mut change = super::Change {
                causes: std::mem::take(&mut report.causes),
                monthly_usd: report.monthly_change_usd.take(),
                ..Default::default()
            };
            change.claim_no_saving(&mut report.comparison);
            (report.causes, report.monthly_change_usd) = (change.causes, change.monthly_usd);
        }
        let mut all = [&*of_cases, &own, &report.findings].concat();
        // A refresh keeps the tests that were skipped, so it would not settle that.
        all.retain(|finding| !(has_skipped && finding.check == Check::Collapsed));
        report.next = self.next(mode, &all, &report.comparison, cost);
        verdict::revise(&mut report, |findings| {
            findings.splice(..0, one_for_each_check(of_cases).into_iter().chain(own));
        });
        report
    }

    /// What is stale, and for each new case the cost of a usual one.
    fn cost_to_record_cases(&self, cases: &[Judged<'_>]) -> Option<Usd> {
        let stale = cases.iter().filter_map(|(member, report)| {
            self.cost_to_record(member.run.as_ref()?, &report.as_ref()?.findings)
        });
        let stored =
            Vec::from_iter(self.suite?.0.values().filter_map(|stored| self.cost_of(stored.held_to.ledger())));
        let new = cases.iter().filter(|(member, _)| member.status == CaseStatus::New).count();
        let usual = stored.iter().copied().sum::<Usd>().scaled(new as f64 / stored.len().max(1) as f64);
        Some(stale.sum::<Usd>() + usual).filter(|&cost| cost > Usd::ZERO)
    }

    fn cost_of(&self, ledger: &Ledger) -> Option<Usd> {
        ledger.records.iter().map(|record| self.pricing.cost(record)).sum()
    }
}

/// For each check and severity, the first case's finding, with the names of the other cases that have one.
fn one_for_each_check(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<Finding>>::new();
    findings.into_iter().for_each(|it| groups.entry((it.check, it.severity, it.known)).or_default().push(it));
    let summary = |group: Vec<Finding>| {
        let mut names = Vec::from_iter(group.iter().filter_map(|finding| finding.case.as_deref()));
        names.dedup();
        let others =
            if names.len() > 1 { format!(" (also in {})", listed(&names[1..])) } else { String::new() };
        Finding {
            message: format!("{}: {}{others}", names[0], group[0].message),
            requests: group.iter().flat_map(|finding| finding.requests.iter().copied()).collect(),
            ..group[0].clone()
        }
    };
    groups.into_values().map(summary).collect()
}
