//! Puts what an upstream says into the endpoint's names and ids. Arguments and content are never touched.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use http::StatusCode;
use memchr::memmem::Finder;

use super::connection::Connection;
use super::ids::{self, Handle, TASK_PATHS};
use super::listing::Section;
use super::session::Session;
use super::shared::Shared;
use super::uris;
use super::visit::{View, Visit, message_of};
use crate::auth::Identity;
use crate::config::Upstream;
use crate::mcp::client::MAX_LIST;
use crate::mcp::{Method, code, meta, reply};
use crate::message::{Kind, Message};
use crate::pipeline::{Inbound, Part};
use crate::wire::json;

const ELICITATION: &str = "elicitation/create";
/// The most links of one result that are remembered.
const MAX_LINKS: usize = 1_000;

static LINK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("resource_link"));

pub struct Replies {
    shared: Arc<Shared>,
    identity: Arc<Identity>,
    upstream: Arc<Upstream>,
    session: Option<Arc<Session>>,
    pub connection: Option<Arc<Connection>>,
    method: Method,
    /// The id of a legacy request, as JSON text.
    id: Option<String>,
    /// The client read a resource by its qualified URI.
    is_qualified: bool,
    /// The URI of a `resources/subscribe`.
    subscribes: Option<String>,
}

/// A message's text, which is copied when it is first changed.
struct Draft<'a>(Cow<'a, str>);

impl Replies {
    /// For a message that already has its upstream's names.
    pub fn to(visit: &Visit<'_>, inbound: &Inbound) -> Self {
        let message = message_of(inbound);
        let method = message.map_or(Method::Get, |message| message.method());
        Self {
            shared: visit.shared.clone(),
            identity: inbound.identity.clone(),
            upstream: inbound.upstream.clone(),
            session: visit.session.clone(),
            connection: None,
            method,
            id: message.filter(|_| visit.session.is_some()).and_then(|it| it.request_id()).map(str::to_owned),
            subscribes: message
                .filter(|_| method == Method::ResourcesSubscribe)
                .and_then(|it| it.subject())
                .map(str::to_owned),
            is_qualified: method == Method::ResourcesRead
                && message.and_then(|it| it.subject()) != inbound.via.called_as.as_deref(),
        }
    }

    /// For a standing stream.
    pub fn on(view: &View, connection: &Arc<Connection>) -> Self {
        Self {
            shared: view.shared.clone(),
            identity: view.client.identity.clone(),
            upstream: connection.upstream.clone(),
            session: view.session.clone(),
            connection: Some(connection.clone()),
            method: Method::Get,
            id: None,
            is_qualified: false,
            subscribes: None,
        }
    }

    pub fn edit(&self, mut part: Part) -> Part {
        if let (Part::Whole { headers, .. } | Part::Open { headers }, Some(connection)) = (&mut part, &self.connection)
        {
            connection.take_id(headers);
        }
        match &mut part {
            // To a legacy client, this status would mean that its session with the whole endpoint is over.
            Part::Whole { status: status @ StatusCode::NOT_FOUND, message, .. } if self.session.is_some() => {
                *status = if self.id.is_some() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
                let is_response = |message: &Message| message.head().id.is_some() && message.head().kind == Kind::Error;
                if self.connection.as_ref().is_some_and(|it| it.has_ended())
                    || !message.as_ref().is_some_and(is_response)
                {
                    *message = Some(self.not_found());
                }
            }
            Part::Whole { message, .. } => *message = message.take().map(|message| self.message(message)),
            Part::Event { event, id } => {
                event.message = event.message.take().map(|message| self.message(message));
                *id = id.take().map(|id| ids::tag(&self.upstream.name, &id));
            }
            Part::Open { .. } => {}
        }
        part
    }

    pub fn message(&self, message: Message) -> Message {
        let head = message.head();
        if let (Kind::Error, Some(refused), Some(session)) = (head.kind, &self.subscribes, &self.session) {
            session.subscriptions(&self.upstream, |all| all.remove(refused));
        }
        let needs_edits = match head.kind {
            Kind::Result => {
                self.note_links(&message);
                let asks = head.result_type.as_deref() == Some("input_required");
                asks || head.task_id.is_some()
                    || self.is_qualified
                    || head.is_cacheable_by_all && self.method == Method::ResourcesRead
                    || self.method.names_a_task()
                    || self.method == Method::Get
            }
            Kind::Error => head.code == Some(code::URL_ELICITATION_REQUIRED),
            Kind::Request | Kind::Notification => true,
            Kind::Other => false,
        };
        let Some(text) = needs_edits.then(|| text_of(&message)).flatten() else { return message };
        let mut draft = Draft(Cow::Borrowed(&text));
        match head.kind {
            Kind::Result => self.edit_result(&mut draft),
            Kind::Error => {
                draft.edit_items(&["error", "data", "elicitations"], |asked| self.label(asked, &["message"]))
            }
            _ => self.edit_notice(&mut draft, head.method.as_deref().unwrap_or_default()),
        }
        match draft.0 {
            Cow::Owned(edited) => Message::from_text(edited),
            Cow::Borrowed(_) => message,
        }
    }

    /// A task as the client knows it.
    pub fn task(&self, own: &str) -> String {
        Handle::Task.wrap(&self.shared.signer, &self.identity.caller.key, &self.upstream.name, own)
    }

