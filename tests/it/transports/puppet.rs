//! A stdio server whose every line the test writes. It has a descendant that ignores both its input and SIGTERM.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Gateway, eventually};

const SCRIPT: &str = r#"mkdir -p puppets; cd puppets; env > $$.env; : > $$.in; : > $$.out
(trap '' TERM; exec tail -f $$.out) & echo $! > $$.tail; mv $$.tail $$.ready; exec cat > $$.in"#;
pub const COMMAND: [&str; 3] = ["sh", "-c", SCRIPT];

pub struct Puppet {
    files: PathBuf,
    pub pids: [i32; 2],
    heard: usize,
}

impl Puppet {
    /// The next one to start in the gateway's folder.
    pub async fn started(gateway: &Gateway) -> Self {
        let ready = eventually("a child starts", async || {
            let mut files = fs::read_dir(gateway.path("puppets")).ok()?.map(|file| file.unwrap().path());
            files.find(|file| file.extension().unwrap() == "ready")
        });
        let ready = ready.await;
        let pids = [ready.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&ready).unwrap().trim()]
            .map(|pid| pid.parse().unwrap());
        fs::remove_file(&ready).unwrap();
        Self { files: ready, pids, heard: 0 }
    }

    pub fn file(&self, ending: &str) -> String {
        fs::read_to_string(self.files.with_extension(ending)).unwrap()
    }

    pub async fn hear(&mut self) -> Value {
        let line = eventually("the child is sent a line", async || {
            self.file("in").split_inclusive('\n').nth(self.heard).filter(|line| line.ends_with('\n')).map(str::to_owned)
        });
        let line = line.await;
        self.heard += 1;
        serde_json::from_str(&line).unwrap()
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        let mut out = fs::File::options().append(true).open(self.files.with_extension("out")).unwrap();
        out.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn answer(&self, request: &Value, result: Value) {
        self.say(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.say(json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params }));
    }

    /// The next one, once it has played its part in a legacy handshake.
    pub async fn initialized(gateway: &Gateway) -> Self {
        let mut puppet = Self::started(gateway).await;
        let initialize = puppet.hear().await;
        puppet.answer(&initialize, json!({ "protocolVersion": "2025-11-25", "capabilities": {} }));
        assert_eq!(puppet.hear().await["method"], "notifications/initialized");
        puppet
    }

    /// The next one, once it has told the gateway's probe that it is modern.
    pub async fn discovered(gateway: &Gateway) -> Self {
        let mut puppet = Self::started(gateway).await;
        let probe = puppet.hear().await;
        assert_eq!(probe["method"], "server/discover");
        puppet.answer(&probe, json!({ "supportedVersions": ["2026-07-28"], "capabilities": {} }));
        puppet
    }

    pub fn crash(&self) {
        let pid = rustix::process::Pid::from_raw(self.pids[0]).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    }

    pub async fn gone(&self) {
        eventually("the whole tree has ended", async || (!self.pids.iter().any(|pid| is_running(*pid))).then_some(()))
            .await;
    }
}

/// A zombie has ended, whether or not the machine's init collects it.
pub fn is_running(pid: i32) -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid).unwrap()).is_ok()
        && !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}
