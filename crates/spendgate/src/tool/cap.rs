//! Keeps long tool results out of the context.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use serde_json::Value;
use tower::{BoxError, Layer, Service};

use super::call::{Outcome, ToolCall, ToolError, ToolResult};
use crate::intercept::inner_accessors;

/// Cuts each tool result and error text down to a number of bytes, and says in it that it was cut.
///
/// It needs no [`Session`](crate::Session), and is meant for production too. Put it above the
/// [`ToolLayer`](crate::ToolLayer), so that it also meets the `tool-oversized` fault.
#[derive(Clone, Copy, Debug)]
pub struct ResultCapLayer {
    bytes: usize,
}

impl ResultCapLayer {
    /// Caps each result at this many bytes, its notice included.
    pub fn new(bytes: usize) -> Self {
        Self { bytes }
    }
}

impl<S> Layer<S> for ResultCapLayer {
    type Service = ResultCap<S>;

    fn layer(&self, inner: S) -> ResultCap<S> {
        ResultCap { bytes: self.bytes, inner }
    }
}

/// A tool client behind a [`ResultCapLayer`].
#[derive(Clone, Debug)]
pub struct ResultCap<S> {
    bytes: usize,
    inner: S,
}

impl<S> ResultCap<S> {
    inner_accessors!();
}

impl<S> Service<ToolCall> for ResultCap<S>
where
    S: Service<ToolCall, Response = ToolResult, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = ToolResult;
    type Error = BoxError;
    type Future = BoxFuture<'static, Outcome>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, call: ToolCall) -> Self::Future {
        let (bytes, outcome) = (self.bytes, self.inner.call(call));
        Box::pin(async move {
            match outcome.await.map_err(Into::into) {
                Ok(result) => Ok(capped(&result, bytes).unwrap_or(result)),
                // The agent tells these apart by their type.
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|tool_error| !matches!(tool_error, ToolError::Recorded(_))) =>
                {
                    Err(error)
                }
                Err(error) => Err(cut(&error.to_string(), bytes).map_or(error, Into::into)),
            }
        })
    }
}

/// Cuts a result down to `bytes`. Returns `None` if the result fits.
pub(super) fn capped(result: &ToolResult, bytes: usize) -> Option<ToolResult> {
    let structured = result.structured.as_ref().and_then(|value| shrunk(value, bytes));
    let content = match (cut(&result.content, bytes), &structured) {
        (Some(content), _) => content,
        (None, Some(_)) => ending_in(&result.content, "\n[cut: the structured content was shortened]", bytes),
        (None, None) => return None,
    };
    let structured = structured.or_else(|| result.structured.clone());
    Some(ToolResult { content, structured, original: result.original.clone(), is_error: result.is_error })
}

/// Cuts a text down to `bytes`, with a notice at its end. Returns `None` if the text fits.
pub(super) fn cut(text: &str, bytes: usize) -> Option<String> {
    (text.len() > bytes)
        .then(|| ending_in(text, &format!("\n[cut: the whole had {} bytes]", text.len()), bytes))
}

fn ending_in(text: &str, notice: &str, bytes: usize) -> String {
    let notice = &notice[..notice.len().min(bytes)];
    format!("{}{notice}", &text[..text.floor_char_boundary(bytes - notice.len())])
}

/// Shrinks a value towards `bytes`, or returns `None` if it fits. Clients check a structured result against its
/// schema, so its fields stay, and its strings and arrays shrink.
fn shrunk(value: &Value, bytes: usize) -> Option<Value> {
    let (mut value, mut longest) = (value.clone(), bytes);
    let fits = |value: &Value| value.to_string().len() <= bytes;
    if fits(&value) {
        return None;
    }
    while !fits(&value) && longest > 0 {
        longest = longest * 3 / 4;
        shorten(&mut value, longest);
    }
    Some(value)
}

fn shorten(value: &mut Value, longest: usize) {
    /// A string this short may be an id or one of a fixed set.
    const KEPT_WHOLE: usize = 64;
    match value {
        Value::String(text) if text.len() > longest.max(KEPT_WHOLE) => {
            *text = ending_in(text, "[cut]", longest.max(KEPT_WHOLE));
        }
        Value::Array(items) => {
            items.truncate(longest.max(1));
            items.iter_mut().for_each(|item| shorten(item, longest));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, longest)),
        _ => {}
    }
}
