use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{at, complaint, replica, user};
use crate::harness::{Client, Era, Events, Gateway, Upstream, text_result};

const SIGNED: &str = "    identity: signed";

pub async fn published(gateway: &Gateway) -> JwkSet {
    let url = gateway.url.replace("/mcp", "/.well-known/jwks.json");
    gateway.client(Era::Modern).http.get(url).send().await.unwrap().json().await.unwrap()
}

pub fn verify(token: &str, keys: &JwkSet, audience: &str) -> Option<Value> {
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap())?;
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_audience(&[audience]);
    Some(jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation).unwrap().claims)
}

fn last_header(upstream: &Upstream, tool: &str, name: &str) -> String {
    let seen = upstream.seen(tool).pop().unwrap();
    let values: Vec<_> = seen.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect();
    assert_eq!(values.len(), 1, "{name}: {values:?}");
    values[0].to_owned()
}

async fn token_of(client: &Client, upstream: &Upstream) -> String {
    assert_eq!(client.call("read_note", json!({})).await.outcome(), "ok");
    last_header(upstream, "read_note", "tidegate-identity")
}

#[tokio::test]
async fn every_request_names_its_caller_and_a_fresh_token_is_reused() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, SIGNED).await;
    let key = gateway.create_key(&["laptop", "--owner", "ann@example.com", "--group", "sales", "--group", "eu"]).await;
    let ann = Client::new(&gateway.url, &key, Era::Legacy).initialized().await;
    let (token, keys) = (token_of(&ann, &upstream).await, published(&gateway).await);
    let claims = verify(&token, &keys, &upstream.url).unwrap();
    assert_eq!((&claims["sub"], &claims["owner"]), (&json!("laptop"), &json!("ann@example.com")));
    assert_eq!(claims["groups"].as_array().unwrap().len(), 2);
    assert!(claims["exp"].as_u64().unwrap() <= jsonwebtoken::get_current_timestamp() + 120);
    assert!(claims["approval"].is_null());
    assert!(upstream.seen("POST").iter().all(|seen| seen.headers["tidegate-identity"] == token));

    let other = verify(&token_of(&gateway.client(Era::Modern), &upstream).await, &keys, &upstream.url).unwrap();
    assert!(other["sub"] == "agent" && other["owner"].is_null(), "{other}");
}

#[tokio::test]
async fn an_approved_call_carries_its_approvers_and_the_digest_of_its_arguments() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, SIGNED).await;
    let ann = user(&gateway, "laptop", "ann", Era::Modern).await;
    let sent = r#"{ "z": [1.50, 1e21, 1E-7, -0.0, 100.0, true, null], "\u0061": "\u00e9\/\n", "id": 9007199254740993,
        "\ud83d\ude00": {}, "\uff21": 0.000001 }"#;
    let canonical = r#"{"a":"é/\n","id":9007199254740993,"z":[1.5,1e+21,1e-7,0,100,true,null],"😀":{},"Ａ":0.000001}"#;
    let message = ann.message("tools/call", json!({ "name": "delete_note", "arguments": "HERE" }));
    let held = tokio::spawn(Events::of(ann.post(&message).body(message.to_string().replace("\"HERE\"", sent))));
    let id = gateway.pending().await;
    gateway.ok(&["approvals", "approve", &id]).await;
    assert_eq!(held.await.unwrap().finish().await.outcome(), "ok");

    let keys = published(&gateway).await;
    let claims = verify(&last_header(&upstream, "delete_note", "tidegate-identity"), &keys, &upstream.url).unwrap();
    let expected = json!({
        "id": id, "call_id": claims["approval"]["call_id"], "approved_by": ["operator"], "method": "tools/call", "name": "delete_note",
        "arguments_sha256": hex::encode(Sha256::digest(canonical)),
    });
    assert_eq!(claims["approval"], expected);
    assert!(gateway.ok(&["log", "--json"]).await.contains(claims["approval"]["call_id"].as_str().unwrap()));
    assert!(verify(&token_of(&ann, &upstream).await, &keys, &upstream.url).unwrap()["approval"].is_null());
}

#[tokio::test]
async fn replicas_share_keys_and_a_rotation_needs_no_new_fetch() {
    let upstream = Upstream::start().await;
    let first = Gateway::start(&upstream, SIGNED).await;
    let (second, client) = (replica(&first).await, first.client(Era::Modern));
    let (old, cached) = (token_of(&client, &upstream).await, published(&second).await);
    let key_id = |token: &str| jsonwebtoken::decode_header(token).unwrap().kid;
    let next_token = async |gateway: &Gateway, after: &str| {
        let has_changed =
            async || Some(token_of(&at(gateway, &client), &upstream).await).filter(|it| key_id(it) != key_id(after));
        crate::harness::eventually("another key signs", has_changed).await
    };

    first.ok(&["rotate-identity"]).await;
    let new = next_token(&second, &old).await;
    assert!(verify(&new, &cached, &upstream.url).is_some());
    assert!(verify(&old, &published(&first).await, &upstream.url).is_some());

    first.ok(&["rotate-identity", "--revoke"]).await;
    let keys = published(&first).await;
    assert!(keys.keys.iter().all(|key| cached.find(key.common.key_id.as_ref().unwrap()).is_none()));
    assert!(verify(&next_token(&second, &new).await, &keys, &upstream.url).is_some());
}

