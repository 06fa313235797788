//! Which stream each of a server's messages belongs on. Nothing here waits.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::shares::Activity;
use crate::mcp::{self, Era, Method, meta, reply};
use crate::message::{Kind, Message};
use crate::wire::json;

/// The most requests that one server has to answer, those whose caller has left included.
const MAX_CALLS: usize = 4096;
/// The most messages kept for a legacy client that has no stream open. The oldest gives way.
const MAX_BACKLOG: usize = 64;
/// How far a stream's reader may fall behind before the server is made to wait.
const MAX_UNREAD: usize = 32;

const REQUEST_TOKEN: &[&str] = &["params", "_meta", meta::PROGRESS];
const PROGRESS_TOKEN: &[&str] = &["params", meta::PROGRESS];
const CANCELLED_ID: &[&str] = &["params", "requestId"];

/// Who sends requests to one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Client,
    /// Any client with one key.
    Key,
    Everyone,
}

pub struct Routes {
    pub era: Era,
    pub has_answered: bool,
    /// The number of a probe that is still open, though its client has been told that there is no answer.
    late_probe: Option<u64>,
    audience: Audience,
    /// By the id that the server knows. A call stays until it is answered, so that a late answer reaches no other.
    calls: HashMap<Id, Call>,
    tokens: HashMap<Id, Id>,
    standing: Option<(u64, mpsc::Sender<Message>)>,
    backlog: VecDeque<Message>,
    count: u64,
    open: usize,
    used: Instant,
    heard: Instant,
    /// Since when the server has said nothing and owed an answer that its caller gave up on.
    overdue: Option<Instant>,
}

/// An id or a token by its value, since a server may echo `1.0` as `1`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Id {
    Number(u64),
    Text(String),
}

struct Call {
    number: u64,
    /// The id as the client wrote it.
    id: String,
    /// The progress token as the server knows it, and as the client wrote it.
    token: Option<(Id, String)>,
    stream: Option<mpsc::Sender<Message>>,
    method: Method,
    sent: Instant,
}

/// The reading end of one stream.
pub struct Ticket {
    number: u64,
    /// The id that the server knows, unless this is the standing stream.
    pub id: Option<String>,
    pub early: VecDeque<Message>,
    pub receiver: mpsc::Receiver<Message>,
}

impl Id {
    fn of(text: &str) -> Self {
        match text.parse::<f64>() {
            Ok(number) => Self::Number((number + 0.0).to_bits()),
            Err(_) => Self::Text(json::string(text).map_or_else(|| text.to_owned(), Cow::into_owned)),
        }
    }

    /// The key in `known` that a server means by `text`. The SDKs also take `"1"` for `1`.
    fn echoed<T>(text: &str, known: &HashMap<Self, T>) -> Self {
        match Self::of(text) {
            Self::Text(inner) if inner.parse::<f64>().is_ok() && !known.contains_key(&Self::Text(inner.clone())) => {
                Self::of(&inner)
            }
            id => id,
        }
    }
}

impl Call {
    /// Whether a client is waiting for it to end.
    fn is_awaited(&self) -> bool {
        self.stream.is_some() && self.method != Method::Listen
    }

    fn carries_others(&self) -> bool {
        self.stream.is_some() && carries_others(self.method)
    }
}

impl Routes {
    pub fn new(era: Era, audience: Audience) -> Self {
        let (calls, tokens, backlog) = Default::default();
        let (standing, overdue, used, heard) = (None, None, Instant::now(), Instant::now());
        Self {
            era,
            has_answered: false,
            late_probe: None,
            audience,
            calls,
            tokens,
            standing,
            backlog,
            count: 0,
            open: 0,
            used,
            heard,
            overdue,
        }
    }

    /// What the server is doing, and when a client last began or ended something on it.
    pub fn activity(&self) -> (Activity, Instant) {
        let activity = match self.open {
            0 => Activity::Idle,
            1 if self.late_probe.is_some() => Activity::Idle,
            _ if self.calls.values().any(Call::is_awaited) => Activity::Calling,
            _ => Activity::Listening,
        };
        (activity, self.used)
    }

    /// Since when the server has been silent without an excuse. One that works on a call at a time is excused while an
    /// earlier call is still awaited.
    pub fn silent_since(&self) -> Option<Instant> {
        self.overdue.filter(|since| !self.calls.values().any(|call| call.is_awaited() && call.sent < *since))
    }

    /// The text of a ping of the gateway's own, whose answer goes to nobody.
    pub fn ping(&mut self) -> String {
        let (id, method) = (fresh_id(), Method::Ping);
        let call = Call { number: self.count, id: id.clone(), token: None, stream: None, method, sent: Instant::now() };
        self.calls.insert(Id::of(&id), call);
        reply::request(Some(&id), method.as_str(), "{}")
    }

