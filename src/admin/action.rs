//! Everything that an approver or an administrator can do, as data.

use serde::{Deserialize, Serialize};

use crate::approval::{Answer, Approval, Filter, Grant, Shown};
use crate::auth::{Issued, Key, KeyEdit, NewKey};
use crate::limit::{Freeze, Scope, Usage};
use crate::principal::Right;
use crate::tools::pins::Pin;

#[derive(Debug, Clone)]
pub enum Action {
    ListApprovals(Filter),
    ShowApproval {
        id: String,
    },
    /// With `version`, a yes counts only if the approval is still as it was shown.
    Decide {
        id: String,
        answer: Answer,
        version: Option<String>,
    },
    ListGrants,
    RevokeGrant {
        id: String,
    },
    ListBudgets,
    ListFreezes,
    /// Ends only when no gateway can still let a call through.
    Freeze {
        scope: Scope,
        reason: Option<String>,
        /// Also if no such key or upstream is known yet.
        force: bool,
    },
    Unfreeze {
        scope: Scope,
    },
    ListTools {
        upstream: Option<String>,
    },
    /// With `digest`, only if the definition is still the one that was looked at.
    AcceptTool {
        upstream: String,
        tool: String,
        digest: Option<String>,
    },
    ListKeys,
    CreateKey(NewKey),
    EditKey {
        name: String,
        edit: KeyEdit,
    },
    /// With `prefix`, only if the key is still the one that was looked at.
    RotateKey {
        name: String,
        prefix: Option<String>,
    },
    RevokeKey {
        name: String,
    },
    /// Gives a code with which the person who acts links their Slack user.
    LinkSlack,
    UnlinkSlack,
    /// Replaces the signing secret, which ends every session and link.
    RotateSigningSecret,
}

impl Action {
    /// What someone needs to do it.
    pub fn right(&self) -> Right {
        match self {
            Self::ListApprovals(_)
            | Self::ShowApproval { .. }
            | Self::ListGrants
            | Self::ListBudgets
            | Self::ListFreezes
            | Self::ListTools { .. } => Right::Read,
            Self::Decide { .. } | Self::RevokeGrant { .. } | Self::LinkSlack | Self::UnlinkSlack => Right::Decide,
            Self::ListKeys => Right::Audit,
            _ => Right::Manage,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Approvals(Vec<Shown>),
    Approval(Box<Shown>),
    Decided(Box<Approval>),
    Grants(Vec<Grant>),
    Budgets(Vec<Usage>),
    /// Those in force, also after a change.
    Freezes(Vec<Freeze>),
    Tools(Vec<Pin>),
    Keys(Vec<Key>),
    Issued(Box<Issued>),
    SlackCode(String),
    Done,
}
