//! The text of a prompt or a result, which is searched for credentials, masked, counted and printed.

#![no_main]

use std::sync::Arc;

use spendgate_core::cost::Estimator;
use spendgate_core::replay::Masker;
use spendgate_core::util::{Scrubber, parse_duration, text};
use spendgate_core::{Block, BlockKind, Request};

libfuzzer_sys::fuzz_target!(|data: &str| {
    let scrubber = Scrubber::default();
    scrubber.scrub(data);
    if serde_json::from_str::<serde_json::Value>(data).is_ok() {
        serde_json::from_str::<serde_json::Value>(&scrubber.scrub_json(data)).expect("JSON stays JSON");
    }
    assert!(!text::printable(data).contains(['\x1b', '\r']));
    let (first, rest) = data.split_once('\n').unwrap_or((data, ""));
    let _ = (text::glob(first, rest), text::first_difference(first, rest), parse_duration(first));

    let kinds = [BlockKind::ToolDefinition, BlockKind::User, BlockKind::ToolCall];
    let prompt = Vec::from(kinds.map(|kind| Arc::new(Block::new(kind, data))));
    prompt.iter().for_each(|block| drop(Masker::default().text(block)));
    for model in ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash"] {
        Estimator::default().input(&Request {
            model: model.into(),
            prompt: prompt.clone(),
            ..Request::default()
        });
    }
});
