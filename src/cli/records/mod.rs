use std::process::ExitCode;

use super::Context;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _: &Context) -> anyhow::Result<ExitCode> {
    match command {}
}
