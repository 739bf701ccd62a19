//! A request in no particular dialect, and its size in tokens.

use serde_json::Value;

use super::Reply;

const MESSAGE_OVERHEAD: usize = 4;
const REPLY_OVERHEAD: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    ToolDefinition,
    System,
    User,
    Assistant,
    ToolResult,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    role: Role,
    text: String,
    marked: bool,
}

/// What the model sees.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    pub model: String,
    pub(super) blocks: Vec<Block>,
}

pub(super) struct Prompt {
    pub(super) tokens: Vec<u32>,
    /// The lengths of the prefixes that the request asked to have cached.
    pub(super) marks: Vec<usize>,
}

impl Conversation {
    /// The first user message.
    pub fn task(&self) -> &str {
        self.blocks.iter().find(|block| block.role == Role::User).map_or("", |block| &block.text)
    }

    /// How many replies the history holds.
    pub fn turn(&self) -> usize {
        self.blocks.chunk_by(|a, b| a.role == b.role).filter(|run| run[0].role == Role::Assistant).count()
    }

    /// Whether `words` are in a message or a tool result, as opposed to one of the model's replies.
    pub fn was_told(&self, words: &str) -> bool {
        self.blocks.iter().any(|block| block.role != Role::Assistant && block.text.contains(words))
    }

    /// Whether `words` are in one of the model's replies or tool calls.
    pub fn has_said(&self, words: &str) -> bool {
        self.blocks.iter().any(|block| block.role == Role::Assistant && block.text.contains(words))
    }

    pub fn tokens(&self) -> usize {
        self.prompt().tokens.len()
    }

    pub(super) fn new(model: &str) -> Self {
        Self { model: model.into(), blocks: Vec::new() }
    }

    pub(super) fn push(&mut self, role: Role, text: impl Into<String>) {
        let text = text.into();
        if !text.is_empty() {
            self.blocks.push(Block { role, text, marked: false });
        }
    }

    pub(super) fn push_tool(&mut self, tool: &Value, schema: &Value) {
        self.push(Role::ToolDefinition, format!("{} {} {schema}", tool["name"], tool["description"]));
    }

    pub(super) fn push_call(&mut self, name: &str, arguments: &str) {
        self.push(Role::Assistant, format!("{name} {arguments}"));
    }

    pub(super) fn mark_for_cache(&mut self) {
        if let Some(last) = self.blocks.last_mut() {
            last.marked = true;
        }
    }

    /// The messages that a server holds once it has given `reply`. Tools and instructions do not carry over.
    pub(super) fn into_history(mut self, reply: &Reply) -> Vec<Block> {
        self.blocks.retain(|block| !matches!(block.role, Role::ToolDefinition | Role::System));
        self.push(Role::Assistant, &reply.text);
        for (name, arguments) in &reply.calls {
            self.push_call(name, &arguments.to_string());
        }
        self.blocks
    }

    pub(super) fn prompt(&self) -> Prompt {
        let mut prompt = Prompt { tokens: Vec::new(), marks: Vec::new() };
        for block in &self.blocks {
            prompt.tokens.extend([u32::MAX - block.role as u32; MESSAGE_OVERHEAD]);
            prompt.tokens.extend(encode(&block.text));
            if block.marked {
                prompt.marks.push(prompt.tokens.len());
            }
        }
        prompt.tokens.extend([u32::MAX - Role::Assistant as u32; REPLY_OVERHEAD]);
        prompt
    }
}

pub(super) fn output_tokens(reply: &Reply) -> usize {
    let calls = reply.calls.iter().map(|(name, arguments)| encode(&format!("{name} {arguments}")).len());
    encode(&reply.text).len() + calls.map(|tokens| tokens + MESSAGE_OVERHEAD).sum::<usize>()
}

pub(super) fn encode(text: &str) -> Vec<u32> {
    tiktoken_rs::cl100k_base_singleton().encode_ordinary(text)
}