#[tokio::test]
async fn a_caller_can_neither_supply_nor_read_what_names_them() {
    let upstream = Upstream::start().await;
    upstream
        .on("read_note", async |seen| seen.result(text_result(seen.headers["tidegate-identity"].to_str().unwrap())));
    let headers =
        "    headers: { X-User: 'user=${caller.owner:-nobody}; key=${caller.key}', Mcp-Teams: '${caller.groups}' }";
    let gateway = Gateway::start(&upstream, &format!("{SIGNED}\n{headers}")).await;
    let client = gateway.client(Era::Modern);
    let forged = client.post(&client.message("tools/call", json!({ "name": "read_note", "arguments": {} })));
    let forged = ["tidegate-identity", "x-user", "mcp-teams"].iter().fold(forged, |it, name| it.header(*name, "admin"));
    assert_eq!(super::said(&Events::of(forged).await.finish().await), "[REDACTED]");
    assert!(last_header(&upstream, "read_note", "tidegate-identity").starts_with("eyJ"));
    assert_eq!(last_header(&upstream, "read_note", "x-user"), "user=nobody; key=agent");
    assert_eq!(last_header(&upstream, "read_note", "mcp-teams"), "");

    token_of(&user(&gateway, "odd", "Zoë; admin=1, ${caller.key}", Era::Modern).await, &upstream).await;
    let escaped = "user=Zo%C3%AB%3B%20admin%3D1%2C%20%24%7Bcaller.key%7D; key=odd";
    assert_eq!(last_header(&upstream, "read_note", "x-user"), escaped);
}

#[tokio::test]
async fn callers_that_an_upstream_can_tell_apart_share_no_tool_list() {
    let upstream = Upstream::start().await;
    upstream.on("tools/list", async |seen| {
        let name = format!("read_{}", seen.headers["x-user"].to_str().unwrap());
        let tool =
            json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } });
        seen.result(json!({ "tools": [tool], "ttlMs": 300_000, "cacheScope": "public" }))
    });
    let gateway = Gateway::start(&upstream, "    headers: { X-User: '${caller.owner}' }").await;
    let (ann, bob) = (user(&gateway, "a", "ann", Era::Modern).await, user(&gateway, "b", "bob", Era::Modern).await);
    assert_eq!(ann.request("tools/list", json!({})).await.result()["cacheScope"], "private");
    assert_eq!(ann.call("read_ann", json!({})).await.outcome(), "ok");
    assert_eq!(bob.call("read_ann", json!({})).await.outcome(), "invalid");
}

#[tokio::test]
async fn a_config_that_would_let_callers_name_themselves_is_refused() {
    for (settings, cause) in [
        ("forward_headers: [Tidegate-Identity]", "only the gateway may send"),
        ("headers: { X-User: '${caller.owner}' }, forward_headers: [x_user]", "only the gateway may send x_user"),
        ("headers: { Tidegate-Identity: x }", "`identity: signed` sends it"),
        ("headers: { X-User: '${caller.name}' }", "a caller has no `name`"),
        ("proxy: 'http://${caller.owner}@127.0.0.1:1'", "works only in an upstream's `headers`"),
    ] {
        let said = complaint(&format!("upstreams: {{ app: {{ url: 'http://127.0.0.1:1/mcp', {settings} }} }}")).await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn each_translated_round_of_an_approved_call_has_a_token_of_its_own() {
    let upstream = Upstream::start().await;
    upstream.on("initialize", async |_| http::StatusCode::BAD_REQUEST);
    upstream.on("delete_note", async |seen| match seen.json["params"]["requestState"].is_null() {
        true => seen.result(json!({ "resultType": "input_required", "requestState": "again" })),
        false => seen.result(text_result("deleted")),
    });
    let gateway = Gateway::start(&upstream, &format!("{SIGNED}\n    transport: http")).await;
    let client = gateway.client(Era::Legacy).initialized().await;
    let held = tokio::spawn(async move { client.call("delete_note", json!({})).await });
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    assert_eq!(held.await.unwrap().text(), "deleted");

    let keys = published(&gateway).await;
    let claims_of = |seen: &crate::harness::Seen| {
        verify(seen.headers["tidegate-identity"].to_str().unwrap(), &keys, &upstream.url).unwrap()
    };
    let rounds: Vec<_> = upstream.seen("delete_note").iter().map(claims_of).collect();
    assert!(rounds[0]["approval"].is_object() && rounds[0]["approval"] == rounds[1]["approval"], "{rounds:?}");
    assert_ne!(rounds[0]["jti"], rounds[1]["jti"]);
}
