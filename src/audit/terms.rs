//! What a record can be looked up by. The index of a segment and that of the fleet's log hold the same terms.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::call::Note;
use super::chain::{Kind, Line};
use crate::catalog::Class;
use crate::config::Upstream;
use crate::mcp::Outcome;

/// A hash of a field and its value. Two that collide only make a reader look at more records.
pub type Term = u32;

/// Stands for any outcome and rule, where a call's end is not known.
pub const OPEN: Term = 0;

/// The numbers are part of the stored terms.
#[derive(Clone, Copy)]
pub enum Field {
    Key = 0,
    Owner = 1,
    Group = 2,
    Upstream = 3,
    Tool = 4,
    Class = 5,
    Rule = 6,
    Outcome = 7,
    Approval = 8,
}

impl Field {
    pub fn term(self, value: &str) -> Term {
        let value = if matches!(self, Self::Owner) { Cow::Owned(value.to_lowercase()) } else { value.into() };
        let digest = Sha256::new_with_prefix([self as u8]).chain_update(value.as_bytes()).finalize();
        Term::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
    }
}

/// `None` for reads, which are too many for an index to help.
pub fn of_class(class: Class) -> Option<Term> {
    (class != Class::Read).then(|| Field::Class.term(class.as_str()))
}

/// `None` for `ok`, for the same reason, and for `unknown`, which a call has by lacking an end.
pub fn of_outcome(outcome: Outcome) -> Option<Term> {
    (!matches!(outcome, Outcome::Ok | Outcome::Unknown)).then(|| Field::Outcome.term(outcome.as_str()))
}

/// Whom and what an event concerns.
pub struct About {
    pub keys: Vec<String>,
    pub people: Vec<String>,
    /// Of approvals and grants.
    pub ids: Vec<String>,
    /// The upstream and the caller's groups, if it is about an approval or a grant.
    pub call: Option<(String, Vec<String>)>,
}

impl About {
    pub fn event(actor: &str, details: &str) -> Self {
        let details: Value = serde_json::from_str(details).unwrap_or_default();
        let at = |pointers: &[&str]| -> Vec<String> {
            pointers.iter().filter_map(|pointer| details.pointer(pointer)?.as_str()).map(str::to_owned).collect()
        };
        let [keys, people] = [&["/key", "/name", "/scope/key", "/with_key"][..], &["/owner", "/scope/owner"][..]]
            .map(|pointers| [vec![actor.to_owned()], at(pointers)].concat());
        let ids = at(&["/approval_id", "/grant_id", "/grant/id"]);
        let groups = serde_json::from_value(details["groups"].clone()).unwrap_or_default();
        let upstream = details["upstream"].as_str().filter(|_| !ids.is_empty());
        Self { keys, people, ids, call: upstream.map(|upstream| (Upstream::name_in(upstream).to_owned(), groups)) }
    }
}

/// The members of any kind of record that hold terms.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record<'a> {
    key: Option<String>,
    owner: Option<String>,
    groups: Vec<String>,
    upstream: Option<String>,
    tool: Option<String>,
    class: Option<Class>,
    rule: Option<String>,
    approval_id: Option<String>,
    outcome: Option<Outcome>,
    actor: String,
    #[serde(borrow)]
    notes: Option<&'a RawValue>,
    #[serde(borrow)]
    details: Option<&'a RawValue>,
}

/// A record's terms, and the outcome that it gives. One that can't be read has none, and no reader shows it.
pub fn of(line: &Line<'_>) -> (Vec<Term>, Option<Outcome>) {
    let record: Record<'_> = serde_json::from_slice(line.text).unwrap_or_default();
    let mut terms = Vec::new();
    let mut add = |field: Field, values: &[String]| terms.extend(values.iter().map(|value| field.term(value)));
    if line.kind == Kind::Event {
        let About { keys, people, ids, call } = About::event(&record.actor, record.details.map_or("", RawValue::get));
        add(Field::Key, &keys);
        add(Field::Owner, &people);
        add(Field::Approval, &ids);
        if let Some((upstream, groups)) = call {
            add(Field::Upstream, &[upstream]);
            add(Field::Group, &groups);
        }
        return (terms, None);
    }
    add(Field::Key, record.key.as_slice());
    add(Field::Owner, record.owner.as_slice());
    add(Field::Group, &record.groups);
    add(Field::Upstream, record.upstream.as_slice());
    add(Field::Tool, record.tool.as_slice());
    add(Field::Rule, record.rule.as_slice());
    add(Field::Approval, record.approval_id.as_slice());
    let notes: Vec<Note> = record.notes.and_then(|notes| serde_json::from_str(notes.get()).ok()).unwrap_or_default();
    for note in notes {
        if let Note::Grant { id } = note {
            add(Field::Approval, &[id]);
        }
    }
    terms.extend(record.class.and_then(of_class).into_iter().chain(record.outcome.and_then(of_outcome)));
    (terms, record.outcome)
}
