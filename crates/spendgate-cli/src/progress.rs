//! A progress bar with a time estimate. A log gets a line now and then instead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use spendgate::{Check, RunReport, Severity};
use spendgate_core::util::text::printable;

const TEMPLATE: &str = "[{bar:24}] {pos} of {len} runs, about {eta} left";
const LOG_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Progress {
    /// It clears its line when it is dropped.
    bar: ProgressBar,
    logged: Cell<Instant>,
    /// The scenario, check and tool of each failure that has been shown.
    shown: RefCell<BTreeSet<(String, Check, Option<String>)>>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let style =
            ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("# ");
        let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden()).with_style(style);
        Self { bar, logged: Instant::now().into(), shown: RefCell::default() }
    }

    pub(crate) fn plan(&self, runs: usize) {
        self.bar.inc_length(runs as u64);
    }

    /// A long job shows each cause as soon as it is found.
    pub(crate) fn show_new_findings(&self, run: &RunReport) {
        for finding in run.findings.iter().filter(|finding| finding.severity == Severity::Fail) {
            if self.shown.borrow_mut().insert((run.name.clone(), finding.check, finding.tool.clone())) {
                let (title, case) = (run.title(), finding.case.as_deref().unwrap_or_default());
                // The message names the case.
                let title = title.strip_suffix(&format!(" in {case}")).unwrap_or(&title);
                let line = format!("found {} in {title}: {}", finding.check, finding.message);
                self.print(&printable(&line));
            }
        }
    }

    pub(crate) fn advance(&self) {
        let (done, planned) = (self.bar.position() + 1, self.bar.length().unwrap_or_default());
        // The bar appears once a run has ended, so that it has an estimate and follows the output of `setup`.
        if planned > 1 && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.update(|state| {
            state.set_len(planned.max(done));
            state.set_pos(done);
        });
        if self.bar.is_hidden() && done < planned && self.logged.get().elapsed() > LOG_EVERY {
            self.logged.set(Instant::now());
            self.print(&format!("{done} of {planned} runs, about {:#} left", HumanDuration(self.bar.eta())));
        }
    }

    pub(crate) fn print(&self, line: &str) {
        self.bar.suspend(|| _ = writeln!(std::io::stderr(), "{line}"));
    }
}
