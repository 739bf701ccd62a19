//! Makes a failing history as small as it can be while it still fails in the same way.

use crate::edit::Edit;
use crate::history::{History, Mode, Refresh, Step};
use crate::project::{OnError, Runner, SiteKind};

pub(crate) fn shrink(mut history: History, still_fails: impl Fn(&History) -> bool) -> History {
    while let Some(smaller) = simpler(&history).into_iter().find(&still_fails) {
        history = smaller;
    }
    history
}

/// The histories that are one change simpler, with the largest changes first.
fn simpler(history: &History) -> Vec<History> {
    let mut all = Vec::new();
    let mut propose = |change: &dyn Fn(&mut History)| {
        let mut changed = history.clone();
        change(&mut changed);
        if changed != *history && changed.project.makes_calls() && !changed.project.sites.is_empty() {
            all.push(changed);
        }
    };
    for (at, step) in history.steps.iter().enumerate().rev() {
        propose(&|history| drop(history.steps.remove(at)));
        for simpler in simpler_steps(step) {
            propose(&|history| history.steps[at] = simpler.clone());
        }
    }
    for (at, test) in history.project.tests.iter().enumerate() {
        propose(&|history| drop(history.project.tests.remove(at)));
        for call in 0..test.calls.len() {
            propose(&|history| _ = history.project.tests[at].calls.remove(call));
            propose(&|history| history.project.tests[at].calls[call].notes = 0);
        }
    }
    for (at, site) in history.project.sites.iter().enumerate() {
        propose(&|history| _ = history.project.sites.remove(at));
        if !matches!(site.kind, SiteKind::Cacheable { .. }) {
            propose(&|history| history.project.sites[at].kind = SiteKind::Chat);
        }
    }
    for at in 0..history.project.traits.len() {
        propose(&|history| _ = history.project.traits.remove(at));
    }
    if let Runner::Plugin { .. } = history.project.runner {
        propose(&|history| history.project.runner = Runner::Plugin { workers: 1 });
    }
    propose(&|history| history.project.on_error = OnError::Raise);
    propose(&|history| history.project.limits.total = None);
    propose(&|history| history.project.limits.each_case = None);
    all
}

fn simpler_steps(step: &Step) -> Vec<Step> {
    match *step {
        Step::Gate { against_main, accident } => {
            vec![Step::Gate { against_main: false, accident }, Step::Gate { against_main, accident: None }]
        }
        Step::FollowAdvice { against_main } => vec![
            Step::Gate { against_main, accident: None },
            Step::Refresh(Refresh { mode: Mode::Live, accident: None }),
            Step::FollowAdvice { against_main: false },
        ],
        Step::Refresh(refresh) => vec![Step::Refresh(Refresh { accident: None, ..refresh })],
        Step::TwoRefreshes(first, second) => vec![Step::Refresh(first), Step::Refresh(second)],
        Step::Edit(Edit::Insert { at, ref test }) if test.calls.len() > 1 => {
            let mut test = test.clone();
            test.calls.pop();
            vec![Step::Edit(Edit::Insert { at, test })]
        }
        Step::Edit(_) | Step::Merge => Vec::new(),
    }
}
