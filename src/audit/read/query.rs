//! Which entries to read.

use memchr::memmem::Finder;
use serde_json::Value;

use super::row::{Entry, Event, Row};
use crate::audit::call::Note;
use crate::audit::id::CallId;
use crate::catalog::Class;
use crate::config::Upstream;
use crate::mcp::{Method, Outcome};
use crate::policy::ToolPattern;
use crate::principal::{View, Who, same_person};
use crate::units::Time;
use crate::wire::json;

/// Which entries to read. Every field that is set must match.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub since: Option<Time>,
    /// Exclusive.
    pub until: Option<Time>,
    /// A call's key; an event's actor, or the key that it is about.
    pub key: Option<String>,
    /// In any case: a call's owner; an event's actor, or the person that it is about.
    pub owner: Option<String>,
    pub upstream: Option<String>,
    pub method: Option<String>,
    /// A name, or as in a rule, a glob or `upstream/tool`.
    pub tool: Option<String>,
    pub rule: Option<String>,
    pub class: Option<Class>,
    /// Any of these; all if empty.
    pub outcomes: Vec<Outcome>,
    pub id: Option<CallId>,
    /// The id of an approval or a grant, which its calls and its events name.
    pub approval_id: Option<String>,
    /// A limited view has only calls, and the events of their approvals and grants.
    pub view: View,
    /// Only the newest so many.
    pub limit: Option<usize>,
    /// Events too, unless a field that only calls have is set.
    pub events: bool,
    /// Leave out handshakes, lists, pings, notifications and streams, unless they were refused or got no answer.
    pub skip_routine: bool,
}

impl Query {
    /// The same, narrowed to what `who` may see.
    pub fn seen_by(self, who: &Who) -> Self {
        Self { view: who.view.clone(), ..self }
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        Matcher::new(self.clone()).matches(entry)
    }

    pub(super) fn wants_events(&self) -> bool {
        let named = [&self.upstream, &self.method, &self.tool, &self.rule].iter().any(|name| name.is_some());
        self.events && !named && self.class.is_none() && self.outcomes.is_empty() && self.id.is_none()
    }
}

/// A query made ready for many records. It rules most of them out by their text, without parsing them.
pub(super) struct Matcher {
    pub query: Query,
    tool: Option<ToolPattern>,
    /// Texts that a matching call's record holds, all of them.
    pub in_call: Vec<Finder<'static>>,
    /// Texts of which its record or its end's holds at least one, unless this is empty.
    pub in_either: Vec<Finder<'static>>,
}

impl Matcher {
    pub fn new(query: Query) -> Self {
        let member = |name: &str, value: &str| format!(",\"{name}\":{}", json::quote(value));
        let (key, upstream, method) = (query.key.as_deref(), query.upstream.as_deref(), query.method.as_deref());
        let exact =
            [("key", key), ("upstream", upstream), ("method", method), ("class", query.class.map(Class::as_str))];
        let exact = exact.into_iter().filter_map(|(name, value)| Some(member(name, value?)));
        let in_call = query.tool.as_deref().map(literal_part).into_iter().chain(exact);
        let in_call = in_call.chain(query.approval_id.as_deref().map(json::quote)).collect();
        let in_either = match &query.rule {
            Some(rule) => vec![member("rule", rule)],
            // A call with no end says nothing of its outcome.
            None if query.outcomes.contains(&Outcome::Unknown) => Vec::new(),
            None => query.outcomes.iter().map(|outcome| member("outcome", outcome.as_str())).collect(),
        };
        let finders = |texts: Vec<String>| texts.iter().map(|text| Finder::new(text).into_owned()).collect();
        let tool = query.tool.as_ref().and_then(|tool| tool.parse().ok());
        Self { tool, in_call: finders(in_call), in_either: finders(in_either), query }
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let (query, time) = (&self.query, entry.time());
        let is = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let fields = match entry {
            Entry::Event(event) => query.wants_events() && self.matches_event(event),
            Entry::Call(row) => {
                is(&query.key, &row.key)
                    && query.owner.as_ref().is_none_or(|it| row.owner.iter().any(|owner| same_person(owner, it)))
                    && query.view.has_call(&row.upstream, &row.groups)
                    && query.approval_id.as_ref().is_none_or(|id| was_released_by(row, id))
                    && is(&query.upstream, &row.upstream)
                    && is(&query.method, &row.method)
                    && self.matches_tool(row)
                    && (query.rule.is_none() || query.rule == row.rule)
                    && (query.class.is_none() || query.class == row.class)
                    && (query.outcomes.is_empty() || query.outcomes.contains(&row.outcome))
                    && self.matches_id(row.id)
                    && !(query.skip_routine && is_routine(row))
            }
        };
        fields && query.since.is_none_or(|since| time >= since) && query.until.is_none_or(|until| time < until)
    }

