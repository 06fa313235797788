//! Three fronts by three upstreams, in each era that the front has. HTTP+SSE has only the legacy one, so a modern
//! client is translated for there.

use serde_json::json;

use super::line::Line;
use super::old::OldServer;
use crate::harness::{BINARY, Era, Gateway, Upstream};

#[derive(Clone, Copy)]
enum Transport {
    Http,
    Sse,
    Stdio,
}

async fn allows_holds_and_cuts(front: Transport, back: Transport, era: Era) {
    let (new, old) = (Upstream::start().await.sessions().sse(true), OldServer::start("").await);
    let notes = [("read_note", json!({})), ("delete_note", json!({ "id": 1 })), ("read_big", json!({}))];
    let (target, [read, irreversible, big]) = match back {
        Transport::Http => (json!({ "url": new.url }), notes),
        Transport::Sse => (json!({ "url": old.url }), notes),
        Transport::Stdio => (
            json!({ "command": [BINARY, "demo", "--stdio"] }),
            [
                ("list_videos", json!({})),
                ("publish_video", json!({ "video_id": "vid_1", "title": "Tides" })),
                ("get_transcript", json!({ "video_id": "vid_1" })),
            ],
        ),
    };
    let config = json!({ "upstreams": { "app": target } }).to_string();
    let gateway =
        if matches!(front, Transport::Stdio) { Gateway::prepare("") } else { Gateway::with_config(&config).await };
    let mut line = match (front, target["url"].as_str()) {
        (Transport::Http, _) => Line::http(&gateway, era).await,
        (Transport::Sse, _) => Line::sse(&gateway, era).await.initialized().await,
        (Transport::Stdio, Some(url)) => Line::run(&gateway, era, &["--upstream", url]).initialized().await,
        (Transport::Stdio, None) => Line::run(&gateway, era, &["--", BINARY, "demo", "--stdio"]).initialized().await,
    };

    assert_eq!(line.call(read.0, read.1).await.outcome(), "ok");

    line.start_call(irreversible.0, irreversible.1).await;
    let approval = gateway.pending().await;
    let deletions = || new.seen("delete_note").len() + old.behind.seen("delete_note").len();
    assert_eq!(deletions(), 0);
    gateway.ok(&["approvals", "approve", &approval]).await;
    assert_eq!(line.reply().await.outcome(), "ok");
    assert_eq!(deletions(), usize::from(!matches!(back, Transport::Stdio)));

    let cut = line.call(big.0, big.1).await;
    let result_id = &cut.result()["_meta"]["dev.tidegate/truncated"]["result_id"];
    assert!(result_id.is_string() && cut.text().len() < 40_000, "{}", cut.text().len());
    assert_eq!(line.call("tidegate_read_result", json!({ "result_id": result_id })).await.outcome(), "ok");

    let logged = crate::harness::eventually("the three calls are logged", async || {
        let rows = gateway.logged("ok", 3).await;
        Some(rows).filter(|rows| {
            [read.0, irreversible.0, big.0].iter().all(|tool| rows.iter().any(|row| row["tool"] == *tool))
        })
    });
    let caller = if matches!(front, Transport::Stdio) { "user:" } else { "agent" };
    assert!(logged.await.iter().all(|row| row["key"].as_str().unwrap().starts_with(caller)));
}

macro_rules! matrix {
    ($($name:ident: $front:ident, $back:ident, $era:ident;)*) => {$(
        #[tokio::test]
        async fn $name() {
            allows_holds_and_cuts(Transport::$front, Transport::$back, Era::$era).await;
        }
    )*};
}

matrix! {
    http_reaches_http_legacy: Http, Http, Legacy;
    http_reaches_http_modern: Http, Http, Modern;
    http_reaches_stdio_legacy: Http, Stdio, Legacy;
    http_reaches_stdio_modern: Http, Stdio, Modern;
    http_reaches_sse_legacy: Http, Sse, Legacy;
    http_reaches_sse_modern: Http, Sse, Modern;
    stdio_reaches_http_legacy: Stdio, Http, Legacy;
    stdio_reaches_http_modern: Stdio, Http, Modern;
    stdio_reaches_stdio_legacy: Stdio, Stdio, Legacy;
    stdio_reaches_stdio_modern: Stdio, Stdio, Modern;
    stdio_reaches_sse_legacy: Stdio, Sse, Legacy;
    stdio_reaches_sse_modern: Stdio, Sse, Modern;
    sse_reaches_http_legacy: Sse, Http, Legacy;
    sse_reaches_stdio_legacy: Sse, Stdio, Legacy;
    sse_reaches_sse_legacy: Sse, Sse, Legacy;
}
