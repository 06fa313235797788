//! What every integration test shares: the real binary, a fixture upstream and a plain client.

mod client;
mod gateway;
mod upstream;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use client::{Client, Era, Events, Reply};
pub use gateway::{BINARY, Gateway, Output, tidegate};
pub use upstream::{Seen, Upstream, event_stream, text_result};

/// How long a test waits for something that should be quick, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `probe` gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Every file below `folder`, in order.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
