//! `tidegate grants`

use super::{Operator, ask, time_left};
use crate::approval::{Action, Grant};
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the grants in force. `tidegate approvals approve ID --for 15m` gives one
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// End a grant, so that its calls need approval again
    Revoke { id: String },
}

pub async fn run(args: Args, operator: &Operator) -> anyhow::Result<()> {
    match args.command {
        Command::List { json } => {
            let grants = ask!(operator, Action::ListGrants => Grants);
            if json {
                output::json_lines(grants)?;
            } else if grants.is_empty() {
                output::note("No grant is in force.");
            } else {
                output::table(
                    &["ID", "KEY", "UPSTREAM", "TOOL", "CALLS LEFT", "TIME LEFT", "BY"],
                    grants.into_iter().map(row),
                )?;
            }
        }
        Command::Revoke { id } => {
            operator.perform(Action::RevokeGrant { id: id.clone() }).await?;
            output::line(format!("Revoked {id}."))?;
        }
    }
    Ok(())
}

fn row(grant: Grant) -> Vec<String> {
    let by = grant.votes.into_iter().map(|vote| vote.person).collect::<Vec<_>>().join(", ");
    vec![grant.id, grant.key, grant.upstream, grant.tool, grant.calls_left.to_string(), time_left(grant.expires), by]
}
