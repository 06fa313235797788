//! The commands that read what was recorded.

mod log;
mod mock;
mod replay;
mod report;
mod running;
mod selection;
mod suggest;

use std::process::ExitCode;

use self::running::{blocking, status};
use super::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show calls from the audit log, check its hash chain, or export it
    Log(Box<log::Args>),
    /// Show what the recorded calls say about the tools
    Report(Box<report::Args>),
    /// Run recorded calls against a policy, or against a server, and show what would change
    Replay(Box<replay::Args>),
    /// Draw a tight policy and its tests from the recorded calls. Nothing is applied
    Suggest(Box<suggest::Args>),
    /// Serve captured results as an MCP server
    Mock(Box<mock::Args>),
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    match command {
        Command::Log(args) => log::run(*args, context).await,
        Command::Report(args) => report::run(*args, context).await,
        Command::Replay(args) => replay::run(*args, context).await,
        Command::Suggest(args) => suggest::run(*args, context).await,
        Command::Mock(args) => mock::run(*args, context).await,
    }
}
