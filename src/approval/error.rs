//! Why a person's action was not carried out, and recording the ones that were.

use serde_json::{Value, json};

use crate::audit::{Journal, Unwritable};
use crate::auth::KeyError;
use crate::principal::{Right, Who};
use crate::store;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// It is too late, or something has changed.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("nothing was changed, because {0}")]
    Unrecorded(#[from] Unwritable),
    #[error("the change was made but not recorded, because {0}")]
    DoneUnrecorded(Unwritable),
}

impl From<KeyError> for AdminError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Invalid(cause) => Self::Invalid(cause),
            KeyError::Unknown(_) => Self::NotFound(error.to_string()),
            KeyError::Taken(_) | KeyError::Ended(_) | KeyError::Rotated(_) => Self::Conflict(error.to_string()),
            KeyError::Store(error) => Self::Store(error),
        }
    }
}

pub(crate) fn require(who: &Who, right: Right) -> Result<(), AdminError> {
    if who.may(right) {
        return Ok(());
    }
    let needed = match right {
        Right::Call => "agent, approver or admin",
        Right::Read => "approver, auditor or admin",
        Right::Decide => "approver or admin",
        Right::Audit => "auditor or admin",
        Right::Manage => "admin",
    };
    let limited = if who.view.is_limited() { ", limited to some calls" } else { "" };
    Err(AdminError::Forbidden(format!("this needs the role {needed}; yours is {}{limited}", who.role.as_str())))
}

/// Whether a change lets more calls through or fewer, which decides what an unwritable journal does to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It is made only once it is recorded.
    Loosens,
    /// It is made whether or not it can be recorded.
    Tightens,
}

/// Commits a change and records who made it.
pub(crate) async fn recorded(
    journal: &Journal,
    effect: Effect,
    (who, action, mut details): (&Who, &str, Value),
    commit: impl Future<Output = store::Result<()>>,
) -> Result<(), AdminError> {
    details["with_key"] = json!(who.principal.key());
    if effect == Effect::Tightens {
        commit.await?;
        return journal.event(&who.person, action, details).await.map_err(AdminError::DoneUnrecorded);
    }
    journal.health().writable?;
    let done = match journal.event(&who.person, action, details.clone()).await {
        Ok(()) => commit.await.map_err(AdminError::from),
        Err(error) => Err(error.into()),
    };
    if let Err(error) = &done {
        let failed = json!({ "action": action, "details": details, "cause": error.to_string() });
        let _ = journal.event(&who.person, "action_failed", failed).await;
    }
    done
}
