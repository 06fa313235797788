//! `tidegate freeze` and `tidegate unfreeze`

use super::{Operator, ask, moment};
use crate::approval::Action;
use crate::cli::{Context, output};
use crate::limit::{Freeze, Scope};

#[derive(clap::Args)]
pub struct Whose {
    /// Only this key's calls
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only calls to this upstream
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    whose: Whose,
    /// What the model is told
    #[arg(long)]
    reason: Option<String>,
    /// Freeze nothing; list the freezes in force
    #[arg(long, conflicts_with_all = ["key", "upstream", "reason"])]
    list: bool,
    /// With --list: print JSON Lines
    #[arg(long, requires = "list")]
    json: bool,
}

pub async fn run(args: Args, operator: &Operator, context: &Context) -> anyhow::Result<()> {
    if args.list {
        return list(ask!(operator, Action::ListFreezes => Freezes), args.json);
    }
    let scope = Scope { key: args.whose.key, upstream: args.whose.upstream };
    operator.perform(Action::Freeze { scope: scope.clone(), reason: args.reason }).await?;
    output::line(format!("Frozen: {scope}. Only reads go through until `tidegate unfreeze`."))?;
    // A misspelled name freezes nothing, and in an emergency that must not pass for success.
    if let Some(key) = scope.key.filter(|key| !key.contains(':') && key != "anonymous")
        && !ask!(operator, Action::ListKeys => Keys).iter().any(|known| known.name == key)
    {
        output::note(format!("warning: no key is named `{key}`; `tidegate keys list` shows the names"));
    }
    if context.remote().is_some() {
        return Ok(());
    }
    let upstreams = &context.config()?.upstreams;
    if let Some(name) = scope.upstream.filter(|name| !upstreams.is_empty() && !upstreams.contains_key(name)) {
        output::note(format!("warning: the config has no upstream named `{name}`"));
    }
    Ok(())
}

pub async fn lift(whose: Whose, operator: &Operator) -> anyhow::Result<()> {
    let scope = Scope { key: whose.key, upstream: whose.upstream };
    let left = ask!(operator, Action::Unfreeze { scope: scope.clone() } => Freezes);
    output::line(format!("Lifted the freeze of {scope}."))?;
    left.iter().for_each(|freeze| output::note(format!("Still frozen: {}.", freeze.scope)));
    Ok(())
}

fn list(freezes: Vec<Freeze>, json: bool) -> anyhow::Result<()> {
    if json {
        output::json_lines(freezes)?;
    } else if freezes.is_empty() {
        output::note("Nothing is frozen.");
    } else {
        let row = |it: Freeze| vec![it.scope.to_string(), moment(it.since), it.by, it.reason.unwrap_or_default()];
        output::table(&["FROZEN", "SINCE", "BY", "REASON"], freezes.into_iter().map(row))?;
    }
    Ok(())
}
