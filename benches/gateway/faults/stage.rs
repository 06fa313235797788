//! The gateway and its upstreams, and the ways to break them.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::database::Database;
use super::traffic::{MERGED, Traffic};
use crate::fixture_command;
use crate::rig::fixture::WRITE;
use crate::rig::{
    Call, Client, Endpoint, Era, Expect, Gateway, Process, Reply, free_address, fresh_tag, limit_file_size, run, until,
};

/// How many calls of `WRITE` the budget allows.
pub const BUDGET: usize = 100;
/// Longer than the gateway keeps an unused connection to an upstream.
const POOL_EMPTIES: Duration = Duration::from_secs(9);
const A_WHILE: Duration = Duration::from_millis(400);
/// Each with the era that it speaks.
const HTTP_UPSTREAMS: [(&str, &str); 3] = [("main", "both"), ("old", "legacy"), ("new", "modern")];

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
    StallLogReader,
    HangUpstream,
    RestoreState,
    FailOver,
}

impl Fault {
    pub const ON_SQLITE: [Self; 12] = [
        Self::KillGateway,
        Self::KillUpstream,
        Self::KillChildren,
        Self::FillDisk,
        Self::StallReaders,
        Self::TrickleRequests,
        Self::TearStreams,
        Self::ReloadGood,
        Self::ReloadBad,
        Self::StallLogReader,
        Self::HangUpstream,
        Self::RestoreState,
    ];
}

