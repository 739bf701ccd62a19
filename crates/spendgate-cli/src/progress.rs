//! A progress bar with a time estimate. A log gets a line now and then instead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use spendgate::{Check, RunReport, Severity};
use spendgate_core::util::text::printable;

const WIDTH: usize = 24;
const LOG_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Progress {
    started: Instant,
    logged: Cell<Instant>,
    planned: Cell<usize>,
    done: Cell<usize>,
    /// The scenario, check and tool of each failure that has been shown.
    shown: RefCell<BTreeSet<(String, Check, Option<String>)>>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            logged: Instant::now().into(),
            planned: 0.into(),
            done: 0.into(),
            shown: RefCell::default(),
        }
    }

    pub(crate) fn plan(&self, runs: usize) {
        self.planned.update(|planned| planned + runs);
    }

    /// A long job shows each cause as soon as it is found.
    pub(crate) fn show_new_findings(&self, run: &RunReport) {
        let mut stderr = std::io::stderr();
        let clear = if stderr.is_terminal() { "\r\x1b[K" } else { "" };
        for finding in run.findings.iter().filter(|finding| finding.severity == Severity::Fail) {
            if self.shown.borrow_mut().insert((run.name.clone(), finding.check, finding.tool.clone())) {
                let (title, case) = (run.title(), finding.case.as_deref().unwrap_or_default());
                // The message names the case.
                let title = title.strip_suffix(&format!(" in {case}")).unwrap_or(&title);
                let line = format!("found {} in {title}: {}", finding.check, finding.message);
                let _ = writeln!(stderr, "{clear}{}", printable(&line));
            }
        }
    }

    pub(crate) fn advance(&self) {
        self.done.update(|done| done + 1);
        let (done, planned) = (self.done.get(), self.planned.get().max(self.done.get()));
        let left = self.started.elapsed().mul_f64((planned - done) as f64 / done as f64).as_secs();
        let filled = WIDTH * done / planned;
        let line = format!(
            "[{:<WIDTH$}] {done} of {planned} runs, about {}m {:02}s left",
            "#".repeat(filled),
            left / 60,
            left % 60
        );
        let mut stderr = std::io::stderr();
        if stderr.is_terminal() && planned > 1 {
            let _ = write!(stderr, "\r\x1b[K{line}");
        } else if done < planned && self.logged.get().elapsed() > LOG_EVERY {
            self.logged.set(Instant::now());
            let _ = writeln!(stderr, "{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if std::io::stderr().is_terminal() && self.planned.get() > 1 {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
