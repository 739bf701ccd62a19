//! Sizes reasoning that a request carries but does not show.

use std::collections::HashMap;
use std::sync::Arc;

use super::family::Family;

use crate::ledger::{Block, BlockKind, Request};

/// Encrypted text is base64, of about this many bytes for each token in it.
pub(super) const SEALED_BYTES_PER_TOKEN: f64 = 6.0;
/// Even empty reasoning is this long once it is encrypted or signed.
const SEAL_BYTES: u64 = 900;
const GEMINI_SEAL_BYTES: u64 = 60;

/// The tokens of each piece of reasoning that a provider counted when it was written, by the block's id.
#[derive(Clone, Debug, Default)]
pub(super) struct Thoughts(HashMap<String, f64>);

impl Thoughts {
    /// Notes the provider's count of a reply's reasoning. A reply has one count, which its pieces share by their
    /// length.
    pub(super) fn note(&mut self, request: &Request, reply: &[Arc<Block>], tokens: u64) {
        // Some gateways leave the count out.
        if tokens == 0 {
            return;
        }
        // Gemini 2 bills a returned signature only if it came in a stream.
        let is_dropped = !request.stream && Family::named_by(&request.model) == Some(Family::Gemini2);
        let carried = if is_dropped { 0.0 } else { tokens as f64 };
        let reasoning = reply.iter().filter(|block| block.kind() == BlockKind::Reasoning);
        let pieces = reasoning.filter_map(|block| {
            Some((block.id()?, block.opaque_bytes().max(block.text_bytes()).max(1) as f64))
        });
        let whole: f64 = pieces.clone().map(|(_, length)| length).sum();
        for (id, length) in pieces {
            self.0.entry(id.to_owned()).or_insert(carried * length / whole);
        }
    }

    pub(super) fn tokens(&self, block: &Block, family: Option<Family>) -> f64 {
        let counted = block.id().and_then(|id| self.0.get(id));
        counted.copied().unwrap_or_else(|| guess(block, family))
    }
}

/// Estimates the tokens of reasoning that no provider counted. Beside encrypted reasoning, the text may be all of
/// it or only a summary.
pub(super) fn guess(block: &Block, family: Option<Family>) -> f64 {
    let is_gemini = matches!(family, Some(Family::Gemini2 | Family::Gemini3));
    let seal = if is_gemini { GEMINI_SEAL_BYTES } else { SEAL_BYTES };
    let sealed = block.opaque_bytes().saturating_sub(seal) as f64 / SEALED_BYTES_PER_TOKEN;
    sealed.max(block.text_size().tokens as f64)
}
