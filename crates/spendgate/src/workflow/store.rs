//! Stores what a refresh has found, and says what it did.

use serde::{Deserialize, Serialize};
use spendgate_core::judge::{Changes, hosts_notes};
use spendgate_core::replay::redaction_note;
use spendgate_core::report::RunReport;
use spendgate_core::stored::Suite;
use spendgate_core::util::text;
use spendgate_core::{Run, Source, Usd};

use crate::Error;
use crate::project::{LoadedScenario, Project, Written, private_folder};

const NOT_FIT: &str = "Nothing was stored: only a run that passes can become a baseline.";
const UNCHANGED: &str = "Nothing changed, so nothing was written.";
const DRY_RUN: &str = "Nothing was stored, since this is a dry run.";
const PARTLY_KEPT: &str =
    "The cases that passed are kept. With --only-stale, a refresh pays only for the rest.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Storing {
    pub dry_run: bool,
    /// Why the baseline changes.
    pub note: Option<String>,
    /// The baseline under faults is to be made, with these runs beside those that a gate repeats.
    pub under_faults: Option<UnderFaults>,
}

/// Which cells of a sweep a baseline under faults has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnderFaults {
    Quick,
    Sweep,
}

/// Returns the notes for the report. `has_passed` says that all the runs did.
pub(super) fn store(
    loaded: &LoadedScenario,
    changes: &Changes,
    runs: &[Run],
    storing: &Storing,
    has_passed: bool,
) -> Result<Vec<String>, Error> {
    if changes.is_empty() {
        return Ok(vec![if has_passed && changes.fit > 0 { UNCHANGED } else { NOT_FIT }.into()]);
    }
    if storing.dry_run {
        return Ok(vec![DRY_RUN.into()]);
    }
    let name = &loaded.name;
    let is_paid = changes.stored.iter().any(|files| files.is_paid);
    if loaded.project.store(name, changes, &loaded.suite)? == Written::OnlyWhatWasPaidFor {
        let message =
            format!("another refresh changed the baselines of {name} while this one ran; run it again");
        return match (is_paid, has_passed) {
            (true, _) => Ok(vec![format!("Only what was paid for was stored, since {message}.")]),
            (false, false) => Ok(vec![format!("Nothing was stored, since {message}.")]),
            (false, true) => Err(Error::new(message)),
        };
    }

    let mut notes = Vec::new();
    if changes.left_out > 0 {
        let attempts = text::count(changes.left_out, "attempt");
        notes.push(format!("The baseline leaves out {attempts} that failed and had to be retried."));
    }
    notes.push(what_was_written(name, changes));
    if is_paid && !has_passed && !changes.is_whole {
        notes.push(PARTLY_KEPT.into());
    }
    let recorded = runs.first().filter(|run| run.source == Source::Live);
    notes.extend(recorded.into_iter().flat_map(hosts_notes));
    notes.extend(recorded.and_then(|run| redaction_note(&run.ledger, &run.scrubber)));
    Ok(notes)
}

fn what_was_written(name: &str, changes: &Changes) -> String {
    if changes.is_whole {
        let [baseline, recording, _] = Project::stored_files(name);
        return format!("Stored {baseline} and {recording}.");
    }
    let [baselines, recordings] = Project::case_folders(name);
    let counts = [("stored", changes.stored.len()), ("removed", changes.removed.len())];
    let done = counts
        .iter()
        .filter(|(_, cases)| *cases > 0)
        .map(|(verb, cases)| format!("{} {verb}", text::count(*cases, "case")));
    match Vec::from_iter(done).join(" and ") {
        done if done.is_empty() => {
            format!("No case changed. The list of the tests that make no call was updated, in {baselines}/.")
        }
        done => format!("{done}, in {baselines}/ and {recordings}/."),
    }
}

/// Stores what was paid for in a temporary folder, since the project would not take it.
pub(super) fn rescue(
    loaded: &LoadedScenario,
    changes: &Changes,
    reports: &[RunReport],
    error: &Error,
) -> Error {
    let kept = private_folder("spendgate-recorded-").ok().and_then(|folder| {
        let mut elsewhere = loaded.project.clone();
        elsewhere.root = folder.clone();
        elsewhere.store(&loaded.name, changes, &Suite::default()).ok()?;
        Some(format!(" It is kept in {}; copy its budgets/ into the project.", folder.display()))
    });
    let requests = text::count(reports.iter().map(|report| report.metrics.requests).sum::<u64>(), "request");
    let cost = reports.iter().map(|report| report.metrics.cost_usd).sum::<Option<Usd>>();
    let cost = cost.map(|cost| format!(" and cost {}", text::dollars(cost.dollars())));
    Error::new(format!(
        "{error}. The recording took {requests}{}.{}",
        cost.unwrap_or_default(),
        kept.unwrap_or_default()
    ))
}
