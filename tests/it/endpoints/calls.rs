//! A call through an endpoint is the call by the upstream's own path, names and ids aside.

use serde_json::{Value, json};

use super::{ERAS, Feeds, Pair, answer, declare, each, read_tool, tools};
use crate::harness::{Client, Era, Events, Upstream, eventually, text_result};
use crate::transports::line::Line;

#[tokio::test]
async fn a_call_reaches_its_upstream_alone_with_only_its_name_changed() {
    let pair = Pair::start("").await;
    let client = pair.client(Era::Modern).await;
    let meta =
        r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
    let body = format!(
        r#"{{"method":"tools/call", "params":{{"name":"b__read_note","arguments":{{"z":123456789012345678901234567890, "a":1.50}},"_meta":{meta}}},"id":"x","jsonrpc":"2.0"}}"#
    );
    let post = |name: &str| {
        let post = client.bare(http::Method::POST).header("content-type", "application/json").body(body.clone());
        post.header("mcp-method", "tools/call").header("mcp-name", name)
    };
    let reply = Events::of(post("b__read_note")).await.finish().await;
    assert_eq!((reply.outcome(), &reply.message()["id"]), ("ok", &json!("x")));
    let seen = &pair.b.seen("read_note")[0];
    assert_eq!(seen.body, body.replace("b__read_note", "read_note"));
    assert_eq!(seen.headers["mcp-name"], "read_note");
    assert!(pair.a.seen("POST").is_empty());

    for other in ["read_note", "a__read_note"] {
        let refused = Events::of(post(other)).await.finish().await;
        assert_eq!((refused.status.as_u16(), &refused.message()["error"]["code"]), (400, &json!(-32020)));
    }
    assert_eq!(pair.b.seen("read_note").len(), 1);
}

#[tokio::test]
async fn rules_and_the_log_use_the_upstream_and_its_own_name_so_a_newcomer_inherits_nothing() {
    let pair = Pair::start("default: deny\nrules: [{ name: notes, tools: a/read_note, action: allow }]").await;
    for era in ERAS {
        let client = pair.client(era).await;
        assert_eq!(client.call("a__read_note", json!({})).await.outcome(), "ok");
        let denied = client.call("b__read_note", json!({})).await;
        assert_eq!(denied.outcome(), "denied");
        assert!(denied.text().contains("b__read_note is denied"), "{denied:?}");
    }
    assert!(pair.b.seen("read_note").is_empty());
    for row in pair.gateway.logged("denied", 2).await {
        assert_eq!((&row["upstream"], &row["tool"]), (&json!("b"), &json!("read_note")));
    }
}

#[tokio::test]
async fn an_approval_opened_by_one_path_releases_one_call_by_the_other() {
    let pair = Pair::start("approvals: { hold: 0s }").await;
    let (merged, direct) = (pair.client(Era::Modern).await, pair.client_at("a", Era::Modern).await);
    let pending = merged.call("a__delete_note", json!({ "id": 1 })).await;
    assert!(pending.text().contains("call a__delete_note again"), "{pending:?}");
    pair.gateway.ok(&["approvals", "approve", &pair.gateway.pending().await]).await;
    assert_eq!(merged.call("b__delete_note", json!({ "id": 1 })).await.outcome(), "pending");
    assert_eq!(direct.call("delete_note", json!({ "id": 1 })).await.outcome(), "ok");
    assert_eq!((pair.a.seen("delete_note").len(), pair.b.seen("delete_note").len()), (1, 0));
}

