//! The bodies of records: JSON objects on one line, masked and bounded. The first member says what kind each is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Not;
use std::time::Duration;

use chrono::{SecondsFormat, SubsecRound};
use serde::Serialize;
use serde_json::Value;

use super::echo::MaskedValues;
use super::shorten::{self, Fitted};
use crate::audit::call::{Call, End, Note};
use crate::audit::id::CallId;
use crate::catalog::Class;
use crate::mcp::Outcome;
use crate::principal::DEFAULT_PLAN;
use crate::redact::Masker;
use crate::text;

/// The longest key, upstream, method, session, rule or id in a record, in bytes.
const MAX_NAME: usize = 256;
/// The longest tool name, URI or error text.
const MAX_TEXT: usize = 1024;
/// How much of such a text is searched for secrets, so that one which straddles the cut is still found.
const MAX_SEARCHED: usize = 16 * MAX_TEXT;
/// The most notes in a record, and the most items in a note's list.
const MAX_NOTES: usize = 32;
/// The most that a record's notes take.
const MAX_NOTES_BYTES: usize = 16 << 10;
/// The most that the arguments, and the notes, take in a brief record.
pub const BRIEF: usize = 512;

/// How much of a call's arguments and notes its record keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Full,
    /// Long arguments become a head and a digest.
    Brief,
}

#[derive(Serialize)]
struct CallRecord<'a> {
    call: CallId,
    /// As text, since chrono would hand it to the serializer in twenty pieces.
    time: String,
    key: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<Cow<'a, str>>,
    /// Written even if empty, which tells the record from one that does not name its caller's groups and plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    scopes: &'a [String],
    /// A claim that the token lacked is null.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    claims: BTreeMap<&'a str, Option<&'a Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<IpAddr>,
    upstream: Cow<'a, str>,
    method: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    approved_by: &'a [String],
    #[serde(skip_serializing_if = "Not::not")]
    own: bool,
    #[serde(flatten)]
    refusal: Option<Ending<'a>>,
    #[serde(skip_serializing_if = "Not::not")]
    masked: bool,
    #[serde(skip_serializing_if = "Not::not")]
    shortened: bool,
    #[serde(skip_serializing_if = "Not::not")]
    quoted: bool,
}

#[derive(Serialize)]
struct EndRecord<'a> {
    end: CallId,
    #[serde(flatten)]
    ending: Ending<'a>,
}

#[derive(Serialize)]
struct Ending<'a> {
    outcome: Outcome,
    us: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_us: Option<u64>,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cut: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Cow<'a, str>>,
}

#[derive(Serialize)]
struct EventRecord<'a> {
    event: Cow<'a, str>,
    actor: Cow<'a, str>,
}

impl<'a> From<&End<'a>> for Ending<'a> {
    fn from(end: &End<'a>) -> Self {
        let micros = |duration: Duration| duration.as_micros().try_into().unwrap_or(u64::MAX);
        Self {
            outcome: end.outcome,
            us: micros(end.duration),
            upstream_us: end.upstream.map(micros),
            bytes: end.result_bytes,
            cut: end.result_id.map(name),
            error: end.error.map(|error| text::clip(error, MAX_TEXT)),
            rule: end.rule.map(name),
        }
    }
}

/// A call with the costly work done, so that writing it holds the queue's lock only briefly.
pub struct Prepared<'a> {
    call: &'a Call<'a>,
    method: Cow<'a, str>,
    tool: Option<Cow<'a, str>>,
    arguments: Option<Fitted<'a>>,
    masked: bool,
    notes: Option<String>,
    pub hidden: MaskedValues,
}

impl<'a> Prepared<'a> {
    /// `fit` is one of the two in [`shorten`], by whether the arguments are known to be strict JSON.
    pub fn new(call: &'a Call<'a>, masker: &Masker, detail: Detail, fit: fn(&str) -> Fitted<'_>) -> Self {
        let fit = match (detail, call.arguments) {
            (Detail::Brief, Some(arguments)) if arguments.len() > BRIEF => shorten::head_and_digest,
            _ => fit,
        };
        let (mut masked, mut hidden) = (false, MaskedValues::default());
        let arguments = call.arguments.map(|arguments| match masker.arguments(arguments).json {
            Cow::Borrowed(clean) => fit(clean),
            Cow::Owned(changed) => {
                (masked, hidden) = (true, MaskedValues::between(arguments, &changed));
                let Fitted { json, shortened, quoted } = fit(&changed);
                Fitted { json: Cow::Owned(json.into_owned()), shortened, quoted }
            }
        });
        // A classified call names a tool that the upstream lists; any other name is the caller's own text.
        let name = |name| if call.class.is_some() { Cow::Borrowed(name) } else { mask(name, masker) };
        let room = if detail == Detail::Brief { BRIEF } else { MAX_NOTES_BYTES };
        let notes = (!call.notes.is_empty()).then(|| notes(call.notes, room, masker, &hidden));
        Self { call, method: name(call.method), tool: call.tool.map(name), arguments, masked, notes, hidden }
    }

