//! When each key last called each tool, for the rules that ask.

use std::time::Duration;

use super::{Error, Result, Row, Store, Tally, args, row_id};
use crate::policy::{History, Past};
use crate::units::{Time, later};

/// Different tools, not calls.
const MAX_TOOLS_PER_KEY: i64 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Started,
    Succeeded,
}

impl Store {
    /// Remembers a call for at least `keep`, which is the longest that any rule looks back.
    pub async fn mark(
        &self,
        key: &str,
        upstream: &str,
        tool: &str,
        mark: Mark,
        now: Time,
        keep: Duration,
    ) -> Result<()> {
        let (id, tally) = (row_id(&[key, upstream, tool].map(str::as_bytes)), Tally::name("history", key));
        let (succeeded, expires) = ((mark == Mark::Succeeded).then_some(now), later(now, keep));
        let mut tx = self.write().await?;
        let sql = "INSERT INTO history VALUES ($1, $2, $3, $4, $5, 1, $6, $7) ON CONFLICT (id) DO UPDATE SET \
                   started = CASE WHEN $5 IS NULL AND $4 > history.started THEN $4 ELSE history.started END, \
                   succeeded = CASE WHEN $5 > COALESCE(history.succeeded, 0) THEN $5 ELSE history.succeeded END, \
                   expires = CASE WHEN $7 > history.expires THEN $7 ELSE history.expires END, \
                   is_first = 0 RETURNING is_first";
        let is_first: bool = tx.row(sql, args![id, upstream, tool, now, succeeded, tally, expires]).await?.take()?;
        if is_first && tx.tally(&tally, 1, 0).await?.entries > MAX_TOOLS_PER_KEY {
            return Err(Error::Full(format!("this key has lately called {MAX_TOOLS_PER_KEY} different tools")));
        }
        tx.commit().await
    }

    pub async fn history(&self, key: &str) -> Result<History> {
        let sql = "SELECT upstream, tool, started, succeeded FROM history WHERE tally = $1";
        let called = |mut row: Row| {
            Ok(Past { upstream: row.take()?, tool: row.take()?, started: row.take()?, succeeded: row.take()? })
        };
        self.read(sql, args![Tally::name("history", key)])
            .await?
            .into_iter()
            .map(called)
            .collect::<Result<_>>()
            .map(History)
    }
}
