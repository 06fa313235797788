//! A tool with its class and its pin, as the commands show it.

use serde::Serialize;

use super::accept;
use crate::analysis::explain;
use crate::catalog::{Class, Tool};
use crate::policy::Policy;
use crate::tools::pins::{Pin, PinState};

#[derive(Serialize)]
pub(super) struct Row {
    pub upstream: String,
    pub name: String,
    pub class: Class,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<PinState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_problem: Option<String>,
}

impl Row {
    pub fn new(policy: &Policy, upstream: &str, tool: &Tool, pin: Option<&Pin>) -> Self {
        let (class, reason) = explain::class_of(policy, upstream, &tool.name, Some(tool), pin);
        Self {
            upstream: upstream.to_owned(),
            name: tool.name.clone(),
            class,
            reason: reason.to_owned(),
            state: pin.map(|pin| pin.state),
            changes: pin.map(accept::changes).unwrap_or_default(),
            schema_problem: tool.schema_problem().map(str::to_owned),
        }
    }
}
