//! A reply that was known by its shape, and what the objects around it say of it.

use std::borrow::Cow;

use spendgate_core::cost::Estimator;
use spendgate_core::{Bill, Failure, Reply, Request};

use crate::dialect::{self, Dialect, Piece, Signs};
use crate::observed::Extent;
use crate::{Json, ModelCall, Observed, error};

/// How far below an object that holds a reply its request is looked for, as in `request.body.string`.
const REQUEST_DEPTH: usize = 3;
const MODEL_KEYS: [&str; 4] = ["model", "modelId", "model_id", "model_name"];
const TIME_KEYS: [&str; 5] = ["created", "created_at", "createTime", "timestamp", "recorded_at"];

/// A dialect that can be known by its shapes.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) dialect: &'static dyn Dialect,
    pub(super) signs: Signs,
}

pub struct Found {
    known: Known,
    document: Json,
    is_whole: bool,
    request: Option<Request>,
    model: Option<String>,
    time: Json,
    is_batch: bool,
}

/// What a found reply comes to.
pub struct Reading {
    /// It has only the model's name if the request was not found.
    pub request: Request,
    pub reply: Reply,
    pub failure: Option<Failure>,
    /// It is unknown if the reply has no counts.
    pub bill: Bill,
    /// When the call was made, as the file writes that.
    pub time: Json,
}

/// Returns the dialect that an object is a reply or an event of.
pub(super) fn recognise(value: &Json) -> Option<(Known, Piece)> {
    dialect::ALL.iter().find_map(|&dialect| {
        let signs = dialect.signs()?;
        Some((Known { dialect, signs }, (signs.piece)(value)?))
    })
}

/// Returns the usual path of the endpoint that sent an object, which is a reply, an event or a count of tokens.
pub fn path_shown_by(value: &Json, is_stream: bool) -> Option<String> {
    match recognise(value) {
        Some((known, _)) => (known.signs.path)(value, is_stream),
        None => dialect::ALL.iter().find_map(|it| (it.signs()?.path_of_count)(value)).map(str::to_owned),
    }
}

impl Found {
    pub(super) fn new(known: Known, document: Json, is_whole: bool) -> Self {
        let time = first_time(&document);
        Self { known, document, is_whole, request: None, model: None, time, is_batch: false }
    }

    /// Returns the reply that a value is by itself, if it is a whole one.
    pub fn whole(value: &Json) -> Option<Self> {
        let (known, piece) = recognise(value)?;
        matches!(piece, Piece::Whole | Piece::WholeOrLast).then(|| Self::new(known, value.clone(), true))
    }

    /// Returns the document of a reply that is whole.
    pub fn document(&self) -> Option<&Json> {
        self.is_whole.then_some(&self.document)
    }

    /// Returns whether anything shows which call it answers. The stray end of a stream does not.
    pub(super) fn is_of_a_call(&self) -> bool {
        let reply = self.known.dialect.read_reply(&self.document);
        reply.id.is_some()
            || !reply.blocks.is_empty()
            || self.known.dialect.read_usage(&self.document).is_some()
    }

    /// Returns whether two fields of one object hold the same reply, as a raw and a parsed copy do.
    pub(super) fn is_copy_of(&self, other: &Self) -> bool {
        self.document == other.document
    }

    /// Takes what is not yet known of the call from an object that holds this reply and no other.
    pub fn describe(&mut self, holder: &Json) {
        self.is_batch |= self.known.signs.batch_rows.iter().any(|row| row.is_shape_of(holder));
        if self.time.is_null() {
            self.time = first_time(holder);
        }
        if self.request.is_none()
            && let Some(body) = self.request_in(holder, REQUEST_DEPTH)
        {
            self.model = model_in(&body).or(self.model.take());
            self.request = Some(self.known.dialect.read_request("", &body));
        }
        self.model = self.model.take().or_else(|| model_in(holder));
    }

    /// Returns the innermost request, since a wrapper may repeat a request's keys in a form of its own.
    fn request_in<'a>(&self, value: &'a Json, depth: usize) -> Option<Cow<'a, Json>> {
        if let Some(text) = value.str() {
            let key = self.known.signs.prompt_key;
            let body =
                (text.trim_start().starts_with('{') && text.contains(key)).then(|| Json::parse(text))??;
            return self.is_request(&body).then_some(Cow::Owned(body));
        }
        if !value.is_object() || recognise(value).is_some() {
            return None;
        }
        let mut inner = value.fields().iter().take(if depth == 0 { 0 } else { usize::MAX });
        inner
            .find_map(|(_, value)| self.request_in(value, depth - 1))
            .or_else(|| self.is_request(value).then_some(Cow::Borrowed(value)))
    }

    fn is_request(&self, body: &Json) -> bool {
        match &body[self.known.signs.prompt_key] {
            Json::Array(items)
                if items.iter().any(|item| item["role"].or(&item["parts"]).present().is_some()) =>
            {
                true
            }
            Json::Array(_) | Json::String(_) => body["model"].str().is_some(),
            _ => false,
        }
    }

    pub fn read(self) -> Reading {
        let Known { dialect, signs } = self.known;
        let mut request = self.request.unwrap_or_default();
        (request.dialect, request.embeds) = (dialect.name().to_owned(), signs.embeds);
        request.name_tool_results();
        if request.model.is_empty() {
            let answered = || dialect.read_reply(&self.document).model;
            request.model = self.model.or_else(answered).unwrap_or_else(|| "unknown".into());
        }
        let failure = dialect.read_error(&self.document).map(|error| error::classify(200, None, error));
        let extent = if self.is_whole { Extent::Whole } else { Extent::Part };
        let observed =
            Observed::new(ModelCall::unseen(dialect, &request), 200, self.document, extent, failure);
        let mut bill = observed.bill(&request, &Estimator::default());
        if self.is_batch {
            request.service_tier = Some(Request::BATCH.into());
            bill = bill.at_tier_of(&request);
        }
        // The table has batch rates only from the day on which it first listed them, so a batch has today's prices.
        let time = if self.is_batch { Json::Null } else { self.time };
        Reading { request, reply: observed.reply(), failure: observed.failure, bill, time }
    }
}

fn model_in(object: &Json) -> Option<String> {
    MODEL_KEYS.iter().find_map(|key| object[*key].str()).map(str::to_owned)
}

fn first_time(object: &Json) -> Json {
    let is_plain = |value: &&Json| matches!(value, Json::Number(_) | Json::String(_));
    TIME_KEYS.iter().map(|key| &object[*key]).find(is_plain).cloned().unwrap_or_default()
}
