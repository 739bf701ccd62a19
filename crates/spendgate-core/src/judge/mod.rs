//! From runs to their verdicts and reports, and to the baselines that they would make.
//!
//! The judge makes one pass: it pairs the cases with stored ones (`members`), checks what the replay could know
//! (`replay`), prices both sides (`price`), tests the samples of a real model (`sampled`), checks each case and then their total (`assess`), and renders the reports
//! (`render`). A finding gets its severity once, in `grade`. No verdict is set outside this folder.

mod advice;
mod assess;
mod baseline;
mod cache;
mod change;
mod chaos;
mod check;
pub mod choice;
mod compare;
mod describe;
mod end;
mod faults;
mod grade;
mod growth;
mod hosts;
mod ladder;
mod measured;
mod members;
mod next;
mod notes;
mod price;
mod refresh;
mod render;
mod replay;
mod rerecord;
mod roster;
mod sampled;
mod snapshot;
mod stress;
mod unrecorded;
mod unseen;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use jiff::Timestamp;

pub use self::advice::{AdviceContext, CalledTools};
use self::assess::{CaseResult, Subject};
use self::baseline::Baseline;
pub use self::chaos::{as_shard, insist_on_a_fault, merge, nothing_made, nothing_to_strike, only_counted};
use self::check::Scope;
pub use self::check::{CustomCheck, LedgerView, TracedCall};
pub use self::faults::Regression;
pub use self::hosts::{hosts_notes, stopped_by_hosts};
use self::members::{Cases, Member};
use self::price::Prices;
pub use self::refresh::{CaseFiles, Changes};
pub use self::rerecord::{Pairs, RerecordPlan};
pub use self::sampled::Step;
use self::sampled::{Judgement, Round, Sampled};
pub use self::stress::Climb;
pub use self::verdict::{conclude, left_to_the_command, not_run, with_history};
use crate::analysis::Load;
use crate::budget::{Check, Finding, Purpose, Run, Scenario, Selection, Severity};
use crate::cost::{PriceBook, Pricing};
use crate::ledger::Source;
use crate::report::{Next, RunReport};
use crate::stored::{FaultOutcome, Suite};

#[derive(Clone, Debug)]
pub struct Judge<'a> {
    name: &'a str,
    scenario: &'a Scenario,
    pricing: Pricing<'a>,
    purpose: Purpose,
    /// The project's stored cases, whose replies were served.
    suite: &'a Suite,
    /// The stored cases of an earlier commit, which the runs are held to in their place.
    earlier: Option<&'a Suite>,
    selection: Selection,
    custom_checks: &'a [CustomCheck],
    /// With these, reports list their savings.
    called_tools: Option<CalledTools>,
    lists_tool_trace: bool,
    /// The run is one of many under faults, so it need not prove anything by itself.
    is_one_of_many: bool,
    /// What the baseline under faults has for the run.
    known_under_faults: Option<&'a FaultOutcome>,
    /// The history that was added to the runs.
    load: Option<&'a Load>,
    /// The report of a replay of the baseline's own recordings, where the runs had other replies.
    replay: Option<&'a RunReport>,
    repeats: &'a [Repeat],
    /// No further run will be made.
    is_final: bool,
    /// A cap that was asked for has ended the runs.
    is_out_of_budget: bool,
}

/// A further live run of some of the cases.
#[derive(Debug)]
pub struct Repeat {
    pub run: Run,
    pub cases: BTreeSet<String>,
}

/// The judge of one case, or of the total, with the rules and the baseline that apply to it.
struct Assessor<'a> {
    judge: &'a Judge<'a>,
    scenario: &'a Scenario,
    baseline: Option<&'a Baseline>,
    scope: Scope,
    purpose: Purpose,
    /// Where a real model has answered, its growth was judged with that of the other cases.
    samples: Option<&'a Judgement>,
}

/// One run, judged.
struct Judged<'r> {
    cases: Cases<'r>,
    /// For each of the cases, how it has fared by itself if it was measured apart from the total.
    reports: Vec<Option<CaseResult>>,
    total: RunReport,
}

