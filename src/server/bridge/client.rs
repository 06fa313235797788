//! Tidegate's one MCP client. It sends through the pipeline, and keeps the legacy session: its handshake, its standing
//! stream, and its renewal.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::reading::{Reading, response};
use super::session::Session;
use crate::auth::Identity;
use crate::backoff::Backoff;
use crate::config::Upstream;
use crate::endpoint::Endpoints;
use crate::mcp::{self, Era, Malformed, Method, code, headers, reply};
use crate::message::{Kind, Message};
use crate::pipeline::{Inbound, Transport, Verb, Via};
use crate::wire::json;

/// The pause before a stream is opened again, unless the server names one.
const RESUME_PAUSE: Duration = Duration::from_millis(250);
/// For the standing stream it doubles up to this, while streams last less long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How often in a row a request's stream is resumed to no effect.
const MAX_FRUITLESS_RESUMES: usize = 3;
/// How long an upstream has to take note that a session is over.
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);
/// How far the client may fall behind in reading before the upstream is made to wait.
const MAX_UNREAD: usize = 16;

/// Who a message is from, and where it is going.
#[derive(Clone)]
pub struct Sender {
    pub identity: Arc<Identity>,
    pub peer: Option<IpAddr>,
    pub upstream: Arc<Upstream>,
    pub headers: HeaderMap,
}

/// On whose behalf the client acts.
#[derive(Clone, Copy, PartialEq)]
pub enum ActsFor {
    /// A stdio client can't reconnect, so a lost session is replaced in its name.
    Stdio,
    /// An HTTP+SSE client's stream ends with its session.
    Sse,
    /// One of Tidegate's commands, which needs no standing stream.
    Command,
}

pub struct Client {
    endpoints: Endpoints,
    /// In whose name the client sends what nobody asked it to.
    sender: Sender,
    acts_for: ActsFor,
    to_client: mpsc::Sender<Message>,
    session: Mutex<Option<Arc<Session>>>,
    /// The session whose `initialize` is on its way. The server may ask the client something before it responds.
    opening: Mutex<Option<Arc<Session>>>,
    renewing: tokio::sync::Mutex<()>,
    pub(super) tasks: TaskTracker,
    /// Cancelled when the session has died and will not be renewed.
    pub lost: CancellationToken,
}

/// A message as it was read, or why it could not be. Both go to the pipeline, which records a refusal.
pub type Read = Result<mcp::Message, Box<Malformed>>;

