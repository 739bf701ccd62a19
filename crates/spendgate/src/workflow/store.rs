//! Stores what a refresh has found, and says what it did.

use spendgate_core::judge::{CaseChanges, Judge};
use spendgate_core::replay::redaction_note;
use spendgate_core::report::RunReport;
use spendgate_core::util::text;
use spendgate_core::{Run, Source, Usd};

use crate::Error;
use crate::project::{LoadedScenario, Project};

pub(super) const NOT_FIT: &str = "Nothing was stored: only a run that passes can become a baseline.";
const UNCHANGED: &str = "Nothing changed, so nothing was written.";
const DRY_RUN: &str = "Nothing was stored, since this is a dry run.";

#[derive(Clone, Debug, Default)]
pub struct Storing {
    pub dry_run: bool,
    /// Why the baseline changes.
    pub note: Option<String>,
}

pub(super) fn store(
    loaded: &LoadedScenario,
    judge: &Judge<'_>,
    runs: &[Run],
    storing: &Storing,
) -> Result<Vec<String>, Error> {
    let mut notes = match runs.iter().any(|run| run.suite.is_some()) {
        true => store_cases(loaded, judge.case_changes(runs), storing)?,
        false => store_whole(loaded, judge, runs, storing)?,
    };
    let recorded = runs.first().filter(|run| run.source == Source::Live);
    notes.extend(recorded.and_then(|run| redaction_note(&run.ledger, &run.scrubber)));
    Ok(notes)
}

/// Stores what was paid for in a temporary folder, since the project would not take it.
pub(super) fn rescue(
    loaded: &LoadedScenario,
    judge: &Judge<'_>,
    (runs, reports): (&[Run], &[RunReport]),
    storing: &Storing,
    error: &Error,
) -> Error {
    let kept = tempfile::Builder::new().prefix("spendgate-recorded-").tempdir().ok().and_then(|folder| {
        let mut elsewhere = loaded.clone();
        elsewhere.project.root = folder.path().into();
        store(&elsewhere, judge, runs, storing).ok()?;
        Some(format!(" It is kept in {}; copy its budgets/ into the project.", folder.keep().display()))
    });
    let requests = text::count(reports.iter().map(|it| it.metrics.requests).sum::<u64>(), "request");
    let cost = reports.iter().map(|it| it.metrics.cost_usd).sum::<Option<Usd>>();
    let cost = cost.map(|cost| format!(" and cost {}", text::dollars(cost.dollars())));
    Error::new(format!(
        "{error}. The recording took {requests}{}.{}",
        cost.unwrap_or_default(),
        kept.unwrap_or_default()
    ))
}

fn store_whole(
    loaded: &LoadedScenario,
    judge: &Judge<'_>,
    runs: &[Run],
    storing: &Storing,
) -> Result<Vec<String>, Error> {
    let mut snapshot = match judge.snapshot(runs) {
        None => return Ok(vec![NOT_FIT.into()]),
        Some(snapshot) if judge.is_unchanged(&snapshot) && storing.note.is_none() => {
            return Ok(vec![UNCHANGED.into()]);
        }
        Some(_) if storing.dry_run => return Ok(vec![DRY_RUN.into()]),
        Some(snapshot) => snapshot,
    };
    snapshot.baseline.note = storing.note.clone();
    let written = loaded.project.store_pair(&loaded.name, &snapshot)?;
    let attempts = text::count(snapshot.left_out, "attempt");
    let left_out = (snapshot.left_out > 0)
        .then(|| format!("The baseline leaves out {attempts} that failed and had to be retried."));
    Ok(left_out.into_iter().chain([format!("Stored {}.", written.join(" and "))]).collect())
}

fn store_cases(
    loaded: &LoadedScenario,
    mut changes: CaseChanges,
    storing: &Storing,
) -> Result<Vec<String>, Error> {
    let counts = [("stored", changes.stored.len()), ("removed", changes.removed.len())];
    let done = Vec::from_iter(
        counts
            .iter()
            .filter(|it| it.1 > 0)
            .map(|(verb, cases)| format!("{} {verb}", text::count(*cases, "case"))),
    );
    if done.is_empty() || storing.dry_run {
        return Ok(vec![if done.is_empty() { UNCHANGED } else { DRY_RUN }.into()]);
    }
    changes.stored.iter_mut().for_each(|(baseline, _)| baseline.note = storing.note.clone());
    loaded.project.store_cases(&loaded.name, &changes)?;
    let [baselines, recordings] = Project::case_folders(&loaded.name);
    Ok(vec![format!("{}, in {baselines}/ and {recordings}/.", done.join(" and "))])
}
