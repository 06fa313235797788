//! `tidegate grants`

use super::operator::{Operator, ask, time_left};
use crate::admin::Action;
use crate::approval::Grant;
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
    /// Print a grant as a rule, to keep it in the config's `rules`
    Rule { id: String },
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
                    &["ID", "KEY", "OWNER", "UPSTREAM", "TOOL", "CALLS LEFT", "TIME LEFT", "BY", "COVERS"],
                    grants.into_iter().map(row),
                )?;
            }
        }
        Command::Rule { id } => {
            let grant = ask!(operator, Action::ListGrants => Grants).into_iter().find(|grant| grant.id == id);
            let grant = grant.ok_or_else(|| anyhow::anyhow!("no grant in force has the id `{id}`"))?;
            output::line(grant.as_rule().map_err(|cause| anyhow::anyhow!("{cause}; write this rule by hand"))?)?;
        }
        Command::Revoke { id } => {
            operator.perform(Action::RevokeGrant { id: id.clone() }).await?;
            output::line(format!("Revoked {id}."))?;
        }
    }
    Ok(())
}

fn row(grant: Grant) -> Vec<String> {
    let (by, covers, left) = (grant.given_by(), grant.covers_in_words(), time_left(grant.expires));
    vec![grant.id, grant.key, grant.owner, grant.upstream, grant.tool, grant.calls_left.to_string(), left, by, covers]
}
