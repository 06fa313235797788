//! Asking the log for calls.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fleet::Fleet;
use super::fleet_index;
use super::query::{Matcher, Query};
use super::row::{Entry, Row};
use super::scan::{self, Found, Scanned};
use super::ship::Shipper;
use super::verify::{self, Verdict};
use crate::audit::chain::Head;
use crate::audit::id::CallId;
use crate::audit::segment::{self, Segment};
use crate::store::Store;
use crate::units::Time;

/// The reading side of the journal: every process's stream, as one list in order of time.
#[derive(Clone)]
pub struct Log {
    pub(super) root: PathBuf,
    pub(super) fleet: Option<Fleet>,
    shipper: Option<Arc<Shipper>>,
}

impl Log {
    /// The journal in a state folder.
    pub fn local(state: &Path) -> Self {
        Self { root: segment::root(state), fleet: None, shipper: None }
    }

    /// Every replica's journal if the store is PostgreSQL, and otherwise [`Self::local`]. Needs a tokio runtime.
    pub fn new(state: &Path, store: &Store) -> Self {
        let fleet = store.is_shared().then(|| Fleet::new(store.clone()));
        let shipper = fleet.clone().map(|fleet| Arc::new(Shipper::new(fleet)));
        Self { root: segment::root(state), fleet, shipper }
    }

    /// Copies to PostgreSQL what this machine has written so far. With a local log there is nothing to do.
    pub async fn ship(&self) -> io::Result<()> {
        match &self.shipper {
            Some(shipper) => shipper.ship(&self.root).await,
            None => Ok(()),
        }
    }

    /// Indexes what PostgreSQL has been sent so far, by any replica. With a local log there is nothing to do.
    pub async fn index(&self) -> io::Result<()> {
        match &self.fleet {
            Some(fleet) => fleet_index::extend(&fleet.store).await.map_err(io::Error::other),
            None => Ok(()),
        }
    }

    /// Ships and indexes each second, through outages, and applies `retention` to the copy. With a local log it ends
    /// at once.
    pub async fn keep_shipping(self, retention: Option<Duration>) {
        if let Some((shipper, fleet)) = self.shipper.as_ref().zip(self.fleet.as_ref()) {
            tokio::join!(shipper.keep_shipping(&self.root, retention), fleet_index::keep_up(&fleet.store));
        }
    }

    /// How far the fleet's log may be behind this machine's; zero without PostgreSQL.
    pub fn lag(&self) -> Duration {
        self.shipper.as_ref().map_or(Duration::ZERO, |shipper| shipper.lag())
    }

    /// Checks this machine's streams: their chains, that they still hold each of the heads that were `kept`, and that
    /// they agree with the fleet's log. Blocks.
    pub fn verify(&self, kept: &[Head]) -> io::Result<Vec<Verdict>> {
        match &self.fleet {
            Some(fleet) => verify::against_fleet(&self.root, kept, fleet),
            None => verify::chains(&self.root, kept),
        }
    }

    /// When the oldest record was written. Blocks.
    pub fn start(&self) -> io::Result<Option<Time>> {
        if let Some(fleet) = &self.fleet {
            return fleet.start();
        }
        let start = |stream: PathBuf| Segment::list(&stream).ok()?.first()?.start().ok()?;
        Ok(segment::streams(&self.root)?.into_iter().filter_map(start).min().and_then(Time::from_timestamp_micros))
    }

    /// The newest calls that match, newest first. Give the query a `limit`: reading stops there.
    pub async fn newest(&self, query: Query) -> io::Result<Vec<Row>> {
        let log = self.clone();
        let read = move || {
            let mut rows = Vec::new();
            log.newest_first(&query, |entry| {
                rows.extend(entry.into_call());
                ControlFlow::Continue(())
            })?;
            Ok(rows)
        };
        tokio::task::spawn_blocking(read).await?
    }

    /// One call.
    pub async fn call(&self, id: CallId) -> io::Result<Option<Row>> {
        Ok(self.newest(Query { id: Some(id), ..Query::default() }).await?.pop())
    }

    /// Visits the entries that match, newest first, until `visit` breaks. Blocks.
    pub fn newest_first(&self, query: &Query, mut visit: impl FnMut(Entry) -> ControlFlow<()>) -> io::Result<()> {
        self.scan(query, None, &mut |found| Ok(visit(found.entry))).map(drop)
    }

    /// As [`Self::newest_first`], but gives up soon after `deadline`. It then gives the `until` with which to go on:
    /// every match from that time on was visited.
    pub fn search(
        &self,
        query: &Query,
        deadline: Instant,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> io::Result<Option<Time>> {
        let scanned = self.scan(query, Some(deadline), &mut |found| Ok(visit(found.entry)))?;
        Ok(scanned.stopped_at.and_then(Time::from_timestamp_micros))
    }

    pub(super) fn scan(
        &self,
        query: &Query,
        deadline: Option<Instant>,
        visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<Scanned> {
        let mut left = if query.id.is_some() { 1 } else { query.limit.unwrap_or(usize::MAX) };
        let mut counted = |found| {
            let Some(after) = left.checked_sub(1) else { return Ok(ControlFlow::Break(())) };
            left = after;
            let flow = visit(found)?;
            Ok(if left == 0 { ControlFlow::Break(()) } else { flow })
        };
        let matcher = Matcher::new(query.clone());
        match &self.fleet {
            Some(fleet) => fleet.backwards(&matcher, deadline, &mut counted),
            None => scan::backwards(&self.root, &matcher, deadline, &mut counted),
        }
    }
}
