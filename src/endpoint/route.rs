//! Which upstream a message is for, and what the message is in that upstream's own names and ids.

use std::slice;
use std::sync::Arc;

use http::StatusCode;

use super::catalog::Catalog;
use super::ids::{self, Handle, TASK_PATHS};
use super::listing::Section;
use super::search::{self, Wrapped};
use super::uris::{self, Owner};
use super::visit::{View, Visit, message_of};
use crate::config::{Upstream, names};
use crate::mcp::{Message, Method, code, headers};
use crate::pipeline::{Inbound, Refusal, Verb, Wrapper};
use crate::truncate::READ_TOOL;
use crate::wire::json;
use crate::{results, text};

const STATE: [&str; 2] = ["params", "requestState"];
/// The legacy era's code for a resource that does not exist.
const LEGACY_NOT_FOUND: i64 = -32002;

pub struct Route {
    pub upstream: Arc<Upstream>,
    /// Takes the place of the client's message.
    pub message: Option<Box<Message>>,
    /// Takes the place of the message's subject.
    pub subject: Option<String>,
    pub wrapper: Option<Wrapper>,
}

impl Route {
    fn to(upstream: &Arc<Upstream>) -> Self {
        Self { upstream: upstream.clone(), message: None, subject: None, wrapper: None }
    }

    fn with_subject(upstream: &Arc<Upstream>, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..Self::to(upstream) }
    }

    /// Sets a part of the message to `value`, which is JSON text.
    fn set(mut self, original: &Message, path: &[&str], value: &str) -> Result<Self, Refusal> {
        let edited = self.message.as_deref().unwrap_or(original).with(path, Some(value));
        self.message = Some(Box::new(edited.ok_or_else(|| invalid(format!("`{}` is not valid", path.join("."))))?));
        Ok(self)
    }
}

/// The usual call, whose name says it all.
pub fn by_name(visit: &Visit<'_>, inbound: &Inbound) -> Option<Route> {
    let message =
        message_of(inbound).filter(|message| message.method() == Method::ToolsCall && !message.continues())?;
    let (upstream, rest) =
        visit.endpoint.split(message.subject()?).filter(|(_, rest)| !names::may_be_shortened(rest))?;
    Some(Route::with_subject(upstream, visit.config.overrides(&upstream.name).renamed_to(rest).unwrap_or(rest)))
}

/// `None` if the endpoint answers the message itself.
pub async fn find(visit: &Visit<'_>, inbound: &Inbound) -> Result<Option<Route>, Refusal> {
    let (_in_flight, view) = (visit.count(inbound)?, &visit.view(inbound));
    let Some(message) = message_of(inbound) else { return Ok(resumed_stream(view, inbound)) };
    let (subject, is_legacy) = (message.subject().unwrap_or_default(), view.session.is_some());
    // Routing may ask upstreams for their lists, so what the pipeline would not admit goes no further.
    if message.method() != Method::Response && !view.client.is_supported() {
        return Ok(None);
    }
    let route = match message.method() {
        Method::ToolsCall => {
            let wrapped = search::unwrap(view, message)?;
            let name = wrapped.as_ref().map_or(subject, Wrapped::name);
            let Some(route) = named(view, Section::Tools, name).await? else { return Ok(None) };
            match wrapped {
                Some(Wrapped { wrapper, call }) => {
                    Route { message: Some(Box::new(call)), wrapper: Some(wrapper), ..route }
                }
                None => route,
            }
        }
        Method::PromptsGet => named(view, Section::Prompts, subject).await?.ok_or_else(|| no_prompt(subject))?,
        Method::ResourcesRead if results::is_ours(subject) || instructions_of(view, subject).is_some() => {
            return Ok(None);
        }
        Method::ResourcesRead | Method::ResourcesSubscribe => resource(view, subject).await?,
        Method::ResourcesUnsubscribe if is_legacy => by_part(view, message, &["params", "uri"]).await?,
        Method::Complete if message.at(&["params", "ref", "uri"]).is_some() => {
            by_part(view, message, &["params", "ref", "uri"]).await?
        }
        Method::Complete => by_part(view, message, &["params", "ref", "name"]).await?,
        method if method.names_a_task() => {
            let (upstream, own) = task(view, subject).ok_or(Refusal::ForeignTask)?;
            own_tasks(view, message, Route::with_subject(upstream, own), "params", &TASK_PATHS[1..])?
        }
        Method::Response if is_legacy => {
            let route = answer_to_question(view, message, &["id"]).await?;
            own_tasks(view, message, route, "result", &TASK_PATHS[2..])?
        }
        Method::Progress if is_legacy => answer_to_question(view, message, &["params", "progressToken"]).await?,
        Method::Cancelled => return Ok(cancellation(view, message)),
        _ => return Ok(None),
    };
    let Some(state) = message.at(&STATE).filter(|_| message.continues()) else { return Ok(Some(route)) };
    let state = json::string(state).unwrap_or_default();
    let foreign = || Refusal::malformed(code::INVALID_PARAMS, "its `requestState` was edited, or is another call's");
    let opened = Handle::RequestState.open(&view.shared.signer, view.client.key(), &state);
    let (_, own) = opened.filter(|(upstream, _)| *upstream == route.upstream.name).ok_or_else(foreign)?;
    route.set(message, &STATE, &json::quote(own)).map(Some)
}

