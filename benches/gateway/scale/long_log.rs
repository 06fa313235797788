//! The console's pages with two million records in the log, on files and in PostgreSQL.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::admin::Session;
use super::site::fetch;
use crate::pressure::pending;
use crate::rig::fixture::{DELETE, Fixture};
use crate::rig::load::Load;
use crate::rig::{Call, Client, Expect, Gateway, fresh_tag};

/// Each has two records: its start and its end.
const CALLS: usize = 1_000_000;
const TARGET: Duration = Duration::from_millis(300);
/// What a page has while its figures are being built.
const UNFINISHED: &str = r#"id="reading""#;
/// Dana's one call is the oldest in the log.
const PAGES: &str = "/ /approvals/APPROVAL /calls /calls?owner=dana /calls?key=nobody /calls?outcome=denied \
                     /calls?tool=*_none /calls?until=MIDDLE /calls/CALL /explain?call=CALL /overview \
                     /overview?last=7d /report /upstreams /tools /keys";

pub async fn run() -> Result<()> {
    measure("files", None).await?;
    let Ok(store) = std::env::var("TIDEGATE_TEST_POSTGRES") else {
        println!("  PostgreSQL: skipped; run this under .ci/with-services");
        return Ok(());
    };
    measure("PostgreSQL", Some(store)).await
}

async fn measure(name: &str, store: Option<String>) -> Result<()> {
    let mut config = Gateway::config(Fixture::new(0, None)?.spawn()?);
    config["approvals"] = json!({"hold": "1ms", "expire": "1h"});
    if let Some(store) = store {
        (config["store"], config["rate_limits"]) = (json!(store), json!("per_replica"));
    }
    let gateway = Gateway::start(config).await?;
    let admin_key = gateway.endpoint(&["--role", "admin"]).await?.key;
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let api = async |path: &str| {
        let request = http.get(format!("http://{}/api/{path}", gateway.admin)).bearer_auth(&admin_key);
        anyhow::Ok(serde_json::from_slice::<Value>(&fetch(request).await?)?)
    };
    // The copy in PostgreSQL trails the files.
    let logged = async |owner: &str| loop {
        if let Some(id) =
            api(&format!("log?limit=1&since=10m&owner={owner}&tool={DELETE}")).await?["entries"][0]["id"].as_str()
        {
            break anyhow::Ok(id.to_owned());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    let hold = async |owner: &str| {
        let endpoint = gateway.endpoint(&["--owner", owner]).await?;
        Client::connect(&endpoint, Call { tool: DELETE, ..Call::SMALL }).await?.send(fresh_tag()).await?.failure()?;
        logged(owner).await
    };

    let old_call = hold("dana").await?;
    let mut load = Load::connect(&gateway.endpoint(&[]).await?, Call::SMALL, Expect::Untouched, 64).await?;
    let (mut calls, mut middle) = (0, None);
    while calls < CALLS {
        calls += load.drive(Duration::from_secs(1)).await?.len();
        middle = middle.or_else(|| (calls >= CALLS / 2).then(|| chrono::Utc::now().format("%FT%TZ").to_string()));
    }
    hold("lee").await?;
    let (approval, _) = pending(gateway.cli()).await?.pop().context("no call is held")?;

    println!("  {:40}{:>12}{:>12}{:>16}", format!("{name}, {calls} calls"), "first, ms", "again, ms", "complete, ms");
    let session = Session::start(&http, &format!("http://{}", gateway.admin), &admin_key).await?;
    let mut slow = Vec::new();
    for page in PAGES.split_whitespace() {
        let path = page.replace("APPROVAL", &approval).replace("CALL", &old_call);
        let (path, start) = (path.replace("MIDDLE", middle.as_deref().unwrap_or_default()), Instant::now());
        let mut html = session.open(&path).await?;
        let first = start.elapsed();
        while html.contains(UNFINISHED) {
            html = session.open(&path).await?;
        }
        let complete = start.elapsed();
        session.open(&path).await?;
        let again = start.elapsed() - complete;
        let cut = if html.contains("Search further back") { "  (searched part of the log)" } else { "" };
        println!("  {page:40}{:12}{:12}{:16}{cut}", first.as_millis(), again.as_millis(), complete.as_millis());
        slow.extend((first.max(again) > TARGET).then_some(page));
    }
    ensure!(slow.is_empty(), "over {TARGET:?}: {}", slow.join(" "));
    Ok(())
}
