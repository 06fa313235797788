//! A PostgreSQL of the run's own, which can fail over to a copy that lacks its last commits.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::Command;

use crate::rig::{free_address, run};

const DATA: &str = "data";
const STANDBY: &str = "standby";

/// Stopped when dropped.
pub struct Database {
    programs: PathBuf,
    folder: TempDir,
    address: SocketAddr,
}

impl Database {
    pub async fn start() -> Result<Self> {
        let versions = std::fs::read_dir("/usr/lib/postgresql").context("the failover needs Debian's PostgreSQL")?;
        let programs = versions.flatten().map(|it| it.path().join("bin")).max().context("no PostgreSQL version")?;
        let database = Self { programs, folder: TempDir::new()?, address: free_address()? };
        if rustix::process::geteuid().is_root() {
            run(Command::new("chown").arg("postgres").arg(database.folder.path())).await?;
        }
        let options = ["-U", "tidegate", "--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync"];
        run(database.command("initdb").args(["-D", DATA]).args(options)).await?;
        database.serve().await?;
        Ok(database)
    }

    pub fn url(&self) -> String {
        format!("postgres://tidegate@{}/postgres", self.address)
    }

    /// Makes the standby, which gets nothing that is committed after this.
    pub async fn copy(&self) -> Result<()> {
        let options = ["-D", STANDBY, "--checkpoint", "fast", "--no-sync"];
        run(self.command("pg_basebackup").args(["-d", &self.url()]).args(options)).await.map(drop)
    }

    /// Ends the primary without warning, and starts the standby at its address.
    pub async fn fail_over(&self) -> Result<()> {
        run(&mut self.stop()).await?;
        let path = |name| self.folder.path().join(name);
        std::fs::remove_dir_all(path(DATA))?;
        std::fs::rename(path(STANDBY), path(DATA))?;
        self.serve().await
    }

    async fn serve(&self) -> Result<()> {
        let options = format!("-h {} -p {} -k ''", self.address.ip(), self.address.port());
        run(self.command("pg_ctl").args(["start", "-D", DATA, "-l", "log", "-o", &options])).await.map(drop)
    }

    fn stop(&self) -> Command {
        let mut command = self.command("pg_ctl");
        command.args(["stop", "-D", DATA, "-m", "immediate"]);
        command
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        if rustix::process::geteuid().is_root() {
            command = Command::new("runuser");
            command.args(["-u", "postgres", "--"]).arg(self.programs.join(name));
        }
        command.current_dir(self.folder.path());
        command
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        _ = self.stop().as_std_mut().output();
    }
}
