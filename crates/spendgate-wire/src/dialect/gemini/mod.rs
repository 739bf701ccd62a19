//! Gemini `generateContent`, also as Vertex serves it.

mod fold;
mod parts;
mod usage;
mod write;

use spendgate_core::analysis::Spelling;
use spendgate_core::{Bill, Block, BlockKind, Caching, Reply, Request, Stop};

use super::prompt::{Prompt, reasons, settings};
use super::{Composer, Dialect, Endpoint, Fold, Piece, Signs, openai};
use crate::batch::Row;
use crate::fields::{self, Shape};
use crate::pairs::Pairing;
use crate::swap::Outgoing;
use crate::{Json, Keys};

pub(super) static KEYS: Keys = Keys {
    upstream: "gemini",
    variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
    logins: &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"],
    is_ruled_out_by_a_login: false,
};

#[derive(Debug)]
pub(super) struct Gemini;

impl Dialect for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&KEYS)
    }

    fn spelling(&self) -> Spelling {
        Spelling { opting_out: "`cacheControl`", ..Spelling::default() }
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        match model_and_method(path)?.1 {
            "generateContent" | "streamGenerateContent" => Some(Endpoint::Model),
            "countTokens" => Some(Endpoint::Count),
            _ => None,
        }
    }

    fn write_model(&self, request: &mut Outgoing, model: &str) {
        if let Some((before, _)) = request.path.rsplit_once('/') {
            let collection = before.rsplit('/').next().unwrap_or_default();
            request.name_in_path(&format!("/{collection}/"), &[':'], model);
        }
    }

    fn write_effort(&self, request: &mut Outgoing, effort: &str) {
        let thinking = field_mut(field_mut(&mut request.body, "generationConfig"), "thinkingConfig");
        // A level and a budget exclude each other.
        *thinking = thinking.without(&["thinkingBudget", "thinking_budget"]);
        *field_mut(thinking, "thinkingLevel") = effort.into();
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::gemini::GENERATE
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let (model, method) = model_and_method(path).unwrap_or_default();
        let body = field(body, "generateContentRequest").or(body);
        let config = field(body, "generationConfig");
        let thinking = field(config, "thinkingConfig");
        let mut prompt = Prompt::default();
        one_or_many(&body["tools"]).iter().for_each(|tool| read_tool(&mut prompt, tool));
        prompt.output_schema(field(config, "responseJsonSchema").or(field(config, "responseSchema")));
        parts::read(&mut prompt, one_or_many(field(body, "systemInstruction")), Some(BlockKind::System));
        parts::read(&mut prompt, one_or_many(&body["contents"]), None);
        let mode = field(body, "cacheControl").or(field(config, "cacheControl"))["mode"].text();
        let caching =
            Caching { automatic: true, opted_out: mode.eq_ignore_ascii_case("off"), ..Caching::default() };
        Request {
            model: model.to_owned(),
            prompt: prompt.blocks,
            stream: method == "streamGenerateContent",
            output_cap: field(config, "maxOutputTokens").u64(),
            billing_options: settings([
                ("reasoning effort", field(thinking, "thinkingLevel")),
                ("thinking budget", field(thinking, "thinkingBudget")),
                ("n", field(config, "candidateCount")),
                ("tool choice", &field(field(body, "toolConfig"), "functionCallingConfig")["mode"]),
                ("image detail", field(config, "mediaResolution")),
            ]),
            service_tier: openai::special_tier(field(body, "serviceTier")),
            reasons: reasons(&[field(thinking, "thinkingLevel"), field(thinking, "thinkingBudget")]),
            // If the request names a cache, what is read from it does not depend on the prompt's prefix.
            cache: field(body, "cachedContent").is_null().then_some(caching),
            wraps_tool_results: true,
            ..Request::default()
        }
    }

    fn pairing(&self) -> Pairing {
        Pairing::CountedInNextTurn
    }

    fn fold(&self) -> Box<dyn Fold> {
        Box::<fold::GeminiFold>::default()
    }

    fn signs(&self) -> Option<Signs> {
        let piece = |value: &Json| {
            let candidates = value["candidates"].items();
            let is_own = value["usageMetadata"]["promptTokenCount"].u64().is_some()
                || candidates.iter().any(|candidate| !candidate["content"]["parts"].items().is_empty());
            let goes_on = candidates.iter().any(|candidate| candidate["finishReason"].is_null());
            is_own.then_some(if goes_on { Piece::Event } else { Piece::WholeOrLast })
        };
        Some(Signs {
            path: |reply, is_stream| {
                let method = if is_stream { "streamGenerateContent" } else { "generateContent" };
                Some(format!("/v1beta/models/{}:{method}", reply["modelVersion"].str()?))
            },
            batch_rows: &[Row::GEMINI, Row::VERTEX],
            id_key: "responseId",
            ..Signs::new(piece, "contents")
        })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        let mut prompt = Prompt::default();
        let candidates = document["candidates"].items();
        for candidate in candidates {
            parts::read(&mut prompt, one_or_many(&candidate["content"]), Some(BlockKind::Assistant));
        }
        // Search and URL context leave no part in the reply, but what they fetched is billed as input.
        let has_fetched = document["usageMetadata"]["toolUsePromptTokenCount"].count() > 0;
        if has_fetched && prompt.blocks.iter().all(|block| block.kind() != BlockKind::ServerTool) {
            prompt.push(Block::new(BlockKind::ServerTool, "").named(Some("grounding")));
        }
        let reason = candidates.first().map(|candidate| candidate["finishReason"].to_text());
        // Google's older clients ask for enums as numbers.
        let stop = match reason.as_deref().unwrap_or_default() {
            "MAX_TOKENS" | "2" => Stop::OutputCap,
            "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "IMAGE_SAFETY" | "3"
            | "4" => Stop::Refusal,
            _ if is_blocked(document) => Stop::Refusal,
            _ => Stop::Done,
        };
        Reply {
            id: document["responseId"].str().map(str::to_owned),
            model: document["modelVersion"].str().map(|model| model.trim_start_matches("models/").to_owned()),
            blocks: prompt.blocks,
            stop,
        }
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        usage::read(document)
    }

    fn composer(&self) -> Option<&dyn Composer> {
        Some(self)
    }

    fn streams_an_array(&self, query: &str) -> bool {
        !query.contains("alt=sse")
    }
}

