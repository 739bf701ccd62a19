//! Batches: many model requests that are submitted at once, and whose replies are fetched later at a lower price.

mod anthropic;
mod gemini;
mod openai;
mod row;

use std::collections::HashMap;

use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, Uri};
use spendgate_core::Request;

pub use self::anthropic::with_results_at;
pub(crate) use self::row::Row;
use crate::{End, Json, ModelCall, Observed, Reader, Route, encoding};

const FORMATS: [&dyn Format; 3] = [&anthropic::MessageBatches, &openai::Batches, &gemini::Inline];

/// How one provider takes batches.
trait Format: std::fmt::Debug + Sync {
    fn read_request(&self, path: &str, headers: &HeaderMap, body: &[u8]) -> Option<Carried<Entry>>;

    /// Returns the id in the answer to an upload or a submission.
    fn id<'a>(&self, answer: &'a Json) -> Option<&'a str> {
        answer["id"].str()
    }

    /// Returns the ids of the files that hold the results of a batch, as far as this answer tells.
    fn result_files(&self, _batch: &str, _answer: &Json) -> Vec<String> {
        Vec::new()
    }

    /// Returns the shape of its results, if they have the keys that the client gave its requests.
    fn row(&self) -> Option<Row> {
        None
    }

    /// Returns the results in one line of an answer, or in the whole of it.
    fn results(&self, answer: Json) -> Vec<Outcome>;
}

/// One request of a batch, as it would be sent by itself.
struct Entry {
    key: String,
    path: String,
    body: Json,
}

/// What one request of a batch would have been answered by itself.
struct Outcome {
    key: String,
    status: u16,
    document: Json,
}

/// What a request carries.
#[derive(Clone, Debug)]
pub enum Carried<T = Item> {
    /// A file of requests. Nothing is spent until a batch names it.
    Upload(Vec<T>),
    /// A batch of the requests in an uploaded file.
    File(String),
    Requests(Vec<T>),
}

/// One request of a batch.
#[derive(Clone, Debug)]
pub struct Item {
    /// What its result is known by.
    pub key: String,
    pub call: ModelCall,
    pub request: Request,
}

/// A request that uploads or submits a batch, all of whose requests can be read.
#[derive(Debug)]
pub struct Submission {
    format: &'static dyn Format,
    pub carried: Carried,
}

impl Submission {
    pub fn of(method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        if method != Method::POST {
            return None;
        }
        let body = encoding::decode(encoding::of(headers).as_deref(), body)?;
        let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
        let read = |format: &'static dyn Format| Some((format, format.read_request(&path, headers, &body)?));
        let (format, carried) = FORMATS.into_iter().find_map(read)?;
        let mut headers = headers.clone();
        headers.remove(CONTENT_ENCODING);
        let items = |entries: Vec<Entry>| {
            let items = entries.into_iter().map(|entry| entry.into_item(uri, &headers));
            items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())
        };
        let carried = match carried {
            Carried::Upload(entries) => Carried::Upload(items(entries)?),
            Carried::Requests(entries) => Carried::Requests(items(entries)?),
            Carried::File(id) => Carried::File(id),
        };
        Some(Self { format, carried })
    }

    /// Returns the id that the provider has given to the file or the batch.
    pub fn id(&self, headers: &HeaderMap, answer: &[u8]) -> Option<String> {
        let answer = Json::parse(encoding::decode(encoding::of(headers).as_deref(), answer)?)?;
        self.format.id(&answer).map(str::to_owned)
    }
}

impl Entry {
    fn into_item(self, batch: &Uri, headers: &HeaderMap) -> Option<Item> {
        let mut address = batch.clone().into_parts();
        address.path_and_query = Some(self.path.parse().ok()?);
        let (uri, body) = (Uri::from_parts(address).ok()?, self.body.without(&["stream"]).encode());
        let Route::Model(call, request) = Route::of(&Method::POST, &uri, headers, body.as_bytes()) else {
            return None;
        };
        let request = Request { service_tier: Some(Request::BATCH.into()), timeout_ms: None, ..request };
        Some(Item { key: self.key, call, request })
    }
}

