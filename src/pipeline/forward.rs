//! Forwarding: sends a cleared request, and relays what comes back until the response has come.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, StatusCode};

use super::admit::Admission;
use super::call::{Call, IdempotencyKey, Origin};
use super::decide::Decided;
use super::ending::{self, Effect, Ending, Last};
use super::exchange::Outbox;
use super::filter;
use super::halt::Halt;
use super::ids;
use super::interrupts::{Interrupt, Interrupts, OnDisconnect, Shutdown, maybe};
use super::list_changes::ListChanges;
use super::open_requests::OpenRequests;
use super::reservations::Reservations;
use super::respond::{Arrived, Responder};
use super::route::Router;
use super::services::Services;
use crate::mcp::headers::Accepts;
use crate::mcp::{Era, Method, Outcome, headers};
use crate::message::{Event, Kind, Message};
use crate::redact::Scope;
use crate::signer::Signer;
use crate::telemetry::{Counted, Metrics};
use crate::tools::Tools;
use crate::units::Span;
use crate::upstream::{Cleared, Events, Failure, Response};

/// How long a stream is still relayed after its response, should the upstream not end it.
const LINGER: Duration = Duration::from_secs(1);
/// Relayed beside MCP's own headers. Cookies, challenges and the upstream's own addresses are not.
const RELAYED: &[&str] = &["content-type", "cache-control", "retry-after", "allow", "x-request-id"];

pub struct Forwarder {
    signer: Signer,
    tools: Arc<Tools>,
    metrics: Arc<Metrics>,
    open_requests: Arc<OpenRequests>,
    router: Arc<Router>,
    responder: Arc<Responder>,
    shutdown: Shutdown,
}

/// One request's way to its upstream and back.
struct Relay<'a> {
    forwarder: &'a Forwarder,
    decided: &'a Decided<'a>,
    call: &'a Call,
    idempotency: Option<&'a IdempotencyKey>,
    client: &'a Outbox,
    interrupts: Interrupts<'a>,
    sent: Instant,
    /// The client has an event id to resume from.
    resumable: bool,
    /// The upstream has sent a notification or a request on this stream.
    has_spoken: bool,
}

impl Forwarder {
    pub fn new(
        services: &Services,
        admission: &Admission,
        router: &Arc<Router>,
        responder: &Arc<Responder>,
        shutdown: &Shutdown,
    ) -> Self {
        Self {
            signer: services.signer.clone(),
            tools: services.tools.clone(),
            metrics: services.metrics.clone(),
            open_requests: admission.open_requests.clone(),
            router: router.clone(),
            responder: responder.clone(),
            shutdown: shutdown.clone(),
        }
    }

    /// Halts if the exchange ends without a response, as that of a notification or a standing stream does.
    /// If the response comes on a stream, `rest` gets that stream.
    pub async fn forward(
        &self,
        cleared: Cleared,
        decided: &Decided<'_>,
        reservations: &Reservations,
        rest: &mut Option<Events>,
        client: &Outbox,
    ) -> Result<Arrived, Halt> {
        let (call, detach_after) = (decided.call(), decided.decision.detach_after);
        let idempotency = reservations.idempotency_key();
        let on_disconnect = match idempotency {
            None => OnDisconnect::Default,
            Some(key) if key.dedupe.is_some() || detach_after.is_some() => OnDisconnect::IgnoreCaller,
            Some(_) => OnDisconnect::Continue,
        };
        let interrupts = Interrupts::new(call, client, &self.shutdown, on_disconnect, detach_after);
        let _stream = call.method().is_standing().then(|| Counted::new(&self.metrics.streams));
        let sent = Instant::now();
        Relay {
            forwarder: self,
            decided,
            call,
            idempotency,
            client,
            interrupts,
            sent,
            resumable: false,
            has_spoken: false,
        }
        .run(cleared, rest)
        .await
    }

    /// Relays what follows a stream's response. Only comments and notifications mean anything there.
    pub async fn linger(&self, call: &Call, events: &mut Events, client: &Outbox) {
        let rest = async {
            while let Some(Ok(mut event)) = events.next().await {
                match event.message.take() {
                    Some(message) if message.head().kind != Kind::Notification => continue,
                    Some(message) => event.message = Some(Box::pin(self.responder.pass_on(call, message)).await),
                    None => {}
                }
                let id = event_id(&event).map(|id| ids::sign_event(&self.signer, call, id, None));
                client.event(event, id, None);
                client.room().await;
            }
        };
        let _ = tokio::time::timeout(LINGER, rest).await;
    }
}