/// The upstream of one of the caller's tasks, and its own id for the task.
pub fn task<'a, 'b>(view: &'a View, id: &'b str) -> Option<(&'a Arc<Upstream>, &'b str)> {
    let (upstream, own) = Handle::Task.open(&view.shared.signer, view.client.key(), id)?;
    Some((view.endpoint().upstream(upstream)?, own))
}

/// The upstream whose instructions this URI stands for.
pub fn instructions_of<'a>(view: &'a View, uri: &str) -> Option<&'a Arc<Upstream>> {
    view.endpoint().upstream(uri.strip_prefix(uris::QUALIFIED)?)
}

/// `None` for a tool of the endpoint's own, and for a name that leads to no upstream.
async fn named(view: &View, section: Section, name: &str) -> Result<Option<Route>, Refusal> {
    if let Some((upstream, rest)) = view.endpoint().split(name) {
        let renamed = view.config.overrides(&upstream.name).renamed_to(rest).filter(|_| section == Section::Tools);
        if renamed.is_some() || !names::may_be_shortened(rest) {
            return Ok(Some(Route::with_subject(upstream, renamed.unwrap_or(rest))));
        }
        let catalog = Catalog::of_some(view, section, slice::from_ref(upstream)).await?;
        let own =
            catalog.all().into_iter().filter(|item| catalog.merged_name(item) == name).map(|item| item.name).min();
        return Ok(Some(Route::with_subject(upstream, own.unwrap_or(rest))));
    }
    if section != Section::Tools || search::is_own_tool(view, name) {
        return Ok(None);
    }
    let catalog = Catalog::of(view, section).await?;
    let tools = catalog.all();
    // An app's view calls its server's tools by their own names, and so does a notice from a Tidegate further on.
    let has_views = |upstream: &Arc<Upstream>| {
        tools.iter().any(|tool| Arc::ptr_eq(tool.upstream, upstream) && uris::views(tool).next().is_some())
    };
    let mut meant = (tools.iter())
        .filter(|tool| tool.name == name && catalog.shows(tool))
        .filter(|tool| name.starts_with(READ_TOOL) || has_views(tool.upstream));
    let sole = meant.next().filter(|_| meant.next().is_none());
    Ok(sole.map(|tool| Route::with_subject(tool.upstream, name)))
}

