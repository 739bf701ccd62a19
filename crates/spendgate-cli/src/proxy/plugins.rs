//! The routes by which a plugin says which test is running. Each takes and gives one JSON object.

use http::Uri;
use serde::Deserialize;
use serde_json::{Value, json};
use spendgate::internal::Worker;
use spendgate_core::budget::Outcome;

pub(super) const MOUNT: &str = "/spendgate/";
const WORKERS: &str = "/workers/";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    /// `None` stands for a shared fixture.
    case: Option<String>,
    inside: Option<String>,
    cases: Vec<String>,
    outcome: Told,
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Told {
    #[default]
    Passed,
    Failed,
    Skipped,
}

/// The worker whose address a request came to, and the request's address without that.
pub(super) fn worker_of(uri: &Uri) -> Option<(usize, Uri)> {
    let rest = uri.path_and_query()?.as_str().strip_prefix(WORKERS)?;
    let (number, rest) = rest.split_at(rest.find('/')?);
    number.parse().ok().zip(rest.parse().ok())
}

pub(super) fn answer(worker: &Worker, event: &str, body: &[u8]) -> Result<Value, String> {
    let Message { case, inside, cases, outcome, message } =
        serde_json::from_slice(body).map_err(|error| format!("the body must be a JSON object ({error})"))?;
    let skip = || json!({ "skip": case.as_deref().is_some_and(|case| worker.must_skip(case)) });
    Ok(match event {
        "worker" => json!({ "path": format!("{WORKERS}{}", worker.add()) }),
        "collected" => json!({ "left_out": worker.collected(cases) }),
        "start" => json!({ "left_out": worker.start(case.as_deref(), inside.as_deref()) }),
        "status" => skip(),
        "end" => {
            let outcome = match outcome {
                Told::Passed => Outcome::Passed,
                Told::Failed => Outcome::Failed(message.unwrap_or_default()),
                Told::Skipped => Outcome::Skipped,
            };
            worker.end(case.as_deref(), outcome);
            skip()
        }
        _ => return Err("there is no such route; use the same version of spendgate and of its plugin".into()),
    })
}
