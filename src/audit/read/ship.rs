//! Copying this machine's records to PostgreSQL, each exactly once.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use super::fleet::{Branch, Fleet, MAX_PAGE};
use super::fleet_index;
use super::scan::Cursor;
use super::tail::Tail;
use crate::audit::chain::{self, Hash, Kind, Line};
use crate::audit::{id, segment};
use crate::store::{self, args};

const SHIP_EVERY: Duration = Duration::from_secs(1);
/// How many records are looked up at once in the search for where a stream branched.
const COMPARED_AT_ONCE: usize = 500;

/// Adds records to the branch `$1` if it is new or still ends at `$5`, and returns a row if it did.
const SHIP: &str = r"
    WITH branch AS (
        INSERT INTO journal_streams VALUES ($1, $3, $4)
        ON CONFLICT (stream) DO UPDATE SET seq = $3, hash = $4 WHERE journal_streams.seq = $5 RETURNING seq
    ), records AS (
        INSERT INTO journal
        SELECT $1, part[1]::bigint, part[2], NULLIF(part[3], ''), part[4]::bigint, part[5]
        FROM branch, unnest(string_to_array($2, E'\n')) AS record, string_to_array(record, E'\t') AS part
        ON CONFLICT DO NOTHING
    )
    SELECT seq FROM branch";

pub struct Shipper {
    fleet: Fleet,
    /// Where each stream was last read, with the hash of the record there.
    tails: tokio::sync::Mutex<HashMap<String, (Tail, Hash)>>,
    /// Every record from before this moment is in PostgreSQL.
    caught_up: parking_lot::Mutex<Instant>,
}

struct Batch {
    /// As [`SHIP`] takes them. No record holds a raw tab.
    rows: String,
    /// Of the last record.
    hash: Hash,
    at: i64,
}

impl Shipper {
    pub fn new(fleet: Fleet) -> Self {
        Self { fleet, tails: Default::default(), caught_up: Instant::now().into() }
    }

    pub fn lag(&self) -> Duration {
        self.caught_up.lock().elapsed()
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
        for sql in [sql, fleet_index::EXPIRE] {
            while self.fleet.store.run(sql, args![before, MAX_PAGE]).await?.len() as i64 == MAX_PAGE {}
        }
        Ok(())
    }

