//! Processes under test: each alone on the first core, and measured through /proc.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};

const PROXY_CORE: &str = "0";
const LOAD_CORE: &str = "1";
/// The unit of the times in /proc/PID/stat.
const TICK: Duration = Duration::from_millis(10);

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    pub id: u32,
}

/// A reading of a process's CPU clocks, user and system together.
pub struct Cpu {
    threads: HashMap<String, Duration>,
    ticks: u32,
}

impl Cpu {
    /// The threads' clocks count nanoseconds but miss a thread that has ended; the process's clock is the reverse.
    pub fn since(&self, earlier: &Self) -> Duration {
        let spent = |(thread, now): (_, &Duration)| *now - earlier.threads.get(thread).copied().unwrap_or_default();
        let at_least = TICK * (self.ticks - earlier.ticks).saturating_sub(2);
        at_least.max(self.threads.iter().map(spent).sum())
    }
}

impl Process {
    pub fn on_proxy_core(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", PROXY_CORE]).arg(program);
        command
    }

    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.kill_on_drop(true).spawn().with_context(|| format!("starting {command:?}"))?;
        Ok(Self { id: child.id().context("it exited at once")?, child })
    }

    pub async fn listening(mut self, address: SocketAddr) -> Result<Self> {
        until("a port to open", async || {
            ensure!(self.child.try_wait()?.is_none(), "it exited before it listened");
            Ok(tokio::net::TcpStream::connect(address).await.is_ok())
        })
        .await?;
        Ok(self)
    }

    pub fn cpu(&self) -> Result<Cpu> {
        let mut threads = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{}/task", self.id))?.flatten() {
            let Ok(stat) = fs::read_to_string(thread.path().join("schedstat")) else { continue };
            let nanos = stat.split(' ').next().unwrap_or_default().parse()?;
            threads.insert(thread.file_name().to_string_lossy().into_owned(), Duration::from_nanos(nanos));
        }
        Ok(Cpu { threads, ticks: stat(self.id, 14)? + stat(self.id, 15)? })
    }

    /// The clocks once the process has gone quiet, so that work it put off is counted with the calls that caused it.
    pub async fn settled_cpu(&self) -> Result<Cpu> {
        let mut last = self.cpu()?;
        for _ in 0..100 {
            tokio::time::sleep(3 * TICK).await;
            let earlier = std::mem::replace(&mut last, self.cpu()?);
            if last.since(&earlier) < Duration::from_millis(1) {
                break;
            }
        }
        Ok(last)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// Resident memory without the pages of the program's file, which the kernel drops and reads back as it likes.
    pub fn allocated_mib(&self) -> Result<f64> {
        self.memory("RssAnon:")
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(self.open_files()?.len())
    }

    /// What each descriptor leads to.
    pub fn open_files(&self) -> Result<Vec<PathBuf>> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.id))?.flatten();
        Ok(descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok()).collect())
    }

    pub fn children(&self) -> Result<Vec<u32>> {
        let all = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(all.filter(|&id| stat(id, 4).is_ok_and(|parent| parent == self.id)).collect())
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has exited")?;
        Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

/// A field of /proc/PID/stat, numbered as in proc(5).
fn stat(id: u32, field: usize) -> Result<u32> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(") ").context("no name in stat")?.1;
    Ok(after_name.split(' ').nth(field - 3).context("a short stat")?.parse()?)
}

/// Moves this process, and whatever it starts, off the proxy's core.
pub async fn pin_load() -> Result<()> {
    let id = std::process::id().to_string();
    let pinned = run(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", LOAD_CORE, &id])).await;
    pinned.map(drop).context("the benchmarks need Linux, util-linux and two cores")
}

/// Sets or lifts the size past which the process can write to no file.
pub async fn limit_file_size(id: u32, bytes: Option<u64>) -> Result<()> {
    let soft = bytes.map_or("unlimited".into(), |bytes| bytes.to_string());
    run(Command::new("prlimit").args([format!("--pid={id}"), format!("--fsize={soft}:")])).await.map(drop)
}

/// The standard output of a command that must succeed.
pub async fn run(command: &mut Command) -> Result<String> {
    let output = command.kill_on_drop(true).output().await.with_context(|| format!("starting {command:?}"))?;
    let (out, errors) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{:?} failed: {errors}{out}", command.as_std());
    Ok(out)
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(30) {
        if is_so().await? {
            return Ok(());
        }
        tokio::time::sleep(2 * TICK).await;
    }
    bail!("gave up waiting for {what}")
}

/// A free port below the ephemeral range, where no outgoing connection can take it while its server restarts.
pub fn free_address() -> Result<SocketAddr> {
    let bind = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(12_000..32_000))).ok();
    Ok((0..100).find_map(bind).context("no free port")?.local_addr()?)
}
