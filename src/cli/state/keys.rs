//! `tidegate keys`

use serde::Serialize;

use super::operator::{Operator, ask, moment};
use crate::admin::Action;
use crate::auth::{Issued, Key, KeyEdit, NewKey};
use crate::cli::{Context, output};
use crate::principal::{Role, Selector};
use crate::units::{Rate, Span};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key and print it, alone, on standard output. It can't be shown again
    Create {
        /// What the log, budgets and approvals call it. A name is never used twice
        name: String,
        /// One of the config's `plans`
        #[arg(long)]
        plan: Option<String>,
        /// A group that rules and quorums can name; repeat it for several
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// The person who answers for the key, and so can't approve its calls
        #[arg(long, value_name = "PERSON")]
        owner: Option<String>,
        #[arg(long, value_enum, default_value = "agent")]
        role: Role,
        /// How long it works, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
        #[command(flatten)]
        only: Only,
    },
    /// Change a key's groups, owner, plan, expiry or limits. Its secret stays the same
    Edit(Box<Edit>),
    /// List every key, revoked ones too
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Print a new secret for a key. The old one stops working
    Rotate { name: String },
    /// End a key for good, with its streams, open approvals and grants, and the votes and grants given with it
    Revoke { name: String },
    /// Replace the secret that seals sessions and links. Every MCP session and console sign-in ends; keys stay
    #[command(name = "rotate-seal")]
    RotateSigningSecret,
}

#[derive(clap::Args)]
struct Only {
    /// Show this approver or auditor only calls to this upstream; repeat it for several
    #[arg(long, value_name = "NAME")]
    only_upstream: Vec<String>,
    /// Show this approver or auditor only calls by members of this group; repeat it for several
    #[arg(long, value_name = "GROUP")]
    only_group: Vec<String>,
}

impl From<Only> for Selector {
    fn from(only: Only) -> Self {
        Self { upstreams: only.only_upstream, groups: only.only_group }
    }
}

#[derive(clap::Args)]
struct Edit {
    name: String,
    /// One of the config's `plans`
    #[arg(long)]
    plan: Option<String>,
    /// Replace the key's groups; repeat it for several
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// Take the key out of every group
    #[arg(long, conflicts_with = "groups")]
    no_groups: bool,
    /// The person who answers for the key
    #[arg(long, value_name = "PERSON")]
    owner: Option<String>,
    /// Leave the key without an owner
    #[arg(long, conflicts_with = "owner")]
    no_owner: bool,
    /// How long it works from now, such as 90d
    #[arg(long, value_name = "DURATION")]
    expires: Option<Span>,
    /// Let it work until it is revoked
    #[arg(long, conflicts_with = "expires")]
    no_expiry: bool,
    #[command(flatten)]
    only: Only,
    /// Show this approver or auditor every call again
    #[arg(long, conflicts_with_all = ["only_upstream", "only_group"])]
    all_calls: bool,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    key: Key,
    /// Known only where the config is.
    rate: Option<Rate>,
}

pub async fn run(args: Args, operator: &Operator, context: &Context) -> anyhow::Result<()> {
    // A remote gateway has a config of its own.
    let config = context.remote().is_none().then(|| context.config()).transpose()?;
    let listed = |key: Key| Listed { rate: config.map(|config| config.plan(&key.plan).rate), key };
    match args.command {
        Command::Create { name, plan, groups, owner, role, expires, only } => {
            let new = NewKey { name, plan, groups, owner, role: Some(role), expires_in: expires, only: only.into() };
            show(*ask!(operator, Action::CreateKey(new) => Issued))
        }
        Command::Edit(edit) => {
            let Edit { name, plan, groups, no_groups, owner, no_owner, expires, no_expiry, only, all_calls } = *edit;
            let edit = KeyEdit {
                plan,
                groups: Some(groups).filter(|groups| no_groups || !groups.is_empty()),
                owner: owner.or(no_owner.then(String::new)),
                expires_in: expires,
                never_expires: no_expiry,
                only: Some(Selector::from(only)).filter(|only| all_calls || !only.is_all()),
            };
            anyhow::ensure!(edit != KeyEdit::default(), "say what to change; see `tidegate keys edit --help`");
            list(ask!(operator, Action::EditKey { name, edit } => Keys).into_iter().map(listed).collect(), false)
        }
        Command::Rotate { name } => show(*ask!(operator, Action::RotateKey { name, prefix: None } => Issued)),
        Command::Revoke { name } => {
            operator.perform(Action::RevokeKey { name: name.clone() }).await?;
            Ok(output::line(format!("Revoked {name}."))?)
        }
        Command::RotateSigningSecret => {
            operator.perform(Action::RotateSigningSecret).await?;
            Ok(output::line("Replaced the sealing secret. Clients open new sessions, and people sign in again.")?)
        }
        Command::List { json } => {
            list(ask!(operator, Action::ListKeys => Keys).into_iter().map(listed).collect(), json)
        }
    }
}

/// With its limits, such as `approver (upstream billing; group support)`.
fn role(key: &Key) -> String {
    let limits = [("upstream", &key.only.upstreams), ("group", &key.only.groups)];
    let limits = limits.iter().filter(|(_, names)| !names.is_empty());
    let limits: Vec<_> = limits.map(|(what, names)| format!("{what} {}", names.join(","))).collect();
    if limits.is_empty() { key.role.as_str().into() } else { format!("{} ({})", key.role.as_str(), limits.join("; ")) }
}

fn show(issued: Issued) -> anyhow::Result<()> {
    output::line(&issued.secret)?;
    output::note(format!(
        "This is the only time that key {} is shown. Send it as `Authorization: Bearer`.",
        issued.key.name
    ));
    Ok(())
}

fn list(keys: Vec<Listed>, json: bool) -> anyhow::Result<()> {
    if json {
        return Ok(output::json_lines(keys)?);
    }
    if keys.is_empty() {
        output::note("There are no keys. Make one with `tidegate keys create NAME`.");
        return Ok(());
    }
    let header =
        ["NAME", "PREFIX", "ROLE", "OWNER", "PLAN", "GROUPS", "RATE", "REQUESTS", "LAST USED", "EXPIRES", "REVOKED"];
    let row = |Listed { key, rate }| {
        let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into());
        let role = role(&key);
        let mut row = vec![key.name, key.prefix, role, or_dash(key.owner), key.plan];
        row.extend([
            or_dash(Some(key.groups.join(","))),
            or_dash(rate.map(|rate| rate.to_string())),
            key.requests.to_string(),
        ]);
        row.extend([key.last_used, key.expires, key.revoked].map(|time| or_dash(time.map(moment))));
        row
    };
    Ok(output::table(&header, keys.into_iter().map(row))?)
}
