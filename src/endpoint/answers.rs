//! The messages that an endpoint answers itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::catalog::Catalog;
use super::connection::Greeting;
use super::listing::Section;
use super::replies::Replies;
use super::route::{self, invalid};
use super::visit::{View, Visit, message_of};
use super::{search, standing, uris};
use crate::config::{Endpoint, Upstream, names};
use crate::mcp::{self, Era, Method, code, headers, reply};
use crate::message::Message;
use crate::pipeline::{Answer, Exchange, Inbound, Outbox, Refusal};
use crate::results::Shaping;
use crate::text;
use crate::truncate::{Bounds, READ_TOOL};
use crate::upstream::{HealthState, Request};
use crate::wire::json;

/// How long a handshake waits for the instructions of an upstream that has never answered and is not known to be down.
const GREETING_PATIENCE: Duration = Duration::from_millis(750);
/// A merged list is one page up to this size, since many clients read only the first.
const MAX_PAGE: usize = 8 << 20;
/// The extensions whose messages an endpoint can route.
const EXTENSIONS: [&str; 2] = ["io.modelcontextprotocol/tasks", "io.modelcontextprotocol/ui"];
const LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub fn answer(visit: &Visit<'_>, mut inbound: Inbound) -> Exchange {
    let view = visit.view(&inbound);
    if let Some(wrapped) = message_of(&inbound).and_then(|message| search::unwrap(&view, message).ok()?) {
        (inbound.via.called_as, inbound.via.wrapper) = (Some(wrapped.name().to_owned()), Some(wrapped.wrapper));
    }
    visit.shared.pipeline.answer(inbound, move |request, client| respond(view, request, client).boxed())
}

async fn respond(mut view: View, request: &Request, client: &Outbox) -> Result<Answer, Refusal> {
    check_client(&view, request)?;
    let (era, session) = (view.client.era(), view.session.clone());
    let Some(message) = &request.message else {
        return match (&session, request.method) {
            (Some(_), Method::Get) => standing::stand(view, None, client).await,
            (Some(session), _) => {
                view.shared.sessions.end(&view.client, session).await;
                Ok(Answer::default())
            }
            (None, _) => Err(Refusal::http(StatusCode::METHOD_NOT_ALLOWED, "this revision has only POST")),
        };
    };
    let Some(id) = message.request_id() else {
        pass_on(&view, message).await;
        return Ok(Answer { status: StatusCode::ACCEPTED, ..Answer::default() });
    };
    let (subject, arguments) = (message.subject().unwrap_or_default(), request.arguments());
    let (mut headers, results) = (HeaderMap::new(), view.shared.results.clone());
    let bounds = Bounds { read_tool: search::read_tool(&view), ..view.config.file.results.bounds() };
    let result = match (message.method(), era) {
        (Method::Initialize, Era::Legacy) => {
            let (session, id) = view.shared.sessions.begin(&view.client)?;
            view.session = Some(session);
            headers.insert(&headers::SESSION, id);
            greet(&view).await
        }
        (Method::Discover, Era::Modern) => greet(&view).await,
        (Method::Listen, Era::Modern) => return standing::stand(view, Some(message), client).await,
        (Method::Ping, Era::Legacy) => "{}".to_owned(),
        (Method::SetLevel, Era::Legacy) => set_level(&view, message).await?,
        (Method::TasksList, Era::Legacy) => list_tasks(&view).await,
        (Method::ToolsCall, _) if subject == search::FIND && view.endpoint().search => {
            search::find(&view, arguments).await?
        }
        (Method::ToolsCall, _) if !subject.starts_with(READ_TOOL) => {
            let wrapped = search::unwrap(&view, message)?;
            return Err(unknown_tool(&view, wrapped.as_ref().map_or(subject, search::Wrapped::name)).await?);
        }
        (Method::ToolsCall, _) => results.read_more(view.client.key(), arguments, bounds, era).await,
        (Method::ResourcesRead, _) => match route::instructions_of(&view, subject) {
            Some(upstream) => read_instructions(&view, upstream, subject).await?,
            None => {
                let message = Some(results.read_resource(view.client.key(), id, subject, era).await);
                return Ok(Answer { message, ..Answer::default() });
            }
        },
        (method, _) => match Section::ALL.into_iter().find(|section| section.method() == method) {
            Some(section) => list(&view, section, message.at(&["params", "cursor"])).await?,
            None => {
                let status = if era == Era::Modern { StatusCode::NOT_FOUND } else { StatusCode::OK };
                let cause = "an endpoint has no such method; for a server's own methods, use /mcp/<upstream>".into();
                return Err(Refusal::Malformed { status, code: code::NO_SUCH_METHOD, cause });
            }
        },
    };
    let result = if era == Era::Modern { in_modern_form(&view, result) } else { result };
    let mut response = Message::from_text(reply::result(id, &result));
    if bounds.lists && message.method().is_list() {
        let (key, method, version) = (view.client.key(), message.method(), view.client.opening.version.as_str());
        let masker = &view.config.masker;
        let shaping = Shaping { key, tool: None, class: None, method, bounds, output_schema: None, version, masker };
        response = results.shape(response, &shaping).await.message;
    }
    Ok(Answer { status: StatusCode::OK, headers, message: Some(response) })
}

