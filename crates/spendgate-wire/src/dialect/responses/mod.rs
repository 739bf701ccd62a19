//! OpenAI Responses.

mod fold;
pub mod socket;
mod write;

use spendgate_core::analysis::Spelling;
use spendgate_core::{Bill, Block, BlockKind, Charge, HeldHistory, Reply, Request, Stop, Usage};

use super::prompt::{Prompt, kind_of_role, reasons, settings, tool_choice};
use super::{Composer, Dialect, Endpoint, Fold, Piece, Signs, openai};
use crate::batch::Row;
use crate::fields::{self, Shape};
use crate::pairs::Pairing;
use crate::quota::QuotaHeaders;
use crate::swap::Outgoing;
use crate::{Json, Keys};

#[derive(Debug)]
pub(super) struct Responses;

impl Dialect for Responses {
    fn name(&self) -> &'static str {
        "openai-responses"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&openai::KEYS)
    }

    fn spelling(&self) -> Spelling {
        Spelling { deferring: Some(r#"`"defer_loading": true`"#), ..Spelling::default() }
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        match path.rsplit_once("/responses")?.1 {
            "" | "/compact" => Some(Endpoint::Model),
            "/input_tokens" => Some(Endpoint::Count),
            _ => None,
        }
    }

    fn write_model(&self, request: &mut Outgoing, model: &str) {
        openai::write_model(request, model);
    }

    fn write_effort(&self, request: &mut Outgoing, effort: &str) {
        request.body["reasoning"]["effort"] = effort.into();
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::openai::RESPONSES
    }

    fn read_request(&self, _path: &str, body: &Json) -> Request {
        let mut prompt = openai::prompt(body);
        read_tools(&mut prompt, &body["tools"]);
        prompt.output_schema(&body["text"]["format"]["schema"]);
        if let Some(instructions) = body["instructions"].str().filter(|text| !text.is_empty()) {
            prompt.push(Block::new(BlockKind::System, instructions).named(Some(Request::INSTRUCTIONS)));
        }
        prompt.text(BlockKind::User, body["input"].text());
        body["input"].items().iter().for_each(|item| read_item(&mut prompt, item));
        let previous = body["previous_response_id"].str().map(|id| HeldHistory::AfterReply(id.into()));
        let conversation = body["conversation"]["id"].or(&body["conversation"]).str();
        let (image_detail, cache) = (prompt.image_detail(), openai::caching(body, &prompt));
        Request {
            model: body["model"].text().to_owned(),
            prompt: prompt.blocks,
            stream: body["stream"].is_true(),
            output_cap: body["max_output_tokens"].u64(),
            billing_options: settings([
                ("reasoning effort", &body["reasoning"]["effort"]),
                ("reasoning mode", &body["reasoning"]["mode"]),
                ("verbosity", &body["text"]["verbosity"]),
                ("tool choice", tool_choice(&body["tool_choice"])),
                ("parallel_tool_calls", &body["parallel_tool_calls"]),
                ("image detail", &image_detail),
            ]),
            service_tier: openai::special_tier(&body["service_tier"]),
            reasons: reasons(&[&body["reasoning"]["effort"]]),
            cache: Some(cache),
            held_history: previous.or(conversation.map(|id| HeldHistory::Conversation(id.into()))),
            ..Request::default()
        }
    }

    fn pairing(&self) -> Pairing {
        Pairing::Anywhere
    }

    fn quota_headers(&self) -> Option<QuotaHeaders> {
        Some(QuotaHeaders::OpenAi)
    }

    fn fold(&self) -> Box<dyn Fold> {
        Box::<fold::ResponsesFold>::default()
    }

    fn signs(&self) -> Option<Signs> {
        let piece =
            |value: &Json| match (value["type"].text().strip_prefix("response."), value["object"].text()) {
                (Some("created"), _) => Some(Piece::Start),
                (Some("completed" | "incomplete" | "failed" | "done"), _) => Some(Piece::End),
                (Some(_), _) => Some(Piece::Event),
                (None, "response") if matches!(value["status"].text(), "queued" | "in_progress") => {
                    Some(Piece::Unfinished)
                }
                (None, "response" | "response.compaction") => Some(Piece::Whole),
                _ => None,
            };
        Some(Signs {
            path: |reply, _| {
                let is_compaction = reply["object"] == "response.compaction";
                Some(if is_compaction { "/v1/responses/compact" } else { "/v1/responses" }.into())
            },
            path_of_count: |answer| {
                (answer["object"] == "response.input_tokens").then_some("/v1/responses/input_tokens")
            },
            batch_rows: &[Row::OPENAI],
            ..Signs::new(piece, "input")
        })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        let mut prompt = Prompt::default();
        document["output"].items().iter().for_each(|item| read_item(&mut prompt, item));
        prompt.blocks.retain(|block| block.kind().is_reply());
        let stop = match document["incomplete_details"]["reason"].text() {
            "max_output_tokens" => Stop::OutputCap,
            "content_filter" => Stop::Refusal,
            _ => Stop::Done,
        };
        let owned = |key: &str| document[key].str().map(str::to_owned);
        Reply { id: owned("id"), model: owned("model"), blocks: prompt.blocks, stop }
    }

    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let mut bill = openai::read_usage(document, "input_tokens", "output_tokens")?;
        // Usage has no counter for these fees. Opening a page that a search found is free.
        let is_free =
            |item: &&Json| matches!(item["action"]["type"].text(), "open_page" | "find_in_page" | "find");
        for (item_type, fee) in
            [("web_search_call", "web_searches"), ("file_search_call", "storage_searches")]
        {
            let uses =
                document["output"].items().iter().filter(|item| item["type"] == item_type && !is_free(item));
            let counted = document["tool_usage"][item_type.trim_end_matches("_call")]["num_requests"].count();
            openai::add_extra(&mut bill.charges[0], fee, counted.max(uses.count() as u64));
        }
        bill.charges.extend(images(&document["tool_usage"]["image_gen"]));
        Some(bill)
    }

    fn complete_bill(&self, request: &Request, bill: &mut Bill) {
        let tool = request
            .blocks(BlockKind::ToolDefinition)
            .find(|definition| definition.name() == Some("image_generation"));
        let charge = bill.charges.iter_mut().find(|charge| charge.model == USUAL_IMAGE_MODEL);
        if let Some((charge, model)) = charge.zip(tool.and_then(|tool| tool.model_of_tool())) {
            charge.model = model;
        }
    }

    fn composer(&self) -> Option<&dyn Composer> {
        Some(self)
    }

    fn is_still_running(&self, document: &Json) -> bool {
        document["background"].is_true() && matches!(document["status"].text(), "queued" | "in_progress")
    }

    fn without_echoes(&self, document: &Json) -> Option<Json> {
        let bare = || document.without(&["instructions", "tools"]);
        (document["object"] == "response")
            .then(|| bare().with("instructions", Json::Null).with("tools", Vec::new()))
    }
}

