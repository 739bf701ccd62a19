//! Where a run's money goes, how it could be less, and how it has moved over time.

use super::{MAX_LINES, Page, Table};
use crate::report::{History, RunReport};

impl Page {
    pub(super) fn sites(&mut self, run: &RunReport) {
        let mut table = Table::new(["call site", "requests", "tokens", "cost", ""]);
        for site in run.sites.iter().take(MAX_LINES) {
            let [name, requests, tokens, cost, parts] = site.cells();
            table.row([format!("- {name}"), requests, tokens, cost, parts]);
        }
        self.table(&table);
        if run.sites.len() > MAX_LINES {
            self.line(2, format!("… and {} more in the JSON report", run.sites.len() - MAX_LINES));
        }
    }

    pub(super) fn advice(&mut self, run: &RunReport) {
        self.gap();
        self.line(0, format!("Advice for {}: {}", run.name, run.spend_in_words()));
        self.sites(run);
        for (index, saving) in run.savings.iter().flatten().enumerate() {
            self.gap();
            self.line(2, format!("{}. [{}] {}", index + 1, saving.kind, saving.amount()));
            self.line(6, saving.finding());
            self.quote(&saving.details);
            self.line(6, saving.remedy());
        }
        self.gap();
        run.verdict_on_savings().iter().chain(&run.notes).for_each(|line| self.line(2, line));
    }

    pub(super) fn history(&mut self, history: &History) {
        self.gap();
        self.line(0, format!("History of {}", history.title()));
        let mut table =
            Table::new(History::HEADINGS.map(|heading| if heading == "why" { "" } else { heading }));
        history.rows().into_iter().for_each(|row| table.row(row));
        self.table(&table);
        self.gap();
        history.notes.iter().for_each(|note| self.line(2, note));
    }
}
