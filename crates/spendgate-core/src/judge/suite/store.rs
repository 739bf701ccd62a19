//! What a refresh changes in a suite's stored cases, and what a run must pay for to get there.

use std::collections::BTreeMap;

use super::members::{Member, members};
use crate::budget::{ACCEPTED, CaseBaseline, OUTSIDE, Outcome, Run, is_shared};
use crate::judge::Judge;
use crate::judge::next::stale_requests;
use crate::ledger::{Ledger, Source};
use crate::replay::{Recording, Trust, counted_once};
use crate::report::CaseStatus;

#[derive(Debug, Default)]
pub struct CaseChanges {
    /// Each with the text of its recording.
    pub stored: Vec<(CaseBaseline, String)>,
    pub removed: Vec<String>,
}

/// Which recorded replies a run may serve, if it is to pay only for what is stale.
#[derive(Clone, Debug, Default)]
pub struct Payment {
    /// By case. A run with no cases has it under [`OUTSIDE`].
    pub trust: BTreeMap<String, Trust>,
}

impl Judge<'_> {
    /// What a replay has shown of its recording.
    pub fn payment_after(&self, replay: &Run) -> Payment {
        let trust = |run: &Run, findings: &[_]| {
            Some(Trust::of(&run.ledger, &stale_requests(findings), run.recording.as_ref()?))
        };
        if replay.suite.is_none() {
            let trust = trust(replay, &self.judge_one(replay).findings);
            return Payment { trust: trust.map(|trust| (OUTSIDE.into(), trust)).into_iter().collect() };
        }
        let cases = self.judge_cases(std::slice::from_ref(replay)).into_iter().flatten();
        Payment {
            trust: cases
                .filter_map(|(case, report)| {
                    let findings = report?.findings;
                    // It may be another test that only starts alike, which must not inherit that one's replies.
                    let is_in_doubt = case.stored.is_some_and(|(name, _)| *name != case.name)
                        && !stale_requests(&findings).is_empty();
                    Some((case.name, trust(&case.run?, &findings).filter(|_| !is_in_doubt)?))
                })
                .collect(),
        }
    }

    /// Only the cases that have changed are stored again.
    pub fn case_changes(&self, runs: &[Run]) -> CaseChanges {
        let mut by_name = BTreeMap::<String, Vec<Member<'_>>>::new();
        for member in runs.iter().flat_map(|run| members(self, run)) {
            by_name.entry(member.name.clone()).or_default().push(member);
        }
        let has_skipped =
            by_name.values().flatten().any(|it| it.stored.is_some() && it.outcome == Some(Outcome::Skipped));
        let mut changes = CaseChanges::default();
        for (name, mut members) in by_name {
            members.sort_by_key(|member| member.status);
            let (former, status) = (members[0].stored.map(|(name, _)| name), members[0].status);
            let made = Vec::from_iter(members.iter().filter_map(|member| member.run.clone()));
            let is_silent = !made.is_empty()
                && made
                    .iter()
                    .all(|run| run.ledger.records.is_empty() && run.ledger.mcp.exchanges.is_empty());
            let is_renamed = status == CaseStatus::Compared && former != Some(&name);
            // A test that was skipped here may run elsewhere, and so may its fixtures.
            let is_kept = members[0].outcome == Some(Outcome::Skipped) || (is_shared(&name) && has_skipped);
            if (status == CaseStatus::Removed && !is_kept) || is_silent || is_renamed {
                changes.removed.extend(former.cloned());
            }
            if is_shared(&name) && status == CaseStatus::NotRun {
                changes.stored.extend(self.with_new_fixtures(&runs[0], &members[0]));
            } else if !is_silent {
                changes.stored.extend(self.to_store(&members[0], &made, is_renamed));
            }
        }
        changes
    }

    /// `None` if it has not changed.
    fn to_store(
        &self,
        member: &Member<'_>,
        runs: &[Run],
        is_renamed: bool,
    ) -> Option<(CaseBaseline, String)> {
        let (run, scenario) = (runs.first()?, self.scenario.of_case(&member.name));
        let judge = self.of_case(&scenario, member);
        let snapshot = judge.snapshot(runs)?;
        if run.source != Source::Live && !is_renamed && judge.is_unchanged(&snapshot) {
            return None;
        }
        let text = |recording: &Recording| recording.to_text(&run.scrubber, &run.folder);
        let mut recording = snapshot.recording.or_else(|| run.recording.as_deref().map(text))?;
        recording.extend(snapshot.requests.map(|requests| format!("{ACCEPTED}\n{requests}")));
        Some((CaseBaseline::of(&run.scrubber.scrub(&member.name), snapshot.baseline, &recording), recording))
    }

    /// Some of the tests ran, with some of the fixtures. Any that were paid for join those that are stored.
    fn with_new_fixtures(&self, whole: &Run, member: &Member<'_>) -> Option<(CaseBaseline, String)> {
        let mut run = whole
            .suite
            .as_ref()?
            .cases
            .get(&member.name)
            .filter(|it| it.run.source == Source::Live)?
            .run
            .clone();
        let stored = member.stored.map(|(_, stored)| stored.recording.ledger().clone());
        let mcp = run.ledger.mcp.clone();
        run.ledger =
            Ledger { mcp, ..counted_once([run.ledger].into_iter().chain(stored), &self.scenario.masks) };
        (run.ending, run.scrubber) = (whole.ending.clone(), whole.scrubber.clone());
        self.to_store(member, &[run], false)
    }
}
