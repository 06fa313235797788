//! Reading the log from its oldest entry, and then following it as it grows.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use super::log::Log;
use super::query::{Matcher, Query};
use super::row::{Entry, Row};
use super::scan::Marks;
use super::tail::Tail;
use crate::audit::chain::{self, Kind, Line};
use crate::audit::id::CallId;
use crate::audit::segment::{self, Reader};

/// The most running calls that a follower remembers. It looks any other up when it ends.
const MAX_RUNNING: usize = 10_000;

impl Log {
    /// Visits the entries that match, oldest first, and gives a follower for those that come later. Blocks.
    ///
    /// Ends are joined to calls from the newest back, so the matches pass through a temporary file.
    pub fn oldest_first(&self, query: &Query, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<Follower> {
        let mut spool = BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
        let scanned = self.scan(query, None, &mut |found| spool.write_all(&found.lines).map(ControlFlow::Continue))?;
        let mut spool = Reader::plain(spool.into_inner()?, "a temporary file".into())?;
        let (mut offset, mut end) = (spool.length, None);
        while let Some(block) = spool.before(offset, i64::MAX)? {
            offset = block.start;
            for line in chain::lines(&block.bytes).collect::<Vec<_>>().into_iter().rev().filter_map(Line::read) {
                match line.kind {
                    Kind::End(_) => end = Some(line.text.to_vec()),
                    _ => Entry::read(&line, end.take().as_deref()).map_or(Ok(()), &mut visit)?,
                }
            }
        }
        Ok(Follower::new(self.clone(), query.clone(), scanned.marks))
    }
}

/// Gives each call that matches a query when it ends, and each event when it happens.
pub struct Follower {
    log: Log,
    matcher: Matcher,
    tails: HashMap<String, Tail>,
    /// The record of each running call, or `None` if the query can't match it.
    running: BTreeMap<CallId, Option<Vec<u8>>>,
}

impl Follower {
    fn new(log: Log, query: Query, marks: Marks) -> Self {
        let tail = |(name, seq): (String, u64)| (name.clone(), Tail::after(log.root.join(name), seq));
        let tails = marks.into_iter().map(tail).collect();
        Self { log, matcher: Matcher::new(query), tails, running: BTreeMap::new() }
    }

    /// Some of what has been written since the last time; `None` once there is no more for now. Blocks.
    pub fn poll(&mut self) -> io::Result<Option<Vec<Entry>>> {
        let blocks = self.next_blocks()?;
        let mut lines: Vec<_> = blocks.iter().flat_map(|block| chain::lines(block)).filter_map(Line::read).collect();
        lines.sort_by_key(|line| line.at);
        let mut entries = Vec::new();
        for line in &lines {
            entries.extend(self.take(line)?.filter(|entry| self.matcher.matches(entry)));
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
            Kind::Call(id) if self.matcher.matches_id(id) => {
                let row = self.matcher.may_match_call(line.text).then(|| Row::join(line.text, None)).flatten();
                if row.as_ref().is_some_and(|row| row.duration_ms.is_some()) {
                    return Ok(row.map(Entry::Call));
                }
                self.running.insert(id, row.map(|_| line.text.to_vec()));
                if self.running.len() > MAX_RUNNING {
                    self.running.pop_first();
                }
                None
            }
            Kind::End(id) if self.matcher.matches_id(id) => match self.running.remove(&id) {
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
            Kind::Event => Entry::read(line, None),
            _ => None,
        })
    }
}
