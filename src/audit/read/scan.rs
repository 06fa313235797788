//! Reading all streams from the newest record back.
//!
//! Backwards, an end comes before its call and the last end comes first, so the join holds only the calls that were
//! running at the moment being read.

use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use super::query::Matcher;
use super::row::Entry;
use crate::audit::chain::{Kind, Line};
use crate::audit::id::{CallId, ID_SLACK};
use crate::audit::index::{Index, Sought};
use crate::audit::segment::{self, Reader, Segment};

/// The most ends that wait for their calls. Past it the oldest ids give way, and those calls read as `unknown`.
const MAX_ENDS: usize = 500_000;
/// The most bytes of entries held back to put them in order of arrival. A call is written when it is released, so
/// one that was held is behind those that arrived after it.
const MAX_REORDERED: usize = 8 << 20;

/// For each stream, the number of its newest record when reading began.
pub type Marks = HashMap<String, u64>;

/// How far a reading got.
pub struct Scanned {
    pub marks: Marks,
    /// If the deadline ended it: every match from this time on was visited, and no earlier one.
    pub stopped_at: Option<i64>,
}

pub struct Found {
    pub entry: Entry,
    /// Its record and then its end's, each with a line feed.
    pub lines: Vec<u8>,
}

impl Found {
    pub fn matching(line: &Line<'_>, end: Option<&[u8]>, matcher: &Matcher) -> Option<Self> {
        if line.kind != Kind::Event && !matcher.may_match_ended(line.text, end) {
            return None;
        }
        if matcher.query.until.is_some_and(|until| line.time() >= until.timestamp_micros()) {
            return None;
        }
        let entry = Entry::read(line, end).filter(|entry| matcher.matches(entry))?;
        let lines = match end {
            Some(end) => [line.text, b"\n", end, b"\n"].concat(),
            None => [line.text, b"\n"].concat(),
        };
        Some(Self { entry, lines })
    }
}

/// Visits the entries that match, newest first, until `visit` breaks or the deadline passes.
pub fn backwards(
    root: &Path,
    matcher: &Matcher,
    mut deadline: Option<Instant>,
    visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
) -> io::Result<Scanned> {
    let query = &matcher.query;
    let mut least = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()) / 2);
    let id_time = query.id.map(CallId::micros);
    let newest = id_time.or(query.until.map(|until| until.timestamp_micros() + ID_SLACK)).unwrap_or(i64::MAX);
    // By id the scan stops at the call; the slack matters only for an id that is not there.
    let oldest = id_time.map(|time| time - ID_SLACK).max(query.since.map(|since| since.timestamp_micros()));
    let until = query.until.map_or(i64::MAX, |until| until.timestamp_micros());
    let since = id_time.max(query.since.map(|since| since.timestamp_micros())).unwrap_or(i64::MIN);
    let sought = Sought { terms: query.terms(), since, until };
    let (mut cursors, mut marks, mut order) = (Vec::new(), Marks::new(), BinaryHeap::new());
    for stream in segment::streams(root)? {
        let mut cursor = Cursor { newest, sought: sought.clone(), ..Cursor::new(&stream)? };
        if let Some(line) = cursor.advance()? {
            marks.insert(segment::name(&stream), line.seq);
            order.push((line.at, cursors.len()));
            cursors.push(cursor);
        }
    }
    let (mut join, mut last_at) = (Join::new(matcher), i64::MAX);
    'streams: while let Some((_, index)) = order.pop() {
        let (cursor, rival) = (&mut cursors[index], order.peek().map_or(i64::MIN, |(at, _)| *at));
        let mut next = cursor.current();
        while let Some(line) = next {
            if oldest.is_some_and(|oldest| line.at < oldest) {
                continue 'streams;
            }
            if line.at < rival {
                order.push((line.at, index));
                continue 'streams;
            }
            // It stops only between two instants, and once it is past `until`, so that the next reading gets further.
            let next_until = line.at + 1;
            if let Some(least) = least.take_if(|_| next_until < until) {
                // Getting back to `until` may have used up the time, so the search itself has half of it anyway.
                deadline = deadline.max(Some(Instant::now() + least));
            }
            if line.at < last_at && next_until < until && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                let stopped_at = join.release(next_until, visit)?.is_continue().then_some(next_until);
                return Ok(Scanned { marks, stopped_at });
            }
            last_at = line.at;
            join.take(&line);
            if join.release(if query.id.is_some() { i64::MIN } else { line.at }, visit)?.is_break() {
                return Ok(Scanned { marks, stopped_at: None });
            }
            next = cursor.advance()?;
        }
    }
    join.release(i64::MIN, visit).map(|_| Scanned { marks, stopped_at: None })
}

