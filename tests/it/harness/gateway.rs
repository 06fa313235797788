//! The built binary, serving from a temporary folder that holds its config, its state and its process log.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Client, Era, Upstream, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidegate");

pub struct Gateway {
    /// The MCP endpoint, ending in `/mcp`.
    pub url: String,
    /// The admin port, with no path.
    pub admin: String,
    /// An agent key named `agent`, unless the gateway came from [`Gateway::prepare`].
    pub key: String,
    /// Variables for the gateway and its commands.
    pub env: Vec<(String, String)>,
    process: Option<Child>,
    pub folder: TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The binary, working in `folder` with its state in `folder/state`.
pub fn tidegate(folder: &Path) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).env("TIDEGATE_STATE", folder.join("state")).stdin(Stdio::null()).kill_on_drop(true);
    command
}

impl Gateway {
    /// Fronts `upstream` under the name `app`, with `yaml` added to the config.
    pub async fn start(upstream: &Upstream, yaml: &str) -> Self {
        Self::with_config(&Self::config_for(upstream, yaml)).await
    }

    pub fn config_for(upstream: &Upstream, yaml: &str) -> String {
        format!("upstreams:\n  app:\n    url: {}\n{yaml}\n", upstream.url)
    }

    pub async fn with_config(yaml: &str) -> Self {
        let mut gateway = Self::prepare(yaml);
        gateway.key = gateway.create_key(&["agent"]).await;
        gateway.serve(&[]).await;
        gateway
    }

    /// A folder with this config, and no key or process yet.
    pub fn prepare(yaml: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("tidegate.yaml"), yaml).unwrap();
        let [url, admin, key] = Default::default();
        Self { url, admin, key, env: Vec::new(), process: None, folder }
    }

    /// Starts `serve` on free ports, or after a stop on the ones that it had, and waits until it listens.
    pub async fn serve(&mut self, flags: &[&str]) {
        let address = |url: &str| url.split('/').nth(2).unwrap_or("127.0.0.1:0").to_owned();
        let mut command = self.command(&["serve", "--listen", &address(&self.url), "--admin", &address(&self.admin)]);
        let file = |name| fs::File::create(self.path(name)).unwrap();
        let mut process = command.args(flags).stderr(file("stderr")).stdout(file("stdout")).spawn().unwrap();
        let line = eventually("the gateway listens", async || {
            assert!(process.try_wait().unwrap().is_none(), "serve exited: {}", self.stderr());
            let line = self.stderr().split_inclusive('\n').find(|line| line.contains("listening"))?.to_owned();
            line.ends_with('\n').then_some(line)
        })
        .await;
        let urls = regex::Regex::new(r#"https?://[^\s"]+"#).unwrap();
        let url = |mcp: bool| urls.find_iter(&line).map(|url| url.as_str()).find(|url| url.ends_with("/mcp") == mcp);
        (self.url, self.admin) = (url(true).unwrap().into(), url(false).unwrap().into());
        self.process = Some(process);
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.serve(&[]).await;
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id().unwrap()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        tokio::time::timeout(super::PATIENCE, self.process.take().unwrap().wait()).await.unwrap().unwrap()
    }

    /// Rewrites the config, and waits until the gateway has taken it or turned it down.
    pub async fn reload(&self, yaml: &str) {
        let attempts = || self.stderr().lines().filter(|line| line.contains("the config")).count();
        let before = attempts();
        fs::write(self.path("next.yaml"), yaml).unwrap();
        fs::rename(self.path("next.yaml"), self.path("tidegate.yaml")).unwrap();
        eventually("the config is read again", async || (attempts() > before).then_some(())).await;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap()
    }

    /// A client with the `agent` key, before any handshake.
    pub fn client(&self, era: Era) -> Client {
        Client::new(&self.url, &self.key, era)
    }

    /// `keys create` with these arguments.
    pub async fn create_key(&self, args: &[&str]) -> String {
        self.ok(&[&["keys", "create"], args].concat()).await.trim().to_owned()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tidegate(self.folder.path());
        command.args(args).envs(self.env.iter().cloned());
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        let output = self.command(args).output().await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code(), stdout, stderr }
    }

    /// The standard output of a command that must succeed.
    pub async fn ok(&self, args: &[&str]) -> String {
        let output = self.cli(args).await;
        assert_eq!(output.code, Some(0), "{args:?}: {output:?}");
        output.stdout
    }

    /// The rows of a listing command; `--json` is added.
    pub async fn rows(&self, args: &[&str]) -> Vec<Value> {
        self.ok(&[args, &["--json"]].concat()).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until the log has at least `count` rows with this outcome, and gives them. A call's end is written up to
    /// 50 ms after its reply, so this also waits until no more have come for longer than that.
    pub async fn logged(&self, outcome: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} calls are logged as {outcome}"), async || {
            let read = async || self.rows(&["log", "--outcome", outcome]).await;
            let seen = Some(read().await.len()).filter(|seen| *seen >= count)?;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            Some(read().await).filter(|rows| rows.len() == seen)
        })
        .await
    }

    /// Waits until an approval is pending, and gives its id.
    pub async fn pending(&self) -> String {
        eventually("an approval is pending", async || {
            let rows = self.rows(&["approvals", "list"]).await;
            Some(rows.iter().find(|row| row["state"] == "pending")?["id"].as_str()?.to_owned())
        })
        .await
    }

    /// The body of a page on the admin port that needs no key.
    pub async fn admin_text(&self, path: &str) -> String {
        let response = self.client(Era::Modern).http.get(format!("{}{path}", self.admin)).send().await.unwrap();
        response.text().await.unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{}", fs::read_to_string(self.path("stderr")).unwrap_or_default());
        }
    }
}