async fn unknown_tool(view: &View, name: &str) -> Result<Refusal, Refusal> {
    if search::is_own_tool(view, name) {
        return Ok(invalid("this tool is listed, so call it directly"));
    }
    let catalog = Catalog::of(view, Section::Tools).await?;
    let tools = catalog.visible();
    let merged: Vec<_> = tools.iter().map(|tool| catalog.merged_name(tool)).collect();
    let unprefixed = tools.iter().position(|tool| catalog.shown_name(tool) == name).map(|at| merged[at].as_str());
    let nearest = unprefixed.or_else(|| text::nearest(name, merged.iter().map(String::as_str)));
    Ok(Refusal::UnknownTool { nearest: nearest.map(str::to_owned), hidden: false })
}

fn check_client(view: &View, request: &Request) -> Result<(), Refusal> {
    if view.client.opening.is_too_large() {
        return Err(Refusal::malformed(code::INVALID_PARAMS, "the client's capabilities are larger than 4 KiB"));
    }
    let header = headers::text_of(&request.headers, &headers::VERSION).filter(|_| view.session.is_some());
    let requested = match header {
        Some(header) if !mcp::LEGACY_VERSIONS.contains(&header) => header,
        _ if !view.client.is_supported() => &view.client.opening.version,
        _ => return Ok(()),
    };
    let supported = if view.session.is_some() { &mcp::LEGACY_VERSIONS[..] } else { &[mcp::MODERN_VERSION][..] };
    let data = json!({ "supported": supported, "requested": requested });
    let error = json!({ "code": code::UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data });
    Err(Refusal::Rejected { error: error.to_string() })
}

/// Sends a notification that is about no one upstream to each that the client has a session with.
async fn pass_on(view: &View, message: &mcp::Message) {
    let Some(session) = &view.session else { return };
    let params = match (message.method(), message.at(&["params", "requestId"])) {
        (Method::RootsChanged, _) => "{}".to_owned(),
        // The request went through another replica. Its reason is left out, since most of these did not get it.
        (Method::Cancelled, Some(id)) if !session.is_cancelled(id) => format!(r#"{{"requestId":{id}}}"#),
        _ => return,
    };
    let connections = session.all_connections(view.endpoint()).await;
    join_all(connections.iter().map(|connection| connection.tell(&view.client, message.method(), &params))).await;
}

/// The result of `initialize` or `server/discover`.
async fn greet(view: &View) -> String {
    let upstreams = &view.endpoint().upstreams;
    let greetings = join_all(upstreams.iter().map(|upstream| greeting(view, upstream))).await;
    let mut capabilities = json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
    });
    for extension in EXTENSIONS {
        let settings = |greeting: &Arc<Greeting>| {
            serde_json::from_str::<Value>(json::at(&greeting.capabilities, &["extensions", extension])?).ok()
        };
        if let Some(settings) = greetings.iter().flatten().find_map(settings) {
            capabilities["extensions"][extension] = settings;
        }
    }
    let mut result = match view.client.era() {
        Era::Modern => json!({ "supportedVersions": [mcp::MODERN_VERSION], "ttlMs": 0, "cacheScope": "private" }),
        Era::Legacy => {
            // Each tool says for itself whether it takes tasks, so this is true even of an upstream that is late.
            if view.client.opening.version == mcp::LEGACY_VERSION {
                capabilities["tasks"] = json!({ "list": {}, "cancel": {}, "requests": { "tools": { "call": {} } } });
            }
            json!({ "protocolVersion": view.client.opening.version, "serverInfo": server_info(view) })
        }
    };
    result["capabilities"] = capabilities;
    let mut parts = Vec::new();
    for (upstream, greeting) in upstreams.iter().zip(greetings) {
        let text = match greeting {
            Some(greeting) if greeting.instructions.trim().is_empty() => continue,
            Some(greeting) => greeting.instructions.trim().to_owned(),
            None => format!(
                "It has not answered yet. Its instructions are in the resource {}{}.",
                uris::QUALIFIED,
                upstream.name
            ),
        };
        if Catalog::cached(view, Section::Tools, std::slice::from_ref(upstream)).has_use() {
            let prefix = names::prefix(&upstream.name);
            parts.push(format!(
                "# Server {}\nIts tools and prompts have `{prefix}__` before their names.\n\n{text}",
                upstream.name
            ));
        }
    }
    if !parts.is_empty() {
        result["instructions"] = parts.join("\n\n").into();
    }
    result.to_string()
}

async fn greeting(view: &View, upstream: &Arc<Upstream>) -> Option<Arc<Greeting>> {
    let (listing, listings) = (view.common_listing(upstream), &view.shared.listings);
    listing.refresh(&view.client, None);
    // With rules that deny tools, the list says whether the caller has any use for the instructions.
    let is_wanting = listings.greeting(&listing).is_none()
        || view.config.policy.denies_any_tool() && listing.offer().list(Section::Tools).is_none();
    if is_wanting && view.shared.health.state(&upstream.name) != HealthState::Down {
        // Under `run` every start is a cold one, and the client would have waited for each server without a gateway.
        listing.wait(Section::Tools, if view.config.laptop { Duration::MAX } else { GREETING_PATIENCE }).await;
    }
    listings.greeting(&listing)
}

