//! How a change of an upstream's list reaches clients.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;
use tokio::sync::watch;

use super::{ERAS, Feed, Feeds, Pair, declare, read_tool, stand, tools};
use crate::harness::{BINARY, Client, Era, Gateway, Upstream, event_stream, eventually, text_result};
use crate::transports::line::Line;

#[tokio::test]
async fn one_stream_from_an_upstream_tells_every_client_and_closes_after_the_last() {
    for era in ERAS {
        let pair = Pair::start("").await;
        declare(&pair.b, json!({ "tools": { "listChanged": true } }), "");
        let feeds = Feeds::on(&pair.b, &["GET", "subscriptions/listen"]);
        let other = pair.gateway.create_key(&["other"]).await;
        let clients = [pair.client(era).await, Client::new(&pair.gateway.url, &other, era).initialized().await];
        let mut streams = [stand(&clients[0]).await, stand(&clients[1]).await];
        assert_eq!(tools(&clients[0]).await.len(), 8);
        let feed = feeds.take().await;
        pair.b.add_tool(read_tool("new"));
        feed.say(json!({ "method": "notifications/tools/list_changed" }));
        for (client, stream) in clients.iter().zip(&mut streams) {
            assert_eq!(stream.next().await.unwrap()["method"], "notifications/tools/list_changed");
            assert!(tools(client).await.contains(&"b__new".into()));
        }
        assert!(feeds.0.lock().iter().all(|feed| feed.sender.is_closed()));
        drop(streams);
        eventually("the upstream's stream is closed", async || feed.sender.is_closed().then_some(())).await;
    }
}

#[tokio::test]
async fn tools_that_one_session_switches_on_are_listed_to_that_client_alone() {
    let pair = Pair::start("").await;
    let feeds = Feeds::on(&pair.a, &["read_note"]);
    let (switching, other) = (pair.client(Era::Legacy).await, pair.client(Era::Legacy).await);
    assert_eq!(tools(&other).await.len(), 8);
    let call = switching.open_call("a__read_note", json!({})).await;
    let feed = feeds.take().await;
    let session = feed.seen.headers["mcp-session-id"].clone();
    pair.a.on("tools/list", move |seen| {
        let name = if seen.headers["mcp-session-id"] == session { "switched_on" } else { "read_note" };
        std::future::ready(seen.result(json!({ "tools": [read_tool(name)] })))
    });
    feed.say(json!({ "method": "notifications/tools/list_changed" }));
    feed.respond(text_result("done"));
    drop(feed);
    assert_eq!(call.finish().await.messages[0]["method"], "notifications/tools/list_changed");
    assert!(tools(&switching).await.contains(&"a__switched_on".into()));
    assert!(!tools(&other).await.contains(&"a__switched_on".into()));
}

#[cfg(unix)]
#[tokio::test]
async fn a_shutdown_ends_a_subscription_with_its_response() {
    let mut pair = Pair::start("").await;
    let standing = stand(&pair.client(Era::Modern).await).await;
    pair.gateway.signal(rustix::process::Signal::TERM);
    assert_eq!(standing.finish().await.result()["resultType"], "complete");
    assert!(pair.gateway.exited().await.success());
}

/// Makes the upstream ask for roots before it lists. Its one tool is named after the number that it is given.
fn list_by_roots(upstream: &Upstream) {
    let answers = Arc::new(watch::Sender::new(None));
    let told = answers.clone();
    upstream.on("POST", move |seen| {
        seen.json["result"]["roots"].as_array().inspect(|roots| _ = told.send_replace(Some(roots.len())));
        std::future::ready(StatusCode::ACCEPTED)
    });
    upstream.on("initialize", async |seen| {
        let result = json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } });
        ([("mcp-session-id", "s")], seen.result(result))
    });
    upstream.on("tools/list", move |seen| {
        let (mut answers, (sender, response)) = (answers.subscribe(), event_stream());
        let feed = Feed { seen, sender };
        feed.say(json!({ "id": 0, "method": "roots/list" }));
        tokio::spawn(async move {
            let roots = answers.wait_for(Option::is_some).await.unwrap().unwrap();
            feed.respond(json!({ "tools": [read_tool(&format!("roots_{roots}"))] }));
        });
        std::future::ready(response)
    });
}

#[tokio::test]
async fn a_server_that_asks_before_it_lists_is_answered_and_under_run_by_the_client() {
    let pair = Pair::start("").await;
    list_by_roots(&pair.b);
    assert!(tools(&pair.client(Era::Legacy).await).await.contains(&"b__roots_0".into()));

    list_by_roots(&pair.b);
    let mut line = Line::run(&pair.gateway, Era::Legacy, &["-c", "tidegate.yaml"]).initialized().await;
    let question = line.next().await.unwrap();
    assert_eq!(question["method"], "roots/list");
    line.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "roots": [{ "uri": "file:///a" }] } }))
        .await;
    eventually("the list has the client's root", async || {
        let listed = super::each(&line.request("tools/list", json!({})).await, "tools", "name");
        listed.contains(&"b__roots_1".into()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn tools_that_a_modern_caller_switches_on_at_a_legacy_server_are_listed_to_that_caller_alone() {
    let pair = Pair::start("").await;
    pair.a.on("server/discover", async |_| (StatusCode::BAD_REQUEST, "No valid session ID"));
    let switched = Arc::new(parking_lot::Mutex::new(None));
    let noted = switched.clone();
    pair.a.on("read_note", move |seen| {
        *noted.lock() = Some(seen.headers["mcp-session-id"].clone());
        std::future::ready(seen.result(text_result("done")))
    });
    pair.a.on("tools/list", move |seen| {
        let is_on = switched.lock().as_ref() == Some(&seen.headers["mcp-session-id"]);
        let tools = [read_tool("read_note"), read_tool(if is_on { "switched_on" } else { "switched_off" })];
        std::future::ready(seen.result(json!({ "tools": tools })))
    });
    let switching = pair.client(Era::Modern).await;
    assert_eq!(switching.call("a__read_note", json!({})).await.outcome(), "ok");
    eventually("the caller sees its tool", async || {
        tools(&switching).await.contains(&"a__switched_on".into()).then_some(())
    })
    .await;
    let other = Client::new(&pair.gateway.url, &pair.gateway.create_key(&["other"]).await, Era::Modern);
    assert!(tools(&other).await.contains(&"a__switched_off".into()));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_session_that_lists_gives_way_to_a_callers() {
    let script = format!("'{BINARY}' demo --stdio | sed -u 's/\"tools\":{{}}/\"tools\":{{\"listChanged\":true}}/'");
    let config =
        json!({ "upstreams": { "a": { "command": ["sh", "-c", script], "sessions": 1 } }, "endpoints": { "all": {} } });
    for era in ERAS {
        let gateway = Gateway::with_config(&config.to_string()).await;
        let client = Client::new(&format!("{}/all", gateway.url), &gateway.key, era).initialized().await;
        let _standing = stand(&client).await;
        eventually("the tools are listed", async || (tools(&client).await.len() == 4).then_some(())).await;
        assert_eq!(client.call("a__list_videos", json!({})).await.outcome(), "ok");
        assert_eq!(tools(&client).await.len(), 4);
    }
}
