use futures_util::future::join_all;
use serde_json::json;

use super::{cancel, reached, slow};
use crate::harness::{Client, Era, Gateway, Reply, Upstream, event_stream, eventually};

fn is_repeat(reply: &Reply) -> bool {
    reply.result()["_meta"]["dev.tidegate/repeat"].is_object()
}

#[tokio::test]
async fn identical_calls_run_once_only_where_a_rule_asks() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "rules: [{ name: once, tools: [create_note], dedupe: 10m }]").await;
    let client = gateway.client(Era::Modern);
    for (tool, sent) in [("create_note", 1), ("read_note", 10)] {
        let replies = join_all((0..10).map(|_| client.call(tool, json!({ "n": 1 })))).await;
        assert!(replies.iter().all(|reply| reply.outcome() == "ok"), "{replies:?}");
        assert_eq!(upstream.seen(tool).len(), sent);
        assert_eq!(replies.iter().filter(|reply| is_repeat(reply)).count(), 10 - sent);
    }
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    assert!(!is_repeat(&other.call("create_note", json!({ "n": 1 })).await));
    assert!(!is_repeat(&client.call("create_note", json!({ "n": 2 })).await));
}

#[tokio::test]
async fn a_deduplicated_call_goes_on_when_its_caller_drops() {
    let upstream = Upstream::start().await;
    let permits = slow(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "rules: [{ name: once, tools: [create_note], dedupe: 10m }]").await;
    let client = gateway.client(Era::Modern);
    tokio::select! {
        reply = client.call("create_note", json!({})) => panic!("{reply:?}"),
        () = reached(&upstream, "create_note", 1) => {}
    }
    let retry = client.open_call("create_note", json!({})).await;
    permits.add_permits(2);
    let reply = retry.finish().await;
    assert!(is_repeat(&reply) && reply.text().starts_with("done"), "{reply:?}");
    assert_eq!(upstream.seen("create_note").len(), 1);
}

#[tokio::test]
async fn a_slow_call_detaches_and_its_result_is_collected_once() {
    let upstream = Upstream::start().await;
    let permits = slow(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "rules: [{ name: slow, tools: [create_note], detach_after: 200ms }]").await;
    let client = gateway.client(Era::Modern);
    let call = async || client.call("create_note", json!({})).await.text();
    assert!(call().await.starts_with("Still running") && call().await.starts_with("Still running"));
    permits.add_permits(1);
    eventually("the result is collected", async || call().await.starts_with("done").then_some(())).await;
    assert_eq!(upstream.seen("create_note").len(), 1);
    assert!(call().await.starts_with("Still running"));
    reached(&upstream, "create_note", 2).await;
}

#[tokio::test]
async fn an_approved_calls_result_goes_to_the_retry_of_a_caller_that_timed_out() {
    for era in [Era::Legacy, Era::Modern] {
        let upstream = Upstream::start().await;
        let permits = slow(&upstream, "delete_note");
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(era).initialized().await;
        let held = client.open_call("delete_note", json!({})).await;
        gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
        reached(&upstream, "delete_note", 1).await;
        drop(held);
        assert!(client.call("delete_note", json!({})).await.text().contains("ran or may have"));
        permits.add_permits(1);
        let state = async || gateway.rows(&["approvals", "list", "--all"]).await[0]["state"].clone();
        eventually("the call has ended", async || (state().await == "undelivered").then_some(())).await;
        let collected = async || Some(client.call("delete_note", json!({})).await).filter(is_repeat);
        assert!(eventually("the result is collected", collected).await.text().starts_with("done"));
        assert_eq!((state().await, upstream.seen("delete_note").len()), (json!("done"), 1));
    }
}

#[tokio::test]
async fn a_call_cut_off_by_a_crash_is_never_sent_again() {
    let upstream = Upstream::start().await;
    let _permits = slow(&upstream, "delete_note");
    let mut gateway = Gateway::start(&upstream, "").await;
    let _held = gateway.client(Era::Modern).open_call("delete_note", json!({})).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    reached(&upstream, "delete_note", 1).await;
    gateway.restart().await;
    let retry = gateway.client(Era::Modern).call("delete_note", json!({})).await;
    assert!(retry.text().contains("ran or may have"), "{retry:?}");
    assert_eq!(upstream.seen("delete_note").len(), 1);
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn the_error_that_acknowledges_a_cancellation_is_not_taken_for_the_outcome() {
    let upstream = Upstream::start().await.sessions();
    let (opened, mut streams) = tokio::sync::mpsc::unbounded_channel();
    upstream.on("delete_note", move |_| {
        let (sender, response) = event_stream();
        opened.send(sender).unwrap();
        async { response }
    });
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Legacy).initialized().await;
    let call = client.message("tools/call", json!({ "name": "delete_note", "arguments": {} }));
    let held = client.send(&call).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    let stream = streams.recv().await.unwrap();
    cancel(&client, &call).await;
    let error = json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": 0, "message": "Request cancelled" } });
    stream.send(Ok(format!("data: {error}\n\n"))).unwrap();
    drop(stream);
    held.finish().await;
    for _ in 0..2 {
        let retry = client.call("delete_note", json!({})).await;
        assert!(retry.text().contains("ran or may have"), "{retry:?}");
    }
    assert_eq!(upstream.seen("delete_note").len(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn a_retry_that_the_log_refuses_leaves_the_result_for_the_next() {
    let upstream = Upstream::start().await;
    let permits = slow(&upstream, "delete_note");
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Legacy);
    let call = client.message("tools/call", json!({ "name": "delete_note", "arguments": {} }));
    let held = client.send(&call).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    reached(&upstream, "delete_note", 1).await;
    cancel(&client, &call).await;
    permits.add_permits(1);
    held.finish().await;

    let folder = gateway.path("state/audit");
    std::fs::rename(&folder, gateway.path("aside")).unwrap();
    std::fs::write(&folder, "").unwrap();
    let retry = async || client.call("delete_note", json!({})).await;
    assert!(retry().await.text().contains("audit"));
    std::fs::remove_file(&folder).unwrap();
    let reply =
        eventually("the log is back", async || Some(retry().await).filter(|it| !it.text().contains("audit"))).await;
    assert!(is_repeat(&reply) && reply.text().starts_with("done"), "{reply:?}");
}
