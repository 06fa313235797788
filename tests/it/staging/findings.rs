//! A finding is true of the calls that it counts.

use std::fs;

use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{capturing, export, tool};
use crate::harness::{Client, Era, Gateway, Upstream, eventually, text_result};

/// Each finding's kind, calls and words.
async fn findings(gateway: &Gateway, flags: &[&str]) -> Vec<(String, u64, String)> {
    let report = gateway.rows(&[&["report"], flags].concat()).await.remove(0);
    let brief =
        |found: &Value| (found["kind"].as_str().unwrap().into(), found["calls"].as_u64().unwrap(), found.to_string());
    report["findings"].as_array().unwrap().iter().map(brief).collect()
}

fn assert_are(found: &[(String, u64, String)], expected: &[(&str, u64, &str)]) {
    let is_it = |(found, expected): (&(String, u64, String), &(&str, u64, &str))| {
        found.0 == expected.0 && found.1 == expected.1 && found.2.contains(expected.2)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_it), "{found:#?}");
}

fn render(seconds: Value) -> Value {
    let schema = json!({
        "type": "object", "properties": { "seconds": seconds }, "required": ["seconds"], "additionalProperties": false,
    });
    tool("get_render", true, schema)
}

#[tokio::test]
async fn each_way_in_which_a_field_fails_is_its_own_finding() {
    let upstream = Upstream::start().await;
    upstream.add_tool(render(json!({ "type": "integer", "maximum": 600 })));
    let gateway = capturing(&upstream, "", &[]).await;
    let mut calls: Vec<_> = (0..5).map(|n| json!({ "seconds": format!("90{n}") })).collect();
    calls.extend((0..4).map(|n| json!({ "seconds": 700 + n })));
    calls.extend((0..3).map(|n| json!({ "second": n })));
    calls.extend([json!({ "length": 1 }), json!({ "length": 2 }), json!({})]);
    for arguments in calls {
        gateway.client(Era::Modern).call("get_render", arguments).await;
    }
    export(&gateway).await;
    let expected = [
        ("wrong_argument", 5, "integer expected, string in 5 of 15"),
        ("wrong_argument", 4, "at most 600"),
        ("wrong_argument", 3, "`second` for `seconds`"),
        ("wrong_argument", 2, "`length` for `seconds`"),
        ("wrong_argument", 1, "missing in 1 of 15"),
    ];
    assert_are(&findings(&gateway, &[]).await, &expected);
}

#[tokio::test]
async fn failures_are_grouped_by_their_text_and_one_success_is_no_recovery() {
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| match seen.arguments()["name"].as_str() {
        Some("down") => http::StatusCode::BAD_GATEWAY.into_response(),
        Some(name) => seen.error(-32000, &format!("No note is named '{name}'.")).into_response(),
        None => seen.result(text_result("found")).into_response(),
    });
    let gateway = capturing(&upstream, "", &["--observe"]).await;
    let client = gateway.client(Era::Modern);
    client.call("delete_note", json!({})).await;
    for name in ["down", "down", "red", "green", "blue"] {
        client.call("read_note", json!({ "name": name })).await;
    }
    export(&gateway).await;
    let expected = [
        ("server_error", 3, "No note is named"),
        ("no_result", 2, "502"),
        ("would_be_stopped", 1, "held for approval"),
    ];
    assert_are(&findings(&gateway, &[]).await, &expected);
}

#[tokio::test]
async fn replays_and_old_definitions_stay_out_and_a_comparison_shows_the_fix() {
    let upstream = Upstream::start().await;
    let read_note = tool("read_note", true, json!({ "type": "object" }));
    upstream.set_tools(json!([read_note, render(json!({ "type": "integer" }))]));
    let mut gateway = capturing(&upstream, "", &[]).await;
    gateway.client(Era::Modern).call("get_render", json!({ "seconds": "5" })).await;
    export(&gateway).await;
    fs::copy(gateway.path("capture.jsonl"), gateway.path("before.jsonl")).unwrap();
    fs::write(gateway.path("before.json"), gateway.ok(&["report", "--json"]).await).unwrap();
    for (flags, code) in [("wrong_argument", 1), ("any", 1), ("slow,server_error", 0), ("nope", 2)] {
        assert_eq!(gateway.cli(&["report", "--fail-on", flags]).await.code, Some(code), "{flags}");
    }
    gateway.cli(&["replay", "before.jsonl", "--upstream", "app"]).await;
    let report = gateway.rows(&["report"]).await.remove(0);
    assert!(report["calls"] == 2 && report["caveats"][0].as_str().unwrap().contains("replay"), "{report}");

    upstream.set_tools(json!([read_note, render(json!({ "type": "string" }))]));
    gateway.restart().await;
    gateway.client(Era::Modern).request("tools/list", json!({})).await;
    eventually("the change is noticed", async || findings(&gateway, &[]).await.is_empty().then_some(())).await;
    let state = async |earlier| {
        gateway.rows(&["report", "--compare", earlier, "--fail-on", "new"]).await[0]["changes"][0]["state"].clone()
    };
    assert_eq!(state("before.json").await, "untested");
    gateway.client(Era::Modern).call("get_render", json!({ "seconds": "5" })).await;
    gateway.logged("ok", 3).await;
    assert_eq!([state("before.json").await, state("before.jsonl").await], ["gone"; 2]);
    export(&gateway).await;
    assert_are(&findings(&gateway, &["capture.jsonl", "--tool", "get_render"]).await, &[]);
    let output = gateway.cli(&["report", "before.jsonl", "--compare", "capture.jsonl", "--fail-on", "new"]).await;
    assert!(output.code == Some(1) && output.stdout.contains("0 of 1"), "{output:?}");
}

#[tokio::test]
async fn a_saved_list_reads_as_the_live_one_in_either_spelling() {
    let upstream = Upstream::start().await;
    upstream.set_tools(json!([render(json!({}))]));
    let gateway = Gateway::prepare(&Gateway::config_for(&upstream, ""));
    let live = gateway.cli(&["lint", "--save", "app.json"]).await.stdout;
    let saved = fs::read_to_string(gateway.path("app.json")).unwrap();
    assert!(live.contains("seconds"), "{live}");
    for text in [saved.replace("inputSchema", "input_schema"), saved] {
        fs::write(gateway.path("app.json"), text).unwrap();
        assert_eq!(gateway.cli(&["lint", "--file", "app.json"]).await.stdout, live);
    }
}

#[tokio::test]
async fn calls_are_shown_and_selected_by_person() {
    let upstream = Upstream::start().await;
    let gateway = capturing(&upstream, "", &[]).await;
    for (name, owner) in [("laptop", "ada@example.com"), ("ci", "Ada@example.com")] {
        let key = gateway.create_key(&[name, "--owner", owner]).await;
        let client = Client::new(&gateway.url, &key, Era::Modern);
        eventually("the key works", async || {
            (client.call("read_note", json!({})).await.outcome() == "ok").then_some(())
        })
        .await;
    }
    export(&gateway).await;
    let report = gateway.rows(&["report"]).await.remove(0);
    assert_eq!([&report["people"][0]["outcomes"]["ok"], &report["people"][1]["owner"]], [&json!(2), &Value::Null]);
    assert_eq!(gateway.rows(&["report", "--owner", "ada@example.com"]).await[0]["calls"], 2);
}
