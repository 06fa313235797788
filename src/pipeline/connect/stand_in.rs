//! Answers in place of an upstream that the user has not connected, or that turns their credential down.
//!
//! Handshakes and lists succeed, with one tool, so that the client starts. Every call is answered with the link.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::auth::oauth::base_of;
use crate::catalog::Class;
use crate::mcp::{self, Era, Method, Outcome, REFUSAL_META, code, headers, meta, reply};
use crate::message::Message;
use crate::pipeline::call::Call;
use crate::pipeline::ending::{Effect, Ending, Last};
use crate::pipeline::exchange::Outbox;
use crate::pipeline::ids;
use crate::pipeline::interrupts::Shutdown;
use crate::pipeline::refusal::Refusal;
use crate::pipeline::services::Services;
use crate::signer::Signer;
use crate::upstream::Failure;
use crate::upstream::connections::Connections;
use crate::upstream::vault::Account;
use crate::wire::json;

/// Also starts our key in a modern `inputRequests`, which ends in the id of the connection that would not do.
pub const CONNECT_TOOL: &str = "tidegate_connect";
const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

pub struct StandIn {
    /// Where the MCP port is bound, for links when there is no `public_url`.
    pub address: OnceLock<String>,
    connections: Connections,
    signer: Signer,
    shutdown: Shutdown,
}

impl StandIn {
    pub(super) fn new(services: &Services, shutdown: &Shutdown) -> Self {
        let connections = Connections::new(&services.personals.vault, &services.journal, &services.signer);
        Self { address: OnceLock::new(), connections, signer: services.signer.clone(), shutdown: shutdown.clone() }
    }

    /// `failure` says what is wrong with the user's credential.
    pub(in crate::pipeline) async fn answer(
        &self,
        call: &mut Call,
        failure: Failure,
        client: &Outbox,
    ) -> Result<Ending, Refusal> {
        let upstream = call.upstream().clone();
        let Some(address) = self.address.get().filter(|_| upstream.needs_connection()) else {
            return Err(failure.into());
        };
        let is_hidden = call.config.policy.hides(&upstream.name, CONNECT_TOOL, Class::Read, call.caller());
        let list = |member: &str, items: Value| json!({ member: items, "ttlMs": 0, "cacheScope": "private" });
        Ok(match call.method() {
            Method::Initialize => self.initialize(call),
            Method::Get | Method::Listen => self.stand(call, client).await,
            Method::Delete => Ending::new(Outcome::Ok, Effect::NotRun, Last::own(StatusCode::OK, None)),
            _ if call.request_id().is_none() => Ending::accepted(),
            Method::Discover => {
                let mut result = list("supportedVersions", json!([mcp::MODERN_VERSION]));
                result["capabilities"] = capabilities();
                complete(call, result)
            }
            Method::Ping | Method::SetLevel => complete(call, json!({})),
            Method::ToolsList if !is_hidden => complete(call, list("tools", json!([tool(&upstream.name)]))),
            method if let Some((member, _)) = method.listed() => complete(call, list(member, json!([]))),
            Method::ToolsCall if is_hidden => {
                return Err(Refusal::UnknownTool { nearest: None, hidden: true });
            }
            _ => {
                let base = call.config.file.public_url.as_ref().map_or_else(|| address.clone(), base_of);
                give_link(call, &failure.cause, &self.connections.link(&base, call.caller(), &upstream))
            }
        })
    }

    /// Says whether the account got a connection other than `old` before the caller or the gateway went away.
    pub(super) async fn until_connected(&self, call: &Call, account: &Account, old: &str, client: &Outbox) -> bool {
        tokio::select! {
            () = self.connections.vault.connected(account, old) => true,
            () = client.gone() => false,
            () = call.identity().revoked.cancelled() => false,
            () = self.shutdown.draining.cancelled() => false,
        }
    }

    fn initialize(&self, call: &mut Call) -> Ending {
        let mut version = mcp::LEGACY_VERSION.to_owned();
        if let Some(session) = &mut call.client_session {
            session.connection = None;
            version.clone_from(&session.version);
        }
        let server = json!({ "name": call.upstream().name, "version": "0" });
        let result = json!({ "protocolVersion": version, "capabilities": capabilities(), "serverInfo": server });
        let mut ending = complete(call, result);
        if let Last::Reply { headers: reply, .. } = &mut ending.last {
            let id = ids::sign_session(&self.signer, call, &HeaderValue::from_static(""));
            reply.extend(id.map(|id| (headers::SESSION.clone(), id)));
        }
        ending
    }

