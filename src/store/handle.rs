//! The handle on the state, and writes that outlive their callers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::error::{Error, Result};
use super::pool::Pool;
use super::signals::Signals;

/// How long a write that nobody waits for is retried while the store is away.
const PERSIST_FOR: Duration = Duration::from_secs(60);

/// A handle on the state. Clones share connections; background work ends when the last one is dropped.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub pool: Arc<Pool>,
    pub signals: Signals,
    /// Whether SQLite's write-ahead log may still hold something that was erased.
    pub erased: AtomicBool,
    pub writes: TaskTracker,
}

impl Store {
    /// Whether other machines can reach this store.
    pub fn is_shared(&self) -> bool {
        self.0.pool.engine.is_postgres()
    }

    /// Starts a write that goes on whether or not it is awaited, and that [`Self::close`] waits for.
    pub(crate) fn spawn(&self, write: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.0.writes.spawn(write)
    }

    /// Starts a write that is safe to repeat, and repeats it through a short outage.
    pub(crate) fn persist<F>(&self, what: &'static str, write: impl Fn() -> F + Send + 'static) -> JoinHandle<()>
    where
        F: Future<Output = Result<()>> + Send,
    {
        self.spawn(async move {
            let give_up = tokio::time::Instant::now() + PERSIST_FOR;
            while let Err(error) = write().await {
                if tokio::time::Instant::now() > give_up {
                    tracing::warn!(%error, "could not store {what}");
                    return;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        })
    }

    /// Runs `take` to its end even if the caller goes away, and then hands what it took to `give_back`.
    pub(crate) async fn take<T: Send + 'static>(
        &self,
        take: impl Future<Output = Result<T>> + Send + 'static,
        give_back: fn(T),
    ) -> Result<T> {
        struct Unclaimed<T>(Option<T>, fn(T));
        impl<T> Drop for Unclaimed<T> {
            fn drop(&mut self) {
                self.0.take().map(self.1);
            }
        }
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move {
            let _ = sender.send(take.await.map(|taken| Unclaimed(Some(taken), give_back)));
        });
        receiver.await.map_err(|_| Error::stopping())??.0.take().ok_or_else(Error::stopping)
    }
}
