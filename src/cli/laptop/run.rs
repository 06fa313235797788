//! `tidegate run`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;

use crate::auth::Identity;
use crate::cli::signals::Signals;
use crate::cli::{Context, UpstreamArgs};
use crate::config::{Mode, Overrides, Source, parse_address};
use crate::gateway::Gateway;
use crate::telemetry;
use crate::wrap::{self, OwnFiles};

#[derive(clap::Args)]
pub struct Args {
    /// Where the console is served once an approval needs it [default: 127.0.0.1:8485]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    admin: Option<SocketAddr>,
    /// Keep whole requests, results and tool lists, for `report`, `replay` and `mock`
    #[arg(long)]
    capture: bool,
    /// The state folder, in place of the user's own
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,
    /// Where the user's policy.yaml is looked for, in place of the platform's config folder
    #[arg(long, value_name = "FOLDER")]
    config_dir: Option<PathBuf>,
    #[command(flatten)]
    target: UpstreamArgs,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let Args { admin, capture, state, config_dir, target } = args;
    let user_folder = config_dir.map(std::path::absolute).transpose()?.or_else(wrap::user_folder);
    let (upstream, include) = (target.upstream(), user_folder.as_deref().and_then(wrap::user_policy));
    if upstream.is_none() && context.named_file().is_none() {
        crate::cli::output::note("error: name a server: `tidegate run -- CMD...` or `tidegate run --upstream URL`");
        return Ok(ExitCode::from(2));
    }
    let overrides = Overrides { upstream, include, admin, state, capture, laptop: true, ..Overrides::default() };
    // An agent or a cloned repository can write to the working folder, so no file there is taken unasked.
    let mut source = Source { path: context.named_file().map(Into::into), overrides };
    let mut config = source.load()?;
    config.require_upstreams()?;
    telemetry::start_log(config.file.log, tracing::Level::WARN);
    if config.file.mode == Mode::Observe {
        tracing::warn!("OBSERVE MODE: nothing is denied or held for approval, and irreversible calls run at once");
    }
    let upstream = config.at(target.name.as_deref()).cloned().with_context(|| match &target.name {
        Some(name) => format!("there is no upstream or endpoint named `{name}`"),
        None => "the config has too many upstreams to merge; choose one, or an endpoint, with --name".into(),
    })?;
    let served = config.endpoint(&upstream.name).map_or(std::slice::from_ref(&upstream), |it| &it.upstreams[..]);
    let Signals { mut stop, mut reload } = Signals::listen()?;
    let guard = Arc::new(OwnFiles::of(&config, served, user_folder));
    config.guard = Some(guard.clone());
    source.overrides.guard = Some(guard.clone());
    let gateway = Gateway::start(config).await?;
    tokio::spawn(wrap::open_approvals(gateway.clone()));
    if !gateway.config().files.is_empty() {
        let gateway = gateway.clone();
        tokio::spawn(async move { gateway.follow_config(&source, std::future::pending).await });
    }
    // SIGHUP means here that the client's terminal has closed.
    let stopped = async move {
        tokio::select! {
            () = stop.next() => {}
            () = reload.next() => {}
        }
    };
    let identity = Identity::new(wrap::user());
    // As a task: the runtime polls the sockets once more each time before it turns to its main future.
    tokio::spawn(gateway.serve_stdio(identity, upstream, move |answer| guard.note_roots(answer), stopped)).await?;
    Ok(ExitCode::SUCCESS)
}
