//! `run` as a bridge: what it sends, what it answers, and how it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{BINARY, Era, Gateway, Upstream, event_stream, eventually, text_result};
use crate::transports::line::Line;

async fn bridged(upstream: &Upstream, era: Era) -> (Gateway, Line) {
    let gateway = Gateway::prepare("");
    let line = Line::run(&gateway, era, &["--upstream", &upstream.url]).initialized().await;
    (gateway, line)
}

/// Makes the upstream answer `status` in every session up to the number in the counter.
fn forgetful(upstream: &Upstream, status: StatusCode) -> Arc<AtomicU32> {
    let forgotten = Arc::new(AtomicU32::new(0));
    for tool in ["read_note", "create_note", "delete_note"] {
        let forgotten = forgotten.clone();
        upstream.on(tool, move |seen| {
            let session: u32 =
                seen.headers["mcp-session-id"].to_str().unwrap().trim_start_matches('s').parse().unwrap();
            let error =
                json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "No valid session ID" } });
            std::future::ready(match session <= forgotten.load(SeqCst) {
                true => (status, axum::Json(error)).into_response(),
                false => seen.result(text_result("done")),
            })
        });
    }
    forgotten
}

#[tokio::test]
async fn modern_headers_are_derived_from_the_body() {
    let upstream = Upstream::start().await;
    let schema =
        json!({ "type": "object", "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
    upstream.add_tool(json!({ "name": "get_zone", "inputSchema": schema, "annotations": { "readOnlyHint": true } }));
    let gateway = Gateway::prepare("");
    let mut line = Line::run(&gateway, Era::Modern, &["--upstream", &upstream.url, "-H", "X-Team: tides"]);
    assert_eq!(line.call("get_zone", json!({ "region": "eu" })).await.outcome(), "ok");
    let headers = &upstream.seen("get_zone")[0].headers;
    let names = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region", "x-team"];
    assert_eq!(
        names.map(|name| headers[name].to_str().unwrap()),
        ["2026-07-28", "tools/call", "get_zone", "eu", "tides"]
    );
}

#[tokio::test]
async fn a_dead_session_is_replaced_and_the_first_change_is_refused() {
    for status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let upstream = Upstream::start().await.sessions();
        let forgotten = forgetful(&upstream, status);
        let (gateway, mut line) = bridged(&upstream, Era::Legacy).await;
        assert_eq!(line.call("create_note", json!({})).await.outcome(), "ok");
        forgotten.store(1, SeqCst);
        assert_eq!(line.call("read_note", json!({})).await.outcome(), "ok");
        let refused = line.call("create_note", json!({})).await;
        assert!(refused.outcome() == "upstream_failed" && refused.text().contains("lost"), "{refused:?}");
        assert_eq!(line.call("create_note", json!({})).await.outcome(), "ok");
        assert_eq!(["create_note", "notifications/initialized"].map(|name| upstream.seen(name).len()), [2, 2]);
        let openings = upstream.seen("initialize");
        assert_eq!(openings[0].body, openings[1].body);
        assert_eq!(gateway.rows(&["log"]).await.iter().filter(|row| row["method"] == "initialize").count(), 2);
    }
}

#[tokio::test]
async fn a_session_that_dies_under_a_held_call_is_replaced_too() {
    let upstream = Upstream::start().await.sessions();
    forgetful(&upstream, StatusCode::NOT_FOUND).store(1, SeqCst);
    let (gateway, mut line) = bridged(&upstream, Era::Legacy).await;
    line.start_call("delete_note", json!({})).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    assert_eq!(line.reply().await.outcome(), "upstream_failed");
    assert!(line.call("delete_note", json!({})).await.text().contains("lost"));
    assert_eq!(["initialize", "delete_note"].map(|name| upstream.seen(name).len()), [2, 1]);
}

#[tokio::test]
async fn another_tidegate_is_an_upstream_like_any_other() {
    let config = json!({ "auth": "none", "upstreams": { "app": { "command": [BINARY, "demo", "--stdio"] } } });
    let (mut far, near) = (Gateway::prepare(&config.to_string()), Gateway::prepare(""));
    far.serve(&[]).await;
    for url in [far.url.clone(), far.url.replace("/mcp", "/sse")] {
        let mut line = Line::run(&near, Era::Legacy, &["--upstream", &url]).initialized().await;
        assert_eq!(line.call("list_videos", json!({})).await.outcome(), "ok");
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_is_not_sent_again() {
    let upstream = Upstream::start().await.sessions();
    upstream.on("create_note", async |_| event_stream().1);
    let (_gateway, mut line) = bridged(&upstream, Era::Legacy).await;
    assert_eq!(line.call("create_note", json!({})).await.refusal()["may_have_run"], true);
    assert_eq!(upstream.seen("create_note").len(), 1);
}

#[tokio::test]
async fn a_stream_that_the_server_closes_is_resumed() {
    let upstream = Upstream::start().await.sessions();
    let events = |text: String| ([("content-type", "text/event-stream")], text).into_response();
    upstream.on("read_note", move |_| async move { events("id: e1\nretry: 10\ndata:\n\n".into()) });
    upstream.on("GET", move |seen| async move {
        match seen.headers.get("last-event-id").is_some_and(|id| id == "e1") {
            true => events(format!(
                "id: e2\ndata: {}\n\n",
                json!({ "jsonrpc": "2.0", "id": 2, "result": text_result("late") })
            )),
            false => StatusCode::NOT_FOUND.into_response(),
        }
    });
    let (_gateway, mut line) = bridged(&upstream, Era::Legacy).await;
    assert_eq!(line.call("read_note", json!({})).await.text(), "late");
    assert_eq!(line.call("create_note", json!({})).await.outcome(), "ok");
    assert_eq!(["initialize", "read_note"].map(|name| upstream.seen(name).len()), [1, 1]);
}

#[tokio::test]
async fn cancelling_follows_each_eras_rule() {
    for era in [Era::Legacy, Era::Modern] {
        let upstream = Upstream::start().await.sessions();
        let streams = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let kept = streams.clone();
        upstream.on("read_note", move |_| {
            let (stream, response) = event_stream();
            kept.lock().push(stream);
            std::future::ready(response)
        });
        let (gateway, mut line) = bridged(&upstream, era).await;
        let id = line.start_call("read_note", json!({})).await;
        let stream = eventually("the call arrives", async || streams.lock().pop()).await;
        line.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }))
            .await;
        stream.closed().await;
        gateway.logged("cancelled", 1).await;
        assert_eq!(line.call("create_note", json!({})).await.messages.len(), 1);
        assert_eq!(upstream.seen("notifications/cancelled").len(), usize::from(era == Era::Legacy));
    }
}