/// Returns the model and the method in a path that ends in `/models/{model}:{method}`.
pub(super) fn model_and_method(path: &str) -> Option<(&str, &str)> {
    let (collection, last) = path.rsplit_once('/')?;
    let is_model = ["/models", "/tunedModels", "/endpoints"].iter().any(|name| collection.ends_with(name));
    if is_model { last.rsplit_once(':') } else { None }
}

/// Looks up a field by its name in camel case. Requests may spell any name in camel case or in snake case.
pub(super) fn field<'a>(object: &'a Json, camel_case: &str) -> &'a Json {
    let found = object.fields().iter().find(|(key, value)| !value.is_null() && spells(key, camel_case));
    found.map_or(&Json::Null, |(_, value)| value)
}

/// The same, for a field that is to be written. A missing one is added.
fn field_mut<'a>(object: &'a mut Json, camel_case: &str) -> &'a mut Json {
    let own_key = object.fields().iter().map(|(key, _)| key).find(|key| spells(key, camel_case)).cloned();
    &mut object[own_key.as_deref().unwrap_or(camel_case)]
}

fn spells(key: &str, camel_case: &str) -> bool {
    let letters = key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters.eq(camel_case.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// Returns the items of a list, where a list of one may be sent as the bare item.
pub(super) fn one_or_many(value: &Json) -> &[Json] {
    match value {
        Json::Null | Json::Array(_) => value.items(),
        one => std::slice::from_ref(one),
    }
}

/// Reads the content of a text or media embedding request.
pub(super) fn read_content(prompt: &mut Prompt, content: &Json) {
    parts::read(prompt, one_or_many(content), Some(BlockKind::User));
}

fn is_blocked(document: &Json) -> bool {
    !document["promptFeedback"]["blockReason"].is_null()
}

fn read_tool(prompt: &mut Prompt, tool: &Json) {
    let functions = field(tool, "functionDeclarations");
    one_or_many(functions).iter().for_each(|function| prompt.tool_definition(&function["name"], function));
    for (name, options) in tool.fields() {
        if !options.is_null() && !std::ptr::eq(options, functions) {
            prompt.tool_definition(&name.as_str().into(), &Json::Null.with(name, options));
        }
    }
}
