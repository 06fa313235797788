//! What is particular to HTTP+SSE, on either side.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;
use tokio::sync::Notify;

use super::line::Line;
use super::old::OldServer;
use crate::harness::{Era, Gateway, Upstream, eventually, text_result};

async fn fronting(old: &OldServer, more: &str) -> Gateway {
    Gateway::with_config(&format!("upstreams:\n  app:\n    url: {}\n    {more}\n", old.url)).await
}

#[tokio::test]
async fn a_modern_probe_of_an_old_server_lets_the_client_fall_back() {
    for transport in ["transport: sse", ""] {
        let old = OldServer::start("").await;
        let gateway = fronting(&old, transport).await;
        assert!(gateway.client(Era::Modern).request("server/discover", json!({})).await.status.is_client_error());
        let client = gateway.client(Era::Legacy).initialized().await;
        assert_eq!(client.call("read_note", json!({})).await.outcome(), "ok");
        assert_eq!(old.behind.seen("initialize").len(), 1);
    }
}

#[tokio::test]
async fn an_endpoint_on_another_origin_gets_nothing() {
    let other = Upstream::start().await;
    let old = OldServer::start(other.url.trim_end_matches("/mcp")).await;
    let reply = fronting(&old, "transport: sse").await.client(Era::Legacy).request("initialize", json!({})).await;
    assert!(reply.text().contains("another origin"), "{reply:?}");
    assert!(other.seen("POST").is_empty());
}

#[tokio::test]
async fn a_session_and_its_stream_end_together() {
    let old = OldServer::start("").await;
    let gateway = fronting(&old, "").await;
    let (deleted, dropped) =
        (gateway.client(Era::Legacy).initialized().await, gateway.client(Era::Legacy).initialized().await);
    deleted.bare(http::Method::DELETE).send().await.unwrap();
    eventually("the stream is closed", async || old.streams.lock()[0].is_closed().then_some(())).await;
    old.streams.lock()[1].send(Err(std::io::ErrorKind::BrokenPipe.into())).unwrap();
    eventually("the session is gone", async || (dropped.request("ping", json!({})).await.status == 404).then_some(()))
        .await;
}

#[tokio::test]
async fn the_callers_headers_pass_by_the_same_list_as_on_http() {
    let old = OldServer::start("").await;
    let gateway = fronting(&old, "forward_headers: [x-tenant, x-team]\n    headers: { x-team: ours }").await;
    let mut client = gateway.client(Era::Legacy);
    let own = [("x-tenant", "a"), ("x-team", "theirs"), ("x-other", "b"), ("baggage", "c=d")];
    let own = own.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    client.http = reqwest::Client::builder().default_headers(own.into_iter().collect()).build().unwrap();
    assert_eq!(client.initialized().await.call("read_note", json!({})).await.outcome(), "ok");
    let seen = old.headers.lock();
    assert_eq!(seen[0]["accept"], "text/event-stream");
    for headers in [&seen[0], &seen[1], seen.last().unwrap()] {
        let values = |name: &str| headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<String>();
        let names = ["x-tenant", "x-team", "baggage", "x-other", "authorization", "mcp-session-id"];
        assert_eq!(names.map(values), ["a", "ours", "c=d", "", "", ""]);
    }
}

#[tokio::test]
async fn a_session_that_the_server_forgot_ends_though_its_stream_is_open() {
    for (status, said, next) in [(404, "", 404), (400, "No transport found for sessionId", 404), (400, "Bad JSON", 200)]
    {
        let old = OldServer::start("").await;
        old.behind.on("read_note", move |_| async move { (StatusCode::from_u16(status).unwrap(), said) });
        let gateway = fronting(&old, "").await;
        let client = gateway.client(Era::Legacy).initialized().await;
        assert!(client.call("read_note", json!({})).await.text().starts_with("Not run"));
        assert_eq!(client.request("ping", json!({})).await.status, next, "{status} {said}");
    }
}

#[tokio::test]
async fn a_server_that_keeps_the_post_open_is_heard_meanwhile() {
    for (fails, outcome) in [(false, "ok"), (true, "upstream_failed")] {
        let (old, answered) = (OldServer::start("").await, Arc::new(Notify::new()));
        let (streams, awaited) = (old.streams.clone(), answered.clone());
        old.behind.on("read_note", move |seen| {
            let question = json!({ "jsonrpc": "2.0", "id": "q", "method": "roots/list" });
            streams.lock()[0].send(Ok(format!("data: {question}\n\n"))).unwrap();
            let awaited = awaited.clone();
            async move {
                awaited.notified().await;
                if fails { Err(StatusCode::BAD_GATEWAY) } else { Ok(seen.result(text_result("done"))) }
            }
        });
        let gateway = fronting(&old, "").await;
        let client = gateway.client(Era::Legacy).initialized().await;
        let mut events = client.open_call("read_note", json!({})).await;
        assert_eq!(events.next().await.unwrap()["method"], "roots/list");
        answered.notify_one();
        assert_eq!(events.finish().await.outcome(), outcome);
    }
}

#[tokio::test]
async fn the_front_needs_the_key_that_opened_the_stream() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let line = Line::sse(&gateway, Era::Legacy).await.initialized().await;
    let post = || line.client.http.post(&line.client.url).json(&line.client.message("ping", json!({})));
    assert_eq!(post().send().await.unwrap().status(), 401);
    assert_eq!(post().bearer_auth(gateway.create_key(&["other"]).await).send().await.unwrap().status(), 404);
    assert!(upstream.seen("ping").is_empty());
}

#[tokio::test]
async fn closing_the_stream_ends_the_hold_and_the_upstream_session() {
    let upstream = Upstream::start().await.sessions();
    let gateway = Gateway::start(&upstream, "").await;
    let mut line = Line::sse(&gateway, Era::Legacy).await.initialized().await;
    line.start_call("delete_note", json!({})).await;
    let approval = gateway.pending().await;
    drop(line);
    let deleted = eventually("the session is deleted", async || upstream.seen("DELETE").pop()).await;
    assert_eq!(deleted.headers["mcp-session-id"], "s1");
    gateway.logged("cancelled", 1).await;
    gateway.cli(&["approvals", "approve", &approval]).await;
    assert!(upstream.seen("delete_note").is_empty());
}

#[tokio::test]
async fn a_dead_upstream_session_ends_the_stream_after_an_answer() {
    let upstream = Upstream::start().await.sessions();
    upstream.on("ping", async |_| StatusCode::NOT_FOUND);
    let gateway = Gateway::start(&upstream, "").await;
    let mut line = Line::sse(&gateway, Era::Legacy).await.initialized().await;
    assert_eq!(line.request("ping", json!({})).await.outcome(), "protocol_error");
    assert_eq!(line.next().await, None);
}
