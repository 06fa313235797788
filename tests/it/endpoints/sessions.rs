//! A legacy client's one session, and the upstreams' sessions behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;

use super::{Feeds, Pair, declare, stand, tools};
use crate::harness::{Client, Era, Events, Upstream, text_result};

fn session_of(upstream: &Upstream, name: &str) -> String {
    upstream.seen(name).pop().unwrap().headers["mcp-session-id"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn idle_clients_open_no_upstream_session_and_a_call_opens_one() {
    let pair = Pair::start("plans: { default: { rate: 10000/s } }").await;
    let keys = [pair.gateway.key.clone(), pair.gateway.create_key(&["other"]).await];
    let idle = join_all((0..20).map(async |n| {
        let client = Client::new(&pair.gateway.url, &keys[n % 2], Era::Legacy).initialized().await;
        assert_eq!(tools(&client).await.len(), 8);
        (stand(&client).await, client)
    }))
    .await;
    // One session lists for them all.
    assert_eq!([&pair.a, &pair.b].map(|upstream| upstream.seen("initialize").len()), [1, 1]);
    let mut sessions = Vec::new();
    for (_, client) in &idle[..2] {
        join_all((0..3).map(|_| client.call("a__read_note", json!({})))).await;
        sessions.push(session_of(&pair.a, "read_note"));
    }
    assert_eq!(sessions, ["s2", "s3"]);
    assert_eq!([&pair.a, &pair.b].map(|upstream| upstream.seen("initialize").len()), [3, 1]);
}

#[tokio::test]
async fn an_expired_upstream_session_is_opened_again_and_the_model_is_told_before_it_changes_anything() {
    for status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let (pair, forgotten) = (Pair::start("").await, Arc::new(AtomicU32::new(0)));
        for tool in ["read_note", "create_note"] {
            let forgotten = forgotten.clone();
            pair.a.on(tool, move |seen| {
                let session: u32 = seen.headers["mcp-session-id"].to_str().unwrap()[1..].parse().unwrap();
                std::future::ready(match session <= forgotten.load(SeqCst) {
                    true => Err((status, "No valid session ID")),
                    false => Ok(seen.result(text_result("done"))),
                })
            });
        }
        let client = pair.client(Era::Legacy).await;
        assert_eq!(client.call("a__create_note", json!({})).await.outcome(), "ok");
        forgotten.store(pair.a.seen("initialize").len() as u32, SeqCst);
        assert_eq!(client.call("a__read_note", json!({})).await.outcome(), "ok");
        assert!(client.call("a__create_note", json!({})).await.text().contains("state was lost"));
        assert_eq!(client.call("a__create_note", json!({})).await.outcome(), "ok");
        assert_eq!(pair.a.seen("create_note").len(), 2);
    }
}

#[tokio::test]
async fn an_upstreams_404_never_ends_the_clients_session() {
    let pair = Pair::start("").await;
    pair.a.on("read_note", async |_| StatusCode::NOT_FOUND);
    let client = pair.client(Era::Legacy).await;
    let refused = client.call("a__read_note", json!({})).await;
    assert!(refused.status == 200 && refused.text().contains("404"), "{refused:?}");
    assert!(!refused.headers.contains_key("mcp-session-id"));
    assert_eq!(pair.a.seen("read_note").len(), 2);
}

#[tokio::test]
async fn a_session_is_its_keys_outlives_a_restart_and_ends_its_upstreams_sessions() {
    let mut pair = Pair::start("endpoints: { more: {} }").await;
    let client = pair.client(Era::Legacy).await;
    assert_eq!(client.call("a__read_note", json!({})).await.outcome(), "ok");
    let session = session_of(&pair.a, "read_note");
    let (mut thief, mut elsewhere) = (client.clone(), client.clone());
    thief.key = pair.gateway.create_key(&["other"]).await;
    elsewhere.url += "/more";
    for stranger in [thief, elsewhere] {
        assert_eq!(stranger.call("a__read_note", json!({})).await.status, 404);
    }

    pair.gateway.restart().await;
    let mut again = pair.gateway.client(Era::Legacy);
    again.session.clone_from(&client.session);
    assert_eq!(again.call("a__create_note", json!({})).await.outcome(), "ok");
    assert_eq!(session_of(&pair.a, "create_note"), session);
    assert_eq!(again.bare(http::Method::DELETE).send().await.unwrap().status(), 200);
    assert_eq!(session_of(&pair.a, "DELETE"), session);
    assert_eq!(again.request("ping", json!({})).await.status, 404);
}

#[tokio::test]
async fn an_upstream_gets_the_clients_capabilities_log_level_and_roots() {
    let pair = Pair::start("").await;
    declare(&pair.a, json!({ "tools": {}, "logging": {} }), "");
    let feeds = Feeds::on(&pair.a, &["GET"]);
    let mut client = pair.gateway.client(Era::Legacy);
    client.capabilities = json!({ "roots": { "listChanged": true }, "experimental": { "x": {} } });
    let client = client.initialized().await;
    let mut standing = stand(&client).await;
    assert_eq!(client.request("logging/setLevel", json!({ "level": "debug" })).await.outcome(), "ok");
    assert_eq!(client.call("a__read_note", json!({})).await.outcome(), "ok");
    let session = session_of(&pair.a, "read_note");
    assert_eq!(pair.a.seen("initialize").pop().unwrap().json["params"]["capabilities"], client.capabilities);
    assert_eq!(session_of(&pair.a, "logging/setLevel"), session);

    feeds.take().await.say(json!({ "id": "r", "method": "roots/list" }));
    let id = standing.next().await.unwrap()["id"].clone();
    client.send(&json!({ "jsonrpc": "2.0", "id": id, "result": { "roots": [] } })).await.finish().await;
    assert!(pair.a.seen("POST").iter().any(|seen| seen.json["id"] == "r"));
    client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/roots/list_changed" })).await.finish().await;
    assert_eq!(session_of(&pair.a, "notifications/roots/list_changed"), session);
}

#[tokio::test]
async fn a_calls_stream_is_resumed_at_its_own_upstream() {
    let pair = Pair::start("").await;
    let feeds = Feeds::on(&pair.b, &["read_note", "GET"]);
    let client = pair.client(Era::Legacy).await;
    let mut call = client.open_call("b__read_note", json!({})).await;
    let first = feeds.take().await;
    first
        .sender
        .send(Ok("id: e1\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/message\"}\n\n".into()))
        .unwrap();
    call.next().await.unwrap();
    let resumed = Events::of(client.bare(http::Method::GET).header("last-event-id", call.last_id.unwrap())).await;
    let second = feeds.take().await;
    assert_eq!(second.seen.headers["last-event-id"], "e1");
    second.say(json!({ "id": first.seen.json["id"], "result": text_result("at last") }));
    drop(second);
    assert_eq!(resumed.finish().await.text(), "at last");
}

#[tokio::test]
async fn what_the_endpoint_answers_itself_is_checked_limited_and_recorded() {
    let pair = Pair::start("plans: { default: { rate: 4/h } }").await;
    let client = pair.gateway.client(Era::Modern);
    assert_eq!(client.request("ping", json!({})).await.status, 404);
    let mut future = client.message("tools/list", json!({}));
    future["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2099-01-01".into();
    let post = client.http.post(&client.url).bearer_auth(&client.key).json(&future);
    let post = post.header("mcp-protocol-version", "2099-01-01").header("mcp-method", "tools/list");
    let refused = Events::of(post).await.finish().await;
    assert_eq!((refused.status.as_u16(), &refused.message()["error"]["code"]), (400, &json!(-32022)));
    // The endpoint's own requests to its upstreams take nothing from the plan.
    for _ in 0..2 {
        assert_eq!(tools(&client).await.len(), 8);
    }
    assert_eq!(client.request("tools/list", json!({})).await.outcome(), "limited");
    assert_eq!(pair.gateway.logged("limited", 1).await[0]["upstream"], "*");
    assert!(
        pair.gateway.logged("ok", 2).await.iter().any(|row| row["upstream"] == "*" && row["method"] == "tools/list")
    );
}