    fn edit_result(&self, draft: &mut Draft<'_>) {
        let (signer, key, upstream) = (&self.shared.signer, &self.identity.caller.key, &self.upstream.name);
        self.edit_tasks(draft, "result");
        draft.edit_string(&["result", "requestState"], |own| Handle::RequestState.wrap(signer, key, upstream, own));
        self.label_inputs(draft, "result");
        // For another key, the same URI may lead to another upstream.
        draft.edit_string(&["result", "cacheScope"], |_| "private".to_owned());
        if self.is_qualified {
            draft
                .edit_items(&["result", "contents"], |it| it.edit_string(&["uri"], |own| uris::qualify(upstream, own)));
        }
    }

    /// Edits a server's request or notification.
    fn edit_notice(&self, draft: &mut Draft<'_>, method: &str) {
        let is_about_a_task = method.contains("tasks");
        for path in if is_about_a_task { &TASK_PATHS[..] } else { &TASK_PATHS[2..] } {
            draft.edit_string(&[&["params"][..], path].concat(), |own| self.task(own));
        }
        if is_about_a_task {
            self.label_inputs(draft, "params");
        }
        if method == ELICITATION {
            self.label(draft, &["params", "message"]);
        }
        let (Some(session), Some(connection)) = (&self.session, &self.connection) else { return };
        let question =
            |own: &str| ids::wrap_question(&self.upstream.name, connection.handshake.session.as_deref(), own);
        draft.edit(&["id"], question);
        draft.edit(&["params", "_meta", meta::PROGRESS], question);
        if Method::of(method) == Method::Cancelled {
            draft.edit(&["params", "requestId"], question);
        } else if method == "notifications/resources/updated" {
            session.subscriptions(&self.upstream, |all| {
                draft.edit_string(&["params", "uri"], |own| all.get(own).map_or(own, String::as_str).to_owned());
            });
        } else if Section::ALL.iter().any(|section| section.notification() == method) {
            session.note_lists_changed(&self.upstream);
        }
    }

    fn edit_tasks(&self, draft: &mut Draft<'_>, root: &str) {
        for path in TASK_PATHS {
            draft.edit_string(&[&[root][..], path].concat(), |own| self.task(own));
        }
    }

    /// Labels each elicitation among the `inputRequests` below `root`.
    fn label_inputs(&self, draft: &mut Draft<'_>, root: &str) {
        let inputs = json::at(&draft.0, &[root, "inputRequests"]).and_then(json::Members::of).unwrap_or_default();
        let asks =
            |request: &str| json::at(request, &["method"]).and_then(json::string).as_deref() == Some(ELICITATION);
        let keys: Vec<_> = inputs.iter().filter(|(_, request)| asks(request)).map(|(key, _)| key.to_owned()).collect();
        drop(inputs);
        for key in keys {
            self.label(draft, &[root, "inputRequests", &key, "params", "message"]);
        }
    }

    /// A client must show which server asks, and it knows only the endpoint.
    fn label(&self, draft: &mut Draft<'_>, path: &[&str]) {
        draft.edit_string(path, |message| format!("[{}] {message}", self.upstream.name));
    }

    /// Remembers where a result's links lead, since they may be in no list.
    fn note_links(&self, result: &Message) {
        let Some(text) = result.bytes().filter(|bytes| LINK.find(bytes).is_some()).and_then(|_| result.text()) else {
            return;
        };
        let items = |path: &[&str]| json::at(text, path).and_then(json::items).unwrap_or_default();
        let in_prompt =
            items(&["result", "messages"]).into_iter().filter_map(|message| json::at(message, &["content"]));
        let blocks =
            items(&["result", "content"]).into_iter().chain(items(&["result", "result", "content"])).chain(in_prompt);
        for uri in blocks.filter_map(|block| json::string(json::at(block, &["uri"])?)).take(MAX_LINKS) {
            self.shared.links.insert(ids::hash((self.identity.caller.key.as_str(), &*uri)), self.upstream.name.clone());
        }
    }

    fn not_found(&self) -> Message {
        let text = format!(
            "Not run: the server {} answered HTTP 404, so it has lost its session or has moved.\n\
             Try once more, and tell the user if this lasts. Do not retry in a loop.",
            self.upstream.name
        );
        Message::from_text(reply::error(self.id.as_deref(), code::REFUSED, &text, None))
    }
}

impl Draft<'_> {
    /// Replaces the JSON text at `path`, if there is any.
    fn edit(&mut self, path: &[&str], edit: impl FnOnce(&str) -> String) {
        let Some(old) = json::at(&self.0, path).filter(|old| *old != "null") else { return };
        let new = edit(old);
        if let Some(text) = (new != old).then(|| json::splice(&self.0, json::span(&self.0, old), &new)).flatten() {
            self.0 = text.into();
        }
    }

    fn edit_string(&mut self, path: &[&str], edit: impl FnOnce(&str) -> String) {
        self.edit(path, |old| json::string(old).map_or_else(|| old.to_owned(), |old| json::quote(&edit(&old))));
    }

    fn edit_items(&mut self, path: &[&str], edit: impl Fn(&mut Draft<'_>)) {
        self.edit(path, |old| {
            let Some(items) = json::items(old) else { return old.to_owned() };
            let mut drafts: Vec<_> = items.into_iter().map(|item| Draft(item.into())).collect();
            drafts.iter_mut().for_each(&edit);
            format!("[{}]", drafts.iter().map(|draft| &*draft.0).collect::<Vec<_>>().join(","))
        });
    }
}

/// `None` for a message that is too large to edit.
fn text_of(message: &Message) -> Option<String> {
    let chunks = (message.len() <= MAX_LIST as u64).then(|| message.clone().into_chunks())?;
    String::from_utf8(chunks.collect::<Result<Vec<_>, _>>().ok()?.concat()).ok()
}
