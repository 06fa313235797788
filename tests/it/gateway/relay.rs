//! Promise 1: what no rule touches passes byte for byte, as it arrives.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use crate::harness::*;

pub type Sender = UnboundedSender<std::io::Result<String>>;

/// Makes `name` answer with a stream that the test feeds.
pub fn feed(upstream: &Upstream, name: &str) -> impl AsyncFn() -> (Seen, Sender) + use<> {
    let opened = Arc::new(Mutex::new(Vec::new()));
    let slot = opened.clone();
    upstream.on(name, move |seen| {
        let (sender, response) = event_stream();
        slot.lock().push((seen, sender));
        async { response }
    });
    async move || eventually("the upstream opens its stream", async || opened.lock().pop()).await
}

#[tokio::test]
async fn messages_pass_byte_for_byte() {
    const ANSWER: &str = r#"{ "result" : {"z":1e2,"content":[],"a":"\u00e9\/", "n":123456789012345678901234567890},"x":0,"id":9007199254740993 ,"jsonrpc":"2.0"}"#;
    for sse in [false, true] {
        let upstream = Upstream::start().await.sse(sse);
        let gateway = Gateway::start(&upstream, "").await;
        for method in ["tools/call", "acme/unknown"] {
            upstream.on(method, async |seen| seen.raw(ANSWER.into()));
            let request = format!(
                "{{\"params\": {{\"arguments\":{{\"b\":1.0,\n\"a\":123456789012345678901234567890}},\"name\":\"read_note\",\"_meta\":{{\"x/y\":[]}}}},\
                 \"id\":9007199254740993,\"extra\":null, \"method\":\"{method}\",\"jsonrpc\":\"2.0\"}} "
            );
            let reply =
                Events::of(gateway.client(Era::Legacy).bare(Method::POST).body(request.clone())).await.finish().await;
            assert_eq!(upstream.seen(method)[0].body, request);
            assert_eq!(
                reply.raw,
                if sse { format!("event: message\r\ndata: {ANSWER}\r\n\r\n") } else { ANSWER.into() }
            );
        }
    }
}

#[tokio::test]
async fn events_arrive_one_by_one_and_a_quiet_stream_is_kept_alive() {
    let upstream = Upstream::start().await;
    let opened = feed(&upstream, "read_note");
    let gateway = Gateway::start(&upstream, "").await;
    let mut events = gateway.client(Era::Modern).open_call("read_note", json!({})).await;
    let (seen, sender) = opened().await;
    for step in 0..3 {
        let progress = json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": { "progress": step } });
        sender.send(Ok(format!("data: {progress}\n\n"))).unwrap();
        assert_eq!(events.next().await.unwrap(), progress);
    }
    events.until_raw(": keep-alive\n\n").await;
    sender.send(Ok(format!("data: {}\n\n", seen.response(text_result("done"))))).unwrap();
    assert_eq!(events.finish().await.text(), "done");
}

#[tokio::test]
async fn a_reader_that_stops_holds_the_upstream_back() {
    let upstream = Upstream::start().await;
    let taken = Arc::new(Mutex::new(0));
    let count = taken.clone();
    upstream.on("GET", move |_| {
        let count = count.clone();
        let event = format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "method": "x", "params": "x".repeat(20_000) }));
        let events = std::iter::repeat_n(event, 10_000).inspect(move |_| *count.lock() += 1).map(std::io::Result::Ok);
        async {
            ([("content-type", "text/event-stream")], axum::body::Body::from_stream(futures_util::stream::iter(events)))
        }
    });
    let gateway = Gateway::start(&upstream, "").await;
    let mut events = Events::of(gateway.client(Era::Legacy).bare(Method::GET)).await;
    events.next().await.unwrap();
    let stalled_at = eventually("the upstream stalls", async || {
        let before = *taken.lock();
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        (*taken.lock() == before).then_some(before)
    })
    .await;
    assert!(stalled_at < 5_000, "{stalled_at} events were read ahead");
}

#[tokio::test]
async fn the_callers_credentials_stay_and_the_configured_ones_go() {
    let upstream = Upstream::start().await;
    upstream.on("ping", async |seen| ([("set-cookie", "a=b"), ("mcp-extra", "1")], seen.result(json!({}))));
    let mut gateway = Gateway::prepare(&Gateway::config_for(
        &upstream,
        "    headers: { X-Token: 'Bearer ${SECRET}' }\n    forward_headers: [X-Tenant]",
    ));
    gateway.key = gateway.create_key(&["agent"]).await;
    gateway.env.push(("SECRET".into(), "upstream-secret-value".into()));
    gateway.serve(&[]).await;
    let client = gateway.client(Era::Modern);
    let mut request = client.post(&client.message("ping", json!({}))).header("x-api-key", &client.key);
    for name in ["cookie", "x-tenant", "x-forwarded-user", "x-token", "mcp-param-region", "traceparent"] {
        request = request.header(name, "from-caller");
    }
    let reply = Events::of(request).await.finish().await;
    let sent = &upstream.seen("ping")[0].headers;
    assert_eq!(sent.get_all("x-token").iter().collect::<Vec<_>>(), ["Bearer upstream-secret-value"]);
    for name in ["authorization", "x-api-key", "cookie", "x-forwarded-user"] {
        assert!(!sent.contains_key(name), "{name}");
    }
    for name in ["x-tenant", "mcp-param-region", "traceparent"] {
        assert_eq!(sent[name], "from-caller");
    }
    assert_eq!(
        (sent["accept-encoding"].to_str().unwrap(), &sent["mcp-method"]),
        ("identity", &"ping".parse().unwrap())
    );
    assert!(reply.headers.contains_key("mcp-extra") && !reply.headers.contains_key("set-cookie"));
}

