//! Embeddings, in each provider's form. Their vectors can be replayed, but not made up.

use http::HeaderMap;
use spendgate_core::{Basis, Bill, BlockKind, Charge, Reply, Request, Usage};

use super::chat::Chat;
use super::gemini::{self, Gemini, one_or_many};
use super::ollama::Ollama;
use super::prompt::{Prompt, settings};
use super::vercel::{self, Gateway};
use super::{Dialect, Endpoint, Piece, Signs, Writer, openai};
use crate::batch::Row;
use crate::fields::{self, Shape};
use crate::quota::QuotaHeaders;
use crate::render::Problem;
use crate::{Json, Keys, Rendered};

#[derive(Debug)]
pub(super) struct OpenAiEmbeddings;

impl Dialect for OpenAiEmbeddings {
    fn name(&self) -> &'static str {
        "openai-embeddings"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&openai::KEYS)
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        path.ends_with("/embeddings").then_some(Endpoint::Embedding)
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::openai::EMBEDDINGS
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let mut prompt = Prompt::default();
        match one_or_many(&body["input"]) {
            [Json::Number(_), ..] => prompt.text(BlockKind::User, &body["input"].to_text()),
            inputs => inputs.iter().for_each(|input| prompt.part(BlockKind::User, input)),
        }
        // Ollama's older `/api/embeddings` has its one input here.
        prompt.text(BlockKind::User, body["prompt"].text());
        Request {
            model: openai::asked_model(path, body).to_owned(),
            prompt: prompt.blocks,
            // The recorded vectors cannot answer a request for another length.
            billing_options: settings([("dimensions", body["dimensions"].or(&body["output_dimension"]))]),
            ..Request::default()
        }
    }

    fn quota_headers(&self) -> Option<QuotaHeaders> {
        Some(QuotaHeaders::OpenAi)
    }

    fn signs(&self) -> Option<Signs> {
        let piece = |value: &Json| {
            let has_vectors =
                value["data"].items().first().is_some_and(|first| !first["embedding"].is_null());
            (has_vectors && value["model"].str().is_some()).then_some(Piece::Whole)
        };
        Some(Signs {
            path: |_, _| Some("/v1/embeddings".into()),
            batch_rows: &[Row::OPENAI],
            embeds: true,
            ..Signs::new(piece, "input")
        })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        Reply { model: document["model"].str().map(str::to_owned), ..Reply::default() }
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let counts = &document["usage"];
        // Voyage gives only a total.
        let usage = Usage::new(counts["prompt_tokens"].or(&counts["total_tokens"]).u64()?, 0);
        Some(Bill::new(
            Basis::Reported,
            Charge { usage, quote: openai::quote(counts, usage), ..Charge::default() },
        ))
    }
}

impl Writer for OpenAiEmbeddings {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        if document["usage"].is_object() {
            let tokens = usage.input_tokens;
            document["usage"] = crate::json::object! { "prompt_tokens": tokens, "total_tokens": tokens };
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        Chat.write_error(problem)
    }
}

#[derive(Debug)]
pub(super) struct GeminiEmbeddings;

impl Dialect for GeminiEmbeddings {
    fn name(&self) -> &'static str {
        "gemini-embeddings"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&gemini::KEYS)
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        match gemini::model_and_method(path)? {
            (_, "embedContent" | "batchEmbedContents") => Some(Endpoint::Embedding),
            (model, "predict") if model.contains("embedding") => Some(Endpoint::Embedding),
            _ => None,
        }
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::gemini::EMBEDDINGS
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let mut prompt = Prompt::default();
        let inputs = one_or_many(body["requests"].or(&body["instances"]).or(body));
        inputs.iter().for_each(|input| gemini::read_content(&mut prompt, &input["content"]));
        let options = body["parameters"].or(inputs.first().unwrap_or(body));
        Request {
            model: gemini::model_and_method(path).unwrap_or_default().0.to_owned(),
            prompt: prompt.blocks,
            billing_options: settings([("dimensions", gemini::field(options, "outputDimensionality"))]),
            ..Request::default()
        }
    }

    fn read_reply(&self, _document: &Json) -> Reply {
        Reply::default()
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        Gemini.read_usage(document).or_else(|| {
            let predictions = document["predictions"].items().iter();
            let counts = predictions.filter_map(|one| one["embeddings"]["statistics"]["token_count"].u64());
            let usage = Usage::new(counts.reduce(u64::saturating_add)?, 0);
            Some(Bill::new(Basis::Reported, Charge { usage, ..Charge::default() }))
        })
    }
}

impl Writer for GeminiEmbeddings {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        if self.read_usage(document).is_some() {
            Gemini.write_usage(document, usage);
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        Gemini.write_error(problem)
    }
}

#[derive(Debug)]
pub(super) struct VercelEmbeddings;

impl Dialect for VercelEmbeddings {
    fn name(&self) -> &'static str {
        "vercel-embeddings"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&vercel::KEYS)
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        path.ends_with("/embedding-model").then_some(Endpoint::Embedding)
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::vercel::EMBEDDING_MODEL
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        OpenAiEmbeddings.read_request(path, &body.clone().with("input", &body["values"]))
    }

    fn complete_request(&self, headers: &HeaderMap, request: &mut Request) {
        request.model = vercel::header(headers, "ai-model-id").to_owned();
    }

    fn read_reply(&self, _document: &Json) -> Reply {
        Reply::default()
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let usage = Usage::new(document["usage"]["tokens"].u64()?, 0);
        Some(Bill::new(Basis::Reported, Charge { usage, ..Charge::default() }))
    }

    fn price_list(&self) -> Option<&'static str> {
        Gateway.price_list()
    }
}

impl Writer for VercelEmbeddings {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        document["usage"] = crate::json::object! { "tokens": usage.input_tokens };
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        Gateway.write_error(problem)
    }
}

#[derive(Debug)]
pub(super) struct OllamaEmbeddings;

impl Dialect for OllamaEmbeddings {
    fn name(&self) -> &'static str {
        "ollama-embeddings"
    }

    fn keys(&self) -> Option<&'static Keys> {
        None
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        path.ends_with("/api/embed").then_some(Endpoint::Embedding)
    }

    fn is_meant(&self, _headers: &HeaderMap, body: &Json) -> bool {
        body["model"].str().is_some() && !body["input"].is_null()
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::ollama::EMBED
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        OpenAiEmbeddings.read_request(path, body)
    }

    fn read_reply(&self, document: &Json) -> Reply {
        OpenAiEmbeddings.read_reply(document)
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        Ollama::Chat.read_usage(document)
    }
}

impl Writer for OllamaEmbeddings {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        document["prompt_eval_count"] = usage.input_tokens.into();
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        Ollama::Chat.write_error(problem)
    }
}
