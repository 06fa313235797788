//! What an upstream is told of its callers, and each user's own credential.

mod browser;
mod exchange;
mod identity;
mod issuer;
mod logins;
mod pasted;

use crate::harness::{Client, Era, Gateway, Reply};

/// What the upstream said, without the gateway's note on what it masked.
fn said(reply: &Reply) -> &str {
    reply.result()["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply:?}"))
}

/// A client with a new key that `owner` owns.
async fn user(gateway: &Gateway, key: &str, owner: &str, era: Era) -> Client {
    Client::new(&gateway.url, &gateway.create_key(&[key, "--owner", owner]).await, era)
}

/// What `serve` says of a config that it does not take.
async fn complaint(yaml: &str) -> String {
    let gateway = Gateway::prepare(yaml);
    let serving = gateway.cli(&["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    let output = tokio::time::timeout(crate::harness::PATIENCE, serving).await.expect("the config is taken");
    assert_eq!(output.code, Some(1), "{output:?}");
    output.stderr
}

/// Another gateway on the same state.
async fn replica(first: &Gateway) -> Gateway {
    let mut second = Gateway::prepare(&std::fs::read_to_string(first.path("tidegate.yaml")).unwrap());
    second.env.push(("TIDEGATE_STATE".into(), first.path("state").display().to_string()));
    second.serve(&[]).await;
    second
}

/// The same client, at another gateway.
fn at(gateway: &Gateway, client: &Client) -> Client {
    let mut moved = client.clone();
    moved.url.clone_from(&gateway.url);
    moved
}
