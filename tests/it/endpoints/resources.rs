//! URIs stay as they are unless two upstreams claim them.

use serde_json::{Value, json};

use super::{ERAS, Feeds, Pair, SUBSCRIPTION, answer, declare, each, read_tool, stand};
use crate::harness::{Client, Era, text_result};

/// Both upstreams have `file:///readme` and a template for `file:`. Each has a resource and a template of its own too.
async fn libraries(yaml: &str) -> Pair {
    let pair = Pair::start(yaml).await;
    for (name, upstream) in [("a", &pair.a), ("b", &pair.b)] {
        declare(upstream, json!({ "tools": {}, "resources": { "subscribe": true } }), "");
        let resources =
            ["file:///readme".to_owned(), format!("{name}://own")].map(|uri| json!({ "uri": uri, "name": "n" }));
        answer(upstream, "resources/list", json!({ "resources": resources }));
        let templates = [format!("file:///{{{name}}}"), format!("db://{name}/{{id}}/row")];
        let templates = templates.map(|template| json!({ "uriTemplate": template, "name": "n" }));
        answer(upstream, "resources/templates/list", json!({ "resourceTemplates": templates }));
        upstream.on("resources/read", move |seen| {
            let uri = seen.json["params"]["uri"].as_str().unwrap();
            std::future::ready(seen.result(json!({ "contents": [{ "uri": uri, "text": format!("{name} {uri}") }] })))
        });
    }
    pair
}

async fn read(client: &Client, uri: &str) -> String {
    let reply = client.request("resources/read", json!({ "uri": uri })).await;
    if reply.result().is_null() {
        return reply.text();
    }
    assert_eq!(each(&reply, "contents", "uri"), [uri]);
    each(&reply, "contents", "text").concat()
}

#[tokio::test]
async fn a_uri_that_two_upstreams_claim_is_qualified_and_never_guessed() {
    let pair = libraries("").await;
    for era in ERAS {
        let client = pair.client(era).await;
        let listed = each(&client.request("resources/list", json!({})).await, "resources", "uri");
        assert_eq!(listed, ["a://own", "tidegate:a/file:///readme", "b://own", "tidegate:b/file:///readme"]);
        let templates = client.request("resources/templates/list", json!({})).await;
        assert_eq!(
            each(&templates, "resourceTemplates", "uriTemplate")[2..],
            ["db://b/{id}/row", "tidegate:b/file:///{b}"]
        );
        assert_eq!(read(&client, "b://own").await, "b b://own");
        assert_eq!(read(&client, "db://a/7/row").await, "a db://a/7/row");
        assert_eq!(read(&client, "tidegate:b/file:///readme").await, "b file:///readme");
        assert!(
            read(&client, "file:///readme").await.contains("tidegate:a/file:///readme or tidegate:b/file:///readme")
        );
        assert!(read(&client, "ftp://nowhere").await.contains("no server here lists"));
        let asked = json!({ "ref": { "type": "ref/resource", "uri": "tidegate:b/file:///{b}" }, "argument": {} });
        client.request("completion/complete", asked).await;
        assert_eq!(pair.b.seen("completion/complete").pop().unwrap().json["params"]["ref"]["uri"], "file:///{b}");
    }
    assert_eq!((pair.a.seen("resources/read").len(), pair.b.seen("resources/read").len()), (2, 4));
}

#[tokio::test]
async fn a_rule_on_a_uri_holds_in_its_qualified_form_too() {
    let pair = libraries("rules: [{ name: no-secrets, resources: 'file:///secret*', action: deny }]").await;
    assert!(read(&pair.client(Era::Modern).await, "tidegate:a/file:///secret").await.contains("no-secrets"));
    assert!(pair.a.seen("resources/read").is_empty());
}

#[tokio::test]
async fn a_link_in_a_result_is_unchanged_and_leads_to_the_upstream_that_gave_it() {
    let pair = libraries("").await;
    let link = json!({ "content": [{ "type": "resource_link", "uri": "file:///made", "name": "n" }] });
    answer(&pair.b, "read_note", link.clone());
    let client = pair.client(Era::Legacy).await;
    assert_eq!(client.call("b__read_note", json!({})).await.result(), &link);
    assert_eq!(read(&client, "file:///made").await, "b file:///made");
}