impl<'a> Judge<'a> {
    /// The stored cases and the runs are both priced by `book`, at `date`.
    pub fn new(
        name: &'a str,
        scenario: &'a Scenario,
        book: &'a PriceBook,
        date: Timestamp,
        purpose: Purpose,
    ) -> Self {
        static NOTHING_STORED: LazyLock<Suite> = LazyLock::new(Suite::default);
        Self {
            name,
            scenario,
            pricing: Pricing { book, date },
            purpose,
            suite: &NOTHING_STORED,
            earlier: None,
            selection: Selection::default(),
            custom_checks: &[],
            called_tools: None,
            lists_tool_trace: true,
            is_one_of_many: false,
            known_under_faults: None,
            load: None,
            replay: None,
            repeats: &[],
            is_final: true,
            is_out_of_budget: false,
        }
    }

    pub fn with_stored(self, suite: &'a Suite) -> Self {
        Self { suite, ..self }
    }

    /// Holds the runs to the stored cases of an earlier commit.
    pub fn against(self, earlier: Option<&'a Suite>) -> Self {
        Self { earlier, ..self }
    }

    /// What a replay of the baseline's own recordings has found, which is known exactly.
    pub fn after_replay(self, replay: Option<&'a RunReport>) -> Self {
        Self { replay, ..self }
    }

    pub fn with_repeats(self, repeats: &'a [Repeat]) -> Self {
        Self { repeats, ..self }
    }

    /// Says whether a cap that was asked for has ended the runs of a live gate.
    pub fn out_of_budget(self, is_out_of_budget: bool) -> Self {
        Self { is_out_of_budget, ..self }
    }

    /// Judges only some of the cases.
    pub fn with_selection(self, selection: &Selection) -> Self {
        Self { selection: selection.clone(), ..self }
    }

    pub fn with_checks(self, custom_checks: &'a [CustomCheck]) -> Self {
        Self { custom_checks, ..self }
    }

    /// For reports that are only printed, which never show it. The checks still see every call.
    pub fn without_tool_trace(self) -> Self {
        Self { lists_tool_trace: false, ..self }
    }

    pub fn judge_one(&self, run: &Run) -> RunReport {
        self.judge(std::slice::from_ref(run)).remove(0)
    }

    /// Judges runs of one scenario together. Each gets a report, with its own findings and those of the set.
    pub fn judge(&self, runs: &[Run]) -> Vec<RunReport> {
        let (judged, sampled) = self.pass(runs);
        self.render_all(judged, sampled.as_ref(), runs)
    }

    /// What a live gate does after these rounds. It stops once a verdict is sure, or more runs could not change it.
    pub fn next_step(&self, rounds: &[Run]) -> Step {
        let judge = Self { is_final: false, called_tools: None, ..self.clone() };
        let (judged, Some(sampled)) = judge.pass(rounds) else { return Step::Decide };
        let stands = |finding: &Finding, case: Option<&str>| {
            let may_be_chance = matches!(finding.check, Check::CommandFailed | Check::ProviderError)
                && case.is_some_and(|case| sampled.is_doubtful(case));
            finding.is_serious() && !may_be_chance
        };
        let is_settled = judged.iter().any(|Judged { cases, reports, total }| {
            let of_case = |(member, report): (&Member<'_>, &Option<CaseResult>)| {
                member.unfinished().is_some()
                    || report
                        .iter()
                        .flat_map(|report| &report.findings)
                        .any(|finding| stands(finding, Some(&member.name)))
            };
            total.findings.iter().any(|finding| stands(finding, None))
                || cases.members.iter().zip(reports).any(of_case)
        });
        if is_settled { Step::Decide } else { sampled.step() }
    }

    /// The report of a scenario that has nothing to be held to.
    pub fn without_baseline(name: &str, scenario: &Scenario) -> RunReport {
        let fix = "Make one, and commit it with its recording.";
        let finding =
            Finding::new(Check::NoBaseline, Severity::Inconclusive, "this scenario has no baseline yet", fix);
        let next = Next::new("To make one", next::refresh_command(name, scenario, true));
        RunReport { next: Some(next), ..not_run(name, finding) }
    }

