//! The bodies of records, written by hand because every call pays for two of them.

use std::borrow::Cow;
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use chrono::{Datelike, Timelike};
use serde_json::Value;

use super::echo::Hidden;
use super::shorten::{self, Fitted};
use super::{Call, CallId, End, Note};
use crate::redact::Masker;
use crate::text;
use crate::units::Time;
use crate::wire::json;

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

/// A call with the costly work done, so that writing it holds the queue's lock only briefly.
pub struct Prepared<'a> {
    call: &'a Call<'a>,
    method: Cow<'a, str>,
    tool: Option<Cow<'a, str>>,
    arguments: Option<Fitted<'a>>,
    masked: bool,
    notes: Option<String>,
    pub hidden: Hidden,
}

impl<'a> Prepared<'a> {
    /// `fit` is one of the two in [`shorten`], by whether the arguments are known to be strict JSON.
    pub fn new(call: &'a Call<'a>, masker: &Masker, fit: fn(&str) -> Fitted<'_>) -> Self {
        let (mut masked, mut hidden) = (false, Hidden::default());
        let arguments = call.arguments.map(|arguments| match masker.arguments(arguments).json {
            Cow::Borrowed(clean) => fit(clean),
            Cow::Owned(changed) => {
                (masked, hidden) = (true, Hidden::between(arguments, &changed));
                let Fitted { json, shortened, quoted } = fit(&changed);
                Fitted { json: Cow::Owned(json.into_owned()), shortened, quoted }
            }
        });
        // A classified call names a tool that the upstream lists; any other name is the caller's own text.
        let name = |name| if call.class.is_some() { Cow::Borrowed(name) } else { mask(name, masker) };
        let notes = (!call.notes.is_empty()).then(|| notes(call.notes, masker, &hidden));
        Self { call, method: name(call.method), tool: call.tool.map(name), arguments, masked, notes, hidden }
    }

    /// Writes the call, and for a refusal its end, which has been through [`error`].
    pub fn write(&self, refusal: Option<&End<'_>>, out: &mut Vec<u8>) {
        let call = self.call;
        let mut body = Body::open(br#""call":""#, call.id, out);
        body.time(call.time);
        body.string("key", Some(call.key), MAX_NAME);
        body.peer(call.peer);
        body.string("upstream", Some(call.upstream), MAX_NAME);
        body.string("method", Some(&self.method), MAX_NAME);
        body.string("tool", self.tool.as_deref(), MAX_TEXT);
        body.string("session", call.session, MAX_NAME);
        body.string("class", call.class.map(|class| class.as_str()), MAX_NAME);
        body.string("rule", call.rule.filter(|_| refusal.is_none_or(|end| end.rule.is_none())), MAX_NAME);
        body.string("approval_id", call.approval_id, MAX_NAME);
        body.flag("own", call.own);
        if let Some(end) = refusal {
            body.end(end);
        }
        if let Some(arguments) = &self.arguments {
            body.flag("masked", self.masked);
            body.flag("shortened", arguments.shortened);
            body.flag("quoted", arguments.quoted);
            body.raw("arguments", &arguments.json);
        }
        if let Some(notes) = &self.notes {
            body.raw("notes", notes);
        }
        out.push(b'\n');
    }
}

/// Strict JSON arguments as a [`Row`](super::Row) would hold them: masked, then shortened.
pub fn as_recorded(arguments: &str, masker: &Masker) -> String {
    shorten::fit(&masker.arguments(arguments).json).json.into_owned()
}

/// The error text of `end`, masked.
pub fn error<'a>(end: &End<'a>, masker: &Masker) -> Option<Cow<'a, str>> {
    end.error.map(|error| mask(error, masker))
}

/// Writes an end that has been through [`error`].
pub fn end(end: &End<'_>, out: &mut Vec<u8>) {
    Body::open(br#""end":""#, end.id, out).end(end);
    out.push(b'\n');
}

pub fn event(actor: &str, action: &str, details: &Value) -> Vec<u8> {
    let mut out = br#""event":"#.to_vec();
    string(&text::clip(action, MAX_NAME), &mut out);
    let mut body = Body(&mut out);
    body.string("actor", Some(actor), MAX_NAME);
    body.raw("details", &shorten::fit(&details.to_string()).json);
    out.push(b'\n');
    out
}

fn mask<'a>(text: &'a str, masker: &Masker) -> Cow<'a, str> {
    masker.text(text::head(text, MAX_SEARCHED))
}

