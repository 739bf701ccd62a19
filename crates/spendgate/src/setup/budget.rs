//! What a run may cost, and the rules that it is held to.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;
use spendgate_core::budget::Scenario;
use spendgate_core::util::{FileError, from_toml};
use spendgate_core::{Check, Metric};
use toml::Table;

use super::table::{inner, read, set, time};
use crate::{Error, ErrorKind};

/// Limits and rules, as in a file in `budgets/`. A budget is checked when it is handed over.
///
/// ```
/// use spendgate::{Budget, Metric};
///
/// let budget = Budget::new().max_tokens(20_000).max_retries(2).max_growth(Metric::CostUsd, 5.0).once("refund");
/// # let _ = spendgate::Session::builder().budget(budget)?;
/// # Ok::<(), spendgate::Error>(())
/// ```
///
/// For a key of the file that has no method here, start from its TOML:
///
/// ```
/// # use spendgate::Budget;
/// let budget = "tools.search.max_repeats = 5".parse::<Budget>()?.max_requests(10);
/// # let _ = spendgate::Session::builder().budget(budget)?;
/// # Ok::<(), spendgate::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Budget(Table);

impl Budget {
    /// Makes a budget with no limits of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the number of model requests, retries included.
    pub fn max_requests(self, requests: u64) -> Self {
        self.limit(Metric::Requests, "max", requests)
    }

    /// Limits the retries of a run or, where faults are injected, of each call.
    pub fn max_retries(self, retries: u64) -> Self {
        self.limit(Metric::Retries, "max", retries)
    }

    /// Limits the tokens, input and output together.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.limit(Metric::TotalTokens, "max", tokens)
    }

    /// Limits the cost, in US dollars.
    pub fn max_cost(self, dollars: f64) -> Self {
        self.max(Metric::CostUsd, dollars)
    }

    /// Limits any metric. A latency is in seconds.
    pub fn max(self, metric: Metric, most: f64) -> Self {
        self.limit(metric, "max", most)
    }

    /// Limits how far a metric may pass its baseline, in percent. Unless they have another limit, requests, tokens and
    /// cost may grow by 10. Only a [`Scenario`](crate::Scenario) has a baseline.
    pub fn max_growth(self, metric: Metric, percent: f64) -> Self {
        self.limit(metric, "growth", format!("{percent}%"))
    }

    /// Limits how many times its baseline a run may spend under faults. The default is 4.
    pub fn amplification(mut self, factor: f64) -> Self {
        set(&mut self.0, "amplification", factor);
        self
    }

    /// Sets the time after which a scenario's run is ended.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        set(&mut self.0, "timeout", time(timeout));
        self
    }

    /// Says that a tool has a side effect, and must never run twice with the same arguments.
    pub fn once(self, tool: &str) -> Self {
        self.rule(tool, "once", true)
    }

    /// Says that a tool is safe to run again, so that a repeat after a fault gets no warning.
    pub fn repeatable(self, tool: &str) -> Self {
        self.rule(tool, "once", false)
    }

    /// Sets the JSON Schema that a tool's results must fit. It needs the `contracts` feature.
    pub fn result_schema(self, tool: &str, schema: &Json) -> Self {
        self.rule(tool, "result", schema)
    }

    /// Makes a check's findings warnings, which do not fail a run.
    pub fn warn(self, check: Check) -> Self {
        self.check(check, "warn")
    }

    /// Makes a check's warnings fail a run.
    pub fn deny(self, check: Check) -> Self {
        self.check(check, "fail")
    }

    /// Turns a check off.
    pub fn allow(self, check: Check) -> Self {
        self.check(check, "off")
    }

    fn limit(mut self, metric: Metric, part: &str, value: impl ToString) -> Self {
        let (limits, metric) = (inner(&mut self.0, "limits"), metric.to_string());
        // The budget's TOML may already hold the limit in its short form, such as `5` or `"10%"`, which must be kept.
        let short = limits
            .get(&metric)
            .filter(|value| !value.is_table())
            .map(|value| value.as_str().map_or(value.to_string(), str::to_owned));
        let limit = inner(limits, &metric);
        if let Some(short) = short.filter(|value| !value.trim().eq_ignore_ascii_case("off")) {
            set(limit, if short.trim().ends_with('%') { "growth" } else { "max" }, short);
        }
        set(limit, part, value);
        self
    }

    fn rule(mut self, tool: &str, key: &str, value: impl ToString) -> Self {
        set(inner(inner(&mut self.0, "tools"), tool), key, value);
        self
    }

    fn check(mut self, check: Check, setting: &str) -> Self {
        set(inner(&mut self.0, "checks"), &check.to_string(), setting);
        self
    }

    /// Turns the budget into a scenario, taking from `others` whatever the budget leaves out.
    pub(crate) fn over(&self, others: &Scenario) -> Result<Scenario, Error> {
        let mut scenario = read("the budget", &self.0, |text| Scenario::parse(text, others))?;
        scenario.command.clone_from(&others.command);
        Ok(scenario)
    }

    pub(crate) fn list_to_text(budgets: &[Self]) -> String {
        let list = Vec::from_iter(budgets.iter().map(|budget| budget.0.clone()));
        Table::from_iter([("budget".to_owned(), list.into())]).to_string()
    }

    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, FileError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct List {
            budget: Vec<Table>,
        }
        Ok(from_toml::<List>(text)?.budget.into_iter().map(Self).collect())
    }
}

impl std::str::FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|error: toml::de::Error| {
            Error::of(ErrorKind::Invalid, format!("the budget is not TOML: {}", error.message()))
                .caused_by(error)
        })
    }
}
