//! The one step that turns an approval into a call, and what is recorded of that call's end.

use tokio::task::JoinHandle;

use super::approvals::{Approvals, Ticket};
use super::record::{Need, State, Status, Vote};
use super::rows::UNTOLD_ENDED;
use crate::store::{Result, args};
use crate::units::Time;

pub enum Claim {
    /// This call, and no other, may be sent.
    Released(Release),
    /// Never [`Status::Approved`]. After [`Status::Pending`], the ticket can be waited on again.
    Refused(Status),
}

/// The right to send one call. Dropping it says that the call may have run and that nobody got its outcome.
pub struct Release {
    approvals: Approvals,
    approval_id: String,
    call_id: String,
    approved_by: Vec<String>,
    overdraw: Vec<String>,
    ended: bool,
}

impl Approvals {
    /// Takes the approval for `call_id`, if its votes meet what the policy asks now. If the caller stops waiting for
    /// the answer, the approval is left for a retry.
    pub async fn claim(&self, ticket: &Ticket, call_id: &str, need: &Need, now: Time) -> Result<Claim> {
        let _turn = ticket.waiter.turn().await;
        if let Status::Spent(spent) = ticket.waiter.status() {
            return Ok(Claim::Refused(Status::Spent(spent)));
        }
        let claim = self.clone().take(ticket.id.clone(), call_id.to_owned(), need.clone(), now);
        let give_back = |claim| {
            if let Claim::Released(release) = claim {
                release.unsent();
            }
        };
        self.store.take(claim, give_back).await
    }

    async fn take(self, id: String, call_id: String, need: Need, now: Time) -> Result<Claim> {
        let mut edit = self.edit().await?;
        let Some(mut approval) = edit.load(&id, now).await? else { return Ok(Claim::Refused(Status::Expired)) };
        self.waiting.tell(&id, edit.revision - 1, approval.status());
        let changed = approval.state.is_open() && edit.require(&mut approval, &need, now).await?;
        if approval.state != State::Approved {
            if changed {
                edit.commit().await?;
            }
            return Ok(Claim::Refused(approval.status()));
        }
        approval.turn(State::Running, now);
        approval.call_id = Some(call_id.clone());
        edit.save(&approval, 0).await?;
        edit.commit().await?;
        let approved_by = Vote::names(&approval.votes);
        let overdraw = approval.need.budgets.into_iter().map(|over| over.rule).collect();
        Ok(Claim::Released(Release { approvals: self, approval_id: id, call_id, approved_by, overdraw, ended: false }))
    }

    /// Says that a retry has now been given the outcome of the call that [`super::Spent`] named, so that the next
    /// identical call is a new one.
    pub fn delivered(&self, approval_id: &str, call_id: &str) -> JoinHandle<()> {
        self.end(approval_id, call_id, State::Done)
    }

    fn end(&self, id: &str, call_id: &str, state: State) -> JoinHandle<()> {
        let (approvals, id, call_id, now) = (self.clone(), id.to_owned(), call_id.to_owned(), self.clock.now());
        self.store.persist("the end of an approved call", move || {
            approvals.clone().store_end(id.clone(), call_id.clone(), state, now)
        })
    }

    async fn store_end(self, id: String, call_id: String, mut state: State, now: Time) -> Result<()> {
        let mut edit = self.edit().await?;
        let Some(mut approval) = edit.load(&id, now).await? else { return Ok(()) };
        let follows = approval.state == State::Running || (approval.state, state) == (State::Undelivered, State::Done);
        if !follows || approval.call_id.as_ref() != Some(&call_id) {
            return Ok(());
        }
        if state == State::Approved {
            approval.call_id = None;
            if edit.tx.row("SELECT withdrawn FROM approvals WHERE id = $1", args![id]).await?.take()? {
                state = State::Voided;
            }
        }
        approval.turn(state, now);
        edit.save(&approval, if state == State::Voided { UNTOLD_ENDED } else { 0 }).await?;
        edit.commit().await
    }
}

/// Each ending starts its write at once and need not be awaited, so it can be called from a `Drop`.
impl Release {
    pub fn approval_id(&self) -> &str {
        &self.approval_id
    }

    pub fn approved_by(&self) -> &[String] {
        &self.approved_by
    }

    /// The rules whose budgets the approvers agreed to exceed.
    pub fn overdraw(&self) -> &[String] {
        &self.overdraw
    }

    /// The call is known not to have been sent, so the approval is good for a retry.
    pub fn unsent(self) -> JoinHandle<()> {
        self.end(State::Approved)
    }

    /// The call was sent. When its outcome is `delivered`, await this just before the client gets the last of it,
    /// or the client's next identical call may be taken for a retry.
    pub fn finished(self, delivered: bool) -> JoinHandle<()> {
        self.end(if delivered { State::Done } else { State::Undelivered })
    }

    /// Ends as a killed process would: with nothing written.
    #[cfg(test)]
    pub(super) fn crash(mut self) {
        self.ended = true;
    }

    pub(super) fn end(mut self, state: State) -> JoinHandle<()> {
        self.ended = true;
        self.approvals.end(&self.approval_id, &self.call_id, state)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if !self.ended && tokio::runtime::Handle::try_current().is_ok() {
            self.approvals.end(&self.approval_id, &self.call_id, State::Undelivered);
        }
    }
}
