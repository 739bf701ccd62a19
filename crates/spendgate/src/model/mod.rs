//! The layer for model clients. `pipeline` puts its stages in order.

mod batch;
mod batch_keys;
mod breaker;
mod chaos;
mod client;
mod clients;
mod layer;
mod live;
mod meter;
mod pipeline;
mod playback;
mod rejection;
mod respond;
mod source;
mod stage;
mod stress;
mod swap;
mod tap;
mod unmetered;
mod watch;

pub use self::client::UpstreamName;
#[cfg(feature = "rig")]
pub use self::clients::RigClient;
pub use self::layer::{ModelLayer, ModelService};
pub use self::respond::{is_injected_break, respond};
pub use self::unmetered::NotRecorded;
