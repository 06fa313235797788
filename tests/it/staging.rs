//! From captured calls to findings, regression tests and mocks.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Client, Era, Gateway, Upstream, eventually, text_result};

fn tool(name: &str, read_only: bool, schema: Value) -> Value {
    let annotations = json!({ "readOnlyHint": read_only, "destructiveHint": false });
    json!({ "name": name, "description": "A fixture.", "inputSchema": schema, "annotations": annotations })
}

async fn capturing(upstream: &Upstream, yaml: &str, flags: &[&str]) -> Gateway {
    let mut gateway = Gateway::prepare(&Gateway::config_for(upstream, yaml));
    gateway.key = gateway.create_key(&["agent"]).await;
    gateway.serve(&[&["--capture"], flags].concat()).await;
    gateway
}

/// Makes one last call, and once it has been written exports everything as `capture.jsonl`.
async fn export(gateway: &Gateway) {
    gateway.client(Era::Modern).call("read_note", json!({ "last": true })).await;
    eventually("the last call is captured", async || {
        gateway.ok(&["log", "export", "-o", "capture.jsonl"]).await;
        let file = fs::read_to_string(gateway.path("capture.jsonl")).unwrap();
        let whole = |line: Value| {
            line["call"]["arguments"]["last"] == true && line["call"]["outcome"] == "ok" && line["response"].is_object()
        };
        file.lines().any(|line| whole(serde_json::from_str(line).unwrap())).then_some(())
    })
    .await;
}

#[tokio::test]
async fn each_planted_problem_is_found() {
    let upstream = Upstream::start().await;
    let properties = json!({ "amount": { "type": "number" }, "speed": { "enum": ["standard", "instant"] } });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["amount"], "additionalProperties": false });
    upstream.add_tool(tool("create_refund", false, schema));
    for name in ["get_order", "get_status", "get_render", "get_unused", "list_all"] {
        upstream.add_tool(tool(name, true, json!({ "type": "object" })));
    }
    upstream.on("get_order", async |seen| match seen.arguments()["id"].as_str() {
        Some("o-1") => seen.result(text_result("found")),
        Some("1") => {
            seen.result(json!({ "isError": true, "content": [{ "type": "text", "text": "Ids start with o-" }] }))
        }
        _ => seen.error(-32000, "Something went wrong"),
    });
    upstream.on("get_render", async |seen| {
        tokio::time::sleep(Duration::from_millis(2100)).await;
        seen.result(text_result("done"))
    });
    upstream.on("list_all", async |seen| seen.result(text_result("x".repeat(20_000))));
    let rules = "approvals: { hold: 100ms }