    fn matches_event(&self, event: &Event) -> bool {
        let Query { key, owner, approval_id, view, .. } = &self.query;
        let details: Value = serde_json::from_str(event.details.get()).unwrap_or_default();
        let at = |pointers: &'static [&'static str]| pointers.iter().filter_map(|at| details.pointer(at)?.as_str());
        let actor = || std::iter::once(event.actor.as_str());
        let mut ids = at(&["/approval_id", "/grant_id", "/grant/id"]);
        let mut keys = actor().chain(at(&["/key", "/name", "/scope/key", "/with_key"]));
        let mut people = actor().chain(at(&["/owner", "/scope/owner"]));
        let is_in_view = || {
            let groups: Vec<String> = serde_json::from_value(details["groups"].clone()).unwrap_or_default();
            let upstream = Upstream::name_in(details["upstream"].as_str().unwrap_or_default());
            at(&["/approval_id", "/grant_id"]).next().is_some() && view.has_call(upstream, &groups)
        };
        key.as_ref().is_none_or(|wanted| keys.any(|key| key == wanted))
            && owner.as_ref().is_none_or(|wanted| people.any(|person| same_person(person, wanted)))
            && approval_id.as_ref().is_none_or(|wanted| ids.any(|id| id == wanted))
            && (!view.is_limited() || is_in_view())
    }

    /// A name that reads as a glob, such as a URI with `?` or `[`, still matches itself.
    fn matches_tool(&self, row: &Row) -> bool {
        let by_pattern = |(pattern, tool): (&ToolPattern, &str)| pattern.matches(&row.upstream, tool);
        self.query.tool.is_none()
            || self.query.tool == row.tool
            || self.tool.as_ref().zip(row.tool.as_deref()).is_some_and(by_pattern)
    }

    pub fn matches_id(&self, id: CallId) -> bool {
        self.query.id.is_none_or(|wanted| wanted == id)
    }

    pub fn may_match_call(&self, call: &[u8]) -> bool {
        self.in_call.iter().all(|text| text.find(call).is_some())
    }

    pub fn may_match_ended(&self, call: &[u8], end: Option<&[u8]>) -> bool {
        let is_held = |text: &Finder<'_>| end.into_iter().chain([call]).any(|record| text.find(record).is_some());
        self.may_match_call(call) && (self.in_either.is_empty() || self.in_either.iter().any(is_held))
    }
}

/// The longest text that every tool name which `pattern` matches must hold, as it is spelled in a JSON string.
fn literal_part(pattern: &str) -> String {
    if pattern.contains(['[', '{', '\\']) {
        return String::new();
    }
    let tool = pattern.rsplit('/').next().unwrap_or_default();
    let quoted = json::quote(tool.split(['*', '?']).max_by_key(|part| part.len()).unwrap_or_default());
    quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned()
}

fn was_released_by(row: &Row, wanted: &str) -> bool {
    row.approval_id.as_deref() == Some(wanted)
        || row.notes.iter().any(|note| matches!(note, Note::Grant { id } if id == wanted))
}

fn is_routine(row: &Row) -> bool {
    let method = Method::of(&row.method);
    let is_upkeep = method.is_list()
        || matches!(method, Method::Initialize | Method::Discover | Method::Ping | Method::Listen | Method::Complete)
        || matches!(row.method.as_str(), "GET" | "DELETE" | "response" | "logging/setLevel")
        || row.method.starts_with("notifications/");
    is_upkeep && matches!(row.outcome, Outcome::Ok | Outcome::ProtocolError | Outcome::Cancelled | Outcome::Unknown)
}
