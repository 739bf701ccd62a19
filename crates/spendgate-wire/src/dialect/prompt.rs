//! Collects prompt blocks, for any dialect.

use std::collections::BTreeMap;
use std::sync::Arc;

use spendgate_core::{Block, BlockKind, Breakpoint, Digest};

use crate::{Json, image};

/// Keys that mark a cache breakpoint. They move between turns and are not content.
pub(super) const CACHE_MARKS: [&str; 2] = ["cache_control", "prompt_cache_breakpoint"];

#[derive(Default)]
pub(super) struct Prompt {
    pub(super) blocks: Vec<Arc<Block>>,
    pub(super) breakpoints: Vec<Breakpoint>,
    /// How many images ask for each level of detail.
    details: BTreeMap<String, usize>,
    long_lived_marks: bool,
}

impl Prompt {
    pub(super) fn with_long_lived_marks(long_lived_marks: bool) -> Self {
        Self { long_lived_marks, ..Self::default() }
    }

    pub(super) fn push(&mut self, block: Block) {
        self.blocks.push(Arc::new(block));
    }

    pub(super) fn text(&mut self, kind: BlockKind, text: &str) {
        if !text.is_empty() {
            self.push(Block::new(kind, text));
        }
    }

    /// Notes a breakpoint after the blocks so far, if `holder` asks for one.
    pub(super) fn mark(&mut self, holder: &Json) {
        if let Some(mark) = CACHE_MARKS.iter().find_map(|key| holder[*key].present()) {
            let long_lived =
                mark["ttl"].str().map_or(self.long_lived_marks, |ttl| matches!(ttl, "1h" | "12h"));
            self.breakpoints.push(Breakpoint { blocks: self.blocks.len(), long_lived });
        }
    }

    pub(super) fn tool_definition(&mut self, name: &Json, definition: &Json) {
        let text = definition.encode_without(&["authorization", "headers", CACHE_MARKS[0], CACHE_MARKS[1]]);
        self.push(Block::new(BlockKind::ToolDefinition, text).named(name.str()));
        self.mark(definition);
    }

    /// Adds the schema that a reply must follow. It is sent, and billed, like a tool's definition.
    pub(super) fn output_schema(&mut self, schema: &Json) {
        if !schema.is_null() {
            self.push(
                Block::new(BlockKind::ToolDefinition, schema.to_string())
                    .named(Some(spendgate_core::Request::OUTPUT_SCHEMA)),
            );
        }
    }

    pub(super) fn tool_call(&mut self, id: &Json, name: &Json, arguments: &Json) {
        self.push(Block::new(BlockKind::ToolCall, arguments.to_text()).named(name.str()).with_id(id.str()));
    }

    /// Adds one block for the result's text, then one for each attachment in it.
    pub(super) fn tool_result(&mut self, result: Block, content: &Json) {
        let (media, parts): (Vec<&Json>, Vec<&Json>) =
            content.items().iter().partition(|part| has_media(part));
        let text_of = |part: &Json| part["text"].str().map_or_else(|| unmarked(part), str::to_owned);
        let text = match (content, parts.as_slice()) {
            (Json::Array(_), [only]) => text_of(only),
            (Json::Array(_), _) => parts.into_iter().map(text_of).collect::<Vec<_>>().join("\n"),
            (other, _) => other.to_text(),
        };
        self.push(result.with_text(text));
        media.into_iter().for_each(|part| self.part(BlockKind::User, part));
        content.items().iter().for_each(|part| self.mark(part));
    }

    pub(super) fn reasoning(&mut self, text: &str, opaque: &Json) {
        if !text.is_empty() || !opaque.is_null() {
            self.push(Block::new(BlockKind::Reasoning, text).with_opaque_bytes(opaque.text().len()));
        }
    }

    /// Adds reasoning that the provider knows by `id`, and bills in full however little of it is shown.
    pub(super) fn held_reasoning(&mut self, id: &str, text: &str, opaque: &Json) {
        let block = Block::new(BlockKind::Reasoning, text).with_id(Some(id));
        self.push(block.with_opaque_bytes(opaque.text().len()));
    }

    /// Adds a tool that the provider runs, or anything else of its own that comes back in a history.
    pub(super) fn server_item(&mut self, item: &Json) {
        let mut shown =
            item.without(&["id", "tool_use_id", "call_id", "status", CACHE_MARKS[0], CACHE_MARKS[1]]);
        let mut opaque_bytes = 0;
        shown.edit_strings("", &mut |key, text| {
            if key.starts_with("encrypted_")
                || (matches!(key, "data" | "result" | "url" | "image_url") && is_base64(text))
            {
                opaque_bytes += std::mem::take(text).len();
            }
        });
        let block =
            Block::new(BlockKind::ServerTool, shown.to_string()).named(item["name"].or(&item["type"]).str());
        self.push(block.with_opaque_bytes(opaque_bytes));
    }

