//! An endpoint's own requests to one upstream. They go through the pipeline, in a client's name and era.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::auth::Identity;
use crate::backoff::Backoff;
use crate::config::{Endpoint, Upstream};
use crate::mcp::client::{MAX_LIST, Pager, says_unknown_session};
use crate::mcp::{self, Era, Method, code, headers, meta, reply};
use crate::message::{Head, Kind, Message};
use crate::pipeline::{Exchange, Findings, Inbound, Part, Pipeline, Refusal, SessionStatus, Transport, Verb, Via};
use crate::text;
use crate::tools::List;
use crate::truncate::lists::{Items, Page};
use crate::units::Span;
use crate::upstream::{Failure, HealthBoard};
use crate::wire::json;

/// The longest that a handshake or a whole list may take, unless the upstream's `timeout` is shorter.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long an upstream has to take a message whose outcome nobody waits for.
const BRIEF: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pauses before a standing stream is opened again.
const REOPEN: Backoff = Backoff::new(Duration::from_millis(250), LONGEST_PAUSE);
/// How many messages that came beside responses may wait for a reader. Later ones are dropped.
const MAX_STRAYS: usize = 16;
/// A longer text of instructions is cut.
const MAX_INSTRUCTIONS: usize = 64 << 10;

/// A legacy client's travel in its session id, which is a header.
const MAX_CAPABILITIES: usize = 4 << 10;
/// The capabilities by which servers choose what to list, each in one fixed form.
const LISTED_BY: [(&[&str], &str); 8] = [
    (&["elicitation"], "{}"),
    (&["elicitation", "form"], "{}"),
    (&["elicitation", "url"], "{}"),
    (&["sampling"], "{}"),
    (&["roots"], "{}"),
    (&["tasks"], r#"{"requests":{"sampling":{"createMessage":{}},"elicitation":{"create":{}}}}"#),
    (&["extensions", "io.modelcontextprotocol/tasks"], "{}"),
    (&["extensions", "io.modelcontextprotocol/ui"], r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#),
];

/// What a client says of itself, in `initialize` or with each modern request.
#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub version: String,
    /// As JSON text, like `client`.
    pub capabilities: String,
    pub client: String,
}

/// In whose name an endpoint's own requests go.
#[derive(Clone)]
pub struct Client {
    pub pipeline: Arc<Pipeline>,
    pub health: Arc<HealthBoard>,
    pub endpoint: Arc<Endpoint>,
    pub identity: Arc<Identity>,
    pub peer: Option<IpAddr>,
    /// The client's own, less those about one message or session.
    pub headers: HeaderMap,
    pub opening: Arc<Opening>,
}

/// What an upstream says of itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Greeting {
    /// As JSON text.
    pub capabilities: String,
    #[serde(skip)]
    pub instructions: String,
}

/// All that another process needs to go on with a connection.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Handshake {
    /// Signed for the client's key.
    pub session: Option<String>,
    version: Option<String>,
    pub greeting: Greeting,
}

/// A legacy session with an upstream, or what stands for one in the modern era.
pub struct Connection {
    pub upstream: Arc<Upstream>,
    pub handshake: Handshake,
    pub status: Arc<SessionStatus>,
    /// The session and the version. Some servers change the session's id on the way.
    headers: Mutex<[Option<HeaderValue>; 2]>,
    /// A server may put its requests and notifications on the stream of any request, and so on the endpoint's own.
    strays: (mpsc::Sender<Message>, tokio::sync::Mutex<mpsc::Receiver<Message>>),
}

/// A whole list, before any caller's rights are applied.
#[derive(Default)]
pub struct Pages {
    pub pages: Vec<Arc<Items>>,
    pub ttl: Option<Duration>,
    /// The pipeline's reading of a list of tools, with their pins.
    pub tools: Option<Arc<List>>,
}

/// What comes of a standing stream.
pub enum Heard {
    Message(Message),
    /// The stream was closed for a while, so something may have been missed.
    Gap,
}

struct Response {
    text: String,
    tools: Option<Arc<List>>,
}

