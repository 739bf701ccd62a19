//! How a recording stores a request that is not for a model.
//!
//! The name of the tool or endpoint stands in `model`. An MCP server is a `system` block that is named after it,
//! and whose text is its name and then any answers to the server's questions.

use std::sync::Arc;

use crate::ledger::{Block, BlockKind, CalledTool, Callee, RecordKind, Request};

pub(super) fn to_stored(request: &Arc<Request>) -> Arc<Request> {
    if request.callee == Callee::Model {
        return request.clone();
    }
    let server = request.tool().and_then(|tool| {
        let server = tool.server.as_deref()?;
        let text = format!("{server} {}", tool.input_responses);
        Some(Arc::new(Block::new(BlockKind::System, text.trim_end()).named(Some(server))))
    });
    let prompt = server.into_iter().chain(request.prompt.iter().cloned()).collect();
    Arc::new(Request {
        model: request.target().to_owned(),
        callee: Callee::Model,
        prompt,
        ..(**request).clone()
    })
}

pub(super) fn from_stored(kind: RecordKind, stored: Arc<Request>) -> Arc<Request> {
    let (name, mut prompt) = match kind {
        RecordKind::Llm | RecordKind::Unattributed => return stored,
        RecordKind::Tool | RecordKind::Unmetered => (stored.model.clone(), stored.prompt.clone()),
    };
    let callee = if kind == RecordKind::Tool {
        let origin = stored.blocks(BlockKind::System).next();
        prompt.retain(|block| block.kind() != BlockKind::System);
        let responses = origin.and_then(|block| block.text().strip_prefix(block.name()?));
        Callee::Tool(Box::new(CalledTool {
            name,
            server: origin.and_then(|block| block.name()).map(str::to_owned),
            input_responses: responses.unwrap_or_default().trim_start().to_owned(),
        }))
    } else {
        Callee::Endpoint(name)
    };
    Arc::new(Request { model: String::new(), callee, prompt, ..(*stored).clone() })
}
