//! What a model's client with types of its own tells the layers about them.

mod error;
mod model;
mod prompt;
mod reply;

pub use self::error::ModelError;
pub use self::model::ModelRequest;
pub use self::prompt::Prompt;
pub use self::reply::Reply;