    fn pass<'r>(&self, runs: &'r [Run]) -> (Vec<Judged<'r>>, Option<Sampled>) {
        let paired = Vec::from_iter(runs.iter().map(|run| self.pair(run)));
        let repeats = Vec::from_iter(self.repeats.iter().map(|repeat| self.pair(&repeat.run)));
        let with_a_sample = self.cases_with_a_sample(paired.iter().chain(&repeats));
        let all = Vec::from_iter(paired.into_iter().map(|cases| self.check_replay(cases, &with_a_sample)));
        let prices = Vec::from_iter(all.iter().map(|cases| self.price(cases)));

        let repeat_prices = Vec::from_iter(repeats.iter().map(|cases| self.price(cases)));
        let rounds = all.iter().zip(&prices).map(|(cases, prices)| Round { cases, prices, only: None });
        let repeated = repeats
            .iter()
            .zip(&repeat_prices)
            .zip(self.repeats)
            .map(|((cases, prices), repeat)| Round { cases, prices, only: Some(&repeat.cases) });
        let sampled = self.sampled(&Vec::from_iter(rounds.chain(repeated)));

        let reports = self.check_cases(&all, &prices, sampled.as_ref());
        let totals = self.check_totals(&all, &prices, sampled.as_ref());
        let each = all.into_iter().zip(reports).zip(totals);
        (each.map(|((cases, reports), total)| Judged { cases, reports, total }).collect(), sampled)
    }

    /// The cases that have a good live run. A bad run of such a case was bad luck.
    fn cases_with_a_sample<'c, 'r: 'c>(&self, runs: impl Iterator<Item = &'c Cases<'r>>) -> HashSet<String> {
        let is_good = |member: &&Member<'_>| {
            member.run.as_ref().is_some_and(|run| {
                run.source == Source::Live && run.chaos.is_none() && self.is_a_sample(run, member.end)
            })
        };
        runs.flat_map(|cases| &cases.members).filter(is_good).map(|member| member.name.clone()).collect()
    }

    /// For each run, the result of each of its cases. The cases of one name are priced and judged together, and then
    /// only their results are kept.
    fn check_cases(
        &self,
        all: &[Cases<'_>],
        prices: &[Prices<'_>],
        sampled: Option<&Sampled>,
    ) -> Vec<Vec<Option<CaseResult>>> {
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        for (run, cases) in all.iter().enumerate() {
            for (position, member) in cases.members.iter().enumerate() {
                if prices[run].has_case(position) {
                    by_name.entry(&member.name).or_default().push((run, position));
                }
            }
        }
        let mut results = Vec::from_iter(all.iter().map(|cases| vec![None; cases.members.len()]));
        for (name, places) in by_name {
            let priced = |&(run, position): &(usize, usize)| {
                Some((&all[run].members[position], self.price_case(&all[run], &prices[run], position)?))
            };
            let (scenario, parts) =
                (self.scenario.of_case(name), Vec::from_iter(places.iter().filter_map(priced)));
            let samples =
                sampled.and_then(|sampled| sampled.of_case(name)).filter(|_| all[0].whole_baseline.is_none());
            let made = Assessor::new(self, &scenario, parts[0].1.baseline.as_ref(), Scope::CASE)
                .with_samples(samples)
                .reports(parts.iter().map(|(member, part)| Subject::of_case(member, part)).collect());
            for ((run, position), report) in places.into_iter().zip(made) {
                results[run][position] = Some(CaseResult::of(report));
            }
        }
        results
    }

    fn check_totals(
        &self,
        all: &[Cases<'_>],
        prices: &[Prices<'_>],
        sampled: Option<&Sampled>,
    ) -> Vec<RunReport> {
        let Some(first) = prices.first() else { return Vec::new() };
        let scope = Scope { is_case: all.iter().all(|cases| cases.is_unnamed), is_total: true };
        let subjects = all.iter().zip(prices).map(|(cases, prices)| Subject::of_total(cases, prices));
        Assessor::new(self, self.scenario, first.total.baseline.as_ref(), scope)
            .with_samples(sampled.map(Sampled::of_total))
            .reports(subjects.collect())
    }
}

#[cfg(test)]
mod tests;