rules:
  - { name: no-drafts, tools: [create_note], when: 'has(args.draft)', action: deny }
  - { name: careless, tools: [list_all], action: deny, shadow: true }
  - { name: ask, tools: [create_refund], when: 'args.amount > 100', action: approve }";
    let gateway = capturing(&upstream, rules, &[]).await;
    let client = gateway.client(Era::Modern);
    let mut calls = vec![("create_refund", json!({ "amount": 1, "speed": "fast" }))];
    calls.extend((0..7).map(|n| ("create_refund", json!({ "amount": format!("{n}0") }))));
    calls.extend([("create_refund", json!({ "amount": 2, "sped": "instant" })), ("read_notes", json!({}))]);
    calls.extend(["x", "x", "x", "1", "o-1"].map(|id| ("get_order", json!({ "id": id }))));
    calls.extend(vec![("create_note", json!({ "text": "twice" })); 2]);
    calls.extend(vec![("get_status", json!({})); 6]);
    calls.extend(["get_render", "read_big", "list_all", "delete_note"].map(|name| (name, json!({}))));
    calls.push(("create_note", json!({ "draft": true })));
    for (name, arguments) in calls {
        client.call(name, arguments).await;
    }
    for amount in 101..106 {
        let held = client.call("create_refund", json!({ "amount": amount })).await;
        gateway.ok(&["approvals", "approve", held.refusal()["approval_id"].as_str().unwrap()]).await;
        assert_eq!(client.call("create_refund", json!({ "amount": amount })).await.outcome(), "ok");
    }
    export(&gateway).await;

    let report = gateway.rows(&["report", "--slow", "2s"]).await.remove(0);
    let findings = report["findings"].as_array().unwrap();
    let finding = |kind: &str, about: &str| {
        let is_it = |found: &&Value| {
            found["kind"] == kind && ["tool", "subject", "upstream"].iter().any(|field| found[field] == about)
        };
        findings.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} about {about} in {report:#}"))
    };
    for (kind, about, calls, says) in [
        ("wrong_argument", "amount", 7, "number expected, string in 7 of 19 calls"),
        ("wrong_argument", "speed", 1, "fast"),
        ("wrong_argument", "sped", 1, "`sped` for `speed`"),
        ("unknown_tool", "read_notes", 1, "Nearest real tool: `read_note`"),
        ("retried_unchanged", "get_order", 2, "Something went wrong"),
        ("recovered", "get_order", 1, "Ids start with o-"),
        ("duplicate_submit", "create_note", 1, "ran again"),
        ("tight_polling", "get_status", 6, "6 identical calls"),
        ("slow", "get_render", 1, "job id"),
        ("cut_results", "read_big", 1, "cursor"),
        ("large_results", "list_all", 1, "of all result bytes"),
        ("never_called", "app", 0, "`get_unused`"),
        ("rule_fires", "no-drafts", 1, "denied"),
        ("rule_fires", "careless", 1, "in shadow"),
        ("condition_error", "ask", 7, "compared with a number"),
        ("always_approved", "create_refund", 5, "never declined"),
        ("never_answered", "delete_note", 1, "1 of 1"),
    ] {
        let found = finding(kind, about);
        assert!(found["calls"] == calls && found.to_string().contains(says), "{found:#}");
    }
    assert!(findings.is_sorted_by_key(|found| std::cmp::Reverse(found["calls"].as_u64())));
    let example = finding("tight_polling", "get_status")["examples"][0].as_str().unwrap();
    assert_eq!(gateway.rows(&["log", "--id", example]).await[0]["tool"], "get_status");
    assert_eq!(gateway.rows(&["report", "--slow", "2s", "capture.jsonl"]).await[0], report);
    gateway.ok(&["report", "--html", "report.html"]).await;
    let page = fs::read_to_string(gateway.path("report.html")).unwrap();
    assert!(page.contains("<svg") && page.contains(example) && !page.contains("<script"));
    assert!(gateway.ok(&["report"]).await.contains(" 1. `create_refund`, `amount`: number expected"));
}

#[tokio::test]
async fn clean_traffic_gives_no_findings() {
    let upstream = Upstream::start().await;
    let gateway = capturing(&upstream, "rules: [{ name: fine, tools: [delete_note], action: allow }]", &[]).await;
    for era in [Era::Legacy, Era::Modern] {
        let client = gateway.client(era).initialized().await;
        client.request("tools/list", json!({})).await;
        for n in 0..10 {
            for name in ["create_note", "read_note", "read_note", "read_big", "delete_note"] {
                assert_eq!(client.call(name, json!({ "lines": n, "era": format!("{era:?}") })).await.outcome(), "ok");
            }
        }
    }
    export(&gateway).await;
    let report = gateway.rows(&["report"]).await.remove(0);
    assert_eq!((&report["findings"], &report["calls"]), (&json!([]), &json!(101)));
    assert_eq!((&report["tools"][0]["tool"], &report["tools"][0]["outcomes"]["ok"]), (&json!("read_note"), &json!(41)));
}

#[tokio::test]
async fn observe_mode_forwards_and_the_report_says_what_would_have_happened() {
    let upstream = Upstream::start().await;
    let gateway =
        capturing(&upstream, "rules: [{ name: never, tools: [create_note], action: deny }]", &["--observe"]).await;
    assert_eq!(gateway.client(Era::Modern).call("create_note", json!({})).await.outcome(), "ok");
    export(&gateway).await;
    assert!(gateway.ok(&["log"]).await.contains("would-be=denied"));
    assert!(gateway.ok(&["report"]).await.contains("would be denied, but observed (1)"));
}

