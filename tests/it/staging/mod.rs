//! From captured calls to findings, regression tests and mocks.

mod findings;
mod mock;
mod replay;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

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
