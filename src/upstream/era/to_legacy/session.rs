//! One session with a legacy server: its handshake, its standing stream, and whatever it says outside a call.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, broadcast};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::backoff::Backoff;
use crate::mcp::client::says_unknown_session;
use crate::mcp::{self, LEGACY_VERSION, Method, code, headers, meta, reply};
use crate::message::{Kind, Message};
use crate::upstream::era::envelope::{
    ELICIT, Envelope, LOG_LEVELS, fresh_id, is_modern_error, object, own_client, without_tasks,
};
use crate::upstream::era::sender::{Legacy, Sender, SessionHeaders};
use crate::upstream::era::streams::{answer_of, buffered};
use crate::upstream::failure::Failure;
use crate::upstream::response::Response;
use crate::wire::json;

const ROOTS: &str = "roots/list";
/// The most questions and responses that wait for a call to take them. The oldest gives way.
const MAX_STRAYS: usize = 64;
/// How far a subscription may fall behind before it is ended.
const MAX_NEWS: usize = 64;
/// The pauses before the standing stream is opened again, while streams are short.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const REOPEN: Backoff = Backoff::new(Duration::from_millis(250), LONGEST_PAUSE);
/// How long a request waits for the standing stream. Some servers send its headers only with its first event.
const STANDING_PATIENCE: Duration = Duration::from_secs(1);
/// How long the server has to take a message that nobody waits for.
const TELL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Session {
    sender: Sender,
    headers: Mutex<SessionHeaders>,
    /// The server's result for `initialize`, as JSON text.
    pub initialized: String,
    /// The client's, as JSON text.
    capabilities: String,
    usage: Mutex<Usage>,
    stray_came: Notify,
    /// The server's news of lists and resources, from whichever stream it came on.
    pub news: broadcast::Sender<Message>,
    /// How many subscriptions want each URI.
    pub subscribed: tokio::sync::Mutex<HashMap<String, usize>>,
    logging: OnceCell<()>,
    wants_stream: CancellationToken,
    has_tried_stream: CancellationToken,
    pub ended: CancellationToken,
    /// The server has ended it, and need not be told.
    is_forgotten: AtomicBool,
}

struct Usage {
    leases: usize,
    since: Instant,
    /// Questions and responses that came on no stream of the call that they are for.
    strays: VecDeque<Message>,
}

/// Keeps a session from ending as idle.
pub struct Lease(Arc<Session>);

/// Why a request got no reply.
pub enum Miss {
    Failed(Failure),
    /// The request has not run, and needs another session.
    SessionEnded,
    /// The handshake failed.
    NoSession(Failure),
    /// The server turned the handshake down as a modern one does.
    NotLegacy,
}

