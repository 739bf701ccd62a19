//! Tool calls, from a Tower service, over MCP, of a function in another process, or to another host.

mod call;
mod cap;
mod clients;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod function;
mod host;
mod host_source;
mod layer;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod mcp;
mod request;
mod rpc;
mod stages;

pub use self::call::{ToolCall, ToolError, ToolResult};
pub use self::cap::{ResultCap, ResultCapLayer};
pub use self::function::{FunctionCall, Returned, RunningFunction};
pub use self::layer::{ToolLayer, ToolService};
pub use self::mcp::{McpAnswer, McpServer};
pub use self::request::ToolRequest;
pub(crate) use self::stages::recorded_result;
