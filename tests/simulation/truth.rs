//! What the project truly does and costs, found by running it against the model with no spendgate between them.

use std::cell::RefCell;

use futures_util::FutureExt;
use spendgate::Metric;

use crate::agent::{Agent, Exchange, Index, Transcript};
use crate::project::{Project, Runner};
use crate::text::Question;

/// A case as it runs when nothing goes wrong. A project with no cases is one case with an empty name.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) exchanges: Vec<Exchange>,
    /// For a stored case, the digests of the requests that the model has answered. A free refresh may have accepted others.
    pub(crate) recorded: Vec<u64>,
}

impl Case {
    pub(crate) fn new(name: String, exchanges: Vec<Exchange>) -> Self {
        Self { name, recorded: exchanges.iter().map(|exchange| exchange.request).collect(), exchanges }
    }

    /// Whether the model has answered the very requests of this stored case.
    pub(crate) fn is_as_recorded(&self) -> bool {
        self.exchanges.iter().all(|exchange| self.recorded.contains(&exchange.request))
    }

    pub(crate) fn asks(&self, question: Question) -> bool {
        self.exchanges.iter().any(|exchange| exchange.question == question)
    }

    /// Whether both ask a question that no other test does.
    pub(crate) fn shares_a_question(&self, other: &Self) -> bool {
        self.exchanges.iter().any(|own| own.question != Question::GREETING && other.asks(own.question))
    }

    /// Whether these are the case's own requests, with the replies that the model gives to them.
    pub(crate) fn is_made_of(&self, exchanges: &[Exchange]) -> bool {
        let content = |exchange: &Exchange| (exchange.request, exchange.stamp);
        self.exchanges.iter().map(content).eq(exchanges.iter().map(content))
    }
}

pub(crate) fn cases_of(project: &Project) -> Vec<Case> {
    let transcript = RefCell::<Transcript>::default();
    let agent = Agent { project, connection: None, has_broken_tool: false, transcript: &transcript };
    let (mut cases, mut index) = (Vec::new(), Index::new());
    let mut end_case = |name: String| cases.push(Case::new(name, transcript.take().exchanges));
    for (position, test) in project.tests.iter().enumerate() {
        if project.searches(test) && index.is_empty() {
            index =
                agent.build_index().now_or_never().and_then(Result::ok).expect("the model answers at once");
            end_case(project.index_name().to_owned());
        }
        assert_eq!(agent.run_test(test, &index, usize::MAX).now_or_never(), Some(Ok(())));
        end_case(project.test_name(position));
    }
    match project.runner {
        Runner::Plugin { .. } => cases,
        // Only a request can name a case.
        Runner::Headers => cases.into_iter().filter(|case| !case.exchanges.is_empty()).collect(),
        Runner::NoCases => {
            vec![Case::new(String::new(), cases.into_iter().flat_map(|case| case.exchanges).collect())]
        }
    }
}

/// For each case, its position among the earlier ones. A case is known by its questions first, and its name second.
pub(crate) fn pair(cases: &[Case], earlier: &[Case]) -> Vec<Option<usize>> {
    let by_question =
        Vec::from_iter(cases.iter().map(|case| earlier.iter().position(|old| old.shares_a_question(case))));
    let by_name = |case: &Case| {
        (0..earlier.len()).find(|&old| earlier[old].name == case.name && !by_question.contains(&Some(old)))
    };
    cases.iter().zip(&by_question).map(|(case, found)| found.or_else(|| by_name(case))).collect()
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spend {
    pub(crate) requests: f64,
    pub(crate) tokens: f64,
    pub(crate) dollars: f64,
}

impl Spend {
    pub(crate) const METRICS: [Metric; 3] = [Metric::Requests, Metric::TotalTokens, Metric::CostUsd];

    pub(crate) fn get(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Requests => Some(self.requests),
            Metric::TotalTokens => Some(self.tokens),
            Metric::CostUsd => Some(self.dollars),
            _ => None,
        }
    }

    /// What one of these cases spends when they all run from a cold cache. Each write is spread evenly over the
    /// cases that use it.
    pub(crate) fn of(case: &Case, among: &[&Case]) -> Self {
        let (mut spend, mut written) = (Self::default(), Vec::new());
        for Exchange { bill, .. } in &case.exchanges {
            let uses_prefix =
                |other: &&&Case| other.exchanges.iter().any(|own| own.bill.cached == bill.cached);
            let users = among.iter().filter(uses_prefix).count().max(1);
            let share = if written.contains(&bill.cached) { 0.0 } else { 1.0 / users as f64 };
            written.push(bill.cached);
            spend.requests += 1.0;
            spend.tokens += (bill.input + bill.output) as f64;
            spend.dollars += bill.cost(share);
        }
        spend
    }

    pub(crate) fn total(cases: &[&Case]) -> Self {
        cases.iter().map(|case| Self::of(case, cases)).fold(Self::default(), |sum, spend| Self {
            requests: sum.requests + spend.requests,
            tokens: sum.tokens + spend.tokens,
            dollars: sum.dollars + spend.dollars,
        })
    }

    pub(crate) fn dearest(cases: &[&Case]) -> f64 {
        cases.iter().map(|case| Self::of(case, cases).dollars).fold(0.0, f64::max)
    }
}
