//! Reading records as they are written.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::chain::{self, Kind, Line};
use super::query::{self, Sieve};
use super::scan::Marks;
use super::segment::{self, Segment};
use super::{CallId, Entry, Log, Query, Row};

/// The most running calls that a follower remembers. It looks any other up when it ends.
const MAX_RUNNING: usize = 10_000;

/// A place in one stream.
pub(super) struct Tail {
    stream: PathBuf,
    /// The last record given.
    pub seq: u64,
    /// A segment's first record, and how far that segment has been read.
    place: (u64, u64),
}

impl Tail {
    pub fn after(stream: PathBuf, seq: u64) -> Self {
        Self { stream, seq, place: (0, 0) }
    }

    /// Puts what has been read on the disk, without waiting for the writer to. A sealed segment is there already.
    pub fn sync(&self) -> io::Result<()> {
        match File::options().append(true).open(Segment { stream: self.stream.clone(), first: self.place.0 }.plain()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            file => file?.sync_data(),
        }
    }

    /// The next records, as whole lines; `None` if there are none yet.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        // Listed first: a segment is whole before the next one exists.
        let segments = Segment::list(&self.stream)?;
        let current = segments.partition_point(|segment| segment.first <= self.seq + 1).saturating_sub(1);
        for segment in segments.iter().skip(current) {
            if self.place.0 != segment.first {
                self.place = (segment.first, 0);
            }
            let mut reader = match segment.open() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                reader => reader?,
            };
            if self.place.1 > reader.length {
                // A write failed part way and was taken back.
                self.place.1 = 0;
            }
            while let Some(block) = reader.after(self.place.1)? {
                self.place.1 = block.end();
                let mut fresh = Vec::new();
                for line in chain::lines(&block.bytes).filter_map(Line::read) {
                    if line.seq > self.seq {
                        self.seq = line.seq;
                        fresh.extend_from_slice(line.text);
                        fresh.push(b'\n');
                    }
                }
                if !fresh.is_empty() {
                    return Ok(Some(fresh));
                }
            }
        }
        Ok(None)
    }
}

/// Gives each call that matches a query when it ends, and each event when it happens.
pub struct Follower {
    log: Log,
    query: Query,
    sieve: Sieve,
    tails: HashMap<String, Tail>,
    /// The record of each running call, or `None` if the query can't match it.
    running: BTreeMap<CallId, Option<Vec<u8>>>,
}

impl Follower {
    pub(super) fn new(log: Log, query: Query, marks: Marks) -> Self {
        let tail = |(name, seq): (String, u64)| (name.clone(), Tail::after(log.root.join(name), seq));
        let tails = marks.into_iter().map(tail).collect();
        Self { log, sieve: Sieve::new(&query), query, tails, running: BTreeMap::new() }
    }

    /// Some of what has been written since the last time; `None` once there is no more for now. Blocks.
    pub fn poll(&mut self) -> io::Result<Option<Vec<Entry>>> {
        let blocks = self.next_blocks()?;
        let mut lines: Vec<_> = blocks.iter().flat_map(|block| chain::lines(block)).filter_map(Line::read).collect();
        lines.sort_by_key(|line| line.at);
        let mut entries = Vec::new();
        for line in &lines {
            entries.extend(self.take(line)?.filter(|entry| self.query.matches(entry)));
        }
        Ok((!blocks.is_empty()).then_some(entries))
    }

    fn next_blocks(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let shipped = self.log.fleet.as_ref().map(|fleet| fleet.marks()).transpose()?;
        let names = match &shipped {
            Some(shipped) => shipped.keys().cloned().collect(),
            None => segment::streams(&self.log.root)?.iter().map(|stream| segment::name(stream)).collect::<Vec<_>>(),
        };
        let mut blocks = Vec::new();
        for name in names {
            let tail = self.tails.entry(name.clone()).or_insert_with(|| Tail::after(self.log.root.join(&name), 0));
            match self.log.fleet.as_ref().zip(shipped.as_ref().and_then(|shipped| shipped.get(&name))) {
                None => blocks.extend(tail.next()?),
                Some((fleet, &last)) if last > tail.seq => {
                    let block = fleet.after(&name, tail.seq)?;
                    tail.seq = chain::lines(&block).last().and_then(Line::read).map_or(last, |line| line.seq);
                    blocks.push(block);
                }
                Some(_) => {}
            }
        }
        Ok(blocks)
    }

    fn take(&mut self, line: &Line<'_>) -> io::Result<Option<Entry>> {
        Ok(match line.kind {
            Kind::Call(id) if self.sieve.passes_id(id) => {
                let row = self.sieve.passes_call(line.text).then(|| Row::join(line.text, None)).flatten();
                if row.as_ref().is_some_and(|row| row.duration_ms.is_some()) {
                    return Ok(row.map(Entry::Call));
                }
                self.running.insert(id, row.map(|_| line.text.to_vec()));
                if self.running.len() > MAX_RUNNING {
                    self.running.pop_first();
                }
                None
            }
            Kind::End(id) if self.sieve.passes_id(id) => match self.running.remove(&id) {
                Some(call) => call.and_then(|call| Row::join(&call, Some(line.text))).map(Entry::Call),
                None => {
                    let mut found = None;
                    self.log.newest_first(&Query { id: Some(id), ..Query::default() }, |entry| {
                        found = Some(entry);
                        ControlFlow::Break(())
                    })?;
                    found
                }
            },
            Kind::Event => query::entry(line, None),
            _ => None,
        })
    }
}
