//! The commands that read and change shared state. Each is a face on [`Admin::perform`](crate::admin::Admin::perform).

mod approvals;
mod budgets;
mod freeze;
mod grants;
mod keys;
mod operator;
mod show;
mod slack;
mod watch;

use std::process::ExitCode;

pub use self::operator::Operator;
use super::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, list, edit, rotate and revoke API keys
    Keys(keys::Args),
    /// See and decide the calls that wait for a person
    Approvals(approvals::Args),
    /// See and revoke standing permissions to call a tool without asking
    Grants(grants::Args),
    /// Stop every call that is not a read, held ones included
    Freeze(freeze::Args),
    /// Lift a freeze
    Unfreeze(freeze::Whose),
    /// Show what has been spent of each budget
    Budgets(budgets::Args),
    /// Link your Slack user, to approve and deny calls there
    Slack(slack::Args),
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(context).await?;
    match command {
        Command::Keys(args) => keys::run(args, &operator, context).await,
        Command::Approvals(args) => approvals::run(args, &operator).await,
        Command::Grants(args) => grants::run(args, &operator).await,
        Command::Freeze(args) => freeze::run(args, &operator).await,
        Command::Unfreeze(whose) => freeze::lift(whose, &operator).await,
        Command::Budgets(args) => budgets::run(args, &operator, context).await,
        Command::Slack(args) => slack::run(args, &operator).await,
    }?;
    Ok(ExitCode::SUCCESS)
}
