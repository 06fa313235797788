//! Taking back what was approved with a key that is now revoked.

use super::record::{State, Vote};
use super::rows::{self, Edit, UNTOLD_OPENED};
use crate::auth::Key;
use crate::store::{Result, args};
use crate::units::Time;

/// Of the approvals that may yet release a call, those with a vote.
const VOTED_ON: &str = r#"SELECT state, body FROM approvals
    WHERE state IN ('pending', 'approved', 'running') AND body NOT LIKE '%"votes":[]%'"#;

impl Edit<'_> {
    /// Ends the grants and drops the votes that were given with `key`. Gives the ids of both.
    pub(super) async fn disown(&mut self, key: &Key, now: Time) -> Result<(Vec<String>, Vec<String>)> {
        let person = key.owner.as_ref().unwrap_or(&key.name);
        // A vote that was stored without its keys may have come from any of that person's.
        let gave = |vote: &Vote| match vote.keys.is_empty() {
            true => !vote.at_client && vote.person == *person,
            false => vote.keys.contains(&key.name),
        };
        let mut grants = self.grants().await?;
        grants.retain(|grant| grant.votes.iter().any(gave));
        for grant in &grants {
            self.revoke(&grant.id, now).await?;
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
