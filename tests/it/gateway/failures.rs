//! An upstream that fails gives an error for the request's id, which says whether the call may have run.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::relay::feed;
use crate::harness::*;

#[track_caller]
fn assert_failed(reply: &Reply, may_have_run: bool, cause: &str) {
    assert_eq!((reply.status.as_u16(), reply.outcome()), (200, "upstream_failed"), "{reply:?}");
    assert_eq!(reply.refusal()["may_have_run"], may_have_run, "{reply:?}");
    assert!(reply.message()["id"].is_u64() && reply.text().contains(cause), "{reply:?}");
    assert!(reply.text().starts_with(if may_have_run { "Outcome unknown" } else { "Not run" }));
}

#[tokio::test]
async fn an_upstream_that_is_down_disturbs_no_human() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let gateway = Gateway::with_config(&format!(
        "upstreams: {{ app: {{ url: 'http://{}/mcp' }} }}",
        closed.local_addr().unwrap()
    ))
    .await;
    let client = gateway.client(Era::Legacy);
    assert_failed(&client.call("delete_note", json!({})).await, false, "can't be reached");
    assert_failed(&client.request("ping", json!({})).await, false, "can't be reached");
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn http_errors_become_answers_that_a_model_can_read() {
    let (upstream, elsewhere) = (Upstream::start().await, Upstream::start().await);
    // With no credential of its own, the gateway would answer the challenge by asking for a sign-in.
    let gateway = Gateway::start(&upstream, "    headers: { Authorization: Bearer out-of-date }").await;
    for (status, may_have_run, cause) in [
        (401, false, "credential"),
        (403, false, "credential"),
        (307, false, "redirects"),
        (429, false, "429"),
        (500, true, "500"),
        (504, true, "504"),
        (200, true, "no response"),
    ] {
        let location = elsewhere.url.clone();
        upstream.on("create_note", move |_| {
            let headers = [("location", location.clone()), ("www-authenticate", "Bearer".into())];
            async move { (StatusCode::from_u16(status).unwrap(), headers, "<html>") }
        });
        let reply = gateway.client(Era::Modern).call("create_note", json!({})).await;
        assert_failed(&reply, may_have_run, cause);
        assert!(!reply.headers.contains_key("www-authenticate"));
    }
    assert_eq!((upstream.seen("create_note").len(), elsewhere.seen("POST").len()), (7, 0));
}

#[tokio::test]
async fn a_redirect_within_the_origin_is_followed() {
    let upstream = Upstream::start().await;
    let first = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let location = format!("{}/", upstream.url);
    upstream.on("ping", move |seen| {
        let redirects = first.swap(false, std::sync::atomic::Ordering::SeqCst);
        let redirect = (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]).into_response();
        async move { if redirects { redirect } else { seen.result(json!({})) } }
    });
    let gateway = Gateway::start(&upstream, "").await;
    assert_eq!(gateway.client(Era::Legacy).request("ping", json!({})).await.outcome(), "ok");
    assert_eq!(upstream.seen("ping").len(), 2);
}

