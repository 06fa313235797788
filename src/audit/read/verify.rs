//! Checking every stream's chain, and naming the first record that is not as it was written.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::fleet::Fleet;
use super::row::Event;
use super::tail::Tail;
use crate::audit::chain::{self, DISTURBED, EXPIRED, Head, JOURNAL, Kind, Line};
use crate::audit::index::Index;
use crate::audit::segment::{self, Segment};

/// What was found in one stream.
#[derive(Debug, Serialize)]
pub struct Verdict {
    pub stream: String,
    /// How many records are sound.
    pub records: u64,
    /// The last sound record, as [`Head`] writes it.
    pub head: Option<String>,
    /// The first thing that is wrong.
    pub fault: Option<String>,
    /// What is no fault but should be known: expired records, a torn last line.
    pub remarks: Vec<String>,
}

/// As [`chains`], and that the files and the fleet's log hold the same records.
pub fn against_fleet(root: &Path, kept: &[Head], fleet: &Fleet) -> io::Result<Vec<Verdict>> {
    let (mut shipped, mut branched) = (Vec::new(), HashSet::new());
    for stream in segment::streams(root)?.iter().map(|stream| segment::name(stream)) {
        for branch in fleet.runtime.block_on(fleet.branches(&stream))? {
            if branch.name == stream {
                shipped.extend(branch.hash.map(|hash| Head { stream: branch.name, seq: branch.seq, hash }));
            } else {
                branched.insert(stream.clone());
            }
        }
    }
    let mut verdicts = chains(root, &[kept, &shipped].concat())?;
    let any_fault = verdicts.iter().any(|verdict| verdict.fault.is_some());
    let by_files_alone = if any_fault { chains(root, kept)? } else { Vec::new() };
    for Verdict { stream, fault, remarks, .. } in &mut verdicts {
        if by_files_alone.iter().any(|alone| alone.stream == *stream && alone.fault.is_none())
            && let Some(fault) = fault
        {
            *fault = format!(
                "the shared log has records that these files lack ({fault}). A state folder that was restored or \
                 copied does this; `tidegate log` shows the records of both"
            );
        } else if fault.is_none() && branched.contains(stream) {
            remarks.push("a copy of this folder has also added to it in the shared log".into());
        }
        if let Some(head) = shipped.iter().find(|head| head.stream == *stream).filter(|_| fault.is_none()) {
            *fault = missing_from_fleet(root, head, fleet)?;
        }
    }
    Ok(verdicts)
}

/// Looks in the fleet's log for each record up to `head`, the last that was shipped.
fn missing_from_fleet(root: &Path, head: &Head, fleet: &Fleet) -> io::Result<Option<String>> {
    let (mut tail, mut missing, mut first) = (Tail::after(root.join(&head.stream), 0), 0, None);
    while tail.seq < head.seq
        && let Some(block) = tail.next()?
    {
        let mut lines: Vec<_> =
            chain::lines(&block).filter_map(Line::read).filter(|line| line.seq <= head.seq).collect();
        let seqs = lines.first().map_or(tail.seq, |line| line.seq)..=tail.seq;
        let shipped = fleet.runtime.block_on(fleet.records(&head.stream, seqs))?;
        let shipped: HashSet<_> = shipped.iter().map(|(_, line)| line.as_bytes()).collect();
        lines.retain(|line| !shipped.contains(line.text));
        if !lines.is_empty() {
            // Retention deletes from the table sooner than from the files.
            let start = fleet.start()?.map_or(i64::MAX, |start| start.timestamp_micros());
            lines.retain(|line| line.time() > start);
        }
        (missing, first) = (missing + lines.len(), first.or(lines.first().map(|line| line.seq)));
    }
    Ok(first
        .map(|first| format!("the shared log lacks or has altered {missing} of its records, from record {first} on")))
}

