//! Tool calls, from a Tower service, over MCP, or of a function in another process.

mod call;
mod cap;
mod function;
mod layer;
mod mcp;
mod rpc;
mod stages;

pub use self::call::{ToolCall, ToolError, ToolResult};
pub use self::cap::{ResultCap, ResultCapLayer};
pub use self::function::{FunctionCall, Returned, RunningFunction};
pub use self::layer::{ToolLayer, ToolService};
pub use self::mcp::{McpAnswer, McpServer};
pub(crate) use self::stages::recorded_result;
