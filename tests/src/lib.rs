//! Support for testing spendgate from the outside.
//!
//! A test starts a [`Provider`], puts an [`Agent`] in a [`Project`], runs the binary there, and compares
//! the [`Outcome`] with the provider's own [`Bill`]. Nothing here shares code with the product, so that
//! a mistake in one cannot hide the same mistake in the other.

pub mod agent;
pub mod http;
mod outcome;
mod process;
mod project;
pub mod provider;
pub mod shop;
pub mod streaming;
pub mod zoo;

pub use agent::{Agent, Api, CallOrder, Retry, Shorten, Tool};
pub use outcome::{Outcome, RunReport};
pub use process::{Running, wait_until};
pub use project::{Project, Runtime};
pub use provider::{Bill, Mishap, Provider, Reply};

use serde_json::Value;

/// The elements of a JSON array, or none if the value is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string, or `""` if the value is anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
