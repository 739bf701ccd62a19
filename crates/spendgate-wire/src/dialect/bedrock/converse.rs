//! Converse: one format for every model on Bedrock.

use http::HeaderMap;
use spendgate_core::analysis::Spelling;
use spendgate_core::{
    Basis, Bill, Block, BlockKind, Breakpoint, Caching, Charge, Reply, Request, Stop, Usage,
};

use super::converse_fold::ConverseFold;
use super::{PRICE_LIST, error_type, model_and_operation};
use crate::batch::Row;
use crate::dialect::prompt::{Prompt, kind_of_role, reasons, settings};
use crate::dialect::{Composer, Dialect, Endpoint, Fold, Piece, Signs, openai};
use crate::fields::{self, Shape};
use crate::swap::Outgoing;
use crate::{Json, Keys};

#[derive(Debug)]
pub(in crate::dialect) struct Converse;

impl Dialect for Converse {
    fn name(&self) -> &'static str {
        "bedrock-converse"
    }

    fn keys(&self) -> Option<&'static Keys> {
        Some(&super::KEYS)
    }

    fn spelling(&self) -> Spelling {
        Spelling {
            mark: r#"`{"cachePoint": {"type": "default"}}` after"#,
            long_mark: r#"`{"cachePoint": {"type": "default", "ttl": "1h"}}` after"#,
            ..Spelling::default()
        }
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        match model_and_operation(path)?.1 {
            "converse" | "converse-stream" => Some(Endpoint::Model),
            "count-tokens" => Some(Endpoint::Count),
            _ => None,
        }
    }

    fn write_model(&self, request: &mut Outgoing, model: &str) {
        super::write_model(request, model);
    }

    fn write_effort(&self, request: &mut Outgoing, effort: &str) {
        let own = &mut request.body["additionalModelRequestFields"];
        if request.path.contains("anthropic.") {
            own["output_config"]["effort"] = effort.into();
        } else {
            own["reasoning_effort"] = effort.into();
        }
    }

    fn shape(&self, _body: &Json) -> &'static Shape {
        &fields::bedrock::CONVERSE
    }

    fn read_request(&self, path: &str, body: &Json) -> Request {
        let (model, operation) = model_and_operation(path).unwrap_or_default();
        let body = body["input"]["converse"].or(body);
        let mut prompt = Prompt::default();
        for tool in body["toolConfig"]["tools"].items() {
            match tool["toolSpec"].or(&tool["systemTool"]).present() {
                Some(spec) => prompt.tool_definition(&spec["name"], spec),
                None => read_part(&mut prompt, BlockKind::System, tool),
            }
        }
        prompt.output_schema(&body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]);
        read_parts(&mut prompt, BlockKind::System, &body["system"]);
        for message in body["messages"].items() {
            read_parts(&mut prompt, kind_of_role(&message["role"]), &message["content"]);
        }
        let (config, own) = (&body["inferenceConfig"], &body["additionalModelRequestFields"]);
        Request {
            model: model.to_owned(),
            prompt: prompt.blocks,
            stream: operation.ends_with("stream"),
            output_cap: config["maxTokens"].or(&config["max_new_tokens"]).u64(),
            billing_options: settings([
                ("reasoning effort", own["reasoning_effort"].or(&own["output_config"]["effort"])),
                ("thinking", own["thinking"].or(&own["reasoning_config"]).or(&own["reasoningConfig"])),
            ]),
            service_tier: openai::special_tier(&body["serviceTier"]["type"]),
            reasons: reasons(&[
                &own["reasoning_effort"],
                &own["thinking"].or(&own["reasoning_config"]).or(&own["reasoningConfig"])["type"],
            ]),
            cache: Some(Caching { breakpoints: prompt.breakpoints, ..Caching::default() }),
            ..Request::default()
        }
    }

    fn fold(&self) -> Box<dyn Fold> {
        Box::<ConverseFold>::default()
    }

    fn signs(&self) -> Option<Signs> {
        let piece = |value: &Json| match value.fields() {
            [(kind, event)] if event.is_object() => match kind.as_str() {
                "messageStart" => Some(Piece::Start),
                "contentBlockStart" | "contentBlockDelta" | "contentBlockStop" | "messageStop" => {
                    Some(Piece::Event)
                }
                "metadata" => event["usage"]["inputTokens"].u64().map(|_| Piece::End),
                _ => None,
            },
            _ => (value["output"]["message"].is_object() && value["stopReason"].str().is_some())
                .then_some(Piece::Whole),
        };
        Some(Signs { batch_rows: &[Row::BEDROCK], ..Signs::new(piece, "messages") })
    }

    fn read_reply(&self, document: &Json) -> Reply {
        let mut prompt = Prompt::default();
        read_parts(&mut prompt, BlockKind::Assistant, &document["output"]["message"]["content"]);
        prompt.blocks.retain(|block| block.kind() != BlockKind::ToolResult);
        let stop = match document["stopReason"].text() {
            "max_tokens" | "model_context_window_exceeded" => Stop::OutputCap,
            "guardrail_intervened" | "content_filtered" => Stop::Refusal,
            _ => Stop::Done,
        };
        Reply { blocks: prompt.blocks, stop, ..Reply::default() }
    }

    /// Reads the bill from a reply. `inputTokens` leaves the cache out.
    fn read_usage(&self, document: &Json) -> Option<Bill> {
        let counts = &document["usage"];
        let read = counts["cacheReadInputTokens"].or(&counts["cacheReadInputTokenCount"]).count();
        let write = counts["cacheWriteInputTokens"].or(&counts["cacheWriteInputTokenCount"]).count();
        let for_an_hour = counts["cacheDetails"].items().iter().find(|detail| detail["ttl"] == "1h");
        let usage = Usage::new(counts["inputTokens"].u64()? + read + write, counts["outputTokens"].count())
            .with_cache(read, write, for_an_hour.map_or(0, |detail| detail["inputTokens"].count()));
        let mut charge = Charge { usage, ..Charge::default() };
        openai::set_service_tier(&mut charge, &document["serviceTier"]["type"]);
        let disputed_total = counts["totalTokens"].u64().filter(|&total| total != usage.total_tokens());
        Some(Bill { disputed_total, ..Bill::new(Basis::Reported, charge) })
    }

    fn composer(&self) -> Option<&dyn Composer> {
        Some(self)
    }

    fn read_headers(&self, headers: &HeaderMap) -> Json {
        error_type(headers)
    }

    fn price_list(&self) -> Option<&'static str> {
        Some(PRICE_LIST)
    }
}

