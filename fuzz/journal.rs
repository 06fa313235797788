//! Whatever a segment's file holds, `verify` counts no record that the chain does not vouch for, and the readers
//! give what serde_json reads: in either direction, sealed or not.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tidegate::audit::{Entry, Log, Query};

use crate::input::{Input, reference};

const WRITTEN: &[u8] = include_bytes!("../tests/stored/v1/state/audit/c26c1dda22e8/000000000001.jsonl");
const STREAM: &str = "audit/c26c1dda22e8";
const PLAIN: &str = "000000000001.jsonl";
const SEALED: &str = "000000000001.jsonl.zst";
/// Of `,"hash":"…"}` and a line feed.
const TRAILER: usize = 44;
/// No record is longer.
const BLOCK: usize = 256 << 10;

static STATE: LazyLock<PathBuf> = LazyLock::new(|| crate::scratch("state"));

pub fn check(input: &Input) {
    let segment = match input.mode % 4 {
        0 => input.body.clone(),
        1 => return drop(read(SEALED, &input.body)),
        _ => chained(&input.body),
    };
    let (sound, entries) = read(PLAIN, &segment);
    let vouched = lines(&segment).zip(lines(&chained(&segment))).take_while(|(found, due)| found == due).count();
    assert!(sound <= vouched as u64);
    if segment.split(|byte| *byte == b'\n').any(|line| line.len() >= BLOCK) {
        return;
    }
    let entries = entries.unwrap();
    let records: Option<Vec<_>> = lines(&segment).map(reference).collect();
    for entry in entries.iter().filter(|_| records.is_some()).filter_map(|entry| reference(entry.as_bytes())) {
        let is_its_record = |record: &Value| match entry.get("id") {
            Some(id) => record["call"] == *id && ["tool", "arguments"].iter().all(|key| record[key] == entry[key]),
            None => ["event", "actor", "details"].iter().all(|key| record[key] == entry[key]),
        };
        assert!(records.iter().flatten().any(is_its_record), "{entry}");
    }
    if input.mode % 4 == 3 {
        assert!(read(SEALED, &zstd::encode_all(&segment[..], 1).unwrap()) == (sound, Some(entries.clone())));
        assert!(read(SEALED, &sealed(&segment)).1 == Some(entries));
    }
}

/// How many records are sound, and the entries as JSON unless the file is too damaged to read.
fn read(name: &str, file: &[u8]) -> (u64, Option<Vec<String>>) {
    let path = STATE.join(STREAM).join(name);
    std::fs::create_dir_all(STATE.join(STREAM)).unwrap();
    std::fs::write(&path, file).unwrap();
    let sound = Log::local(&STATE).verify(&[]).unwrap()[0].records;
    let (log, query) = (Log::local(&STATE), Query { events: true, ..Query::default() });
    let (mut newest, mut oldest) = (Vec::new(), Vec::new());
    let text = |entry: Entry| serde_json::to_string(&entry).unwrap();
    let read = log.newest_first(&query, |entry| {
        newest.push(text(entry));
        ControlFlow::Continue(())
    });
    if read.is_ok() {
        let visit = |entry| {
            oldest.push(text(entry));
            Ok(())
        };
        log.oldest_first(&query, visit).unwrap();
        assert!(newest.iter().eq(oldest.iter().rev()));
    }
    std::fs::remove_file(path).unwrap();
    (sound, read.ok().map(|()| oldest))
}

fn lines(segment: &[u8]) -> impl Iterator<Item = &[u8]> {
    segment.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

/// The lines with the hashes that docs/reference/audit.md says they should have.
fn chained(segment: &[u8]) -> Vec<u8> {
    let (mut hash, mut out) = ("0".repeat(32), Vec::new());
    for line in lines(segment) {
        let covered = &line[..line.len().saturating_sub(TRAILER)];
        hash = hex::encode(&Sha256::new().chain_update(hash).chain_update(covered).finalize()[..16]);
        out.extend([covered, format!(",\"hash\":{}}}\n", json!(hash)).as_bytes()].concat());
    }
    out
}

/// Each line as a block of its own, behind its label.
fn sealed(segment: &[u8]) -> Vec<u8> {
    let block = |line: &[u8]| {
        let frame = zstd::bulk::compress(line, 1).unwrap();
        let label = [0x184d_2a5a, 16, frame.len() as u32, line.len() as u32, 0, 0].map(u32::to_le_bytes);
        [label.as_flattened(), &frame].concat()
    };
    lines(segment).flat_map(block).collect()
}

pub fn seeds() -> Vec<(u8, Vec<u8>)> {
    assert!(chained(WRITTEN) == WRITTEN && read(PLAIN, WRITTEN).0 == lines(WRITTEN).count() as u64);
    let short: Vec<_> = lines(WRITTEN).take(1).chain(lines(WRITTEN).skip(4).take(5)).flatten().copied().collect();
    vec![(0, WRITTEN.into()), (1, sealed(&short)), (2, short.clone()), (3, short)]
}
