use std::num::NonZeroUsize;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use spendgate::{Error, Verdict};
use spendgate_core::budget::Command;

use crate::mcp;

/// Relay a stdio MCP server into the current run
#[derive(Args, Debug)]
#[command(after_help = "\
Put it before the server's command in the agent's MCP settings. Outside a run it only relays.

Example:
  spendgate mcp -- npx @modelcontextprotocol/server-filesystem data")]
pub(crate) struct Mcp {
    /// The server's command
    #[arg(last = true, required = true)]
    server: Vec<String>,
    /// The server's name in recordings and reports. By default it comes from the command
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Cut each tool result down to this size
    #[arg(long, value_name = "N")]
    max_result_bytes: Option<NonZeroUsize>,
}

impl Mcp {
    /// Exits as the server did, since the client takes this process for the server.
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let command = Command::from_words(self.server)
            .ok_or_else(|| Error::new("the server's command is empty; put it after `--`"))?;
        let code = mcp::relay(&command, self.name, self.max_result_bytes.map(usize::from)).await?;
        std::process::exit(code)
    }
}
