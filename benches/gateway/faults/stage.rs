//! The gateway and its upstreams, and the ways to break them.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::sleep;

use crate::fixture_command;
use crate::rig::fixture::WRITE;
use crate::rig::{
    Call, Client, Endpoint, Gateway, Process, Reply, free_address, fresh_tag, limit_file_size, run, until,
};

/// How many calls of `WRITE` the budget allows.
pub const BUDGET: usize = 100;
/// Longer than the gateway keeps an unused connection to an upstream.
const POOL_EMPTIES: Duration = Duration::from_secs(9);
const A_WHILE: Duration = Duration::from_millis(400);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    KillGateway,
    KillUpstream,
    KillChildren,
    FillDisk,
    StallReaders,
    TrickleRequests,
    TearStreams,
    ReloadGood,
    ReloadBad,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::KillGateway,
        Self::KillUpstream,
        Self::KillChildren,
        Self::FillDisk,
        Self::StallReaders,
        Self::TrickleRequests,
        Self::TearStreams,
        Self::ReloadGood,
        Self::ReloadBad,
    ];
}

pub struct Stage {
    pub gateway: Gateway,
    /// Every call that an upstream saw.
    pub ledger: NamedTempFile,
    upstream: Process,
    upstream_address: SocketAddr,
    /// The caller who misbehaves.
    rogue: Endpoint,
}

#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    /// Those of the database's files, and all others.
    pub database_descriptors: usize,
    pub descriptors: usize,
    pub memory_mib: f64,
}

impl Stage {
    pub async fn set() -> Result<Self> {
        let (ledger, upstream_address) = (NamedTempFile::new()?, free_address()?);
        let upstream = start_upstream(upstream_address, ledger.path()).await?;
        let mut config = Gateway::config(upstream_address);
        let child = fixture_command(&["stdio", &ledger.path().to_string_lossy()])?;
        config["upstreams"]["child"] = json!({"command": child, "idle": "2s"});
        config["approvals"] = json!({"hold": "1s", "pending": 1000});
        config["limits"] = json!({"header_timeout": "1s", "body_timeout": "1s"});
        let budget = json!({"sum": "args.bytes", "max": BUDGET * Call::SMALL.bytes, "window": "1h", "per": "upstream"});
        config["rules"][2] = json!({"name": "notes", "tools": [WRITE], "budget": budget});
        let gateway = Gateway::start(config).await?;
        Ok(Self { rogue: gateway.endpoint(&[]).await?, gateway, ledger, upstream, upstream_address })
    }

    /// The gateway's footprint with no client, no child and no pooled connection.
    pub async fn at_rest(&self) -> Result<Footprint> {
        let process = &self.gateway.process;
        until("idle children to end", async || Ok(process.children()?.is_empty())).await?;
        sleep(POOL_EMPTIES).await;
        let files = process.open_files()?;
        let database_descriptors = files.iter().filter(|file| file.to_string_lossy().contains("state.db")).count();
        let descriptors = files.len() - database_descriptors;
        Ok(Footprint { database_descriptors, descriptors, memory_mib: process.allocated_mib()? })
    }

