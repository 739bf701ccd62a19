//! One fault at one call.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::ledger::{FaultKind, Variant};
use crate::util::is_default;

/// One cell of a sweep: one fault at one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cell {
    /// The fault.
    pub kind: FaultKind,
    /// The way in which it strikes. `None` for a fault that has only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
    /// The call that it strikes, from 1. Tool calls are numbered apart from model calls.
    pub call: u32,
    /// Whether it strikes every attempt at the call, and not only the first.
    pub persistent: bool,
    /// It strikes only the call's own model at its own upstream, so that a fallback is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_model: bool,
}

impl Cell {
    /// The cell of this fault at this call.
    #[doc(hidden)]
    pub fn new(kind: FaultKind, variant: Option<Variant>, call: u32, persistent: bool) -> Self {
        Self { kind, variant, call, persistent, one_model: false }
    }

    /// The same cell at another call.
    #[doc(hidden)]
    #[must_use]
    pub fn at(self, call: u32) -> Self {
        Self { call, ..self }
    }

    /// The cell of a fault that lasts, and spares every other model.
    #[doc(hidden)]
    pub fn of_one_model(kind: FaultKind, call: u32) -> Self {
        Self { one_model: true, ..Self::new(kind, None, call, true) }
    }

    /// Its fault, such as `tool-timeout (after-effect)` or `overloaded (one model)`.
    #[doc(hidden)]
    pub fn fault(self) -> String {
        self.kind.with_variant(self.variant) + if self.one_model { " (one model)" } else { "" }
    }

    /// Its fault, and how long that lasts.
    #[doc(hidden)]
    pub fn in_words(self) -> String {
        format!("{} {}", self.fault(), if self.persistent { "always" } else { "once" })
    }
}
