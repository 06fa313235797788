//! The fleet's log in PostgreSQL. These tests do nothing unless `TIDEGATE_TEST_POSTGRES` names a server.

use std::time::Duration;

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tidegate::audit::{Call, Durability, End, Journal, Log, Options, Query};
use tidegate::mcp::Outcome;
use tidegate::redact::Masker;
use tidegate::store::{Location, Store};

use crate::harness::{Era, Gateway, Upstream, eventually};

struct Database {
    url: String,
    name: String,
    server: PgConnection,
}

impl Database {
    async fn create() -> Option<Self> {
        let mut url: url::Url = std::env::var("TIDEGATE_TEST_POSTGRES").ok()?.parse().unwrap();
        let (server, name) = (PgConnection::connect(url.as_str()).await.unwrap(), format!("log_{}", fastrand::u64(..)));
        url.set_path(&name);
        let mut database = Self { url: url.into(), name, server };
        database.run("CREATE DATABASE NAME").await;
        Some(database)
    }

    async fn run(&mut self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql.replace("NAME", &self.name))).execute(&mut self.server).await.unwrap();
    }
}

async fn read(log: &Log, query: &Query) -> Vec<Value> {
    let (log, query, mut entries) = (log.clone(), query.clone(), Vec::new());
    let read =
        move || log.oldest_first(&query, |entry| Ok(json!(entry)).map(|entry| entries.push(entry))).map(|_| entries);
    tokio::task::spawn_blocking(read).await.unwrap().unwrap()
}

#[tokio::test]
async fn the_copy_answers_every_query_as_the_files_do() {
    let Some(database) = Database::create().await else { return };
    let (state, masker) = (tempfile::tempdir().unwrap(), Masker::default());
    let journals =
        [0, 1].map(|_| Journal::open(state.path(), Options { segment: 100_000, ..Options::default() }).unwrap());
    let mut ids = Vec::new();
    for n in 0..3000 {
        let (journal, tool) = (&journals[n % 2], if n % 997 == 0 { "ra\0re\t\\'" } else { "common" });
        let call =
            Call { tool: Some(tool), ..Call::new(journal.next_id(), chrono::Utc::now(), "k", "u", "tools/call") };
        let end = |outcome| End::new(call.id, outcome, Duration::ZERO);
        ids.push(call.id);
        if n % 7 == 0 {
            journal.refuse(&call, &end(Outcome::Denied), &masker).await;
            continue;
        }
        journal.begin(&call, Durability::Written, &masker).await.unwrap();
        for outcome in [Outcome::UpstreamFailed, Outcome::Ok].into_iter().take(n % 3) {
            journal.end(&end(outcome), &masker);
        }
    }
    journals[0].event("ann", "freeze", json!({})).await.unwrap();
    drop(journals);
    let (local, store) = (Log::local(state.path()), Store::open(&Location::Postgres(database.url)).await.unwrap());
    let (one, other) = (Log::new(state.path(), &store), Log::new(state.path(), &store));
    tokio::try_join!(one.ship(), other.ship()).unwrap();
    let fleet = Log::new(&state.path().join("elsewhere"), &store);
    let all = Query::default;
    for query in [
        Query { events: true, ..all() },
        Query { tool: Some("ra\0re\t\\'".into()), key: Some("k".into()), ..all() },
        Query { outcomes: vec![Outcome::Unknown, Outcome::Denied], limit: Some(300), ..all() },
        Query { since: Some(ids[100].time()), until: Some(ids[2000].time()), ..all() },
        Query { id: Some(ids[5]), ..all() },
    ] {
        let expected = read(&local, &query).await;
        assert!(!expected.is_empty() && read(&fleet, &query).await == expected, "{query:?}");
    }
    let expiring = tokio::spawn(one.keep_shipping(Some(Duration::ZERO)));
    eventually("the copy has expired", async || fleet.newest(all()).await.unwrap().is_empty().then_some(())).await;
    expiring.abort();
}

#[tokio::test]
async fn the_log_shows_every_replica_after_an_outage_and_a_kill() {
    let Some(mut database) = Database::create().await else { return };
    let upstream = Upstream::start().await;
    let config = Gateway::config_for(&upstream, &format!("store: {}\nrate_limits: per_replica", database.url));
    let (mut first, mut second) = (Gateway::with_config(&config).await, Gateway::prepare(&config));
    second.key = first.key.clone();
    second.serve(&[]).await;
    let call = async |gateway: &Gateway, n: u32| {
        assert_eq!(gateway.client(Era::Modern).call("read_note", json!({ "n": n })).await.outcome(), "ok");
    };
    let reader = Gateway::prepare(&config);
    let shows = async |count: u32| {
        let numbers = async || -> Vec<_> {
            reader.rows(&["log", "--tool", "read_note"]).await.iter().map(|row| row["arguments"]["n"].clone()).collect()
        };
        eventually("the fleet's log is whole", async || (numbers().await == Vec::from_iter(0..count)).then_some(()))
            .await;
    };
    call(&first, 0).await;
    call(&second, 1).await;
    shows(2).await;
    let followed = reader.path("followed");
    let mut follow = reader.command(&["log", "--follow", "--json"]);
    let _follower = follow.stdout(std::fs::File::create(&followed).unwrap()).spawn().unwrap();
    let has = async |text: &str| std::fs::read_to_string(&followed).unwrap().contains(text).then_some(());
    eventually("the follower has started", async || has(r#"{"n":1}"#).await).await;
    call(&second, 2).await;
    eventually("the follower sees a new call", async || has(r#"{"n":2}"#).await).await;

    database.run("ALTER DATABASE NAME ALLOW_CONNECTIONS false").await;
    database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'NAME'").await;
    call(&second, 3).await;
    call(&first, 4).await;
    first.kill().await;
    let output = first.cli(&["log"]).await;
    assert!(output.stdout.contains(r#"{"n":4}"#) && output.stderr.contains("only this machine"), "{output:?}");
    let lag = async || -> f64 {
        let page = second.admin_text("/metrics").await;
        page.lines().find_map(|line| line.strip_prefix("tidegate_journal_lag_seconds ")).unwrap().parse().unwrap()
    };
    eventually("the lag shows", async || (lag().await > 3.0).then_some(())).await;
    database.run("ALTER DATABASE NAME ALLOW_CONNECTIONS true").await;
    eventually("the lag is gone", async || (lag().await < 2.0).then_some(())).await;
    shows(4).await;
    first.ok(&["log", "verify"]).await;
    shows(5).await;
    assert_eq!(reader.rows(&["report"]).await[0]["calls"], 5);

    let file = &super::segments(&first, ".jsonl")[0];
    std::fs::write(file, std::fs::read_to_string(file).unwrap().split_inclusive('\n').take(2).collect::<String>())
        .unwrap();
    assert!(first.cli(&["log", "verify"]).await.stdout.contains("cut from the end"));
}
