//! OpenAI's Batch API, whose requests and results are files with one on each line.

use http::HeaderMap;

use super::{Carried, Entry, Format, Outcome, Row, documents};
use crate::Json;
use crate::json::object;
use crate::unmetered::{boundary, form_fields};

#[derive(Debug)]
pub(super) struct Batches;

impl Format for Batches {
    fn read_request(&self, path: &str, headers: &HeaderMap, body: &[u8]) -> Option<Carried<Entry>> {
        if path.ends_with("/batches") {
            return Some(Carried::File(Json::parse(body)?["input_file_id"].str()?.to_owned()));
        }
        let base = path.strip_suffix("/files")?;
        let fields = form_fields(body, boundary(headers)?);
        let field =
            |wanted: &str| fields.iter().find(|(name, _)| name == wanted).map(|(_, content)| *content);
        field("purpose").filter(|purpose| purpose == b"batch")?;
        let entry = |mut line: Json| {
            let path = format!("{base}{}", line["url"].str()?.trim_start_matches("/v1"));
            Some(Entry { key: line["custom_id"].str()?.to_owned(), path, body: line["body"].take() })
        };
        documents(field("file")?).map(entry).collect::<Option<_>>().map(Carried::Upload)
    }

    fn result_files(&self, batch: &str, answer: &Json) -> Vec<String> {
        let batches = answer["data"].items().iter().chain([answer]).filter(|it| it["id"] == batch);
        let files = batches.flat_map(|batch| [&batch["output_file_id"], &batch["error_file_id"]]);
        files.filter_map(Json::str).map(str::to_owned).collect()
    }

    fn row(&self) -> Option<Row> {
        Some(Row::OPENAI)
    }

    fn results(&self, mut line: Json) -> Vec<Outcome> {
        let Some(key) = line[Row::OPENAI.key].str().map(str::to_owned) else { return Vec::new() };
        // A request that has expired or was cancelled has no response.
        vec![match line[Row::OPENAI.reply]["status_code"].u64().and_then(|status| status.try_into().ok()) {
            Some(status) => Outcome { key, status, document: line[Row::OPENAI.reply]["body"].take() },
            None => Outcome { key, status: 408, document: object! { "error": line["error"].take() } },
        }]
    }
}
