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

    /// Returns whether a request to this path may bring one of the unfinished replies.
    pub fn awaits(&self, path: &str) -> bool {
        path.split('/').any(|id| self.0.contains_key(id))
    }

    /// Returns the index of a record and its reply, if this response holds that reply, finished.
    pub fn finish(&mut self, path: &str, headers: &HeaderMap, body: &[u8]) -> Option<(usize, Observed)> {
        let (id, (index, call)) = path.split('/').find_map(|id| Some((id, self.0.get(id)?)))?;
        let mut reader = Reader::new(call, 200, headers);
        reader.push(body);
        let finished =
            Some((*index, reader.finish(End::Complete))).filter(|(_, observed)| observed.completes(id))?;
        self.0.remove(id);
        Some(finished)
    }
}
