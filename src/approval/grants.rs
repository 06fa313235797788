//! Standing permission for one key to make calls like an approved one, for a while, without asking again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::AdminError;
use super::record::{Approval, Gave, State, Terms, Vote};
use super::rows::{self, Edit, UNTOLD_ENDED};
use super::scope::Scope;
use crate::catalog::Class;
use crate::config::Upstream;
use crate::principal::Who;
use crate::store::{self, Result, Row, Store, Tx, args};
use crate::text;
use crate::units::{Time, later};

pub const MAX_GRANT_MINUTES: u32 = 24 * 60;
pub const MAX_GRANT_CALLS: u32 = 10_000;
/// The waiting calls that a new grant can release.
pub(super) const MAX_RELEASED: usize = 200;
const MAX_LISTED: i64 = 10_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub key: String,
    /// Empty in a grant that was stored without it.
    #[serde(default)]
    pub owner: String,
    /// The caller's, when the grant was given.
    #[serde(default)]
    pub groups: Vec<String>,
    pub upstream: String,
    pub tool: String,
    tool_digest: String,
    /// A grant that was stored without this was given for any arguments.
    #[serde(default)]
    reach: Reach,
    /// The rules whose approval it lifts, and whether it lifts that of the class.
    rules: Vec<String>,
    by_class: bool,
    /// Those who gave it, who stand in for the approvers of each call.
    votes: Vec<Vote>,
    /// The approval that it was given on.
    pub approval_id: String,
    pub calls_left: u64,
    pub expires: Time,
    /// A revoked grant stays until it expires, so that revoking it again can be told from a wrong id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) revoked: bool,
}

/// The calls that a grant covers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reach {
    #[default]
    AnyArguments,
    /// Those in the scope whose class is no graver.
    Like { scope: Scope, class: Class },
}

impl Reach {
    /// `None` if no other call counts as like this one.
    fn of(approval: &Approval, arguments: &str, any_arguments: bool) -> Option<Self> {
        if any_arguments {
            return Some(Self::AnyArguments);
        }
        Some(Self::Like { scope: approval.scope(arguments)?, class: approval.class })
    }

    fn covers(&self, call: &Approval, arguments: &str) -> bool {
        match self {
            Self::AnyArguments => true,
            Self::Like { scope, class } => {
                call.class <= *class && scope.covers(arguments) && scope.reaches(&call.places)
            }
        }
    }
}

impl Grant {
    pub fn is_seen_by(&self, who: &Who) -> bool {
        who.sees(Upstream::name_in(&self.upstream), &self.groups)
    }

    pub(super) fn givers(&self) -> Vec<String> {
        Vote::names(&self.votes)
    }

    pub fn given_by(&self) -> String {
        Vote::people(&self.votes)
    }

    pub fn covers_in_words(&self) -> String {
        match &self.reach {
            Reach::AnyArguments => "any arguments".into(),
            Reach::Like { scope, .. } => scope.words().join("; "),
        }
    }

    /// The grant as an item of a config's `rules`, in YAML.
    pub fn as_rule(&self) -> Result<String, String> {
        let exactly = |name: &str| json!([globset::escape(name)]);
        let mut lines = vec![
            format!("# From grant {}, given by {}: {}", self.id, self.given_by(), self.covers_in_words()),
            format!("- name: {}", self.id.replace('_', "-")),
            format!("  keys: {}", exactly(&self.key)),
            format!("  upstreams: {}", exactly(Upstream::name_in(&self.upstream))),
            format!("  tools: {}", exactly(&self.tool)),
        ];
        if let Reach::Like { scope, .. } = &self.reach {
            let unkept = |name| format!("the grant holds only a digest of `{name}`, which is long or secret");
            let clauses = scope.condition().map_err(unkept)?;
            lines.push("  when: >-".into());
            lines.extend(
                clauses.iter().enumerate().map(|(n, it)| format!("    {}{it}", if n > 0 { "&& " } else { "" })),
            );
        }
        lines.push("  action: allow".into());
        if !self.rules.is_empty() {
            lines.push(format!("# The strictest rule wins, so also narrow those that ask: {}", self.rules.join(", ")));
        }
        Ok(lines.iter().map(|line| text::visible(line)).collect::<Vec<_>>().join("\n"))
    }

    pub(super) fn has_vote(&self, wanted: impl Fn(&Vote) -> bool) -> bool {
        self.votes.iter().any(wanted)
    }

    fn covers(&self, call: &Approval, arguments: &str) -> bool {
        // A token's caller can leave the group for which a limited approver gave the grant.
        self.key == call.key
            && self.groups.iter().all(|group| call.groups.contains(group))
            && self.tool_digest == call.tool_digest
            && call.need.is_within(&self.rules, self.by_class)
            && call.need.is_met_by(&self.votes)
            && self.reach.covers(call, arguments)
    }
}

fn grant(mut row: Row) -> Result<Grant> {
    Ok(Grant { calls_left: row.take()?, ..row.json()? })
}

