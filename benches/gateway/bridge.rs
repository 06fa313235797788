//! `tidegate run --upstream` beside mcp-proxy, each bridging a stdio client to an HTTP server.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::Command;

use crate::rig::fixture::Fixture;
use crate::rig::load::{Contender, Load, compare, percentile, rounds};
use crate::rig::{self, Call, Client, Expect, Process, binary};

pub async fn run() -> Result<()> {
    let url = format!("http://{}/mcp", Fixture::new(0, None)?.spawn()?);
    let tools = rig::run(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/install"))).await?;
    let home = TempDir::new()?;
    let plan = home.path().join("plan.yaml");
    std::fs::write(&plan, "plans: { default: { rate: 1000000/s, burst: 1000000 } }")?;
    let mut ours = Process::on_proxy_core(binary());
    ours.args(["run", "--upstream", &url, "--admin", "127.0.0.1:0", "-c"]).arg(plan);
    ours.env("TIDEGATE_STATE", home.path()).env("XDG_CONFIG_HOME", home.path());
    let mut theirs = Process::on_proxy_core(Path::new(tools.trim()).join("python1/bin/mcp-proxy"));
    theirs.args(["--transport", "streamablehttp", "--log-level", "ERROR", &url]);

    let (mut our_starts, mut their_starts) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        our_starts.push(start(&mut ours).await?.2);
        their_starts.push(start(&mut theirs).await?.2);
    }
    let [our_ms, their_ms] = [our_starts, their_starts].map(|mut starts| percentile(&mut starts, 50));
    println!("  first answer: tidegate {our_ms:.1} ms, mcp-proxy {their_ms:.1} ms ({:.3}x)", our_ms / their_ms);

    let (ours, theirs) = (start(&mut ours).await?, start(&mut theirs).await?);
    compare(vec![
        Contender { name: "tidegate", process: &ours.0, load: ours.1 },
        Contender { name: "mcp-proxy", process: &theirs.0, load: theirs.1 },
    ])
    .await
}

/// Starts a bridge, and also gives the milliseconds until its first tool call was answered.
async fn start(command: &mut Command) -> Result<(Process, Load, f64)> {
    let start = Instant::now();
    let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()))?;
    let (output, input) = process.child.stdout.take().zip(process.child.stdin.take()).context("no pipes")?;
    let mut client = Client::over_stdio(tokio::io::join(output, input), Call::SMALL).await?;
    client.call(Expect::Content).await?;
    Ok((process, Load::of(vec![client], Expect::Content), start.elapsed().as_secs_f64() * 1000.0))
}