#[tokio::test]
async fn the_person_at_the_client_can_approve_in_both_eras() {
    let pair = Pair::start("rules: [{ name: ask, tools: delete_note, action: approve, approvers: user }]").await;
    let yes = |form: &Value| {
        let fields = form["requestedSchema"]["properties"].as_object().unwrap().iter();
        let content: serde_json::Map<_, _> = fields.map(|(name, it)| (name.clone(), it["default"].clone())).collect();
        json!({ "action": "accept", "content": content })
    };
    let mut legacy = pair.gateway.client(Era::Legacy);
    legacy.capabilities = json!({ "elicitation": {} });
    let legacy = legacy.initialized().await;
    let mut held = legacy.open_call("a__delete_note", json!({})).await;
    let question = held.next().await.unwrap();
    legacy.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": yes(&question["params"]) })).await;
    assert_eq!(held.finish().await.outcome(), "ok");

    let mut modern = pair.gateway.client(Era::Modern);
    modern.capabilities = json!({ "elicitation": {} });
    let asked = modern.call("b__delete_note", json!({})).await;
    let responses =
        json!({ "tidegate_approval": yes(&asked.result()["inputRequests"]["tidegate_approval"]["params"]) });
    let state = &asked.result()["requestState"];
    let retry =
        json!({ "name": "b__delete_note", "arguments": {}, "requestState": state, "inputResponses": responses });
    assert_eq!(modern.request("tools/call", retry).await.outcome(), "ok");
}

#[tokio::test]
async fn every_merged_name_fits_model_apis_leads_back_and_ignores_what_else_is_merged() {
    let (upstream, long) = (Upstream::start().await, "get_".to_owned() + &"x".repeat(70));
    let own = [format!("{long}1"), format!("{long}2"), "get.file/größe".into(), "b__c".into(), "c".into(), "_c".into()];
    upstream.set_tools(own.iter().map(|name| read_tool(name)).collect());
    let names = ["a", "a__b", "a_", "my.server", "my-server", &"u".repeat(64)];
    let upstreams: serde_json::Map<_, _> =
        names.iter().map(|name| (name.to_string(), json!({ "url": upstream.url }))).collect();
    let config = json!({ "upstreams": upstreams, "endpoints": { "one": { "upstreams": ["my.server"] } } });
    let gateway = crate::harness::Gateway::with_config(&config.to_string()).await;
    let client = gateway.client(Era::Modern);
    let merged = tools(&client).await;
    assert_eq!(merged.iter().collect::<std::collections::HashSet<_>>().len(), names.len() * own.len());
    let fits = regex::Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap();
    for name in &merged {
        assert!(fits.is_match(name), "{name}");
        assert_eq!(client.call(name, json!({})).await.outcome(), "ok", "{name}");
    }
    assert!(own.iter().all(|name| upstream.seen(name).len() == names.len()));
    let alone = tools(&Client::new(&format!("{}/one", gateway.url), &gateway.key, Era::Modern)).await;
    assert!(alone.len() == own.len() && alone.iter().all(|name| merged.contains(name)));
}

#[tokio::test]
async fn an_unknown_name_is_refused_with_the_nearest_merged_one_and_recorded() {
    let pair = Pair::start("endpoints: { only-a: { upstreams: [a] } }").await;
    let client = pair.client_at("only-a", Era::Legacy).await;
    for name in ["a__read_not", "read_note", "b__read_note"] {
        let refused = client.call(name, json!({})).await;
        assert!(refused.text().contains(&format!("no tool named {name}. The nearest is a__read_note.")), "{refused:?}");
    }
    assert!(pair.b.seen("POST").is_empty());
    pair.gateway.logged("invalid", 3).await;
}

#[tokio::test]
async fn an_apps_view_calls_its_servers_tools_by_their_own_names() {
    let pair = Pair::start("").await;
    let mut viewer = read_tool("show_chart");
    viewer["_meta"] = json!({ "ui": { "resourceUri": "ui://chart" } });
    pair.b.add_tool(viewer);
    answer(&pair.b, "resources/read", json!({ "contents": [{ "uri": "ui://chart", "text": "<html>" }] }));
    let client = pair.client(Era::Legacy).await;
    assert_eq!(client.call("read_note", json!({})).await.outcome(), "ok");
    assert_eq!((pair.a.seen("read_note").len(), pair.b.seen("read_note").len()), (0, 1));
    assert_eq!(
        each(&client.request("resources/read", json!({ "uri": "ui://chart" })).await, "contents", "text"),
        ["<html>"]
    );
}

