//! Every command, console page and admin API call, on a state of the usual size and on one ten times as large.

mod admin;
mod commands;
pub mod long_log;
mod site;

use std::time::Instant;

use anyhow::{Context, Result};

use site::Site;

/// Each time is the least of this many, which leaves out the machine's noise.
const TRIES: usize = 3;

#[derive(Default)]
struct Times(Vec<(String, f64)>);

impl Times {
    /// `work` is told which try it is, so that one that changes something can pick another thing each time.
    async fn take(&mut self, what: &str, work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
        for attempt in 0..TRIES {
            self.once(what, work(attempt)).await?;
        }
        Ok(())
    }

    async fn once(&mut self, what: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let start = Instant::now();
        work.await.with_context(|| what.to_owned())?;
        let millis = start.elapsed().as_secs_f64() * 1000.0;
        match self.0.iter_mut().find(|(other, _)| other == what) {
            Some((_, least)) => *least = least.min(millis),
            None => self.0.push((what.to_owned(), millis)),
        }
        Ok(())
    }
}

pub async fn run() -> Result<()> {
    let (usual, large) = (measure(1).await?, measure(10).await?);
    println!("  {:52}{:>10}{:>10}{:>8}", "", "1x, ms", "10x, ms", "growth");
    for ((what, usual), (_, large)) in usual.0.iter().zip(&large.0) {
        println!("  {what:52}{usual:10.1}{large:10.1}{:7.1}x", large / usual);
    }
    Ok(())
}

async fn measure(scale: usize) -> Result<Times> {
    let mut times = Times::default();
    let site = Site::build(scale, &mut times).await?;
    admin::time(&site, &mut times).await?;
    commands::time(&site, &mut times).await?;
    Ok(times)
}
