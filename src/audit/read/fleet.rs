//! Reading the replicas' journals from PostgreSQL.
//!
//! The files stay the record that calls wait for. The copy trails them by about a second, or by an outage.
//!
//! A state folder that is restored or copied continues its streams from an earlier record, so one stream can have
//! several branches. The first to be shipped keeps the stream's name, and the others are `<stream>+1`, `<stream>+2`…

use std::fmt::Write;
use std::io;
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::time::Instant;

use tokio::runtime::Handle;

use super::fleet_index::{self, Lookup};
use super::query::Matcher;
use super::scan::{Found, Marks, Scanned};
use crate::audit::chain::{Hash, Line};
use crate::store::{self, Parameter, Store, args};
use crate::units::Time;

/// The most rows that one statement returns or deletes, and the most that it searches. They keep it inside the
/// store's deadline.
pub const MAX_PAGE: i64 = 2000;
const MAX_SEARCHED: i64 = 20_000;

const BRANCHES: &str = "
    SELECT branch.stream, branch.seq, COALESCE(left(right(line, 34), 32), hash)
    FROM journal_streams AS branch LEFT JOIN journal USING (stream, seq)
    WHERE split_part(branch.stream, '+', 1) = $1";
const RECORDS: &str = "
    SELECT stream, line FROM journal WHERE seq BETWEEN $2 AND $3
    AND stream = ANY (ARRAY(SELECT stream FROM journal_streams WHERE split_part(stream, '+', 1) = $1))";
/// How far back from a time one statement may search.
const SEARCH_START: &str = "SELECT time FROM journal WHERE time <= $1 ORDER BY time DESC OFFSET $2 LIMIT 1";
/// The entries before a position, each with its last end. [`narrowing`] goes between the two parts.
const PAGE: [&str; 2] = [
    "SELECT time, stream, seq, line, ending FROM journal AS entry LEFT JOIN LATERAL (
        SELECT line AS ending FROM journal WHERE call = entry.call AND kind = 'end' ORDER BY time DESC, seq DESC LIMIT 1
    ) AS last ON true
    WHERE (time, stream, seq) < ($1, $2, $3) AND time >= $4 AND kind IN ('call', $5)",
    " ORDER BY time DESC, stream DESC, seq DESC LIMIT $6",
];

#[derive(Clone)]
pub struct Fleet {
    pub store: Store,
    /// Readers block, and borrow the runtime for their queries.
    pub runtime: Handle,
}

/// The last record shipped of one branch of a stream.
#[derive(Clone)]
pub struct Branch {
    pub name: String,
    pub seq: u64,
    /// `None` if an earlier release shipped the record, and retention has since deleted it.
    pub hash: Option<Hash>,
}

impl Fleet {
    pub fn new(store: Store) -> Self {
        Self { store, runtime: Handle::current() }
    }

    pub async fn branches(&self, stream: &str) -> io::Result<Vec<Branch>> {
        let branch = |mut row: store::Row| {
            let (name, seq, hash): (_, _, Option<String>) = (row.take()?, row.take()?, row.take()?);
            Ok(Branch { name, seq, hash: hash.and_then(|hash| hash.as_bytes().try_into().ok()) })
        };
        let rows = self.store.read(BRANCHES, args![stream]).await;
        rows.and_then(|rows| rows.into_iter().map(branch).collect()).map_err(io::Error::other)
    }

    /// The records with these numbers in every branch of a stream, each after its branch's name.
    pub async fn records(&self, stream: &str, seqs: RangeInclusive<u64>) -> io::Result<Vec<(String, String)>> {
        let rows = self.store.read(RECORDS, args![stream, *seqs.start() as i64, *seqs.end() as i64]).await;
        let record = |mut row: store::Row| Ok((row.take()?, row.take()?));
        rows.and_then(|rows| rows.into_iter().map(record).collect()).map_err(io::Error::other)
    }

    fn read(&self, sql: &str, args: &[&dyn Parameter]) -> io::Result<Vec<store::Row>> {
        self.runtime.block_on(self.store.read(sql, args)).map_err(io::Error::other)
    }

    pub fn start(&self) -> io::Result<Option<Time>> {
        let row = self.read("SELECT MIN(time) FROM journal", args![])?.pop();
        row.map_or(Ok(None), |mut row| row.take()).map_err(io::Error::other)
    }

    pub fn marks(&self) -> io::Result<Marks> {
        let rows = self.read("SELECT stream, seq FROM journal_streams", args![])?.into_iter();
        rows.map(|mut row| Ok((row.take()?, row.take()?))).collect::<store::Result<Marks>>().map_err(io::Error::other)
    }

    /// Some of a stream's records after `seq`, as whole lines.
    pub fn after(&self, stream: &str, seq: u64) -> io::Result<Vec<u8>> {
        let sql = "SELECT line || E'\\n' FROM journal WHERE stream = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        let rows = self.read(sql, args![stream, seq as i64, MAX_PAGE])?.into_iter();
        let lines: store::Result<String> = rows.map(|mut row| row.take::<String>()).collect();
        lines.map(String::into_bytes).map_err(io::Error::other)
    }

