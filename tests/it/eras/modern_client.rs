//! A modern client and a server of the legacy era alone.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

use super::{LOG_LEVEL, Open, Opened, SUBSCRIPTION, form, replica};
use crate::harness::{Client, Era, Events, Gateway, Reply, Seen, Upstream, eventually, text_result};

const NO_SESSION: &str = r#"{"jsonrpc":"2.0","error":{"code":-32000,"message":"No valid session ID"},"id":null}"#;

fn no_session() -> Response {
    (StatusCode::BAD_REQUEST, [("content-type", "application/json")], NO_SESSION).into_response()
}

async fn legacy_server() -> Upstream {
    let upstream = Upstream::start().await.sse(true);
    let count = std::sync::atomic::AtomicU32::new(1);
    upstream.on("initialize", move |seen: Seen| {
        let capabilities =
            json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true }, "logging": {} });
        let result = seen.result(json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities }));
        let session = format!("s{}", count.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        std::future::ready(([("mcp-session-id", session)], result))
    });
    for method in ["server/discover", "subscriptions/listen"] {
        upstream.on(method, async |_| no_session());
    }
    upstream.on("tools/list", async |seen: Seen| {
        let tools = ["read_note", "read_big", "create_note", "delete_note"].map(|name| {
            let hints = json!({ "readOnlyHint": name.starts_with("read"), "destructiveHint": name == "delete_note" });
            json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": hints })
        });
        if seen.headers.contains_key("mcp-session-id") { seen.result(json!({ "tools": tools })) } else { no_session() }
    });
    upstream
}

fn asking_client(gateway: &Gateway) -> Client {
    let mut client = gateway.client(Era::Modern);
    client.capabilities = json!({ "elicitation": { "form": {}, "url": {} }, "roots": {} });
    client
}

fn start(client: &Client, params: Value) -> tokio::task::JoinHandle<Reply> {
    let request = client.post(&client.message("tools/call", params));
    tokio::spawn(async { Events::of(request).await.finish().await })
}

/// The parameters of the round that answers `asked` with `answer`.
fn retry(tool: &str, asked: &Reply, answer: Value) -> Value {
    let result = asked.result();
    let key = result["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked:?}")).keys().next().unwrap();
    json!({ "name": tool, "requestState": result["requestState"], "inputResponses": { key: answer } })
}

/// Calls `tool`, whose server then asks a question with the id 0.
async fn asked(client: &Client, tool: &str, calls: &mut Opened) -> (Reply, Open) {
    let (first, open) = (start(client, json!({ "name": tool })), calls.next().await);
    open.say(json!({ "id": 0, "method": "elicitation/create", "params": form() }));
    (first.await.unwrap(), open)
}

/// The answers that the server has had, once there are `count`.
async fn answers(upstream: &Upstream, count: usize) -> Vec<Value> {
    eventually("the server is answered", async || {
        let posts = upstream.seen("POST").into_iter().map(|seen| seen.json);
        Some(posts.filter(|json| json["method"].is_null()).collect::<Vec<_>>()).filter(|all| all.len() >= count)
    })
    .await
}

#[tokio::test]
async fn a_client_of_both_eras_falls_back_and_is_relayed_even_beside_a_translated_one() {
    let upstream = legacy_server().await;
    let gateway = Gateway::start(&upstream, "").await;
    for _ in 0..2 {
        let probe = gateway.client(Era::Modern).request("server/discover", json!({})).await;
        assert_eq!((probe.status.as_u16(), probe.raw.as_str()), (400, NO_SESSION));
        let client = gateway.client(Era::Legacy).initialized().await;
        let call = client.message("tools/call", json!({ "name": "read_note" }));
        assert!(client.send(&call).await.finish().await.result()["resultType"].is_null());
        assert_eq!(upstream.seen("read_note").last().unwrap().body, call.to_string());
        assert_eq!(gateway.client(Era::Modern).call("read_note", json!({})).await.result()["resultType"], "complete");
    }
}

