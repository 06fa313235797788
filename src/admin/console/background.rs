//! Figures that take a pass over the log, built away from the request and shared by all who ask for them.
//!
//! A page waits briefly for fresh figures, and then shows the last ones. So its time does not grow with the log.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use tokio::sync::{Semaphore, watch};

use super::problem::{Problem, Result};
use crate::units::Time;

const WAIT: Duration = Duration::from_millis(200);
/// After a build that no page can wait for comes a rest this many times as long, so that an open page takes at most
/// a tenth of one core.
const REST: u32 = 9;
const MAX_KEPT: usize = 32;

pub struct Background<T> {
    jobs: Cache<String, watch::Sender<Job<T>>>,
    /// One build runs at a time.
    turn: Arc<Semaphore>,
}

pub struct Built<T> {
    pub value: T,
    pub started: Time,
    took: Duration,
    rests_until: Instant,
}

struct Job<T> {
    is_running: bool,
    /// The last build, or why it failed.
    last: Option<Result<Arc<Built<T>>, String>>,
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self { jobs: Cache::new(MAX_KEPT), turn: Arc::new(Semaphore::new(1)) }
    }
}

impl<T: Send + Sync + 'static> Background<T> {
    /// The newest value under `key`; `None` until the first build has ended. `build` blocks.
    pub async fn get(
        &self,
        key: String,
        build: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<Option<Arc<Built<T>>>> {
        let new = || Ok::<_, Problem>(watch::Sender::new(Job { is_running: false, last: None }));
        let job = self.jobs.get_or_insert_with(&key, new)?;
        if job.send_if_modified(Job::start) {
            tokio::spawn(run(job.clone(), self.turn.clone(), build));
        }
        let is_ready = |job: &Job<T>| !job.is_running || job.slow().is_some();
        let _ = tokio::time::timeout(WAIT, job.subscribe().wait_for(is_ready)).await;
        let last = job.borrow().last.clone();
        last.transpose().map_err(Problem::unavailable)
    }
}

async fn run<T: Send + Sync + 'static>(
    job: watch::Sender<Job<T>>,
    turn: Arc<Semaphore>,
    build: impl FnOnce() -> io::Result<T> + Send + 'static,
) {
    let _turn = turn.acquire().await;
    let (started, start) = (chrono::Utc::now(), Instant::now());
    let value = tokio::task::spawn_blocking(build).await.map_err(io::Error::from).flatten();
    let took = start.elapsed();
    let built = value.map(|value| Arc::new(Built { value, started, took, rests_until: Instant::now() + took * REST }));
    job.send_replace(Job { is_running: false, last: Some(built.map_err(|error| Problem::from(error).1)) });
}

impl<T> Job<T> {
    /// Marks the job as running if a build is due, and says whether it did.
    fn start(&mut self) -> bool {
        let is_due = !self.is_running && self.slow().is_none_or(|last| last.rests_until <= Instant::now());
        self.is_running |= is_due;
        is_due
    }

    /// The last build, if it took longer than a page waits.
    fn slow(&self) -> Option<&Built<T>> {
        self.last.as_ref()?.as_deref().ok().filter(|last| last.took > WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_build_holds_up_no_page_and_is_shared() {
        let (background, (finish, finished)) = (Background::default(), std::sync::mpsc::channel());
        let slow = move || finished.recv().map_err(io::Error::other);
        assert!(background.get("a".into(), slow).await.unwrap().is_none());
        assert!(background.get("a".into(), || Ok(2)).await.unwrap().is_none());
        finish.send(1).unwrap();
        let built = loop {
            if let Some(built) = background.get("a".into(), || Ok(3)).await.unwrap() {
                break built;
            }
        };
        assert_eq!(built.value, 1);
    }
}
