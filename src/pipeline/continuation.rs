//! The modern era's `input_required` rounds. For a call that must happen once only, `requestState` travels signed and
//! works once, so that one approval and one charge cover all rounds of one call, and no more.

use serde::{Deserialize, Serialize};

use super::call::Call;
use crate::audit::CallId;
use crate::policy::Approvers;
use crate::signer::Signer;
use crate::units::Time;
use crate::wire::json;

pub const STATE: [&str; 2] = ["params", "requestState"];
pub const RESPONSES: [&str; 2] = ["params", "inputResponses"];

/// What Tidegate's own `requestState` says.
#[derive(Serialize, Deserialize)]
pub struct Continuation {
    /// The call that was given the state.
    pub nonce: CallId,
    pub expires: Time,
    pub step: Step,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Tidegate asked about this approval.
    Question(String),
    /// The upstream asked. `state` is its own, as JSON text.
    Upstream { state: Option<String>, approved: Option<Authorization> },
}

/// An approval or a grant that has let a call, or an earlier round of it, through.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authorization {
    /// `None` for a grant.
    pub approval: Option<String>,
    /// Who had to agree.
    pub approvers: Vec<Approvers>,
    /// The people who did.
    #[serde(default)]
    pub approved_by: Vec<String>,
    /// The digest of the tool that they agreed to, in hex.
    pub tool: String,
}

impl Continuation {
    /// The `requestState` for the round after this call. `digest` is that of the call's arguments.
    pub fn sign(signer: &Signer, call: &Call, digest: &[u8], step: Step, now: Time) -> String {
        let continuation = Self { nonce: call.id, expires: now + call.config.file.approvals.expire.0, step };
        signer.sign_json(&["round", call.key(), &hex::encode(digest)], &continuation)
    }

    /// `None` unless the call carries a state that Tidegate signed for this key and these arguments.
    pub fn verify(signer: &Signer, call: &Call, digest: &[u8]) -> Option<Self> {
        signer.verify_json(&["round", call.key(), &hex::encode(digest)], &json::string(call.at(&STATE)?)?)
    }

    /// Spending this in the store is what makes the state work once.
    pub fn token(&self) -> String {
        format!("round {}", self.nonce)
    }
}
