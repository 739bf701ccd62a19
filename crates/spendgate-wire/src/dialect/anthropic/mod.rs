//! Anthropic Messages, also as Vertex serves it.

mod fold;
mod write;

use spendgate_core::analysis::Spelling;
use spendgate_core::{
    Basis, Bill, Block, BlockKind, Caching, Charge, HeldHistory, Quote, Reply, Request, Stop, Usage, Usd,
};

use super::prompt::{Prompt, kind_of_role, reasons, settings, tool_choice};
use super::{Composer, Dialect, Endpoint, Fold, Piece, Signs, openai};
use crate::batch::Row;
use crate::fields::{self, Shape};
use crate::pairs::Pairing;
use crate::quota::QuotaHeaders;
use crate::swap::Outgoing;
use crate::{Json, Keys};

static KEYS: Keys = Keys {
    upstream: "anthropic",
    variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    logins: &["ANTHROPIC_VERTEX_PROJECT_ID"],
    is_ruled_out_by_a_login: false,
};

#[derive(Debug)]
pub(super) struct Anthropic;

impl Dialect for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&KEYS)
    }

    fn spelling(&self) -> Spelling {
        Spelling { deferring: Some(r#"`"defer_loading": true`"#), ..Spelling::default() }
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        let on_vertex =
            path.contains("/publishers/anthropic/") && path.to_lowercase().ends_with("rawpredict");
        if path.ends_with("/messages/count_tokens") || (on_vertex && path.contains("/count-tokens:")) {
            return Some(Endpoint::Count);
        }
        // OpenAI's threads have messages too.
        (on_vertex || (path.ends_with("/messages") && !path.contains("/threads/"))).then_some(Endpoint::Model)
    }

    fn write_model(&self, request: &mut Outgoing, model: &str) {
        // Vertex has the model in the path.
        if !(request.body["model"].is_null() && request.name_in_path("/models/", &[':'], model)) {
            request.body["model"] = model.into();
        }
    }

    fn write_effort(&self, request: &mut Outgoing, effort: &str) {
        request.body["output_config"]["effort"] = effort.into();
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::anthropic::MESSAGES
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let mut prompt = Prompt::default();
        body["tools"]
            .items()
            .iter()
            .for_each(|tool| prompt.tool_definition(tool["name"].or(&tool["type"]), tool));
        prompt.output_schema(&body["output_config"]["format"].or(&body["output_format"])["schema"]);
        read_content(&mut prompt, BlockKind::System, &body["system"]);
        for message in body["messages"].items() {
            read_content(&mut prompt, kind_of_role(&message["role"]), &message["content"]);
        }
        prompt.mark(body);
        let in_path = path.rsplit_once("/models/").and_then(|(_, rest)| rest.split(':').next());
        let model = body["model"].str().or(in_path).unwrap_or_default();
        let thinking =
            Some(&body["thinking"]["type"]).filter(|kind| **kind != "disabled").unwrap_or(&Json::Null);
        Request {
            model: model.to_owned(),
            prompt: prompt.blocks,
            stream: body["stream"].is_true(),
            output_cap: body["max_tokens"].u64(),
            billing_options: settings([
                ("reasoning effort", &body["output_config"]["effort"]),
                ("thinking", thinking),
                ("thinking budget", &body["thinking"]["budget_tokens"]),
                ("tool choice", tool_choice(&body["tool_choice"])),
                ("disable_parallel_tool_use", &body["tool_choice"]["disable_parallel_tool_use"]),
                ("inference_geo", &body["inference_geo"]),
            ]),
            service_tier: openai::special_tier(&body["speed"]),
            reasons: reasons(&[&body["thinking"]["type"]]),
            cache: Some(Caching { breakpoints: prompt.breakpoints, ..Caching::default() }),
            held_history: body["thread"]["previous_message_id"]
                .str()
                .map(|id| HeldHistory::Thread(id.into())),
            ..Request::default()
        }
    }

    fn quota_headers(&self) -> Option<QuotaHeaders> {
        Some(QuotaHeaders::Anthropic)
    }

    fn pairing(&self) -> Pairing {
        Pairing::FirstInNextTurn
    }

    fn fold(&self) -> Box<dyn Fold> {
        Box::<fold::AnthropicFold>::default()
    }

    fn signs(&self) -> Option<Signs> {
        let piece = |value: &Json| match value["type"].text() {
            "message_start" => Some(Piece::Start),
            "content_block_start"
            | "content_block_delta"
            | "content_block_stop"
            | "message_delta"
            | "message_stop" => Some(Piece::Event),
            "message" if value["model"].str().is_none() => None,
            "message" if value["stop_reason"].str().is_some() => Some(Piece::Whole),
            // Until a message has its reason to stop, its output count is a placeholder.
            "message" if value["usage"]["input_tokens"].u64().is_some() => {
                let is_open = value.fields().iter().any(|(key, _)| key == "stop_reason");
                Some(if is_open { Piece::Unfinished } else { Piece::Whole })
            }
            _ => None,
        };
        Some(Signs {
            path: |_, _| Some("/v1/messages".into()),
            path_of_count: |answer| {
                answer["input_tokens"]
                    .u64()
                    .filter(|_| answer["usage"].is_null())
                    .map(|_| "/v1/messages/count_tokens")
            },
            batch_rows: &[Row::ANTHROPIC, Row::BEDROCK],
            ..Signs::new(piece, "messages")
        })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        let mut prompt = Prompt::default();
        read_content(&mut prompt, BlockKind::Assistant, &document["content"]);
        let stop = match document["stop_reason"].text() {
            "max_tokens" | "model_context_window_exceeded" => Stop::OutputCap,
            "refusal" => Stop::Refusal,
            _ => Stop::Done,
        };
        let owned = |key: &str| document[key].str().map(str::to_owned);
        Reply { id: owned("id"), model: owned("model"), blocks: prompt.blocks, stop }
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let counts = &document["usage"];
        counts["input_tokens"].u64()?;
        let mut main = Charge { usage: tokens(counts), ..Charge::default() };
        openai::set_service_tier(&mut main, &counts["service_tier"]);
        openai::set_service_tier(&mut main, &counts["speed"]);
        if counts["inference_geo"] == "us" {
            main.terms.insert("inference_geo".into(), "us".into());
        }
        let further = further_charges(&mut main, counts["iterations"].items());
        main.quote = if further.is_empty() { openai::quote(counts, main.usage) } else { None };
        if is_free_refusal(document) {
            main.quote = Some(Quote { cost_usd: Usd::default(), usage: main.usage });
        }
        openai::add_extra(
            &mut main,
            "web_searches",
            counts["server_tool_use"]["web_search_requests"].count(),
        );
        let mut bill = Bill::new(Basis::Reported, main);
        bill.charges.extend(further);
        Some(bill)
    }

    fn composer(&self) -> Option<&dyn Composer> {
        Some(self)
    }
}

/// Returns whether a reply is a refusal that costs nothing. A refusal that comes before any output is billed in
/// only three categories.
fn is_free_refusal(document: &Json) -> bool {
    document["stop_reason"] == "refusal"
        && document["content"].items().is_empty()
        && document["stop_details"].is_object()
        && !matches!(
            document["stop_details"]["category"].text(),
            "bio" | "frontier_llm" | "reasoning_extraction"
        )
}

/// Returns the iterations that are billed beside `main`, some at another model's price.
fn further_charges(main: &mut Charge, steps: &[Json]) -> Vec<Charge> {
    let charge =
        |step: &Json| Charge { model: step["model"].text().into(), usage: tokens(step), ..main.clone() };
    match steps.iter().rposition(|step| step["type"] == "fallback_message") {
        // After a fallback the top level describes only the last model, so the steps alone are the bill.
        Some(answering) => {
            let mut charges: Vec<Charge> = steps.iter().map(charge).collect();
            *main = charges.remove(answering);
            charges
        }
        // The top level sums the `message` steps.
        None => steps.iter().filter(|step| step["type"] != "message").map(charge).collect(),
    }
}

/// Reads the token counts. Anthropic's `input_tokens` leaves the cache out.
fn tokens(counts: &Json) -> Usage {
    let (read, write) =
        (counts["cache_read_input_tokens"].count(), counts["cache_creation_input_tokens"].count());
    Usage::new(counts["input_tokens"].count() + read + write, counts["output_tokens"].count())
        .with_cache(read, write, counts["cache_creation"]["ephemeral_1h_input_tokens"].count())
        .with_reasoning(counts["output_tokens_details"]["thinking_tokens"].count())
}

fn read_content(prompt: &mut Prompt, kind: BlockKind, content: &Json) {
    prompt.text(kind, content.text());
    for part in content.items() {
        match part["type"].text() {
            "tool_use" => prompt.tool_call(&part["id"], &part["name"], &part["input"]),
            "tool_result" => {
                let result = Block::new(BlockKind::ToolResult, "").with_id(part["tool_use_id"].str());
                prompt.tool_result(result.failed(part["is_error"].is_true()), &part["content"]);
            }
            "compaction" => prompt.server_item(part),
            "redacted_thinking" => prompt.reasoning("", &part["data"]),
            other if other.ends_with("_tool_use") || other.ends_with("_tool_result") => {
                prompt.server_item(part)
            }
            _ => prompt.part(kind, part),
        }
        prompt.mark(part);
    }
}
