//! The kinds of client that the model layer wraps. Each hands its requests to the same stages.

mod deltas;
mod http;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "rig")]
mod rig;
mod typed;
mod typed_stages;
mod typed_stream;

#[cfg(feature = "rig")]
pub use self::rig::RigClient;
