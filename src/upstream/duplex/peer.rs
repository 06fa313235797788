//! One child or one HTTP+SSE connection, with the task that reads it and ends it.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::routes::{Routes, Ticket};
use super::shares::{Activity, Permit};
use crate::mcp::{self, Era, Method, reply};
use crate::message::{Event, Kind, Message, ReadError};
use crate::redact::Masker;
use crate::text;
use crate::units::Span;
use crate::upstream::failure::Failure;
use crate::upstream::log::OutputLog;
use crate::upstream::sse::{self, PostError};
use crate::upstream::stdio;

/// How long one client's unread stream may hold up a server that others use too.
const MAX_STALL: Duration = Duration::from_secs(5);
/// How long an answer waits for the POST that it overtook, whose connection can be used again only once it has ended.
const OVERTAKEN: Duration = Duration::from_millis(100);
/// How long a silent server has to answer the ping that decides whether it has hung.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub enum Input {
    Child(stdio::Input),
    Sse(sse::Input),
}

pub enum Output {
    Child(Box<stdio::Output>),
    Sse(Box<sse::Output>),
}

pub struct Peer {
    input: Input,
    routes: Mutex<Routes>,
    /// Given up the moment that it ends.
    permit: Mutex<Option<Permit>>,
    end: OnceLock<End>,
    ending: CancellationToken,
    pub started: Instant,
}

pub struct End {
    pub at: Instant,
    pub cause: String,
    /// Whether the server ended, and not the gateway.
    pub crashed: bool,
}

/// What a peer's task needs besides the peer.
pub struct Supervision {
    pub log: Arc<OutputLog>,
    pub idle: Duration,
    /// How long it may be silent after a call that its caller gave up on, before it is checked for a hang.
    pub max_silence: Duration,
    /// Whether more than one client depends on it.
    pub shared: bool,
    pub masker: Masker,
    /// Cancelled when the user whose token the server has takes it back.
    pub disconnected: CancellationToken,
    /// Held until nothing of the server is left.
    pub running: OwnedSemaphorePermit,
}

/// One stream of a peer's messages. Dropping it cancels a modern request.
pub struct Inbox {
    peer: Arc<Peer>,
    ticket: Ticket,
    answered: bool,
    /// The request's POST, if the server began to speak before it ended.
    posting: Option<AbortOnDropHandle<()>>,
}

impl Peer {
    pub fn start(
        input: Input,
        mut output: Output,
        routes: Routes,
        permit: Permit,
        supervision: Supervision,
    ) -> Arc<Self> {
        let (end, ending, started) = (OnceLock::new(), CancellationToken::new(), Instant::now());
        let peer = Arc::new(Self { input, routes: routes.into(), permit: Some(permit).into(), end, ending, started });
        let own = peer.clone();
        tokio::spawn(async move {
            let lost = |cause| {
                tracing::warn!(upstream = supervision.log.upstream(), "lost a server: {cause}");
                own.finish(cause, true);
            };
            tokio::select! {
                cause = own.read(&mut output, &supervision) => lost(cause),
                cause = own.hung(supervision.max_silence) => lost(cause),
                () = own.idled(supervision.idle) => own.close("it was idle for too long"),
                () = supervision.disconnected.cancelled() => own.close("its user disconnected it"),
                () = own.ending.cancelled() => {}
            }
            if let Output::Child(child) = output {
                child.end().await;
            }
            supervision.log.report_dropped();
            drop(supervision.running);
        });
        peer
    }

    pub fn end(&self) -> Option<&End> {
        self.end.get()
    }

    /// What it is doing, and when a client last began or ended something on it.
    pub fn activity(&self) -> (Activity, Instant) {
        self.routes.lock().activity()
    }

    /// Whether it has ever answered a request.
    pub fn has_answered(&self) -> bool {
        self.routes.lock().has_answered
    }

    pub fn close(&self, cause: &str) {
        self.finish(cause.to_owned(), false);
    }

    /// Sends a request, and gives the stream on which its answer will come.
    pub async fn call(
        self: &Arc<Self>,
        (request, id): (&mcp::Message, &str),
        passed: &HeaderMap,
    ) -> Result<Inbox, Failure> {
        let (ticket, text) =
            self.routes()?.call(request, id).ok_or_else(|| Failure::unsent("it has too many requests to answer"))?;
        let mut inbox = Inbox { peer: self.clone(), ticket, answered: false, posting: None };
        match self.input {
            Input::Child(_) => self.write(&text, passed).await?,
            Input::Sse(_) => inbox.post(text.into_owned(), passed.clone()).await?,
        }
        Ok(inbox)
    }

    /// Sends a notification, or an answer to the server's request.
    pub async fn tell(&self, message: &mcp::Message, passed: &HeaderMap) -> Result<(), Failure> {
        let text = self.routes()?.tell(message);
        self.write(&text, passed).await
    }

    pub fn stand(self: &Arc<Self>) -> Result<Inbox, Failure> {
        Ok(Inbox { peer: self.clone(), ticket: self.routes()?.stand(), answered: false, posting: None })
    }

