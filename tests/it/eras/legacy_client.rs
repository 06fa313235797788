//! A legacy client and a server of the modern era alone.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use super::{LOG_LEVEL, Opened, SUBSCRIPTION, form, replica};
use crate::harness::{Client, Era, Events, Gateway, Seen, Upstream, text_result};
use crate::transports::line::Line;

async fn modern_server(sse: bool) -> Upstream {
    let upstream = Upstream::start().await.sse(sse);
    upstream.on("initialize", async |seen: Seen| {
        let error = json!({ "code": -32022, "message": "Unsupported", "data": { "supported": ["2026-07-28"] } });
        (StatusCode::BAD_REQUEST, axum::Json(json!({ "jsonrpc": "2.0", "id": seen.json["id"], "error": error })))
    });
    upstream.on("server/discover", async |seen: Seen| {
        seen.result(json!({
            "supportedVersions": ["2026-07-28"],
            "capabilities": {
                "tools": { "listChanged": true },
                "resources": { "subscribe": true },
                "logging": {},
                "extensions": { "io.modelcontextprotocol/tasks": {} },
            },
            "instructions": "Be brief.",
            "_meta": { "io.modelcontextprotocol/serverInfo": { "name": "modern", "version": "2" } },
        }))
    });
    upstream
}

async fn session(gateway: &Gateway) -> Client {
    let mut client = gateway.client(Era::Legacy);
    client.capabilities = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {}, "tasks": {} });
    client.initialized().await
}

/// Makes `tool` ask these questions, and then echo what its second round brought.
fn asks(upstream: &Upstream, tool: &str, questions: Value) {
    upstream.on(tool, move |seen: Seen| {
        let params = &seen.json["params"];
        let result = match params["requestState"].as_str() {
            None => json!({ "resultType": "input_required", "inputRequests": questions, "requestState": "half" }),
            Some(state) => text_result(json!([state, params["inputResponses"]]).to_string()),
        };
        std::future::ready(seen.result(result))
    });
}

async fn answer(client: &Client, question: &Value, result: Value) {
    let reply = client.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": result })).await.finish().await;
    assert_eq!(reply.status, 202, "{reply:?}");
}

#[tokio::test]
async fn initialize_is_answered_from_discovery_without_tasks() {
    let upstream = modern_server(false).await;
    let gateway = Gateway::start(&upstream, "").await;
    let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "old" } });
    let reply = gateway.client(Era::Legacy).request("initialize", params).await;
    let result = reply.result();
    assert_eq!((&result["protocolVersion"], &result["instructions"]), (&json!("2025-06-18"), &json!("Be brief.")));
    assert_eq!((&result["serverInfo"]["name"], &result["capabilities"]["extensions"]), (&json!("modern"), &json!({})));

    let malformed = gateway.client(Era::Legacy).request("initialize", json!({})).await;
    assert_eq!(malformed.message()["error"]["code"], -32022);
}

#[tokio::test]
async fn a_server_of_both_eras_is_neither_probed_nor_translated_for() {
    let upstream = Upstream::start().await.sessions();
    let gateway = Gateway::start(&upstream, "").await;
    for era in [Era::Legacy, Era::Modern] {
        let client = gateway.client(era).initialized().await;
        let call = client.message("tools/call", json!({ "name": "read_note" }));
        assert_eq!(client.send(&call).await.finish().await.outcome(), "ok");
        assert_eq!(upstream.seen("read_note").last().unwrap().body, call.to_string());
    }
    assert_eq!(["server/discover", "initialize"].map(|name| upstream.seen(name).len()), [0, 1]);
}

