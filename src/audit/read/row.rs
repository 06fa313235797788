//! What readers get: a call with its end joined on, or an event.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::audit::call::Note;
use crate::audit::chain::{Kind, Line};
use crate::audit::id::CallId;
use crate::catalog::Class;
use crate::mcp::Outcome;
use crate::principal::{Caller, Claims, DEFAULT_PLAN, Who};
use crate::units::Time;

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "nearly every entry is a call")]
pub enum Entry {
    Call(Row),
    Event(Event),
}

/// One request and how it ended. Its JSON form is a line of `tidegate log --json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    pub id: CallId,
    pub time: Time,
    /// Empty if the caller was not authenticated.
    pub key: String,
    /// This and the next four are as they were at the time of the call.
    pub owner: Option<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    /// `None` if the record names neither groups nor plan: the caller was unknown, or an earlier release wrote it.
    pub plan: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// The token's claims that rules read. One that the token lacked is null.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub claims: Map<String, Value>,
    pub upstream: String,
    pub method: String,
    pub tool: Option<String>,
    pub arguments: Option<Box<RawValue>>,
    pub outcome: Outcome,
    pub rule: Option<String>,
    pub duration_ms: Option<f64>,
    pub result_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_ms: Option<f64>,
    /// Set if the result was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// The people who approved the call, or gave its grant.
    #[serde(default)]
    pub approved_by: Vec<String>,
    /// The gateway made this request itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own: bool,
    /// Secrets in `arguments` were masked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    /// Long values in `arguments` are a head, a length and a digest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// The arguments were ambiguous or too deep, so `arguments` is a string that holds their text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quoted: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
}

/// Something that someone, or the gateway, did other than a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub time: Time,
    /// What happened, such as `key_created`.
    pub event: String,
    pub actor: String,
    pub details: Box<RawValue>,
}

/// The members of a call's record and of an end's. A refusal has both sets.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record<'a> {
    call: Option<&'a str>,
    time: Option<Time>,
    key: String,
    owner: Option<String>,
    groups: Option<Vec<String>>,
    plan: Option<String>,
    scopes: Vec<String>,
    claims: Map<String, Value>,
    peer: Option<IpAddr>,
    upstream: String,
    method: String,
    tool: Option<String>,
    session: Option<String>,
    class: Option<Class>,
    rule: Option<String>,
    approval_id: Option<String>,
    approved_by: Vec<String>,
    own: bool,
    masked: bool,
    shortened: bool,
    quoted: bool,
    arguments: Option<Box<RawValue>>,
    #[serde(borrow)]
    notes: Option<&'a RawValue>,
    outcome: Option<Outcome>,
    us: Option<u64>,
    upstream_us: Option<u64>,
    bytes: Option<u64>,
    cut: Option<String>,
    error: Option<String>,
}

impl<'a> Record<'a> {
    fn read(line: &'a [u8]) -> Option<Self> {
        serde_json::from_str(simdutf8::basic::from_utf8(line).ok()?).ok()
    }
}

impl Row {
    pub(super) fn join(call: &[u8], end: Option<&[u8]>) -> Option<Self> {
        let mut call = Record::read(call)?;
        let mut separate = end.and_then(Record::read);
        let end = separate.as_mut().unwrap_or(&mut call);
        let (outcome, us, upstream_us, result_bytes) = (end.outcome, end.us, end.upstream_us, end.bytes);
        let (result_id, error, rule) = (end.cut.take(), end.error.take(), end.rule.take());
        let millis = |micros: u64| micros as f64 / 1000.0;
        Some(Self {
            id: call.call?.parse().ok()?,
            time: call.time?,
            key: call.key,
            owner: call.owner,
            plan: call.plan.or_else(|| call.groups.is_some().then(|| DEFAULT_PLAN.into())),
            groups: call.groups.unwrap_or_default(),
            scopes: call.scopes,
            claims: call.claims,
            upstream: call.upstream,
            method: call.method,
            tool: call.tool,
            arguments: call.arguments,
            outcome: outcome.unwrap_or(Outcome::Unknown),
            rule: rule.or(call.rule),
            duration_ms: us.map(millis),
            result_bytes,
            upstream_ms: upstream_us.map(millis),
            result_id,
            error,
            peer: call.peer,
            session: call.session,
            class: call.class,
            approval_id: call.approval_id,
            approved_by: call.approved_by,
            own: call.own,
            masked: call.masked,
            shortened: call.shortened,
            quoted: call.quoted,
            // A note from a newer version must not hide the call.
            notes: call.notes.and_then(|notes| serde_json::from_str(notes.get()).ok()).unwrap_or_default(),
        })
    }

    /// The caller as recorded.
    pub fn caller(&self) -> Caller {
        let mut claims = self.claims.clone();
        claims.retain(|_, value| !value.is_null());
        let agent = Caller::agent(&self.key);
        Caller {
            owner: self.owner.clone(),
            groups: self.groups.clone(),
            scopes: self.scopes.clone(),
            plan: self.plan.clone().unwrap_or_else(|| DEFAULT_PLAN.into()),
            claims: if agent.has_token() { Claims::new(claims) } else { Claims::default() },
            ..agent
        }
    }

    pub fn is_seen_by(&self, who: &Who) -> bool {
        who.sees(&self.upstream, &self.groups)
    }

    /// The JSON text of the arguments; `{}` if there were none.
    pub fn arguments_text(&self) -> &str {
        self.arguments.as_deref().map_or("{}", RawValue::get)
    }

    /// Why `arguments` is not what the caller sent, if it is not.
    pub fn altered(&self) -> Option<&'static str> {
        let marks = [(self.masked, "masked"), (self.shortened, "shortened"), (self.quoted, "quoted")];
        marks.into_iter().find_map(|(set, mark)| set.then_some(mark))
    }
}

impl Event {
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Record {
            at: i64,
            event: String,
            actor: String,
            details: Box<RawValue>,
        }
        let Record { at, event, actor, details } = serde_json::from_slice(line).ok()?;
        Some(Self { time: Time::from_timestamp_micros(at)?, event, actor, details })
    }
}

impl Entry {
    /// The entry that a call's or an event's record stands for.
    pub(super) fn read(line: &Line<'_>, end: Option<&[u8]>) -> Option<Self> {
        match line.kind {
            Kind::Call(_) => Row::join(line.text, end).map(Self::Call),
            Kind::Event => Event::read(line.text).map(Self::Event),
            Kind::End(_) | Kind::Segment => None,
        }
    }

    pub fn time(&self) -> Time {
        match self {
            Self::Call(row) => row.time,
            Self::Event(event) => event.time,
        }
    }

    pub fn into_call(self) -> Option<Row> {
        match self {
            Self::Call(row) => Some(row),
            Self::Event(_) => None,
        }
    }
}