#[tokio::test]
async fn only_a_lasting_redirect_is_remembered() {
    for (status, to, then) in [(307, "/maintenance", "/mcp"), (307, "/mcp/", "/mcp/"), (308, "/v2", "/v2")] {
        let (sender, mut paths) = tokio::sync::mpsc::unbounded_channel();
        let router = axum::Router::new().fallback(async move |uri: http::Uri| {
            sender.send(uri.path().to_owned()).unwrap();
            match uri.path() {
                "/mcp" => (StatusCode::from_u16(status).unwrap(), [("location", to)]).into_response(),
                _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!("upstreams: {{ app: {{ url: 'http://{}/mcp' }} }}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        let gateway = Gateway::with_config(&config).await;
        for _ in 0..2 {
            gateway.client(Era::Legacy).request("ping", json!({})).await;
        }
        assert_eq!([(); 3].map(|()| paths.try_recv().unwrap()), ["/mcp", to, then]);
    }
}

#[tokio::test]
async fn a_stream_always_ends_with_an_answer() {
    let upstream = Upstream::start().await;
    let opened = feed(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "    timeout: 2s").await;
    for (ending, cause) in
        [("clean", "without a response"), ("mid-event", "to the end"), ("silent", "said nothing for 2s")]
    {
        let events = gateway.client(Era::Legacy).open_call("create_note", json!({})).await;
        let (_, sender) = opened().await;
        if ending == "mid-event" {
            sender.send(Ok("data: {\"jsonrpc\":\"2.0\",\"id\":1,\"res".into())).unwrap();
            sender.send(Err(std::io::Error::other("cut"))).unwrap();
        }
        let _open = (ending == "silent").then_some(sender);
        let reply = events.finish().await;
        assert_failed(&reply, true, cause);
        assert_eq!(reply.raw.matches("data:").count(), 1, "{reply:?}");
    }
    assert_eq!((upstream.seen("create_note").len(), gateway.logged("upstream_failed", 3).await.len()), (3, 3));
}

#[tokio::test]
async fn an_approval_outlasts_a_call_that_was_never_taken() {
    let upstream = Upstream::start().await;
    upstream.on("delete_note", async |_| StatusCode::UNAUTHORIZED);
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let held = client.open_call("delete_note", json!({})).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    assert_failed(&held.finish().await, false, "credential");

    upstream.on("delete_note", async |_| StatusCode::BAD_GATEWAY);
    assert_failed(&client.call("delete_note", json!({})).await, true, "502");
    assert!(client.call("delete_note", json!({})).await.text().contains("ran or may have run"));
    assert_eq!(upstream.seen("delete_note").len(), 2);
}

#[tokio::test]
async fn only_a_307_or_a_308_says_that_a_call_did_not_run() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let redirect = |name: &str, status: u16| {
        upstream.on(name, move |_| async move { (StatusCode::from_u16(status).unwrap(), [("location", "/mcp")]) });
    };
    for status in [300, 301, 302, 303, 304, 307, 308] {
        redirect("create_note", status);
        let (before, followed) = (upstream.seen("create_note").len(), status >= 307);
        assert_failed(&client.call("create_note", json!({})).await, !followed, &status.to_string());
        assert_eq!(upstream.seen("create_note").len() - before, 1 + usize::from(followed));
    }
    // An address that has moved fails at the tool list, before anyone is asked or any call is sent.
    redirect("tools/list", 301);
    assert_failed(&client.call("delete_other", json!({})).await, false, "301");
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn no_response_header_carries_the_upstreams_credential() {
    const SECRET: &str = "0123456789abcdef0123";
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, &format!("    headers: {{ Authorization: Bearer {SECRET} }}")).await;
    let echo = |method: &str, headers: Vec<(String, String)>| {
        upstream.on(method, move |seen| {
            let mut response = seen.result(json!({}));
            for (name, value) in &headers {
                response.headers_mut().insert(name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap());
            }
            async { response }
        });
    };
    let client = gateway.client(Era::Legacy);
    let echoed = |name: &str| (name.to_owned(), format!("for {SECRET}"));
    echo("ping", vec![echoed("x-request-id"), echoed("mcp-debug"), (format!("mcp-{SECRET}"), "1".into())]);
    let reply = client.request("ping", json!({})).await;
    assert!(!format!("{reply:?}").contains(SECRET), "{reply:?}");
    assert_eq!((reply.outcome(), reply.headers["x-request-id"].to_str().unwrap()), ("ok", "for [REDACTED]"));

    echo("initialize", vec![("mcp-session-id".into(), format!("s-{SECRET}"))]);
    let reply = client.request("initialize", json!({})).await;
    assert!(!format!("{reply:?}").contains(SECRET), "{reply:?}");
    assert_failed(&reply, false, "session id");
}

#[tokio::test]
async fn a_denial_for_want_of_a_tool_list_names_that_cause() {
    let upstream = Upstream::start().await;
    upstream.on("tools/list", async |seen| seen.result(json!({})));
    let gateway = Gateway::start(&upstream, "default: { irreversible: deny }").await;
    let reply = gateway.client(Era::Modern).call("read_note", json!({})).await;
    assert!(reply.outcome() == "denied" && reply.text().contains("since its tools/list result has no"), "{reply:?}");
}
