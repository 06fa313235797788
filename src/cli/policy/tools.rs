//! `tidegate tools`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;

use super::row::Row;
use super::{accept, score};
use crate::catalog::Tool;
use crate::cli::{Context, Listed, output};
use crate::config::{Config, Upstream};
use crate::tools::pins::{self, Pin, PinState};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Command>,
    /// Score the classes against a tab-separated file with the columns server, tool and label
    #[arg(long, value_name = "LABELS.tsv", requires = "file")]
    labels: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    listed: Listed,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Accept a changed or new tool's definition, and the class that goes with it
    Accept(accept::Args),
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    if let Some(Command::Accept(args)) = args.action {
        return accept::run(args, context).await;
    }
    let mut rows = Vec::new();
    let mut status = ExitCode::SUCCESS;
    for (upstream, tools) in lists(&args.listed, context).await? {
        match tools {
            Ok(tools) => {
                let (policy, pins) = (&context.whole_config()?.policy, pins(&args.listed, &upstream, context).await?);
                rows.extend(tools.iter().map(|tool| Row::new(policy, &upstream, tool, pins.get(&tool.name))));
            }
            Err(error) => {
                output::note(format!("error: {upstream}: {error:#}"));
                status = ExitCode::FAILURE;
            }
        }
    }
    match (&args.labels, args.json) {
        (Some(labels), json) => score::print(&rows, labels, json)?,
        (None, true) => output::json_lines(&rows)?,
        (None, false) => print(&rows)?,
    }
    Ok(status)
}

/// As [`Listed::lists`], but one saved list stands for the config's only upstream, so that its rules apply. With
/// no upstream to ask, the lists are those that the store remembers, as of the servers that `wrap` put behind `run`.
pub(super) async fn lists(
    listed: &Listed,
    context: &Context,
) -> anyhow::Result<Vec<(String, anyhow::Result<Vec<Tool>>)>> {
    if are_remembered(listed, context.whole_config()?) {
        let lists = remembered(listed, context).await?;
        if !lists.is_empty() {
            return Ok(lists);
        }
    }
    let mut lists = listed.lists(context).await?;
    if let ([(name, _)], [_], None) = (lists.as_mut_slice(), listed.file.as_slice(), &listed.target.name)
        && let Some(sole) = context.whole_config()?.sole_upstream()
    {
        name.clone_from(&sole.name);
    }
    Ok(lists)
}

/// Whether neither the command line nor the config says where tools come from.
pub(super) fn are_remembered(listed: &Listed, config: &Config) -> bool {
    listed.file.is_empty() && listed.target.upstream().is_none() && config.upstreams.is_empty()
}

pub(super) async fn remembered(
    listed: &Listed,
    context: &Context,
) -> anyhow::Result<Vec<(String, anyhow::Result<Vec<Tool>>)>> {
    let mut lists: BTreeMap<String, BTreeMap<String, Tool>> = BTreeMap::new();
    for pin in remembered_pins(listed.target.name.as_deref(), context).await?.into_iter().filter(|pin| pin.listed) {
        let tools = lists.entry(Upstream::name_in(&pin.upstream).to_owned()).or_default();
        tools.extend(Tool::parse(&pin.definition).map(|tool| (pin.name, tool)));
    }
    Ok(lists.into_iter().map(|(name, tools)| (name, Ok(tools.into_values().collect()))).collect())
}

/// Oldest first, since one name can have stood for several commands.
async fn remembered_pins(upstream: Option<&str>, context: &Context) -> anyhow::Result<Vec<Pin>> {
    let mut pins = pins::list(context.store().await?, None).await?;
    pins.retain(|pin| upstream.is_none_or(|name| name == Upstream::name_in(&pin.upstream)));
    pins.sort_by_key(|pin| pin.changed);
    Ok(pins)
}

/// What the store remembers of a live upstream's tools, by name.
pub(super) async fn pins(listed: &Listed, upstream: &str, context: &Context) -> anyhow::Result<HashMap<String, Pin>> {
    if !listed.file.is_empty() {
        return Ok(HashMap::new());
    }
    let config = listed.source(context).load()?;
    let pins = match config.upstreams.get(upstream) {
        Some(upstream) => pins::list(context.store().await?, Some(&upstream.identity)).await?,
        None => remembered_pins(Some(upstream), context).await?,
    };
    Ok(pins.into_iter().map(|pin| (pin.name.clone(), pin)).collect())
}

fn print(rows: &[Row]) -> std::io::Result<()> {
    let cells = |row: &Row| vec![row.upstream.clone(), row.name.clone(), row.class.to_string(), row.reason.clone()];
    output::table(&["UPSTREAM", "TOOL", "CLASS", "REASON"], rows.iter().map(cells))?;
    for Row { upstream, name, state, changes, schema_problem, .. } in rows {
        let name = crate::text::visible(name);
        if let Some(problem) = schema_problem {
            output::line(format!("\n{upstream}/{name} has a schema that won't compile: {problem}"))?;
        }
        if let Some(state @ (PinState::New | PinState::Changed)) = state {
            let what = if *state == PinState::New { "is new" } else { "has changed" };
            output::line(format!("\n{upstream}/{name} {what}; `tidegate tools accept` accepts it."))?;
            changes.iter().try_for_each(|change| output::line(format!("  {change}")))?;
        }
    }
    Ok(())
}
