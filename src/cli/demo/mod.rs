//! `tidegate demo`: two sample servers behind the gateway, and a scripted client that shows what the gateway does.

mod billing;
mod script;
mod studio;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use tokio_util::sync::CancellationToken;

use super::output;
use super::serve::{Server, create_key};
use crate::auth::NewKey;
use crate::config::{File, Overrides, Source, parse_address};
use crate::server::Listener;

const CONFIG: &str = include_str!("tidegate.yaml");

#[derive(clap::Args)]
pub struct Args {
    /// Where MCP clients connect [default: 127.0.0.1:8484, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Where the console is served [default: 127.0.0.1:8485, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    admin: Option<SocketAddr>,
    /// Be the sample video studio alone, on stdio, as for `tidegate run -- tidegate demo --stdio`
    #[arg(long, conflicts_with_all = ["listen", "admin"])]
    stdio: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.stdio {
        studio::host().serve_stdio().await?;
        return Ok(ExitCode::SUCCESS);
    }
    let defaults = File::default();
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut config = format!("state: state\n{CONFIG}");
    for (placeholder, host) in [("STUDIO_URL", studio::host()), ("BILLING_URL", billing::host())] {
        let listener = Listener::bind(any_port, &defaults.limits, None)?;
        config = config.replace(placeholder, &format!("{}/mcp", listener.url()));
        tokio::spawn(host.serve_http(listener, CancellationToken::new()));
    }
    let folder = tempfile::Builder::new().prefix("tidegate-demo-").tempdir()?;
    let path = folder.path().join("tidegate.yaml");
    std::fs::write(&path, config)?;

    let or_free = |address| Some(if std::net::TcpListener::bind(address).is_ok() { address } else { any_port });
    let overrides = Overrides {
        listen: args.listen.or_else(|| or_free(defaults.listen)),
        admin: args.admin.or_else(|| or_free(defaults.admin)),
        state: Some(folder.path().join("state")),
        ..Overrides::default()
    };
    let server = Server::start(Source { path: Some(path.clone()), overrides }, tracing::Level::WARN).await?;
    let key = create_key(&server.gateway, NewKey::named("demo-agent")).await?;
    let script = script::Script::new(&server, &key, &path)?;
    let gateway = server.gateway.clone();
    tokio::spawn(async move {
        if let Err(error) = script.play().await
            && !gateway.pipeline().shutdown.has_begun()
        {
            output::note(format!("The scripted client stopped: {error:#}"));
        }
    });
    server.run_until_stopped().await;
    Ok(ExitCode::SUCCESS)
}
