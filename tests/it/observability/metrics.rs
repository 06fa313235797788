use std::time::Duration;

use regex::Regex;
use serde_json::json;

use super::{metric, reaches};
use crate::harness::{Client, Era, Gateway, Upstream, text_result};

const BUDGET: &str = "rules: [{ name: notes, tools: [create_note], budget: { max: 4, window: 1h } }]";

#[tokio::test]
async fn calls_cuts_holds_budgets_and_reloads_are_counted() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, BUDGET).await;
    let client = gateway.client(Era::Modern);
    for tool in ["read_note", "read_note", "read_big", "create_note"] {
        assert_eq!(client.call(tool, json!({})).await.outcome(), "ok");
    }
    reaches(&gateway, "calls_total", &[r#"upstream="app""#, r#"tool="read_note""#, r#"outcome="ok""#], 2.0).await;
    reaches(&gateway, "results_cut_total", &[], 1.0).await;
    reaches(&gateway, "budget_used_ratio", &[r#"rule="notes""#], 0.25).await;

    let held = client.open_call("delete_note", json!({})).await;
    reaches(&gateway, "calls_held", &[], 1.0).await;
    reaches(&gateway, "approvals_pending", &[], 1.0).await;
    gateway.ok(&["approvals", "deny", &gateway.pending().await]).await;
    assert_eq!(held.finish().await.outcome(), "declined");
    reaches(&gateway, "calls_total", &[r#"outcome="declined""#], 1.0).await;
    reaches(&gateway, "calls_held", &[], 0.0).await;
    reaches(&gateway, "approvals_pending", &[], 0.0).await;

    // `increase` can't see a counter whose first sample is already 1.
    assert_eq!(metric(&gateway, "config_reloads_total", &["failed"]).await, Some(0.0));
    gateway.reload("upstreams: 7").await;
    reaches(&gateway, "config_reloads_total", &["failed"], 1.0).await;
    for (name, value) in
        [("journal_writable", 1.0), ("store_up", 1.0), ("limits_degraded", 0.0), ("journal_lag_seconds", 0.0)]
    {
        reaches(&gateway, name, &[], value).await;
    }
}

#[tokio::test]
async fn overhead_leaves_out_the_upstream_and_the_hold() {
    const WAIT: Duration = Duration::from_millis(500);
    let upstream = Upstream::start().await;
    upstream.on("delete_note", async |seen| {
        tokio::time::sleep(WAIT).await;
        seen.result(text_result("done"))
    });
    let gateway = Gateway::start(&upstream, "").await;
    let start = std::time::Instant::now();
    let held = gateway.client(Era::Modern).open_call("delete_note", json!({})).await;
    tokio::time::sleep(WAIT).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    assert_eq!(held.finish().await.text(), "done");
    gateway.logged("ok", 1).await;
    assert!(metric(&gateway, "upstream_seconds_sum", &[]).await.unwrap() >= WAIT.as_secs_f64());
    assert!(metric(&gateway, "overhead_seconds_sum", &[]).await.unwrap() <= (start.elapsed() - 2 * WAIT).as_secs_f64());
}

#[tokio::test]
async fn a_caller_can_not_invent_a_label() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "rules: [{ name: all, action: allow }]").await;
    let astray = Client::new(&format!("{}/invented", gateway.url), &gateway.key, Era::Modern);
    for client in [gateway.client(Era::Modern), Client::new(&gateway.url, "invented", Era::Legacy), astray] {
        client.call("invented", json!({})).await;
        client.request("invented/method", json!({})).await;
        client.request("prompts/get", json!({ "name": "invented" })).await;
    }
    assert!(metric(&gateway, "calls_total", &[]).await.unwrap() >= 9.0);
    assert!(!gateway.admin_text("/metrics").await.contains("invented"));
}

#[tokio::test]
async fn the_dashboard_the_alerts_and_the_manual_name_only_real_metrics() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, BUDGET).await;
    upstream.on("read_note", async |_| http::StatusCode::BAD_GATEWAY);
    for tool in ["read_note", "read_big", "create_note"] {
        gateway.client(Era::Modern).call(tool, json!({})).await;
    }
    reaches(&gateway, "budget_used_ratio", &[], 0.25).await;
    let names = |text: &str| -> Vec<String> {
        Regex::new(r"tidegate_[a-z_]+").unwrap().find_iter(text).map(|name| name.as_str().to_owned()).collect()
    };
    let page = gateway.admin_text("/metrics").await;
    let manual = include_str!("../../../docs/reference/operations.md");
    let dashboard = include_str!("../../../deploy/monitoring/dashboard.json");
    for text in [dashboard, include_str!("../../../deploy/monitoring/alerts.yaml"), manual] {
        let (real, named) = (names(&page), names(text));
        assert!(named.len() >= 10);
        assert_eq!(named.iter().find(|name| !real.contains(name)), None);
    }
    for family in page.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names) {
        assert!(manual.contains(&family), "docs/reference/operations.md lacks {family}");
    }
}
