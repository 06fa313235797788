//! An approval that has opened or ended.

use crate::approval::{Approval, State};
use crate::gateway::Gateway;

/// What every kind of receiver is told.
pub struct News {
    pub approval: Approval,
    pub opened: bool,
    pub url: String,
}

impl News {
    pub fn new(gateway: &Gateway, mut approval: Approval, opened: bool) -> Self {
        let config = gateway.config();
        if let Some(reason) = approval.denial.as_mut().and_then(|denial| denial.reason.as_mut()) {
            *reason = config.masker.text(reason).into_owned();
        }
        let url = format!("{}/approvals/{}", gateway.services().console.url(&config), approval.id);
        Self { approval, opened, url }
    }

    /// How the approval ended, whatever has become of its call since.
    pub fn state(&self) -> State {
        match self.approval.state {
            _ if self.opened => State::Pending,
            State::Running | State::Done | State::Undelivered => State::Approved,
            state => state,
        }
    }

    pub fn decided_by(&self) -> Vec<&str> {
        match (self.state(), &self.approval.denial) {
            (State::Declined, Some(denial)) => vec![&denial.by],
            (State::Approved, _) => self.approval.votes.iter().map(|vote| vote.person.as_str()).collect(),
            _ => Vec::new(),
        }
    }

    pub fn reason(&self) -> Option<&str> {
        self.approval.denial.as_ref().filter(|_| !self.opened)?.reason.as_deref()
    }
}
