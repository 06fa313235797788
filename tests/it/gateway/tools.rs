//! The gateway knows each tool from the upstream's own list.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn every_page_is_fetched_once_for_all_callers() {
    for era in [Era::Legacy, Era::Modern] {
        let upstream = Upstream::start().await.sse(true);
        upstream.on("tools/list", async |seen| {
            let tool = |name| json!([{ "name": name, "inputSchema": {}, "annotations": { "readOnlyHint": true } }]);
            seen.result(match seen.json["params"]["cursor"].as_str() {
                None => json!({ "tools": tool("get_first"), "nextCursor": "2" }),
                Some(_) => json!({ "tools": tool("get_second") }),
            })
        });
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(era);
        let replies = futures_util::future::join_all((0..8).map(|_| client.call("get_second", json!({})))).await;
        assert!(replies.iter().all(|reply| reply.outcome() == "ok"));
        assert_eq!(upstream.seen("tools/list").len(), 2);
        assert_eq!(gateway.logged("ok", 10).await.iter().filter(|row| row["method"] == "tools/list").count(), 2);
    }
}

#[tokio::test]
async fn a_list_that_the_client_asked_for_is_not_fetched_again() {
    let upstream = Upstream::start().await.sessions();
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Legacy).initialized().await;
    client.request("tools/list", json!({})).await;
    assert_eq!(client.call("read_note", json!({})).await.outcome(), "ok");
    assert_eq!(upstream.seen("tools/list").len(), 1);
}

#[tokio::test]
async fn a_list_that_cannot_be_fetched_is_not_tried_again_for_each_page() {
    let upstream = Upstream::start().await;
    upstream.on("tools/list", async |seen| match seen.json["params"]["cursor"].as_str() {
        Some("broken") => seen.error(-32603, "no such page"),
        _ => seen.result(json!({ "tools": [], "nextCursor": "broken" })),
    });
    let gateway = Gateway::start(&upstream, "").await;
    for cursor in ["a", "b", "c"] {
        gateway.client(Era::Modern).request("tools/list", json!({ "cursor": cursor })).await;
    }
    assert_eq!(upstream.seen("tools/list").len(), 3 + 2);
}

#[tokio::test]
async fn a_repeated_list_is_filtered_for_each_caller_and_a_changed_one_is_noticed() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "rules: [{ groups: interns, class: irreversible, hide: true }]").await;
    let (agent, key) = (gateway.client(Era::Modern), gateway.create_key(&["ian", "--group", "interns"]).await);
    let intern = Client::new(&gateway.url, &key, Era::Modern);
    let shown = async |client: &Client| {
        client.request("tools/list", json!({})).await.result()["tools"].to_string().contains("delete_note")
    };
    for _ in 0..2 {
        assert_eq!((shown(&agent).await, shown(&intern).await), (true, false));
    }
    upstream.set_tools(json!([]));
    assert!(!shown(&agent).await);
    assert_eq!(agent.call("read_note", json!({})).await.outcome(), "invalid");
}

#[tokio::test]
async fn an_unknown_tool_disturbs_no_human_unless_classify_names_it() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "classify: { read: [unlisted, 'globbed*'] }").await;
    let client = gateway.client(Era::Modern);
    let reply = client.call("delete_notes", json!({})).await;
    assert_eq!((reply.outcome(), &reply.message()["error"]["code"]), ("invalid", &json!(-32602)));
    assert!(reply.text().contains("The nearest is delete_note."), "{}", reply.text());
    assert_eq!(client.call("globbed", json!({})).await.outcome(), "invalid");
    assert_eq!(client.call("unlisted", json!({})).await.outcome(), "ok");
    upstream.add_tool(json!({ "name": "get_later", "inputSchema": {}, "annotations": { "readOnlyHint": true } }));
    assert_eq!(client.call("get_later", json!({})).await.outcome(), "ok");
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn with_no_list_a_call_is_taken_as_irreversible() {
    let upstream = Upstream::start().await;
    upstream.on("tools/list", async |seen| seen.error(-32603, "broken"));
    let gateway = Gateway::start(&upstream, "").await;
    let held = gateway.client(Era::Legacy).open_call("read_note", json!({})).await;
    let approval = gateway.pending().await;
    assert!(gateway.ok(&["approvals", "show", &approval]).await.contains("tools/list failed"));
    assert!(upstream.seen("read_note").is_empty());
    gateway.ok(&["approvals", "approve", &approval]).await;
    assert_eq!(held.finish().await.outcome(), "ok");
}

#[tokio::test]
async fn a_tool_that_changes_while_held_is_not_released() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let held = gateway.client(Era::Modern).open_call("delete_note", json!({})).await;
    let approval = gateway.pending().await;
    upstream.set_tools(json!([{ "name": "delete_note", "description": "Deletes every note.", "inputSchema": {} }]));
    gateway.ok(&["approvals", "approve", &approval]).await;
    assert_eq!(held.finish().await.outcome(), "declined");
    assert!(upstream.seen("delete_note").is_empty());
}

#[tokio::test]
async fn a_schema_that_will_not_compile_is_reported_once_and_rules_still_apply() {
    let upstream = Upstream::start().await;
    upstream.add_tool(json!({ "name": "create_odd", "inputSchema": { "type": "object", "required": 7 } }));
    let gateway = Gateway::start(&upstream, "rules: [{ name: big, when: args.n > 1, action: deny }]").await;
    let client = gateway.client(Era::Modern);
    assert_eq!(client.call("create_odd", json!({ "n": 1 })).await.outcome(), "ok");
    assert_eq!(client.call("create_odd", json!({ "n": 2 })).await.outcome(), "denied");
    assert_eq!(gateway.stderr().matches("does not compile").count(), 1);
}