    /// Adds an attachment. It is labelled by its type and a hash, since its bytes are not text and would swamp a
    /// recording.
    pub(super) fn media(&mut self, part: &Json) {
        let detail = part["image_url"]["detail"].or(&part["detail"]);
        if let Some(level) = detail.str().filter(|level| *level != "auto") {
            *self.details.entry(level.to_owned()).or_default() += 1;
        }
        let data = unmarked(part);
        let label = format!("{} {}", part["type"].str().unwrap_or("media"), Digest::of([&data]));
        let pixels = image::pixels(part, *detail == "low");
        let block = Block::new(BlockKind::Media, label).with_opaque_bytes(data.len()).with_pixels(pixels);
        self.push(block.with_data(inline_data(part).filter(|_| pixels.is_none())));
    }

    /// Returns the images' levels of detail as a setting, such as `2 high, 1 low`.
    pub(super) fn image_detail(&self) -> Json {
        let levels = Vec::from_iter(self.details.iter().map(|(level, images)| format!("{images} {level}")));
        if levels.is_empty() { Json::Null } else { levels.join(", ").into() }
    }

    /// Adds content that is a string, or a list of typed parts.
    pub(super) fn content(&mut self, kind: BlockKind, content: &Json) {
        self.text(kind, content.text());
        for part in content.items() {
            self.part(kind, part);
            self.mark(part);
        }
    }

    pub(super) fn part(&mut self, kind: BlockKind, part: &Json) {
        match part["text"].or(&part["refusal"]).or(part).str() {
            Some(text) => self.text(kind, text),
            None if is_media(part) => self.media(part),
            None if part["type"] == "thinking" => {
                let pieces = part["thinking"].items().iter().map(|piece| piece["text"].text());
                self.reasoning(&pieces.chain(part["thinking"].str()).collect::<String>(), &part["signature"]);
            }
            None if has_media(part) => self.content(kind, &part["source"]["content"]),
            None => self.text(kind, &unmarked(part)),
        }
    }
}

fn is_media(part: &Json) -> bool {
    let is_plain_text = matches!(part["source"]["type"].text(), "text" | "content");
    let words = ["image", "audio", "video", "file", "document", "screenshot"];
    !is_plain_text && words.iter().any(|word| part["type"].text().contains(word))
}

/// Returns the data of an attachment, unless it has only an address or an id.
fn inline_data(part: &Json) -> Option<&str> {
    part.fields().iter().find_map(|(key, value)| match value.str() {
        Some(text) if ["data", "bytes", "file_data"].contains(&key.as_str()) || text.starts_with("data:") => {
            Some(text)
        }
        _ => inline_data(value),
    })
}

/// Returns whether a part is media, or is a document that has media among its parts.
fn has_media(part: &Json) -> bool {
    is_media(part) || part["source"]["content"].items().iter().any(is_media)
}

fn unmarked(part: &Json) -> String {
    if part.is_object() { part.encode_without(&CACHE_MARKS) } else { part.to_text() }
}

fn is_base64(text: &str) -> bool {
    text.len() > 256 && !text.contains(' ')
}

pub(super) fn kind_of_role(role: &Json) -> BlockKind {
    match role.text() {
        "system" | "developer" => BlockKind::System,
        "assistant" | "model" => BlockKind::Assistant,
        _ => BlockKind::User,
    }
}

/// Returns the tool that a request demands, or else its mode.
pub(super) fn tool_choice(choice: &Json) -> &Json {
    choice["function"]["name"].or(&choice["name"]).or(&choice["mode"]).or(&choice["type"]).or(choice)
}

/// Returns whether the first of these settings that is given turns reasoning on or off.
pub(super) fn reasons(settings: &[&Json]) -> Option<bool> {
    let setting = settings.iter().find_map(|setting| setting.present())?.to_text();
    Some(!matches!(setting.as_str(), "none" | "disabled" | "false" | "0"))
}

/// Returns `"set"` for a setting that is given, to stand for a value that is too long to show.
pub(super) fn presence(value: &Json) -> Json {
    value.present().map_or(Json::Null, |_| "set".into())
}

/// Returns the settings that are given, by the name that a person would know them under.
pub(super) fn settings<const N: usize>(named: [(&str, &Json); N]) -> BTreeMap<String, String> {
    let is_default = |name: &str, value: &Json| match name {
        "n" => value.u64() == Some(1),
        "tool choice" => value.text().eq_ignore_ascii_case("auto"),
        "parallel_tool_calls" => value.is_true(),
        "disable_parallel_tool_use" => !value.is_true(),
        "inference_geo" => *value == "global",
        "verbosity" => *value == "medium",
        "image detail" => *value == "MEDIA_RESOLUTION_UNSPECIFIED",
        "reasoning mode" => *value == "standard",
        _ => false,
    };
    let given = named.into_iter().filter(|(name, value)| !value.is_null() && !is_default(name, value));
    given.map(|(name, value)| (name.to_owned(), value.to_text())).collect()
}
