//! The fault run: mixed load while things break, then a check of the books.

mod books;
mod stage;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::rig::until;
use stage::{Fault, Stage};
use traffic::Traffic;

/// How much more memory than at the baseline the allocator may keep.
const MEMORY_SLACK_MIB: f64 = 16.0;
/// The store keeps as many of its four connections as it has needed at once, which timing decides. Each holds the
/// database and its write-ahead log, and they share an index.
const DATABASE_DESCRIPTORS: usize = 4 * 2 + 1;

pub async fn run(repeats: usize) -> Result<()> {
    let mut stage = Stage::set().await?;
    let traffic = Traffic::new(&stage).await?;

    traffic.during(inflict(&mut stage, &traffic, &Fault::ALL, repeats)).await?;
    // A new process would hide a leak, so from the baseline on the gateway is not killed.
    let survivable: Vec<_> = Fault::ALL.into_iter().filter(|&fault| fault != Fault::KillGateway).collect();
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
    traffic.recovered().await?;
    for fault in faults {
        let struck = async {
            stage.suffer(fault).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
            ensure!(stage.gateway.process.child.try_wait()?.is_none(), "the gateway exited");
            traffic.recovered().await
        };
        struck.await.with_context(|| format!("after {fault:?}"))?;
    }
    Ok(())
}