impl Relay<'_> {
    async fn run(&mut self, cleared: Cleared, rest: &mut Option<Events>) -> Result<Arrived, Halt> {
        let sending = Box::pin(self.decided.routed.link.send(cleared, &self.call.config.masker));
        let Response { status, headers, streams, mut events } = self.until(sending).await??;
        let headers = self.headers_for_client(headers)?;
        if streams && self.call.message().is_some() && self.call.request_id().is_none() {
            // Nothing answers a notification, so a stream that acknowledges one might never end.
            return Err(Ending::accepted().into());
        }
        if streams {
            self.client.open(headers);
            let arrived = self.stream(Some(&mut events)).await?;
            *rest = Some(events);
            return Ok(arrived);
        }
        let message = match self.until(pin!(events.next())).await? {
            Some(event) => event.map_err(Failure::from)?.message.filter(|message| !message.is_empty()),
            None => None,
        };
        // Reading the end is what frees the connection.
        let _ = futures_util::FutureExt::now_or_never(events.next());
        drop(events);
        match message {
            Some(message) if self.is_response(status, &message) => {
                Ok(self.arrived(message, Last::Reply { status, headers, message: None }))
            }
            _ if let (StatusCode::ACCEPTED, Some(open), Some(_)) =
                (status, &self.call.open, self.call.request_id()) =>
            {
                let response = self.until(Box::pin(open.response_on_standing_stream(&self.call.request))).await?;
                let response =
                    response.ok_or_else(|| Failure::answered(status, &headers, None, &self.call.config.masker))?;
                Ok(self.arrived(response, Last::own(StatusCode::OK, None)))
            }
            _ if self.needs_own_stream(status) => {
                self.client.open(HeaderMap::new());
                Box::pin(self.stream(None)).await
            }
            message => Err(Box::pin(self.without_response(status, headers, message)).await),
        }
    }

    /// Relays events until the response comes. With no `events`, the stream carries only Tidegate's own notifications.
    async fn stream(&mut self, mut events: Option<&mut Events>) -> Result<Arrived, Halt> {
        let (call, client, Forwarder { tools, router, responder, .. }) = (self.call, self.client, self.forwarder);
        // A response under another id. Some servers send one before the right one, and some in its place.
        let mut stray = None;
        let mut changes = ListChanges::for_stream(call, tools, router);
        loop {
            let next = async {
                loop {
                    client.room().await;
                    tokio::select! {
                        biased;
                        event = maybe(events.as_deref_mut().map(Events::next)) => return event,
                        changed = maybe(changes.as_mut().map(ListChanges::next)) => client.message(changed),
                    }
                }
            };
            let Some(event) = self.until(pin!(next)).await? else { break };
            let mut event = event.map_err(Failure::from)?;
            let id = event_id(&event).map(|id| self.sign_event(id));
            match event.message.take() {
                Some(message) if matches!(message.head().kind, Kind::Result | Kind::Error) => {
                    let is_own = |id| message.head().id.is_none() || message.head().answers(id);
                    if call.resumes.is_some() || call.request_id().is_some_and(is_own) {
                        return Ok(self.arrived(message, Last::Event { event, id }));
                    }
                    // One that no request here awaits was neither filtered nor recorded, so it goes no further.
                    stray = self
                        .forwarder
                        .open_requests
                        .deliver(&call.request, message)
                        .map(|it| (it, Last::Event { event, id }));
                    continue;
                }
                Some(message) => {
                    self.has_spoken = true;
                    event.message = Some(Box::pin(responder.pass_on(call, message)).await);
                }
                None => {}
            }
            if event.frame.id().is_some()
                && call.era() == Era::Legacy
                && !client.is_over()
                && self.client_takes_events()
            {
                self.resumable = true;
                self.interrupts.allow_resuming();
            }
            client.event(event, id, None);
            if call.identity().revoked.is_cancelled() && !call.caller().has_token() {
                return Err(self.interrupted(Interrupt::Revoked));
            }
        }
        if let Some((message, carrier)) = stray.filter(|_| call.request_id().is_some() && !self.resumable) {
            return Ok(self.arrived(message, carrier));
        }
        // A legacy server may close a resumable stream on purpose, for the client to come back to.
        if call.request_id().is_some() && !self.resumable && !self.interrupts.was_cancelled() {
            return Err(Failure::in_doubt("its stream ended without a response").into());
        }
        Err(self.interrupted(Interrupt::Left))
    }

    async fn until<T>(&mut self, work: impl Future<Output = T> + Unpin) -> Result<T, Halt> {
        self.interrupts.until(work).await.map_err(|interrupt| self.interrupted(interrupt))
    }

    fn arrived(&self, message: Message, carrier: Last) -> Arrived {
        // Strict clients know a response only by their own spelling of its id.
        let message = match self.call.request_id() {
            Some(id) => message.with_id(id),
            None => message,
        };
        Arrived {
            message,
            carrier,
            sent: self.sent,
            cancelled: self.interrupts.was_cancelled(),
            is_preceded: self.has_spoken,
        }
    }

    fn sign_event(&self, id: &str) -> String {
        let own = self.call.request_id().map(|_| Origin {
            call: self.call.id,
            method: self.call.method().as_str().to_owned(),
            tool: self.decided.tool_name().map(str::to_owned),
            idempotency: self.idempotency.cloned(),
        });
        ids::sign_event(&self.forwarder.signer, self.call, id, own.as_ref().or(self.call.resumes.as_deref()))
    }

    /// Whether this is the upstream's answer to the request, and not its transport's.
    fn is_response(&self, status: StatusCode, message: &Message) -> bool {
        let head = message.head();
        self.call.request_id().is_some()
            && matches!(head.kind, Kind::Result | Kind::Error)
            && (head.id.is_some() || status.is_success())
            && !self.call.has_lost_session(status, Some(message))
    }

    /// Whether the upstream has no standing stream, and the client needs one to hear that its tools have changed.
    fn needs_own_stream(&self, status: StatusCode) -> bool {
        let call = self.call;
        status == StatusCode::METHOD_NOT_ALLOWED
            && (call.method(), call.era()) == (Method::Get, Era::Legacy)
            && call.resumes.is_none()
            && (call.is_bridged() || filter::filters_tools(call))
    }

    /// An HTTP reply that holds no response: right for a notification, and otherwise the transport's own error.
    async fn without_response(&self, status: StatusCode, headers: HeaderMap, message: Option<Message>) -> Halt {
        let call = self.call;
        if call.has_lost_session(status, message.as_ref())
            || call.method() == Method::Delete && call.session().is_some()
        {
            self.forwarder.tools.invalidate(&call.request);
            call.end_session();
        }
        let failure = Failure::answered(status, &headers, message.as_ref(), &call.config.masker);
        // Clients find their way to the older era or transport, or to a new session, by these replies.
        let opens = matches!(call.method(), Method::Initialize | Method::Discover) && status.is_client_error();
        let guides = opens || matches!(status.as_u16(), 400 | 404 | 405);
        if call.request_id().is_some() && (!guides || self.client.is_open()) {
            return failure.into();
        }
        // Having no standing stream, or no way to end a session, is a server's right.
        let outcome = if status.is_success() || call.message().is_none() && status == StatusCode::METHOD_NOT_ALLOWED {
            Outcome::Ok
        } else if status.is_server_error() {
            Outcome::UpstreamFailed
        } else {
            Outcome::ProtocolError
        };
        let message = match message {
            Some(message) => Some(self.forwarder.responder.pass_on(call, message).await),
            None => None,
        };
        let error = (outcome != Outcome::Ok).then_some(failure.cause);
        Ending { error, ..Ending::new(outcome, Effect::NotRun, Last::Reply { status, headers, message }) }.into()
    }

    fn interrupted(&self, interrupt: Interrupt) -> Halt {
        let call = self.call;
        let outcome = match interrupt {
            _ if call.method().is_standing() && (self.client.is_open() || self.client.is_over()) => Outcome::Ok,
            Interrupt::Left if self.resumable && !self.interrupts.was_cancelled() => Outcome::Unknown,
            Interrupt::Left if call.request_id().is_none() => Outcome::Ok,
            Interrupt::Left | Interrupt::Cancelled => Outcome::Cancelled,
            Interrupt::Revoked => return Failure::in_doubt("the key was revoked or expired while it ran").into(),
            Interrupt::Silent(time) => return Failure::in_doubt(format!("it said nothing for {}", Span(time))).into(),
            Interrupt::Shutdown => return Failure::in_doubt("the gateway shut down while it ran").into(),
        };
        let last = if call.request_id().is_some() && !self.client_takes_events() {
            ending::reply(call, &Failure::in_doubt("the call was cancelled").into()).into()
        } else {
            Last::EmptyStream
        };
        Ending::new(outcome, Effect::MayHaveRun, last).into()
    }

    /// Whether event ids reach anyone who could resume from them.
    fn client_takes_events(&self) -> bool {
        self.call.is_bridged() || Accepts::of(self.call.headers()) != Accepts::Json
    }

    fn headers_for_client(&self, upstream: HeaderMap) -> Result<HeaderMap, Failure> {
        let masked = |text: &[u8]| self.call.config.masker.mask(text, Scope::Protocol).map(|(masked, _)| masked);
        let passes =
            |name: &str| RELAYED.contains(&name) || name.starts_with("mcp-") && masked(name.as_bytes()).is_none();
        let mut relayed = HeaderMap::with_capacity(4);
        for (name, value) in &upstream {
            if name == headers::SESSION {
                // A signature hides nothing, and a masked id would name no session.
                if masked(value.as_bytes()).is_some() {
                    let failure = Failure::misconfigured("it puts the gateway's credential in its session id");
                    return Err(Failure { may_have_run: self.call.method() != Method::Initialize, ..failure });
                }
                let signed = ids::sign_session(&self.forwarder.signer, self.call, value);
                relayed.extend(signed.map(|signed| (name.clone(), signed)));
            } else if passes(name.as_str())
                && let Ok(value) = masked(value.as_bytes()).map_or_else(|| Ok(value.clone()), HeaderValue::try_from)
            {
                relayed.append(name, value);
            }
        }
        Ok(relayed)
    }
}

fn event_id(event: &Event) -> Option<&str> {
    event.frame.id().filter(|id| !id.is_empty())
}