    /// Ships every stream in the folder, whoever wrote it. Other processes may be shipping the same ones.
    pub async fn ship(&self, root: &Path) -> io::Result<()> {
        let mut tails = self.tails.lock().await;
        let (root, started, began) = (root.to_owned(), Instant::now(), id::now_micros());
        for folder in spawn_blocking(move || segment::streams(&root)).await?? {
            let name = segment::name(&folder);
            // Looked for each time, since the database or the folder may have been restored from a backup.
            'stream: while let Some(mut branch) = self.resume_point(&folder).await? {
                let cached =
                    tails.remove(&name).filter(|(tail, hash)| (tail.seq, Some(*hash)) == (branch.seq, branch.hash));
                let mut tail = cached.map_or_else(|| Tail::after(folder.clone(), branch.seq), |(tail, _)| tail);
                loop {
                    let batch;
                    (batch, tail) = spawn_blocking(move || (next_batch(&mut tail), tail)).await?;
                    let Some(batch) = batch? else { break };
                    if !self.append(&mut branch, &batch, tail.seq).await? {
                        continue 'stream;
                    }
                    if batch.at >= began {
                        break;
                    }
                }
                tails.extend(branch.hash.map(|hash| (name, (tail, hash))));
                break;
            }
        }
        *self.caught_up.lock() = started;
        Ok(())
    }

    /// False if another process has extended the branch meanwhile.
    async fn append(&self, branch: &mut Branch, batch: &Batch, last: u64) -> io::Result<bool> {
        let hash = String::from_utf8_lossy(&batch.hash).into_owned();
        let appended =
            self.fleet.store.run(SHIP, args![branch.name, batch.rows, last as i64, hash, branch.seq as i64]).await;
        (branch.seq, branch.hash) = (last, Some(batch.hash));
        Ok(!appended.map_err(io::Error::other)?.is_empty())
    }

    /// The newest of a stream's records that PostgreSQL has, and the branch that the later ones belong in. `None` if
    /// the folder has only records that some branch has gone past.
    async fn resume_point(&self, folder: &Path) -> io::Result<Option<Branch>> {
        let stream = segment::name(folder);
        let branches = self.fleet.branches(&stream).await?;
        let Some(longest) = branches.iter().max_by_key(|branch| branch.seq) else {
            return Ok(Some(Branch { name: stream, seq: 0, hash: None }));
        };
        let new_branch = |seq| Branch { name: format!("{stream}+{}", branches.len()), seq, hash: None };
        let (folder, mut oldest_unshipped) = (folder.to_owned(), None);
        let mut cursor = spawn_blocking(move || Cursor::new(&folder)).await??;
        loop {
            let ends = branches.clone();
            let records;
            (records, cursor) = spawn_blocking(move || next_older(&mut cursor, &ends).map(|it| (it, cursor))).await??;
            let (Some(&(newest, _)), Some(&(oldest, hash))) = (records.first(), records.last()) else { break };
            if let Some(branch) = ending_with(&branches, oldest, hash) {
                return Ok(Some(branch.clone()));
            }
            let mut shipped = HashSet::new();
            if oldest <= longest.seq {
                for (name, line) in self.fleet.records(&stream, oldest..=newest).await? {
                    // What was shipped after `branches` was read is no sign of a new branch.
                    let was_there = |line: &Line<'_>| branches.iter().any(|it| it.name == name && line.seq < it.seq);
                    shipped.extend(Line::read(line.as_bytes()).filter(was_there).map(|line| line.hash()));
                }
            }
            for (seq, hash) in records.iter() {
                if shipped.contains(hash) {
                    return Ok(oldest_unshipped.map(|_| new_branch(*seq)));
                }
                oldest_unshipped = Some(*seq);
            }
        }
        // Nothing is left to compare. If retention here has deleted all that was shipped, the stream just goes on.
        Ok(oldest_unshipped.map(|oldest| if oldest > longest.seq { longest.clone() } else { new_branch(0) }))
    }
}

fn ending_with(branches: &[Branch], seq: u64, hash: Hash) -> Option<&Branch> {
    branches.iter().find(|branch| branch.seq == seq && branch.hash.is_none_or(|last| last == hash))
}

/// The numbers and hashes of the next records back, stopping at one that a branch ends with.
fn next_older(cursor: &mut Cursor, branches: &[Branch]) -> io::Result<Vec<(u64, Hash)>> {
    let mut records = Vec::new();
    while records.len() < COMPARED_AT_ONCE
        && let Some(line) = cursor.advance()?
    {
        records.push((line.seq, line.hash()));
        if ending_with(branches, line.seq, line.hash()).is_some() {
            break;
        }
    }
    Ok(records)
}

fn next_batch(tail: &mut Tail) -> io::Result<Option<Batch>> {
    let Some(block) = tail.next()? else { return Ok(None) };
    // Otherwise a power cut could take back a record that was shipped, and its number be given to another.
    tail.sync()?;
    let mut batch = Batch { rows: String::new(), hash: Hash::default(), at: 0 };
    for line in chain::lines(&block).filter_map(Line::read) {
        let (kind, call) = match line.kind {
            Kind::Call(id) => ("call", id.to_string()),
            Kind::End(id) => ("end", id.to_string()),
            Kind::Event => ("event", String::new()),
            Kind::Segment => ("segment", String::new()),
        };
        let (time, text) = (line.time(), String::from_utf8_lossy(line.text));
        let _ = writeln!(batch.rows, "{}\t{kind}\t{call}\t{time}\t{text}", line.seq);
        (batch.hash, batch.at) = (line.hash(), line.at);
    }
    batch.rows.pop();
    Ok(Some(batch))
}