impl Session {
    /// Does the handshake in the name of `request`'s client. Cancelling `ended` ends the session.
    pub async fn open(
        sender: &Sender,
        request: &Envelope<'_>,
        ended: CancellationToken,
        tasks: &TaskTracker,
    ) -> Result<Arc<Self>, Miss> {
        let no_session = |failure| Miss::NoSession(Failure { may_have_run: false, ..failure });
        let capabilities = without_tasks(request.meta.get(meta::CAPABILITIES).unwrap_or("{}"));
        let (version, nameless) = (json::quote(LEGACY_VERSION), own_client());
        let client = request.meta.get(meta::CLIENT).filter(|client| client.starts_with('{')).unwrap_or(&nameless);
        let params = object([("protocolVersion", &*version), ("capabilities", &capabilities), ("clientInfo", client)]);
        let initialize = Legacy::Post(reply::request(Some(&fresh_id()), Method::Initialize.as_str(), &params));
        let mut response = sender.legacy(initialize, SessionHeaders::default()).await.map_err(no_session)?;
        let answer = match answer_of(&mut response.events).await.map_err(no_session)? {
            Some(answer) if answer.head().kind == Kind::Result => answer,
            Some(answer) if is_modern_error(&answer) || answer.head().code == Some(code::NO_SUCH_METHOD) => {
                return Err(Miss::NotLegacy);
            }
            other => return Err(no_session(sender.failure(&response, other.as_ref()))),
        };
        let answer = answer.load(mcp::MAX_MESSAGE).await.unwrap_or_default();
        let initialized = json::at(&answer, &["result"]).unwrap_or("{}").to_owned();
        let version = json::at(&initialized, &["protocolVersion"]).and_then(|text| json::string(text)?.parse().ok());
        let session = Arc::new(Self {
            sender: sender.for_session(),
            headers: Mutex::new(SessionHeaders { version, ..SessionHeaders::default() }),
            initialized,
            capabilities,
            usage: Mutex::new(Usage { leases: 0, since: Instant::now(), strays: VecDeque::new() }),
            stray_came: Notify::new(),
            news: broadcast::Sender::new(MAX_NEWS),
            subscribed: Default::default(),
            logging: OnceCell::new(),
            wants_stream: CancellationToken::new(),
            has_tried_stream: CancellationToken::new(),
            ended,
            is_forgotten: false.into(),
        });
        session.note_id(&response.headers);
        tasks.spawn(session.clone().keep());
        // Ends the session if the rest of the handshake fails or is given up.
        let unfinished = session.ended.clone().drop_guard();
        let notification = Legacy::Post(reply::request(None, Method::Initialized.as_str(), "{}"));
        session.send(sender, notification, None).await.map_err(no_session)?;
        // An HTTP server may put its questions, and even its responses, on the standing stream.
        if !sender.is_duplex() {
            session.wants_stream.cancel();
            if [ELICIT, "sampling/createMessage", ROOTS].iter().any(|method| session.client_takes(method, None)) {
                session.await_stream().await;
            }
        }
        unfinished.disarm();
        Ok(session)
    }