async fn resource(view: &View, uri: &str) -> Result<Route, Refusal> {
    let cause = match uris::owner(view, uri).await? {
        Owner::One(upstream, own) => return Ok(Route::with_subject(&upstream, own)),
        Owner::Unclear(choices) if choices.is_empty() => {
            "no server here lists this URI; use one from resources/list, or write tidegate:SERVER/ before it".into()
        }
        Owner::Unclear(choices) => format!("several servers may have this URI; use {}", choices.join(" or ")),
    };
    let code = if view.session.is_some() { LEGACY_NOT_FOUND } else { code::INVALID_PARAMS };
    Err(Refusal::Malformed { status: StatusCode::OK, code, cause })
}

/// Routes by the URI, or else the prompt's name, that is at `path`.
async fn by_part(view: &View, message: &Message, path: &[&str]) -> Result<Route, Refusal> {
    let missing = || invalid(format!("`{}` must be a string", path.join(".")));
    let given = message.at(path).and_then(json::string).ok_or_else(missing)?;
    let mut route = match path.ends_with(&["uri"]) {
        true => resource(view, &given).await?,
        false => named(view, Section::Prompts, &given).await?.ok_or_else(|| no_prompt(&given))?,
    };
    let own = route.subject.take().unwrap_or_default();
    route.set(message, path, &json::quote(&own))
}

/// Routes by the id or the progress token at `path`, which came with a server's request.
async fn answer_to_question(view: &View, message: &Message, path: &[&str]) -> Result<Route, Refusal> {
    let foreign = || Refusal::malformed(code::INVALID_REQUEST, "it answers no question put in this session");
    let wrapped = message.at(path).and_then(json::string).ok_or_else(foreign)?;
    let (upstream, rest) = ids::untag(&wrapped).ok_or_else(foreign)?;
    let (fingerprint, own) = ids::untag(rest).ok_or_else(foreign)?;
    let (upstream, session) = view.endpoint().upstream(upstream).zip(view.session.as_ref()).ok_or_else(foreign)?;
    // Only a single value, so that the client can't write anything else into the envelope.
    serde_json::from_str::<serde::de::IgnoredAny>(own).map_err(|_| foreign())?;
    if session.connection(upstream).is_none() {
        session.all_connections(view.endpoint()).await;
    }
    let asker = session.connection(upstream).and_then(|connection| connection.handshake.session.clone());
    if ids::fingerprint(asker.as_deref()) != fingerprint {
        return Err(foreign());
    }
    Route::to(upstream).set(message, path, own)
}

/// Gives the tasks that the message names at these paths below `root` their own ids.
fn own_tasks(
    view: &View,
    message: &Message,
    mut route: Route,
    root: &str,
    paths: &[&[&str]],
) -> Result<Route, Refusal> {
    for path in paths.iter().map(|path| [&[root][..], path].concat()) {
        let Some(id) = message.at(&path).and_then(json::string) else { continue };
        if let Some((_, own)) = task(view, &id).filter(|(upstream, _)| upstream.name == route.upstream.name) {
            route = route.set(message, &path, &json::quote(own))?;
        }
    }
    Ok(route)
}

/// `None` if the request is not known here, or still waits for its upstream's session.
fn cancellation(view: &View, message: &Message) -> Option<Route> {
    let session = view.session.as_ref()?;
    let upstream = session.cancel(message.at(&["params", "requestId"])?)?;
    session.connection(&upstream).map(|_| Route::to(&upstream))
}

fn resumed_stream(view: &View, inbound: &Inbound) -> Option<Route> {
    let last_event = headers::text_of(&inbound.headers, &headers::LAST_EVENT);
    let (upstream, _) =
        ids::untag(last_event.filter(|_| matches!(inbound.verb, Verb::Get) && view.session.is_some())?)?;
    view.endpoint().upstream(upstream).map(Route::to)
}

fn no_prompt(name: &str) -> Refusal {
    invalid(format!("there is no prompt named {}; use a name from prompts/list", text::clip(name, 200)))
}

/// With HTTP 200, since some clients end their session on any other status.
pub fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal::Malformed { status: StatusCode::OK, code: code::INVALID_PARAMS, cause: cause.into() }
}