/// Checks each stream's chain, and that it still holds each of the heads that were `kept`.
pub fn chains(root: &Path, kept: &[Head]) -> io::Result<Vec<Verdict>> {
    let (mut verdicts, mut disturbed) = (Vec::new(), Vec::new());
    for stream in segment::streams(root)? {
        verdicts.push(Check::run(&stream, kept, &mut disturbed)?);
    }
    // A writer that found its file changed recorded how far it had come, which is as good as a kept head.
    for verdict in verdicts.iter_mut().filter(|verdict| verdict.fault.is_none()) {
        if disturbed.iter().any(|head| head.stream == verdict.stream) {
            let heads = [kept, &disturbed].concat();
            *verdict = Check::run(&root.join(&verdict.stream), &heads, &mut Vec::new())?;
        }
    }
    for (head, was_kept) in kept.iter().map(|head| (head, true)).chain(disturbed.iter().map(|head| (head, false))) {
        if verdicts.iter().all(|verdict| verdict.stream != head.stream) {
            let gone = format!("the whole stream, of {} records or more, was removed", head.seq);
            let (fault, remarks) =
                if was_kept { (Some(gone), vec![]) } else { (None, vec![format!("{gone} while in use")]) };
            verdicts.push(Verdict { stream: head.stream.clone(), records: 0, head: None, fault, remarks });
        }
    }
    Ok(verdicts)
}

enum Stop {
    Fault(String),
    Io(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::InvalidData { Self::Fault(error.to_string()) } else { Self::Io(error) }
    }
}

struct Check<'a> {
    segments: Vec<Segment>,
    kept: Vec<&'a Head>,
    disturbed: &'a mut Vec<Head>,
    head: Head,
    records: u64,
    /// The newest record that retention is known to have removed.
    expired: u64,
    remarks: Vec<String>,
}

impl<'a> Check<'a> {
    fn run(stream: &Path, kept: &'a [Head], disturbed: &'a mut Vec<Head>) -> io::Result<Verdict> {
        let head = Head::empty(segment::name(stream));
        let kept = kept.iter().filter(|kept| kept.stream == head.stream).collect();
        let segments = Segment::list(stream)?;
        let mut check = Self { segments, kept, disturbed, head, records: 0, expired: 0, remarks: Vec::new() };
        let fault = match check.stream() {
            Ok(()) => None,
            Err(Stop::Fault(fault)) => Some(fault),
            Err(Stop::Io(error)) => return Err(error),
        };
        let head = (check.records > 0).then(|| check.head.to_string());
        Ok(Verdict { stream: check.head.stream, records: check.records, head, fault, remarks: check.remarks })
    }

    fn stream(&mut self) -> Result<(), Stop> {
        let segments = self.segments.clone();
        for (index, segment) in segments.iter().enumerate() {
            self.segment(segment, index + 1 == segments.len())?;
        }
        if let missing @ 1.. = self.head.seq - self.records {
            if self.expired < missing {
                return Err(Stop::Fault(format!(
                    "{} removed, and not by retention",
                    records(self.expired + 1, missing)
                )));
            }
            self.remarks.push(format!("{} removed by retention", records(1, missing)));
            if self.kept.iter().any(|kept| kept.seq < missing) {
                self.remarks.push("a kept head is among those, so it vouches for nothing here".into());
            }
        }
        if let Some(kept) = self.kept.iter().map(|kept| kept.seq).max().filter(|kept| *kept > self.head.seq) {
            return Err(Stop::Fault(format!("{} cut from the end", records(self.head.seq + 1, kept))));
        }
        match segments.last() {
            // A segment is sealed only once the next exists, which a running writer may just have started.
            Some(last) if !last.plain().exists() && Segment::list(&last.stream)?.last() == Some(last) => {
                Err(Stop::Fault(format!("the segment after record {} was removed", self.head.seq)))
            }
            _ => Ok(()),
        }
    }

