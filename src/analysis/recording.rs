//! Calls to learn from: those in the journal with their captures, or those in an exported capture file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::audit::{CaptureKind, Captures, Entry, Log, Query, Row};
use crate::units::Time;
use crate::wire::json;

/// The version of the capture file, stated on its first line.
const VERSION: u32 = 1;
/// The longest line of a capture file: a call, its request and its response.
const MAX_LINE: u64 = 128 << 20;

/// The most changes to tools that are read, the newest first.
const MAX_TOOL_CHANGES: usize = 100_000;

/// Each upstream's tools, as `{"tools":[…]}`.
pub type ToolLists = BTreeMap<String, Box<RawValue>>;

/// When each tool's definition last changed, by upstream and then tool.
pub type ToolChanges = BTreeMap<String, BTreeMap<String, Time>>;

/// The first line of a capture file.
#[derive(Serialize, Deserialize)]
struct Header {
    tidegate_capture: u32,
    tool_lists: ToolLists,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_changes: Vec<ToolChange>,
}

/// A tool that changed, or was added to its upstream's list.
#[derive(Serialize, Deserialize)]
struct ToolChange {
    time: Time,
    upstream: String,
    tool: String,
}

/// A call with whatever was captured of it; every line of a capture file after the first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub call: Row,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Box<RawValue>>,
}

impl Exchange {
    /// The arguments that the caller sent, or why they are not known. A captured request is never shortened.
    pub fn arguments(&self) -> Result<&str, &'static str> {
        match (&self.request, self.call.altered()) {
            (_, None) => Ok(self.call.arguments_text()),
            (Some(request), Some(why)) if !self.call.masked => json::at(request.get(), &["params", "arguments"])
                .filter(|_| self.call.method == "tools/call")
                .ok_or(why),
            (_, Some(why)) => Err(why),
        }
    }
}

/// Where recorded calls come from. Every method blocks.
#[derive(Clone)]
pub enum Recording {
    /// The log, and the state folder that holds the captures.
    Journal(Log, PathBuf),
    File(PathBuf),
}

impl Recording {
    pub fn tool_lists(&self) -> io::Result<ToolLists> {
        match self {
            Self::File(path) => Ok(Lines::open(path)?.1.tool_lists),
            Self::Journal(_, state) => {
                let lists = Captures::open(state, |kind| kind == CaptureKind::ToolList)?.tool_lists();
                Ok(lists.into_iter().filter_map(|list| Some((list.upstream, list.body?))).collect())
            }
        }
    }

    /// The last change to each tool within the time that `query` covers.
    pub fn tool_changes(&self, query: &Query) -> io::Result<ToolChanges> {
        let mut last = ToolChanges::new();
        for ToolChange { time, upstream, tool } in self.all_tool_changes(query)? {
            let known = last.entry(upstream).or_default().entry(tool).or_insert(time);
            *known = time.max(*known);
        }
        Ok(last)
    }

    fn all_tool_changes(&self, query: &Query) -> io::Result<Vec<ToolChange>> {
        let mut changes = Vec::new();
        if let Self::File(path) = self {
            changes = Lines::open(path)?.1.tool_changes;
        } else {
            let (since, until, key) = (query.since, query.until, Some("gateway".into()));
            self.newest_first(&Query { since, until, key, events: true, ..Query::default() }, |entry| {
                if let Entry::Event(event) = entry
                    && ["tool.changed", "tool.appeared"].contains(&event.event.as_str())
                    && let [Some(upstream), Some(tool)] =
                        ["upstream", "tool"].map(|key| json::at(event.details.get(), &[key]).and_then(json::string))
                    && changes.len() < MAX_TOOL_CHANGES
                {
                    changes.push(ToolChange { time: event.time, upstream: upstream.into(), tool: tool.into() });
                }
            })?;
        }
        changes.retain(|change| query.until.is_none_or(|until| change.time < until));
        changes.retain(|change| query.upstream.as_ref().is_none_or(|wanted| *wanted == change.upstream));
        Ok(changes)
    }

    /// About when the recording begins.
    pub fn start(&self) -> io::Result<Option<Time>> {
        match self {
            Self::Journal(log, _) => log.start(),
            Self::File(path) => Ok(Lines::open(path)?.0.next()?.map(|exchange| exchange.call.time)),
        }
    }

