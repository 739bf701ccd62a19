//! Replies that a provider writes in the background. Their content and usage arrive when the agent fetches them.

use std::collections::HashMap;

use http::HeaderMap;

use crate::{End, ModelCall, Observed, Reader};

/// The unfinished replies by id, each with the index of its record.
#[derive(Debug, Default)]
pub struct Background(HashMap<String, (usize, ModelCall)>);

impl Background {
    pub fn note(&mut self, index: usize, observed: &Observed) {
        if let Some(id) = observed.pending_id() {
            self.0.insert(id.to_owned(), (index, observed.call().clone()));
        }
    }

    /// Whether a request to this path may bring one of them.
    pub fn awaits(&self, path: &str) -> bool {
        path.split('/').any(|id| self.0.contains_key(id))
    }

    /// The record and its reply, if this response is the finished one.
    pub fn finish(&mut self, path: &str, headers: &HeaderMap, body: &[u8]) -> Option<(usize, Observed)> {
        let (id, (index, call)) = path.split('/').find_map(|id| Some((id, self.0.get(id)?)))?;
        let mut reader = Reader::new(call, 200, headers);
        reader.push(body);
        let finished = Some((*index, reader.finish(End::Complete))).filter(|(_, it)| it.completes(id))?;
        self.0.remove(id);
        Some(finished)
    }
}