fn notes(notes: &[Note], masker: &Masker, hidden: &Hidden) -> String {
    let mut room = MAX_NOTES_BYTES;
    let written = notes.iter().take(MAX_NOTES).filter_map(|note| {
        let mut note = serde_json::to_value(note).ok()?;
        bound(&mut note, masker, hidden);
        let note = note.to_string();
        room = room.checked_sub(note.len())?;
        Some(note)
    });
    format!("[{}]", written.collect::<Vec<_>>().join(","))
}

fn bound(value: &mut Value, masker: &Masker, hidden: &Hidden) {
    match value {
        Value::String(text) => *text = text::clip(&hidden.mask(mask(text, masker)), MAX_NAME).into_owned(),
        Value::Array(items) => {
            items.truncate(MAX_NOTES);
            items.iter_mut().for_each(|item| bound(item, masker, hidden));
        }
        Value::Object(members) => {
            let texts =
                members.iter_mut().filter(|(name, _)| !["note", "kind", "outcome", "of"].contains(&name.as_str()));
            texts.for_each(|(_, member)| bound(member, masker, hidden));
        }
        _ => {}
    }
}

/// The member `name` as it appears in a call's record, for searching without parsing.
pub fn needle(name: &str, value: &str) -> Vec<u8> {
    let mut out = Vec::new();
    Body(&mut out).string(name, Some(value), usize::MAX);
    out
}

fn string(text: &str, out: &mut Vec<u8>) {
    if json::needs_escapes(text) {
        out.extend_from_slice(json::quote(text).as_bytes());
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

struct Body<'a>(&'a mut Vec<u8>);

impl<'a> Body<'a> {
    fn open(kind: &[u8], id: CallId, out: &'a mut Vec<u8>) -> Self {
        out.extend_from_slice(kind);
        out.extend_from_slice(&id.text());
        out.push(b'"');
        Self(out)
    }

    #[inline]
    fn name(&mut self, name: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    #[inline]
    fn raw(&mut self, name: &str, json: &str) {
        self.name(name);
        self.0.extend_from_slice(json.as_bytes());
    }

    #[inline]
    fn string(&mut self, name: &str, value: Option<&str>, limit: usize) {
        if let Some(value) = value {
            self.name(name);
            string(&text::clip(value, limit), self.0);
        }
    }

    #[inline]
    fn flag(&mut self, name: &str, set: bool) {
        if set {
            self.raw(name, "true");
        }
    }

    #[inline]
    fn micros(&mut self, name: &str, duration: Duration) {
        self.raw(name, itoa::Buffer::new().format(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)));
    }

    fn time(&mut self, time: Time) {
        let time = time.naive_utc();
        let mut text = *br#""0000-00-00T00:00:00.000000Z""#;
        let mut digits = |places: std::ops::Range<usize>, mut number: u32| {
            for digit in text[places].iter_mut().rev() {
                *digit += (number % 10) as u8;
                number /= 10;
            }
        };
        digits(1..5, time.year().unsigned_abs());
        digits(6..8, time.month());
        digits(9..11, time.day());
        digits(12..14, time.hour());
        digits(15..17, time.minute());
        digits(18..20, time.second());
        digits(21..27, time.nanosecond() / 1000);
        self.name("time");
        self.0.extend_from_slice(&text);
    }

    fn peer(&mut self, peer: Option<IpAddr>) {
        let Some(peer) = peer else { return };
        self.name("peer");
        match peer {
            IpAddr::V4(peer) => {
                for (before, octet) in b"\"...".iter().zip(peer.octets()) {
                    self.0.push(*before);
                    self.0.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                }
            }
            IpAddr::V6(peer) => _ = write!(self.0, "\"{peer}"),
        }
        self.0.push(b'"');
    }

    fn end(&mut self, end: &End<'_>) {
        self.string("outcome", Some(end.outcome.as_str()), MAX_NAME);
        self.micros("us", end.duration);
        if let Some(upstream) = end.upstream {
            self.micros("upstream_us", upstream);
        }
        self.raw("bytes", itoa::Buffer::new().format(end.result_bytes));
        self.string("cut", end.result_id, MAX_NAME);
        self.string("error", end.error, MAX_TEXT);
        self.string("rule", end.rule, MAX_NAME);
    }
}