#[tokio::test]
async fn one_tool_reads_the_rest_of_any_upstreams_cut_result() {
    let pair = Pair::start("").await;
    let client = pair.client(Era::Legacy).await;
    let mut listed = each(&client.request("tools/list", json!({})).await, "tools", "name");
    listed.retain(|name| name.contains("tidegate_read_result"));
    let [reader] = &listed[..] else { panic!("{listed:?}") };
    for tool in ["a__read_big", "b__read_big"] {
        let cut = client.call(tool, json!({})).await;
        assert!(cut.text().contains(reader));
        let id = &cut.result()["_meta"]["dev.tidegate/truncated"]["result_id"];
        assert!(
            client.call(reader, json!({ "result_id": id, "search": "line 5000" })).await.text().contains("line 5000")
        );
    }
}

#[tokio::test]
async fn questions_with_one_id_from_two_servers_say_who_asks_and_get_their_own_answers() {
    let pair = Pair::start("").await;
    let client = pair.client(Era::Legacy).await;
    let mut asked = Vec::new();
    for (name, upstream) in [("a", &pair.a), ("b", &pair.b)] {
        let feeds = Feeds::on(upstream, &["read_note"]);
        let params = json!({ "name": format!("{name}__read_note"), "_meta": { "progressToken": 7 } });
        let mut call = client.send(&client.message("tools/call", params)).await;
        let feed = feeds.take().await;
        let progress = json!({ "progressToken": 7, "progress": 1 });
        feed.say(json!({ "method": "notifications/progress", "params": progress }));
        feed.say(json!({ "id": 0, "method": "elicitation/create", "params": { "message": "Sure?" } }));
        assert_eq!(call.next().await.unwrap()["params"], progress);
        let question = call.next().await.unwrap();
        assert_eq!(question["params"]["message"], format!("[{name}] Sure?"));
        asked.push((name, upstream, feed, call, question["id"].clone()));
    }
    assert_ne!(asked[0].4, asked[1].4);
    for (name, upstream, feed, call, id) in asked {
        let response =
            json!({ "jsonrpc": "2.0", "id": id, "result": { "action": "accept", "content": { "to": name } } });
        assert_eq!(client.send(&response).await.finish().await.status, 202);
        let got = upstream.seen("POST").pop().unwrap();
        assert_eq!((&got.json["id"], &got.json["result"]), (&json!(0), &response["result"]));
        assert_eq!(got.headers["mcp-session-id"], feed.seen.headers["mcp-session-id"]);
        feed.respond(text_result(name));
        assert_eq!(call.finish().await.text(), name);
    }
    let stray = json!({ "jsonrpc": "2.0", "id": 0, "result": {} });
    assert_eq!(client.send(&stray).await.finish().await.status, 400);
}

#[tokio::test]
async fn a_request_state_goes_back_only_to_the_upstream_that_gave_it() {
    let pair = Pair::start("").await;
    pair.a.on("read_note", async |seen| match seen.json["params"]["requestState"].as_str() {
        Some(state) => seen.result(text_result(state)),
        None => {
            let asks = json!({ "who": { "method": "elicitation/create", "params": { "message": "Who?" } } });
            seen.result(json!({ "resultType": "input_required", "requestState": "a's own", "inputRequests": asks }))
        }
    });
    let client = pair.client(Era::Modern).await;
    let asked = client.call("a__read_note", json!({})).await;
    assert_eq!(asked.result()["inputRequests"]["who"]["params"]["message"], "[a] Who?");
    let retry = async |name: &str, state: &Value| {
        client.request("tools/call", json!({ "name": name, "requestState": state })).await
    };
    assert_eq!(retry("b__read_note", &asked.result()["requestState"]).await.message()["error"]["code"], -32602);
    assert_eq!(retry("a__read_note", &json!("a's own")).await.message()["error"]["code"], -32602);
    assert!(pair.b.seen("read_note").is_empty());
    assert_eq!(retry("a__read_note", &asked.result()["requestState"]).await.text(), "a's own");
}