fn read_parts(prompt: &mut Prompt, kind: BlockKind, parts: &Json) {
    parts.items().iter().for_each(|part| read_part(prompt, kind, part));
}

/// Adds a part to a prompt. A part is an object with one key, which names its type.
fn read_part(prompt: &mut Prompt, kind: BlockKind, part: &Json) {
    for (name, value) in part.fields().iter().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "text" => prompt.text(kind, value.text()),
            "toolUse" if value["type"] == "server_tool_use" => prompt.server_item(value),
            "toolUse" => prompt.tool_call(&value["toolUseId"], &value["name"], &value["input"]),
            "toolResult" => read_result(prompt, value),
            "reasoningContent" => {
                let thought = &value["reasoningText"];
                prompt.reasoning(thought["text"].text(), thought["signature"].or(&value["redactedContent"]));
            }
            "cachePoint" => {
                let long_lived = value["ttl"] == "1h";
                prompt.breakpoints.push(Breakpoint { blocks: prompt.blocks.len(), long_lived });
            }
            "guardContent" if value["text"].is_object() => prompt.text(kind, value["text"]["text"].text()),
            "citationsContent" => read_parts(prompt, kind, &value["content"]),
            "document" if !value["source"]["text"].is_null() => {
                prompt.text(kind, value["source"]["text"].text())
            }
            "image" | "document" | "video" | "audio" | "guardContent" => prompt.media(value),
            _ => prompt.text(kind, &value.to_text()),
        }
    }
}

fn read_result(prompt: &mut Prompt, result: &Json) {
    let text_of = |part: &'_ Json| part["text"].or(&part["json"]).present().map(Json::to_text);
    let parts = result["content"].items();
    let text = parts.iter().filter_map(text_of).collect::<Vec<_>>().join("\n");
    let block = Block::new(BlockKind::ToolResult, text).with_id(result["toolUseId"].str());
    prompt.push(block.failed(result["status"] == "error"));
    let attachments = parts.iter().filter(|part| part["text"].or(&part["json"]).is_null());
    attachments.for_each(|part| read_part(prompt, BlockKind::User, part));
}
