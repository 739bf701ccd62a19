use super::{ModelError, Prompt, Reply, Streaming};

/// A request type of a model's client that has no HTTP in sight.
///
/// With this, a `Service<YourRequest>` goes behind any of the model layers, and keeps its response and error types.
/// It gets metering, caps, faults, baselines, the retry checks and sweeps. For a client whose reply is a
/// stream, implement [`StreamRequest`](crate::StreamRequest) instead.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use spendgate::{ModelError, ModelRequest, Prompt, Reply, Session, Usage};
/// use tower::{Layer, ServiceExt};
///
/// struct Ask { question: String }
/// #[derive(Serialize, Deserialize)]
/// struct Answer { text: String, tokens_in: u64, tokens_out: u64 }
/// #[derive(Debug, thiserror::Error)]
/// enum AskError {
///     #[error("slow down")]
///     Busy,
///     #[error("{0}")]
///     Other(String),
/// }
///
/// impl ModelRequest for Ask {
///     type Response = Answer;
///     type Error = AskError;
///
///     fn prompt(&self) -> Prompt {
///         Prompt::new("gpt-4o").user(&self.question)
///     }
///     fn reply(answer: &Answer) -> Reply {
///         let usage = Usage::new(answer.tokens_in, answer.tokens_out);
///         Reply::new(&answer.text).with_usage(usage).with_original(answer)
///     }
///     fn error(error: ModelError) -> AskError {
///         match error {
///             ModelError::RateLimited { .. } => AskError::Busy,
///             other => AskError::Other(other.to_string()),
///         }
///     }
///     fn response(reply: &Reply) -> Option<Answer> {
///         reply.original()
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), AskError> {
/// # let answer = async |_: Ask| Ok::<_, AskError>(Answer { text: "Hi.".into(), tokens_in: 9, tokens_out: 3 });
/// # let client = tower::service_fn(answer);
/// let session = Session::new();
/// session.model_layer().layer(client).oneshot(Ask { question: "Hello?".into() }).await?;
/// assert_eq!(session.metrics().total_tokens, Some(12));
/// # Ok(())
/// # }
/// ```
pub trait ModelRequest: Send + 'static {
    /// What the client answers with.
    type Response: Send + 'static;
    /// The client's error. A service's own error type must be this, or one that is made `From` it, such as `BoxError`.
    type Error: std::error::Error + Send + 'static;

    /// Returns the model's name, and all that is sent to it. A replay cannot see a change in what is left out.
    fn prompt(&self) -> Prompt;

    /// Returns what the model wrote, and what the provider counted. With neither, the reply's tokens are unknown.
    fn reply(response: &Self::Response) -> Reply;

    /// Turns a rate limit, a timeout, a malformed reply or a refusal into the client's error type.
    fn error(error: ModelError) -> Self::Error;

    /// Makes a response, for the features that answer in the client's place.
    ///
    /// | It returns | The client gets |
    /// |---|---|
    /// | `None`, the default | Live runs only |
    /// | [`Reply::original`] | Replay too |
    /// | A response that is built from the reply's fields | Also scripts, and the faults that change what a reply says |
    fn response(reply: &Reply) -> Option<Self::Response> {
        let _ = reply;
        None
    }

    /// Says what one of the client's own errors means. By default it is a broken connection, which is taken to have
    /// been billed. Name the provider's refusals here, such as a real rate limit, and they cost nothing.
    ///
    /// It is asked for an error of the type [`Self::Error`], also inside a `BoxError`.
    fn classify(error: &Self::Error) -> Option<ModelError> {
        let _ = error;
        None
    }

    #[doc(hidden)]
    fn streaming() -> Option<Streaming<Self::Response, Self::Error>> {
        None
    }
}
