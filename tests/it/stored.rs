//! What a release wrote opens whole in every later one. Each folder in `tests/stored` was written by the first
//! release of its format version, and is never regenerated.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::*;
use crate::state::stores::Database;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() { copy(&entry.path(), &to) } else { _ = fs::copy(entry.path(), to).unwrap() }
    }
}

fn sample(name: &str) -> Gateway {
    let mut gateway = Gateway::prepare("");
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name), gateway.folder.path());
    gateway.env.push(("PATH".into(), Path::new(BINARY).parent().unwrap().to_str().unwrap().into()));
    gateway.key = fs::read_to_string(gateway.path("key.txt")).unwrap().trim().to_owned();
    gateway
}

#[tokio::test]
async fn version_1_opens_whole() {
    let mut gateway = sample("v1");
    let keys = gateway.rows(&["keys", "list"]).await;
    assert_eq!((&keys[0]["name"], keys[0]["revoked"].is_string()), (&json!("retired"), true));
    assert_eq!((&keys[1]["groups"], &keys[1]["requests"]), (&json!(["editors"]), &json!(6)));
    let outcomes: Vec<_> = gateway.rows(&["log"]).await.iter().map(|row| row["outcome"].clone()).collect();
    assert_eq!(outcomes, ["ok", "ok", "ok", "invalid", "limited", "pending", "ok", "ok"]);
    let whose = |row: &serde_json::Value| json!([row["owner"], row["groups"], row["plan"], row["approved_by"]]);
    assert!(gateway.rows(&["log"]).await.iter().all(|row| whose(row) == json!([null, [], null, []])));
    gateway.ok(&["log", "verify", "--head", "c26c1dda22e8:18:a573701fceb6248ccab7dce629eb8f15"]).await;
    assert!(gateway.ok(&["log", "export"]).await.contains("Rendered 70 seconds"));
    assert!(gateway.cli(&["report", "capture.jsonl"]).await.stdout.contains("integer expected, string in 1 of 3"));

    gateway.serve(&[]).await;
    let reply = gateway.client(Era::Modern).call("create_render", json!({ "video_id": "vid_2", "seconds": 31 })).await;
    assert!(reply.text().contains("30 of 100"), "{}", reply.text());
    gateway.logged("limited", 2).await;
    gateway.ok(&["log", "verify"]).await;
}

/// `dump.sql` is `pg_dump --inserts` of the database. The replica's own folder is gone, as after a redeployment.
#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn version_1_opens_whole_on_postgresql() {
    let database = Database::create().await;
    database.run_inside(include_str!("../stored/v1-postgres/dump.sql")).await;
    let mut gateway = sample("v1-postgres");
    gateway.env.push(("DATABASE_URL".into(), database.url.to_string()));

    let keys = gateway.rows(&["keys", "list"]).await;
    assert_eq!((&keys[0]["name"], keys[0]["revoked"].is_string()), (&json!("retired"), true));
    let bot = keys.iter().find(|key| key["name"] == "studio-bot").unwrap();
    assert_eq!((&bot["groups"], &bot["owner"]), (&json!(["editors"]), &json!("dana")));
    assert!(gateway.ok(&["freeze", "--list"]).await.contains("stopped"));
    let rows = gateway.rows(&["log"]).await;
    let outcomes: Vec<_> = rows.iter().map(|row| row["outcome"].clone()).collect();
    assert_eq!(outcomes, ["ok", "ok", "ok", "invalid", "limited", "pending", "ok", "ok"]);
    assert!(rows.iter().all(|row| row["owner"].is_null()));
    assert_eq!(gateway.rows(&["log", "--tool", "publish_video", "--key", "studio-bot"]).await.len(), 2);

    gateway.serve(&[]).await;
    let reply = gateway.client(Era::Modern).call("create_render", json!({ "video_id": "vid_2", "seconds": 31 })).await;
    assert!(reply.text().contains("30 of 100"), "{}", reply.text());
    gateway.logged("limited", 2).await;
    gateway.ok(&["log", "verify"]).await;
    gateway.kill().await;
    database.remove().await;
}
