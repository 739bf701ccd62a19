//! OpenAI Chat Completions, and the providers that copy it.

mod fold;
mod write;

use spendgate_core::{Bill, Block, BlockKind, Reply, Request, Stop};

use super::prompt::{Prompt, kind_of_role, presence, reasons, settings, tool_choice};
use super::{Composer, Dialect, Endpoint, Fold, Piece, Signs, openai};
use crate::batch::Row;
use crate::fields::{self, Shape};
use crate::pairs::Pairing;
use crate::quota::QuotaHeaders;
use crate::swap::Outgoing;
use crate::{Json, Keys};

#[derive(Debug)]
pub(super) struct Chat;

impl Dialect for Chat {
    fn name(&self) -> &'static str {
        "openai-chat"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&openai::KEYS)
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        path.ends_with("/chat/completions").then_some(Endpoint::Model)
    }

    fn write_model(&self, request: &mut Outgoing, model: &str) {
        openai::write_model(request, model);
    }

    fn write_effort(&self, request: &mut Outgoing, effort: &str) {
        // Gateways take an object, in which an effort and a budget exclude each other.
        if request.body["reasoning"].is_object() {
            request.body["reasoning"] =
                request.body["reasoning"].without(&["max_tokens", "enabled"]).with("effort", effort);
        } else {
            request.body["reasoning_effort"] = effort.into();
        }
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::openai::CHAT
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let mut prompt = openai::prompt(body);
        for tool in body["tools"].items().iter().chain(body["functions"].items()) {
            let name = tool["function"].or(&tool["custom"]).or(tool)["name"].or(&tool["type"]);
            prompt.tool_definition(name, tool);
        }
        prompt.output_schema(&body["response_format"]["json_schema"]);
        for message in body["messages"].items() {
            read_message(&mut prompt, message);
            prompt.mark(message);
        }
        prompt.mark(body);
        let model = openai::asked_model(path, body);
        let (image_detail, cache) = (prompt.image_detail(), openai::caching(body, &prompt));
        let (thinking, reasoning) = (&body["thinking"]["type"], &body["reasoning"]);
        Request {
            model: model.to_owned(),
            prompt: prompt.blocks,
            stream: body["stream"].is_true(),
            output_cap: body["max_completion_tokens"].or(&body["max_tokens"]).u64(),
            billing_options: settings([
                ("reasoning effort", body["reasoning_effort"].or(&body["reasoning"]["effort"])),
                ("thinking", body["thinking"]["type"].or(&body["reasoning"]["enabled"])),
                ("thinking budget", body["thinking"]["budget_tokens"].or(&body["reasoning"]["max_tokens"])),
                ("verbosity", &body["verbosity"]),
                ("n", &body["n"]),
                ("tool choice", tool_choice(&body["tool_choice"])),
                ("parallel_tool_calls", &body["parallel_tool_calls"]),
                ("image detail", &image_detail),
                ("web_search_options", &body["web_search_options"]),
                ("prediction", &presence(&body["prediction"])),
            ]),
            service_tier: openai::special_tier(&body["service_tier"]),
            reasons: reasons(&[
                &body["reasoning_effort"],
                &reasoning["effort"],
                thinking,
                &reasoning["enabled"],
                &reasoning["max_tokens"],
            ]),
            cache: Some(cache),
            ..Request::default()
        }
    }

    fn quota_headers(&self) -> Option<QuotaHeaders> {
        Some(QuotaHeaders::OpenAi)
    }

    fn pairing(&self) -> Pairing {
        Pairing::AtOnce
    }

    fn fold(&self) -> Box<dyn Fold> {
        Box::<fold::ChatFold>::default()
    }

    fn signs(&self) -> Option<Signs> {
        let piece = |value: &Json| {
            // Evaluation tools have `choices` of their own, with other names for the counts.
            let is_own = value["object"].text().starts_with("chat.completion")
                || value["usage"]["prompt_tokens"].u64().is_some();
            let Json::Array(choices) = &value["choices"] else { return None };
            let is_whole =
                choices.iter().any(|choice| choice["message"].is_object() && choice["delta"].is_null());
            let is_chunk = value["object"] == "chat.completion.chunk"
                || choices.iter().any(|choice| choice["delta"].is_object());
            if is_chunk && !is_whole { Some(Piece::Event) } else { is_own.then_some(Piece::Whole) }
        };
        Some(Signs {
            path: |reply, _| (reply["object"] != "text_completion").then(|| "/v1/chat/completions".into()),
            batch_rows: &[Row::OPENAI, Row::BEDROCK],
            ..Signs::new(piece, "messages")
        })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        let mut prompt = Prompt::default();
        let choices = document["choices"].items();
        choices.iter().for_each(|choice| read_assistant(&mut prompt, &choice["message"]));
        let stop = match choices.first().map(|choice| choice["finish_reason"].text()) {
            Some("length" | "model_length") => Stop::OutputCap,
            Some("content_filter") => Stop::Refusal,
            _ => Stop::Done,
        };
        let owned = |key: &str| document[key].str().map(str::to_owned);
        Reply { id: owned("id"), model: owned("model"), blocks: prompt.blocks, stop }
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let mut bill = openai::read_usage(document, "prompt_tokens", "completion_tokens")?;
        // OpenAI's search models search once for every request, and do not say so.
        let model = document["model"].text();
        let searches = model.contains("-search-preview") || model.contains("-search-api");
        openai::add_extra(&mut bill.charges[0], "web_searches", searches.into());
        Some(bill)
    }

    fn composer(&self) -> Option<&dyn Composer> {
        Some(self)
    }

    fn read_error<'a>(&self, document: &'a Json) -> Option<&'a Json> {
        let failed = document["choices"].items().iter().find(|choice| choice["finish_reason"] == "error");
        document["error"].present().or(failed.map(|choice| choice["error"].or(&choice["finish_reason"])))
    }

    fn omits_usage(&self, body: &Json) -> bool {
        !body["stream_options"]["include_usage"].is_true()
    }
}

fn read_message(prompt: &mut Prompt, message: &Json) {
    match message["role"].text() {
        "assistant" => read_assistant(prompt, message),
        "tool" | "function" => {
            let result = Block::new(BlockKind::ToolResult, "").named(message["name"].str());
            prompt.tool_result(result.with_id(message["tool_call_id"].str()), &message["content"]);
        }
        _ => prompt.content(kind_of_role(&message["role"]), &message["content"]),
    }
}

fn read_assistant(prompt: &mut Prompt, message: &Json) {
    let details = message["reasoning_details"].items();
    let detailed: String =
        details.iter().map(|detail| detail["text"].or(&detail["summary"]).text()).collect();
    let encrypted = details.iter().find_map(|detail| detail["data"].present()).unwrap_or(&Json::Null);
    prompt.reasoning(
        message["reasoning_content"].or(&message["reasoning"]).str().unwrap_or(&detailed),
        encrypted,
    );
    prompt.content(BlockKind::Assistant, &message["content"]);
    prompt.text(BlockKind::Assistant, message["refusal"].or(&message["audio"]["transcript"]).text());
    for call in message["tool_calls"].items().iter().chain(message["function_call"].present()) {
        let function = call["function"].or(&call["custom"]).or(call);
        prompt.tool_call(&call["id"], &function["name"], function["arguments"].or(&function["input"]));
    }
}