    /// As [`scan::backwards`](super::scan::backwards). It reads one stretch of time after another.
    pub fn backwards(
        &self,
        matcher: &Matcher,
        deadline: Option<Instant>,
        visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<Scanned> {
        let (marks, query) = (self.marks()?, &matcher.query);
        let micros = |time: Option<Time>, otherwise| time.map_or(otherwise, |time| time.timestamp_micros());
        let (since, mut until) = (micros(query.since, i64::MIN), micros(query.until, i64::MAX));
        let terms = if query.id.is_some() { Vec::new() } else { query.terms() };
        let lookup = self.runtime.block_on(Lookup::start(&self.store, terms)).map_err(io::Error::other)?;
        while since < until {
            let (start, times) = match &lookup {
                _ if query.id.is_some() => (since, None),
                None => (self.search_start(until)?.max(since), None),
                Some(lookup) => {
                    let window = self.runtime.block_on(lookup.window(&self.store, since, until - 1));
                    window.map(|window| (window.start, Some(window.times))).map_err(io::Error::other)?
                }
            };
            if self.stretch(matcher, &marks, start..until, times.as_deref(), visit)?.is_break() {
                break;
            }
            until = start;
            if since < until && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Scanned { marks, stopped_at: Some(until) });
            }
        }
        Ok(Scanned { marks, stopped_at: None })
    }

    /// Visits the matches within a stretch of time: all, or only those at `times`.
    fn stretch(
        &self,
        matcher: &Matcher,
        marks: &Marks,
        within: Range<i64>,
        times: Option<&[i64]>,
        visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<ControlFlow<()>> {
        let kind = if matcher.query.wants_events() { "event" } else { "call" };
        let (conditions, texts) = narrowing(matcher, times);
        let (sql, mut before) = (PAGE.join(&conditions), (within.end, String::new(), 0));
        // The console asks for the latest few, which a small first page answers.
        let mut page = 200;
        loop {
            let position: &[&dyn Parameter] = args![before.0, before.1, before.2, within.start, kind, page];
            let texts = texts.iter().map(|text| text as &dyn Parameter);
            let rows = self.read(&sql, &position.iter().copied().chain(texts).collect::<Vec<_>>())?;
            let is_last = (rows.len() as i64) < page;
            for mut row in rows {
                let mut columns =
                    || Ok::<_, store::Error>(((row.take()?, row.take()?, row.take()?), row.take()?, row.take()?));
                let (position, line, end): (_, String, Option<String>) = columns().map_err(io::Error::other)?;
                before = position;
                let known = marks.get(&before.1).is_some_and(|mark| before.2 <= *mark as i64);
                let found = Line::read(line.as_bytes()).filter(|_| known);
                let found = found.and_then(|line| Found::matching(&line, end.as_deref().map(str::as_bytes), matcher));
                if found.map(&mut *visit).transpose()?.is_some_and(|flow| flow.is_break()) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if is_last {
                return Ok(ControlFlow::Continue(()));
            }
            page = MAX_PAGE;
        }
    }

    /// A time before `end`, with about [`MAX_SEARCHED`] rows between the two.
    fn search_start(&self, end: i64) -> io::Result<i64> {
        let row = self.read(SEARCH_START, args![end.saturating_sub(1), MAX_SEARCHED])?.pop();
        row.map_or(Ok(i64::MIN), |mut row| row.take()).map_err(io::Error::other)
    }
}

/// The conditions that let PostgreSQL pass over calls that can't match, and their parameters, from `$7` on.
fn narrowing(matcher: &Matcher, times: Option<&[i64]>) -> (String, Vec<String>) {
    let (mut sql, mut texts) = (String::new(), Vec::new());
    let mut parameter = |text: &[u8]| {
        texts.push(String::from_utf8_lossy(text).into_owned());
        6 + texts.len()
    };
    if let Some(id) = matcher.query.id {
        let _ = write!(sql, " AND call = ${}", parameter(id.to_string().as_bytes()));
    }
    if let Some(times) = times.map(fleet_index::list) {
        let _ = write!(sql, " AND time = ANY (string_to_array(${}, ',')::bigint[])", parameter(times.as_bytes()));
    }
    for text in &matcher.in_call {
        let _ = write!(sql, " AND (kind = 'event' OR strpos(line, ${}) > 0)", parameter(text.needle()));
    }
    let either = matcher.in_either.iter().map(|text| parameter(text.needle()));
    let either: Vec<_> = either.map(|n| format!("strpos(line, ${n}) > 0 OR strpos(ending, ${n}) > 0")).collect();
    if !either.is_empty() {
        let _ = write!(sql, " AND ({})", either.join(" OR "));
    }
    (sql, texts)
}
