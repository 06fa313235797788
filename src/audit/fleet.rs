//! The replicas' journals in PostgreSQL: shipping this machine's records there, and reading everyone's back.
//!
//! The files stay the record that calls wait for. The copy trails them by about a second, or by an outage.

use std::collections::HashMap;
use std::fmt::Write;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::chain::{self, Head, Kind, Line};
use super::scan::{Found, Marks};
use super::tail::Tail;
use super::{Query, encode, id, query, segment};
use crate::store::{self, Store, args};
use crate::units::Time;

const SHIP_EVERY: Duration = Duration::from_secs(1);
/// The most rows that one statement looks at or deletes, which keeps it inside the store's deadline.
const MAX_PAGE: i64 = 2000;

const SHIP: &str = r"
    WITH records AS (
        INSERT INTO journal
        SELECT $1, part[1]::bigint, part[2], NULLIF(part[3], ''), part[4]::bigint, part[5]
        FROM unnest(string_to_array($2, E'\n')) AS record, string_to_array(record, E'\t') AS part
        ON CONFLICT DO NOTHING
    )
    INSERT INTO journal_streams VALUES ($1, $3)
    ON CONFLICT (stream) DO UPDATE SET seq = GREATEST(journal_streams.seq, EXCLUDED.seq)";

/// One page of entries before a position, narrowed to those that may match, and its last for the next position.
const PAGE: &str = r"
    SELECT time, stream, seq, line, ending FROM (
        SELECT *, row_number() OVER (ORDER BY time DESC, stream DESC, seq DESC) AS place FROM (
            SELECT * FROM journal
            WHERE (time, stream, seq) < ($1, $2, $3) AND time >= $4 AND kind IN ('call', $5) /* id */
            ORDER BY time DESC, stream DESC, seq DESC LIMIT $6
        ) AS page
    ) AS entry LEFT JOIN LATERAL (
        SELECT line AS ending FROM journal WHERE call = entry.call AND kind = 'end' ORDER BY time DESC, seq DESC LIMIT 1
    ) AS last ON true
    WHERE place = $6 OR kind = 'event' OR
        NOT EXISTS (SELECT FROM unnest(string_to_array($7, E'\n')) AS name WHERE strpos(line, name) = 0)
    ORDER BY place";

pub struct Fleet {
    store: Store,
    /// Readers block, and borrow the runtime for their queries.
    runtime: Handle,
    tails: tokio::sync::Mutex<HashMap<String, Tail>>,
    /// Every record from before this moment is in PostgreSQL.
    caught_up: parking_lot::Mutex<Instant>,
}

impl Fleet {
    pub fn new(store: Store) -> Self {
        Self { store, runtime: Handle::current(), tails: Default::default(), caught_up: Instant::now().into() }
    }

    pub fn lag(&self) -> Duration {
        self.caught_up.lock().elapsed()
    }

    /// Ships every stream in the folder, whoever wrote it. Shipping a record twice does no harm.
    pub async fn ship(&self, root: &Path) -> io::Result<()> {
        let mut tails = self.tails.lock().await;
        let (root, started) = (root.to_owned(), Instant::now());
        let streams = tokio::task::spawn_blocking(move || segment::streams(&root)).await??;
        for stream in streams {
            let name = segment::name(&stream);
            // Asked each time, so that a database restored from a backup is caught up too.
            let shipped = self.store.read_one("SELECT seq FROM journal_streams WHERE stream = $1", args![name]).await;
            let shipped = shipped.and_then(|row| row.map_or(Ok(0), |mut row| row.take())).map_err(io::Error::other)?;
            let mut tail =
                tails.remove(&name).filter(|tail| tail.seq == shipped).unwrap_or(Tail::after(stream, shipped));
            let began = id::now_micros();
            loop {
                let (moved, batch) =
                    tokio::task::spawn_blocking(move || next_batch(&mut tail).map(|batch| (tail, batch))).await??;
                tail = moved;
                let Some((batch, newest)) = batch else { break };
                self.store.run(SHIP, args![name, batch, tail.seq as i64]).await.map_err(io::Error::other)?;
                if newest >= began {
                    break;
                }
            }
            tails.insert(name, tail);
        }
        *self.caught_up.lock() = started;
        Ok(())
    }

