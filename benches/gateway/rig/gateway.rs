//! The binary under test, with everything on: key, rate limit, schema check, a condition, masking, metrics and audit.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::fixture::{PAY, READ, WRITE};
use super::{Endpoint, Era, Process, Wire, free_address, run};

pub fn binary() -> PathBuf {
    let named = std::env::var_os("TIDEGATE_BIN").and_then(|path| std::path::absolute(path).ok());
    named.unwrap_or_else(|| env!("CARGO_BIN_EXE_tidegate").into())
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    folder: TempDir,
    /// Whether the caller reads the standard output and error of the process.
    is_piped: bool,
}

impl Gateway {
    /// The config that `serve` reads. Other commands read a copy, and so go on working while this one is broken.
    pub const SERVED: &str = "served.yaml";

    /// The config that scenarios adjust. Its limits are checked on every call, but roomy enough never to refuse one.
    pub fn config(upstream: SocketAddr) -> Value {
        json!({
            "upstreams": {"main": {
                "url": format!("http://{upstream}/mcp"),
                "headers": {"Authorization": "Bearer ${FIXTURE_TOKEN}"},
            }},
            "plans": {"default": {"rate": "1000000/s", "burst": 1_000_000, "concurrent": 1000}},
            "rules": [
                {"name": "sane-sizes", "tools": [READ], "when": "args.bytes > 1000000000", "action": "deny"},
                {"name": "small-payments", "tools": [PAY], "when": "args.bytes <= 1000", "action": "allow"},
                {"name": "notes", "tools": [WRITE], "budget": {"sum": "args.bytes", "max": 1_000_000_000_000u64, "window": "1h"}},
            ],
        })
    }

    /// With `audit.stdout`, the caller must read the pipes of the process.
    pub async fn start(mut config: Value) -> Result<Self> {
        let is_piped = config["audit"]["stdout"] == true;
        let (folder, address, admin) = (TempDir::new()?, free_address()?, free_address()?);
        (config["listen"], config["admin"]) = (json!(address), json!(admin));
        if !config["oauth"].is_null() {
            config["public_url"] = json!(format!("http://{address}"));
        }
        for name in ["tidegate.yaml", Self::SERVED] {
            fs::write(folder.path().join(name), format!("{config:#}"))?;
        }
        Ok(Self { process: serve(folder.path(), address, is_piped).await?, address, admin, folder, is_piped })
    }

    /// Kills the gateway without warning, and starts another on the same state.
    pub async fn crash(&mut self) -> Result<()> {
        self.process.child.kill().await?;
        self.process = serve(self.folder.path(), self.address, self.is_piped).await?;
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// An endpoint with a new key. `flags` go to `keys create`.
    pub async fn endpoint(&self, flags: &[&str]) -> Result<Endpoint> {
        let name = format!("bench-{}", fastrand::u32(..));
        let key = run(self.cli().args(["keys", "create", &name]).args(flags)).await?.trim().to_owned();
        // A running gateway learns of a key within a second.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        Ok(Endpoint { address: self.address, upstream: "main", key, era: Era::Modern, wire: Wire::Plain })
    }

    pub fn cli(&self) -> Command {
        Self::cli_in(self.folder.path())
    }

    pub fn cli_in(folder: &Path) -> Command {
        let mut command = Command::new(binary());
        at_home(&mut command, folder);
        command
    }
}

fn at_home(command: &mut Command, folder: &Path) {
    command.current_dir(folder).env("TIDEGATE_STATE", folder.join("state"));
    command.env("FIXTURE_TOKEN", "c7Hq2LmZ9xT4vB8nR1sK6wYd3FgJ5pAe");
}

async fn serve(folder: &Path, address: SocketAddr, is_piped: bool) -> Result<Process> {
    let log = folder.join("stderr");
    // With SIGXFSZ ignored, a file size limit makes writes fail as a full disk does.
    let mut command = Process::on_proxy_core("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" serve -c "$1""#]).arg(binary()).arg(Gateway::SERVED);
    at_home(command.stderr(File::create(&log)?), folder);
    if is_piped {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let process = Process::spawn(&mut command)?.listening(address).await;
    process.with_context(|| fs::read_to_string(log).unwrap_or_default())
}
