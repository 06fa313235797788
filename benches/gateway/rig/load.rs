//! Closed-loop load in timed rounds, and the figures that a round gives.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use super::{Call, Client, Endpoint, Expect, Process};

pub fn rounds() -> usize {
    setting("TIDEGATE_BENCH_ROUNDS").unwrap_or(5).max(1)
}

pub fn round_length() -> Duration {
    Duration::from_millis(setting("TIDEGATE_BENCH_MS").unwrap_or(500))
}

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

pub struct Load {
    clients: Vec<Client>,
    expect: Expect,
}

#[derive(Clone, Copy)]
pub struct Figures {
    /// The proxy's CPU time per call.
    pub cpu_us: f64,
    pub per_second: f64,
    pub median_us: f64,
    pub p99_us: f64,
    /// At the end of the round.
    pub private_mib: f64,
}

impl Load {
    /// Connects, and makes one call on each connection.
    pub async fn connect(endpoint: &Endpoint, call: Call, expect: Expect, connections: usize) -> Result<Self> {
        let mut clients = Vec::new();
        for _ in 0..connections {
            let mut client = Client::connect(endpoint, call).await?;
            client.call(expect).await?;
            clients.push(client);
        }
        Ok(Self::of(clients, expect))
    }

    pub fn of(clients: Vec<Client>, expect: Expect) -> Self {
        Self { clients, expect }
    }

    pub fn join(&mut self, other: Self) {
        self.clients.extend(other.clients);
    }

    /// Calls on every connection for a while, and gives the latency of each call in microseconds.
    pub async fn drive(&mut self, length: Duration) -> Result<Vec<f64>> {
        let (end, expect) = (Instant::now() + length, self.expect);
        let tasks = self.clients.drain(..).map(|mut client| {
            tokio::spawn(async move {
                let (mut latencies, mut start) = (Vec::new(), Instant::now());
                while start < end {
                    client.call(expect).await?;
                    let sent = std::mem::replace(&mut start, Instant::now());
                    latencies.push((start - sent).as_secs_f64() * 1e6);
                }
                anyhow::Ok((client, latencies))
            })
        });
        let mut all = Vec::new();
        for task in try_join_all(tasks.collect::<Vec<_>>()).await? {
            let (client, latencies) = task?;
            self.clients.push(client);
            all.extend(latencies);
        }
        Ok(all)
    }

    pub async fn round(&mut self, proxy: &Process) -> Result<Figures> {
        let (before, start) = (proxy.cpu()?, Instant::now());
        let mut latencies = self.drive(round_length()).await?;
        let (seconds, calls) = (start.elapsed().as_secs_f64(), latencies.len() as f64);
        let private_mib = proxy.allocated_mib()?;
        Ok(Figures {
            cpu_us: proxy.settled_cpu().await?.since(&before).as_secs_f64() * 1e6 / calls,
            per_second: calls / seconds,
            median_us: percentile(&mut latencies, 50),
            p99_us: percentile(&mut latencies, 99),
            private_mib,
        })
    }
}

/// One side of a comparison.
pub struct Contender<'a> {
    pub name: &'static str,
    pub process: &'a Process,
    pub load: Load,
}

/// Gives the contenders rounds in turn, after one that is thrown away, and prints their medians.
/// It also prints the first as a multiple of each other one.
pub async fn compare(mut contenders: Vec<Contender<'_>>) -> Result<()> {
    let mut figures = vec![Vec::new(); contenders.len()];
    for _ in 0..=rounds() {
        for (contender, figures) in contenders.iter_mut().zip(&mut figures) {
            figures.push(contender.load.round(contender.process).await.context(contender.name)?);
        }
    }
    println!(
        "  {:10}{:>12}{:>12}{:>12}{:>12}{:>12}{:>12}",
        "", "CPU µs/call", "calls/s", "median µs", "p99 µs", "private MiB", "core busy"
    );
    let mut rows = Vec::new();
    for (contender, figures) in contenders.iter().zip(&figures) {
        let median = |of: fn(&Figures) -> f64| percentile(&mut figures[1..].iter().map(of).collect::<Vec<_>>(), 50);
        let row @ [cpu, rate, middle, tail, peak] = [
            median(|it| it.cpu_us),
            median(|it| it.per_second),
            median(|it| it.median_us),
            median(|it| it.p99_us),
            figures.iter().map(|it| it.private_mib).fold(0.0, f64::max),
        ];
        let (name, busy) = (contender.name, cpu * rate / 1e4);
        println!("  {name:10}{cpu:12.1}{rate:12.0}{middle:12.0}{tail:12.0}{peak:12.1}{busy:11.0}%");
        rows.push(row);
    }
    for (contender, theirs) in contenders.iter().zip(&rows).skip(1) {
        let ratios: String = rows[0].iter().zip(theirs).map(|(a, b)| format!("{:11.2}x", a / b)).collect();
        println!("  {:10}{ratios}   of {}", "ratio", contender.name);
    }
    Ok(())
}

pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() * percent / 100).or(values.last()).copied().unwrap_or(f64::NAN)
}
