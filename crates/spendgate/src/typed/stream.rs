use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::{AnyChunk, Delta, ModelError, ModelRequest, Prompt, Reply, Streaming};

/// A request type of a model's client that answers with a stream of its own chunks.
///
/// With this, a `Service<YourRequest>` whose response is a `BoxStream<'static, Result<Chunk, Error>>` goes behind any
/// of the model layers. It gets all that a [`ModelRequest`] does, and the faults that cut or stall a stream. A live
/// reply that no fault strikes reaches the agent as the client's own chunks, each as soon as it comes.
///
/// ```
/// use futures_util::{StreamExt, TryStreamExt, stream};
/// use spendgate::{Delta, Finish, ModelError, Prompt, Session, StreamRequest, Usage};
/// use tower::{Layer, ServiceExt};
///
/// struct Ask { question: String }
/// enum Event { Words(String), Done { tokens_in: u64, tokens_out: u64 } }
///
/// impl StreamRequest for Ask {
///     type Chunk = Event;
///     type Error = ModelError;
///
///     fn prompt(&self) -> Prompt {
///         Prompt::new("gpt-4o").user(&self.question)
///     }
///     fn deltas(event: &Event) -> Vec<Delta> {
///         vec![match event {
///             Event::Words(words) => Delta::Text(words.clone()),
///             Event::Done { tokens_in, tokens_out } => {
///                 Delta::End { finish: Finish::Done, usage: Some(Usage::new(*tokens_in, *tokens_out)) }
///             }
///         }]
///     }
///     fn chunk(delta: Delta) -> Option<Event> {
///         match delta {
///             Delta::Text(words) => Some(Event::Words(words)),
///             Delta::End { finish: Finish::Done, usage } => {
///                 let usage = usage.unwrap_or_default();
///                 Some(Event::Done { tokens_in: usage.input_tokens, tokens_out: usage.output_tokens })
///             }
///             _ => None,
///         }
///     }
///     fn error(error: ModelError) -> ModelError {
///         error
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ModelError> {
/// # let events = || [Event::Words("Hi.".into()), Event::Done { tokens_in: 9, tokens_out: 3 }];
/// # let client = tower::service_fn(move |_: Ask| async move { Ok::<_, ModelError>(stream::iter(events()).map(Ok).boxed()) });
/// let session = Session::new();
/// let reply = session.model_layer().layer(client).oneshot(Ask { question: "Hello?".into() }).await?;
/// let events: Vec<Event> = reply.try_collect().await?;
/// assert_eq!(session.metrics().total_tokens, Some(12));
/// # Ok(())
/// # }
/// ```
pub trait StreamRequest: Send + 'static {
    /// What the stream is made of.
    type Chunk: Send + 'static;
    /// The error of the client and of its stream. A service's own error type must be this, or one made `From` it.
    type Error: std::error::Error + Send + 'static;

    /// Returns the model's name, and all that is sent to it. A replay cannot see a change in what is left out.
    fn prompt(&self) -> Prompt;

    /// Returns what a chunk adds to the reply, which may be nothing.
    fn deltas(chunk: &Self::Chunk) -> Vec<Delta>;

    /// Makes a chunk, for a reply that a recording, a script or a fault gives. A tool call comes as one delta.
    ///
    /// Return `None` where the client has no such chunk. If a reply then ends in a way that no chunk could show, the
    /// stream gives [`ModelError::Malformed`].
    fn chunk(delta: Delta) -> Option<Self::Chunk>;

    /// Turns a rate limit, a timeout, a broken stream or a refusal into the client's error type.
    fn error(error: ModelError) -> Self::Error;

    /// Says what one of the client's own errors means, as [`ModelRequest::classify`] does.
    fn classify(error: &Self::Error) -> Option<ModelError> {
        let _ = error;
        None
    }
}

#[diagnostic::do_not_recommend]
impl<Q: StreamRequest> ModelRequest for Q {
    type Response = BoxStream<'static, Result<Q::Chunk, <Q as StreamRequest>::Error>>;
    type Error = <Q as StreamRequest>::Error;

    fn prompt(&self) -> Prompt {
        StreamRequest::prompt(self)
    }

    /// A stream has nothing to read until its chunks come.
    fn reply(_: &Self::Response) -> Reply {
        Reply::default()
    }

    fn error(error: ModelError) -> <Q as StreamRequest>::Error {
        <Q as StreamRequest>::error(error)
    }

    fn classify(error: &<Q as StreamRequest>::Error) -> Option<ModelError> {
        <Q as StreamRequest>::classify(error)
    }

    fn streaming() -> Option<Streaming<Self::Response, <Q as StreamRequest>::Error>> {
        Some(Streaming {
            read: |chunks| {
                chunks
                    .map(|chunk| chunk.map(|chunk| (Q::deltas(&chunk), Box::new(chunk) as AnyChunk)))
                    .boxed()
            },
            chunk: |delta| Some(Box::new(Q::chunk(delta)?)),
            write: |chunks| {
                let own = |chunk: AnyChunk| *chunk.downcast().expect("`read` and `chunk` give this type");
                chunks.map(move |chunk| chunk.map(own)).boxed()
            },
        })
    }
}
