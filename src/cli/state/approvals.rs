//! `tidegate approvals`

use super::operator::{Operator, ask, time_left};
use super::show::{USUAL_CALLS, decide, describe};
use super::watch;
use crate::admin::Action;
use crate::approval::{Answer, Approval, Filter, MAX_GRANT_MINUTES, Terms};
use crate::cli::output;
use crate::text;
use crate::units::Span;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the approvals that wait for a person, oldest first
    List {
        /// Also those of the last day that were decided, expired or were voided
        #[arg(long)]
        all: bool,
        /// Those that are approved and have not run. `deny` takes one back
        #[arg(long, conflicts_with = "all")]
        approved: bool,
        /// Only this person's calls, or this key's
        #[arg(long, value_name = "PERSON", visible_alias = "key")]
        owner: Option<String>,
        /// Only calls to this upstream
        #[arg(long, value_name = "NAME")]
        upstream: Option<String>,
        /// Only calls to this tool
        #[arg(long, value_name = "NAME")]
        tool: Option<String>,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Show one approval, with its whole arguments
    Show {
        id: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let the call run, once
    Approve {
        id: String,
        /// Also let this key make calls like this one without asking for so long, such as 15m. `show` says which
        #[arg(long = "for", value_name = "DURATION", value_parser = minutes)]
        minutes: Option<u32>,
        /// With --for: the most calls, this one included
        #[arg(long, requires = "minutes", default_value_t = USUAL_CALLS)]
        calls: u32,
        /// With --for: any call of this tool, whatever its arguments
        #[arg(long, requires = "minutes")]
        any_arguments: bool,
        /// With --for: also release this waiting call; repeat it for several
        #[arg(long, value_name = "ID", requires = "minutes")]
        release: Vec<String>,
    },
    /// Refuse the call, or take back an approval whose call has not run
    Deny {
        id: String,
        /// What the model is told
        #[arg(long)]
        reason: Option<String>,
    },
    /// Show each approval as it opens, and ask what to do
    Watch,
}

fn minutes(text: &str) -> Result<u32, String> {
    let millis = text.parse::<Span>()?.0.as_millis();
    let whole = u32::try_from(millis / 60_000).ok().filter(|_| millis.is_multiple_of(60_000));
    whole.filter(|minutes| (1..=MAX_GRANT_MINUTES).contains(minutes)).ok_or("give whole minutes, from 1m to 24h".into())
}

pub async fn run(args: Args, operator: &Operator) -> anyhow::Result<()> {
    match args.command {
        Command::List { all, approved, owner, upstream, tool, json } => {
            let [person, upstream, tool] = [owner, upstream, tool].map(Option::unwrap_or_default);
            list(operator, Filter { all, approved, person, upstream, tool, ..Filter::default() }, json).await
        }
        Command::Show { id, json } => {
            let shown = ask!(operator, Action::ShowApproval { id } => Approval);
            Ok(if json { output::json_lines([shown]) } else { output::line(describe(&shown)) }?)
        }
        Command::Approve { id, minutes, calls, any_arguments, release } => {
            let answer = minutes
                .map_or(Answer::Approve, |minutes| Answer::Grant(Terms { minutes, calls, any_arguments, release }));
            decide(operator, id, answer, None).await
        }
        Command::Deny { id, reason } => decide(operator, id, Answer::Deny { reason }, None).await,
        Command::Watch => watch::run(operator).await,
    }
}

async fn list(operator: &Operator, filter: Filter, json: bool) -> anyhow::Result<()> {
    let (mut after, mut rows) = (0, Vec::new());
    loop {
        let page = ask!(operator, Action::ListApprovals(Filter { after, ..filter.clone() }) => Approvals);
        let Some(last) = page.last() else { break };
        after = last.place;
        for mut shown in page {
            if !json {
                rows.push(row(shown.approval));
                continue;
            }
            // A page leaves large arguments out.
            if shown.arguments.is_none() && shown.approval.state.is_open() {
                shown = *ask!(operator, Action::ShowApproval { id: shown.approval.id } => Approval);
            }
            output::json_lines([shown])?;
        }
    }
    if !rows.is_empty() {
        output::table(&["ID", "STATE", "KEY", "OWNER", "UPSTREAM", "TOOL", "LEFT", "ARGUMENTS"], rows)?;
        output::note("Arguments are masked and shortened here; `tidegate approvals show ID` has them whole.");
    } else if !json {
        output::note(if filter.approved {
            "No approved call is waiting to run."
        } else {
            "No call is waiting for approval."
        });
    }
    let approved = Action::ListApprovals(Filter { approved: true, ..filter.clone() });
    if !(json || filter.all || filter.approved || ask!(operator, approved => Approvals).is_empty()) {
        output::note("Some approved calls have not run yet; `tidegate approvals list --approved` shows them.");
    }
    Ok(())
}

fn row(approval: Approval) -> Vec<String> {
    let Approval { id, state, key, owner, upstream, tool, expires, preview, .. } = approval;
    let left = if state.is_open() { time_left(expires) } else { "-".into() };
    vec![id, state.to_string(), key, owner, upstream, tool, left, text::clip(&preview, 80).into_owned()]
}
