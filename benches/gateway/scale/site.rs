//! A running gateway whose state was filled through its own interfaces.

use std::fs;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Times;
use crate::pressure::pending;
use crate::rig::fixture::{DELETE, Fixture, WRITE};
use crate::rig::{Call, Client, Endpoint, Expect, Gateway, fresh_tag};

const KEYS: usize = 200;
/// Half of them are new since the upstream's first list, and wait to be accepted.
const TOOLS: usize = 200;
const RULES: usize = 100;
/// Each key reads this often, is charged to [`BUDGETS`] budgets of its own, and has [`HELD`] calls held.
const READS: usize = 45;
const BUDGETS: usize = 3;
const HELD: usize = 2;
const AT_ONCE: usize = 32;

pub struct Site {
    pub scale: usize,
    pub gateway: Gateway,
    pub admin_key: String,
    pub upstream: String,
    pub http: reqwest::Client,
    /// Approvals that wait.
    waiting: Mutex<Vec<String>>,
}

impl Site {
    pub async fn build(scale: usize, times: &mut Times) -> Result<Self> {
        let (keys, tools, rules) = (KEYS * scale, TOOLS * scale, RULES * scale);
        let (calls, budgets, held) = (keys * (READS + BUDGETS + HELD), keys * BUDGETS, keys * HELD);
        println!("  {scale}x: {keys} keys, {tools} tools, {rules} rules, {calls} captured calls,");
        println!("    {budgets} budgets, {held} approvals, {} grants", keys / 4);

        let mut gateway = Gateway::start(config(tools / 2, rules)?).await?;
        let admin_key = gateway.endpoint(&["--role", "admin"]).await?.key;
        let endpoint = gateway.endpoint(&[]).await?;
        let list = async |count| {
            let list = Call { method: "tools/list", ..Call::SMALL };
            Client::connect(&endpoint, list).await?.call(Expect::Tools(count)).await
        };
        times.once("an upstream's first list", list(tools / 2)).await?;
        let mut grown = config(tools, rules)?;
        (grown["listen"], grown["admin"]) = (json!(gateway.address), json!(gateway.admin));
        for name in ["tidegate.yaml", Gateway::SERVED] {
            fs::write(gateway.folder().join(name), format!("{grown:#}"))?;
        }
        gateway.crash().await?;
        times.once("the same with as many new tools", list(tools)).await?;

        let upstream = grown["upstreams"]["main"]["url"].as_str().unwrap_or_default().to_owned();
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let mut site = Self { scale, gateway, admin_key, upstream, http, waiting: Mutex::default() };
        site.fill(&endpoint, keys, tools).await?;
        times.once("serve, after a crash", site.gateway.crash()).await?;
        Ok(site)
    }

    async fn fill(&self, endpoint: &Endpoint, keys: usize, tools: usize) -> Result<()> {
        let create = async |n| {
            let new = json!({"name": format!("key-{n}"), "groups": [format!("team-{}", n % 20)]});
            let issued = self.post("/keys", new).await?;
            let key = issued["issued"]["secret"].as_str().context("no key was issued")?.to_owned();
            anyhow::Ok(Endpoint { key, ..endpoint.clone() })
        };
        let endpoints: Vec<_> = stream::iter(0..keys).map(create).buffered(AT_ONCE).try_collect().await?;
        // A running gateway learns of a key within a second.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let work = async |(n, endpoint): (usize, &Endpoint)| {
            let read = &*format!("get_report_{}", 4 + n % (tools - 4)).leak();
            for (tool, count) in [(read, READS), (WRITE, BUDGETS), (DELETE, HELD)] {
                let mut client = Client::connect(endpoint, Call { tool, ..Call::SMALL }).await?;
                for _ in 0..count {
                    let failure = client.send(fresh_tag()).await?.failure()?;
                    ensure!(failure.as_deref() == (tool == DELETE).then_some("pending"), "{tool}: {failure:?}");
                }
            }
            Ok(())
        };
        stream::iter(endpoints.iter().enumerate()).map(work).buffer_unordered(AT_ONCE).try_collect::<()>().await?;

        // A grant approves all that its key has waiting.
        let mut granted = std::collections::HashSet::new();
        for approval in self.rows(&["approvals", "list"]).await? {
            if granted.len() < keys / 4 && granted.insert(approval["key"].to_string()) {
                let path = format!("/approvals/{}/grant", approval["id"].as_str().unwrap_or_default());
                self.post(&path, json!({"minutes": 60, "calls": 5})).await?;
            }
        }
        *self.waiting.lock() = pending(self.gateway.cli()).await?.into_iter().map(|(id, _)| id).collect();
        Ok(())
    }

    /// An approval that nothing else will use.
    pub fn approval(&self) -> Result<String> {
        self.waiting.lock().pop().context("no approval is left")
    }

    /// The `id` of each row that a listing command prints.
    pub async fn ids(&self, command: &[&str]) -> Result<Vec<String>> {
        Ok(self.rows(command).await?.iter().filter_map(|row| Some(row["id"].as_str()?.to_owned())).collect())
    }

    async fn rows(&self, command: &[&str]) -> Result<Vec<Value>> {
        let lines = crate::rig::run(self.gateway.cli().args(command).arg("--json")).await?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.gateway.admin)
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let request = self.http.post(self.url(&format!("/api{path}"))).bearer_auth(&self.admin_key).json(&body);
        Ok(serde_json::from_slice(&fetch(request).await?).unwrap_or_default())
    }
}

pub async fn fetch(request: reqwest::RequestBuilder) -> Result<bytes::Bytes> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.bytes().await?);
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
    Ok(body)
}

fn config(tools: usize, rules: usize) -> Result<Value> {
    let mut config = Gateway::config(Fixture::new(tools, None)?.spawn()?);
    (config["capture"], config["approvals"]) = (json!(true), json!({"hold": "1ms", "expire": "1h"}));
    let budget = json!({"sum": "args.bytes", "max": 1000, "window": "1h", "per": "args.tag"});
    let rule = |n: usize| match n {
        0 => json!({"name": "notes", "tools": [WRITE, DELETE], "budget": budget}),
        _ => json!({
            "name": format!("rule-{n}"),
            "tools": [format!("get_report_{n}{}", if n.is_multiple_of(10) { "*" } else { "" })],
            "when": format!("args.bytes > {} || args.tag.matches('^no-{n}-')", 1000 + n),
            "action": "deny",
        }),
    };
    config["rules"] = (0..rules).map(rule).collect();
    Ok(config)
}