struct Join<'a> {
    matcher: &'a Matcher,
    ends: BTreeMap<CallId, Vec<u8>>,
    /// By time, then by order in the log.
    held: BTreeMap<(i64, u64), Box<Found>>,
    held_bytes: usize,
    position: u64,
}

impl<'a> Join<'a> {
    fn new(matcher: &'a Matcher) -> Self {
        Self { matcher, ends: BTreeMap::new(), held: BTreeMap::new(), held_bytes: 0, position: u64::MAX }
    }

    fn take(&mut self, line: &Line<'_>) {
        let end = match line.kind {
            Kind::End(id) if self.matcher.matches_id(id) => {
                self.ends.entry(id).or_insert_with(|| line.text.to_vec());
                // The calls of these were in blocks that an index ruled out.
                while self.ends.last_key_value().is_some_and(|(id, _)| id.micros() - ID_SLACK > line.at) {
                    self.ends.pop_last();
                }
                if self.ends.len() > MAX_ENDS {
                    self.ends.pop_first();
                }
                return;
            }
            Kind::Call(id) if self.matcher.matches_id(id) => self.ends.remove(&id),
            Kind::Event if self.matcher.query.wants_events() => None,
            _ => return,
        };
        if let Some(found) = Found::matching(line, end.as_deref(), self.matcher) {
            self.held_bytes += found.lines.len();
            self.position -= 1;
            self.held.insert((found.entry.time().timestamp_micros(), self.position), Box::new(found));
        }
    }

    /// Gives up the entries that arrived after `at`: no record still to be read can be newer than those.
    fn release(
        &mut self,
        at: i64,
        visit: &mut dyn FnMut(Found) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<ControlFlow<()>> {
        while let Some(newest) = self.held.last_entry()
            && (newest.key().0 >= at || self.held_bytes > MAX_REORDERED)
        {
            let found = newest.remove();
            self.held_bytes -= found.lines.len();
            if visit(*found)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// One stream's records, newest first.
pub struct Cursor {
    segments: Vec<Segment>,
    reader: Option<(u64, Reader)>,
    /// Sealed blocks that are only about calls newer than this are passed over.
    newest: i64,
    /// And so are those that an index rules out.
    sought: Sought,
    block: Vec<u8>,
    /// Where the current line lies in `block`.
    line: std::ops::Range<usize>,
}

impl Cursor {
    pub fn new(stream: &Path) -> io::Result<Self> {
        let (segments, newest, sought) = (Segment::list(stream)?, i64::MAX, Sought::ALL);
        Ok(Self { segments, reader: None, newest, sought, block: Vec::new(), line: 0..0 })
    }

    fn current(&self) -> Option<Line<'_>> {
        Line::read(&self.block[self.line.clone()])
    }

    /// Moves to the record before. Lines that are no records are left to `verify`.
    pub fn advance(&mut self) -> io::Result<Option<Line<'_>>> {
        loop {
            if self.line.start == 0 && !self.load()? {
                return Ok(None);
            }
            let end = self.line.start - 1;
            let start = memchr::memrchr(b'\n', &self.block[..end]).map_or(0, |feed| feed + 1);
            self.line = start..end;
            if let Some(Line { seq, at, kind, .. }) = self.current() {
                return Ok(Some(Line { seq, at, kind, text: &self.block[start..end] }));
            }
        }
    }

    fn load(&mut self) -> io::Result<bool> {
        loop {
            if let Some((offset, reader)) = &mut self.reader
                && let Some(block) = reader.before(*offset, self.newest)?
            {
                (*offset, self.line, self.block) = (block.start, block.bytes.len()..block.bytes.len(), block.bytes);
                return Ok(true);
            }
            let Some(segment) = self.segments.pop() else { return Ok(false) };
            self.reader = match segment.open() {
                Ok(mut reader) => {
                    self.narrow(&segment, &mut reader);
                    Some((reader.length, reader))
                }
                // Retention removed it meanwhile.
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
        }
    }

    fn narrow(&mut self, segment: &Segment, reader: &mut Reader) {
        if reader.is_sealed()
            && !self.sought.is_all()
            && let Some(index) = Index::read(segment)
        {
            reader.keep(&index.select(&self.sought));
            if index.starts_before(self.sought.since.saturating_sub(ID_SLACK)) {
                self.segments.clear();
            }
        }
    }
}