impl Opening {
    /// Of the client's description only its name and version are kept, since icons can be large.
    pub fn new(version: &str, capabilities: Option<&str>, client: Option<&str>) -> Self {
        let field = |key: &str| {
            let given = client.and_then(|client| json::string(json::at(client, &[key])?));
            text::head(given.as_deref().unwrap_or("unknown"), 128).to_owned()
        };
        Self {
            version: version.to_owned(),
            capabilities: capabilities.filter(|it| it.starts_with('{')).unwrap_or("{}").to_owned(),
            client: serde_json::json!({ "name": field("name"), "version": field("version") }).to_string(),
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.capabilities.len() > MAX_CAPABILITIES
    }

    /// The same for all clients of one kind. There are few kinds, so no caller can make many shared listings.
    pub fn kind(&self) -> Self {
        let mut capabilities = "{}".to_owned();
        for (path, form) in LISTED_BY {
            if json::at(&self.capabilities, path).is_some_and(|given| given != "null") {
                capabilities = json::set(&capabilities, path, form).unwrap_or(capabilities);
            }
        }
        let client = serde_json::json!({ "name": "tidegate", "version": env!("CARGO_PKG_VERSION") }).to_string();
        Self { version: self.version.clone(), capabilities, client }
    }
}

impl Client {
    pub fn era(&self) -> Era {
        Era::of(&self.opening.version)
    }

    pub fn is_supported(&self) -> bool {
        let version = self.opening.version.as_str();
        (version == mcp::MODERN_VERSION || mcp::LEGACY_VERSIONS.contains(&version)) && !self.opening.is_too_large()
    }

    pub fn key(&self) -> &str {
        &self.identity.caller.key
    }

    /// Gives `work` its time. However it fails, the client's own request has not run.
    async fn bounded<T>(
        &self,
        upstream: &Upstream,
        method: Method,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let limit = TIMEOUT.min(upstream.timeout);
        let late = || Failure::unsent(format!("it did not answer {} within {}", method.as_str(), Span(limit))).into();
        let failure = match tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late())) {
            Err(Refusal::Upstream(failure)) => Failure { may_have_run: false, ..failure },
            Err(Refusal::Rejected { error }) => {
                Failure::misconfigured(format!("it turned down {}: {error}", method.as_str()))
            }
            other => return other,
        };
        if matches!(method, Method::Initialize | Method::Discover | Method::ToolsList) {
            self.health.note_failure(&upstream.name, &self.pipeline.router.config().masker.text(&failure.cause));
        }
        Err(failure.into())
    }
}

impl Greeting {
    pub fn declares(&self, capability: &[&str]) -> bool {
        json::at(&self.capabilities, capability).is_some_and(|value| !matches!(value, "false" | "null"))
    }
}

impl Connection {
    pub fn new(upstream: &Arc<Upstream>, handshake: Handshake) -> Self {
        let headers = [&handshake.session, &handshake.version].map(|value| value.as_ref()?.parse().ok());
        let (sender, receiver) = mpsc::channel(MAX_STRAYS);
        let (headers, strays) = (Mutex::new(headers), (sender, receiver.into()));
        Self { upstream: upstream.clone(), handshake, status: Arc::default(), headers, strays }
    }