#[tokio::test]
async fn a_client_gets_the_one_type_that_it_accepts() {
    for sse in [false, true] {
        let upstream = Upstream::start().await.sse(sse);
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(Era::Legacy);
        for accept in ["application/json", "text/event-stream"] {
            let message = client.message("tools/call", json!({ "name": "read_note", "arguments": { "a": 1 } }));
            let request =
                client.http.post(&client.url).bearer_auth(&client.key).header("accept", accept).json(&message);
            let reply = Events::of(request).await.finish().await;
            assert_eq!(
                (reply.headers["content-type"].to_str().unwrap(), reply.text().as_str()),
                (accept, r#"{"a":1}"#)
            );
        }
        assert!(
            upstream.seen("POST").iter().all(|seen| seen.headers["accept"] == "application/json, text/event-stream")
        );
    }
}

#[tokio::test]
async fn each_upstream_has_its_own_path() {
    let (a, b) = (Upstream::start().await, Upstream::start().await);
    let gateway =
        Gateway::with_config(&format!("upstreams: {{ a: {{ url: '{}' }}, b: {{ url: '{}' }} }}", a.url, b.url)).await;
    let at = |path: &str| Client::new(&format!("{}{path}", gateway.url), &gateway.key, Era::Modern);
    assert_eq!(at("/b").call("read_note", json!({})).await.outcome(), "ok");
    assert_eq!((a.seen("POST").len(), b.seen("read_note").len()), (0, 1));
    for path in ["/c", "/*"] {
        assert_eq!(at(path).call("read_note", json!({})).await.status, 404);
    }
}

#[tokio::test]
async fn closing_the_stream_cancels_a_modern_call_and_not_a_legacy_one() {
    let upstream = Upstream::start().await.sessions();
    let opened = feed(&upstream, "read_note");
    let gateway = Gateway::start(&upstream, "").await;

    drop(gateway.client(Era::Modern).open_call("read_note", json!({})).await);
    tokio::time::timeout(PATIENCE, opened().await.1.closed()).await.unwrap();
    gateway.logged("cancelled", 1).await;

    let client = gateway.client(Era::Legacy).initialized().await;
    drop(client.open_call("read_note", json!({ "era": "legacy" })).await);
    let (seen, sender) = opened().await;
    client.request("ping", json!({})).await;
    sender.send(Ok(format!("data: {}\n\n", seen.response(text_result("late"))))).unwrap();
    eventually("the outcome is recorded", async || {
        gateway.logged("ok", 1).await.into_iter().find(|row| row["arguments"]["era"] == "legacy")
    })
    .await;
}

#[tokio::test]
async fn a_legacy_cancellation_reaches_the_upstream_and_frees_the_place() {
    let upstream = Upstream::start().await.sessions();
    let opened = feed(&upstream, "read_note");
    let gateway = Gateway::start(&upstream, "plans: { default: { concurrent: 1 } }").await;
    let client = gateway.client(Era::Legacy).initialized().await;
    let events = client.open_call("read_note", json!({})).await;
    let (seen, _sender) = opened().await;
    assert_eq!(client.call("create_note", json!({})).await.outcome(), "limited");
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": seen.json["id"] } });
    assert_eq!(client.send(&cancel).await.finish().await.status, 202);
    assert_eq!(upstream.seen("notifications/cancelled").len(), 1);
    assert!(events.finish().await.messages.is_empty());
    gateway.logged("cancelled", 1).await;
    assert_eq!(client.call("create_note", json!({})).await.outcome(), "ok");
}

#[tokio::test]
async fn a_probe_gets_the_upstreams_own_refusal() {
    const REFUSAL: &str =
        r#"{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID"},"id":null}"#;
    let upstream = Upstream::start().await;
    upstream.on("POST", async |_| (http::StatusCode::BAD_REQUEST, [("content-type", "application/json")], REFUSAL));
    let gateway = Gateway::start(&upstream, "plans: { default: { rate: 1/h } }").await;
    let client = gateway.client(Era::Modern);
    let call = client.call("delete_note", json!({})).await;
    assert_eq!((call.status.as_u16(), &call.message()["error"]["code"]), (400, &json!(-32000)));
    let probe = client.request("server/discover", json!({})).await;
    assert_eq!((probe.status.as_u16(), probe.raw.as_str()), (400, REFUSAL));
}

#[tokio::test]
async fn retries_that_wait_for_a_detached_call_never_run_it_again() {
    let upstream = Upstream::start().await;
    let opened = feed(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "rules: [{ name: slow, tools: [create_note], detach_after: 20s }]").await;
    let client = gateway.client(Era::Modern);
    let first = client.open_call("create_note", json!({})).await;
    let (seen, sender) = opened().await;
    let retry = client.open_call("create_note", json!({})).await;
    sender.send(Ok(format!("data: {}\n\n", seen.response(text_result("done"))))).unwrap();
    assert_eq!(first.finish().await.text(), "done");
    assert!(retry.finish().await.text().contains("ran or may have run"));
    assert_eq!(upstream.seen("create_note").len(), 1);
}
