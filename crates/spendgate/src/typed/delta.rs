use std::any::Any;

use futures_util::stream::BoxStream;
use spendgate_core::Usage;

/// A part of a streamed reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Delta {
    /// More of the text.
    Text(String),
    /// A tool call, or a part of one.
    ToolCall {
        /// Which of the reply's calls it is, from 0. The parts of one call are joined.
        index: usize,
        /// The call's id, which its first part gives.
        id: Option<String>,
        /// The tool's name. It is empty in later parts.
        name: String,
        /// More of the arguments' JSON.
        arguments: String,
    },
    /// The provider's counts for the whole reply.
    Usage(Usage),
    /// The model has stopped.
    End {
        /// Why it stopped.
        finish: Finish,
        /// The provider's counts, for a client whose last chunk has them.
        usage: Option<Usage>,
    },
}

/// Why a model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// It has said all that it had to, or has called its tools.
    Done,
    /// It was cut off at its limit on output.
    Truncated,
    /// It or its provider declined to answer.
    Refused,
}

/// A chunk whose type only its [`StreamRequest`](crate::StreamRequest) knows.
pub(crate) type AnyChunk = Box<dyn Any + Send>;
/// A chunk, with what it adds to the reply.
pub(crate) type ReadChunk = (Vec<Delta>, AnyChunk);
pub(crate) type Items<T, E> = BoxStream<'static, Result<T, E>>;

/// What the layers do with a response `R` that is a stream, and whose error is `E`.
pub struct Streaming<R, E> {
    pub(crate) read: fn(R) -> Items<ReadChunk, E>,
    pub(crate) chunk: fn(Delta) -> Option<AnyChunk>,
    pub(crate) write: fn(Items<AnyChunk, E>) -> R,
}