    fn segment(&mut self, segment: &Segment, is_last: bool) -> Result<(), Stop> {
        let mut reader = segment.open()?;
        let (file, mut offset, mut number) = (segment::name(&reader.path), 0, 0);
        while let Some(block) = reader.after(offset)? {
            offset = block.end();
            for text in chain::lines(&block.bytes) {
                number += 1;
                let header_of = (number == 1).then_some(segment);
                self.record(text, header_of)
                    .map_err(|fault| Stop::Fault(format!("{fault} ({file}, line {number})")))?;
            }
            if block.oldest.is_some_and(|oldest| oldest != segment::oldest(&block.bytes)) {
                return Err(Stop::Fault(format!("the index of {file} was edited")));
            }
        }
        // A wrong index would hide records from searches.
        if let Some(index) = Index::read(segment).filter(|_| reader.is_sealed())
            && index != Index::build(segment)?
        {
            let name = segment::name(&segment.index());
            return Err(Stop::Fault(format!("{name} does not fit {file}; delete it, and it is made again")));
        }
        match reader.length - offset {
            0 => {}
            torn if is_last => self.remarks.push(format!("the last line is torn ({torn} bytes), as a crash leaves it")),
            _ => return Err(Stop::Fault(format!("record {} was cut short ({file})", self.head.seq + 1))),
        }
        Ok(())
    }

    fn record(&mut self, text: &[u8], header_of: Option<&Segment>) -> Result<(), String> {
        let edited = |seq| format!("record {seq} was edited");
        let line = Line::read(text).ok_or_else(|| edited(self.head.seq + 1))?;
        if let Some(segment) = header_of
            && line.seq == segment.first
        {
            let header = line.header().filter(|header| header.stream == self.head.stream);
            let header = header.ok_or_else(|| format!("record {} does not open a segment of this stream", line.seq))?;
            if header.version > chain::VERSION {
                return Err(format!("the segment is of version {}, which needs a newer tidegate", header.version));
            }
            if self.records == 0 && line.seq > 1 {
                self.head.hash = header.previous.as_bytes().try_into().map_err(|_| edited(line.seq))?;
                self.head.seq = line.seq - 1;
                self.compare_with_kept()?;
            }
        }
        let expected = self.head.seq + 1;
        if line.seq != expected {
            return Err(self.out_of_place(&line));
        }
        if !line.follows(&self.head.hash) {
            return Err(edited(expected));
        }
        (self.head.seq, self.head.hash) = (line.seq, line.hash());
        self.records += 1;
        if line.kind == Kind::Event {
            self.event(text);
        }
        self.compare_with_kept()
    }

    fn compare_with_kept(&self) -> Result<(), String> {
        if self.kept.iter().any(|kept| kept.seq == self.head.seq && kept.hash != self.head.hash) {
            return Err(format!("record {} or one before it was replaced, and the chain rebuilt", self.head.seq));
        }
        Ok(())
    }

    fn event(&mut self, text: &[u8]) {
        let Some(event) = Event::read(text).filter(|event| event.actor == JOURNAL) else { return };
        let details: Value = serde_json::from_str(event.details.get()).unwrap_or_default();
        match event.event.as_str() {
            EXPIRED => self.expired = self.expired.max(details["through"].as_u64().unwrap_or(0)),
            DISTURBED => self.disturbed.extend(details["head"].as_str().and_then(|head| head.parse().ok())),
            _ => {}
        }
    }

    fn out_of_place(&self, line: &Line<'_>) -> String {
        let (expected, found) = (self.head.seq + 1, line.seq);
        let renumbered = line.text.strip_prefix(format!("{{\"seq\":{found}").as_bytes());
        let renumbered = [format!("{{\"seq\":{expected}").as_bytes(), renumbered.unwrap_or_default()].concat();
        if Line::read(&renumbered).is_some_and(|line| line.follows(&self.head.hash)) {
            format!("record {expected} was edited")
        } else if found < expected {
            format!("record {found} was repeated or moved: it stands where record {expected} belongs")
        } else if self.holds(expected) {
            format!("record {expected} was reordered: record {found} stands in its place")
        } else {
            format!("{} removed", records(expected, found - 1))
        }
    }

    /// Whether the record is anywhere in the stream.
    fn holds(&self, seq: u64) -> bool {
        self.segments.iter().filter_map(|segment| segment.open().ok()).any(|mut reader| {
            let mut offset = 0;
            let mut blocks = std::iter::from_fn(|| reader.after(offset).ok()?.inspect(|block| offset = block.end()));
            blocks.any(|block| chain::lines(&block.bytes).filter_map(Line::read).any(|line| line.seq == seq))
        })
    }
}

fn records(first: u64, last: u64) -> String {
    if first == last { format!("record {first} was") } else { format!("records {first} to {last} were") }
}
