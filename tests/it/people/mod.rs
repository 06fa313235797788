//! Owners in the record, roles, limited approvers and deciding in Slack.

mod record;
mod rights;
mod slack;
mod stand_in;

use serde_json::{Value, json};

use crate::harness::{Client, Era, Gateway, Output, Upstream};
use crate::oauth::company::{Browser, CONSOLE, Company};

/// A gateway in front of `app` and `billing`, which answers a held call at once.
async fn start(yaml: &str) -> (Upstream, Gateway) {
    let upstream = Upstream::start().await;
    let gateway = Gateway::with_config(&config(&upstream, yaml)).await;
    (upstream, gateway)
}

fn config(upstream: &Upstream, yaml: &str) -> String {
    let url = &upstream.url;
    format!(
        "upstreams: {{ app: {{ url: '{url}' }}, billing: {{ url: '{url}' }} }}\napprovals: {{ hold: 50ms }}\n{yaml}"
    )
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn client(gateway: &Gateway, key: &str, upstream: &str) -> Client {
    Client::new(&format!("{}/{upstream}", gateway.url), key, Era::Modern)
}

/// Makes a call that needs approval, and gives the approval's id.
async fn hold(gateway: &Gateway, client: &Client, arguments: Value) -> String {
    assert_eq!(client.call("delete_note", arguments).await.outcome(), "pending");
    gateway.rows(&["approvals", "list"]).await.pop().unwrap()["id"].as_str().unwrap().to_owned()
}

/// A command that goes through the admin API with this key.
async fn remote(gateway: &Gateway, key: &str, line: &str) -> Output {
    let mut command = gateway.command(&[&words(line)[..], &["--gateway", &gateway.admin]].concat());
    let output = command.env("TIDEGATE_KEY", key).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output { code: output.status.code(), stdout, stderr }
}

async fn sign_in(browser: &Browser) {
    let start = browser.get(&format!("{CONSOLE}/sign-in")).await.find(r#"href="([^"]+)">Sign in with"#);
    browser.get(&browser.through_issuer(&browser.get(&start).await).await).await;
}
