//! Asking the log for calls.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use memchr::memmem::Finder;

use super::chain::{self, Kind, Line};
use super::fleet::Fleet;
use super::scan::{self, Found, Marks};
use super::segment::{self, Reader, Segment};
use super::{CallId, Entry, Event, Follower, Head, Row, encode};
use crate::mcp::Outcome;
use crate::store::Store;
use crate::units::Time;

/// Which entries to read. Every field that is set must match exactly.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub since: Option<Time>,
    /// Exclusive.
    pub until: Option<Time>,
    /// A call's key, or an event's actor.
    pub key: Option<String>,
    pub upstream: Option<String>,
    pub method: Option<String>,
    pub tool: Option<String>,
    /// Any of these; all if empty.
    pub outcomes: Vec<Outcome>,
    pub id: Option<CallId>,
    /// Only the newest so many.
    pub limit: Option<usize>,
    /// Events too, unless a field that only calls have is set.
    pub events: bool,
}

impl Query {
    pub fn matches(&self, entry: &Entry) -> bool {
        let is = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let fields = match entry {
            Entry::Event(event) => self.wants_events() && is(&self.key, &event.actor),
            Entry::Call(row) => {
                is(&self.key, &row.key)
                    && is(&self.upstream, &row.upstream)
                    && is(&self.method, &row.method)
                    && (self.tool.is_none() || self.tool == row.tool)
                    && (self.outcomes.is_empty() || self.outcomes.contains(&row.outcome))
                    && self.id.is_none_or(|id| id == row.id)
            }
        };
        let time = entry.time();
        fields && self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// The members of a call's record that must be as given.
    pub(super) fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = [("tool", &self.tool), ("key", &self.key), ("upstream", &self.upstream), ("method", &self.method)];
        names.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    pub(super) fn wants_events(&self) -> bool {
        let named = [&self.upstream, &self.method, &self.tool].iter().any(|name| name.is_some());
        self.events && !named && self.outcomes.is_empty() && self.id.is_none()
    }
}

/// Passes over most calls that a query does not match without parsing them.
pub(super) struct Sieve {
    id: Option<CallId>,
    names: Vec<Finder<'static>>,
    /// Empty if any outcome may match.
    outcomes: Vec<Finder<'static>>,
    unknown: bool,
}

impl Sieve {
    pub fn new(query: &Query) -> Self {
        let finder = |name, value: &str| Finder::new(&encode::needle(name, value)).into_owned();
        Self {
            id: query.id,
            names: query.names().map(|(name, value)| finder(name, value)).collect(),
            outcomes: query.outcomes.iter().map(|outcome| finder("outcome", outcome.as_str())).collect(),
            unknown: query.outcomes.contains(&Outcome::Unknown),
        }
    }

    pub fn passes_id(&self, id: CallId) -> bool {
        self.id.is_none_or(|wanted| wanted == id)
    }

    pub fn passes_call(&self, call: &[u8]) -> bool {
        self.names.iter().all(|name| name.find(call).is_some())
    }

    pub fn passes_end(&self, call: &[u8], end: Option<&[u8]>) -> bool {
        self.outcomes.is_empty()
            || (self.unknown && end.is_none())
            || self.outcomes.iter().any(|outcome| outcome.find(end.unwrap_or(call)).is_some())
    }
}

/// The reading side of the journal: every process's stream, as one list in order of time.
#[derive(Clone)]
pub struct Log {
    pub(super) root: PathBuf,
    pub(super) fleet: Option<Arc<Fleet>>,
}

impl Log {
    /// The journal in a state folder.
    pub fn local(state: &Path) -> Self {
        Self { root: segment::root(state), fleet: None }
    }

    /// Every replica's journal if the store is PostgreSQL, and otherwise [`Self::local`]. Needs a tokio runtime.
    pub fn new(state: &Path, store: &Store) -> Self {
        Self { fleet: store.is_shared().then(|| Arc::new(Fleet::new(store.clone()))), ..Self::local(state) }
    }

    /// Copies to PostgreSQL what this machine has written so far. With a local log there is nothing to do.
    pub async fn ship(&self) -> io::Result<()> {
        match &self.fleet {
            Some(fleet) => fleet.ship(&self.root).await,
            None => Ok(()),
        }
    }

    /// Ships each second, through outages, and applies `retention` to the copy. With a local log it ends at once.
    pub async fn keep_shipping(self, retention: Option<Duration>) {
        if let Some(fleet) = &self.fleet {
            fleet.keep_shipping(&self.root, retention).await;
        }
    }

    /// How far the fleet's log may be behind this machine's; zero without PostgreSQL.
    pub fn lag(&self) -> Duration {
        self.fleet.as_ref().map_or(Duration::ZERO, |fleet| fleet.lag())
    }

    /// The heads of this machine's streams as PostgreSQL has them, for [`verify`](super::verify). Blocks.
    pub fn shipped_heads(&self) -> io::Result<Vec<Head>> {
        self.fleet.as_ref().map_or(Ok(Vec::new()), |fleet| fleet.heads(&self.root))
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
        self.scan(query, &mut |found| Ok(visit(found.entry))).map(drop)
    }

    /// Visits the entries that match, oldest first, and gives a follower for those that come later. Blocks.
    ///
    /// Ends are joined to calls from the newest back, so the matches pass through a temporary file.
    pub fn oldest_first(&self, query: &Query, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<Follower> {
        let mut spool = BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
        let marks = self.scan(query, &mut |found| spool.write_all(&found.lines).map(ControlFlow::Continue))?;
        let mut spool = Reader::plain(spool.into_inner()?, "a temporary file".into())?;
        let (mut offset, mut end) = (spool.length, None);
        while let Some(block) = spool.before(offset, i64::MAX)? {
            offset = block.start;
            for line in chain::lines(&block.bytes).collect::<Vec<_>>().into_iter().rev().filter_map(Line::read) {
                match line.kind {
                    Kind::End(_) => end = Some(line.text.to_vec()),
                    _ => entry(&line, end.take().as_deref()).map_or(Ok(()), &mut visit)?,
                }
            }
        }
        Ok(Follower::new(self.clone(), query.clone(), marks))
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>) -> io::Result<Marks> {
        let mut left = if query.id.is_some() { 1 } else { query.limit.unwrap_or(usize::MAX) };
        let mut counted = |found| {
            let Some(after) = left.checked_sub(1) else { return Ok(ControlFlow::Break(())) };
            left = after;
            let flow = visit(found)?;
            Ok(if left == 0 { ControlFlow::Break(()) } else { flow })
        };
        match &self.fleet {
            Some(fleet) => fleet.backwards(query, &mut counted),
            None => scan::backwards(&self.root, query, &mut counted),
        }
    }
}

/// The entry that a call's or an event's record stands for.
pub(super) fn entry(line: &Line<'_>, end: Option<&[u8]>) -> Option<Entry> {
    match line.kind {
        Kind::Call(_) => Row::join(line.text, end).map(Entry::Call),
        Kind::Event => Event::read(line.text).map(Entry::Event),
        Kind::End(_) | Kind::Segment => None,
    }
}
