//! The commands, each from its start to its exit. Left out are those that run until stopped or wait for a person.

use std::fs;
use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};

use super::site::Site;
use super::{TRIES, Times};
use crate::rig::run;

const SERVERS: usize = 50;
const CASES: usize = 500;

/// A word in capitals is filled in, and `#` is the number of the try. Commands on one line undo each other.
const COMMANDS: &[&str] = &[
    "schema",
    "keys list",
    "keys create by-command-#",
    "keys rotate key-2#",
    "keys revoke key-2#",
    "approvals list",
    "approvals list --all --json",
    "approvals show APPROVAL",
    "approvals approve APPROVAL",
    "approvals deny APPROVAL",
    "grants list",
    "grants revoke GRANT",
    "freeze; unfreeze",
    "console --no-open",
    "log -n 20",
    "log",
    "log --json",
    "log --key key-0",
    "log --gateway ADMIN -n 1000",
    "log verify",
    "log export -o capture.jsonl",
    "report",
    "report --html report.html",
    "report capture.jsonl",
    "replay",
    "replay capture.jsonl --tool get_report_7 --upstream UPSTREAM",
    "mock --stdio",
    "check",
    "check --offline",
    "explain get_report_7 {\"tag\":\"a\",\"bytes\":1}",
    "test",
    "tools",
    "lint --fail-on error",
    "run --upstream UPSTREAM",
    "wrap clients.json; unwrap clients.json",
    "wrap clients.toml; unwrap clients.toml",
];

pub async fn time(site: &Site, times: &mut Times) -> Result<()> {
    write_inputs(site)?;
    let grants = site.ids(&["grants", "list"]).await?;
    let command = async |line: &str, attempt: usize| {
        let mut command = site.gateway.cli();
        for word in line.split(' ') {
            command.arg(match word {
                "APPROVAL" => site.approval()?,
                "GRANT" => grants[grants.len() - 1 - attempt].clone(),
                "ADMIN" => site.url(""),
                "UPSTREAM" => site.upstream.clone(),
                _ => word.replace('#', &attempt.to_string()),
            });
        }
        command.env("HOME", site.gateway.folder()).env("TIDEGATE_KEY", &site.admin_key).stdin(Stdio::null());
        run(&mut command).await.map(drop)
    };
    for lines in COMMANDS {
        for (attempt, line) in (0..TRIES).flat_map(|attempt| lines.split("; ").map(move |line| (attempt, line))) {
            times.once(line, command(line, attempt)).await?;
        }
    }
    times.once("tools accept --all", command("tools accept --all", 0)).await
}

fn write_inputs(site: &Site) -> Result<()> {
    let write = |name: &str, text: String| fs::write(site.gateway.folder().join(name), text);
    let case =
        |n| json!({"tool": format!("get_report_{}", n / 5), "args": {"tag": "a", "bytes": 1}, "expect": "allow"});
    write(
        "tidegate.test.yaml",
        format!("{:#}", json!({"cases": (0..CASES * site.scale).map(case).collect::<Value>()})),
    )?;

    // Like `~/.claude.json`, which holds far more than servers.
    let servers = 0..SERVERS * site.scale;
    let server = |n| (format!("server-{n}"), json!({"command": "npx", "args": ["-y", format!("server-{n}")]}));
    let project = |n| (format!("/home/ada/project-{n}"), json!({"history": vec![json!({"display": "fix it"}); 100]}));
    let clients = json!({
        "mcpServers": servers.clone().map(server).collect::<Value>(),
        "projects": servers.clone().map(project).collect::<Value>(),
    });
    write("clients.json", format!("{clients:#}"))?;
    let table = |n| format!("[mcp_servers.server-{n}]\ncommand = \"npx\"\nargs = [\"-y\", \"server-{n}\"]\n\n");
    Ok(write("clients.toml", servers.map(table).collect())?)
}
