//! Recording a call and clearing it: the last stage before an upstream can see it.

use std::sync::Arc;

use super::approve::Approved;
use super::exchange::Outbox;
use super::record::{Record, Recorder};
use super::refusal::Refusal;
use super::reserve::Reserved;
use super::services::Services;
use crate::audit::Durability;
use crate::catalog::{Class, Tool};
use crate::limit::Freezes;
use crate::mcp::Method;
use crate::upstream::Cleared;

pub struct Clearer {
    freezes: Freezes,
    recorder: Arc<Recorder>,
}

impl Clearer {
    pub fn new(services: &Services, recorder: &Arc<Recorder>) -> Self {
        Self { freezes: services.freezes.clone(), recorder: recorder.clone() }
    }

    /// Gives what the upstream takes, and what the later stages need to know of the call.
    pub async fn record<'a>(
        &self,
        reserved: Reserved<'a>,
        record: &mut Record,
        client: &Outbox,
    ) -> Result<(Cleared, Approved<'a>), Refusal> {
        let approved = reserved.into_approved();
        let Approved { decided, terms } = &approved;
        let (call, class) = (decided.call(), decided.decision.class);
        let authorization = terms.as_ref().and_then(|terms| terms.authorization.as_ref());
        let is_authorized = authorization.is_some();
        if let Some(authorization) = authorization {
            record.approved_by.clone_from(&authorization.approved_by);
        }
        let is_tool_call = call.method() == Method::ToolsCall;
        let is_grave = is_authorized || is_tool_call && class == Class::Irreversible;
        let receipt =
            self.recorder.begin(call, record, if is_grave { Durability::Synced } else { Durability::Written }).await?;
        // The store and the disk may have taken long enough for a freeze to begin, or for the caller to leave.
        if decided.can_change_something() {
            self.freezes.check(call.caller(), &call.upstream().name).await?;
        }
        if call.is_withdrawn(client) {
            return Err(Refusal::Withdrawn);
        }
        let read_only = is_tool_call
            && class == Class::Read
            && !is_authorized
            && decided.definition().is_some_and(Tool::is_marked_read_only);
        let cleared = Cleared::new(decided.request.clone(), &decided.decision.verdict, is_authorized, receipt);
        let mut cleared = cleared.ok_or_else(|| Refusal::unavailable("it was neither allowed nor approved"))?;
        // A grant has no approval: nobody saw these arguments.
        if let Some(authorization) = terms.as_ref().and_then(|terms| terms.authorization.as_ref())
            && let Some(approval) = &authorization.approval
        {
            cleared = cleared.approved_by(&call.id.to_string(), approval, &authorization.approved_by)?;
        }
        Ok((cleared.read_only(read_only), approved))
    }
}