    /// Opens a request's stream, and gives the text to send: the client's own, unless its id or token is taken.
    pub fn call<'a>(&mut self, request: &'a mcp::Message, id: &str) -> Option<(Ticket, Cow<'a, str>)> {
        if self.calls.len() >= MAX_CALLS {
            let recent = self.count.saturating_sub(MAX_CALLS as u64 / 2);
            self.calls.retain(|_, call| call.stream.is_some() || call.number > recent);
            self.tokens.retain(|_, id| self.calls.contains_key(id));
        }
        if self.calls.len() >= MAX_CALLS {
            return None;
        }
        let mut text = Cow::Borrowed(request.text());
        let private = self.audience != Audience::Everyone;
        let mut claim = |path: &[&str], own: &str, taken: bool| {
            if private && !taken {
                return Some(own.to_owned());
            }
            let fresh = fresh_id();
            text = json::set(&text, path, &fresh)?.into();
            Some(fresh)
        };
        let sent_id = claim(&["id"], id, self.calls.contains_key(&Id::of(id)))?;
        let token = request.at(REQUEST_TOKEN).and_then(|own| {
            Some((Id::of(&claim(REQUEST_TOKEN, own, self.tokens.contains_key(&Id::of(own)))?), own.to_owned()))
        });
        self.tokens.extend(token.iter().map(|(token, _)| (token.clone(), Id::of(&sent_id))));
        let method = request.method();
        let (stream, ticket) = self.stream(Some(sent_id.clone()), carries_others(method));
        let call =
            Call { number: ticket.number, id: id.to_owned(), token, stream: Some(stream), method, sent: self.used };
        self.calls.insert(Id::of(&sent_id), call);
        Some((ticket, text))
    }

    /// Opens the standing stream, which ends any earlier one.
    pub fn stand(&mut self) -> Ticket {
        let (stream, ticket) = self.stream(None, true);
        self.standing = Some((ticket.number, stream));
        ticket
    }

    /// The text to send for a client's notification or answer.
    pub fn tell<'a>(&mut self, message: &'a mcp::Message) -> Cow<'a, str> {
        self.used = Instant::now();
        let cancelled = message.at(CANCELLED_ID).filter(|_| message.method() == Method::Cancelled).map(Id::of);
        let renamed = cancelled.and_then(|id| {
            match self.calls.iter().find(|(_, call)| call.stream.is_some() && Id::of(&call.id) == id)? {
                (sent @ Id::Text(fresh), _) if *sent != id => {
                    json::set(message.text(), CANCELLED_ID, &json::quote(fresh))
                }
                _ => None,
            }
        });
        renamed.map_or(message.text().into(), Cow::Owned)
    }

    /// Notes that a stream's reader has gone, and tells whether its request is still unanswered.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        (self.open, self.used) = (self.open.saturating_sub(1), Instant::now());
        self.late_probe.take_if(|number| *number == ticket.number);
        self.standing.take_if(|(number, _)| *number == ticket.number);
        let call = ticket.id.as_deref().and_then(|id| self.calls.get_mut(&Id::of(id)));
        let Some(call) = call.filter(|call| call.number == ticket.number) else { return false };
        call.stream = None;
        if call.method != Method::Listen {
            let since = call.sent.max(self.heard);
            self.overdue = Some(self.overdue.map_or(since, |earlier| earlier.min(since)));
        }
        true
    }

    /// Stops counting a probe as activity, so that its server can give way to another.
    pub fn mark_late(&mut self, probe: &Ticket) {
        self.late_probe = Some(probe.number);
    }

    /// Stops writing to a stream whose reader has stalled.
    pub fn abandon(&mut self, stream: &mpsc::Sender<Message>) {
        self.calls.values_mut().for_each(|call| _ = call.stream.take_if(|own| own.same_channel(stream)));
    }

    /// Ends the stream of the request that the server knows by `id`.
    pub fn give_up(&mut self, id: &str) {
        self.calls.get_mut(&Id::of(id)).into_iter().for_each(|call| call.stream = None);
    }

    /// Ends every stream.
    pub fn clear(&mut self) {
        (self.calls, self.tokens, self.standing, self.backlog) = Default::default();
    }

    /// The answer to a server's ping that no stream can take to a client, as during `initialize`.
    pub fn pong(&self, message: &Message) -> Option<String> {
        let head = message.head();
        let is_ping = head.kind == Kind::Request && head.method.as_deref() == Some(Method::Ping.as_str());
        let is_unheard = || self.standing.is_none() && !self.calls.values().any(Call::carries_others);
        let id = head.id.as_deref().filter(|_| is_ping && is_unheard())?;
        Some(reply::result(id, "{}"))
    }

    /// The stream for a server's message, with the message as its client must see it. `Err` if it belongs to nobody.
    pub fn route(&mut self, message: Message) -> Result<Option<(mpsc::Sender<Message>, Message)>, Message> {
        if message.head().kind != Kind::Other {
            (self.heard, self.overdue) = (Instant::now(), None);
        }
        match message.head().kind {
            Kind::Result | Kind::Error => {
                let id = message.head().id.as_deref().map(|id| Id::echoed(id, &self.calls));
                let Some(call) = id.and_then(|id| self.calls.remove(&id)) else { return Err(message) };
                self.has_answered = true;
                call.token.inspect(|(token, _)| _ = self.tokens.remove(token));
                let message = match call.method {
                    Method::Listen => with(message, &["result", "_meta", meta::SUBSCRIPTION], &call.id),
                    _ => message,
                };
                Ok(call.stream.map(|stream| (stream, message.with_id(&call.id))))
            }
            // A log line in JSON may well have a `method`.
            Kind::Request | Kind::Notification if message.text().is_none_or(|text| text.contains("\"jsonrpc\"")) => {
                Ok(self.route_server_message(message))
            }
            _ => Err(message),
        }
    }

    fn route_server_message(&mut self, message: Message) -> Option<(mpsc::Sender<Message>, Message)> {
        let at = |path: &[&str]| json::at(message.text()?, path);
        let named = |path: &[&str]| Some(Id::echoed(at(path)?, &self.calls));
        let method = message.head().method.as_deref().unwrap_or_default();
        let modern = self.era == Era::Modern;
        if Method::of(method) == Method::Progress {
            let token = at(PROGRESS_TOKEN).map(|token| Id::echoed(token, &self.tokens));
            if let Some(call) = token.and_then(|token| self.calls.get(self.tokens.get(&token)?)) {
                return Some((call.stream.clone()?, with(message, PROGRESS_TOKEN, &call.token.as_ref()?.1)));
            }
            // A legacy task reports progress after its request was answered.
            if modern {
                return None;
            }
        }
        let path = &["params", "_meta", meta::SUBSCRIPTION];
        if modern && Method::of(method) == Method::Cancelled {
            let id = named(CANCELLED_ID)?;
            let call = self.calls.get_mut(&id)?;
            return Some((call.stream.take()?, with(with(message, CANCELLED_ID, &call.id), path, &call.id)));
        }
        if let Some(subscription) = modern.then(|| named(path)).flatten() {
            let call = self.calls.get(&subscription).filter(|call| call.method == Method::Listen)?;
            return Some((call.stream.clone()?, with(message, path, &call.id)));
        }

        // Nothing says which request this is about, so it goes to one only where all are the same client's.
        let mut carriers = self.calls.values().filter(|call| call.carries_others());
        let call = match self.audience {
            Audience::Client => carriers.max_by_key(|call| call.number),
            Audience::Key => carriers.next().filter(|_| carriers.next().is_none()),
            Audience::Everyone => None,
        };
        let (call, standing) = (call.and_then(|call| call.stream.clone()), self.standing.clone().map(|(_, it)| it));
        let about_the_server = method.ends_with("/list_changed") || method.ends_with("/updated");
        let stream = if about_the_server { standing.or(call) } else { call.or(standing) };
        if stream.is_none() && !modern {
            self.backlog.drain(..(self.backlog.len() + 1).saturating_sub(MAX_BACKLOG));
            self.backlog.push_back(message);
            return None;
        }
        Some((stream?, message))
    }

    fn stream(&mut self, id: Option<String>, takes_backlog: bool) -> (mpsc::Sender<Message>, Ticket) {
        (self.count, self.open, self.used) = (self.count + 1, self.open + 1, Instant::now());
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        let early = if takes_backlog { std::mem::take(&mut self.backlog) } else { VecDeque::new() };
        (sender, Ticket { number: self.count, id, early, receiver })
    }
}

fn fresh_id() -> String {
    format!("\"tidegate-{:032x}\"", fastrand::u128(..))
}

/// Whether a request's stream is surely read by a client, and not by the gateway for its own ends.
fn carries_others(method: Method) -> bool {
    !matches!(method, Method::Initialize | Method::Discover | Method::ToolsList | Method::Ping | Method::Listen)
}

/// The message with `value` in place of what it has at `path`, if it has anything there.
fn with(message: Message, path: &[&str], value: &str) -> Message {
    let differs = |text: &&str| json::at(text, path).is_some_and(|old| old != value);
    let text = message.text().filter(differs).and_then(|text| json::set(text, path, value));
    text.map_or(message, Message::from_text)
}
