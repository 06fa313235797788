//! An endpoint with `search: true`.

use serde_json::{Value, json};

use super::{ERAS, Pair, tools};
use crate::harness::{Client, Era};

async fn searchable(yaml: &str) -> Pair {
    let pair =
        Pair::start(&format!("{yaml}\nendpoints: {{ all: {{ search: true }} }}\napprovals: {{ hold: 0s }}")).await;
    let schema =
        json!({ "type": "object", "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
    let hints = json!({ "readOnlyHint": true });
    pair.b.add_tool(json!({ "name": "get_tides", "description": "Gives the tides of a harbour.", "inputSchema": schema, "annotations": hints }));
    pair
}

async fn found(client: &Client, query: Value) -> Vec<Value> {
    let reply = client.call("tidegate_find_tools", query).await;
    assert_eq!(serde_json::from_str::<Value>(&reply.text()).unwrap(), reply.result()["structuredContent"]);
    reply.result()["structuredContent"]["tools"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_tool_is_found_with_its_definition_and_runs_as_itself() {
    let pair = searchable("").await;
    for era in ERAS {
        let client = pair.client_at("all", era).await;
        assert_eq!(tools(&client).await, ["tidegate_find_tools", "tidegate_call_read", "tidegate_call"]);
        let tool = &found(&client, json!({ "query": "tide at the harbour" })).await[0];
        let facts = ["name", "upstream", "tool", "call_with"].map(|key| tool[key].as_str().unwrap());
        assert_eq!(facts, ["b__get_tides", "b", "get_tides", "tidegate_call_read"]);
        assert!(tool["inputSchema"]["properties"]["region"].is_object());
        assert_eq!(found(&client, json!({ "query": "note", "limit": 2 })).await.len(), 2);
        let call = json!({ "name": "b__get_tides", "arguments": { "region": "eu" } });
        assert_eq!(client.call("tidegate_call_read", call).await.text(), r#"{"region":"eu"}"#);
    }
    let headers = pair.b.seen("get_tides").pop().unwrap().headers;
    assert_eq!(["mcp-name", "mcp-param-region"].map(|name| headers[name].to_str().unwrap()), ["get_tides", "eu"]);
    let rows = pair.gateway.logged("ok", 2).await;
    assert_eq!(rows.iter().filter(|row| row["upstream"] == "b" && row["tool"] == "get_tides").count(), 2);
}

#[tokio::test]
async fn the_reading_tool_refuses_all_but_reads_and_the_other_is_judged_as_the_tool_inside() {
    let pair = searchable("").await;
    let client = pair.client_at("all", Era::Modern).await;
    for name in ["a__create_note", "a__delete_note"] {
        let refused = client.call("tidegate_call_read", json!({ "name": name })).await;
        assert!(
            refused.result()["isError"] == true && refused.text().contains("with tidegate_call and"),
            "{refused:?}"
        );
    }
    assert!(pair.gateway.rows(&["approvals", "list"]).await.is_empty() && pair.a.seen("tools/call").is_empty());
    assert_eq!(client.call("tidegate_call", json!({ "name": "a__create_note" })).await.outcome(), "ok");
    let held = client.call("tidegate_call", json!({ "name": "a__delete_note" })).await;
    assert!(held.outcome() == "pending" && held.text().contains("a__delete_note (through tidegate_call)"), "{held:?}");
}

#[tokio::test]
async fn a_search_follows_rights_and_overrides() {
    let yaml = "    tools: { read_big: { name: almanac, description: Moon phases. } }\n\
        rules: [{ name: no, tools: get_tides, keys: agent, action: deny }]";
    let pair = searchable(yaml).await;
    let client = pair.client_at("all", Era::Modern).await;
    let other = Client::new(&client.url, &pair.gateway.create_key(&["other"]).await, Era::Modern);
    assert_eq!(found(&other, json!({ "query": "harbour" })).await.len(), 1);
    assert!(found(&client, json!({ "query": "harbour" })).await.is_empty());
    let tool = &found(&client, json!({ "query": "moon" })).await[0];
    assert_eq!((&tool["name"], &tool["tool"]), (&json!("b__almanac"), &json!("read_big")));
}

#[tokio::test]
async fn a_badly_wrapped_call_says_what_is_wrong_and_runs_nothing() {
    let pair = searchable("").await;
    let client = pair.client_at("all", Era::Legacy).await;
    for (tool, arguments, says) in [
        ("tidegate_call", json!({}), "`name` must be a string"),
        ("tidegate_call", json!({ "name": "a__create_note", "title": "x" }), "`title` must be inside `arguments`"),
        ("tidegate_call", json!({ "name": "a__create_note", "arguments": "{}" }), "`arguments` must be an object"),
        ("tidegate_call_read", json!({ "name": "tidegate_call" }), "call it directly"),
        ("tidegate_call", json!({ "name": "get_tides" }), "no tool named get_tides. The nearest is b__get_tides"),
        ("tidegate_find_tools", json!({ "query": " " }), "`query` must be"),
        ("tidegate_find_tools", json!({ "query": "x", "limit": 0 }), "`limit`"),
    ] {
        let refused = client.call(tool, arguments).await;
        assert!(refused.status == 200 && refused.text().contains(says), "{refused:?}");
    }
    assert!(pair.a.seen("tools/call").is_empty() && pair.b.seen("tools/call").is_empty());
}
