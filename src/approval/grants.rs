//! Standing permission for one key to call one tool, for a while, without asking again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{Approval, State, Terms, Vote};
use super::rows::{self, Edit, UNTOLD_ENDED};
use crate::store::{self, Result, Row, Store, Tx, args};
use crate::units::{Time, later};

pub const MAX_GRANT_MINUTES: u32 = 24 * 60;
pub const MAX_GRANT_CALLS: u32 = 10_000;
/// The held calls that a new grant lets through at once.
const MAX_SWEPT_UP: i64 = 200;
const MAX_LISTED: i64 = 10_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub key: String,
    pub upstream: String,
    pub tool: String,
    pub tool_digest: String,
    /// The rules whose approval it lifts, and whether it lifts that of the class.
    pub rules: Vec<String>,
    pub by_class: bool,
    /// Those who gave it, who stand in for the approvers of each call.
    pub votes: Vec<Vote>,
    /// The approval that it was given on.
    pub approval_id: String,
    pub calls_left: u64,
    pub expires: Time,
}

impl Grant {
    fn covers(&self, call: &Approval) -> bool {
        let need = &call.need;
        self.key == call.key
            && self.tool_digest == call.tool_digest
            && need.budgets.is_empty()
            && (self.by_class || !need.by_class)
            && need.rules.iter().all(|rule| self.rules.contains(rule))
            && need.is_met_by(&self.votes)
    }
}

fn grant(mut row: Row) -> Result<Grant> {
    Ok(Grant { calls_left: row.take()?, ..row.json()? })
}

/// Takes one call from a grant that covers this one, if any does.
pub(super) async fn use_one(tx: &mut Tx, call: &Approval, now: Time) -> Result<Option<Grant>> {
    let sql = "SELECT calls_left, body FROM grants \
               WHERE pin = $1 AND caller = $2 AND calls_left > 0 AND expires > $3 ORDER BY expires";
    for row in tx.run(sql, args![Store::pin_id(&call.upstream, &call.tool), call.key, now]).await? {
        let grant = grant(row)?;
        if grant.covers(call) {
            tx.run("UPDATE grants SET calls_left = calls_left - 1 WHERE id = $1", args![grant.id]).await?;
            return Ok(Some(grant));
        }
    }
    Ok(None)
}

pub(super) async fn list(store: &Store, now: Time) -> Result<Vec<Grant>> {
    let sql = "SELECT calls_left, body FROM grants WHERE calls_left > 0 AND expires > $1 ORDER BY expires LIMIT $2";
    store.read(sql, args![now, MAX_LISTED]).await?.into_iter().map(grant).collect()
}

impl Edit<'_> {
    /// Makes a grant if those who offered one are a quorum by themselves, on the least of their terms.
    pub(super) async fn grant(&mut self, approved: &Approval, now: Time) -> Result<Option<Grant>> {
        let votes: Vec<_> = approved.votes.iter().filter(|vote| vote.grant.is_some()).cloned().collect();
        let least = |a: Terms, b: Terms| Terms { minutes: a.minutes.min(b.minutes), calls: a.calls.min(b.calls) };
        let Some(terms) = votes.iter().filter_map(|vote| vote.grant).reduce(least) else { return Ok(None) };
        let grant = Grant {
            id: store::random_id("gr_")?,
            key: approved.key.clone(),
            upstream: approved.upstream.clone(),
            tool: approved.tool.clone(),
            tool_digest: approved.tool_digest.clone(),
            rules: approved.need.rules.clone(),
            by_class: approved.need.by_class,
            votes,
            approval_id: approved.id.clone(),
            calls_left: terms.calls.saturating_sub(1).into(),
            expires: later(now, Duration::from_secs(60) * terms.minutes),
        };
        if !grant.covers(approved) {
            return Ok(None);
        }
        let (pin, calls) = (Store::pin_id(&grant.upstream, &grant.tool), grant.calls_left.cast_signed());
        let sql = "INSERT INTO grants VALUES ($1, $2, $3, $4, $5, $6)";
        self.tx.run(sql, args![grant.id, grant.key, pin, calls, store::json(&grant)?, grant.expires]).await?;
        self.sweep_up(&grant, &pin, now).await?;
        Ok(Some(grant))
    }

    /// Approves the calls that were already waiting, oldest first, as the grant would have had they come later.
    async fn sweep_up(&mut self, grant: &Grant, pin: &str, now: Time) -> Result<()> {
        let sql = "SELECT state, body FROM approvals \
                   WHERE state = 'pending' AND pin = $1 AND caller = $2 AND due > $3 ORDER BY place LIMIT $4";
        for mut row in self.tx.run(sql, args![pin, grant.key, now, MAX_SWEPT_UP]).await? {
            let mut waiting = rows::approval(&mut row)?;
            if let Some(used) = use_one(&mut self.tx, &waiting, now).await? {
                waiting.turn(State::Approved, now);
                waiting.expires = waiting.expires.min(used.expires);
                (waiting.votes, waiting.grant) = (used.votes, Some(used.id));
                self.save(&waiting, UNTOLD_ENDED).await?;
            }
        }
        Ok(())
    }

    /// Also those that are used up, since what they approved may still be waiting.
    pub(super) async fn grants(&mut self) -> Result<Vec<Grant>> {
        self.tx.run("SELECT calls_left, body FROM grants", args![]).await?.into_iter().map(grant).collect()
    }

    /// Ends a grant, and voids what it approved that has not been sent.
    pub(super) async fn revoke(&mut self, id: &str, now: Time) -> Result<Option<Grant>> {
        let sql = "DELETE FROM grants WHERE id = $1 RETURNING calls_left, body";
        let Some(grant) = self.tx.one(sql, args![id]).await?.map(grant).transpose()? else { return Ok(None) };
        let sql = "SELECT state, body FROM approvals WHERE state IN ('approved', 'running') AND caller = $1";
        for mut row in self.tx.run(sql, args![grant.key]).await? {
            let mut approval = rows::approval(&mut row)?;
            if approval.grant.as_deref() != Some(id) {
                continue;
            }
            self.withdraw(&approval.id).await?;
            if approval.state == State::Approved {
                approval.turn(State::Voided, now);
                self.save(&approval, UNTOLD_ENDED).await?;
            }
        }
        Ok(Some(grant))
    }
}
