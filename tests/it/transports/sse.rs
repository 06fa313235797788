//! What is particular to HTTP+SSE, on either side.

use serde_json::json;

use super::line::Line;
use super::old::OldServer;
use crate::harness::{Era, Gateway, Upstream, eventually};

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
    upstream.on("ping", async |_| http::StatusCode::NOT_FOUND);
    let gateway = Gateway::start(&upstream, "").await;
    let mut line = Line::sse(&gateway, Era::Legacy).await.initialized().await;
    assert_eq!(line.request("ping", json!({})).await.outcome(), "protocol_error");
    assert_eq!(line.next().await, None);
}
