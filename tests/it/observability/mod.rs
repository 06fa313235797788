//! What an operator sees of a running gateway, and how it stops.

#[cfg(unix)]
mod drain;
mod logs;
mod metrics;
mod traces;

use crate::harness::Gateway;

/// The sum of the series whose line starts with `name` and holds each of `labels`, if there is one.
async fn metric(gateway: &Gateway, name: &str, labels: &[&str]) -> Option<f64> {
    let page = gateway.admin_text("/metrics").await;
    let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(&format!("tidegate_{name}"));
    (page.lines().filter(is_named).filter(|line| labels.iter().all(|label| line.contains(label))))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
}

async fn reaches(gateway: &Gateway, name: &str, labels: &[&str], value: f64) {
    let what = format!("{name} {labels:?} is {value}");
    crate::harness::eventually(&what, async || (metric(gateway, name, labels).await == Some(value)).then_some(()))
        .await;
}
