//! What the upstreams saw, held against what the gateway recorded and what it was allowed to send.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::stage::{BUDGET, Stage};
use super::traffic::Traffic;
use crate::rig::fixture::{DELETE, WRITE};
use crate::rig::run;

/// The outcomes that say that a call was not sent.
const REFUSED: [&str; 7] = ["denied", "invalid", "limited", "pending", "declined", "unauthenticated", "malformed"];

pub async fn check(stage: &Stage, traffic: &Traffic) -> Result<()> {
    println!("  endings: {:?}", traffic.endings.borrow());
    let ledger = std::fs::read_to_string(stage.ledger.path())?;
    let seen: Vec<_> = ledger.lines().filter_map(|line| line.split_once(' ')).collect();

    run(stage.gateway.cli().args(["log", "verify"])).await?;
    let mut logged = HashSet::new();
    for line in run(stage.gateway.cli().args(["log", "--json"])).await?.lines() {
        let row: Value = serde_json::from_str(line)?;
        if !REFUSED.iter().any(|&outcome| row["outcome"] == outcome) {
            logged.extend(row["arguments"]["tag"].as_str().map(str::to_owned));
        }
    }
    let mut once = HashSet::new();
    for &(tool, tag) in &seen {
        ensure!(logged.contains(tag), "an upstream saw {tool} {tag}, which the log does not show as sent");
        ensure!(once.insert(tag), "an upstream saw {tool} {tag} twice");
        ensure!(tool != DELETE || traffic.approved.borrow().contains(tag), "{tag} ran without approval");
    }
    println!("  the upstreams saw {} calls, each once and each in the log, whose chain verifies", seen.len());

    let [released, spent] = [DELETE, WRITE].map(|tool| seen.iter().filter(|call| call.0 == tool).count());
    println!("  {released} held calls ran on {} approvals", traffic.approved.borrow().len());
    println!("  {spent} calls ran on a budget of {BUDGET}");
    ensure!(spent <= BUDGET, "the budget was exceeded");
    ensure!(released > 0 && spent > BUDGET / 2, "too few calls ran to show anything about approvals and budgets");
    Ok(())
}
