//! Puts the reports of a run's cases and of their total together.

use std::collections::{BTreeMap, BTreeSet};

use super::assess::CaseResult;
use super::members::{Cases, Member};
use super::roster::{listed, unplaced_requests};
use super::sampled::Sampled;
use super::{Judge, Judged, verdict};
use crate::budget::{Check, Finding, Mode, Purpose, Run, Severity, Verdict};
use crate::replay::Lack;
use crate::report::{CaseReport, Entry, RunReport};
use crate::util::text;

impl Judge<'_> {
    pub(super) fn render_all(
        &self,
        judged: Vec<Judged<'_>>,
        sampled: Option<&Sampled>,
        runs: &[Run],
    ) -> Vec<RunReport> {
        let sampling = sampled.and_then(|sampled| self.sampling(sampled, runs));
        // The samples say what several runs have cost together.
        let notes_payment = sampling.is_none() || runs.len() + self.repeats.len() == 1;
        let reports = Vec::from_iter(judged.into_iter().map(|judged| self.render(judged, notes_payment)));
        let Some(sampling) = sampling else { return reports };
        // A cap may also have ended a run of single cases, which has no report of its own.
        let stopped = self.repeats.iter().find_map(|repeat| {
            let draft = Finding::new(
                Check::BreakerOpen,
                Severity::Fail,
                repeat.run.ledger.breaker.as_ref()?,
                "If the spend is intended, raise the cap.",
            );
            Some(self.grade(vec![draft], &repeat.run, Mode::of(&repeat.run, self.purpose), None))
        });
        let reports = Vec::from_iter(
            reports
                .into_iter()
                .map(|report| verdict::with_findings(report, stopped.clone().unwrap_or_default())),
        );
        let has_passed =
            self.purpose == Purpose::Gate && reports.iter().all(|report| report.verdict == Verdict::Pass);
        let with_samples = |report: RunReport| RunReport {
            notes: [sampling.in_words(has_passed), report.notes].concat(),
            sampling: Some(sampling.clone()),
            ..report
        };
        reports.into_iter().map(with_samples).collect()
    }

    fn render(&self, Judged { cases, reports, total }: Judged<'_>, notes_payment: bool) -> RunReport {
        let mode = Mode::of(cases.whole, self.purpose);
        let mut notes = [total.notes.clone(), self.notes_on_replay(&cases)].concat();
        let replayed = cases.whole.replayed.filter(|_| notes_payment);
        notes.extend(replayed.map(|replayed| self.payment_note(cases.whole, replayed)));
        if cases.is_unnamed {
            let on_cases = self.grade(Vec::from_iter(unplaced_requests(&cases)), cases.whole, mode, None);
            let total = verdict::with_findings(total, on_cases);
            return RunReport {
                next: self.next(&cases, mode, &total.findings, &total.comparison),
                notes,
                ..total
            };
        }

        let (mut ledger, mut each) =
            (Vec::with_capacity(total.ledger.len()), Vec::with_capacity(reports.len()));
        for (member, report) in cases.members.iter().zip(reports) {
            each.push(self.case_report(&cases, member, report, &mut ledger));
        }
        let of_cases = Vec::from_iter(each.iter().flat_map(|case| case.findings.iter().cloned()));
        let on_cases = self.grade(self.findings_on_cases(&cases, mode), cases.whole, mode, None);
        let next =
            self.next(&cases, mode, &[&*of_cases, &on_cases, &total.findings].concat(), &total.comparison);
        each.sort_by(|a, b| a.name.cmp(&b.name));
        let report = RunReport { cases: each, ledger, next, notes: [notes, cases.notes()].concat(), ..total };
        verdict::with_findings(report, [one_for_each_check(of_cases), on_cases].concat())
    }

    /// Adds the case's requests to the run's `ledger`, in which its findings then count their positions.
    fn case_report(
        &self,
        cases: &Cases<'_>,
        member: &Member<'_>,
        measured: Option<CaseResult>,
        ledger: &mut Vec<Entry>,
    ) -> CaseReport {
        let (whole, start) = (cases.whole, ledger.len());
        let name = whole.scrubber.scrub(&member.name);
        let metrics = measured.as_ref().map(|report| report.metrics.clone());
        let report = measured.unwrap_or_else(|| {
            let mode = Mode::of(whole, self.purpose);
            let mut drafts = if mode.is_gate() { self.limits_passed_by(member) } else { Vec::new() };
            drafts.extend(if mode.had_fault() { None } else { member.unfinished() });
            CaseResult::of(verdict::with_findings(
                RunReport::default(),
                self.grade(drafts, whole, mode, None),
            ))
        });
        ledger.extend(report.ledger.into_iter().map(|entry| Entry { case: Some(name.clone()), ..entry }));
        let in_the_run = |finding: Finding| Finding {
            requests: finding.requests.iter().map(|index| start + index).collect(),
            case: Some(name.clone()),
            ..finding
        };
        CaseReport {
            verdict: verdict::verdict_of(&report.findings),
            findings: report.findings.into_iter().map(in_the_run).collect(),
            name,
            status: member.status,
            renamed_from: member.former_name().map(str::to_owned),
            metrics,
            comparison: report.comparison,
            causes: report.causes,
        }
    }

    fn notes_on_replay(&self, cases: &Cases<'_>) -> Vec<String> {
        let mut notes = Vec::new();
        let replayed =
            cases.members.iter().filter_map(|member| member.run.as_deref()).filter(|run| !run.had_fault());
        let lacks = BTreeSet::from_iter(
            replayed.filter_map(|run| run.recording.as_ref()).flat_map(|recording| recording.lacks().clone()),
        );
        if !lacks.is_empty() {
            let lacks = Vec::from_iter(lacks.into_iter().map(Lack::in_words));
            notes.push(format!("These are not compared, since the recording does not hold them: {}. A live refresh would add them.", lacks.join(", ")));
        }
        if cases
            .members
            .iter()
            .any(|member| member.held_to.as_ref().is_some_and(|stored| stored.lacks_prompts()))
        {
            notes.push("The baseline was stored without its requests, so what moved is not shown. A refresh with no key would add them.".into());
        }
        let left_out = cases.members.iter().filter_map(|member| {
            Some(
                member.made?.ledger.model_requests().count()
                    - member.run.as_ref()?.ledger.model_requests().count(),
            )
        });
        if let left_out @ 1.. = left_out.sum::<usize>() {
            notes.push(format!("The figures leave out {} that followed a refusal or a stale reply, which a live run might not send.", text::count(left_out, "request")));
        }
        notes
    }
}

/// For each check and severity, a summary: the first case's finding, with the names of the other cases that have one.
fn one_for_each_check(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<Finding>>::new();
    for finding in findings {
        groups.entry((finding.check, finding.severity, finding.known)).or_default().push(finding);
    }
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