    /// `None` if the session has ended.
    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut usage = self.usage.lock();
        (!self.ended.is_cancelled()).then(|| {
            usage.leases += 1;
            Lease(self.clone())
        })
    }

    pub fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0 && !self.ended.is_cancelled()).then_some(usage.since)
    }

    /// Decided under the lock, so that no request starts in a session that is about to end.
    pub fn end_if_idle(&self) -> bool {
        let usage = self.usage.lock();
        if usage.leases == 0 {
            self.ended.cancel();
        }
        usage.leases == 0
    }

    /// Whether the server declared the capability at `path`.
    pub fn offers(&self, path: &[&str]) -> bool {
        let found = json::at(&self.initialized, &["capabilities"]).and_then(|offered| json::at(offered, path));
        found.is_some_and(|value| !matches!(value, "false" | "null"))
    }

    /// Whether the client declared that it takes a request with this method and text.
    pub fn client_takes(&self, method: &str, request: Option<&str>) -> bool {
        let has = |path: &[&str]| json::at(&self.capabilities, path).is_some_and(|value| value != "null");
        match (method, request.map(|request| json::at(request, &["params", "mode"]))) {
            (ELICIT, Some(Some("\"url\""))) => has(&["elicitation", "url"]),
            (ELICIT, Some(_)) => mcp::supports_elicitation(Some(&self.capabilities)),
            (ELICIT, None) => has(&["elicitation"]),
            ("sampling/createMessage", _) => has(&["sampling"]),
            (ROOTS, _) => has(&["roots"]),
            _ => false,
        }
    }

    /// Whether the client can send its user to a URL.
    pub fn client_takes_links(&self) -> bool {
        self.client_takes(ELICIT, Some(r#"{"params":{"mode":"url"}}"#))
    }

    /// Sends a message in this session. Unless the reply is a stream, its message has been read.
    pub async fn send(&self, sender: &Sender, what: Legacy, last_event: Option<&str>) -> Result<Response, Failure> {
        let last_event = last_event.and_then(|id| id.parse().ok());
        let headers = SessionHeaders { last_event, ..self.headers.lock().clone() };
        let response = buffered(sender.legacy(what, headers).await?).await?;
        self.note_id(&response.headers);
        Ok(response)
    }

    /// Opens the standing stream, or with `last_event` takes up a stream that has ended.
    pub async fn get(&self, last_event: Option<&str>) -> Result<Response, Failure> {
        self.send(&self.sender, Legacy::Get, last_event).await
    }

    /// Sends a request whose stream matters to no client, and gives its response.
    pub async fn request(&self, sender: Option<&Sender>, method: Method, params: &str) -> Result<Message, Miss> {
        let sender = sender.unwrap_or(&self.sender);
        let request = Legacy::Post(reply::request(Some(&fresh_id()), method.as_str(), params));
        let mut response = self.send(sender, request, None).await?;
        if self.is_lost(&response) {
            return Err(Miss::SessionEnded);
        }
        let answer = answer_of(&mut response.events).await?;
        Ok(answer.ok_or_else(|| sender.failure(&response, None))?)
    }

    /// The failure that a reply stands for, if what it `said` is no response.
    pub fn failure(&self, reply: &Response, said: Option<&Message>) -> Failure {
        self.sender.failure(reply, said)
    }

    /// Sends a notification or an answer in the background.
    pub fn tell(self: &Arc<Self>, message: String) {
        let session = self.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let _ = timeout(TELL_TIMEOUT, session.send(&session.sender, Legacy::Post(message), None)).await;
            });
        }
    }

    /// Ends the session if this reply says that the server has forgotten it, or has become a modern one.
    pub fn is_lost(&self, reply: &Response) -> bool {
        if !reply.status.is_client_error() {
            return false;
        }
        let (said, has_id) = (reply.message(), self.headers.lock().id.is_some());
        let is_lost = has_id && says_unknown_session(reply.status, said.and_then(Message::text).unwrap_or_default())
            || said.is_some_and(is_modern_error);
        if is_lost {
            self.is_forgotten.store(true, Relaxed);
            self.ended.cancel();
        }
        is_lost
    }

    /// Asks the server for all its log messages, once. Each request then gets those of its own level.
    pub async fn enable_logging(&self, sender: &Sender) {
        let enable = async || {
            if self.offers(&["logging"]) {
                let params = object([("level", LOG_LEVELS[0])]);
                let _ = timeout(TELL_TIMEOUT, self.request(Some(sender), Method::SetLevel, &params)).await;
            }
        };
        self.logging.get_or_init(enable).await;
    }

    /// Has the standing stream opened, and waits a moment for that.
    pub async fn await_stream(&self) {
        self.wants_stream.cancel();
        let _ = timeout(STANDING_PATIENCE, self.has_tried_stream.cancelled()).await;
    }

    /// Takes a message that the stream on which it came has no use for.
    pub fn overhear(self: &Arc<Self>, message: Message) {
        let head = message.head();
        let (id, method) = (head.id.as_deref(), head.method.as_deref().unwrap_or_default());
        let refuse = |code, text| self.tell(reply::error(id, code, text, None));
        let has_calls = self.usage.lock().leases > self.news.receiver_count();
        match head.kind {
            Kind::Notification if method.ends_with("/list_changed") || method.ends_with("/updated") => {
                let _ = self.news.send(message);
            }
            Kind::Request if Method::of(method) == Method::Ping => {
                self.tell(reply::result(id.unwrap_or_default(), "{}"))
            }
            Kind::Request if !self.client_takes(method, message.text()) => {
                refuse(code::NO_SUCH_METHOD, "The client does not support this request.");
            }
            // Servers ask for roots as a session opens. The answer needs no person, so the next call may bring it.
            Kind::Request if !has_calls && method != ROOTS => {
                refuse(code::INVALID_REQUEST, "The client can be asked only during a call.");
            }
            Kind::Request | Kind::Result | Kind::Error => {
                let strays = &mut self.usage.lock().strays;
                strays.drain(..(strays.len() + 1).saturating_sub(MAX_STRAYS));
                strays.push_back(message);
                self.stray_came.notify_waiters();
            }
            Kind::Notification | Kind::Other => {}
        }
    }

    /// The response to the request `id`, or if the call `takes_questions` any question. Cancel-safe.
    pub async fn stray(&self, id: &str, takes_questions: bool) -> Message {
        let is_wanted =
            |stray: &Message| stray.head().answers(id) || takes_questions && stray.head().kind == Kind::Request;
        loop {
            let came = self.stray_came.notified();
            let found = {
                let strays = &mut self.usage.lock().strays;
                strays.iter().position(is_wanted).and_then(|index| strays.remove(index))
            };
            match found {
                Some(stray) => return stray,
                None => came.await,
            }
        }
    }

    /// Some servers change the id on the way, and the SDKs follow.
    fn note_id(&self, reply: &HeaderMap) {
        let Some(id) = headers::text_of(reply, &headers::SESSION) else { return };
        let known = &mut self.headers.lock().id;
        if known.as_ref().is_none_or(|(known, _)| **known != *id) {
            *known = HeaderValue::from_str(id).ok().map(|header| (id.into(), header));
        }
    }

    /// The session's task, which ends it at the server too.
    async fn keep(self: Arc<Self>) {
        let disconnected = self.sender.cleared().disconnected().unwrap_or_default();
        tokio::select! {
            () = self.ended.cancelled() => {}
            () = disconnected.cancelled() => self.ended.cancel(),
            () = self.idle_out() => {}
            () = self.stand() => {}
        }
        let has_id = self.headers.lock().id.is_some();
        if has_id && !self.is_forgotten.load(Relaxed) {
            let _ = timeout(TELL_TIMEOUT, self.send(&self.sender, Legacy::Delete, None)).await;
        }
    }

    async fn idle_out(&self) {
        let idle = self.sender.cleared().request().upstream.idle;
        loop {
            match self.idle_since() {
                Some(since) if since.elapsed() < idle => sleep_until(since + idle).await,
                Some(_) if self.end_if_idle() => return,
                _ => sleep(idle).await,
            }
        }
    }

    /// Keeps the standing stream open once it is wanted. Returns only if the session is lost.
    async fn stand(self: &Arc<Self>) {
        self.wants_stream.cancelled().await;
        let (mut backoff, mut last_event, mut was_open) = (REOPEN, None::<String>, false);
        loop {
            let (reply, opened) = (self.get(last_event.as_deref()).await, Instant::now());
            self.has_tried_stream.cancel();
            match reply {
                Ok(Response { streams: true, mut events, .. }) => {
                    was_open = true;
                    while let Some(Ok(event)) = events.next().await {
                        last_event = event.frame.id().map(str::to_owned).or(last_event);
                        event.message.into_iter().for_each(|message| self.overhear(message));
                    }
                }
                // A server with no standing stream may answer 404, which then says nothing about the session.
                Ok(reply) if was_open && self.is_lost(&reply) => return,
                Ok(Response { status, .. }) if !is_passing(status) => break,
                Ok(_) | Err(_) => {}
            }
            if opened.elapsed() > LONGEST_PAUSE {
                backoff.reset();
            }
            sleep(backoff.next_pause()).await;
        }
        std::future::pending().await
    }
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS)
}

impl Deref for Lease {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        (usage.leases, usage.since) = (usage.leases - 1, Instant::now());
        // A question that was meant for a call must not be put during a later one.
        if !usage.strays.is_empty() && usage.leases <= self.0.news.receiver_count() {
            usage.strays.retain(|stray| stray.head().method.as_deref() == Some(ROOTS));
        }
    }
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
