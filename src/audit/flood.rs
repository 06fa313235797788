//! Counting refusals past a rate instead of recording each, so that a flood can't fill the disk.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Call;
use crate::mcp::Outcome;

/// The refusals of one key or address that are recorded at once, and how many more each second.
/// A record counts once more for each KiB it takes.
pub const BURST: f64 = 1000.0;
const PER_SECOND: f64 = 10.0;
/// The keys and addresses told apart at one time. Any more share one allowance and one summary.
const MAX_SOURCES: usize = 256;
/// Addresses are cheap to come by, so they get only this many of those places.
const MAX_ADDRESSES: usize = 32;
/// How long counts gather before they are written.
const SUMMARY_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Key(String),
    Address(Option<IpAddr>),
    Others,
}

impl Source {
    pub fn of(call: &Call<'_>) -> Self {
        if call.key.is_empty() { Self::Address(call.peer) } else { Self::Key(call.key.into()) }
    }
}

pub struct Allowance {
    left: f64,
    updated: Instant,
    counted: BTreeMap<Outcome, u64>,
}

impl Allowance {
    fn refill(&mut self, now: Instant) {
        self.left = BURST.min(self.left + now.duration_since(self.updated).as_secs_f64() * PER_SECOND);
        self.updated = now;
    }

    pub fn has_room(&self) -> bool {
        self.left >= 1.0
    }

    pub fn spend(&mut self, bytes: usize) {
        self.left -= (1 + bytes / 1024) as f64;
    }
}

#[derive(Default)]
pub struct Flood {
    sources: HashMap<Source, Allowance>,
    counting_since: Option<Instant>,
    swept: Option<Instant>,
}

impl Flood {
    pub fn allowance(&mut self, source: &Source, now: Instant) -> &mut Allowance {
        let places = if matches!(source, Source::Key(_)) { MAX_SOURCES } else { MAX_ADDRESSES };
        let crowded = |sources: &HashMap<Source, _>| {
            let alike = |other: &&Source| std::mem::discriminant(*other) == std::mem::discriminant(source);
            !sources.contains_key(source) && sources.keys().filter(alike).count() >= places
        };
        if crowded(&self.sources) && self.swept.is_none_or(|swept| now.duration_since(swept).as_secs() >= 1) {
            self.swept = Some(now);
            self.sources.retain(|_, allowance| {
                allowance.refill(now);
                allowance.left < BURST || !allowance.counted.is_empty()
            });
        }
        let source = if crowded(&self.sources) { Source::Others } else { source.clone() };
        let fresh = Allowance { left: BURST, updated: now, counted: BTreeMap::new() };
        let allowance = self.sources.entry(source).or_insert(fresh);
        allowance.refill(now);
        allowance
    }

    pub fn count(&mut self, source: &Source, outcome: Outcome, now: Instant) {
        *self.allowance(source, now).counted.entry(outcome).or_default() += 1;
        self.counting_since.get_or_insert(now);
    }

    pub fn is_counting(&self) -> bool {
        self.counting_since.is_some()
    }

    /// The details of one summary per source, if they are due or `closing`.
    pub fn summaries(&mut self, now: Instant, closing: bool) -> Vec<Value> {
        let due = |since: &mut Instant| closing || now.duration_since(*since) >= SUMMARY_EVERY;
        let Some(since) = self.counting_since.take_if(due) else { return Vec::new() };
        let flooding = self.sources.iter_mut().filter(|(_, allowance)| !allowance.counted.is_empty());
        let summaries = flooding.map(|(source, allowance)| {
            let outcomes = std::mem::take(&mut allowance.counted);
            let (count, over_ms) = (outcomes.values().sum::<u64>(), now.duration_since(since).as_millis() as u64);
            let mut details = json!({ "count": count, "outcomes": outcomes, "over_ms": over_ms });
            match source {
                Source::Key(key) => details["key"] = json!(key),
                Source::Address(peer) => details["peer"] = json!(peer),
                Source::Others => details["others"] = json!(true),
            }
            details
        });
        summaries.collect()
    }
}
