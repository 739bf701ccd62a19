//! Two ways to run a live gate on drawn trials: through the whole judge, and through only the part that tests samples,
//! which is quick enough for thousands of gates.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::super::series::{Series, Values};
use super::super::{Judgement, Sampled, Step};
use super::trials::{Dice, INPUT_PRICE, OUTPUT_PRICE, Task, Trial};
use crate::budget::{CaseRun, Ending, Purpose, Run, Scenario, Settings, Severity, Verdict};
use crate::cost::{Metric, PriceBook};
use crate::judge::{Judge, Repeat};
use crate::ledger::{Offsets, Source, Usage};
use crate::stored::Suite;
use crate::testing::{Agent, MODEL, request};

/// The trial that each case drew in one run.
pub(super) type Draws = BTreeMap<String, Trial>;

/// Answers each run of a case with one of its task's trials.
#[derive(Clone)]
pub(super) struct Model<'a> {
    /// Each case's trials, and the factor on their tokens.
    cases: BTreeMap<String, (&'a [Trial], f64)>,
    dice: Dice,
    bill: f64,
}

impl<'a> Model<'a> {
    /// `side` is 0 for the baseline and 1 for the gate.
    pub(super) fn new(
        tasks: &[&'a Task],
        side: usize,
        factor: impl Fn(usize) -> f64,
        dice: &mut Dice,
    ) -> Self {
        let case =
            |(index, task): (usize, &&'a Task)| (format!("case{index:03}"), (&task[side][..], factor(index)));
        Self { cases: tasks.iter().enumerate().map(case).collect(), dice: dice.fork(), bill: 0.0 }
    }

    pub(super) fn round(&mut self) -> Draws {
        self.run(&self.cases.keys().cloned().collect())
    }

    fn run(&mut self, cases: &BTreeSet<String>) -> Draws {
        let draw = |name: &String| {
            let (trials, factor) = self.cases[name];
            let trial = trials[self.dice.below(trials.len())].times(factor);
            self.bill += trial.cost();
            (name.clone(), trial)
        };
        cases.iter().map(draw).collect()
    }

    /// What has been paid, in units of the mean cost of running every case once.
    pub(super) fn suite_runs(&self) -> f64 {
        let mean_cost = |(trials, factor): &(&[Trial], f64)| {
            factor * trials.iter().map(Trial::cost).sum::<f64>() / trials.len() as f64
        };
        self.bill / self.cases.values().map(mean_cost).sum::<f64>()
    }
}

/// A project with the default settings.
pub(super) struct Project {
    scenario: Scenario,
    book: PriceBook,
    /// What `--runs` asks for.
    runs: Option<usize>,
}

impl Project {
    pub(super) fn new(runs: Option<usize>) -> Self {
        let prices = format!("[prices.{MODEL}]\ninput_mtok = {INPUT_PRICE}\noutput_mtok = {OUTPUT_PRICE}");
        Self {
            runs,
            scenario: Scenario::default(),
            book: PriceBook::new(&Settings::parse(&prices).unwrap().prices),
        }
    }

    fn judge(&self, purpose: Purpose) -> Judge<'_> {
        Judge::new("noisy", &self.scenario, &self.book, Timestamp::UNIX_EPOCH, purpose)
    }

    fn step_asked_for(&self, rounds: usize) -> Option<Step> {
        self.runs.map(|runs| if rounds < runs { Step::Round } else { Step::Decide })
    }

    pub(super) fn refresh(&self, baseline: &[Draws]) -> Suite {
        let (_, changes) =
            self.judge(Purpose::Refresh).refresh(&Vec::from_iter(baseline.iter().map(play)), false);
        Suite::default().with(&changes)
    }

    pub(super) fn whole_gate(&self, stored: &Suite, model: &mut Model<'_>) -> Verdict {
        let judge = self.judge(Purpose::Gate).with_stored(stored);
        let first = model.round();
        let (mut rounds, mut repeats) = (vec![play(&first)], Vec::new());
        loop {
            let asked_for = self.step_asked_for(rounds.len());
            match asked_for.unwrap_or_else(|| judge.clone().with_repeats(&repeats).next_step(&rounds)) {
                Step::Decide => break,
                Step::Round => rounds.push(play(&model.round())),
                Step::Repeat(cases) => {
                    let mut draws = first.clone();
                    draws.extend(model.run(&cases));
                    repeats.push(Repeat { run: play(&draws), cases });
                }
            }
        }
        crate::judge::conclude(judge.with_repeats(&repeats).judge(&rounds), Vec::new()).verdict
    }

    pub(super) fn quick_gate(&self, baseline: &[Draws], model: &mut Model<'_>) -> Verdict {
        let mut series = BTreeMap::<String, Series>::new();
        for (name, trial) in baseline.iter().flatten() {
            let case = series.entry(name.clone()).or_default();
            (case.is_sampled, case.passed_before) = (true, [baseline.len(); 2]);
            add(&mut case.before, trial);
        }
        let (mut step, mut rounds) = (Step::Round, 0);
        loop {
            let draws = match &step {
                Step::Decide => Draws::new(),
                Step::Round => model.round(),
                Step::Repeat(cases) => model.run(cases),
            };
            rounds += usize::from(step == Step::Round);
            for (name, trial) in &draws {
                let case = series.get_mut(name).unwrap();
                case.tries += 1;
                case.passed = [case.tries; 2];
                add(&mut case.now, trial);
            }
            if step != Step::Decide
                && let Some(asked_for) = self.step_asked_for(rounds)
            {
                step = asked_for;
                continue;
            }
            let mut sampled = Sampled {
                series,
                rounds,
                total: Judgement::default(),
                cases: BTreeMap::new(),
                is_open: false,
                doubtful: BTreeSet::new(),
            };
            let is_final = step == Step::Decide;
            Judge { is_final, ..self.judge(Purpose::Gate) }.judge_growth(&mut sampled, false);
            let findings = sampled.cases.values().chain([&sampled.total]).flat_map(|case| &case.drafts);
            let severities = Vec::from_iter(
                findings.filter(|finding| finding.is_serious()).map(|finding| finding.severity),
            );
            if is_final {
                return match severities[..] {
                    [] => Verdict::Pass,
                    _ if severities.contains(&Severity::Fail) => Verdict::Fail,
                    _ => Verdict::Inconclusive,
                };
            }
            step = if severities.is_empty() { sampled.step() } else { Step::Decide };
            series = sampled.series;
        }
    }
}

fn add(values: &mut Values, trial: &Trial) {
    values.entry(Metric::CostUsd).or_default().push(trial.cost());
    values.entry(Metric::Requests).or_default().push(trial.calls as f64);
}

/// A live run in which each case is one conversation, with its trial's tokens spread evenly over its calls.
fn play(draws: &Draws) -> Run {
    let mut whole = Run { source: Source::Live, ending: Ending::Completed, ..Run::default() };
    for (name, trial) in draws {
        let (mut agent, mut asked) = (Agent::live(), request(&[&format!("user: Do {name}.")]));
        for call in 0..trial.calls {
            let share = |tokens: u64| tokens * (call + 1) / trial.calls - tokens * call / trial.calls;
            let reply = format!("assistant: Step {call}.");
            agent.ask(asked.clone(), &reply, Usage::new(share(trial.input), share(trial.output)));
            asked.prompt.extend(request(&[&reply, "user: Go on."]).prompt);
        }
        let run = agent.end(Ending::Completed);
        whole.ledger.append(&run.ledger, &Offsets::default());
        whole.parts.insert(name.clone(), CaseRun { stored: None, run: Box::new(run) });
    }
    whole
}
