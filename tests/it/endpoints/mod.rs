//! Several upstreams served as one server.

mod calls;
mod config;
mod health;
mod lists;
mod replicas;
mod resources;
mod search;
mod sessions;
mod streams;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::harness::{Client, Era, Events, Gateway, Reply, Seen, Upstream, event_stream, eventually};

const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// Two upstreams with the same tools, named `a` and `b`, behind one gateway.
struct Pair {
    a: Upstream,
    b: Upstream,
    gateway: Gateway,
}

impl Pair {
    async fn start(yaml: &str) -> Self {
        Self::of(Upstream::start().await.sessions(), Upstream::start().await.sessions(), yaml).await
    }

    async fn of(a: Upstream, b: Upstream, yaml: &str) -> Self {
        let gateway = Gateway::with_config(&config_for(&a, &b, yaml)).await;
        Self { a, b, gateway }
    }

    async fn client(&self, era: Era) -> Client {
        self.gateway.client(era).initialized().await
    }

    async fn client_at(&self, path: &str, era: Era) -> Client {
        Client::new(&format!("{}/{path}", self.gateway.url), &self.gateway.key, era).initialized().await
    }
}

/// Lines of `yaml` that are indented by four go on with the settings of `b`.
fn config_for(a: &Upstream, b: &Upstream, yaml: &str) -> String {
    format!("upstreams:\n  a:\n    url: {}\n  b:\n    url: {}\n{yaml}\n", a.url, b.url)
}

fn read_tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } })
}

/// Makes the upstream say this of itself, in both eras. Its sessions are `s1`, `s2` and so on.
fn declare(upstream: &Upstream, capabilities: Value, instructions: &str) {
    let result = json!({
        "protocolVersion": "2025-11-25",
        "supportedVersions": ["2026-07-28"],
        "capabilities": capabilities,
        "serverInfo": { "name": "fixture", "version": "1" },
        "instructions": instructions,
    });
    answer(upstream, "server/discover", result.clone());
    let sessions = Mutex::new(0);
    upstream.on("initialize", move |seen| {
        *sessions.lock() += 1;
        std::future::ready(([("mcp-session-id", format!("s{}", sessions.lock()))], seen.result(result.clone())))
    });
}

fn answer(upstream: &Upstream, name: &str, result: Value) {
    upstream.on(name, move |seen| std::future::ready(seen.result(result.clone())));
}

fn each(reply: &Reply, list: &str, key: &str) -> Vec<String> {
    let items = reply.result()[list].as_array().unwrap_or_else(|| panic!("{reply:?}"));
    items.iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

/// The client's tools, less the one that reads cut results.
async fn tools(client: &Client) -> Vec<String> {
    let mut names = each(&client.request("tools/list", json!({})).await, "tools", "name");
    names.retain(|name| !name.starts_with("tidegate_read_result"));
    names
}

/// A standing stream that is open, and in the modern era acknowledged.
async fn stand(client: &Client) -> Events {
    if client.era == Era::Legacy {
        return Events::of(client.bare(http::Method::GET)).await;
    }
    let listen = client.message("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
    let mut events = client.send(&listen).await;
    assert_eq!(events.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");
    events
}

/// A stream that an upstream has opened, with the request that it answers.
#[derive(Clone)]
struct Feed {
    seen: Seen,
    sender: UnboundedSender<std::io::Result<String>>,
}

#[derive(Clone, Default)]
struct Feeds(Arc<Mutex<Vec<Feed>>>);

impl Feed {
    fn say(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.sender.send(Ok(format!("data: {message}\n\n"))).unwrap();
    }

    fn respond(&self, result: Value) {
        self.sender.send(Ok(format!("data: {}\n\n", self.seen.response(result)))).unwrap();
    }
}

impl Feeds {
    /// Answers these tools, methods or verbs with streams that the test writes to. A subscription is acknowledged.
    fn on(upstream: &Upstream, names: &[&str]) -> Self {
        let feeds = Self::default();
        for name in names {
            let feeds = feeds.clone();
            upstream.on(name, move |seen| {
                let (sender, response) = event_stream();
                let feed = Feed { seen, sender };
                if feed.seen.json["method"] == "subscriptions/listen" {
                    let asked = &feed.seen.json;
                    let meta = json!({ SUBSCRIPTION: asked["id"] });
                    let params = json!({ "notifications": asked["params"]["notifications"], "_meta": meta });
                    feed.say(json!({ "method": "notifications/subscriptions/acknowledged", "params": params }));
                }
                feeds.0.lock().push(feed);
                std::future::ready(response)
            });
        }
        feeds
    }

    /// Waits for an open stream that has not been taken yet.
    async fn take(&self) -> Feed {
        eventually("the upstream has a stream open", async || {
            self.0.lock().pop().filter(|feed| !feed.sender.is_closed())
        })
        .await
    }
}