const USUAL_IMAGE_MODEL: &str = "gpt-image-1";

/// Returns the charge for generated images, which are drawn by a model of their own, at its price.
fn images(counts: &Json) -> Option<Charge> {
    let usage = Usage::new(counts["input_tokens"].count(), counts["output_tokens"].count());
    let mut charge = Charge { model: USUAL_IMAGE_MODEL.into(), usage, ..Charge::default() };
    let (seen, drawn) = (&counts["input_tokens_details"], &counts["output_tokens_details"]);
    openai::add_extra(&mut charge, "input_image_tokens", seen["image_tokens"].count());
    openai::add_extra(
        &mut charge,
        "output_image_tokens",
        drawn["image_tokens"].u64().unwrap_or(usage.output_tokens),
    );
    (usage.total_tokens() > 0).then_some(charge)
}

fn read_tools(prompt: &mut Prompt, tools: &Json) {
    tools.items().iter().for_each(|tool| prompt.tool_definition(tool["name"].or(&tool["type"]), tool));
}

fn read_item(prompt: &mut Prompt, item: &Json) {
    match item["type"].text() {
        "" | "message" => prompt.content(kind_of_role(&item["role"]), &item["content"]),
        "additional_tools" => read_tools(prompt, &item["tools"]),
        "function_call" | "custom_tool_call" => {
            prompt.tool_call(&item["call_id"], &item["name"], item["arguments"].or(&item["input"]));
        }
        "tool_search_call" if item["execution"] == "client" => {
            prompt.tool_call(&item["call_id"], &"tool_search".into(), &item["arguments"]);
        }
        client_tool @ ("computer_call" | "shell_call" | "local_shell_call" | "apply_patch_call") => {
            let arguments = item["action"].or(&item["actions"]).or(&item["operation"]);
            prompt.tool_call(&item["call_id"], &client_tool.trim_end_matches("_call").into(), arguments);
        }
        output if output.ends_with("_call_output") => {
            let content = if item["output"].is_object() {
                &vec![item["output"].clone()].into()
            } else {
                &item["output"]
            };
            prompt.tool_result(Block::new(BlockKind::ToolResult, "").with_id(item["call_id"].str()), content);
        }
        "reasoning" => {
            let parts = item["summary"].items().iter().chain(item["content"].items());
            let text: String = parts.map(|part| part["text"].text()).collect();
            prompt.held_reasoning(item["id"].text(), &text, &item["encrypted_content"]);
        }
        "item_reference" if item["id"].text().starts_with("rs_") => {
            prompt.held_reasoning(item["id"].text(), "", &Json::Null);
        }
        _ => prompt.server_item(item),
    }
    prompt.mark(item);
}
