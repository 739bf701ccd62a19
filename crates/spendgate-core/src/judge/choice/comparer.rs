//! Puts the study in terms of runs: what to run next, and what a finished run adds to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::billing::requests_of;
use super::identity::case_keys;
use super::study::{Arm, State, Study};
use super::survey::Survey;
use super::trial::{Reader, StoredTrial, by_case};
use crate::analysis::swap::{Swap, Swaps};
use crate::budget::{Ending, Run, Selection};
use crate::ledger::{Record, Usd};
use crate::report::CandidateVerdict;
use crate::util::Digest;

/// The cap that nobody has set is this many times the price of the plan, which leaves room for flaky tests.
const CAP_HEADROOM: f64 = 3.0;
const MIN_CAP: f64 = 0.10;
/// An arm is given up after this many runs in a row with none of the trials that it needs.
const MAX_FRUITLESS_RUNS: usize = 2;

/// One live run.
#[derive(Debug)]
pub struct Order {
    pub selection: Selection,
    pub swaps: Arc<Swaps>,
    arm: usize,
    on_present: bool,
    cases: Vec<usize>,
}

#[derive(Debug)]
pub struct Comparer<'a> {
    pub(super) survey: Survey<'a>,
    pub(super) study: Study,
    site_keys: Vec<String>,
    /// Identifies each case, with its requests and its code.
    case_keys: Vec<Digest>,
    /// The trials of earlier commands, by their key.
    stored: HashMap<String, Vec<StoredTrial>>,
    /// The price of the whole plan before any trial, with as many rounds on the present model.
    full_price: f64,
    fruitless_runs: usize,
    /// How many trials were taken from earlier commands, and how many this one has made.
    pub(super) reused: usize,
    pub(super) made: usize,
    pub(super) paid: Vec<Record>,
}

impl<'a> Comparer<'a> {
    /// `code_of` identifies the files that decide whether a case passes. `upstreams` has the address of each, by its name.
    pub fn new(
        mut survey: Survey<'a>,
        code_of: impl Fn(&str) -> Digest,
        upstreams: &BTreeMap<String, String>,
        stored: Vec<StoredTrial>,
    ) -> Self {
        survey.follow_quotes();
        let mut study =
            Study::new(survey.recorded(), survey.sites.iter().map(|site| site.cases.clone()).collect());
        for (number, site) in survey.sites.iter().enumerate() {
            for entrant in &site.entrants {
                let arm = study.add_arm(vec![(number, entrant.name.clone())], entrant.likely_saving);
                arm.is_named = survey.has_named_models;
                if let Some((verdict, why)) = &entrant.ruled_out {
                    arm.state = State::Closed(*verdict, why.clone());
                } else if site.cases.judges.is_empty() {
                    let why = if survey.has_a_judge() {
                        "no test depends on its replies"
                    } else {
                        "nothing judges quality"
                    };
                    arm.state = State::Closed(CandidateVerdict::Untested, why.into());
                }
            }
        }
        let mut comparer = Self {
            site_keys: survey.site_keys(),
            case_keys: case_keys(&survey, code_of, upstreams),
            stored: HashMap::new(),
            full_price: study.price(survey.is_divisible()) + study.price_of_control(survey.is_divisible()),
            fruitless_runs: 0,
            reused: 0,
            made: 0,
            paid: Vec::new(),
            survey,
            study,
        };
        stored
            .into_iter()
            .for_each(|trial| comparer.stored.entry(trial.key.clone()).or_default().push(trial));
        [None]
            .into_iter()
            .chain((0..comparer.study.arms.len()).map(Some))
            .for_each(|arm| comparer.restore(arm));
        comparer
    }

    /// An arm of `None` is the agent as it is.
    fn key(&self, arm: Option<usize>, case: usize) -> String {
        let swaps =
            arm.iter().map(|&arm| &self.study.arms[arm]).flat_map(|arm| arm.sites.iter().zip(&arm.models));
        let mut parts =
            Vec::from_iter(swaps.map(|(&site, model)| format!("{} {model}", self.site_keys[site])));
        parts.sort();
        parts.push(self.case_keys[case].to_string());
        Digest::of(parts).to_string()
    }

    fn add(&mut self, arm: Option<usize>, case: usize, trial: &StoredTrial) {
        let trials = arm.map_or(&mut self.study.present, |arm| &mut self.study.arms[arm].trials);
        trials[case].push(trial.priced(&self.site_keys, self.survey.judge.pricing));
    }

    fn restore(&mut self, arm: Option<usize>) {
        for case in 0..self.case_keys.len() {
            for trial in self.stored.remove(&self.key(arm, case)).unwrap_or_default() {
                self.add(arm, case, &trial);
                self.reused += 1;
            }
        }
    }

