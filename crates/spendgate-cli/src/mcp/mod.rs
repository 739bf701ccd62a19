//! MCP over stdio.
//!
//! The relay is a process that the client starts. It owns the server, and sends each line from either side
//! over a link to a bridge, which decides what becomes of it. The bridge runs in the run that the relay has
//! found, or else in the relay itself.

mod bridge;
mod link;
mod listener;
mod name;
mod relay;

pub(crate) use listener::RelayListener;
pub(crate) use relay::relay;