/// What rmcp's client gets for the tool list and a few calls.
async fn seen_by_sdk<E, A>(transport: impl rmcp::transport::IntoTransport<rmcp::RoleClient, E, A>) -> Vec<Value>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let client = ().serve(transport).await.unwrap();
    let mut seen = vec![json!(client.list_all_tools().await.unwrap())];
    let calls = [
        ("read_note", json!({ "q": "é", "password": "p" })),
        ("get_job", json!({})),
        ("get_job", json!({})),
        ("get_job", json!({ "id": 0 })),
    ];
    for (name, arguments) in calls {
        let call = CallToolRequestParams::new(name).with_arguments(arguments.as_object().unwrap().clone());
        seen.push(client.call_tool(call).await.map_or_else(|error| json!(error.to_string()), |result| json!(result)));
    }
    client.cancel().await.unwrap();
    seen
}

fn over_http(url: &str, key: &str) -> StreamableHttpClientTransport<reqwest::Client> {
    let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(key);
    StreamableHttpClientTransport::with_client(Client::new(url, key, Era::Modern).http, config)
}

#[tokio::test]
async fn a_mock_gives_an_sdk_client_the_results_that_were_captured() {
    let upstream = Upstream::start().await.sse(true);
    upstream.add_tool(tool("get_job", true, json!({ "type": "object" })));
    let polls = std::sync::atomic::AtomicU32::new(0);
    upstream.on("get_job", move |seen| {
        let done = polls.fetch_add(50, std::sync::atomic::Ordering::SeqCst);
        let result = json!({ "content": [{ "type": "text", "text": "job" }], "structuredContent": { "done": done } });
        async move { if seen.arguments()["id"] == 0 { seen.error(-32000, "no such job") } else { seen.result(result) } }
    });
    let gateway = capturing(&upstream, "", &[]).await;
    let mut live = seen_by_sdk(over_http(&gateway.url, &gateway.key)).await;
    live[0].as_array_mut().unwrap().retain(|tool| tool["name"] != "tidegate_read_result");
    export(&gateway).await;
    drop(upstream);

    let stdio = TokioChildProcess::new(gateway.command(&["mock", "capture.jsonl", "--stdio"])).unwrap();
    assert_eq!(seen_by_sdk(stdio).await, live);
    let mut command = gateway.command(&["mock", "capture.jsonl", "--listen", "127.0.0.1:0"]);
    let mut mock = command.stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(mock.stderr.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = line.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    assert_eq!(seen_by_sdk(over_http(url, "none")).await, live);
    for era in [Era::Legacy, Era::Modern] {
        let client = Client::new(url, "none", era).initialized().await;
        assert_eq!(client.call("get_job", json!({})).await.result()["structuredContent"]["done"], 50);
        let unrecorded = client.call("read_notes", json!({ "last": false })).await;
        assert_eq!(unrecorded.outcome(), "tool_error");
        assert!(
            unrecorded.text().ends_with(r#"The nearest recorded call is: read_note {"last":true}"#),
            "{unrecorded:?}"
        );
    }
}

#[tokio::test]
async fn a_mock_knows_a_masked_request_and_sends_no_result_that_a_mask_made_invalid() {
    let upstream = Upstream::start().await;
    let mut get_run = tool("get_run", true, json!({ "type": "object" }));
    get_run["outputSchema"] = json!({ "type": "object", "properties": { "otp": { "type": "integer" } } });
    upstream.add_tool(get_run);
    upstream.on("get_run", async |seen| {
        let structured = if seen.arguments()["by"].is_null() { json!({ "otp": 12 }) } else { json!({ "secret": "s" }) };
        seen.result(json!({ "content": [], "structuredContent": structured }))
    });
    let gateway = capturing(&upstream, r"results: { redact: { patterns: ['EMP-\d+'] } }", &[]).await;
    let arguments = [json!({}), json!({ "by": "EMP-1" })];
    for arguments in &arguments {
        gateway.client(Era::Modern).call("get_run", arguments.clone()).await;
    }
    export(&gateway).await;

    let stdio = TokioChildProcess::new(gateway.command(&["mock", "capture.jsonl", "--stdio"])).unwrap();
    let (client, mut results) = (().serve(stdio).await.unwrap(), Vec::new());
    for arguments in arguments {
        let call = CallToolRequestParams::new("get_run").with_arguments(arguments.as_object().unwrap().clone());
        results.push(json!(client.call_tool(call).await.unwrap()));
    }
    assert!(results[0]["isError"] == true && results[0]["structuredContent"].is_null(), "{results:?}");
    assert_eq!(results[0]["content"][1]["text"], r#"{"otp":"[REDACTED]"}"#);
    assert_eq!(results[1]["structuredContent"], json!({ "secret": "[REDACTED]" }));
}

#[tokio::test]
async fn replay_shows_the_decisions_that_a_policy_would_change() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "rules: [{ name: old, tools: [read_big], action: deny }]").await;
    let client = gateway.client(Era::Modern);
    for amount in [5, 500, 6, 7] {
        client.call("create_note", json!({ "amount": amount })).await;
    }
    client.call("create_note", json!({ "amount": 900, "password": "hunter2" })).await;
    client.call("read_big", json!({})).await;
    gateway.logged("denied", 1).await;
    gateway.ok(&["replay"]).await;

    let rules = "rules:
  - { name: big, tools: [create_note], when: 'args.amount > 100', action: deny }
  - { name: daily, tools: [create_note], budget: { sum: args.amount, max: 12, window: 24h, over: approve } }";
    fs::write(gateway.path("candidate.yaml"), Gateway::config_for(&upstream, rules)).unwrap();
    let output = gateway.cli(&["replay", "-c", "candidate.yaml", "--json"]).await;
    let rows = output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows: Vec<_> = rows
        .map(|row| json!([row["arguments"]["amount"], row["status"], row["was"], row["now"], row["reason"]]))
        .collect();
    let expected = json!([
        [500, "changed", "allow", "deny", "rule big"],
        [7, "changed", "allow", "approve", "rule daily"],
        [900, "skipped", null, null, "its arguments were masked"],
        [null, "changed", "deny", "allow", "the default for its class"],
    ]);
    assert_eq!((output.code, json!(rows)), (Some(1), expected), "{output:?}");
    assert_eq!(upstream.seen("tools/call").len(), 5);
}

#[tokio::test]
async fn replay_to_a_server_sends_only_reads_unless_told_and_diffs_the_results() {
    let (old, new) = (Upstream::start().await, Upstream::start().await.sessions());
    let note = |title: &str, at: u32| text_result(json!({ "title": title, "at": at }).to_string());
    old.on("read_note", move |seen| async move { seen.result(note("a", 1)) });
    new.on("read_note", move |seen| async move {
        seen.result(note(if seen.arguments()["id"] == 2 { "b" } else { "a" }, 2))
    });
    let gateway = capturing(&old, "", &[]).await;
    let (client, long) = (gateway.client(Era::Legacy).initialized().await, "x".repeat(10_000));
    for arguments in [json!({ "id": 1, "long": long }), json!({ "id": 2 }), json!({ "password": "hunter2" })] {
        client.call("read_note", arguments).await;
    }
    client.call("create_note", json!({})).await;
    export(&gateway).await;

    let replay = ["replay", "capture.jsonl", "--upstream", &new.url, "--ignore", "/**/at", "--json"];
    let output = gateway.cli(&replay).await;
    let rows: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let statuses: Vec<_> = rows.iter().map(|row| row["status"].as_str().unwrap()).collect();
    assert_eq!((output.code, statuses), (Some(1), vec!["changed", "skipped", "skipped"]), "{output:?}");
    assert_eq!(
        rows[0]["differences"],
        json!([{ "path": "/content/0/text/title", "recorded": "\"a\"", "now": "\"b\"" }])
    );
    let sent =
        || new.seen("tools/call").iter().map(|seen| seen.json["params"]["name"].to_string()).collect::<BTreeSet<_>>();
    assert_eq!((sent().len(), new.seen("read_note").len()), (1, 3));
    assert_eq!(new.seen("read_note")[0].arguments()["long"], long);
    gateway.ok(&[&replay[..], &["--ignore", "/content/*/text/title", "--send", "create_*"]].concat()).await;
    assert_eq!(sent().len(), 2);
}

#[tokio::test]
async fn replay_to_an_unchanged_server_finds_no_difference_in_masked_or_large_results() {
    const SECRET: &str = "upstream-credential-0123456789";
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| match seen.arguments()["fail"].as_bool() {
        Some(true) => seen.error(-32000, &format!("{SECRET} may not")),
        _ => seen.result(text_result(format!("signed in as {SECRET}"))),
    });
    let gateway = capturing(&upstream, &format!("    headers: {{ Authorization: 'Bearer {SECRET}' }}"), &[]).await;
    gateway.client(Era::Modern).call("read_note", json!({ "fail": true })).await;
    gateway.client(Era::Modern).call("read_big", json!({})).await;
    export(&gateway).await;
    let output = gateway.cli(&["replay", "capture.jsonl", "--upstream", "app"]).await;
    assert!(output.code == Some(0) && output.stderr.contains("3 the same"), "{output:?}");
}

