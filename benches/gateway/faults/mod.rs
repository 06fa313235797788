//! The fault run: mixed load while things break, then a check of the books.

mod books;
mod database;
mod stage;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::rig::until;
use database::Database;
use stage::{Fault, Stage};
use traffic::Traffic;

/// How much more memory than at the baseline the allocator may keep.
const MEMORY_SLACK_MIB: f64 = 16.0;
/// The store keeps as many of its four connections as it has needed at once, which timing decides. Each holds the
/// database and its write-ahead log, and they share an index.
const DATABASE_DESCRIPTORS: usize = 4 * 2 + 1;

pub async fn run(repeats: usize) -> Result<()> {
    println!("  on SQLite:");
    on_sqlite(repeats).await?;
    println!("  on PostgreSQL:");
    let mut stage = Stage::set(Some(Database::start().await?)).await?;
    let traffic = Traffic::new(&stage.gateway).await?;
    let fail_over = async {
        inflict(&mut stage, &traffic, &[Fault::FailOver], repeats).await?;
        until("the budget to be used up", async || Ok(traffic.endings.borrow().contains_key("limited"))).await
    };
    traffic.during(fail_over).await?;
    books::check(&stage, &traffic).await
}

async fn on_sqlite(repeats: usize) -> Result<()> {
    let mut stage = Stage::set(None).await?;
    let traffic = Traffic::new(&stage.gateway).await?;

    traffic.during(inflict(&mut stage, &traffic, &Fault::ON_SQLITE, repeats)).await?;
    // A new process would hide a leak, so from the baseline on the gateway is not killed.
    let survivable: Vec<_> = Fault::ON_SQLITE
        .into_iter()
        .filter(|fault| ![Fault::KillGateway, Fault::RestoreState].contains(fault))
        .collect();
    // Nor is a process that has just started a baseline: its caches are empty.
    traffic.during(inflict(&mut stage, &traffic, &survivable, 1)).await?;
    let baseline = stage.at_rest().await?;
    traffic.during(inflict(&mut stage, &traffic, &survivable, repeats)).await?;

    let mut now = baseline;
    let returned = until("the baseline", async || {
        now = stage.at_rest().await?;
        Ok(now.descriptors <= baseline.descriptors
            && now.database_descriptors <= DATABASE_DESCRIPTORS
            && now.memory_mib <= baseline.memory_mib + MEMORY_SLACK_MIB)
    })
    .await;
    println!("  at rest before: {baseline:.1?}\n  at rest after:  {now:.1?}");
    books::check(&stage, &traffic).await?;
    returned
}

async fn inflict(stage: &mut Stage, traffic: &Traffic, faults: &[Fault], repeats: usize) -> Result<()> {
    let mut faults = faults.repeat(repeats);
    fastrand::Rng::with_seed(9).shuffle(&mut faults);
    traffic.recovered(|_| true).await?;
    for fault in faults {
        let struck = async {
            stage.suffer(fault, traffic).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
            ensure!(stage.gateway.process.child.try_wait()?.is_none(), "the gateway exited");
            traffic.recovered(|_| true).await
        };
        struck.await.with_context(|| format!("after {fault:?}"))?;
    }
    Ok(())
}