async fn read_instructions(view: &View, upstream: &Arc<Upstream>, uri: &str) -> Result<String, Refusal> {
    let catalog = Catalog::of_some(view, Section::Tools, std::slice::from_ref(upstream)).await?;
    let greeting = catalog.offers.first().and_then(|(_, offer)| offer.greeting.as_ref()).filter(|_| catalog.has_use());
    let greeting = greeting.ok_or_else(|| invalid("that server has given no instructions for this key yet"))?;
    let contents = json!([{ "uri": uri, "mimeType": "text/markdown", "text": greeting.instructions }]);
    Ok(json!({ "contents": contents, "ttlMs": 0, "cacheScope": "private" }).to_string())
}

async fn list(view: &View, section: Section, cursor: Option<&str>) -> Result<String, Refusal> {
    let catalog = Catalog::of(view, section).await?;
    let items = catalog.visible();
    let mut texts: Vec<_> = match section {
        Section::Tools if view.endpoint().search => {
            let servers: BTreeSet<_> = items.iter().map(|tool| tool.upstream.name.as_str()).collect();
            search::definitions(&servers.into_iter().collect::<Vec<_>>()).iter().map(Value::to_string).collect()
        }
        Section::Tools => uris::tool_texts(&catalog, &items),
        Section::Prompts => items.iter().map(|prompt| catalog.definition(prompt)).collect(),
        Section::Resources | Section::Templates => uris::resource_texts(section, &items),
    };
    if section == Section::Tools && view.config.file.results.read_more {
        texts.push(search::read_tool(view).definition().to_string());
    }
    let start = cursor.map_or(Some(0), |cursor| json::string(cursor)?.parse::<usize>().ok());
    let start =
        start.filter(|start| *start <= texts.len()).ok_or_else(|| invalid("its `cursor` is not from this list"))?;
    let mut size = 0;
    let fits = |text: &&String| {
        size += text.len();
        size <= MAX_PAGE || size == text.len()
    };
    let end = start + texts[start..].iter().take_while(fits).count();
    let mut result = format!(r#"{{"{}":[{}]"#, section.members().0, texts[start..end].join(","));
    if end < texts.len() {
        result += &format!(r#","nextCursor":"{end}""#);
    }
    if view.client.era() == Era::Modern {
        result += &format!(r#","ttlMs":{},"cacheScope":"private""#, catalog.ttl().as_millis());
    }
    Ok(result + "}")
}

async fn set_level(view: &View, message: &mcp::Message) -> Result<String, Refusal> {
    let level = message.at(&["params", "level"]).and_then(json::string).filter(|level| LEVELS.contains(&&**level));
    let level = level.ok_or_else(|| invalid(format!("`level` must be one of {}", LEVELS.join(", "))))?;
    if let Some(session) = &view.session {
        let params = json!({ "level": level }).to_string();
        session.set_level(params.clone());
        let mut connections = session.all_connections(view.endpoint()).await;
        connections.retain(|connection| connection.handshake.greeting.declares(&["logging"]));
        join_all(connections.iter().map(|connection| connection.tell(&view.client, Method::SetLevel, &params))).await;
    }
    Ok("{}".to_owned())
}

/// A task is started in a session, so only the upstreams that the client has one with are asked.
async fn list_tasks(view: &View) -> String {
    let mut connections = match &view.session {
        Some(session) => session.all_connections(view.endpoint()).await,
        None => Vec::new(),
    };
    connections.retain(|connection| connection.handshake.greeting.declares(&["tasks", "list"]));
    let lists =
        connections.iter().map(|it| tokio::time::timeout(standing::PATIENCE, it.list(&view.client, Method::TasksList)));
    let mut tasks = Vec::new();
    for (connection, list) in connections.iter().zip(join_all(lists).await) {
        let (replies, Ok(Ok(list))) = (Replies::on(view, connection), list) else { continue };
        tasks.extend(list.pages.iter().flat_map(|page| page.iter()).filter_map(|task| {
            let own = json::string(json::at(task, &["taskId"])?)?;
            json::set(task, &["taskId"], &json::quote(&replies.task(&own)))
        }));
    }
    format!(r#"{{"tasks":[{}]}}"#, tasks.join(","))
}

/// Adds what every modern result has.
fn in_modern_form(view: &View, result: String) -> String {
    let typed = json::set(&result, &["resultType"], "\"complete\"").unwrap_or(result);
    json::set(&typed, &["_meta", "io.modelcontextprotocol/serverInfo"], &server_info(view).to_string()).unwrap_or(typed)
}

fn server_info(view: &View) -> Value {
    let name = Some(view.endpoint().name()).filter(|name| *name != Endpoint::ALL).unwrap_or("tidegate");
    json!({ "name": name, "version": env!("CARGO_PKG_VERSION") })
}