#[tokio::test]
async fn tasks_with_one_id_at_two_upstreams_stay_apart_and_stay_their_keys() {
    let pair = Pair::start("").await;
    for (name, upstream) in [("a", &pair.a), ("b", &pair.b)] {
        declare(upstream, json!({ "tools": {}, "tasks": { "list": {} } }), "");
        let task = json!({ "taskId": "t1", "status": "working", "statusMessage": name });
        answer(upstream, "read_note", json!({ "task": task }));
        answer(upstream, "tasks/list", json!({ "tasks": [task] }));
        answer(upstream, "tasks/get", task);
    }
    let other = pair.gateway.create_key(&["other"]).await;
    for era in ERAS {
        let (client, mut ids) = (pair.client(era).await, Vec::new());
        for name in ["a", "b"] {
            let started =
                client.request("tools/call", json!({ "name": format!("{name}__read_note"), "task": {} })).await;
            let id = started.result()["task"]["taskId"].as_str().unwrap().to_owned();
            let task = client.request("tasks/get", json!({ "taskId": id })).await;
            assert_eq!((&task.result()["taskId"], &task.result()["statusMessage"]), (&json!(id), &json!(name)));
            let stranger = Client::new(&pair.gateway.url, &other, era);
            assert_eq!(stranger.request("tasks/get", json!({ "taskId": id })).await.outcome(), "denied");
            ids.push(id);
        }
        assert_eq!(pair.b.seen("tasks/get").pop().unwrap().json["params"]["taskId"], "t1");
        if era == Era::Legacy {
            assert_eq!(each(&client.request("tasks/list", json!({})).await, "tasks", "taskId"), ids);
        }
    }
}

#[tokio::test]
async fn a_cancellation_reaches_only_the_upstream_that_has_the_request() {
    let pair = Pair::start("").await;
    let feeds = Feeds::on(&pair.b, &["read_note"]);
    let client = pair.client(Era::Legacy).await;
    assert_eq!(client.call("a__read_note", json!({})).await.outcome(), "ok");
    let _call = client.open_call("b__read_note", json!({})).await;
    let feed = feeds.take().await;
    let params = json!({ "requestId": feed.seen.json["id"], "reason": "enough" });
    client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })).await;
    assert_eq!(pair.b.seen("notifications/cancelled")[0].json["params"], params);
    assert!(pair.a.seen("notifications/cancelled").is_empty());

    drop(pair.client(Era::Modern).await.open_call("b__read_note", json!({})).await);
    eventually("the upstream's stream is closed", async || feeds.0.lock().last()?.sender.is_closed().then_some(()))
        .await;
}

#[tokio::test]
async fn stdio_and_http_sse_clients_get_the_same_endpoint() {
    let pair = Pair::start("endpoints: { app: { upstreams: [b] } }").await;
    for era in ERAS {
        let mut all = Line::run(&pair.gateway, era, &["-c", "tidegate.yaml"]).initialized().await;
        let listed = each(&all.request("tools/list", json!({})).await, "tools", "name");
        assert!(listed.contains(&"a__read_note".into()) && listed.contains(&"b__read_note".into()), "{listed:?}");
        assert_eq!(all.call("a__read_note", json!({ "n": 1 })).await.text(), r#"{"n":1}"#);

        let run = Line::run(&pair.gateway, era, &["-c", "tidegate.yaml", "--name", "app"]);
        for line in [run, Line::sse(&pair.gateway, era).await] {
            let mut line = line.initialized().await;
            assert_eq!(line.call("b__read_note", json!({})).await.outcome(), "ok");
            assert_eq!(line.call("a__read_note", json!({})).await.outcome(), "invalid");
        }
    }
    // Under `run`, the session that lists is the one that calls.
    assert_eq!(pair.a.seen("initialize").len(), 1);
}