    pub async fn suffer(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::KillGateway => self.gateway.crash().await,
            Fault::KillUpstream => {
                self.upstream.child.kill().await?;
                sleep(A_WHILE).await;
                self.upstream = start_upstream(self.upstream_address, self.ledger.path()).await?;
                Ok(())
            }
            Fault::KillChildren => {
                let children = self.gateway.process.children()?;
                ensure!(!children.is_empty(), "the gateway has no child to kill");
                // One may have ended by itself since it was listed.
                _ = signal("KILL", &children).await;
                Ok(())
            }
            Fault::FillDisk => self.fill_disk().await,
            Fault::StallReaders => try_join_all((0..8).map(|_| self.stall())).await.map(drop),
            Fault::TrickleRequests => try_join_all((0..32).map(|n| self.trickle(n * 14))).await.map(drop),
            Fault::TearStreams => try_join_all([200, 20_000, 300_000].map(|bytes| self.tear(bytes))).await.map(drop),
            Fault::ReloadGood | Fault::ReloadBad => self.reload(fault == Fault::ReloadGood).await,
        }
    }

    /// First the journal has room for part of a write, then no file has any.
    async fn fill_disk(&self) -> Result<()> {
        let id = self.gateway.process.id;
        for limit in [newest_segment_size(&self.gateway.folder().join("state")) + 5000, 0] {
            limit_file_size(id, Some(limit)).await?;
            sleep(A_WHILE).await;
        }
        let answer = Client::connect(&self.rogue, Call::SMALL).await?.send(fresh_tag()).await?;
        ensure!(answer.failure()?.is_some(), "a call ran while the log could not be written");
        limit_file_size(id, None).await
    }

    /// Asks for more than the socket buffers hold, reads none of it, and leaves.
    async fn stall(&self) -> Result<()> {
        let mut client = Client::connect(&self.rogue, Call { bytes: 30_000, reply: Reply::Sse, ..Call::SMALL }).await?;
        let requests: String = (0..300).map(|_| client.request(&fresh_tag())).collect();
        let mut socket = TcpStream::connect(self.rogue.address).await?;
        _ = tokio::time::timeout(A_WHILE, socket.write_all(requests.as_bytes())).await;
        sleep(4 * A_WHILE).await;
        Ok(())
    }

    /// Sends the first bytes of a request at once and the rest too slowly. The gateway must hang up.
    async fn trickle(&self, at_once: usize) -> Result<()> {
        let request = Client::connect(&self.rogue, Call::SMALL).await?.request(&fresh_tag());
        let (first, rest) = request.as_bytes().split_at(at_once);
        let mut socket = TcpStream::connect(self.rogue.address).await?;
        socket.write_all(first).await?;
        for &byte in &rest[..100] {
            sleep(Duration::from_millis(100)).await;
            if socket.write_u8(byte).await.is_err() {
                return Ok(());
            }
        }
        anyhow::bail!("a request that was slow from byte {at_once} was still being read after 10 s")
    }

    async fn tear(&self, bytes: usize) -> Result<()> {
        let mut client = Client::connect(&self.rogue, Call { bytes, reply: Reply::Torn, ..Call::SMALL }).await?;
        for _ in 0..10 {
            ensure!(client.send(fresh_tag()).await?.failure()?.is_some(), "half an event passed for a result");
        }
        Ok(())
    }

    /// Has the gateway read a config with a stricter rule, which must apply only if the file is sound.
    async fn reload(&self, sound: bool) -> Result<()> {
        let path = self.gateway.folder().join(Gateway::SERVED);
        let original = fs::read_to_string(&path)?;
        let stricter = original.replace("args.bytes > 1000000000", "args.bytes == 201");
        let edited = if sound { stricter } else { stricter.replace("\"limits\"", "\"limitz\"") };
        let mut client = Client::connect(&self.rogue, Call { bytes: 201, ..Call::SMALL }).await?;
        for (config, denies) in [(edited, sound), (original, false)] {
            fs::write(&path, config)?;
            signal("HUP", &[self.gateway.process.id]).await?;
            sleep(A_WHILE).await;
            let is_in_force =
                async || Ok(client.send(fresh_tag()).await?.failure()?.as_deref() == denies.then_some("denied"));
            until("the right config to be in force", is_in_force).await?;
        }
        Ok(())
    }
}

async fn start_upstream(address: SocketAddr, ledger: &Path) -> Result<Process> {
    let words = fixture_command(&[&address.to_string(), &ledger.to_string_lossy()])?;
    Process::spawn(Command::new(&words[0]).args(&words[1..]))?.listening(address).await
}

async fn signal(name: &str, ids: &[u32]) -> Result<()> {
    run(Command::new("kill").args(["-s", name]).args(ids.iter().map(u32::to_string))).await.map(drop)
}

fn newest_segment_size(state: &Path) -> u64 {
    let segments = files(state).into_iter().filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    let newest = segments.filter_map(|path| path.metadata().ok()).max_by_key(|file| file.modified().ok());
    newest.map_or(0, |file| file.len())
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
