//! The index of the fleet's log: for each term, the times of the entries that have it.
//!
//! It is made from the `journal` table, after shipping and apart from it. So it never delays the copy, and it comes
//! to cover what an earlier release shipped.

use std::time::Duration;

use crate::audit::chain::Line;
use crate::audit::terms::{self, Term};
use crate::store::{Result, Row, Store, args};

const EVERY: Duration = Duration::from_secs(1);
/// The records that one statement indexes.
const BATCH: i64 = 1000;
/// The most times that one step of a search looks at.
const WINDOW: usize = 1000;
/// With this many records still to index, a search does without the index.
const MAX_BACKLOG: usize = 50_000;

/// The records of `branch` that have terms and are not indexed, each with the time of its entry, up to `$1` of them.
const UNINDEXED: &str = r#"
    SELECT entry.seq, COALESCE(begun.time, entry.time) AS time, line FROM journal AS entry LEFT JOIN LATERAL (
        SELECT time FROM journal WHERE entry.kind = 'end' AND call = entry.call AND kind = 'call' LIMIT 1
    ) AS begun ON true
    WHERE stream = branch.stream AND entry.seq > branch.indexed_to AND entry.seq <= branch.seq
    AND (kind <> 'end' OR strpos(line, ',"outcome":"ok"') = 0 OR strpos(line, ',"rule":') > 0)
    ORDER BY entry.seq LIMIT $1"#;
/// Adds terms and times if no other replica has indexed these records meanwhile, and returns a row if it did.
const ADD: &str = "
    WITH branch AS (
        UPDATE journal_streams SET indexed_to = $3 WHERE stream = $1 AND indexed_to = $2 RETURNING indexed_to
    ), added AS (
        INSERT INTO journal_terms SELECT term, time FROM branch,
        unnest(string_to_array($4, ',')::bigint[], string_to_array($5, ',')::bigint[]) AS pair (term, time)
    )
    SELECT indexed_to FROM branch";
const TIMES: &str = "
    SELECT time FROM unnest(string_to_array($1, ',')::bigint[]) AS wanted, LATERAL (
        SELECT DISTINCT time FROM journal_terms WHERE term = wanted AND time BETWEEN $2 AND $3
        ORDER BY time DESC LIMIT $4
    ) AS found";
/// Deletes up to `$2` rows from before `$1`, and returns as many.
pub const EXPIRE: &str = "DELETE FROM journal_terms WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM journal_terms WHERE time < $1 ORDER BY time LIMIT $2)) RETURNING time";

pub async fn keep_up(store: &Store) {
    let mut failing = false;
    loop {
        let extended = extend(store).await;
        // The store says for itself when it is down.
        if let Some(error) = extended.as_ref().err().filter(|_| !failing && store.is_up()) {
            tracing::warn!("the fleet's audit log is not being indexed, so searches get slower: {error}");
        }
        failing = extended.is_err();
        tokio::time::sleep(EVERY).await;
    }
}

/// Indexes the records that are there now. It leaves a stream to another replica that is seen to be at it.
pub async fn extend(store: &Store) -> Result<()> {
    let behind = "SELECT stream, indexed_to, seq FROM journal_streams WHERE indexed_to < seq";
    let next = format!(
        "SELECT found.* FROM (SELECT $2 AS stream, $3 AS indexed_to, $4 AS seq) AS branch, LATERAL ({UNINDEXED}) AS found"
    );
    for mut branch in store.read(behind, args![]).await? {
        let (stream, mut from, end): (String, i64, i64) = (branch.take()?, branch.take()?, branch.take()?);
        while from < end {
            let rows = store.read(&next, args![BATCH, stream, from, end]).await?;
            let mut to = if rows.len() as i64 == BATCH { from } else { end };
            let (mut all_terms, mut times) = (Vec::new(), Vec::new());
            for mut row in rows {
                let (seq, time, line): (i64, i64, String) = (row.take()?, row.take()?, row.take()?);
                all_terms.extend(Line::read(line.as_bytes()).map(|line| terms::of(&line).0).unwrap_or_default());
                times.resize(all_terms.len(), time);
                to = to.max(seq);
            }
            if store.run(ADD, args![stream, from, to, list(&all_terms), list(&times)]).await?.is_empty() {
                break;
            }
            from = to;
        }
    }
    Ok(())
}

/// Numbers as `string_to_array` takes them.
pub fn list<T: ToString>(numbers: &[T]) -> String {
    numbers.iter().map(T::to_string).collect::<Vec<_>>().join(",")
}

/// One search's use of the index.
pub struct Lookup {
    /// An entry must have a term of each list.
    terms: Vec<Vec<Term>>,
    /// The times of the entries that the index does not cover yet, any of which may match.
    backlog: Vec<i64>,
}

/// The only times from `start` on at which an entry can match.
pub struct Window {
    pub start: i64,
    pub times: Vec<i64>,
}

impl Lookup {
    /// `None` if the index can't help.
    pub async fn start(store: &Store, terms: Vec<Vec<Term>>) -> Result<Option<Self>> {
        if terms.is_empty() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT time FROM journal_streams AS branch, LATERAL ({UNINDEXED}) AS found \
             WHERE branch.indexed_to < branch.seq LIMIT $1"
        );
        let backlog = column(store.read(&sql, args![MAX_BACKLOG as i64]).await?)?;
        Ok((backlog.len() < MAX_BACKLOG).then_some(Self { terms, backlog }))
    }

    /// The next stretch back from `end`, by whichever list of terms is rarest there.
    pub async fn window(&self, store: &Store, since: i64, end: i64) -> Result<Window> {
        let mut best = Window { start: i64::MAX, times: Vec::new() };
        for any_of in &self.terms {
            let mut times = column(store.read(TIMES, args![list(any_of), since, end, WINDOW as i64]).await?)?;
            times.extend(self.backlog.iter().filter(|time| (since..=end).contains(*time)));
            times.sort_unstable_by(|a, b| b.cmp(a));
            times.dedup();
            times.truncate(WINDOW);
            let start = times.get(WINDOW - 1).copied().unwrap_or(since);
            if (start, times.len()) < (best.start, best.times.len()) {
                best = Window { start, times };
            }
        }
        Ok(best)
    }
}

fn column(rows: Vec<Row>) -> Result<Vec<i64>> {
    rows.into_iter().map(|mut row| row.take()).collect()
}
