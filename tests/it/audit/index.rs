//! The indexes make searches quick, and change no answer.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidegate::audit::{Call, CallId, Durability, End, Journal, Log, Note, Query};
use tidegate::catalog::Class;
use tidegate::config::Audit;
use tidegate::mcp::Outcome;
use tidegate::principal::{Caller, Selector, View};
use tidegate::redact::Masker;
use tidegate::store::{Location, Store};
use tidegate::units::Size;

use crate::harness::{eventually, files};
use crate::state::stores::Database;

fn with_ending(state: &Path, ending: &str) -> Vec<std::path::PathBuf> {
    files(&state.join("audit")).into_iter().filter(|file| file.to_str().unwrap().ends_with(ending)).collect()
}

/// Mostly alike calls, and a few rare ones that end much later, twice or never.
async fn record(state: &Path) -> Vec<CallId> {
    let journal = Journal::open(state, Audit { segment: Size(1_500_000), ..Audit::default() }).unwrap();
    let (mut rng, masker, mut ids, mut late) = (fastrand::Rng::with_seed(7), Masker::default(), Vec::new(), Vec::new());
    let arguments = json!({ "text": "x".repeat(3000) }).to_string();
    let end = |id, outcome| journal.end(&End::new(id, outcome, Duration::ZERO), &masker);
    for n in 0..3000 {
        let is_rare = n % 331 == 5;
        let (key, tool, upstream) = if is_rare { ("ci", "drop", "db") } else { ("bot", "get", "app") };
        let (owner, groups) =
            (is_rare.then(|| "Änn@Example.com".into()), Vec::from_iter(is_rare.then(|| "ops".into())));
        let (caller, notes) = (Caller { owner, groups, ..Caller::agent(key) }, [Note::Grant { id: "gr_1".into() }]);
        let call = Call {
            caller: Some(&caller),
            tool: Some(tool),
            arguments: Some(&arguments),
            class: Some(if is_rare { Class::Irreversible } else { Class::Read }),
            rule: is_rare.then_some("careful"),
            notes: if n == 1500 { &notes } else { &[] },
            ..Call::new(journal.next_id(), chrono::Utc::now(), key, upstream, "tools/call")
        };
        ids.push(call.id);
        journal.begin(&call, Durability::Written, &masker).await.unwrap();
        match (is_rare, n / 331 % 3) {
            (false, _) => end(call.id, Outcome::Ok),
            (true, 0) => late.push((n + rng.usize(50..700), call.id, Outcome::ToolError)),
            (true, 1) => {
                end(call.id, Outcome::UpstreamFailed);
                late.push((n + rng.usize(50..700), call.id, Outcome::ProtocolError));
            }
            (true, _) => {}
        }
        late.iter().filter(|(due, ..)| *due == n).for_each(|(_, id, outcome)| end(*id, *outcome));
        if n % 1000 == 500 {
            let details = json!({ "grant_id": "gr_1", "key": "ci", "upstream": "db", "groups": ["ops"] });
            journal.event("cy", "grant_revoked", details).await.unwrap();
        }
    }
    eventually("closed segments are indexed", async || {
        let [plain, sealed, indexes] = [".jsonl", ".zst", ".index"].map(|ending| with_ending(state, ending).len());
        (plain == 1 && sealed > 1 && indexes == sealed).then_some(())
    })
    .await;
    ids
}

fn queries(ids: &[CallId]) -> Vec<Query> {
    let all = || Query { events: true, ..Query::default() };
    let view = |selector| View::any_of(vec![selector]);
    vec![
        Query { key: Some("ci".into()), ..all() },
        Query { owner: Some("änn@example.COM".into()), ..all() },
        Query { owner: Some("CY".into()), ..all() },
        Query { tool: Some("db/drop".into()), ..all() },
        Query { tool: Some("dr*".into()), ..all() },
        Query { upstream: Some("db".into()), class: Some(Class::Irreversible), ..all() },
        Query { rule: Some("careful".into()), ..all() },
        Query { approval_id: Some("gr_1".into()), ..all() },
        Query { outcomes: vec![Outcome::ToolError], ..all() },
        Query { outcomes: vec![Outcome::ProtocolError, Outcome::UpstreamFailed], ..all() },
        Query { outcomes: vec![Outcome::Unknown], ..all() },
        Query { view: view(Selector { groups: vec!["ops".into()], ..Selector::default() }), ..all() },
        Query { view: view(Selector { upstreams: vec!["db".into()], ..Selector::default() }), ..all() },
        Query { key: Some("bot".into()), tool: Some("get".into()), ..all() },
        Query { since: Some(ids[300].time()), until: Some(ids[700].time()), ..all() },
        Query { id: Some(ids[5]), ..all() },
    ]
}