    /// A standing stream, which says that the lists have changed when the user has connected, and then ends. The
    /// client's next one is the upstream's.
    async fn stand(&self, call: &Call, client: &Outbox) -> Ending {
        let subscription = call.request_id().and_then(|id| serde_json::from_str::<Value>(id).ok());
        let params = subscription.map_or_else(|| json!({}), |id| json!({ "_meta": { meta::SUBSCRIPTION: id } }));
        let is_wanted = |list: &&str| {
            call.era() == Era::Legacy
                || call.at(&["params", "notifications", &format!("{list}ListChanged")]) == Some("true")
        };
        let wanted: Vec<_> = LISTS.into_iter().filter(is_wanted).collect();
        client.open(HeaderMap::new());
        if call.method() == Method::Listen {
            let mut params = params.clone();
            params["notifications"] = wanted.iter().map(|list| (format!("{list}ListChanged"), true)).collect();
            notify(client, "notifications/subscriptions/acknowledged", &params);
        }
        if self.until_connected(call, &Account::new(call.caller(), call.upstream()), connection_id(call), client).await
        {
            if let Some(session) = call.client_session.as_ref().filter(|session| session.opens_urls()) {
                let id = elicitation_id(&session.began, call);
                notify(client, "notifications/elicitation/complete", &json!({ "elicitationId": id }));
            }
            wanted.iter().for_each(|list| notify(client, &format!("notifications/{list}/list_changed"), &params));
        }
        match call.request_id() {
            Some(_) => complete(call, params),
            None => Ending::new(Outcome::Ok, Effect::NotRun, Last::EmptyStream),
        }
    }
}

/// The answer of [`CONNECT_TOOL`] once there is nothing more to do.
pub fn connected(call: &Call, client: &Outbox) -> Ending {
    if call.era() == Era::Legacy {
        client.open(HeaderMap::new());
        notify(client, "notifications/tools/list_changed", &json!({}));
    }
    let text = format!(
        "The user has connected {}, so its tools can be used now. If you are not shown them, ask the user to reload \
         this server in their client. Do not call this tool again.",
        call.upstream().name
    );
    complete(call, json!({ "content": [{ "type": "text", "text": text }] }))
}

/// By URL elicitation if the client has it and has not just tried it, and otherwise in words for the model.
fn give_link(call: &Call, cause: &str, url: &str) -> Ending {
    let (id, upstream) = (call.request_id().unwrap_or_default(), &call.upstream().name);
    let name = crate::text::visible(crate::text::head(call.subject().unwrap_or(call.method_name()), 200));
    let first_line = format!("Not run: {name} needs the user's own account at {upstream}, but {cause}.");
    let text = format!(
        "{first_line}\nconnect_url: {url}\nAsk the user to open that link in their browser and connect, then call \
         {name} again. Do not open it yourself, ask the user for a token, or use another tool to get around this."
    );
    let mut facts = json!({ REFUSAL_META: { "code": Outcome::Unauthenticated, "connect_url": url } });
    let mut question = json!({ "mode": "url", "url": url, "message": format!("Connect your account at {upstream}.") });
    let capabilities = call.message().and_then(mcp::Message::capabilities).unwrap_or_default();
    let can_be_asked = call.era() == Era::Modern
        && matches!(call.method(), Method::ToolsCall | Method::PromptsGet | Method::ResourcesRead)
        && json::at(capabilities, &["elicitation", "url"]).is_some()
        // A retry would lose the answers that this round carries.
        && !call.message().is_some_and(mcp::Message::continues)
        && !call.has_had_link;
    let response = if can_be_asked {
        let key = format!("{CONNECT_TOOL}_{}", connection_id(call));
        let requests = json!({ key.trim_end_matches('_'): { "method": "elicitation/create", "params": question } });
        reply::result(id, &json!({ "resultType": "input_required", "inputRequests": requests }).to_string())
    } else if let Some(session) = call.client_session.as_ref().filter(|session| session.opens_urls()) {
        question["elicitationId"] = elicitation_id(&session.began, call).into();
        facts["elicitations"] = json!([question]);
        reply::error(Some(id), code::URL_ELICITATION_REQUIRED, &text, Some(facts))
    } else if call.method() == Method::ToolsCall && !call.message().is_some_and(mcp::Message::wants_task) {
        reply::tool_error(id, call.era(), &text, facts)
    } else {
        reply::error(Some(id), code::REFUSED, &text, Some(facts))
    };
    let last = Last::own(StatusCode::OK, Some(Message::from_text(response)));
    Ending { error: Some(first_line), ..Ending::new(Outcome::Unauthenticated, Effect::NotRun, last) }
}

/// That of the connection which would not do, or empty.
fn connection_id(call: &Call) -> &str {
    call.connection.as_ref().map_or("", |connection| &connection.id)
}

/// The same for a session's calls and its standing stream, on any replica.
fn elicitation_id(session_began: &str, call: &Call) -> String {
    format!("{session_began}{}", connection_id(call))
}

fn tool(upstream: &str) -> Value {
    let description = format!(
        "Gives the link by which the user connects their own account at {upstream}. The tools of {upstream} are listed \
         only after that. Call this when the user wants something from {upstream}."
    );
    let schema = json!({ "type": "object", "properties": {} });
    json!({ "name": CONNECT_TOOL, "description": description, "inputSchema": schema, "annotations": { "readOnlyHint": true } })
}

/// Nothing is known of the upstream yet, and a client asks only for what was declared.
fn capabilities() -> Value {
    LISTS.into_iter().map(|list| (list, json!({ "listChanged": true }))).collect()
}

fn complete(call: &Call, result: Value) -> Ending {
    Ending::answered_here(Message::from_text(reply::complete(
        call.request_id().unwrap_or_default(),
        call.era(),
        result,
    )))
}

fn notify(client: &Outbox, method: &str, params: &Value) {
    client.message(Message::from_text(reply::request(None, method, &params.to_string())));
}
