//! One bad upstream hurts only itself.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;
use tokio::sync::watch;

use super::{ERAS, Pair, declare, each, read_tool, stand, tools};
use crate::harness::{Era, Gateway, Upstream, eventually};

/// Makes the upstream's handshake and list hang until the sender says `true`.
fn hang(upstream: &Upstream) -> Arc<watch::Sender<bool>> {
    let released = Arc::new(watch::Sender::new(false));
    let result = json!({
        "protocolVersion": "2025-11-25",
        "supportedVersions": ["2026-07-28"],
        "capabilities": { "tools": {} },
        "instructions": "Be patient.",
        "tools": [read_tool("late")],
    });
    for method in ["initialize", "server/discover", "tools/list"] {
        let (released, result) = (released.clone(), result.clone());
        upstream.on(method, move |seen| {
            let (mut released, result) = (released.subscribe(), result.clone());
            async move {
                released.wait_for(|released| *released).await.map(drop).unwrap();
                seen.result(result)
            }
        });
    }
    released
}

#[tokio::test]
async fn a_hung_upstream_holds_up_nobody_and_is_announced_when_it_answers() {
    let each_era = ERAS.map(async |era| {
        let pair = Pair::start("").await;
        let released = hang(&pair.b);
        let (early, late) = (pair.client(era).await, pair.gateway.create_key(&["late"]).await);
        let late = crate::harness::Client::new(&pair.gateway.url, &late, era).initialized().await;
        assert_eq!(early.call("a__read_note", json!({})).await.outcome(), "ok");
        let mut standing = stand(&early).await;
        for client in [&early, &late] {
            assert!(tools(client).await.iter().all(|name| name.starts_with("a__")));
        }
        released.send_replace(true);
        assert_eq!(standing.next().await.unwrap()["method"], "notifications/tools/list_changed");
        assert!(tools(&early).await.contains(&"b__late".into()));
        // This one had no stream open when the list came.
        assert_eq!(stand(&late).await.next().await.unwrap()["method"], "notifications/tools/list_changed");
    });
    futures_util::future::join_all(each_era).await;
}

#[tokio::test]
async fn instructions_that_come_too_late_for_the_handshake_can_be_read() {
    let pair = Pair::start("").await;
    let released = hang(&pair.b);
    let client = pair.gateway.client(Era::Modern);
    let greeting = client.request("server/discover", json!({})).await;
    assert!(greeting.result()["instructions"].as_str().unwrap().contains("tidegate:b"), "{greeting:?}");
    released.send_replace(true);
    let read = client.request("resources/read", json!({ "uri": "tidegate:b" })).await;
    assert_eq!(each(&read, "contents", "text"), ["Be patient."]);
}

#[tokio::test]
async fn a_failing_upstream_shows_its_last_error_and_comes_back_by_itself() {
    let pair = Pair::start("").await;
    pair.b.on("initialize", async |_| (StatusCode::SERVICE_UNAVAILABLE, "under repair"));
    let client = pair.client(Era::Legacy).await;
    assert_eq!(tools(&client).await.len(), 4);
    let refused = client.call("b__create_note", json!({})).await;
    assert!(
        refused.text().contains("did not take b__create_note") && refused.text().contains("under repair"),
        "{refused:?}"
    );
    assert_eq!(refused.refusal()["may_have_run"], false);
    let metrics = pair.gateway.admin_text("/metrics").await;
    assert!(
        metrics.contains("tidegate_upstream_up{upstream=\"a\"} 1")
            && metrics.contains("tidegate_upstream_up{upstream=\"b\"} 0")
    );
    assert!(metrics.lines().any(|line| line.starts_with("tidegate_upstream_last_error_seconds{upstream=\"b\"}")));

    assert!(!metrics.contains("under repair"), "anyone can read the metrics");

    let mut standing = stand(&client).await;
    declare(&pair.b, json!({ "tools": {} }), "");
    assert_eq!(standing.next().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(tools(&client).await.len(), 8);
    assert!(pair.gateway.admin_text("/metrics").await.contains("tidegate_upstream_up{upstream=\"b\"} 1"));
}

#[tokio::test]
async fn an_upstream_that_goes_down_keeps_its_tools_in_the_list() {
    let pair = Pair::start("").await;
    super::answer(&pair.b, "tools/list", json!({ "tools": [read_tool("look")], "ttlMs": 0 }));
    let client = pair.client(Era::Modern).await;
    let before = tools(&client).await;
    pair.b.on("tools/list", async |_| StatusCode::BAD_GATEWAY);
    eventually("the upstream is seen to be down", async || {
        assert_eq!(tools(&client).await, before);
        pair.gateway.admin_text("/metrics").await.contains("tidegate_upstream_up{upstream=\"b\"} 0").then_some(())
    })
    .await;
}

#[tokio::test]
async fn nothing_is_probed_so_an_upstream_that_nobody_uses_is_not_down() {
    let (a, b) = (Upstream::start().await, Upstream::start().await);
    let gateway = Gateway::with_config(&super::config_for(&a, &b, "")).await;
    assert_eq!(gateway.client(Era::Modern).call("a__read_note", json!({})).await.outcome(), "ok");
    assert!(!gateway.admin_text("/metrics").await.contains("upstream=\"b\""));
    assert!(b.seen("POST").is_empty());
}
