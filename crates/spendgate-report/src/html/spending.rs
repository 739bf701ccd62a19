//! A bar for each call site, divided by kind of block.

use askama::Template;
use spendgate_core::report::SiteTotals;
use spendgate_core::util::text;

use super::{line, percent};

const MAX_SITES: usize = 20;
/// The parts of a bar, in the order of their colours, of which the first four are those of the chart of context.
const PARTS: [&str; 8] = [
    "tool definitions",
    "system prompt",
    "history",
    "tool results",
    "user messages",
    "attachments",
    "input",
    "output",
];

#[derive(Template)]
#[template(path = "spending.html", whitespace = "minimize")]
pub(super) struct SiteChart<'a> {
    sites: &'a [SiteTotals],
    is_priced: bool,
}

impl<'a> SiteChart<'a> {
    pub(super) fn of(sites: &'a [SiteTotals]) -> Option<Self> {
        (!sites.is_empty())
            .then(|| Self { sites, is_priced: sites.iter().all(|site| site.cost_usd.is_some()) })
    }

    fn size(&self, site: &SiteTotals) -> f64 {
        match site.cost_usd {
            Some(cost) if self.is_priced => cost.dollars(),
            _ => site.tokens as f64,
        }
    }

    fn width(&self, site: &SiteTotals) -> String {
        percent(self.size(site), self.sites.iter().map(|site| self.size(site)).fold(0.0, f64::max))
    }

    /// Returns the colour, width and tooltip of each stretch of a site's bar.
    fn stretches(site: &SiteTotals) -> Vec<(usize, String, String)> {
        let stretch = |part: &spendgate_core::report::PartTotals| {
            let cost =
                part.cost_usd.map(|cost| format!(", {}", text::dollars(cost.dollars()))).unwrap_or_default();
            let colour = PARTS.iter().position(|name| *name == part.part).unwrap_or(6) + 1;
            (
                colour,
                percent(site.share_of(part), 1.0),
                format!("{}: {}{cost}", part.part, text::count(part.tokens, "token")),
            )
        };
        site.parts.iter().map(stretch).collect()
    }

    fn has_part(&self, name: &str) -> bool {
        self.sites.iter().flat_map(|site| &site.parts).any(|part| part.part == name)
    }
}
