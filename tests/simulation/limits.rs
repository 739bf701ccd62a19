//! The scenario's limits, and whether the true spend keeps to them.

use spendgate::Metric;

use crate::project::{Project, Runner};
use crate::truth::{Case, Spend};

/// A replay estimates the tokens of changed text, so within this share of a limit either verdict is right.
pub(crate) const TOLERANCE: f64 = 0.05;

/// How many times its limit a figure may be, before one sample of each side must show that it is over.
const NOISE: f64 = 2.5;
const TOTAL: &str = "the total";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    growth_percent: u32,
    pub(crate) total_dollars: Option<f64>,
    case_dollars: Option<f64>,
    prices_changed_prompts: bool,
}

/// How far over a limit a figure must be to count.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Over {
    Surely,
    Possibly,
}

impl Over {
    pub(crate) fn holds(self, figure: f64, limit: f64) -> bool {
        match self {
            Self::Surely => figure > limit * (1.0 + TOLERANCE),
            Self::Possibly => figure > limit * (1.0 - TOLERANCE),
        }
    }
}

impl Limits {
    pub(crate) fn new(project: &Project, cases: &[Case]) -> Self {
        let (cases, limits) = (Vec::from_iter(cases), project.limits);
        let each_case = if project.runner == Runner::NoCases { None } else { limits.each_case };
        let rounded = |dollars: f64| (dollars * 1e6).round() / 1e6;
        Self {
            growth_percent: limits.growth_percent,
            prices_changed_prompts: limits.prices_changed_prompts,
            total_dollars: limits.total.map(|times| rounded(times * Spend::total(&cases).dollars)),
            case_dollars: each_case.map(|times| rounded(times * Spend::dearest(&cases))),
        }
    }

    pub(crate) fn scenario_file(&self) -> String {
        let growth = format!("\"+{}%\"", self.growth_percent);
        let cost = |max: Option<f64>| match max {
            Some(max) => format!("cost_usd = {{ growth = {growth}, max = {max} }}\n"),
            None => format!("cost_usd = {growth}\n"),
        };
        let mut text = format!(
            "command = [\"tests\"]\nreplay_hosts = [\"*\"]\n[limits]\nrequests = {growth}\ntotal_tokens = {growth}\n"
        );
        text += &cost(self.total_dollars);
        if self.prices_changed_prompts {
            text += "[checks]\nchanged-prompt = \"warn\"\n";
        }
        if self.case_dollars.is_some() {
            text += &format!("[cases.\"*\".limits]\n{}", cost(self.case_dollars));
        }
        text
    }

    /// How many times its baseline a figure may be.
    pub(crate) fn factor(&self, is_sampled: bool) -> f64 {
        (1.0 + f64::from(self.growth_percent) / 100.0) * if is_sampled { NOISE } else { 1.0 }
    }

    /// Describes a growth limit that one of these pairs is over, or their total. Each pair is a case before and now.
    /// The cases named in `sampled` are judged by samples of the model, which are allowed some noise.
    pub(crate) fn growth(&self, pairs: &[(&Case, &Case)], sampled: &[&str], over: Over) -> Option<String> {
        let (before, now): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let each = pairs.iter().map(|(old, new)| (&*new.name, Spend::of(old, &before), Spend::of(new, &now)));

        // Where one sample has fallen that far, chance can explain the rise of another, and the total decides.
        let is_noisy = each
            .clone()
            .any(|(name, before, now)| sampled.contains(&name) && before.dollars > NOISE * now.dollars);
        let each = each.filter(|(name, ..)| !(is_noisy && sampled.contains(name)));
        for (name, before, now) in each.chain([(TOTAL, Spend::total(&before), Spend::total(&now))]) {
            let is_sampled = sampled.contains(&name) || (name == TOTAL && !sampled.is_empty());
            let factor = self.factor(is_sampled);
            for metric in Spend::METRICS {
                let (before, now) = (before.get(metric)?, now.get(metric)?);
                let is_over = match metric {
                    Metric::Requests => now > before * factor + 1e-9,
                    _ => over.holds(now, before * factor),
                };
                if is_over {
                    return Some(format!("{metric} of {name} goes from {before} to {now}"));
                }
            }
        }
        None
    }

    pub(crate) fn is_case_over(&self, case: &Case, among: &[&Case], over: Over) -> bool {
        self.case_dollars.is_some_and(|max| over.holds(Spend::of(case, among).dollars, max))
    }

    /// Describes an absolute limit that one of these cases is over, or their total.
    pub(crate) fn absolute(&self, cases: &[&Case], over: Over) -> Option<String> {
        let total = Spend::total(cases).dollars;
        if self.total_dollars.is_some_and(|max| over.holds(total, max)) {
            return Some(format!("the total is ${total}, with {self:?}"));
        }
        let case = cases.iter().find(|case| self.is_case_over(case, cases, over))?;
        Some(format!("{} costs ${}, with {self:?}", case.name, Spend::of(case, cases).dollars))
    }
}
