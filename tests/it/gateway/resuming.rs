//! Legacy calls whose stream ends before their response.

use http::Method;
use serde_json::json;

use super::relay::{Sender, feed};
use crate::harness::*;

fn prime(sender: &Sender) {
    sender.send(Ok("id: e1\ndata: \n\n".into())).unwrap();
}

/// Resumes twice, as a client that is made to poll does, and reads the message that comes the second time.
async fn resume(upstream: &Upstream, client: &Client, mut id: String, message: String) {
    let resumed = feed(upstream, "GET");
    for data in [String::new(), message] {
        let mut events = Events::of(client.bare(Method::GET).header("last-event-id", &id)).await;
        resumed().await.1.send(Ok(format!("id: e2\ndata: {data}\n\n"))).unwrap();
        assert_eq!(events.next().await.is_some(), !data.is_empty());
        id = events.last_id.unwrap();
    }
}

#[tokio::test]
async fn an_approved_call_is_done_once_its_result_came_on_a_resumed_stream() {
    for closer in ["upstream", "client"] {
        let upstream = Upstream::start().await;
        let posted = feed(&upstream, "delete_note");
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(Era::Legacy);
        let mut events = client.open_call("delete_note", json!({})).await;
        let approval = gateway.pending().await;
        gateway.ok(&["approvals", "approve", &approval]).await;
        let (seen, sender) = posted().await;
        prime(&sender);
        events.until_raw("data:").await;
        let open = (closer == "client").then_some(sender);
        if open.is_none() {
            assert_eq!(events.next().await, None);
        }
        let id = events.last_id.clone().unwrap();
        drop(events);
        assert!(client.call("delete_note", json!({})).await.text().contains("ran or may have"));

        resume(&upstream, &client, id, seen.response(text_result("done"))).await;
        drop(open);
        assert_eq!(gateway.rows(&["approvals", "list", "--all"]).await[0]["state"], "done", "{closer}");
        let _next = client.open_call("delete_note", json!({})).await;
        assert_ne!(gateway.pending().await, approval);
        assert_eq!(upstream.seen("delete_note").len(), 1);
    }
}

#[tokio::test]
async fn a_result_on_a_resumed_stream_is_kept_for_repeats_and_an_error_settles_nothing() {
    let upstream = Upstream::start().await;
    let posted = feed(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "rules: [{ name: once, tools: [create_note], dedupe: 10m }]").await;
    let client = gateway.client(Era::Legacy);
    for (member, says) in [("result", "identical call that finished"), ("error", "ran or may have")] {
        let mut events = client.open_call("create_note", json!({ "case": member })).await;
        let (seen, sender) = posted().await;
        prime(&sender);
        drop(sender);
        assert_eq!(events.next().await, None);
        let body = json!({ "content": [], "code": 0, "message": "Request cancelled" });
        let response = json!({ "jsonrpc": "2.0", "id": seen.json["id"], member: body });
        resume(&upstream, &client, events.last_id.unwrap(), response.to_string()).await;
        let repeat = client.call("create_note", json!({ "case": member })).await;
        assert!(repeat.text().contains(says), "{repeat:?}");
    }
    assert_eq!(upstream.seen("create_note").len(), 2);
}

#[tokio::test]
async fn a_client_that_takes_only_json_gets_an_error_for_its_id() {
    let upstream = Upstream::start().await.sessions();
    let posted = feed(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Legacy).initialized().await;
    for cancels in [false, true] {
        let call = client.message("tools/call", json!({ "name": "create_note" }));
        let json_only = http::HeaderMap::from_iter([(http::header::ACCEPT, "application/json".parse().unwrap())]);
        let (events, ()) = tokio::join!(Events::of(client.post(&call).headers(json_only)), async {
            let (_, sender) = posted().await;
            prime(&sender);
            if cancels {
                let params = json!({ "requestId": call["id"] });
                client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })).await;
            }
        });
        let reply = events.finish().await;
        assert_eq!((reply.status.as_u16(), &reply.message()["id"]), (200, &call["id"]), "{reply:?}");
        assert_eq!(reply.refusal()["may_have_run"], true, "{reply:?}");
    }
}
