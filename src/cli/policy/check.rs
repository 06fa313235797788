//! `tidegate check`.

use std::process::ExitCode;

use super::tools;
use crate::admin::{Action, Reply};
use crate::cli::state::Operator;
use crate::cli::{Context, Listed, output};
use crate::config::Overrides;
use crate::policy::{Approvers, Catalogs, Policy};
use crate::principal::Role;
use crate::wrap::{self, OwnFiles};

#[derive(clap::Args)]
pub struct Args {
    /// Reach no upstream; a variable that is not set is then only a warning
    #[arg(long, conflicts_with_all = ["upstream", "command"])]
    offline: bool,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    listed: Listed,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let source = context.source(Overrides { upstream: args.listed.target.upstream(), ..Overrides::default() });
    let of_user = wrap::user_folder().as_deref().and_then(wrap::user_policy).filter(|_| source.path.is_none());
    let file = of_user.as_deref().unwrap_or(context.file()).display();
    let is_there = source.path.is_some() || of_user.is_some();
    anyhow::ensure!(is_there, "there is no {file} here; name a config with -c, or run `tidegate init`");
    let config = if of_user.is_some() { OwnFiles::config_under_run(source.clone(), None)? } else { source.load()? };
    source.check_listeners(&config.file)?;

    let saved = !args.listed.file.is_empty();
    let mut warnings = Vec::new();
    match config.require_upstreams() {
        _ if of_user.is_some() => {}
        Err(gap) if args.offline || saved => warnings.push(gap.to_string()),
        fit => fit?,
    }
    let mut lists = Vec::new();
    if saved || !args.offline {
        let listed = if tools::are_remembered(&args.listed, &config) {
            tools::remembered(&args.listed, context).await?
        } else {
            tools::lists(&args.listed, context).await?
        };
        for (upstream, tools) in listed {
            match tools {
                Ok(tools) => lists.push((upstream, tools)),
                Err(error) if saved => return Err(error),
                Err(error) => warnings.push(format!("rules were not compared with the tools of {upstream}: {error:#}")),
            }
        }
    }
    let mut catalogs: Catalogs<'_> = config.upstreams.keys().map(|name| (name.as_str(), None)).collect();
    catalogs.extend(lists.iter().map(|(upstream, tools)| (upstream.as_str(), Some(tools.as_slice()))));
    warnings.extend(config.policy.review(&catalogs));
    warnings.extend(lists.iter().flat_map(|(upstream, tools)| config.overrides(upstream).review(upstream, tools)));
    // Where people sign in, their groups are the issuer's to know.
    if !args.offline && !saved && of_user.is_none() && config.file.oauth.as_ref().is_none_or(|it| it.sign_in.is_none())
    {
        warnings.extend(empty_groups(&config.policy, context).await?);
    }

    for warning in &warnings {
        output::line(format!("warning: {warning}"))?;
    }
    let (upstreams, rules) = (config.upstreams.len(), config.policy.rules().len());
    let tools: usize = lists.iter().map(|(_, tools)| tools.len()).sum();
    output::line(format!(
        "{file} is valid: upstreams {upstreams}, tools {tools}, rules {rules}, warnings {}",
        warnings.len()
    ))?;
    Ok(if args.strict && !warnings.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A warning for each rule that needs an approver from a group which has none.
async fn empty_groups(policy: &Policy, context: &Context) -> anyhow::Result<Vec<String>> {
    let needed = policy.rules().iter().filter_map(|rule| match &rule.approvers {
        Some(Approvers::Group { group: Some(group), .. }) => Some((&rule.name, group)),
        _ => None,
    });
    let mut needed: Vec<_> = needed.collect();
    if !needed.is_empty()
        && let Reply::Keys(keys) = Operator::open(context).await?.perform(Action::ListKeys).await?
    {
        let deciders =
            keys.iter().filter(|key| key.revoked.is_none() && matches!(key.role, Role::Approver | Role::Admin));
        let groups: Vec<_> = deciders.flat_map(|key| &key.groups).collect();
        needed.retain(|(_, group)| !groups.contains(group));
    }
    let warning = |(rule, group)| {
        format!("rule `{rule}` needs an approver in the group `{group}`, and no approver's key is in it")
    };
    Ok(needed.into_iter().map(warning).collect())
}
