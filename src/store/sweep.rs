//! Deleting what has expired. Readers check expiry themselves, so this only frees room.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::handle::Shared;
use super::{ALL_BLOBS, Result, Store, Tally, Topic, Tx, args};
use crate::units::Time;

const SCRUB_EVERY: Duration = Duration::from_millis(250);
const SCRUBS_PER_SWEEP: u32 = 120;
/// Rows are kept this long past their expiry, for a process whose clock is behind.
const CLOCK_SKEW: chrono::TimeDelta = chrono::TimeDelta::seconds(60);

struct Table {
    name: &'static str,
    /// The lock that its writers hold.
    topic: Option<Topic>,
    /// What else must be true of a row to delete it.
    only: &'static str,
    /// The tally that a row is in, and its bytes.
    returning: &'static str,
    batch: usize,
}

const PLAIN: Table = Table { name: "", topic: None, only: "", returning: "tally, CAST(0 AS BIGINT)", batch: 500 };
const UNTALLIED: &str = "CAST(NULL AS TEXT), CAST(0 AS BIGINT)";
const TABLES: [Table; 11] = [
    Table { name: "history", ..PLAIN },
    Table { name: "tasks", ..PLAIN },
    Table { name: "answers", ..PLAIN },
    Table { name: "endpoint_sessions", ..PLAIN },
    Table { name: "spent_tokens", ..PLAIN },
    Table { name: "sign_ins", returning: UNTALLIED, ..PLAIN },
    Table { name: "budgets", batch: 50, ..PLAIN },
    Table { name: "blobs", returning: "tally, bytes", batch: 1, ..PLAIN },
    Table { name: "repeats", topic: Some(Topic::Repeats), returning: "tally, bytes", batch: 50, ..PLAIN },
    Table { name: "grants", topic: Some(Topic::Approvals), returning: UNTALLIED, ..PLAIN },
    Table { name: "approvals", topic: Some(Topic::Approvals), only: "AND due IS NULL", returning: UNTALLIED, ..PLAIN },
];

impl Store {
    pub(crate) async fn sweep(&self, now: Time) -> Result<()> {
        let before = now - CLOCK_SKEW;
        for Table { name, topic, only, returning, batch } in &TABLES {
            let expired = format!("SELECT id FROM {name} WHERE expires < $1 {only} LIMIT {batch}");
            let skip_locked = self.0.pool.engine.skip_locked();
            let delete = format!("DELETE FROM {name} WHERE id IN ({expired} {skip_locked}) RETURNING {returning}");
            while !self.read(&expired, args![before]).await?.is_empty() {
                let mut tx = self.write().await?;
                if let Some(topic) = topic {
                    tx.lock(*topic).await?;
                }
                let rows = tx.run(&delete, args![before]).await?;
                if rows.is_empty() {
                    break;
                }
                let mut freed = BTreeMap::<String, Tally>::new();
                for mut row in rows {
                    let (tally, bytes): (Option<String>, i64) = (row.take()?, row.take()?);
                    for tally in tally.into_iter().chain((*name == "blobs").then(|| ALL_BLOBS.to_owned())) {
                        let total = freed.entry(tally).or_default();
                        total.entries += 1;
                        total.bytes += bytes;
                    }
                }
                for (tally, total) in freed {
                    tx.tally(&tally, -total.entries, -total.bytes).await?;
                }
                tx.commit().await?;
            }
        }
        Ok(())
    }

    /// Empties SQLite's write-ahead log if it may hold an earlier version of a page with something erased on it.
    pub(super) async fn scrub(&self) {
        if self.is_shared() || !self.0.erased.swap(false, Ordering::AcqRel) {
            return;
        }
        let row = self.run("PRAGMA wal_checkpoint(TRUNCATE)", args![]).await.ok().and_then(|mut rows| rows.pop());
        let busy = row.and_then(|mut row| row.take::<bool>().ok());
        if busy != Some(false) {
            self.0.erased.store(true, Ordering::Release);
        }
    }
}

impl Tx {
    /// Says that this transaction deletes something that must not stay on disk. The scrub needs SQLite's one writer,
    /// so it comes after the commit.
    pub fn erases(&self) {
        self.store.0.erased.store(true, Ordering::Release);
    }
}

pub(super) async fn keep_sweeping(shared: Weak<Shared>) {
    // The first sweep comes early, for processes that never live long, but not so early as to slow a command.
    for round in (0..SCRUBS_PER_SWEEP).cycle() {
        tokio::time::sleep(SCRUB_EVERY).await;
        let Some(store) = shared.upgrade().map(Store) else { return };
        store.scrub().await;
        if round == 8
            && store.is_up()
            && let Err(error) = store.sweep(chrono::Utc::now()).await
        {
            tracing::warn!(%error, "could not delete expired state");
        }
    }
}