pub struct Stage {
    pub gateway: Gateway,
    /// Every call that an upstream saw.
    pub ledger: NamedTempFile,
    /// The lines of the ledger from between a copy of the state and the return to that copy.
    pub lost: Vec<Range<usize>>,
    /// The state folders that a restored one has replaced.
    pub replaced: Vec<PathBuf>,
    database: Option<Database>,
    /// In the order of [`HTTP_UPSTREAMS`].
    upstreams: Vec<(Process, SocketAddr)>,
    /// Nothing reads the gateway's standard output or error while this is locked for writing.
    log_reader: Arc<RwLock<()>>,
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
    pub async fn set(database: Option<Database>) -> Result<Self> {
        let (ledger, mut upstreams) = (NamedTempFile::new()?, Vec::new());
        let mut config = Gateway::config(free_address()?);
        for (name, era) in HTTP_UPSTREAMS {
            let address = free_address()?;
            upstreams.push((start_upstream(address, ledger.path(), era).await?, address));
            config["upstreams"][name]["url"] = json!(format!("http://{address}/mcp"));
            config["upstreams"][name]["idle"] = json!("2s");
        }
        let child = |era| fixture_command(&["stdio", &ledger.path().to_string_lossy(), era]);
        let noise = ["sh", "-c", r#"yes noise | head -n 5000 >&2; exec "$@""#, "sh"].map(str::to_owned);
        let noisy = [noise.to_vec(), child("both")?].concat();
        for (name, command) in [("child", child("both")?), ("old-child", child("legacy")?), ("noisy", noisy)] {
            config["upstreams"][name] = json!({"command": command, "idle": "2s"});
        }
        config["endpoints"][MERGED] = json!({"upstreams": ["main", "child", "old", "new"]});
        config["audit"] = json!({"stdout": true});
        if let Some(database) = &database {
            (config["store"], config["rate_limits"]) = (json!(database.url()), json!("per_replica"));
        }
        config["approvals"] = json!({"hold": "1s", "pending": 1000});
        config["limits"] = json!({"header_timeout": "1s", "body_timeout": "1s"});
        let budget = json!({"sum": "args.bytes", "max": BUDGET * Call::SMALL.bytes, "window": "1h", "per": "upstream"});
        config["rules"][2] = json!({"name": "notes", "tools": [WRITE], "budget": budget});
        let (mut gateway, log_reader) = (Gateway::start(config).await?, Arc::default());
        read_log(&mut gateway, &log_reader)?;
        let (rogue, lost, replaced) = (gateway.endpoint(&[]).await?, Vec::new(), Vec::new());
        Ok(Self { gateway, ledger, lost, replaced, database, upstreams, log_reader, rogue })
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

    pub async fn suffer(&mut self, fault: Fault, traffic: &Traffic) -> Result<()> {
        match fault {
            Fault::KillGateway => self.crash().await,
            Fault::KillUpstream => {
                try_join_all(self.upstreams.iter_mut().map(|(process, _)| process.child.kill())).await?;
                sleep(A_WHILE).await;
                for ((process, address), (_, era)) in self.upstreams.iter_mut().zip(HTTP_UPSTREAMS) {
                    *process = start_upstream(*address, self.ledger.path(), era).await?;
                }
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
            Fault::StallLogReader => self.stall_log_reader(traffic).await,
            Fault::HangUpstream => self.hang_upstream(traffic).await,
            Fault::RestoreState => self.restore_state(traffic).await,
            Fault::FailOver => self.fail_over(traffic).await,
        }
    }

    async fn crash(&mut self) -> Result<()> {
        self.gateway.crash().await?;
        read_log(&mut self.gateway, &self.log_reader)
    }

    /// Both pipes fill, one with audit records and one with a child's noise. Calls must go on.
    async fn stall_log_reader(&self, traffic: &Traffic) -> Result<()> {
        let _stalled = self.log_reader.write().await;
        let noisy = Endpoint { upstream: "noisy", ..self.rogue.clone() };
        Client::connect(&noisy, Call::SMALL).await?.call(Expect::Untouched).await?;
        let before = self.ledger_lines()?;
        until("more records than a pipe holds", async || Ok(self.ledger_lines()? > before + 300)).await?;
        traffic.recovered(|_| true).await
    }

    /// The upstream takes connections and answers nothing. All others must be served, and listed, meanwhile.
    async fn hang_upstream(&self, traffic: &Traffic) -> Result<()> {
        let hung = [self.upstreams[0].0.id];
        signal("STOP", &hung).await?;
        sleep(4 * A_WHILE).await;
        traffic.recovered(|upstream| upstream != "main").await?;
        let merged = Endpoint { upstream: MERGED, era: Era::Legacy, ..self.rogue.clone() };
        let mut newcomer = Client::connect(&merged, Call { method: "tools/list", ..Call::SMALL }).await?;
        newcomer.call(Expect::Tools(8)).await?;
        signal("CONT", &hung).await
    }

    /// Takes a snapshot of the state folder, and later starts a gateway on that in place of the folder.
    async fn restore_state(&mut self, traffic: &Traffic) -> Result<()> {
        let (gateway, path) = ([self.gateway.process.id], |name: &str| self.gateway.folder().join(name));
        let (state, snapshot) = (path("state"), path("snapshot"));
        let replaced = path(&format!("replaced-{}", self.replaced.len()));
        let approving = traffic.approving.lock().await;
        signal("STOP", &gateway).await?;
        run(Command::new("cp").arg("-a").args([&state, &snapshot])).await?;
        let first = self.ledger_lines()?;
        signal("CONT", &gateway).await?;
        drop(approving);
        sleep(2 * A_WHILE).await;

        let _approving = traffic.approving.lock().await;
        self.gateway.process.child.start_kill()?;
        sleep(A_WHILE).await;
        fs::rename(&state, &replaced)?;
        fs::rename(&snapshot, &state)?;
        self.lost.push(first..self.ledger_lines()?);
        self.replaced.push(replaced);
        self.crash().await
    }

    /// The standby lacks the last commits, a key's among them. The gateway must follow it, and heed new revocations.
    async fn fail_over(&mut self, traffic: &Traffic) -> Result<()> {
        let database = self.database.as_ref().context("a failover needs PostgreSQL")?;
        let name = format!("revoked-{}", self.lost.len());
        let key = run(self.gateway.cli().args(["keys", "create", &name])).await?.trim().to_owned();
        let revoked = Endpoint { key, ..self.rogue.clone() };
        let first = self.ledger_lines()?;
        database.copy().await?;
        let forgotten = self.gateway.endpoint(&[]).await?;
        let is_served = async |key: &Endpoint| Client::connect(key, Call::SMALL).await?.call(Expect::Untouched).await;
        until("both keys to work", async || Ok(is_served(&forgotten).await.and(is_served(&revoked).await).is_ok()))
            .await?;

        let approving = traffic.approving.lock().await;
        database.fail_over().await?;
        self.lost.push(first..self.ledger_lines()?);
        drop(approving);
        run(self.gateway.cli().args(["keys", "revoke", &name])).await?;
        traffic.recovered(|_| true).await?;
        for key in [&forgotten, &revoked] {
            let is_refused = async || Ok(is_served(key).await.is_err_and(|error| error.to_string().contains("401")));
            until("a key that the database does not hold to be refused", is_refused).await?;
        }
        Ok(())
    }

    fn ledger_lines(&self) -> Result<usize> {
        Ok(memchr::memchr_iter(b'\n', &fs::read(self.ledger.path())?).count())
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

/// Reads the gateway's standard output and error, and drops them, whenever `gate` is not locked for writing.
fn read_log(gateway: &mut Gateway, gate: &Arc<RwLock<()>>) -> Result<()> {
    async fn read(mut pipe: impl AsyncRead + Unpin, gate: Arc<RwLock<()>>) {
        let mut buffer = vec![0; 1 << 16];
        while pipe.read(&mut buffer).await.is_ok_and(|bytes| bytes > 0) {
            drop(gate.read().await);
        }
    }
    let child = &mut gateway.process.child;
    tokio::spawn(read(child.stdout.take().context("standard output is not piped")?, gate.clone()));
    tokio::spawn(read(child.stderr.take().context("standard error is not piped")?, gate.clone()));
    Ok(())
}

async fn start_upstream(address: SocketAddr, ledger: &Path, era: &str) -> Result<Process> {
    let words = fixture_command(&[&address.to_string(), &ledger.to_string_lossy(), era])?;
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
