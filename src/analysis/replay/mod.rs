//! Running recorded calls again: against a policy, or against a server.

mod diff;
mod rejudge;
mod resend;

use serde::Serialize;
use serde_json::value::RawValue;

pub use diff::{Difference, Ignore};
pub use rejudge::Rejudge;
pub use resend::Resend;

use crate::audit::{CallId, Row};

/// What became of one call the second time.
#[derive(Debug, Serialize)]
pub struct Replayed {
    pub id: CallId,
    pub key: String,
    pub owner: Option<String>,
    pub upstream: String,
    pub tool: String,
    pub arguments: Option<Box<RawValue>>,
    pub status: Status,
    /// The recorded decision and the policy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<&'static str>,
    pub reason: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Same,
    Changed,
    Skipped,
}

impl Replayed {
    fn new(call: Row, status: Status, reason: impl Into<String>) -> Self {
        let Row { id, key, owner, upstream, tool, arguments, .. } = call;
        let (tool, reason) = (tool.unwrap_or_default(), reason.into());
        Self {
            id,
            key,
            owner,
            upstream,
            tool,
            arguments,
            status,
            was: None,
            now: None,
            reason,
            differences: Vec::new(),
        }
    }

    fn altered(call: Row, how: &str) -> Self {
        Self::new(call, Status::Skipped, format!("its arguments were {how}"))
    }
}