impl Client {
    /// Also gives all that the server says beside its responses.
    pub fn new(endpoints: Endpoints, sender: Sender, acts_for: ActsFor) -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (to_client, messages) = mpsc::channel(MAX_UNREAD);
        let (session, opening, renewing, tasks, lost) = Default::default();
        (Arc::new(Self { endpoints, sender, acts_for, to_client, session, opening, renewing, tasks, lost }), messages)
    }

    pub fn has_session(&self) -> bool {
        self.session.lock().is_some()
    }

    /// Sends a request with this `id`, and gives exactly one response to it, with the rest of its stream.
    pub async fn request(self: &Arc<Self>, sender: &Sender, id: &str, request: Read) -> (Message, Option<Reading>) {
        let method = request.as_ref().ok().map(mcp::Message::method);
        let (answer, reading) = match request {
            Ok(opening) if method == Some(Method::Initialize) => {
                Box::pin(self.initialize(sender, opening, false)).await
            }
            request => match self.send_in_session(sender, request).await {
                Ok(sent) => sent,
                Err(error) => return (response(id, Some(error), StatusCode::BAD_GATEWAY), None),
            },
        };
        // A server ends a subscription with a notification, or by closing it.
        if answer.is_none() && method == Some(Method::Listen) && reading.streamed {
            return (
                Message::from_text(reply::error(Some(id), code::INTERNAL, "The subscription has ended.", None)),
                None,
            );
        }
        (response(id, answer, reading.status), Some(reading))
    }

    /// Sends a notification or an answer. One that is no JSON-RPC message gets an error back.
    pub async fn notify(self: &Arc<Self>, sender: &Sender, message: Read) {
        let method = message.as_ref().ok().map(mcp::Message::method);
        let opening = self.opening.lock().clone().filter(|_| method == Some(Method::Response));
        let session = opening.or_else(|| self.session.lock().clone()).filter(|_| era_of(&message) == Era::Legacy);
        let mut reading = self.open(sender, session.as_ref(), Verb::Post(message)).await;
        match reading.answer().await {
            Some(error) if method.is_none() => self.write(error).await,
            _ if !reading.status.is_success() => {
                tracing::warn!("a notification was not taken (HTTP {})", reading.status)
            }
            _ => {}
        }
        if let Some(session) =
            session.filter(|_| method == Some(Method::Initialized) && self.acts_for != ActsFor::Command)
        {
            let listener = tokio::spawn(self.clone().listen(session.clone()));
            *session.listener.lock() = Some(AbortOnDropHandle::new(listener));
        }
    }

    pub async fn write(&self, message: Message) {
        let _ = self.to_client.send(message).await;
    }

    /// Ends the session.
    pub async fn close(&self) {
        let session = self.session.lock().take();
        self.delete(session).await;
    }

    /// `Err` with the upstream's error if a dead session could not be replaced.
    async fn send_in_session(
        self: &Arc<Self>,
        sender: &Sender,
        mut request: Read,
    ) -> Result<(Option<Message>, Reading), Message> {
        let mut may_resend = self.acts_for == ActsFor::Stdio;
        loop {
            let session = if era_of(&request) == Era::Legacy { self.living_session().await? } else { None };
            let copy =
                (may_resend && session.as_ref().is_some_and(|session| session.has_id())).then(|| request.clone());
            let mut reading = self.open(sender, session.as_ref(), Verb::Post(request)).await;
            let mut answer = reading.answer().await;
            let Some(session) = session else { return Ok((answer, reading)) };
            if answer.is_none() && reading.last_event.is_some() {
                answer = Box::pin(self.resume(sender, &session, &mut reading)).await;
            }
            // Only a request that was refused for its session is known not to have run.
            let is_unknown = session.has_id() && reading.says_unknown_session(answer.as_ref());
            if is_unknown || session.has_ended() {
                self.lose(&session);
            }
            match copy.filter(|_| is_unknown) {
                Some(copy) => (request, may_resend) = (copy, false),
                None => return Ok((answer, reading)),
            }
        }
    }

    /// Follows a stream that the server closed for the client to come back to.
    async fn resume(&self, sender: &Sender, session: &Arc<Session>, reading: &mut Reading) -> Option<Message> {
        let mut fruitless = 0;
        while fruitless < MAX_FRUITLESS_RESUMES {
            tokio::time::sleep(reading.retry.unwrap_or(RESUME_PAUSE)).await;
            let before = reading.last_event.clone();
            reading.exchange = self.get(sender, session, before.as_deref()).await.exchange;
            let answer = reading.answer().await;
            if std::mem::replace(&mut reading.status, StatusCode::OK) == StatusCode::OK && answer.is_some() {
                return answer;
            }
            fruitless = if reading.last_event == before { fruitless + 1 } else { 0 };
        }
        None
    }

    /// Sends `initialize`. If it succeeds, its session takes the place of any other.
    async fn initialize(
        &self,
        sender: &Sender,
        opening: mcp::Message,
        replaces_a_lost_one: bool,
    ) -> (Option<Message>, Reading) {
        let session = Arc::new(Session::new(opening.clone(), replaces_a_lost_one));
        *self.opening.lock() = Some(session.clone());
        let mut reading = self.open(sender, Some(&session), Verb::Post(Ok(opening))).await;
        let answer = reading.answer().await;
        *self.opening.lock() = None;
        if let Some(result) = answer.as_ref().filter(|answer| answer.head().kind == Kind::Result) {
            let text = result.load(mcp::MAX_MESSAGE).await.unwrap_or_default();
            let version = json::at(&text, &["result", "protocolVersion"]).and_then(json::string);
            session
                .headers
                .lock()
                .extend(version.and_then(|version| Some((headers::VERSION.clone(), version.parse().ok()?))));
            let former = self.session.lock().replace(session);
            self.delete(former).await;
        }
        (answer, reading)
    }

    /// The session to send a request in, which is a new one if the old has died. `Err` with why none could be had.
    async fn living_session(self: &Arc<Self>) -> Result<Option<Arc<Session>>, Message> {
        let current = self.session.lock().clone();
        let is_dead = current.as_ref().is_some_and(|session| session.has_ended());
        if self.acts_for != ActsFor::Stdio || !is_dead && self.renewing.try_lock().is_ok() {
            return Ok(current);
        }
        // On a task, so that cancelling this request does not leave the handshake half done.
        self.tasks.spawn(self.clone().renew()).await.unwrap_or(Ok(()))?;
        Ok(self.session.lock().clone())
    }

    async fn renew(self: Arc<Self>) -> Result<(), Message> {
        // Held until `initialized` is through, so that no request passes it.
        let _alone = self.renewing.lock().await;
        let Some(dead) = self.session.lock().clone().filter(|session| session.has_ended()) else { return Ok(()) };
        tracing::warn!("the upstream's session has ended; opening another");
        let (answer, reading) = self.initialize(&self.sender, dead.opening.clone(), true).await;
        if self.session.lock().as_ref().is_none_or(|session| session.has_ended()) {
            let said =
                answer.as_ref().and_then(|answer| json::string(json::at(answer.text()?, &["error", "message"])?));
            let cause = said.map_or_else(|| format!("HTTP {}", reading.status), Into::into);
            let text = format!("Not run: the server's session has ended, and a new one could not be opened.\n{cause}");
            return Err(Message::from_text(reply::error(None, code::REFUSED, &text, None)));
        }
        self.notify(&self.sender, mcp::Message::read(reply::request(None, Method::Initialized.as_str(), "{}").into()))
            .await;
        Ok(())
    }

    fn lose(&self, session: &Session) {
        session.status.ended.store(true, SeqCst);
        if self.acts_for != ActsFor::Stdio {
            self.lost.cancel();
        }
    }

    /// Keeps the standing stream open until the session is closed.
    async fn listen(self: Arc<Self>, session: Arc<Session>) {
        let (mut backoff, mut last_event, mut was_open) = (Backoff::new(RESUME_PAUSE, LONGEST_PAUSE), None, false);
        while !self.endpoints.pipeline().shutdown.has_begun() {
            let (mut reading, opened) = (self.get(&self.sender, &session, last_event.as_deref()).await, Instant::now());
            let mut answer = reading.answer().await;
            // No request of this client's is answered here.
            while reading.streamed && answer.is_some() {
                answer = reading.answer().await;
            }
            if was_open && session.has_id() && reading.says_unknown_session(answer.as_ref()) {
                return self.lose(&session);
            }
            let retryable = reading.status.is_server_error()
                || matches!(reading.status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS);
            if !reading.streamed && !retryable {
                return;
            }
            (was_open, last_event) = (was_open || reading.streamed, reading.last_event.or(last_event));
            if opened.elapsed() > LONGEST_PAUSE {
                backoff.reset();
            }
            tokio::time::sleep(backoff.next_pause().max(reading.retry.unwrap_or_default())).await;
        }
    }

    async fn delete(&self, session: Option<Arc<Session>>) {
        let Some(session) = session else { return };
        session.listener.lock().take();
        if session.has_id() && !session.has_ended() {
            let deleting = async { self.open(&self.sender, Some(&session), Verb::Delete).await.finish().await };
            let _ = tokio::time::timeout(DELETE_TIMEOUT, deleting).await;
        }
    }

    async fn get(&self, sender: &Sender, session: &Arc<Session>, last_event: Option<&str>) -> Reading {
        let headers =
            last_event.and_then(|id| Some((headers::LAST_EVENT.clone(), id.parse().ok()?))).into_iter().collect();
        self.open(&Sender { headers, ..sender.clone() }, Some(session), Verb::Get).await
    }

    async fn open(&self, sender: &Sender, session: Option<&Arc<Session>>, verb: Verb) -> Reading {
        let Sender { identity, peer, upstream, mut headers } = sender.clone();
        headers.extend(session.into_iter().flat_map(|session| session.headers.lock().clone()));
        // A server with no standing stream may answer its GET with 404, which says nothing about the session.
        let status = session.filter(|_| matches!(verb, Verb::Post(_))).map(|session| session.status.clone());
        let (transport, via) = (Transport::Bridged(status), Via::default());
        let inbound =
            Inbound { identity, peer, upstream, verb, headers, query: None, transport, body_permit: None, via };
        let config = self.endpoints.pipeline().router.config();
        Reading::new(self.endpoints.exchange(inbound, &config).await, session.cloned(), self.to_client.clone())
    }
}

pub fn era_of(message: &Read) -> Era {
    message.as_ref().ok().and_then(mcp::Message::version).map_or(Era::Legacy, |version| Era::of(&version))
}
