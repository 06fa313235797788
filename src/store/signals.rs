//! Noticing changes: one query reads every topic's revision, however many are watching.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::{Result, Shared, Store, args};

const POLL: Duration = Duration::from_millis(200);
const POLL_WHILE_WAITING: Duration = Duration::from_millis(20);

/// A kind of state whose changes are signalled. The numbers are rows of the `revisions` table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Keys = 0,
    Freezes = 1,
    Approvals = 2,
    Pins = 3,
    Repeats = 4,
}

#[derive(Default)]
pub(super) struct Signals {
    revisions: [watch::Sender<i64>; 5],
    /// When the last poll began, unless it failed. Every change committed before then has been announced.
    pub polled: watch::Sender<Option<Instant>>,
    waiting: AtomicUsize,
    hurry: Arc<Notify>,
}

impl Signals {
    pub fn announce(&self, topic: Topic, revision: i64) {
        advance(&self.revisions[topic as usize], revision);
    }
}

fn advance(signal: &watch::Sender<i64>, revision: i64) {
    signal.send_if_modified(|known| {
        let newer = revision > *known;
        *known = revision.max(*known);
        newer
    });
}

/// Keeps the polls frequent for as long as it lives.
pub(super) struct Hurry(Store);

impl Drop for Hurry {
    fn drop(&mut self) {
        self.0.0.signals.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Store {
    /// The topic's revision. It moves at once for a change by this process; for another's, within 250 ms, or 25 ms
    /// while any call is waiting.
    pub fn changes(&self, topic: Topic) -> watch::Receiver<i64> {
        self.0.signals.revisions[topic as usize].subscribe()
    }

    /// Whether the store answered the last time that it was polled.
    pub fn is_up(&self) -> bool {
        self.0.signals.polled.borrow().is_some()
    }

    pub(super) fn hurry(&self) -> Hurry {
        if self.0.signals.waiting.fetch_add(1, Ordering::Relaxed) == 0 {
            self.0.signals.hurry.notify_one();
        }
        Hurry(self.clone())
    }

    pub(super) async fn poll(&self) -> Result<()> {
        let began = Instant::now();
        let rows = self.read("SELECT revision FROM revisions ORDER BY topic", args![]).await?;
        for (signal, mut row) in self.0.signals.revisions.iter().zip(rows) {
            advance(signal, row.take()?);
        }
        self.0.signals.polled.send_replace(Some(began));
        Ok(())
    }
}

pub(super) async fn keep_polling(shared: Weak<Shared>) {
    while let Some(store) = shared.upgrade().map(Store) {
        let was_up = store.is_up();
        match store.poll().await {
            Ok(()) if !was_up => tracing::info!("the state store is back"),
            Err(error) if was_up => {
                store.0.signals.polled.send_replace(None);
                tracing::warn!(%error, "calls that need the state store are refused until it is back");
            }
            _ => {}
        }
        let hurried = store.is_up() && store.0.signals.waiting.load(Ordering::Relaxed) > 0;
        let hurry = store.0.signals.hurry.clone();
        drop(store);
        tokio::time::sleep(POLL_WHILE_WAITING).await;
        if !hurried {
            let _ = tokio::time::timeout(POLL - POLL_WHILE_WAITING, hurry.notified()).await;
        }
    }
}
