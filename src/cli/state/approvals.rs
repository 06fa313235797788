//! `tidegate approvals`

use std::fmt::Write;

use super::{Operator, ask, moment, time_left, watch};
use crate::approval::{Action, Answer, Approval, Filter, MAX_GRANT_MINUTES, Shown, State, Terms};
use crate::cli::output;
use crate::text::{self, visible};
use crate::units::Span;
use crate::wire::json;

pub const USUAL_CALLS: u32 = 20;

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
        /// Also let this key call this tool without asking for so long, such as 15m
        #[arg(long = "for", value_name = "DURATION", value_parser = minutes)]
        minutes: Option<u32>,
        /// With --for: the most calls, this one included
        #[arg(long, requires = "minutes", default_value_t = USUAL_CALLS)]
        calls: u32,
    },
    /// Refuse the call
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
        Command::List { all, json } => list(operator, all, json).await,
        Command::Show { id, json } => {
            let shown = ask!(operator, Action::ShowApproval { id } => Approval);
            Ok(if json { output::json_lines([shown]) } else { output::line(describe(&shown)) }?)
        }
        Command::Approve { id, minutes, calls } => {
            let answer = minutes.map_or(Answer::Approve, |minutes| Answer::Grant(Terms { minutes, calls }));
            decide(operator, id, answer).await
        }
        Command::Deny { id, reason } => decide(operator, id, Answer::Deny { reason }).await,
        Command::Watch => watch::run(operator).await,
    }
}

async fn list(operator: &Operator, all: bool, json: bool) -> anyhow::Result<()> {
    let (mut after, mut rows) = (0, Vec::new());
    loop {
        let page = ask!(operator, Action::ListApprovals(Filter { all, after }) => Approvals);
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
        output::table(&["ID", "STATE", "KEY", "UPSTREAM", "TOOL", "LEFT", "ARGUMENTS"], rows)?;
        output::note("Arguments are masked and shortened here; `tidegate approvals show ID` has them whole.");
    } else if !json {
        output::note("No call is waiting for approval.");
    }
    Ok(())
}

fn row(approval: Approval) -> Vec<String> {
    let Approval { id, state, key, upstream, tool, expires, preview, .. } = approval;
    let left = if state.is_open() { time_left(expires) } else { "-".into() };
    vec![id, state.to_string(), key, upstream, tool, left, text::clip(&preview, 80).into_owned()]
}

pub async fn decide(operator: &Operator, id: String, answer: Answer) -> anyhow::Result<()> {
    let approval = ask!(operator, Action::Decide { id, answer } => Decided);
    let call = visible(&format!("{}: {} by {}", approval.id, approval.tool, approval.key)).into_owned();
    Ok(output::line(match approval.state {
        State::Declined => format!("Denied {call}."),
        State::Pending => {
            format!(
                "Counted your approval of {call}. It needs {}.",
                approval.need.missing(&approval.votes).join(" and ")
            )
        }
        _ => format!("Approved {call}."),
    })?)
}

/// Text from the caller or the upstream stays on its own line or behind a margin, so it can't pass for ours.
pub fn describe(shown: &Shown) -> String {
    let Approval { id, state, key, owner, upstream, tool, class, need, votes, .. } = &shown.approval;
    let (approval, mut out) = (&shown.approval, String::new());
    let mut field = |name: &str, value: &str| _ = writeln!(out, "{name:<12}{}", visible(value));
    field("approval", id);
    field(
        "state",
        &if state.is_open() { format!("{state}, {} left", time_left(approval.expires)) } else { state.to_string() },
    );
    field("opened", &moment(approval.opened));
    field("key", &if key == owner { key.clone() } else { format!("{key}, owned by {owner}") });
    field("tool", &format!("{upstream}/{tool} ({class})"));
    approval.description.iter().for_each(|description| field("described", description));
    if need.by_class {
        field("why", &format!("{class} tools need approval"));
    }
    need.rules.iter().for_each(|rule| field("why", &format!("rule {rule}")));
    need.messages.iter().for_each(|message| field("note", message));
    if let Some(ran) = approval.ran_before.filter(|_| state.is_open()) {
        field("warning", &crate::approval::repeat_warning(ran, chrono::Utc::now()));
    }
    for over in &need.budgets {
        let (rule, amount, left, max, window) = (&over.rule, over.amount, over.left, over.max, over.window);
        field("over budget", &format!("rule {rule}: this takes {amount}, and {left} of {max} per {window} is left"));
    }
    votes.iter().for_each(|vote| field("approved by", &vote.person));
    if *state == State::Pending {
        field("needs", &need.missing(votes).join(" and "));
    }
    if let Some(denial) = &approval.denial {
        field("denied by", &denial.by);
        denial.reason.iter().for_each(|reason| field("reason", reason));
    }
    approval.call_id.iter().for_each(|call| field("call", call));
    match shown.arguments.as_ref().map(|arguments| (arguments.get(), json::Members::of(arguments.get()))) {
        None => field("arguments", &format!("erased; masked, they began {}", approval.preview)),
        Some((_, Some(members))) if members.iter().next().is_some() => {
            field("arguments", "");
            members.iter().for_each(|(name, value)| argument(&mut out, name, value));
        }
        Some((whole, _)) => field("arguments", whole),
    }
    out.truncate(out.trim_end_matches('\n').len());
    out
}

fn argument(out: &mut String, name: &str, value: &str) {
    let name = json::quote(name);
    match json::string(value).filter(|text| text.contains('\n')) {
        Some(text) => {
            let _ = writeln!(out, "  {}:", visible(&name));
            text.split('\n').for_each(|line| _ = writeln!(out, "    | {}", text::visible_lines(line)));
        }
        None => _ = writeln!(out, "  {}: {}", visible(&name), visible(value)),
    }
}