#[tokio::test]
async fn bad_lines_and_http_errors_become_responses() {
    let upstream = Upstream::start().await;
    upstream.on("acme/page", async |_| (StatusCode::NOT_FOUND, "<html>"));
    let (_gateway, mut line) = bridged(&upstream, Era::Legacy).await;
    line.write(b"\r\nnot json\n").await;
    assert_eq!(line.reply().await.message()["error"]["code"], -32700);
    assert!(line.request("acme/x", json!({ "pad": "x".repeat(17 << 20) })).await.text().contains("larger than"));
    assert!(line.request("acme/page", json!({})).await.text().contains("404"));
    assert_eq!(line.call("read_note", json!({})).await.outcome(), "ok");
}

#[tokio::test]
async fn piped_messages_keep_their_order_and_are_answered_before_the_end() {
    let upstream = Upstream::start().await.sessions();
    let gateway = Gateway::prepare("");
    let mut line = Line::run(&gateway, Era::Legacy, &["--upstream", &upstream.url]);
    line.start("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {} })).await;
    line.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
    line.start_call("read_note", json!({})).await;
    line.start_call("delete_note", json!({})).await;
    drop(line.process().stdin.take());
    let mut replies = [line.reply().await, line.reply().await, line.reply().await];
    replies.sort_by_key(|reply| reply.message()["id"].as_u64());
    assert_eq!(replies.each_ref().map(|reply| reply.outcome()), ["ok", "ok", "pending"]);
    assert!(line.next().await.is_none() && line.process().wait().await.unwrap().success());
    let mut methods: Vec<Value> = upstream.seen("POST").iter().map(|seen| seen.json["method"].clone()).collect();
    methods.retain(|method| method != "tools/list");
    assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"]);
    assert_eq!(upstream.seen("DELETE")[0].headers["mcp-protocol-version"], "2025-06-18");
}

#[tokio::test]
async fn a_client_that_can_elicit_is_asked() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::prepare("");
    let mut line = Line::run(&gateway, Era::Legacy, &["--upstream", &upstream.url]);
    line.client.capabilities = json!({ "elicitation": {} });
    let mut line = line.initialized().await;
    line.start_call("delete_note", json!({})).await;
    let question = line.next().await.unwrap();
    assert_eq!(question["method"], "elicitation/create");
    line.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "accept", "content": {} } }))
        .await;
    assert_eq!(line.reply().await.outcome(), "ok");
}

#[tokio::test]
async fn nobody_is_sent_to_a_console_that_is_not_there() {
    let (upstream, gateway) = (Upstream::start().await, Gateway::prepare(""));
    let mut line = Line::run(&gateway, Era::Legacy, &["--upstream", &upstream.url]);
    line.client.capabilities = json!({ "elicitation": {} });
    let mut line = line.initialized().await;
    line.start_call("delete_note", json!({ "text": "x".repeat(2000) })).await;
    let question = line.next().await.unwrap();
    let (shown, approval) = (question["params"]["message"].as_str().unwrap(), gateway.pending().await);
    assert!(shown.contains(&format!("tidegate approvals show {approval}")) && !shown.contains("http"), "{shown}");
    line.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "cancel" } })).await;
    let reply = line.reply().await;
    assert!(reply.outcome() == "pending" && !reply.text().contains("http"), "{reply:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn the_tree_ends_however_run_does() {
    use rustix::process::{Pid, Signal, kill_process};

    use crate::transports::puppet::{COMMAND, Puppet};

    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let mut gateway = Gateway::prepare("");
        gateway.env.push(("MEANT_FOR_THE_SERVER".into(), "1".into()));
        let line = Line::run(&gateway, Era::Legacy, &[&["--"], &COMMAND[..]].concat());
        let (mut line, puppet) = tokio::join!(line.initialized(), Puppet::initialized(&gateway));
        assert!(puppet.file("env").contains("MEANT_FOR_THE_SERVER=1"));
        match signal {
            Some(signal) => kill_process(Pid::from_raw(line.process().id().unwrap() as i32).unwrap(), signal).unwrap(),
            None => drop(line.process().stdin.take()),
        }
        puppet.gone().await;
        assert_eq!(line.next().await, None);
    }
}