    /// Does the handshake of the client's era.
    pub async fn open(client: &Client, upstream: &Arc<Upstream>) -> Result<Self, Refusal> {
        let Opening { version, capabilities, client: info } = &*client.opening;
        let (method, params) = match client.era() {
            Era::Modern => (Method::Discover, "{}".to_owned()),
            Era::Legacy => {
                let version = json::quote(version);
                let params =
                    format!(r#"{{"protocolVersion":{version},"capabilities":{capabilities},"clientInfo":{info}}}"#);
                (Method::Initialize, params)
            }
        };
        let opening = async {
            let first = Self::new(upstream, Handshake::default());
            let response = first.ask(client, method, &params).await?;
            let result = response.result(method)?;
            let string = |key: &str| json::at(result, &[key]).and_then(json::string).map(String::from);
            let greeting = Greeting {
                capabilities: json::at(result, &["capabilities"]).unwrap_or("{}").to_owned(),
                instructions: text::clip(&string("instructions").unwrap_or_default(), MAX_INSTRUCTIONS).into(),
            };
            let session = first.headers.lock()[0].as_ref().and_then(|id| id.to_str().ok()).map(str::to_owned);
            let handshake = Handshake { session, version: string("protocolVersion"), greeting };
            let connection = Self { strays: first.strays, ..Self::new(upstream, handshake) };
            if client.era() == Era::Legacy {
                connection.tell(client, Method::Initialized, "{}").await;
            }
            Ok(connection)
        };
        client.bounded(upstream, method, opening).await
    }

    pub fn has_ended(&self) -> bool {
        self.status.ended.load(SeqCst)
    }

    /// Puts this session and its version in a request's headers.
    pub fn address(&self, request: &mut HeaderMap) {
        for (name, value) in [&headers::SESSION, &headers::VERSION].into_iter().zip(self.headers.lock().iter()) {
            if let Some(value) = value {
                request.insert(name, value.clone());
            }
        }
    }

    /// Takes the session's id out of a reply's headers.
    pub fn take_id(&self, reply: &mut HeaderMap) {
        if let Some(id) = reply.remove(&headers::SESSION) {
            self.headers.lock()[0] = Some(id);
        }
    }

    /// Whether this reply says that the upstream does not know the session, which then counts as ended.
    pub fn is_lost(&self, status: StatusCode, body: Option<&Message>) -> bool {
        let is_lost = status.is_client_error()
            && self.handshake.session.is_some()
            && says_unknown_session(status, body.and_then(Message::text).unwrap_or_default());
        if is_lost {
            self.status.ended.store(true, SeqCst);
        }
        is_lost
    }

    /// Every page of a list. An upstream that does not know the method has an empty one.
    pub async fn list(&self, client: &Client, method: Method) -> Result<Pages, Refusal> {
        let member = method.listed().map_or("", |(member, _)| member);
        let listing = async {
            let (mut pager, mut list) = (Pager::default(), Pages::default());
            while let Some(params) = pager.next_params() {
                let response = self.ask(client, method, &params).await?;
                let code = json::at(&response.text, &["error", "code"]).and_then(|code| code.parse::<i64>().ok());
                if code == Some(code::NO_SUCH_METHOD) || code.is_some() && pager.may_have_ended() {
                    break;
                }
                // Callers who are shown the same page share one copy of it.
                let seen = response.tools.as_ref().map_or(&[][..], |tools| &tools.pages[..]);
                let Some(page) = Page::read(&response.text, member, seen) else {
                    response.result(method)?;
                    return Err(Failure::misconfigured(format!("its list has no `{member}`")).into());
                };
                (pager.advance(page.parts().0, response.text.len()))
                    .map_err(|error| Failure::misconfigured(error.to_string()))?;
                list.pages.push(page.items().clone());
                list.tools = response.tools;
            }
            Ok(Pages { ttl: pager.ttl, ..list })
        };
        client.bounded(&self.upstream, method, listing).await
    }

    /// Sends a notification, or a request whose result does not matter.
    pub async fn tell(&self, client: &Client, method: Method, params: &str) {
        let _ = tokio::time::timeout(BRIEF, self.ask(client, method, params)).await;
    }

    /// Answers a server's request in a session that has no client behind it. Some servers list nothing until then.
    pub async fn decline(&self, client: &Client, request: &Head) {
        let Some(id) = request.id.as_deref() else { return };
        let response = match request.method.as_deref() {
            Some("ping") => reply::result(id, "{}"),
            Some("roots/list") => reply::result(id, r#"{"roots":[]}"#),
            _ => reply::error(Some(id), code::NO_SUCH_METHOD, "This session only lists, and has no user.", None),
        };
        let mut exchange = self.start(client, Verb::Post(mcp::Message::read(response.into())), None).0;
        let _ = tokio::time::timeout(BRIEF, exchange.next()).await;
    }

    /// The server's requests and notifications that came with responses to the endpoint's own requests. It never ends.
    pub fn strays(self: Arc<Self>) -> BoxStream<'static, Message> {
        stream::unfold(self, |connection| async move {
            let message = connection.strays.1.lock().await.recv().await?;
            Some((message, connection))
        })
        .boxed()
    }

    pub async fn close(&self, client: &Client) {
        if !self.status.ended.swap(true, SeqCst) && self.handshake.session.is_some() {
            let _ = tokio::time::timeout(BRIEF, self.start(client, Verb::Delete, None).0.next()).await;
        }
    }

    /// The standing stream, opened again whenever it closes. It ends if the upstream has none, or the session is over.
    /// `filter` is a modern subscription's `notifications`.
    pub fn follow(self: Arc<Self>, client: Client, filter: &str) -> BoxStream<'static, Heard> {
        let params = format!(r#"{{"notifications":{filter}}}"#);
        let (open, last_event, was_open) = (None, None, false);
        let follower = Follower { connection: self, client, params, open, last_event, was_open, pauses: REOPEN };
        stream::unfold(follower, |mut follower| async move { Some((follower.next().await?, follower)) }).boxed()
    }

    async fn ask(&self, client: &Client, method: Method, params: &str) -> Result<Response, Refusal> {
        let (mut exchange, findings) = self.start(client, post(client, method, params), None);
        let is_response = |message: &Message| matches!(message.head().kind, Kind::Result | Kind::Error);
        let (mut status, mut last) = (StatusCode::OK, None);
        while !last.as_ref().is_some_and(is_response) {
            match exchange.next().await {
                Some(Part::Whole { status: whole, mut headers, message }) => {
                    self.take_id(&mut headers);
                    (status, last) = (whole, message);
                }
                Some(Part::Open { mut headers }) => self.take_id(&mut headers),
                Some(Part::Event { event, .. }) => match event.message {
                    Some(message) if is_news(&message) => _ = self.strays.0.try_send(message),
                    message => last = message,
                },
                None => break,
            }
        }
        // Reading the end is what frees the connection.
        let _ = exchange.next().now_or_never();
        let Findings { refusal, tools } = std::mem::take(&mut *findings.lock());
        if self.is_lost(status, last.as_ref()) {
            return Err(Refusal::ForeignSession);
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let silent = || Failure::unsent(format!("it answered {} with HTTP {status} and no response", method.as_str()));
        let response = last.filter(is_response).ok_or_else(silent)?;
        let text = response.load(MAX_LIST).await.map_err(|error| Failure::misconfigured(error.to_string()))?;
        Ok(Response { text, tools })
    }

    fn start(&self, client: &Client, verb: Verb, last_event: Option<&str>) -> (Exchange, Arc<Mutex<Findings>>) {
        let (mut headers, findings) = (client.headers.clone(), Arc::<Mutex<Findings>>::default());
        self.address(&mut headers);
        headers.extend(last_event.and_then(|id| Some((headers::LAST_EVENT.clone(), id.parse::<HeaderValue>().ok()?))));
        let via = Via { endpoint: Some(client.endpoint.clone()), findings: Some(findings.clone()), ..Via::default() };
        let inbound = Inbound {
            identity: client.identity.clone(),
            peer: client.peer,
            upstream: self.upstream.clone(),
            verb,
            headers,
            query: None,
            transport: Transport::Own,
            body_permit: None,
            via,
        };
        (client.pipeline.exchange(inbound), findings)
    }
}

impl Response {
    fn result(&self, method: Method) -> Result<&str, Failure> {
        json::at(&self.text, &["result"]).ok_or_else(|| {
            let said = text::clip(json::at(&self.text, &["error", "message"]).unwrap_or_default(), 300);
            Failure::unsent(format!("it answered {} with the error {}", method.as_str(), text::visible(&said)))
        })
    }
}

struct Follower {
    connection: Arc<Connection>,
    client: Client,
    params: String,
    /// With the time at which it was asked for.
    open: Option<(Exchange, Arc<Mutex<Findings>>, Instant)>,
    last_event: Option<String>,
    was_open: bool,
    pauses: Backoff,
}

impl Follower {
    async fn next(&mut self) -> Option<Heard> {
        let Self { connection, client, params, open, last_event, was_open, pauses } = self;
        loop {
            let (exchange, findings, since) = open.get_or_insert_with(|| {
                let verb = if client.era() == Era::Modern { post(client, Method::Listen, params) } else { Verb::Get };
                let (exchange, findings) = connection.start(client, verb, last_event.as_deref());
                (exchange, findings, Instant::now())
            });
            match exchange.next().await {
                Some(Part::Open { .. }) => {
                    if std::mem::replace(was_open, true) {
                        return Some(Heard::Gap);
                    }
                }
                Some(Part::Event { event, id }) => {
                    *last_event = id.or(last_event.take());
                    if let Some(message) = event.message.filter(is_news) {
                        return Some(Heard::Message(message));
                    }
                }
                Some(Part::Whole { status, message, .. }) => {
                    // A server with no standing stream may answer its GET with 404, which says nothing of the session.
                    let is_lost = *was_open && connection.is_lost(status, message.as_ref());
                    let has_failed = matches!(findings.lock().refusal, Some(Refusal::Upstream(_)));
                    let is_busy = matches!(status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS);
                    if is_lost || !(has_failed || is_busy || status.is_server_error()) {
                        return None;
                    }
                }
                None if connection.has_ended() || client.identity.revoked.is_cancelled() => return None,
                None => {
                    if since.elapsed() > LONGEST_PAUSE {
                        pauses.reset();
                    }
                    *open = None;
                    client
                        .pipeline
                        .shutdown
                        .draining
                        .run_until_cancelled(tokio::time::sleep(pauses.next_pause()))
                        .await?;
                }
            }
        }
    }
}

fn is_news(message: &Message) -> bool {
    matches!(message.head().kind, Kind::Request | Kind::Notification)
}

fn post(client: &Client, method: Method, params: &str) -> Verb {
    let Opening { version, capabilities, client: info } = &*client.opening;
    let mut params = params.to_owned();
    if client.era() == Era::Modern {
        let version = json::quote(version);
        for (key, value) in [(meta::VERSION, &version), (meta::CAPABILITIES, capabilities), (meta::CLIENT, info)] {
            params = json::set(&params, &["_meta", key], value).unwrap_or(params);
        }
    }
    let is_request = !method.as_str().starts_with("notifications/");
    let id = is_request.then(|| format!("\"tidegate-{:016x}\"", fastrand::u64(..)));
    Verb::Post(mcp::Message::read(reply::request(id.as_deref(), method.as_str(), &params).into()))
}
