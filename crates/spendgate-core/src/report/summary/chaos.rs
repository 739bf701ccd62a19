//! Many runs under faults, on one screen.

use super::Page;
use crate::budget::Severity;
use crate::report::group::groups;
use crate::report::tally::tally;
use crate::report::{Group, LeftRun, Report, RunReport};
use crate::util::text;

/// How many causes are shown in full, with their run, their fix and their command.
const MAX_IN_FULL: usize = 5;
const MAX_CAUSES: usize = 14;
const MAX_QUOTED: usize = 3;
const MAX_FAULTS: usize = 6;

impl Page {
    pub(super) fn causes(&mut self, runs: &[&RunReport]) {
        let is_finished = |run: &&RunReport| run.chaos.as_ref().is_some_and(|chaos| !chaos.unfinished);
        let groups = groups(runs.iter().copied().filter(is_finished));
        for (position, group) in groups.iter().take(MAX_CAUSES).enumerate() {
            let Group { run, finding, runs, symptoms, .. } = group;
            let severity = if finding.known { "known".into() } else { finding.severity.to_string() };
            let (runs, title) = (text::count(*runs, "run"), run.title());
            let is_in_full = position < MAX_IN_FULL && !finding.known;
            if position <= MAX_IN_FULL {
                self.gap();
            }
            let also = symptoms
                .iter()
                .map(|symptom| format!("With it: fail [{}] {}", symptom.check, symptom.message));
            if !is_in_full {
                self.line(
                    2,
                    format!("{severity} [{}] {} (in {runs} of {})", finding.check, finding.message, run.name),
                );
                also.for_each(|line| self.line(6, line));
                continue;
            }
            self.line(2, format!("{severity} [{}] {}", finding.check, finding.message));
            self.line(6, format!("In {runs}, at worst {title}."));
            group.spread().into_iter().chain(also).for_each(|line| self.line(6, line));
            if position == 0 {
                self.quote(&finding.details[finding.details.len().saturating_sub(MAX_QUOTED)..]);
            }
            self.line(6, &finding.fix);
            if finding.severity > Severity::Warn
                && let Some(next) = &run.next
            {
                self.line(6, format!("{}: {}", next.purpose, next.command));
            }
        }
        if groups.len() > MAX_CAUSES {
            self.line(2, format!("… and {} more in the JSON report", groups.len() - MAX_CAUSES));
        }
    }

    /// How the cells of each sweep came out, and what was not tried.
    pub(super) fn coverage(&mut self, report: &Report) {
        self.gap();
        for grid in report.grids() {
            let runs = grid.rows.iter().flat_map(|row| row.runs.iter().flatten().copied());
            if let Some(each) = tally(runs, 0) {
                self.line(
                    0,
                    format!("Sweep of {}: {each}. A .html or .md --report shows every cell.", grid.name),
                );
                for note in grid.untested() {
                    self.line(0, note);
                }
            }
        }
        for (run, chaos) in report.runs.iter().filter_map(|run| Some((run, run.chaos.as_ref()?))) {
            if !chaos.left.is_empty() {
                let left = text::count(chaos.left.len(), "run");
                self.line(
                    0,
                    format!(
                        "Not tried: {left} of {}, with {}.",
                        run.name,
                        LeftRun::listed(&chaos.left, MAX_FAULTS)
                    ),
                );
            }
        }
    }
}