    /// Writes the call, and for a refusal its end, which has been through [`error`].
    pub fn write(&self, refusal: Option<&End<'_>>, out: &mut Vec<u8>) {
        let (call, caller) = (self.call, self.call.caller);
        let claims = match caller.and_then(|caller| caller.claims.all()) {
            Some(claims) => call.claims.iter().map(|name| (name.as_str(), claims.get(name))).collect(),
            None => BTreeMap::new(),
        };
        let record = CallRecord {
            call: call.id,
            time: call.time.trunc_subsecs(6).to_rfc3339_opts(SecondsFormat::AutoSi, true),
            key: name(call.key),
            owner: caller.and_then(|caller| caller.owner.as_deref()).map(name),
            groups: caller.map(|caller| caller.groups.as_slice()),
            plan: caller.map(|caller| caller.plan.as_str()).filter(|plan| *plan != DEFAULT_PLAN).map(name),
            scopes: caller.map(|caller| caller.scopes.as_slice()).unwrap_or_default(),
            claims,
            peer: call.peer,
            upstream: name(call.upstream),
            method: name(&self.method),
            tool: self.tool.as_deref().map(|tool| text::clip(tool, MAX_TEXT)),
            session: call.session.map(name),
            class: call.class,
            rule: call.rule.filter(|_| refusal.is_none_or(|end| end.rule.is_none())).map(name),
            approval_id: call.approval_id.map(name),
            approved_by: call.approved_by,
            own: call.own,
            refusal: refusal.map(Ending::from),
            masked: self.masked,
            shortened: self.arguments.as_ref().is_some_and(|arguments| arguments.shortened),
            quoted: self.arguments.as_ref().is_some_and(|arguments| arguments.quoted),
        };
        let arguments = self.arguments.as_ref().map(|arguments| &*arguments.json);
        write(&record, &[("arguments", arguments), ("notes", self.notes.as_deref())], out);
    }
}

/// Strict JSON arguments as a [`Row`](crate::audit::Row) would hold them: masked, then shortened.
pub fn as_recorded(arguments: &str, masker: &Masker) -> String {
    shorten::fit(&masker.arguments(arguments).json).json.into_owned()
}

/// The error text of `end`, masked.
pub fn error<'a>(end: &End<'a>, masker: &Masker) -> Option<Cow<'a, str>> {
    end.error.map(|error| mask(error, masker))
}

/// Writes an end that has been through [`error`].
pub fn end(end: &End<'_>, out: &mut Vec<u8>) {
    write(&EndRecord { end: end.id, ending: end.into() }, &[], out);
}

pub fn event(actor: &str, action: &str, details: &Value) -> Vec<u8> {
    let (record, details, mut out) =
        (EventRecord { event: name(action), actor: name(actor) }, details.to_string(), vec![]);
    write(&record, &[("details", Some(&shorten::fit(&details).json))], &mut out);
    out
}

/// Writes one line: the record's members, and then those that are JSON text already and need no second parse.
fn write(record: &impl Serialize, raw: &[(&str, Option<&str>)], out: &mut Vec<u8>) {
    // These records hold only strings, numbers and flags, and a `Vec` takes every write.
    let _ = serde_json::to_writer(&mut *out, record);
    out.pop();
    for (name, json) in raw.iter().filter_map(|(name, json)| Some((*name, (*json)?))) {
        [",\"", name, "\":", json].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
    out.extend_from_slice(b"}\n");
}

fn name(name: &str) -> Cow<'_, str> {
    text::clip(name, MAX_NAME)
}

fn mask<'a>(text: &'a str, masker: &Masker) -> Cow<'a, str> {
    masker.text(text::head(text, MAX_SEARCHED))
}

fn notes(notes: &[Note], mut room: usize, masker: &Masker, hidden: &MaskedValues) -> String {
    let written = notes.iter().take(MAX_NOTES).filter_map(|note| {
        let mut note = serde_json::to_value(note).ok()?;
        bound(&mut note, masker, hidden);
        let note = note.to_string();
        room = room.checked_sub(note.len())?;
        Some(note)
    });
    format!("[{}]", written.collect::<Vec<_>>().join(","))
}

fn bound(value: &mut Value, masker: &Masker, hidden: &MaskedValues) {
    match value {
        Value::String(text) => *text = text::clip(&hidden.mask(mask(text, masker)), MAX_NAME).into_owned(),
        Value::Array(items) => {
            items.truncate(MAX_NOTES);
            items.iter_mut().for_each(|item| bound(item, masker, hidden));
        }
        Value::Object(members) => {
            let texts = members
                .iter_mut()
                .filter(|(name, _)| !["note", "kind", "outcome", "of", "tool_class"].contains(&name.as_str()));
            texts.for_each(|(_, member)| bound(member, masker, hidden));
        }
        _ => {}
    }
}