/// The batches whose results are still to come.
#[derive(Debug, Default)]
pub struct Pending(Vec<Batch>);

#[derive(Debug)]
struct Batch {
    format: &'static dyn Format,
    id: String,
    result_files: Vec<String>,
    /// The index of each request's record, by its key.
    open: HashMap<String, (usize, ModelCall)>,
    /// In a replay, the key that this run has in the place of each recorded one.
    own_keys: HashMap<String, String>,
}

impl Batch {
    fn is_named_in(&self, path: &str) -> bool {
        path.split('/').any(|part| part == self.id || self.result_files.iter().any(|file| file == part))
    }
}

impl Pending {
    /// Takes note of a batch that has been made. Each item comes with the index of its record.
    pub fn add(&mut self, made: &Submission, id: String, items: impl Iterator<Item = (usize, Item)>) {
        let open = items.map(|(index, item)| (item.key, (index, item.call))).collect();
        self.0.push(Batch {
            format: made.format,
            id,
            result_files: Vec::new(),
            open,
            own_keys: HashMap::new(),
        });
    }

    /// Takes note of a batch whose recorded results have other keys than its requests now have.
    pub fn add_replayed(&mut self, made: &Submission, id: String, own_keys: HashMap<String, String>) {
        self.0.push(Batch {
            format: made.format,
            id,
            result_files: Vec::new(),
            open: HashMap::new(),
            own_keys,
        });
    }

    /// Returns recorded results with this run's keys, or `None` if the answer needs no change.
    pub fn with_own_keys(&self, path: &str, body: &[u8]) -> Option<String> {
        let batch = self.0.iter().rfind(|batch| batch.is_named_in(path) && !batch.own_keys.is_empty())?;
        let (key, mut is_changed) = (batch.format.row()?.key, false);
        let lines = String::from_iter(documents(body).map(|mut line| {
            if let Some(own) = batch.own_keys.get(line[key].text()) {
                (line[key], is_changed) = (own.as_str().into(), true);
            }
            line.encode() + "\n"
        }));
        is_changed.then_some(lines)
    }

    /// Returns whether the answer to a request for this path may tell of a batch's results.
    pub fn awaits(&self, path: &str) -> bool {
        self.0.iter().any(|batch| path.ends_with("/batches") || batch.is_named_in(path))
    }

    /// Returns the results in an answer, each with the index of its record. None is returned twice.
    pub fn finish(&mut self, path: &str, headers: &HeaderMap, body: &[u8]) -> Vec<(usize, Observed)> {
        let body = encoding::decode(encoding::of(headers).as_deref(), body).unwrap_or_default();
        let mut finished = Vec::new();
        for answer in documents(&body) {
            for batch in &mut self.0 {
                batch.result_files.extend(batch.format.result_files(&batch.id, &answer));
            }
            let Some(batch) = self.0.iter_mut().find(|batch| batch.is_named_in(path)) else { continue };
            for Outcome { key, status, document } in batch.format.results(answer) {
                let Some((index, call)) = batch.open.remove(&key) else { continue };
                let mut reader = Reader::new(&call, status, &HeaderMap::new());
                reader.push(document.encode().as_bytes());
                finished.push((index, reader.finish(End::Complete)));
            }
        }
        self.0.retain(|batch| !batch.open.is_empty() || !batch.own_keys.is_empty());
        finished
    }
}

/// Returns a body as one JSON document, or else as one for each line. A line that is not JSON is null.
fn documents(body: &[u8]) -> impl Iterator<Item = Json> {
    let whole = Json::parse(body);
    let lines = if whole.is_some() { &[][..] } else { body }.split(|byte| *byte == b'\n');
    let lines = lines.filter(|line| !line.trim_ascii().is_empty());
    whole.into_iter().chain(lines.map(|line| Json::parse(line).unwrap_or_default()))
}
