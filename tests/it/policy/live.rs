use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

async fn start(yaml: &str) -> (Upstream, Gateway, Client) {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, yaml).await;
    let client = gateway.client(Era::Modern);
    (upstream, gateway, client)
}

async fn outcome(client: &Client, tool: &str, arguments: Value) -> String {
    client.call(tool, arguments).await.outcome().to_owned()
}

async fn listed(client: &Client) -> Vec<String> {
    let reply = client.request("tools/list", json!({})).await;
    reply.result()["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_condition_decides_and_a_clash_of_types_gets_nothing_through() {
    let (upstream, _gateway, client) = start(
        "approvals: { hold: 0s }
rules:
  - { name: few, tools: delete_note, when: size(args.ids) <= 2, action: allow }
  - { name: mass, tools: delete_note, when: size(args.ids) > 4, action: deny, message: At most four. }",
    )
    .await;
    assert_eq!(outcome(&client, "delete_note", json!({ "ids": [1] })).await, "ok");
    assert_eq!(outcome(&client, "delete_note", json!({ "ids": [1, 2, 3] })).await, "pending");
    for ids in [json!([1, 2, 3, 4, 5]), json!("*")] {
        let reply = client.call("delete_note", json!({ "ids": ids })).await;
        assert_eq!((reply.outcome(), &reply.refusal()["rule"]), ("denied", &json!("mass")));
        assert!(reply.text().contains("At most four."), "{}", reply.text());
    }
    assert_eq!(upstream.seen("delete_note").len(), 1);
}

#[tokio::test]
async fn defaults_are_written_into_the_call_and_its_headers() {
    let rules = "rules: [{ tools: create_video, defaults: { draft: true }, when: args.region != 'eu', action: deny }]";
    let (upstream, _gateway, client) = start(rules).await;
    let region = json!({ "type": "string", "default": "eu", "x-mcp-header": "Region" });
    upstream.add_tool(json!({ "name": "create_video", "inputSchema": { "properties": { "region": region } } }));
    assert_eq!(outcome(&client, "create_video", json!({})).await, "ok");
    let seen = &upstream.seen("create_video")[0];
    assert_eq!(seen.arguments(), &json!({ "draft": true, "region": "eu" }));
    assert_eq!(seen.headers["mcp-param-region"], "eu");
}

#[tokio::test]
async fn invalid_arguments_disturb_no_human() {
    let (upstream, gateway, client) = start("").await;
    upstream.add_tool(json!({ "name": "refund", "inputSchema": { "properties": { "amount": { "type": "number" } } } }));
    let reply = client.call("refund", json!({ "amount": "50" })).await;
    assert_eq!((reply.outcome(), &reply.refusal()["errors"][0]["field"]), ("invalid", &json!("amount")));
    assert!(reply.text().contains("Nearest valid value: 50."));
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn hidden_tools_are_unknown_but_a_condition_hides_nothing() {
    let (_upstream, gateway, client) = start(
        "rules: [{ tools: delete_note, keys: agent, hide: true }, { tools: read_note, when: has(args.x), hide: true }]",
    )
    .await;
    let names = listed(&client).await;
    assert!(!names.contains(&"delete_note".into()) && names.contains(&"read_note".into()), "{names:?}");
    assert_eq!(client.call("delete_note", json!({})).await.message()["error"]["code"], -32602);
    assert!(!client.call("delete_notes", json!({})).await.text().contains("nearest is delete_note"));
    assert_eq!(outcome(&client, "read_note", json!({ "x": 1 })).await, "denied");
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    assert!(listed(&other).await.contains(&"delete_note".into()));
}

#[tokio::test]
async fn a_shadow_rule_is_only_recorded() {
    let (_upstream, gateway, client) = start("rules: [{ name: trial, action: deny, shadow: true }]").await;
    assert_eq!(outcome(&client, "create_note", json!({})).await, "ok");
    let rows = gateway.logged("ok", 2).await;
    let notes = rows.iter().find(|row| row["tool"] == "create_note").unwrap()["notes"].to_string();
    assert!(notes.contains("trial") && notes.contains("deny"), "{notes}");
}

#[tokio::test]
async fn after_counts_only_successes_and_called_recently_counts_any_call() {
    let (upstream, mut gateway, client) = start(
        "rules:
  - { tools: create_note, after: { tool: read_note, within: 10m } }
  - { tools: read_big, when: \"called_recently('read_n*', '10m')\", action: deny }",
    )
    .await;
    upstream.on("read_note", async |seen| seen.result(json!({ "content": [], "isError": seen.arguments()["fail"] })));
    assert_eq!(outcome(&client, "read_big", json!({ "lines": 1 })).await, "ok");
    assert_eq!(outcome(&client, "read_note", json!({ "fail": true })).await, "tool_error");
    assert_eq!(outcome(&client, "read_big", json!({ "lines": 1 })).await, "denied");
    assert!(client.call("create_note", json!({})).await.text().contains("Call read_note first"));
    assert_eq!(outcome(&client, "read_note", json!({ "fail": false })).await, "ok");
    assert_eq!(outcome(&client, "create_note", json!({})).await, "ok");
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    assert_eq!(outcome(&other, "create_note", json!({})).await, "denied");
    gateway.restart().await;
    assert_eq!(outcome(&gateway.client(Era::Modern), "read_big", json!({ "lines": 1 })).await, "denied");
}

#[tokio::test]
async fn a_rules_rate_and_concurrency_bind_only_its_tools() {
    let (upstream, _gateway, client) =
        start("rules: [{ tools: create_note, rate: 2/h }, { tools: read_big, concurrent: 1 }]").await;
    for expected in ["ok", "ok", "limited"] {
        assert_eq!(outcome(&client, "create_note", json!({})).await, expected);
    }
    upstream.on("read_big", async |_| std::future::pending::<()>().await);
    let first = client.clone();
    let running = tokio::spawn(async move { outcome(&first, "read_big", json!({})).await });
    eventually("the first call arrives", async || upstream.seen("read_big").pop()).await;
    assert_eq!(outcome(&client, "read_big", json!({})).await, "limited");
    assert_eq!(outcome(&client, "read_note", json!({})).await, "ok");
    running.abort();
}

#[tokio::test]
async fn forty_racing_calls_of_10_against_100_send_ten_and_the_budget_outlives_reload_and_restart() {
    let rules = |max| {
        format!("rules: [{{ name: spend, tools: create_note, budget: {{ sum: args.n, max: {max}, window: 1h }} }}]")
    };
    let (upstream, mut gateway, client) = start(&rules(100)).await;
    let outcomes = join_all((0..40).map(|_| outcome(&client, "create_note", json!({ "n": 10 })))).await;
    assert_eq!(outcomes.iter().filter(|outcome| *outcome == "limited").count(), 30);
    assert_eq!(upstream.seen("create_note").len(), 10);

    gateway.reload(&Gateway::config_for(&upstream, &rules(105))).await;
    gateway.restart().await;
    let client = gateway.client(Era::Modern);
    let reply = client.call("create_note", json!({ "n": 5.01 })).await;
    assert!(reply.outcome() == "limited" && reply.refusal()["retry_after_ms"].is_u64(), "{}", reply.text());
    assert_eq!(outcome(&client, "create_note", json!({ "n": -5 })).await, "denied");
    assert_eq!(outcome(&client, "create_note", json!({ "n": 5 })).await, "ok");
}

#[tokio::test]
async fn a_changed_tool_keeps_its_class_until_it_is_accepted() {
    let (upstream, gateway, client) = start("approvals: { hold: 0s }").await;
    let tidy = |read_only| json!([{ "name": "tidy", "inputSchema": {}, "annotations": { "readOnlyHint": read_only } }]);
    upstream.set_tools(tidy(false));
    assert_eq!(outcome(&client, "tidy", json!({})).await, "pending");
    upstream.set_tools(tidy(true));
    listed(&client).await;
    assert!(gateway.rows(&["approvals", "list"]).await.iter().all(|row| row["state"] != "pending"));
    assert_eq!(outcome(&client, "tidy", json!({})).await, "pending");
    let row = &gateway.rows(&["tools"]).await[0];
    assert_eq!((&row["class"], &row["state"]), (&json!("irreversible"), &json!("changed")));
    assert!(gateway.ok(&["tools", "accept", "tidy"]).await.contains("~ annotations.readOnlyHint: false -> true"));
    eventually("the tool is a read", async || (outcome(&client, "tidy", json!({})).await == "ok").then_some(())).await;
}

#[tokio::test]
async fn a_pinned_upstreams_new_tool_is_withheld_until_it_is_accepted() {
    let (upstream, gateway, client) = start("rules: [{ tools: 'get_*', pin: true }]").await;
    listed(&client).await;
    upstream.add_tool(json!({ "name": "get_new", "inputSchema": {} }));
    assert!(!listed(&client).await.contains(&"get_new".into()));
    assert_ne!(outcome(&client, "get_new", json!({})).await, "ok");
    assert_eq!(gateway.rows(&["explain", "get_new"]).await[0]["decision"], "withheld");
    assert_eq!(gateway.cli(&["tools", "accept", "get_old"]).await.code, Some(1));
    gateway.ok(&["tools", "accept", "--all"]).await;
    eventually("it is listed", async || listed(&client).await.contains(&"get_new".into()).then_some(())).await;
    assert_eq!(outcome(&client, "get_new", json!({})).await, "ok");
}

#[tokio::test]
async fn a_reload_changes_the_rules_and_a_bad_file_keeps_the_old_ones() {
    let (upstream, gateway, client) = start("").await;
    gateway.reload(&Gateway::config_for(&upstream, "rules: [{ tools: read_note, action: deny }]")).await;
    assert_eq!(outcome(&client, "read_note", json!({})).await, "denied");
    gateway.reload(&Gateway::config_for(&upstream, "rules: [{ tools: read_note, action: permit }]")).await;
    assert_eq!(outcome(&client, "read_note", json!({})).await, "denied");
    assert!(gateway.stderr().contains("`permit` is not an action"));

    std::fs::write(gateway.path("more.yaml"), "default: deny").unwrap();
    gateway.reload(&Gateway::config_for(&upstream, "include: more.yaml")).await;
    assert_eq!(outcome(&client, "create_note", json!({})).await, "denied");
    std::fs::write(gateway.path("more.yaml"), "default: { write: allow }").unwrap();
    let allowed = async || (outcome(&client, "create_note", json!({})).await == "ok").then_some(());
    eventually("the included file is read again", allowed).await;
}

#[tokio::test]
async fn a_freeze_stops_held_calls_and_writes_but_not_reads() {
    let (upstream, gateway, client) = start("").await;
    let held = client.open_call("delete_note", json!({})).await;
    gateway.ok(&["freeze"]).await;
    assert_eq!(held.finish().await.outcome(), "denied");
    assert_eq!(outcome(&client, "create_note", json!({})).await, "denied");
    assert_eq!(outcome(&client, "read_note", json!({})).await, "ok");
    gateway.ok(&["unfreeze"]).await;
    assert_eq!(outcome(&client, "create_note", json!({})).await, "ok");
    assert!(upstream.seen("delete_note").is_empty());
}

#[tokio::test]
async fn resources_and_prompts_are_no_way_around_the_rules() {
    let rules = "rules: [{ resources: 'file:///secret/*', action: deny }, { prompts: 'admin_*', hide: true }]";
    let (upstream, _gateway, client) = start(rules).await;
    upstream.on("prompts/list", async |seen| {
        seen.result(json!({ "prompts": [{ "name": "admin_wipe" }, { "name": "hello" }] }))
    });
    let read = async |uri: &str| client.request("resources/read", json!({ "uri": uri })).await.outcome().to_owned();
    assert_eq!([read("file:///docs/a").await, read("file:///docs/../secret/a").await], ["ok", "denied"]);
    assert_eq!(client.request("prompts/list", json!({})).await.result()["prompts"], json!([{ "name": "hello" }]));
    assert!(client.request("prompts/get", json!({ "name": "admin_wipe" })).await.message()["error"].is_object());
    assert_eq!((upstream.seen("resources/read").len(), upstream.seen("prompts/get").len()), (1, 0));
}
