//! Finding out the era of a stdio server.

use serde_json::{Value, json};

use super::form;
use crate::harness::{Era, Events, Gateway, Reply, eventually};
use crate::transports::puppet::{COMMAND, Puppet};

async fn gateway() -> Gateway {
    Gateway::with_config(&json!({ "upstreams": { "app": { "command": COMMAND } } }).to_string()).await
}

fn start(gateway: &Gateway, era: Era, method: &str, params: Value) -> tokio::task::JoinHandle<Reply> {
    let mut client = gateway.client(era);
    client.capabilities = json!({ "elicitation": {} });
    let request = client.post(&client.message(method, params));
    tokio::spawn(async { Events::of(request).await.finish().await })
}

async fn refuse_first_line(gateway: &Gateway, method: &str) {
    let mut puppet = Puppet::started(gateway).await;
    let request = puppet.hear().await;
    assert_eq!(request["method"], method);
    puppet.say(json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32601, "message": "No" } }));
}

#[tokio::test]
async fn a_legacy_child_never_gets_a_modern_request_and_can_ask_the_client() {
    let gateway = gateway().await;
    let first = start(&gateway, Era::Modern, "prompts/get", json!({ "name": "p" }));
    refuse_first_line(&gateway, "server/discover").await;
    let mut puppet = Puppet::initialized(&gateway).await;
    let request = puppet.hear().await;
    assert_eq!(request["params"], json!({ "name": "p" }));
    puppet.say(json!({ "jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": form() }));
    let state = first.await.unwrap().result()["requestState"].clone();

    // A parked call holds up no other, however much its server says.
    (0..100).for_each(|_| puppet.notify("message", json!({ "level": "info" })));
    let other = start(&gateway, Era::Modern, "prompts/list", json!({}));
    let list = puppet.hear().await;
    puppet.answer(&list, json!({ "prompts": [] }));
    assert_eq!(other.await.unwrap().result()["resultType"], "complete");

    let retry = json!({ "name": "p", "requestState": state, "inputResponses": { "question": { "action": "cancel" } } });
    let second = start(&gateway, Era::Modern, "prompts/get", retry);
    assert_eq!(puppet.hear().await, json!({ "jsonrpc": "2.0", "id": 0, "result": { "action": "cancel" } }));
    puppet.answer(&request, json!({ "messages": [] }));
    assert_eq!(second.await.unwrap().result(), &json!({ "resultType": "complete", "messages": [] }));
}

#[tokio::test]
async fn a_modern_child_serves_a_legacy_client() {
    let gateway = gateway().await;
    let serve = async {
        refuse_first_line(&gateway, "initialize").await;
        Puppet::discovered(&gateway).await
    };
    let (client, mut puppet) = tokio::join!(gateway.client(Era::Legacy).initialized(), serve);
    let serve = async {
        let request = puppet.hear().await;
        assert_eq!(request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
        puppet.answer(&request, json!({ "resultType": "complete", "prompts": [] }));
    };
    assert_eq!(tokio::join!(client.request("prompts/list", json!({})), serve).0.outcome(), "ok");
}

#[tokio::test]
async fn a_child_that_is_slower_than_the_probes_wait_is_not_taken_for_legacy_for_good() {
    let gateway = gateway().await;
    let first = start(&gateway, Era::Modern, "prompts/list", json!({}));
    let mut slow = Puppet::started(&gateway).await;
    let probe = slow.hear().await;
    let mut legacy = Puppet::initialized(&gateway).await;
    let list = legacy.hear().await;
    legacy.answer(&list, json!({ "prompts": [] }));
    assert_eq!(first.await.unwrap().outcome(), "ok");

    slow.answer(&probe, json!({ "supportedVersions": ["2026-07-28"], "capabilities": {} }));
    let _untranslated = eventually("the same child gets the requests", async || {
        let request = start(&gateway, Era::Modern, "prompts/list", json!({}));
        slow.file("in").contains("prompts/list").then_some(request)
    })
    .await;
}
