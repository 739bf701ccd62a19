//! What a model's client with types of its own tells the layers about them.

mod delta;
mod error;
mod model;
mod prompt;
mod reply;
mod stream;

pub(crate) use self::delta::{AnyChunk, Items, ReadChunk, Streaming};
pub use self::delta::{Delta, Finish};
pub use self::error::ModelError;
pub use self::model::ModelRequest;
pub use self::prompt::Prompt;
pub use self::reply::Reply;
pub use self::stream::StreamRequest;