#[tokio::test]
async fn there_is_a_session_for_each_key_and_set_of_capabilities() {
    let upstream = legacy_server().await;
    let gateway = Gateway::start(&upstream, "").await;
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    let mut tasks = gateway.client(Era::Modern);
    tasks.capabilities = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    for client in [gateway.client(Era::Modern), gateway.client(Era::Modern), other, tasks] {
        let reply = client.call("read_note", json!({ "a": 1 })).await;
        assert_eq!((reply.text().as_str(), &reply.message()["id"]), (r#"{"a":1}"#, &json!(1)), "{reply:?}");
    }
    let calls = upstream.seen("read_note");
    assert_eq!(calls.iter().map(|seen| &seen.headers["mcp-session-id"]).collect::<Vec<_>>(), ["s1", "s1", "s2", "s3"]);
    assert_ne!(calls[0].json["id"], calls[1].json["id"]);
    assert_eq!(calls[0].json["params"], json!({ "name": "read_note", "arguments": { "a": 1 } }));
    assert!(calls[0].headers["mcp-protocol-version"] == "2025-06-18" && !calls[0].headers.contains_key("mcp-name"));
    assert_eq!(upstream.seen("initialize")[2].json["params"]["capabilities"], json!({ "extensions": {} }));
    assert_eq!(upstream.seen("notifications/initialized").len(), 3);
}

#[tokio::test]
async fn results_of_any_size_get_what_the_modern_era_requires() {
    let upstream = legacy_server().await;
    let big = "x".repeat(300_000);
    let text = big.clone();
    upstream.on("resources/read", move |seen: Seen| {
        std::future::ready(seen.result(json!({ "contents": [{ "uri": "a:b", "text": text }], "ttlMs": 5 })))
    });
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let list = client.request("tools/list", json!({})).await;
    let hints = |reply: &Reply| json!(["resultType", "ttlMs", "cacheScope"].map(|key| &reply.result()[key]));
    assert_eq!(hints(&list), json!(["complete", 0, "private"]));
    let read = client.request("resources/read", json!({ "uri": "a:b" })).await;
    assert_eq!((hints(&read), read.raw.matches("ttlMs").count()), (json!(["complete", 5, "private"]), 1));
    assert!(read.result()["contents"][0]["text"] == big && read.message()["id"] == 2);
    assert_eq!(client.request("acme/empty", json!({})).await.result(), &json!({ "resultType": "complete" }));
    for method in ["ping", "logging/setLevel", "tasks/list"] {
        let reply = client.request(method, json!({})).await;
        assert!(reply.status == 404 && upstream.seen(method).is_empty(), "{reply:?}");
    }
}

#[tokio::test]
async fn a_call_is_parked_across_rounds_under_one_approval_and_runs_once() {
    let upstream = legacy_server().await;
    let mut calls = Opened::of(&upstream, "delete_note");
    let gateway = Gateway::start(&upstream, "").await;
    let mut client = gateway.client(Era::Modern);
    client.capabilities = json!({ "roots": {}, "sampling": {} });
    let first = start(&client, json!({ "name": "delete_note" }));
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    let open = calls.next().await;
    open.say(json!({ "id": 7, "method": "roots/list" }));
    let first = first.await.unwrap();

    let second = start(&client, retry("delete_note", &first, json!({ "roots": [] })));
    assert_eq!(answers(&upstream, 1).await[0], json!({ "jsonrpc": "2.0", "id": 7, "result": { "roots": [] } }));
    open.say(json!({ "id": "ping", "method": "ping" }));
    open.say(json!({ "id": 8, "method": "elicitation/create", "params": form() }));
    assert!(answers(&upstream, 3).await.iter().any(|answer| answer["id"] == 8 && answer["error"]["code"] == -32601));
    open.say(json!({ "id": 9, "method": "sampling/createMessage", "params": { "maxTokens": 1 } }));
    let second = second.await.unwrap();
    let question = json!({ "method": "sampling/createMessage", "params": { "maxTokens": 1 } });
    assert_eq!(second.result()["inputRequests"], json!({ "question": question }));

    let last = retry("delete_note", &second, json!({ "model": "m" }));
    let third = start(&client, last.clone());
    answers(&upstream, 4).await;
    open.finish(text_result("done"));
    assert_eq!(third.await.unwrap().text(), "done");
    assert_ne!(start(&client, last).await.unwrap().outcome(), "ok");
    assert_eq!(upstream.seen("delete_note").len(), 1);
    let rows = gateway.logged("ok", 4).await;
    assert_eq!(rows.iter().filter(|row| row["tool"] == "delete_note").count(), 3);
}

#[tokio::test]
async fn a_round_goes_on_only_with_its_own_request_on_its_own_replica() {
    let upstream = legacy_server().await;
    let mut calls = Opened::of(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "").await;
    let client = asking_client(&gateway);
    let (_second, elsewhere) = replica(&gateway, &upstream, &client).await;
    let (first, open) = asked(&client, "create_note", &mut calls).await;
    let right = retry("create_note", &first, json!({ "action": "accept" }));

    let misplaced = start(&elsewhere, right.clone()).await.unwrap();
    assert!(misplaced.text().contains("another replica") && misplaced.refusal()["may_have_run"] == true);
    let mut tampered = right.clone();
    tampered["requestState"] = format!("{}0", right["requestState"].as_str().unwrap()).into();
    assert_eq!(start(&client, tampered).await.unwrap().message()["error"]["code"], -32602);
    let mut changed = right.clone();
    changed["arguments"] = json!({ "more": 1 });
    assert!(start(&client, changed).await.unwrap().text().contains("another request"));
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    assert_eq!(start(&other, right.clone()).await.unwrap().outcome(), "denied");
    let unanswered = json!({ "name": "create_note", "requestState": right["requestState"] });
    assert_eq!(start(&client, unanswered).await.unwrap().result(), first.result());

    let second = start(&client, right.clone());
    assert_eq!(answers(&upstream, 1).await.len(), 1);
    open.finish(text_result("done"));
    assert_eq!(second.await.unwrap().text(), "done");
    assert!(start(&client, right).await.unwrap().text().contains("no longer waits"));
    assert_eq!(upstream.seen("create_note").len(), 1);
}

#[tokio::test]
async fn a_question_on_the_standing_stream_reaches_the_call_in_flight() {
    let upstream = legacy_server().await;
    let (mut streams, mut calls) = (Opened::of(&upstream, "GET"), Opened::of(&upstream, "create_note"));
    let gateway = Gateway::start(&upstream, "").await;
    let client = asking_client(&gateway);
    let first = start(&client, json!({ "name": "create_note" }));
    let (standing, open) = (streams.next().await, calls.next().await);
    standing.say(json!({ "id": 0, "method": "elicitation/create", "params": form() }));
    let second = start(&client, retry("create_note", &first.await.unwrap(), json!({ "action": "decline" })));
    assert_eq!(answers(&upstream, 1).await[0]["result"], json!({ "action": "decline" }));
    open.finish(text_result("done"));
    assert_eq!(second.await.unwrap().text(), "done");
}

#[tokio::test]
async fn a_client_that_leaves_or_never_answers_cancels_its_call() {
    let upstream = legacy_server().await;
    let mut calls = Opened::of(&upstream, "create_note");
    let gateway = Gateway::with_config(&Gateway::config_for(&upstream, "    timeout: 5s")).await;
    let client = asking_client(&gateway);
    let cancelled = async |open: Open| {
        let is_its = |seen: &Seen| seen.json["params"]["requestId"] == open.seen.json["id"];
        eventually("it is cancelled", async || upstream.seen("notifications/cancelled").into_iter().find(is_its)).await;
        open.closed().await;
    };
    let (leaving, open) = (start(&client, json!({ "name": "create_note" })), calls.next().await);
    leaving.abort();
    cancelled(open).await;

    let (first, open) = asked(&client, "create_note", &mut calls).await;
    cancelled(open).await;
    let late = start(&client, retry("create_note", &first, json!({ "action": "accept" }))).await.unwrap();
    assert!(late.text().contains("no longer waits") && upstream.seen("create_note").len() == 2, "{late:?}");
}

#[tokio::test]
async fn codes_that_the_modern_era_forbids_are_not_sent() {
    let upstream = legacy_server().await;
    upstream.on("resources/read", async |seen: Seen| seen.error(-32002, "No such resource"));
    upstream.on("read_note", async |seen: Seen| seen.error(-32020, "A code of the server's own"));
    upstream.on("create_note", async |seen: Seen| {
        let link = json!({ "mode": "url", "url": "https://example.com", "message": "Go", "elicitationId": "e" });
        let error = json!({ "code": -32042, "message": "Sign in", "data": { "elicitations": [link] } });
        seen.raw(json!({ "jsonrpc": "2.0", "id": seen.json["id"], "error": error }).to_string())
    });
    let gateway = Gateway::start(&upstream, "").await;
    let (client, unable) = (asking_client(&gateway), gateway.client(Era::Modern));
    let code = |reply: Reply| reply.message()["error"]["code"].clone();
    assert_eq!(code(client.call("read_note", json!({})).await), -32603);
    assert_eq!(code(client.request("resources/read", json!({ "uri": "a:b" })).await), -32602);
    assert_eq!(code(unable.call("create_note", json!({})).await), -32021);

    let first = client.call("create_note", json!({})).await;
    let link = json!({ "mode": "url", "url": "https://example.com", "message": "Go" });
    assert_eq!(first.result()["inputRequests"]["link_0"]["params"], link);
    let declined = start(&client, retry("create_note", &first, json!({ "action": "decline" }))).await.unwrap();
    assert!(declined.text().starts_with("Not run") && upstream.seen("create_note").len() == 2);
    upstream.on("create_note", async |seen: Seen| seen.result(text_result(seen.json["params"].to_string())));
    let accepted = start(&client, retry("create_note", &first, json!({ "action": "accept" }))).await.unwrap();
    assert_eq!(accepted.text(), r#"{"name":"create_note"}"#);
}

#[tokio::test]
async fn logs_and_progress_reach_only_a_request_that_asks_for_them() {
    let upstream = legacy_server().await;
    let mut calls = Opened::of(&upstream, "read_note");
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    for (meta, heard) in [
        (json!({}), json!([])),
        (json!({ LOG_LEVEL: "warning", "progressToken": 5 }), json!([{ "level": "error" }, { "progressToken": 5 }])),
    ] {
        let (call, open) = (start(&client, json!({ "name": "read_note", "_meta": meta })), calls.next().await);
        open.notify("message", json!({ "level": "info" }));
        open.notify("message", json!({ "level": "error" }));
        open.notify("progress", json!({ "progressToken": open.seen.json["params"]["_meta"]["progressToken"] }));
        open.finish(text_result("done"));
        let messages = call.await.unwrap().messages;
        let (_, before) = messages.split_last().unwrap();
        assert_eq!(Value::from_iter(before.iter().map(|message| message["params"].clone())), heard);
    }
    assert_eq!(upstream.seen("logging/setLevel").len(), 1);
}

#[tokio::test]
async fn subscriptions_share_the_standing_stream_and_each_hears_only_what_it_asked_for() {
    let upstream = legacy_server().await;
    let mut streams = Opened::of(&upstream, "GET");
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let listen = async |filter: Value| {
        let request = client.message("subscriptions/listen", json!({ "notifications": filter }));
        let mut events = client.send(&request).await;
        let first = events.next().await.unwrap();
        assert_eq!(first["params"]["_meta"][SUBSCRIPTION], request["id"], "{first}");
        (events, first["params"]["notifications"].clone())
    };
    let (mut tools, honored) = listen(json!({ "toolsListChanged": true, "promptsListChanged": true })).await;
    assert_eq!(honored, json!({ "toolsListChanged": true }));
    let note = json!({ "resourceSubscriptions": ["note://1"] });
    let ((mut first, honored), (second, _)) = (listen(note.clone()).await, listen(note.clone()).await);
    assert_eq!((honored, upstream.seen("resources/subscribe").len()), (note, 1));

    let standing = streams.next().await;
    standing.notify("resources/updated", json!({ "uri": "note://10" }));
    standing.notify("resources/updated", json!({ "uri": "note://1" }));
    standing.notify("tools/list_changed", json!({}));
    assert_eq!(tools.next().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(first.next().await.unwrap()["params"], json!({ "uri": "note://1", "_meta": { SUBSCRIPTION: 2 } }));
    drop((first, second));
    eventually("it unsubscribes", async || upstream.seen("resources/unsubscribe").pop()).await;
}

#[tokio::test]
async fn a_lost_session_is_opened_again_for_all_its_calls_and_an_idle_one_is_ended() {
    let upstream = legacy_server().await;
    let together = std::sync::Arc::new(tokio::sync::Barrier::new(3));
    upstream.on("create_note", move |seen: Seen| {
        let together = together.clone();
        async move {
            if seen.headers["mcp-session-id"] != "s1" {
                return seen.result(text_result("done"));
            }
            together.wait().await;
            StatusCode::NOT_FOUND.into_response()
        }
    });
    let gateway = Gateway::with_config(&Gateway::config_for(&upstream, "    idle: 2s")).await;
    for call in [(); 3].map(|()| start(&gateway.client(Era::Modern), json!({ "name": "create_note" }))) {
        assert_eq!(call.await.unwrap().text(), "done");
    }
    let deleted = eventually("the session is ended", async || upstream.seen("DELETE").pop()).await;
    assert_eq!(deleted.headers["mcp-session-id"], "s2");
    assert_eq!(gateway.client(Era::Modern).call("create_note", json!({})).await.text(), "done");
}

#[tokio::test]
async fn a_stream_that_the_server_closes_is_taken_up_again() {
    let upstream = legacy_server().await;
    let (mut streams, mut calls) = (Opened::of(&upstream, "GET"), Opened::of(&upstream, "create_note"));
    let gateway = Gateway::start(&upstream, "").await;
    let call = start(&gateway.client(Era::Modern), json!({ "name": "create_note" }));
    let (_standing, Open { seen, stream }) = (streams.next().await, calls.next().await);
    stream.send(Ok("id: e1\nretry: 10\ndata:\n\n".into())).unwrap();
    drop(stream);
    let resumed = streams.next().await;
    assert_eq!(resumed.seen.headers["last-event-id"], "e1");
    Open { seen, ..resumed }.finish(text_result("done"));
    let reply = call.await.unwrap();
    assert!(reply.text() == "done" && !reply.raw.contains("id: "), "{reply:?}");
    assert_eq!(upstream.seen("create_note").len(), 1);
}

#[tokio::test]
async fn a_call_that_the_server_read_and_failed_is_not_sent_again() {
    let upstream = Upstream::start().await.sessions();
    upstream.on("server/discover", async |_| no_session());
    upstream.on("create_note", async |seen: Seen| (StatusCode::BAD_REQUEST, seen.error(-32603, "Half done")));
    let gateway = Gateway::start(&upstream, "").await;
    assert_eq!(gateway.client(Era::Modern).call("create_note", json!({})).await.text(), "Half done");
    assert_eq!(upstream.seen("create_note").len(), 1);
}
