//! People's answers. Giving the same answer twice changes nothing, and is no error.

use serde_json::json;

use super::approvals::Approvals;
use super::error::{AdminError, Effect, recorded, require};
use super::grants::{MAX_GRANT_CALLS, MAX_GRANT_MINUTES, MAX_RELEASED};
use super::record::{Answer, Approval, Denial, State, Terms, Vote};
use super::rows::{self, UNTOLD_ENDED};
use crate::auth;
use crate::principal::{Caller, Right, Who, same_person};
use crate::text;
use crate::units::Time;

const MAX_REASON: usize = 2000;

/// Where an answer was given.
#[derive(Clone, Copy)]
enum Given<'a> {
    /// With the [`Approval::version`] that the approver was shown, if that is known.
    ByApprover { seen: Option<&'a str> },
    /// At the client of the caller with this key.
    AtClient { key: &'a str },
}

impl Approvals {
    /// Takes an approver's answer, and gives the approval as it then stands: still pending, if others must agree.
    /// With `seen`, a yes counts only if that is still the approval's [`Approval::version`].
    pub async fn decide(
        &self,
        id: &str,
        who: &Who,
        answer: Answer,
        seen: Option<&str>,
    ) -> Result<Approval, AdminError> {
        require(who, Right::Decide)?;
        self.answer(id, who, Given::ByApprover { seen }, answer, self.clock.now()).await
    }

    /// Takes the answer of the person at `caller`'s client, which counts only where a rule says `approvers: user`.
    pub async fn decide_at_client(
        &self,
        id: &str,
        caller: &Caller,
        answer: Answer,
        now: Time,
    ) -> Result<Approval, AdminError> {
        self.answer(id, &Who::of(caller), Given::AtClient { key: &caller.key }, answer, now).await
    }

    async fn answer(
        &self,
        id: &str,
        who: &Who,
        given: Given<'_>,
        answer: Answer,
        now: Time,
    ) -> Result<Approval, AdminError> {
        let mut edit = self.edit().await?;
        let at_client = matches!(given, Given::AtClient { .. });
        let approval = edit.load(id, now).await?.filter(|approval| at_client || approval.is_seen_by(who));
        let mut approval = approval.ok_or_else(|| rows::unknown(id))?;
        if matches!(given, Given::AtClient { key } if key != approval.key || !approval.need.asks_user()) {
            return Err(AdminError::Forbidden(format!("{id} is not for the person at this client to decide")));
        }
        if approval.has_taken(who, at_client, &answer) {
            return Ok(approval);
        }
        // Until its call is sent, an approval can be taken back.
        let denies = matches!(answer, Answer::Deny { .. });
        if !(approval.state == State::Pending || denies && approval.state.is_open()) {
            let outcome = approval.outcome();
            return Err(AdminError::Conflict(format!("this changed nothing: {id} is no longer pending. {outcome}")));
        }
        let (action, effect) = match answer {
            Answer::Deny { reason } => {
                let reason = reason.filter(|reason| !reason.trim().is_empty());
                let reason = reason.map(|reason| text::clip(&reason, MAX_REASON).into_owned());
                approval.denial = Some(Denial { by: who.person.clone(), reason });
                approval.turn(State::Declined, now);
                ("approval_denied", Effect::Tightens)
            }
            Answer::Approve | Answer::Grant(_) => {
                if matches!(given, Given::ByApprover { seen: Some(seen) } if seen != approval.version()) {
                    let why = approval.need.why(approval.class);
                    return Err(AdminError::Conflict(format!(
                        "this changed since you read it: now {why}. Decide again"
                    )));
                }
                // This process may not have heard of the revocation, which has already taken back the key's votes.
                if let Some(key) = who.principal.key()
                    && auth::is_revoked(&mut edit.tx, &key).await?
                {
                    return Err(AdminError::Forbidden(format!("key `{key}` is revoked")));
                }
                let grant = if let Answer::Grant(terms) = answer { Some(terms) } else { None };
                // The client can't be asked again, so there the yes stands and no grant comes of it.
                if let Some(terms) = grant.as_ref().filter(|_| !at_client) {
                    check(terms, &approval)?;
                    edit.check_reach(&approval, terms, who).await?;
                }
                count(&mut approval, Vote { grant, ..Vote::of(who, at_client, now) })?;
                ("approval_approved", Effect::Loosens)
            }
        };
        let mut details = rows::details(&approval);
        details["at_client"] = json!(at_client);
        if let Some(denial) = &approval.denial {
            details["reason"] = json!(denial.reason);
        }
        if approval.state == State::Approved
            && let Some(grant) = edit.grant(&mut approval, now).await?
        {
            details["grant"] = json!({
                "id": grant.id, "more_calls": grant.calls_left, "expires": grant.expires,
                "covers": grant.covers_in_words(), "released": approval.gave.as_ref().map(|gave| &gave.released),
            });
        }
        edit.save(&approval, if approval.state == State::Pending { 0 } else { UNTOLD_ENDED }).await?;
        recorded(&self.journal, effect, (who, action, details), edit.commit()).await?;
        Ok(approval)
    }
}

fn check(terms: &Terms, approval: &Approval) -> Result<(), AdminError> {
    let Terms { minutes, calls, release, .. } = terms;
    let fault = if !(1..=MAX_GRANT_MINUTES).contains(minutes) || !(1..=MAX_GRANT_CALLS).contains(calls) {
        format!("a grant lasts 1 to {MAX_GRANT_MINUTES} minutes, for 1 to {MAX_GRANT_CALLS} calls")
    } else if !approval.need.budgets.is_empty() {
        "this call is over a budget, which no grant lifts; approve it once".into()
    } else if release.len() > MAX_RELEASED {
        format!("a grant releases at most {MAX_RELEASED} waiting calls")
    } else if release.len() >= *calls as usize {
        format!("this call and the waiting ones that you chose need a grant of {} calls", release.len() + 1)
    } else {
        return Ok(());
    };
    Err(AdminError::Invalid(fault))
}

/// Adds a yes, if it counts. A person's second yes replaces their first.
fn count(approval: &mut Approval, mut vote: Vote) -> Result<(), AdminError> {
    if let Some(cause) = approval.bars(&vote) {
        return Err(AdminError::Forbidden(cause));
    }
    let now = vote.time;
    let same = |earlier: &Vote| {
        let shares_key = earlier.keys.iter().any(|key| vote.keys.contains(key));
        (shares_key || same_person(&earlier.person, &vote.person)) && earlier.at_client == vote.at_client
    };
    if let Some(index) = approval.votes.iter().position(same) {
        // One person may hold keys in several groups.
        let earlier = approval.votes.remove(index);
        for (names, more) in [(&mut vote.groups, earlier.groups), (&mut vote.keys, earlier.keys)] {
            names.extend(more);
            names.sort();
            names.dedup();
        }
    }
    approval.votes.push(vote);
    if approval.need.is_met_by(&approval.votes) {
        approval.turn(State::Approved, now);
    }
    Ok(())
}