/// With a short deadline, so that a long search is taken up again and again.
async fn search(log: &Log, query: &Query) -> Vec<Value> {
    let (log, mut query, mut found) = (log.clone(), query.clone(), Vec::new());
    let read = move || {
        loop {
            let deadline = Instant::now() + Duration::from_millis(if query.id.is_some() { 60_000 } else { 20 });
            let keep = |entry| {
                found.push(json!(entry));
                ControlFlow::Continue(())
            };
            let Some(next) = log.search(&query, deadline, keep).unwrap() else { return found };
            assert!(query.until.is_none_or(|until| next < until));
            query.until = Some(next);
        }
    };
    tokio::task::spawn_blocking(read).await.unwrap()
}

/// What a reading of every record gives.
fn expected(state: &Path, queries: &[Query]) -> Vec<Vec<Value>> {
    let mut all = Vec::new();
    let keep = |entry| {
        all.push(entry);
        ControlFlow::Continue(())
    };
    Log::local(state).newest_first(&Query { events: true, ..Query::default() }, keep).unwrap();
    let matching = |query: &Query| all.iter().filter(|entry| query.matches(entry)).map(|entry| json!(entry)).collect();
    queries.iter().map(matching).collect()
}

#[tokio::test]
async fn an_indexed_search_gives_what_a_full_reading_does_and_reads_less() {
    let state = tempfile::tempdir().unwrap();
    let (queries, log) = (queries(&record(state.path()).await), Log::local(state.path()));
    for (query, expected) in queries.iter().zip(expected(state.path(), &queries)) {
        assert!(!expected.is_empty() && search(&log, query).await == expected, "{query:?}");
    }
    assert_eq!(log.verify(&[]).unwrap()[0].fault, None);

    let indexes = with_ending(state.path(), ".index");
    let first = std::fs::read(&indexes[0]).unwrap();
    std::fs::copy(&indexes[1], &indexes[0]).unwrap();
    assert!(log.verify(&[]).unwrap()[0].fault.as_ref().unwrap().contains(".index does not fit"));
    std::fs::write(&indexes[0], first).unwrap();

    // The oldest block is damaged, which only a search that needs it finds out.
    let oldest = &with_ending(state.path(), ".zst")[0];
    let mut bytes = std::fs::read(oldest).unwrap();
    bytes[100..120].fill(0);
    std::fs::write(oldest, bytes).unwrap();
    let by = |key: &str| log.newest(Query { key: Some(key.into()), ..Query::default() });
    assert!(by("nobody").await.unwrap().is_empty() && by("ci").await.is_err());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn the_fleets_log_answers_alike_before_and_after_it_is_indexed() {
    let (database, state) = (Database::create().await, tempfile::tempdir().unwrap());
    let queries = queries(&record(state.path()).await);
    let store = Store::open(&Location::Postgres(database.url.to_string())).await.unwrap();
    let (log, expected) = (Log::new(state.path(), &store), expected(state.path(), &queries));
    log.ship().await.unwrap();
    for _ in ["before", "after"] {
        for (query, expected) in queries.iter().zip(&expected) {
            assert!(search(&log, query).await == *expected, "{query:?}");
        }
        tokio::try_join!(log.index(), log.index()).unwrap();
    }
    database.run_inside("DELETE FROM journal_terms").await;
    assert!(search(&log, &queries[0]).await.is_empty(), "the search did not use the index");
    database.remove().await;
}
