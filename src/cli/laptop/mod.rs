//! The commands for one person's machine.

mod connect;
mod import;
mod run;
mod wrap;

use std::process::ExitCode;

use super::Context;
use crate::wrap::edit::Direction;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stand in for one server on a client's standard input and output
    Run(Box<run::Args>),
    /// Put `tidegate run` in front of the servers in clients' config files
    Wrap(wrap::Args),
    /// Take `tidegate run` out of clients' config files
    Unwrap(wrap::Args),
    /// Print the servers of clients' config files as `upstreams`, with secrets as variables
    Import(import::Args),
    /// Print or write a client's entry for the gateway
    Connect(connect::Args),
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args, context).await,
        Command::Wrap(args) => wrap::run(args, Direction::Wrap, context),
        Command::Unwrap(args) => wrap::run(args, Direction::Unwrap, context),
        Command::Import(args) => import::run(args),
        Command::Connect(args) => connect::run(args, context),
    }
}
