//! Taking back a grant, and what was approved for or with a key that is now revoked or changed.

use serde_json::json;

use super::approvals::Approvals;
use super::error::{AdminError, Effect, recorded};
use super::record::{State, Vote};
use super::rows::{self, Edit, UNTOLD_OPENED};
use super::void;
use crate::auth::Key;
use crate::principal::{Who, same_person};
use crate::store::{Result, Tx, args};
use crate::text;
use crate::units::Time;

/// Of the approvals that may yet release a call, those with a vote.
const VOTED_ON: &str = r#"SELECT state, body FROM approvals
    WHERE state IN ('pending', 'approved', 'running') AND body NOT LIKE '%"votes":[]%'"#;

impl Approvals {
    /// Ends a grant, and voids what it approved that has not been sent.
    pub(crate) async fn revoke_grant(&self, who: &Who, id: &str) -> Result<(), AdminError> {
        let mut edit = self.edit().await?;
        let unknown = || AdminError::NotFound(format!("no grant in force has the id `{}`", text::clip(id, 64)));
        let grant = edit.grants(Some(id)).await?.pop().filter(|grant| grant.is_seen_by(who)).ok_or_else(unknown)?;
        if grant.revoked {
            return Ok(());
        }
        edit.revoke(&grant, self.clock.now()).await?;
        let details = json!({
            "grant_id": id, "key": grant.key, "owner": grant.owner, "groups": grant.groups,
            "upstream": grant.upstream, "tool": grant.tool,
        });
        recorded(&self.journal, Effect::Tightens, (who, "grant_revoked", details), edit.commit()).await
    }

    /// Commits the transaction that revokes `key`, having ended in it the key's own approvals and grants, and the
    /// votes and grants that were given with it.
    pub(crate) async fn revoke_key(&self, who: &Who, mut tx: Tx, key: &Key) -> Result<(), AdminError> {
        void::key(&mut tx, &key.name).await?;
        let mut edit = self.edit_in(tx).await?;
        let (grants, approvals) = edit.disown(key, self.clock.now()).await?;
        let mut details = json!(key);
        details["took_back"] = json!({ "grants": grants, "votes_on": approvals });
        recorded(&self.journal, Effect::Tightens, (who, "key_revoked", details), edit.commit()).await?;
        Ok(self.tidy().await?)
    }

    /// Commits the transaction that edits a key. Who may approve depends on owners, groups and limits, so if one of
    /// those has changed, the key loses what it would if it were revoked.
    pub(crate) async fn edit_key(&self, who: &Who, mut tx: Tx, was: &Key, key: &Key) -> Result<(), AdminError> {
        let mut details = json!(key);
        details["was"] = json!({
            "owner": was.owner, "groups": was.groups, "plan": was.plan, "expires": was.expires, "only": was.only,
        });
        if (&was.owner, &was.groups, &was.only) == (&key.owner, &key.groups, &key.only) {
            return recorded(&self.journal, Effect::Loosens, (who, "key_edited", details), tx.commit()).await;
        }
        void::key(&mut tx, &key.name).await?;
        let mut edit = self.edit_in(tx).await?;
        let (grants, approvals) = edit.disown(was, self.clock.now()).await?;
        details["took_back"] = json!({ "grants": grants, "votes_on": approvals });
        recorded(&self.journal, Effect::Loosens, (who, "key_edited", details), edit.commit()).await?;
        Ok(self.tidy().await?)
    }
}

impl Edit<'_> {
    /// Ends the grants and drops the votes that were given with `key`. Gives the ids of both.
    async fn disown(&mut self, key: &Key, now: Time) -> Result<(Vec<String>, Vec<String>)> {
        let person = key.owner.as_ref().unwrap_or(&key.name);
        // A vote that was stored without its keys may have come from any of that person's.
        let gave = |vote: &Vote| match vote.keys.is_empty() {
            true => !vote.at_client && same_person(&vote.person, person),
            false => vote.keys.contains(&key.name),
        };
        let mut grants = self.grants(None).await?;
        grants.retain(|grant| !grant.revoked && grant.has_vote(gave));
        for grant in &grants {
            self.revoke(grant, now).await?;
        }
        let mut approvals = Vec::new();
        for mut row in self.tx.run(VOTED_ON, args![]).await? {
            let mut approval = rows::as_of(rows::approval(&mut row)?, now);
            if approval.state == State::Expired || !approval.votes.iter().any(gave) {
                continue;
            }
            if approval.state == State::Running {
                self.withdraw(&approval.id).await?;
                continue;
            }
            approval.votes.retain(|vote| !gave(vote));
            let reopens = approval.state == State::Approved && !approval.need.is_met_by(&approval.votes);
            if reopens {
                approval.turn(State::Pending, now);
            }
            self.save(&approval, if reopens { UNTOLD_OPENED } else { 0 }).await?;
            approvals.push(approval.id);
        }
        Ok((grants.into_iter().map(|grant| grant.id).collect(), approvals))
    }
}
