//! The commands that read what was recorded.

mod log;
mod mock;
mod replay;
mod report;
mod selection;

use std::process::ExitCode;

use super::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show calls from the audit log, check its hash chain, or export it
    Log(Box<log::Args>),
    /// Show what the recorded calls say about the tools
    Report(Box<report::Args>),
    /// Run recorded calls against a policy, or against a server, and show what would change
    Replay(Box<replay::Args>),
    /// Serve captured results as an MCP server
    Mock(Box<mock::Args>),
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    match command {
        Command::Log(args) => log::run(*args, context).await,
        Command::Report(args) => report::run(*args, context).await,
        Command::Replay(args) => replay::run(*args, context).await,
        Command::Mock(args) => mock::run(*args, context).await,
    }
}

/// Runs work that reads the log, which blocks.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await??)
}

fn status(fine: bool) -> ExitCode {
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