    /// Visits the calls that match, oldest first. Only those that are `wanted` need come with their captures.
    pub fn exchanges(
        &self,
        query: &Query,
        wanted: fn(&Row) -> bool,
        mut visit: impl FnMut(Exchange) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::File(path) => {
                let (mut lines, offsets) = Lines::matching(path, query)?;
                offsets.into_iter().try_for_each(|offset| lines.at(offset)?.map_or(Ok(()), &mut visit))
            }
            Self::Journal(log, state) => {
                let mut index = None;
                let mut take = |call: Row| {
                    if !wanted(&call) {
                        return visit(Exchange { call, request: None, response: None });
                    }
                    let captures = match &index {
                        Some(captures) => captures,
                        None => index.insert(Captures::open(state, |kind| kind != CaptureKind::ToolList)?),
                    };
                    let [request, response] =
                        [CaptureKind::Request, CaptureKind::Response].map(|kind| captures.get(call.id, kind)?.body);
                    visit(Exchange { call, request, response })
                };
                log.oldest_first(query, |entry| entry.into_call().map_or(Ok(()), &mut take)).map(drop)
            }
        }
    }

    /// Visits the entries that match, newest first, without their captures.
    pub fn newest_first(&self, query: &Query, mut visit: impl FnMut(Entry)) -> io::Result<()> {
        match self {
            Self::Journal(log, _) => log.newest_first(query, |entry| {
                visit(entry);
                ControlFlow::Continue(())
            }),
            Self::File(path) => {
                let (mut lines, offsets) = Lines::matching(path, query)?;
                for offset in offsets.into_iter().rev() {
                    lines.at(offset)?.into_iter().for_each(|exchange| visit(Entry::Call(exchange.call)));
                }
                Ok(())
            }
        }
    }

    /// Writes the calls that match as a capture file, and says how many there were.
    pub fn export(&self, query: &Query, out: &mut impl Write) -> io::Result<u64> {
        let mut tool_lists = self.tool_lists()?;
        tool_lists.retain(|upstream, _| query.upstream.as_ref().is_none_or(|wanted| wanted == upstream));
        let tool_changes = self.all_tool_changes(query)?;
        serde_json::to_writer(&mut *out, &Header { tidegate_capture: VERSION, tool_lists, tool_changes })?;
        out.write_all(b"\n")?;
        let mut count = 0;
        self.exchanges(
            query,
            |_| true,
            |exchange| {
                count += 1;
                serde_json::to_writer(&mut *out, &exchange)?;
                out.write_all(b"\n")
            },
        )?;
        Ok(count)
    }
}

struct Lines<'a> {
    path: &'a Path,
    file: BufReader<File>,
    line: Vec<u8>,
    /// Where the next line starts, and the number of the last one read in order.
    offset: u64,
    number: u64,
}

impl<'a> Lines<'a> {
    fn open(path: &'a Path) -> io::Result<(Self, Header)> {
        let file =
            File::open(path).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
        let mut lines = Self { path, file: BufReader::new(file), line: Vec::new(), offset: 0, number: 0 };
        lines.read()?;
        let version =
            str::from_utf8(&lines.line).ok().and_then(|line| json::at(line, &["tidegate_capture"])?.parse().ok());
        match version {
            Some(VERSION) => {}
            Some(other) => {
                return Err(lines.wrong(format!("version {other} needs a newer tidegate; this one reads {VERSION}")));
            }
            None => return Err(lines.wrong("this is not a capture file; make one with `tidegate log export`")),
        }
        let header = serde_json::from_slice(&lines.line).map_err(|error| lines.wrong(error))?;
        Ok((lines, header))
    }

    /// Reads the whole file, so that a damaged line is reported before any call is acted on.
    fn matching(path: &'a Path, query: &Query) -> io::Result<(Self, Vec<u64>)> {
        let (mut lines, mut offsets) = (Self::open(path)?.0, Vec::new());
        while let (offset, Some(exchange)) = (lines.offset, lines.next()?) {
            offsets.extend(query.matches(&Entry::Call(exchange.call)).then_some(offset));
        }
        offsets.drain(..offsets.len().saturating_sub(query.limit.unwrap_or(usize::MAX)));
        Ok((lines, offsets))
    }

    fn read(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.number += 1;
        self.offset += (&mut self.file).take(MAX_LINE + 1).read_until(b'\n', &mut self.line)? as u64;
        if self.line.len() as u64 > MAX_LINE && !self.line.ends_with(b"\n") {
            return Err(self.wrong(format!("a line of a capture file may take at most {} MiB", MAX_LINE >> 20)));
        }
        Ok(!self.line.is_empty())
    }

    fn next(&mut self) -> io::Result<Option<Exchange>> {
        while self.read()? {
            if !self.line.trim_ascii().is_empty() {
                return serde_json::from_slice(&self.line).map(Some).map_err(|error| self.wrong(error));
            }
        }
        Ok(None)
    }

    fn at(&mut self, offset: u64) -> io::Result<Option<Exchange>> {
        if offset != self.offset {
            self.file.seek_relative(offset as i64 - self.offset as i64)?;
            self.offset = offset;
        }
        self.next()
    }

    fn wrong(&self, cause: impl std::fmt::Display) -> io::Error {
        io::Error::new(ErrorKind::InvalidData, format!("{}, line {}: {cause}", self.path.display(), self.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_past_the_limit_is_refused_as_that() {
        let read = |length: u64| {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(b"{\"tidegate_capture\":1,\"tool_lists\":{}}\n").unwrap();
            file.as_file().set_len(file.as_file().metadata().unwrap().len() + length).unwrap();
            File::options().append(true).open(file.path()).unwrap().write_all(b"\n").unwrap();
            let mut lines = Lines::open(file.path()).unwrap().0;
            lines.read().map(|_| lines.line.len() as u64)
        };
        assert_eq!(read(MAX_LINE).unwrap(), MAX_LINE + 1);
        let error = read(MAX_LINE + 1).unwrap_err().to_string();
        assert!(error.ends_with("line 2: a line of a capture file may take at most 128 MiB"), "{error}");
    }
}
