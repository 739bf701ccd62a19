use super::call::{ToolCall, ToolError, ToolResult};

/// A request type of a tool's client. With this, a `Service<YourRequest>` goes behind any of the tool layers, and
/// keeps its response and error types.
///
/// ```
/// use serde_json::json;
/// use spendgate::{ChaosLayer, FaultKind, ToolCall, ToolError, ToolRequest, ToolResult};
/// use tower::{BoxError, Layer, ServiceExt};
///
/// struct Stock { item: String }
///
/// impl ToolRequest for Stock {
///     type Response = Vec<u32>;
///     type Error = BoxError;
///
///     fn call(&self) -> ToolCall {
///         ToolCall::new("stock", json!({ "item": self.item }))
///     }
///     fn result(counts: &Vec<u32>) -> ToolResult {
///         ToolResult::ok(json!(counts).to_string())
///     }
///     fn error(error: ToolError) -> BoxError {
///         error.into()
///     }
///     fn response(result: &ToolResult) -> Option<Vec<u32>> {
///         serde_json::from_str(&result.content).ok()
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// let stock = tower::service_fn(async |_: Stock| Ok::<_, BoxError>(vec![4, 0]));
/// let stock = ChaosLayer::new(FaultKind::ToolMalformedJson)?.for_tools().layer(stock);
/// let error = stock.oneshot(Stock { item: "lamp".into() }).await.unwrap_err();
/// assert_eq!(error.downcast_ref(), Some(&ToolError::Malformed));
/// # Ok(())
/// # }
/// ```
pub trait ToolRequest: Send + 'static {
    /// What the tool answers with.
    type Response: Send + 'static;
    /// The tool's error. A service's own error type must be this, or one that is made `From` it.
    type Error: 'static;

    /// Returns the tool's name and arguments, as a model would ask for them.
    fn call(&self) -> ToolCall;

    /// Returns the response as text, such as its JSON.
    fn result(response: &Self::Response) -> ToolResult;

    /// Turns a rate limit, a timeout, a malformed result or a refusal into the tool's error type.
    fn error(error: ToolError) -> Self::Error;

    /// Reads a response back from its text, for a replay of tools and for the faults that change a result.
    /// A result that a fault has broken, and for which this gives `None`, becomes [`ToolError::Malformed`].
    fn response(result: &ToolResult) -> Option<Self::Response> {
        let _ = result;
        None
    }

    /// Says what one of the tool's own errors means. By default it is a plain failure.
    ///
    /// It is asked only where the layer wraps a service whose error type is [`Self::Error`].
    fn classify(error: &Self::Error) -> Option<ToolError> {
        let _ = error;
        None
    }
}