#[tokio::test]
async fn the_session_id_carries_the_capabilities_across_a_restart_and_arguments_keep_their_bytes() {
    let upstream = modern_server(true).await;
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    let schema = json!({ "type": "object", "properties": { "region": region } });
    upstream.add_tool(json!({ "name": "get_map", "inputSchema": schema, "annotations": { "readOnlyHint": true } }));
    let mut gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    gateway.restart().await;

    let arguments = r#"{ "z":123456789012345678901234567890, "region":"\u0065u" }"#;
    let params = format!(r#"{{"name":"get_map","arguments":{arguments},"_meta":{{"acme":1}},"task":{{}}}}"#);
    let body = format!(r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{params}}}"#);
    let fresh = Client::new(&client.url, &client.key, Era::Legacy).bare(http::Method::POST);
    let reply = Events::of(fresh.header("mcp-session-id", client.session.unwrap()).body(body)).await.finish().await;
    assert_eq!((reply.outcome(), &reply.message()["id"]), ("ok", &json!("a")), "{reply:?}");

    let seen = upstream.seen("get_map").remove(0);
    assert!(str::from_utf8(&seen.body).unwrap().contains(arguments));
    let header = |name: &str| seen.headers.get(name).map(|value| value.to_str().unwrap());
    let headers = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region", "mcp-session-id"].map(header);
    assert_eq!(headers, [Some("2026-07-28"), Some("tools/call"), Some("get_map"), Some("eu"), None]);
    let meta = &seen.json["params"]["_meta"];
    let capabilities = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} });
    assert_eq!((&meta["io.modelcontextprotocol/clientCapabilities"], &meta["acme"]), (&capabilities, &json!(1)));
    assert!(meta["io.modelcontextprotocol/clientInfo"]["name"] == "test" && seen.json["params"]["task"].is_null());
}

#[tokio::test]
async fn input_requests_become_real_requests_under_one_approval() {
    for sse in [false, true] {
        let upstream = modern_server(sse).await;
        let link = json!({ "mode": "url", "url": "https://example.com", "message": "Go" });
        let questions = json!({
            "a": { "method": "elicitation/create", "params": form() },
            "b": { "method": "sampling/createMessage", "params": { "messages": [], "maxTokens": 1 } },
            "c": { "method": "roots/list" },
            "d": { "method": "elicitation/create", "params": link },
        });
        asks(&upstream, "delete_note", questions);
        let gateway = Gateway::start(&upstream, "").await;
        let client = session(&gateway).await;
        let mut call = client.open_call("delete_note", json!({ "id": 1 })).await;
        gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
        let mut asked = Vec::new();
        while asked.len() < 4 {
            let message = call.next().await.unwrap();
            asked.extend(message["id"].as_str().is_some_and(|id| id.starts_with("tidegate-input")).then_some(message));
        }
        assert!(asked[0]["params"] == form() && asked[3]["params"]["elicitationId"].is_string(), "{asked:?}");
        for (number, question) in asked.iter().enumerate().rev() {
            answer(&client, question, json!({ "n": number })).await;
        }
        let expected = json!(["half", { "a": { "n": 0 }, "b": { "n": 1 }, "c": { "n": 2 }, "d": { "n": 3 } }]);
        assert_eq!(call.finish().await.text(), expected.to_string());
        let rounds = upstream.seen("delete_note");
        assert!(rounds.len() == 2 && rounds[0].json["id"] != rounds[1].json["id"]);
        let rows = gateway.logged("ok", 7).await;
        assert_eq!(rows.iter().filter(|row| row["method"] == "response").count(), 4);
    }
}

#[tokio::test]
async fn only_its_own_session_answers_a_question_and_an_error_ends_the_call() {
    let upstream = modern_server(false).await;
    asks(&upstream, "create_note", json!({ "a": { "method": "elicitation/create", "params": form() } }));
    let gateway = Gateway::start(&upstream, "").await;
    let (client, other) = (session(&gateway).await, session(&gateway).await);
    let mut call = client.open_call("create_note", json!({})).await;
    let question = call.next().await.unwrap();
    answer(&other, &question, json!({ "action": "accept" })).await;
    let error = json!({ "code": -1, "message": "No window" });
    client.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "error": error })).await;
    let reply = call.finish().await;
    assert!(reply.text().contains("No window") && reply.refusal()["may_have_run"] == true, "{reply:?}");
    assert_eq!(upstream.seen("create_note").len(), 1);
}

#[tokio::test]
async fn an_answer_that_reaches_another_replica_is_carried_to_its_call_once() {
    let upstream = modern_server(false).await;
    asks(&upstream, "create_note", json!({ "a": { "method": "roots/list" } }));
    let gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    let (_second, elsewhere) = replica(&gateway, &upstream, &client).await;
    let mut call = client.open_call("create_note", json!({})).await;
    let question = call.next().await.unwrap();
    answer(&elsewhere, &question, json!({ "roots": [] })).await;
    answer(&elsewhere, &question, json!({ "roots": [] })).await;
    assert_eq!(call.finish().await.text(), json!(["half", { "a": { "roots": [] } }]).to_string());
    assert_eq!(upstream.seen("create_note").len(), 2);
}