#[tokio::test]
async fn two_apps_with_one_view_uri_each_get_their_own() {
    let pair = libraries("").await;
    let mut viewer = read_tool("show");
    viewer["_meta"] = json!({ "ui": { "resourceUri": "ui://app/view.html" } });
    [&pair.a, &pair.b].iter().for_each(|upstream| upstream.set_tools(json!([viewer])));
    let client = pair.client(Era::Modern).await;
    let list = client.request("tools/list", json!({})).await;
    let view = list.result()["tools"][1]["_meta"]["ui"]["resourceUri"].as_str().unwrap();
    assert!(view.starts_with("ui://"));
    assert_eq!(read(&client, view).await, "b ui://app/view.html");
}

fn updated(uri: &str) -> Value {
    json!({ "method": "notifications/resources/updated", "params": { "uri": uri } })
}

#[tokio::test]
async fn a_subscription_across_upstreams_has_one_acknowledgement_and_the_clients_own_uris() {
    let pair = libraries("rules: [{ name: no, upstreams: a, resources: 'db:*', action: deny }]").await;
    let feeds = [&pair.a, &pair.b].map(|upstream| Feeds::on(upstream, &["subscriptions/listen"]));
    let client = pair.client(Era::Modern).await;
    let wanted = json!({ "toolsListChanged": true, "resourceSubscriptions": ["a://own", "tidegate:b/file:///readme"] });
    let listen = client.message("subscriptions/listen", json!({ "notifications": wanted }));
    let mut events = client.send(&listen).await;
    let meta = json!({ SUBSCRIPTION: listen["id"] });
    assert_eq!(events.next().await.unwrap()["params"], json!({ "notifications": wanted, "_meta": meta }));
    for (feeds, own, shown) in
        [(&feeds[0], "a://own", "a://own"), (&feeds[1], "file:///readme", "tidegate:b/file:///readme")]
    {
        let feed = feeds.take().await;
        assert_eq!(feed.seen.json["params"]["notifications"], json!({ "resourceSubscriptions": [own] }));
        feed.say(updated(own));
        assert_eq!(events.next().await.unwrap()["params"], json!({ "uri": shown, "_meta": meta }));
    }

    let denied = json!({ "notifications": { "resourceSubscriptions": ["db://a/1/row"] } });
    let mut events = client.send(&client.message("subscriptions/listen", denied)).await;
    assert_eq!(events.next().await.unwrap()["params"]["notifications"], json!({}));
}

#[tokio::test]
async fn a_legacy_subscription_is_heard_on_the_standing_stream_and_outlives_the_upstreams_session() {
    let pair = libraries("").await;
    let feeds = Feeds::on(&pair.b, &["GET"]);
    let client = pair.client(Era::Legacy).await;
    let mut standing = stand(&client).await;
    let uri = "tidegate:b/file:///readme";
    assert_eq!(client.request("resources/subscribe", json!({ "uri": uri })).await.outcome(), "ok");
    let first = feeds.take().await;
    first.say(updated("file:///readme"));
    assert_eq!(standing.next().await.unwrap()["params"]["uri"], uri);

    let lost = first.seen.headers["mcp-session-id"].clone();
    pair.b.on("read_note", move |seen| {
        let is_lost = seen.headers["mcp-session-id"] == lost;
        std::future::ready(if is_lost { Err(http::StatusCode::NOT_FOUND) } else { Ok(seen.result(text_result(""))) })
    });
    assert_eq!(client.call("b__read_note", json!({})).await.outcome(), "ok");
    assert_eq!(pair.b.seen("resources/subscribe").len(), 2);
    feeds.take().await.say(updated("file:///readme"));
    assert_eq!(standing.next().await.unwrap()["params"]["uri"], uri);
}

#[tokio::test]
async fn a_sessions_subscriptions_are_bounded_and_a_refused_one_takes_no_room() {
    let pair = libraries("").await;
    let client = pair.client(Era::Legacy).await;
    let subscribe = async |upstream: &str, n: usize| {
        let uri = format!("tidegate:{upstream}/file:///{n}/{}", "x".repeat(40_000));
        client.request("resources/subscribe", json!({ "uri": uri })).await
    };
    assert_eq!(subscribe("a", 1).await.outcome(), "ok");
    assert!(subscribe("a", 2).await.text().contains("64 KiB"));
    pair.b.on("resources/subscribe", async |seen| seen.error(-32602, "No such file"));
    for n in 0..2 {
        assert_eq!(subscribe("b", n).await.text(), "No such file");
    }
}