/// Takes one call from a grant that covers this one, if any does.
pub(super) async fn use_one(tx: &mut Tx, call: &Approval, arguments: &str, now: Time) -> Result<Option<Grant>> {
    let sql = "SELECT calls_left, body FROM grants \
               WHERE pin = $1 AND caller = $2 AND calls_left > 0 AND expires > $3 ORDER BY expires";
    for row in tx.run(sql, args![store::tool_id(&call.upstream, &call.tool), call.key, now]).await? {
        let grant = grant(row)?;
        if grant.covers(call, arguments) {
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
    /// Refuses terms that could not do what they say.
    pub(super) async fn check_reach(
        &mut self,
        approval: &Approval,
        terms: &Terms,
        who: &Who,
    ) -> Result<(), AdminError> {
        if !approval.need.may_be_granted() {
            let why = approval.need.why(approval.class);
            return Err(AdminError::Invalid(format!("no grant can cover this call, since {why}; approve it once")));
        }
        let arguments = self.arguments(&approval.id).await?;
        let Some(reach) = Reach::of(approval, &arguments, terms.any_arguments) else {
            let cause = "this call is too grave for a grant of calls like it; approve it once, or allow any arguments";
            return Err(AdminError::Invalid(cause.into()));
        };
        for id in &terms.release {
            let other = self.load(id, approval.opened).await?.filter(|other| other.is_seen_by(who));
            let other = other.ok_or_else(|| rows::unknown(id))?;
            // One that has been decided meanwhile is simply not released.
            if other.state == State::Pending
                && !(approval.is_sibling(&other) && reach.covers(&other, &self.arguments(id).await?))
            {
                return Err(AdminError::Invalid(format!(
                    "this grant would not cover {id}; decide that call by itself"
                )));
            }
        }
        Ok(())
    }

    /// Makes a grant if those who offered one are a quorum by themselves, on what all their terms have in common.
    pub(super) async fn grant(&mut self, approved: &mut Approval, now: Time) -> Result<Option<Grant>> {
        let votes: Vec<_> = approved.votes.iter().filter(|vote| vote.grant.is_some()).cloned().collect();
        let Some(terms) = votes.iter().filter_map(|vote| vote.grant.clone()).reduce(Terms::least) else {
            return Ok(None);
        };
        let arguments = self.arguments(&approved.id).await?;
        let Some(reach) = Reach::of(approved, &arguments, terms.any_arguments) else { return Ok(None) };
        let mut grant = Grant {
            id: store::random_id("gr_")?,
            key: approved.key.clone(),
            owner: approved.owner.clone(),
            groups: approved.groups.clone(),
            upstream: approved.upstream.clone(),
            tool: approved.tool.clone(),
            tool_digest: approved.tool_digest.clone(),
            reach,
            rules: approved.need.rules.clone(),
            by_class: approved.need.by_class,
            votes,
            approval_id: approved.id.clone(),
            calls_left: terms.calls.saturating_sub(1).into(),
            expires: later(now, Duration::from_secs(60) * terms.minutes),
            revoked: false,
        };
        if !grant.covers(approved, &arguments) {
            return Ok(None);
        }
        let mut released = Vec::new();
        for id in terms.release.iter().filter(|id| **id != approved.id) {
            if self.release(&mut grant, id, now).await? {
                released.push(id.clone());
            }
        }
        let (pin, calls) = (store::tool_id(&grant.upstream, &grant.tool), grant.calls_left.cast_signed());
        let sql = "INSERT INTO grants VALUES ($1, $2, $3, $4, $5, $6)";
        self.tx.run(sql, args![grant.id, grant.key, pin, calls, store::json(&grant)?, grant.expires]).await?;
        approved.gave = Some(Gave { grant_id: grant.id.clone(), covers: grant.covers_in_words(), released });
        Ok(Some(grant))
    }

    /// Approves a waiting call on the grant, if the grant covers it.
    async fn release(&mut self, grant: &mut Grant, id: &str, now: Time) -> Result<bool> {
        let Some(mut waiting) = self.load(id, now).await? else { return Ok(false) };
        let is_due = waiting.state == State::Pending && waiting.tool == grant.tool && grant.calls_left > 0;
        if !is_due || !grant.covers(&waiting, &self.arguments(id).await?) {
            return Ok(false);
        }
        grant.calls_left -= 1;
        waiting.turn(State::Approved, now);
        waiting.expires = waiting.expires.min(grant.expires);
        (waiting.votes, waiting.grant) = (grant.votes.clone(), Some(grant.id.clone()));
        self.save(&waiting, UNTOLD_ENDED).await.map(|()| true)
    }

    /// One grant or all. Also those that are used up, since what they approved may still be waiting.
    pub(super) async fn grants(&mut self, id: Option<&str>) -> Result<Vec<Grant>> {
        let sql = "SELECT calls_left, body FROM grants WHERE $1 IS NULL OR id = $1";
        self.tx.run(sql, args![id]).await?.into_iter().map(grant).collect()
    }

    /// Ends a grant, and voids what it approved that has not been sent.
    pub(super) async fn revoke(&mut self, grant: &Grant, now: Time) -> Result<()> {
        let body = store::json(&Grant { revoked: true, ..grant.clone() })?;
        self.tx.run("UPDATE grants SET calls_left = 0, body = $2 WHERE id = $1", args![grant.id, body]).await?;
        let sql = "SELECT state, body FROM approvals WHERE state IN ('approved', 'running') AND caller = $1";
        for mut row in self.tx.run(sql, args![grant.key]).await? {
            let mut approval = rows::approval(&mut row)?;
            if approval.grant.as_ref() != Some(&grant.id) {
                continue;
            }
            self.withdraw(&approval.id).await?;
            if approval.state == State::Approved {
                approval.turn(State::Voided, now);
                self.save(&approval, UNTOLD_ENDED).await?;
            }
        }
        Ok(())
    }
}