    pub async fn keep_shipping(&self, root: &Path, retention: Option<Duration>) {
        let mut failing = false;
        loop {
            let shipped = match (self.ship(root).await, retention) {
                (Ok(()), Some(retention)) => self.expire(retention).await.map_err(io::Error::other),
                (shipped, _) => shipped,
            };
            match (&shipped, failing) {
                (Err(error), false) => tracing::warn!("audit records wait on this machine's disk: {error}"),
                (Ok(()), true) => tracing::info!("the fleet's audit log has caught up"),
                _ => {}
            }
            failing = shipped.is_err();
            tokio::time::sleep(SHIP_EVERY).await;
        }
    }

    async fn expire(&self, retention: Duration) -> store::Result<()> {
        let sql = "DELETE FROM journal WHERE (stream, seq) IN
            (SELECT stream, seq FROM journal WHERE time < $1 ORDER BY time LIMIT $2) RETURNING seq";
        let before = id::micros_ago(retention);
        while self.store.run(sql, args![before, MAX_PAGE]).await?.len() as i64 == MAX_PAGE {}
        Ok(())
    }

    fn read(&self, sql: &str, args: &[&dyn store::Parameter]) -> io::Result<Vec<store::Row>> {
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

    /// The last record shipped from each of the streams in the folder.
    pub fn heads(&self, root: &Path) -> io::Result<Vec<Head>> {
        let (sql, mut heads) = ("SELECT line FROM journal WHERE stream = $1 ORDER BY seq DESC LIMIT 1", Vec::new());
        for stream in segment::streams(root)?.iter().map(|stream| segment::name(stream)) {
            let Some(mut row) = self.read(sql, args![stream])?.pop() else { continue };
            let line: String = row.take().map_err(io::Error::other)?;
            heads.extend(Line::read(line.as_bytes()).map(|line| Head { stream, seq: line.seq, hash: line.hash() }));
        }
        Ok(heads)
    }

    /// As [`scan::backwards`](super::scan::backwards).
    pub fn backwards(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<Marks> {
        let (marks, sieve) = (self.marks()?, query::Sieve::new(query));
        let micros = |time: Option<Time>, otherwise| time.map_or(otherwise, |time| time.timestamp_micros());
        let (since, mut before) = (micros(query.since, i64::MIN), (micros(query.until, i64::MAX), String::new(), 0));
        let sql = query.id.map_or(PAGE.into(), |id| PAGE.replace("/* id */", &format!("AND call = '{id}'")));
        let kind = if query.wants_events() { "event" } else { "call" };
        let names: Vec<_> = query.names().map(|(name, value)| encode::needle(name, value)).collect();
        let names = String::from_utf8_lossy(&names.join(&b'\n')).into_owned();
        // The console asks for the latest few, which a small first page answers.
        let mut page = 200;
        loop {
            let rows = self.read(&sql, args![before.0, before.1, before.2, since, kind, page, names])?;
            if rows.is_empty() {
                return Ok(marks);
            }
            for mut row in rows {
                let mut columns =
                    || Ok::<_, store::Error>(((row.take()?, row.take()?, row.take()?), row.take()?, row.take()?));
                let (position, line, end): (_, String, Option<String>) = columns().map_err(io::Error::other)?;
                before = position;
                let known = marks.get(&before.1).is_some_and(|mark| before.2 <= *mark as i64);
                let found = Line::read(line.as_bytes()).filter(|_| known);
                let found =
                    found.and_then(|line| Found::matching(&line, end.as_deref().map(str::as_bytes), query, &sieve));
                if found.map(&mut *visit).transpose()?.is_some_and(|flow| flow.is_break()) {
                    return Ok(marks);
                }
            }
            page = MAX_PAGE;
        }
    }
}

/// The next records as the rows that [`SHIP`] takes, and when the newest was written. No record holds a raw tab.
fn next_batch(tail: &mut Tail) -> io::Result<Option<(String, i64)>> {
    let Some(block) = tail.next()? else { return Ok(None) };
    // Otherwise a power cut could take back a record that was shipped, and its number be given to another.
    tail.sync()?;
    let (mut batch, mut newest) = (String::new(), 0);
    for line in chain::lines(&block).filter_map(Line::read) {
        let (kind, call, time) = match line.kind {
            Kind::Call(id) => ("call", Some(id), query::entry(&line, None).map(|call| call.time().timestamp_micros())),
            Kind::End(id) => ("end", Some(id), None),
            Kind::Event => ("event", None, None),
            Kind::Segment => ("segment", None, None),
        };
        let (call, text) = (call.map(|id| id.to_string()).unwrap_or_default(), String::from_utf8_lossy(line.text));
        let _ = writeln!(batch, "{}\t{kind}\t{call}\t{}\t{text}", line.seq, time.unwrap_or(line.at));
        newest = line.at;
    }
    batch.pop();
    Ok(Some((batch, newest)))
}