#[tokio::test]
async fn the_standing_stream_is_a_subscription_that_follows_the_clients() {
    let upstream = modern_server(false).await;
    let mut listens = Opened::of(&upstream, "subscriptions/listen");
    let gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    let mut acknowledge = async || {
        let listen = listens.next().await;
        listen.notify("subscriptions/acknowledged", json!({ "_meta": { SUBSCRIPTION: listen.seen.json["id"] } }));
        listen
    };
    let (mut standing, first) = tokio::join!(Events::of(client.bare(http::Method::GET)), acknowledge());
    assert_eq!(first.seen.json["params"]["notifications"], json!({ "toolsListChanged": true }));
    first.notify("tools/list_changed", json!({}));
    assert_eq!(standing.next().await.unwrap()["method"], "notifications/tools/list_changed");

    let uri = json!({ "uri": "note://1" });
    let (subscribed, second) = tokio::join!(client.request("resources/subscribe", uri.clone()), acknowledge());
    assert_eq!(subscribed.result(), &json!({}));
    assert_eq!(second.seen.json["params"]["notifications"]["resourceSubscriptions"], json!(["note://1"]));
    first.closed().await;
    second.notify("resources/updated", json!({ "uri": "note://1", "_meta": { SUBSCRIPTION: 1 } }));
    assert_eq!(standing.next().await.unwrap()["params"], json!({ "uri": "note://1", "_meta": {} }));

    let (_, third) = tokio::join!(client.request("resources/unsubscribe", uri), acknowledge());
    assert!(third.seen.json["params"]["notifications"]["resourceSubscriptions"].is_null());
    client.bare(http::Method::DELETE).send().await.unwrap();
    third.closed().await;
    assert_eq!(client.request("ping", json!({})).await.status, 404);
}

#[tokio::test]
async fn ping_and_the_log_level_are_answered_here() {
    let upstream = modern_server(false).await;
    let gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    assert_eq!(client.request("ping", json!({})).await.result(), &json!({}));
    client.call("read_note", json!({})).await;
    assert_eq!(client.request("logging/setLevel", json!({ "level": "loud" })).await.outcome(), "protocol_error");
    assert_eq!(client.request("logging/setLevel", json!({ "level": "error" })).await.result(), &json!({}));
    client.call("read_note", json!({})).await;
    let levels = upstream.seen("read_note").into_iter().map(|seen| seen.json["params"]["_meta"][LOG_LEVEL].clone());
    assert_eq!(levels.collect::<Vec<_>>(), ["info", "error"]);
    assert_eq!(["ping", "logging/setLevel", "notifications/initialized"].map(|name| upstream.seen(name).len()), [0; 3]);
}

#[tokio::test]
async fn no_404_reaches_the_client() {
    let upstream = modern_server(false).await;
    upstream.on("acme/unknown", async |seen: Seen| (StatusCode::NOT_FOUND, seen.error(-32601, "No").into_response()));
    upstream.on("acme/page", async |_| (StatusCode::NOT_FOUND, "<html>"));
    let gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    for (method, code) in [("acme/unknown", -32601), ("acme/page", -31000), ("tasks/list", -32601)] {
        let reply = client.request(method, json!({})).await;
        assert!(reply.status != 404 && reply.message()["error"]["code"] == code, "{reply:?}");
    }
}

#[tokio::test]
async fn a_cancellation_closes_the_servers_stream() {
    let upstream = modern_server(false).await;
    let mut calls = Opened::of(&upstream, "create_note");
    let gateway = Gateway::start(&upstream, "").await;
    let client = session(&gateway).await;
    let request = client.message("tools/call", json!({ "name": "create_note" }));
    let (call, open) = tokio::join!(client.send(&request), calls.next());
    let params = json!({ "requestId": request["id"] });
    client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })).await;
    open.closed().await;
    assert!(call.finish().await.messages.is_empty() && upstream.seen("notifications/cancelled").is_empty());
    gateway.logged("cancelled", 1).await;
}

#[tokio::test]
async fn a_stdio_client_is_translated_for_too() {
    let upstream = modern_server(true).await;
    asks(&upstream, "read_note", json!({}));
    let gateway = Gateway::prepare("");
    let mut line = Line::run(&gateway, Era::Legacy, &["--upstream", &upstream.url]).initialized().await;
    assert_eq!(line.call("read_note", json!({})).await.text(), r#"["half",null]"#);
}
