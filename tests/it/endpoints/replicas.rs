//! A legacy session whose requests reach different replicas.

use serde_json::json;

use super::{Feeds, config_for, stand};
use crate::harness::{Era, Gateway, Upstream, text_result};
use crate::state::stores::Database;

#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn replicas_share_one_upstream_session_with_its_answers_cancellations_and_standing_stream() {
    let (database, a, b) = (Database::create().await, Upstream::start().await, Upstream::start().await.sessions());
    let yaml = config_for(&a, &b, &format!("store: {}\nrate_limits: per_replica", database.url));
    let (first, mut second) = (Gateway::with_config(&yaml).await, Gateway::prepare(&yaml));
    second.serve(&[]).await;
    let here = first.client(Era::Legacy).initialized().await;
    let mut there = here.clone();
    there.url.clone_from(&second.url);
    let (calls, streams) = (Feeds::on(&b, &["read_big"]), Feeds::on(&b, &["GET"]));
    let mut standing = stand(&there).await;

    let mut call = here.open_call("b__read_big", json!({})).await;
    let feed = calls.take().await;
    feed.say(json!({ "id": 0, "method": "ping" }));
    let answer = json!({ "jsonrpc": "2.0", "id": call.next().await.unwrap()["id"], "result": {} });
    let params = json!({ "requestId": feed.seen.json["id"] });
    for message in [answer, json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })] {
        assert_eq!(there.send(&message).await.finish().await.status, 202);
    }
    feed.respond(text_result("done"));
    assert_eq!(there.call("b__create_note", json!({})).await.outcome(), "ok");
    let stream = streams.take().await;
    stream.say(json!({ "method": "notifications/message" }));
    assert_eq!(standing.next().await.unwrap()["method"], "notifications/message");

    let answered = b.seen("POST").into_iter().find(|seen| seen.json["id"] == 0).unwrap();
    for seen in [&answered, &b.seen("notifications/cancelled")[0], &b.seen("create_note")[0], &stream.seen] {
        assert_eq!(seen.headers["mcp-session-id"], feed.seen.headers["mcp-session-id"]);
    }
    drop((first, second));
    database.remove().await;
}
