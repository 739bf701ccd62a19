//! The `spendgate` command. This crate is a program, and has no stable Rust API.

mod commands;
mod git;
mod interrupt;
mod mcp;
mod options;
mod output;
mod process_tree;
mod progress;
mod proxy;
mod runner;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use crate::runner::guard;

const BAD_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;

#[doc(hidden)]
pub fn main() -> ExitCode {
    if guard::is_this_process() {
        guard::keep_watch();
        return ExitCode::SUCCESS;
    }
    let command = commands::Cli::parse().command;
    // `serve` mostly waits, and handing a request from thread to thread would cost more than metering it.
    let mut runtime = match command {
        commands::Command::Serve(_) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let outcome = match runtime.enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(command.run());
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(spendgate::Error::new(format!("cannot start: {error}"))),
    };
    guard::dismiss();
    ExitCode::from(match outcome {
        Ok(_) if interrupt::happened() => INTERRUPTED,
        Ok(verdict) => verdict.exit_code(),
        Err(error) => {
            output::error(&error);
            BAD_USAGE
        }
    })
}
