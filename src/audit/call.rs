//! What the gateway tells the journal about a request.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::CallId;
use crate::catalog::{Class, FieldError};
use crate::mcp::Outcome;
use crate::principal::Caller;
use crate::units::Time;

/// A request as it was judged. The journal masks and bounds every field, so pass them as they came.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub id: CallId,
    /// When the request arrived.
    pub time: Time,
    /// [`Caller::key`](crate::principal::Caller::key); empty if the caller is not authenticated.
    pub key: &'a str,
    /// Whose owner, groups, plan and scopes are recorded.
    pub caller: Option<&'a Caller>,
    /// The names of the caller's claims to record: those that rules read.
    pub claims: &'a [String],
    pub peer: Option<IpAddr>,
    pub upstream: &'a str,
    /// A JSON-RPC method, `GET`, `DELETE`, or `response` for a client's answer; empty if none could be read.
    pub method: &'a str,
    /// The tool's name, the resource's URI or the prompt's name.
    pub tool: Option<&'a str>,
    /// JSON text. For [`Journal::begin`](super::Journal::begin) it has passed
    /// [`strict::check`](crate::wire::strict::check); in a refusal it may be anything.
    pub arguments: Option<&'a str>,
    pub session: Option<&'a str>,
    pub class: Option<Class>,
    /// The rule that decided.
    pub rule: Option<&'a str>,
    pub approval_id: Option<&'a str>,
    /// The people who approved the call, or gave its grant.
    pub approved_by: &'a [String],
    /// The gateway made this request itself.
    pub own: bool,
    pub notes: &'a [Note],
}

impl<'a> Call<'a> {
    /// A request with none of the optional fields.
    pub fn new(id: CallId, time: Time, key: &'a str, upstream: &'a str, method: &'a str) -> Self {
        Self {
            id,
            time,
            key,
            caller: None,
            claims: &[],
            peer: None,
            upstream,
            method,
            tool: None,
            arguments: None,
            session: None,
            class: None,
            rule: None,
            approval_id: None,
            approved_by: &[],
            own: false,
            notes: &[],
        }
    }
}

/// Something the gateway noticed about a call, beside its outcome.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub enum Note {
    /// The arguments do not fit the tool's input schema.
    Schema { errors: Vec<FieldError> },
    /// The upstream lists no such tool.
    UnknownTool { nearest: Option<String> },
    /// A shadow rule matched; `action` is what it would have done.
    Shadow { rule: String, action: String },
    /// Observe mode forwarded a call that would have ended as `outcome`.
    Observed { outcome: Outcome, rule: Option<String> },
    /// Conditions saw the schema's defaults for these fields.
    Defaults { fields: Vec<String> },
    /// A rule's condition could not be evaluated.
    ConditionError { rule: String, error: String },
    /// The query string that the caller sent with the request, masked.
    Query { query: String },
    /// The call repeats an earlier one.
    Repeat { of: CallId },
    /// A standing grant stood in for an approval.
    Grant { id: String },
    /// The record's `class` is the call's own, worked out from its arguments, and not its tool's.
    Class { tool_class: Class, reason: String },
    /// The call carries the answers that an `input_required` result asked for.
    Continuation,
}

/// How a request ended.
#[derive(Debug, Clone, Copy)]
pub struct End<'a> {
    pub id: CallId,
    pub outcome: Outcome,
    /// From arrival to the end of the answer.
    pub duration: Duration,
    /// The part of `duration` spent waiting for the upstream.
    pub upstream: Option<Duration>,
    /// The size of the upstream's result, before any cut.
    pub result_bytes: u64,
    /// Set if the result was cut: the id under which the whole is kept, or empty if it was not kept.
    pub result_id: Option<&'a str>,
    /// What the caller was told went wrong.
    pub error: Option<&'a str>,
    /// A rule that acted on the outcome; it replaces the call's own.
    pub rule: Option<&'a str>,
}

impl End<'_> {
    /// An end with none of the optional fields.
    pub fn new(id: CallId, outcome: Outcome, duration: Duration) -> Self {
        Self { id, outcome, duration, upstream: None, result_bytes: 0, result_id: None, error: None, rule: None }
    }
}

/// How safe a record must be before its call may go upstream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Handed to the OS: it survives `kill -9`.
    Written,
    /// On the disk: it survives a power cut.
    Synced,
}
