//! Bedrock's Converse, for text and without streams.

use serde_json::{Value, json};

use super::{Answer, Dialect, Stream, flatten};
use crate::items;
use crate::provider::conversation::{Block, Conversation, Role};

pub(super) struct Converse;

impl Dialect for Converse {
    fn read(&self, target: &str, body: &Value, _history: Vec<Block>) -> Conversation {
        let mut conversation = Conversation::new(target.split('/').nth(2).unwrap_or_default());
        conversation.push(Role::System, flatten(&body["system"]));
        for message in items(&body["messages"]) {
            let role = if message["role"] == "assistant" { Role::Assistant } else { Role::User };
            conversation.push(role, flatten(&message["content"]));
        }
        conversation
    }

    fn reply(&self, answer: &Answer) -> Value {
        let bill = answer.bill;
        json!({
            "output": { "message": { "role": "assistant", "content": [{ "text": answer.text() }] } },
            "stopReason": "end_turn",
            "usage": { "inputTokens": bill.input_tokens, "outputTokens": bill.output_tokens, "totalTokens": bill.total_tokens() },
            "metrics": { "latencyMs": 5 },
        })
    }

    fn stream(&self, _answer: &Answer, _request: &Value) -> Stream {
        unreachable!("its streams are at another path")
    }
}