#[tokio::test]
async fn lint_reads_a_live_upstream_or_a_file_and_its_status_follows_what_is_silenced() {
    let upstream = Upstream::start().await;
    let tools = json!([tool("get order", true, json!({ "type": "object" }))]);
    upstream.set_tools(tools.clone());
    let gateway = Gateway::prepare(&Gateway::config_for(&upstream, ""));
    fs::write(gateway.path("tools.json"), json!({ "tools": tools }).to_string()).unwrap();
    for source in [&[][..], &["--file", "tools.json"]] {
        for (allowed, code) in [("name-invalid:put*", 1), ("name-invalid:get*", 0), ("name-invalid", 0), ("nope", 2)] {
            let output =
                gateway.cli(&[&["lint", "--json", "--fail-on", "error", "--allow", allowed], source].concat()).await;
            assert_eq!((output.code, output.stdout.contains("name-invalid")), (Some(code), code == 1), "{output:?}");
        }
    }
}

#[tokio::test]
async fn csv_holds_no_formula_and_a_damaged_capture_file_is_named() {
    let upstream = Upstream::start().await;
    let gateway = capturing(&upstream, "", &[]).await;
    let names = ["=1+1", " +1", "@SUM(A1)", "-2;=3"];
    for name in names {
        gateway.client(Era::Legacy).call(name, json!({ "a": "x,\"y\"\n" })).await;
    }
    export(&gateway).await;
    let sheet = gateway.ok(&["log", "export", "--csv", "--method", "tools/call"]).await;
    let rows: Vec<_> = csv::Reader::from_reader(sheet.as_bytes()).records().map(Result::unwrap).collect();
    for (row, name) in rows.iter().zip(names) {
        assert_eq!((&row[6], &row[8]), (&*format!("'{name}"), r#"{"a":"x,\"y\"\n"}"#));
    }
    assert_eq!(rows.len(), 5);
    let file = fs::read_to_string(gateway.path("capture.jsonl")).unwrap();
    let newer = file.replacen("\"tidegate_capture\":1", "\"tidegate_capture\":2", 1);
    for (text, says) in
        [(newer, "newer tidegate"), (file.replacen("\n", "\n{\n", 1), "line 2"), (sheet, "not a capture file")]
    {
        fs::write(gateway.path("odd.jsonl"), text).unwrap();
        let output = gateway.cli(&["report", "odd.jsonl"]).await;
        assert!(output.code == Some(1) && output.stderr.contains(says), "{output:?}");
    }
}