    /// The cap on a command that is given none.
    pub fn default_cap(&self) -> Usd {
        let cents = (100.0 * (CAP_HEADROOM * self.full_price).max(MIN_CAP)).ceil();
        Usd::from_dollars(cents / 100.0).unwrap_or_default()
    }

    /// The next run, or `None` once everything is decided.
    pub fn next_order(&mut self) -> Option<Order> {
        let turn = self.study.next_turn().or_else(|| {
            self.study.add_joint_arm().then(|| self.restore(Some(self.study.arms.len() - 1)))?;
            self.study.next_turn()
        })?;
        let (Arm { sites, models, .. }, need) = (&self.study.arms[turn.arm], turn.need);
        let swaps = sites.iter().copied().zip(models.iter().cloned().map(Swap::Model));
        Some(Order {
            selection: self.survey.selection(need.cases.iter().copied()),
            swaps: self.survey.swaps(swaps.filter(|_| !need.on_present)),
            arm: turn.arm,
            on_present: need.on_present,
            cases: need.cases,
        })
    }

    /// Takes in a run, and returns the trials that are worth keeping. `is_out_of_budget` says that a cap of the whole
    /// command has been reached.
    pub fn take(&mut self, order: &Order, run: &Run, is_out_of_budget: bool) -> Vec<StoredTrial> {
        let paid = run.ledger.model_requests().filter(|record| record.was_paid_for());
        self.paid.extend(paid.map(|record| Record { request: Arc::default(), ..record.clone() }));
        let arm = (!order.on_present).then_some(order.arm);
        let (mut trials, mut why_not) = (Vec::new(), None);
        for (case, trial) in self.read(order, run, is_out_of_budget) {
            match trial {
                Ok(trial) => trials.push((case, trial)),
                Err(why) if order.cases.contains(&case) => _ = why_not.get_or_insert(why),
                Err(_) => {}
            }
        }
        trials.iter().for_each(|(case, trial)| self.add(arm, *case, trial));
        self.made += trials.len();

        let is_fruitless = !trials.iter().any(|(case, _)| order.cases.contains(case));
        let was_stopped = is_out_of_budget || run.ending == Ending::Interrupted;
        self.fruitless_runs = if is_fruitless && !was_stopped { self.fruitless_runs + 1 } else { 0 };
        let own = &mut self.study.arms[order.arm];
        if self.fruitless_runs == MAX_FRUITLESS_RUNS {
            own.state = State::Closed(CandidateVerdict::Inconclusive, why_not.unwrap_or_default());
            self.fruitless_runs = 0;
        }
        // A model that has never answered may do so once the key or an option has been put right.
        let has_answered =
            own.trials.iter().flatten().any(|trial| trial.was_asked && trial.rejection.is_none());
        trials
            .into_iter()
            .map(|(_, trial)| trial)
            .filter(|trial| has_answered || trial.rejection.is_none())
            .collect()
    }

    /// The trial of each case that the run has paid for, whether or not that was asked for.
    fn read(
        &self,
        order: &Order,
        run: &Run,
        is_out_of_budget: bool,
    ) -> Vec<(usize, Result<StoredTrial, String>)> {
        let (survey, own) = (&self.survey, &self.study.arms[order.arm]);
        let is_cut_short = is_out_of_budget && run.was_refused() || run.ending == Ending::Interrupted;
        if is_cut_short && survey.judge.scenario.verify.is_some() {
            return Vec::new();
        }
        let changed = if order.on_present { &[][..] } else { &own.sites };
        let whole = survey.requests_with(&order.swaps);
        let ledger = requests_of(run, survey.has_tests, survey.judge.pricing, whole);
        let reader = Reader {
            run,
            has_tests: survey.has_tests,
            changed,
            usual: survey.usual_calls(changed),
            site_keys: &self.site_keys,
            is_out_of_budget,
            by_case: by_case(&ledger),
        };
        let was_run_whole = |case: &usize| {
            let name = survey.cases[*case].as_str();
            (order.on_present || own.has(*case))
                && order.selection.has(name)
                && survey.within(name).all(|inner| order.selection.has(inner))
        };
        let trial = |case: usize| {
            let is_user = own.sites.iter().any(|&site| survey.sites[site].cases.users.contains(&case));
            let key = self.key((!order.on_present).then_some(order.arm), case);
            (case, reader.trial(&survey.cases[case], is_user, key))
        };
        (0..survey.cases.len()).filter(was_run_whole).map(trial).collect()
    }
}
