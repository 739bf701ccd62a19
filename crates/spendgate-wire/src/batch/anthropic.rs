//! Anthropic's Message Batches.

use http::HeaderMap;

use super::{Carried, Entry, Format, Outcome, Row};
use crate::json::object;
use crate::{Json, encoding};

const PATH: &str = "/messages/batches";

#[derive(Debug)]
pub(super) struct MessageBatches;

impl Format for MessageBatches {
    fn read_request(&self, path: &str, _headers: &HeaderMap, body: &[u8]) -> Option<Carried<Entry>> {
        let path = format!("{}/messages", path.strip_suffix(PATH)?);
        let entry = |request: &mut Json| {
            let key = request["custom_id"].str()?.to_owned();
            Some(Entry { key, path: path.clone(), body: request["params"].take() })
        };
        Json::parse(body)?["requests"]
            .items_mut()
            .iter_mut()
            .map(entry)
            .collect::<Option<_>>()
            .map(Carried::Requests)
    }

    fn row(&self) -> Option<Row> {
        Some(Row::ANTHROPIC)
    }

    fn results(&self, mut line: Json) -> Vec<Outcome> {
        let mut result = line[Row::ANTHROPIC.reply].take();
        let (status, document) = match result["type"].text() {
            "succeeded" => (200, result["message"].take()),
            "errored" if result["error"]["error"]["type"] == "invalid_request_error" => {
                (400, result["error"].take())
            }
            "errored" => (500, result["error"].take()),
            ending => {
                (408, object! { "error": object! { "message": format!("the batch's request has {ending}") } })
            }
        };
        Vec::from_iter(line[Row::ANTHROPIC.key].str().map(|key| Outcome {
            key: key.to_owned(),
            status,
            document,
        }))
    }
}

/// A batch names the address of its results in full, which would lead a client round the proxy. Given the host and
/// path at which a client has asked, this returns what rewrites the answer, if that can be about batches.
pub fn with_results_at(
    host: &str,
    path: &str,
) -> Option<impl Fn(&HeaderMap, &[u8]) -> Option<String> + use<>> {
    let (before, after) = path.split_once(PATH)?;
    let batches = (!after.ends_with("/results")).then(|| format!("http://{host}{before}{PATH}"))?;
    Some(move |headers: &HeaderMap, body: &[u8]| {
        let redirect = |batch: &mut Json| {
            if batch["results_url"].str().is_some() {
                batch["results_url"] = format!("{batches}/{}/results", batch["id"].text()).into();
            }
        };
        let mut answer = Json::parse(encoding::decode(encoding::of(headers).as_deref(), body)?)?;
        match answer["data"].items() {
            [] => redirect(&mut answer),
            _ => answer["data"].items_mut().iter_mut().for_each(redirect),
        }
        Some(answer.encode())
    })
}
