//! The words in which every format shows call sites and savings.

use super::{PartTotals, SiteTotals};
use crate::analysis::Saving;
use crate::ledger::Usd;
use crate::util::text;

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Saving {
    /// The amount in words, such as `saves $0.0213 a run (61%), $21.30 a month`.
    #[doc(hidden)]
    pub fn amount(&self) -> String {
        let share = percent(self.share);
        match (self.saves_usd.map(Usd::dollars), self.monthly_usd.map(Usd::dollars)) {
            (Some(run), Some(month)) => {
                format!("saves {} a run ({share}), {} a month", text::dollars(run), text::dollars(month))
            }
            (Some(run), None) => {
                format!(
                    "saves {} a run ({share}), {} in 1,000 runs",
                    text::dollars(run),
                    text::dollars(1000.0 * run)
                )
            }
            (None, _) => format!(
                "saves the price of {} a run ({share})",
                text::count(self.saves_tokens, "input token")
            ),
        }
    }

    #[doc(hidden)]
    pub fn finding(&self) -> String {
        format!("In {}: {}.", self.place, self.message)
    }

    #[doc(hidden)]
    pub fn remedy(&self) -> String {
        let warning = if self.may_change_behavior {
            " This could change what the model does, so try it live."
        } else {
            ""
        };
        format!("{}{warning}", self.fix)
    }
}

impl SiteTotals {
    /// A part's share of the site's cost, or of its tokens where it has no price.
    #[doc(hidden)]
    pub fn share_of(&self, part: &PartTotals) -> f64 {
        match part.cost_usd.zip(self.cost_usd).filter(|(_, all)| *all > Usd::ZERO) {
            Some((part, all)) => part.dollars() / all.dollars(),
            None => part.tokens as f64 / self.tokens.max(1) as f64,
        }
    }

    /// Its name, requests, tokens and cost, and its largest parts.
    #[doc(hidden)]
    pub fn cells(&self) -> [String; 5] {
        let mut parts = Vec::from_iter(self.parts.iter().map(|part| (self.share_of(part), &part.part)));
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let parts = parts
            .iter()
            .take(2)
            .filter(|(share, _)| *share >= 0.05)
            .map(|(share, part)| format!("{} {part}", percent(*share)));
        [
            text::excerpt(&self.name, 64),
            text::thousands(self.requests),
            text::thousands(self.tokens),
            self.cost_usd.map_or("unknown".into(), |cost| text::dollars(cost.dollars())),
            Vec::from_iter(parts).join(", "),
        ]
    }
}