    /// Checked under the lock, so that no stream opens after `finish` has ended them all.
    fn routes(&self) -> Result<parking_lot::MutexGuard<'_, Routes>, Failure> {
        let routes = self.routes.lock();
        self.end().map_or(Ok(routes), |end| Err(Failure::unsent(&end.cause)))
    }

    async fn write(&self, text: &str, passed: &HeaderMap) -> Result<(), Failure> {
        let cause = match &self.input {
            Input::Child(input) => {
                let Err(failure) = input.write(text).await else { return Ok(()) };
                // How a child exited says more than its broken pipe, and is known a moment later.
                let _ = timeout(stdio::GRACE, self.ending.cancelled()).await;
                failure.cause
            }
            // Boxed, so that a child's calls don't carry room for an HTTP exchange.
            Input::Sse(input) => match Box::pin(input.post(text, passed)).await {
                Ok(()) => return Ok(()),
                Err(PostError::Failed(failure)) => return Err(failure),
                Err(PostError::SessionUnknown) => "it has forgotten the session".to_owned(),
            },
        };
        self.finish(cause.clone(), true);
        Err(Failure::unsent(self.end().map_or(cause, |end| end.cause.clone())))
    }

    fn finish(&self, cause: String, crashed: bool) {
        let _ = self.end.set(End { at: Instant::now(), cause, crashed });
        self.routes.lock().clear();
        self.permit.lock().take();
        self.ending.cancel();
    }

    /// Hands out the server's messages until there are no more, and says why.
    async fn read(&self, output: &mut Output, supervision: &Supervision) -> String {
        loop {
            let message = match output {
                Output::Child(child) => child.next().await,
                Output::Sse(stream) => stream.next().await,
            };
            let message = match message {
                Ok(message) => message,
                Err(cause) => return cause,
            };
            let pong = self.routes.lock().pong(&message);
            if let Some(pong) = pong {
                let _ = timeout(MAX_STALL, self.write(&pong, &HeaderMap::new())).await;
                continue;
            }
            let routed = self.routes.lock().route(message);
            match routed {
                Ok(Some((stream, message))) if !supervision.shared => _ = stream.send(message).await,
                Ok(Some((stream, message))) => {
                    if timeout(MAX_STALL, stream.send(message)).await.is_err() {
                        self.routes.lock().abandon(&stream);
                    }
                }
                Ok(None) => {}
                Err(stray) => {
                    let line = supervision.masker.text(stray.text().unwrap_or("(not short text)"));
                    supervision.log.stray(&text::clip(&line, 300));
                }
            }
        }
    }

    async fn idled(&self, idle: Duration) {
        loop {
            match self.activity() {
                (Activity::Idle, used) if used.elapsed() >= idle => return,
                (Activity::Idle, used) => sleep_until(used + idle).await,
                _ => sleep(idle).await,
            }
        }
    }

    /// Returns once the server has stopped answering. A server need not answer a cancelled call, so a ping decides.
    async fn hung(&self, max_silence: Duration) -> String {
        loop {
            sleep(SILENCE_CHECK_INTERVAL).await;
            let since = self.routes.lock().silent_since();
            if since.is_none_or(|since| since.elapsed() < max_silence) {
                continue;
            }
            let (ping, deadline) = (self.routes.lock().ping(), Instant::now() + PING_TIMEOUT.min(max_silence));
            let _ = timeout_at(deadline, self.write(&ping, &HeaderMap::new())).await;
            sleep_until(deadline).await;
            if self.routes.lock().silent_since() == since {
                return format!("it had hung, and answered neither a call nor a ping for {}", Span(max_silence));
            }
        }
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Option<Result<Event, ReadError>> {
        let message = self.message().await.transpose()?;
        Some(message.map(Event::of).map_err(|cause| ReadError::Source(io::Error::other(cause))))
    }

    /// The next message; an error if the server ended before it answered. Cancel-safe.
    pub(super) async fn message(&mut self) -> Result<Option<Message>, String> {
        let message = match self.ticket.early.pop_front() {
            None if self.answered => return Ok(None),
            None => self.ticket.receiver.recv().await,
            early => early,
        };
        self.answered |= message.as_ref().is_none_or(is_answer);
        match self.peer.end().filter(|_| message.is_none() && self.ticket.id.is_some()) {
            Some(end) => Err(end.cause.clone()),
            None => Ok(message),
        }
    }

    /// Posts the request. Some servers end the POST only with the call, and meanwhile report progress or ask the client.
    async fn post(&mut self, text: String, passed: HeaderMap) -> Result<(), Failure> {
        let peer = self.peer.clone();
        let mut posting = Box::pin(async move { peer.write(&text, &passed).await });
        let first = tokio::select! {
            biased;
            posted = &mut posting => return posted,
            Some(first) = self.ticket.receiver.recv() => first,
        };
        if is_answer(&first) {
            let _ = timeout(OVERTAKEN, posting).await;
        } else {
            let (peer, id) = (self.peer.clone(), self.ticket.id.clone().unwrap_or_default());
            self.posting = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                if posting.await.is_err() {
                    peer.routes.lock().give_up(&id);
                }
            })));
        }
        self.ticket.early.push_back(first);
        Ok(())
    }

    pub(super) fn mark_late(&mut self) {
        self.peer.routes.lock().mark_late(&self.ticket);
    }

    pub(super) fn put_back(&mut self, message: Message) {
        self.ticket.early.push_front(message);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let mut routes = self.peer.routes.lock();
        if routes.leave(&self.ticket)
            && routes.era == Era::Modern
            && let (Some(id), Input::Child(input)) = (&self.ticket.id, &self.peer.input)
        {
            input.post(&reply::request(None, Method::Cancelled.as_str(), &format!(r#"{{"requestId":{id}}}"#)));
        }
    }
}

pub fn is_answer(message: &Message) -> bool {
    matches!(message.head().kind, Kind::Result | Kind::Error)
}
