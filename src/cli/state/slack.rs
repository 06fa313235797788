//! `tidegate slack`

use super::operator::{Operator, ask};
use crate::admin::Action;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print what to type in Slack, so that you can decide there: as your key with --gateway, or else as the operator
    Link,
    /// Stop your Slack user from deciding
    Unlink,
}

pub async fn run(args: Args, operator: &Operator) -> anyhow::Result<()> {
    match args.command {
        Command::Link => {
            output::line(format!("/tidegate link {}", ask!(operator, Action::LinkSlack => SlackCode)))?;
            output::note("Type that in Slack within 10 minutes. Give it to nobody: whoever types it decides as you.");
        }
        Command::Unlink => {
            operator.perform(Action::UnlinkSlack).await?;
            output::line("No Slack user is linked to you.")?;
        }
    }
    Ok(())
}
