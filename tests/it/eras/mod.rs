//! Translation between a client and a server that have no era in common.

#[cfg(unix)]
mod children;
mod legacy_client;
mod modern_client;

use std::io;

use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::harness::{Client, Gateway, PATIENCE, Seen, Upstream, event_stream};

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

/// A request whose stream the test writes.
struct Open {
    seen: Seen,
    stream: UnboundedSender<io::Result<String>>,
}

/// The requests for one tool, method or verb, as they come.
struct Opened(UnboundedReceiver<Open>);

impl Opened {
    fn of(upstream: &Upstream, name: &str) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        upstream.on(name, move |seen| {
            let (stream, response) = event_stream();
            let _ = sender.send(Open { seen, stream });
            std::future::ready(response)
        });
        Self(receiver)
    }

    async fn next(&mut self) -> Open {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.unwrap().unwrap()
    }
}

impl Open {
    fn say(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.stream.send(Ok(format!("data: {message}\n\n"))).unwrap();
    }

    fn notify(&self, method: &str, params: Value) {
        self.say(json!({ "method": format!("notifications/{method}"), "params": params }));
    }

    fn finish(self, result: Value) {
        self.stream.send(Ok(format!("data: {}\n\n", self.seen.response(result)))).unwrap();
    }

    async fn closed(&self) {
        tokio::time::timeout(PATIENCE, self.stream.closed()).await.unwrap();
    }
}

fn form() -> Value {
    json!({ "message": "Which one?", "requestedSchema": { "type": "object", "properties": {} } })
}

/// A second process on the first one's state, and `client` as it would reach that.
async fn replica(first: &Gateway, upstream: &Upstream, client: &Client) -> (Gateway, Client) {
    let mut second = Gateway::prepare(&Gateway::config_for(upstream, ""));
    second.env.push(("TIDEGATE_STATE".into(), first.path("state").display().to_string()));
    second.serve(&[]).await;
    let mut client = client.clone();
    client.url.clone_from(&second.url);
    (second, client)
}
