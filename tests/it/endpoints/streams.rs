//! How a change of an upstream's list reaches clients.

use serde_json::json;

use super::{ERAS, Feeds, Pair, declare, read_tool, stand, tools};
use crate::harness::{Client, Era, eventually, text_result};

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
