//! Translates between a client and a server that have no era in common. All other traffic passes untouched.
//!
//! This file finds out which era the server speaks. `to_modern` then serves a legacy client from a modern server, and
//! `to_legacy` a modern client from a legacy one.

mod envelope;
mod sender;
mod streams;
mod to_legacy;
mod to_modern;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

use self::envelope::{is_modern_error, offers_modern};
use self::sender::Sender;
use self::streams::{answer_of, buffered};
use self::to_legacy::{Miss, ToLegacy};
use self::to_modern::ToModern;
pub use self::to_modern::is_translated_session;
use super::carrier::Carrier;
use super::cleared::Cleared;
use super::failure::Failure;
use super::response::Response;
use crate::mcp::client::says_unknown_session;
use crate::mcp::{self, Era, Method};
use crate::message::{Kind, Message, Spool};
use crate::redact::Masker;
use crate::store::Store;

/// A request may find its session ended, and then be told that the next is unknown too.
const MAX_SESSIONS_TRIED: usize = 3;

pub struct Adapter {
    carrier: Arc<Carrier>,
    /// A [`Server`].
    server: AtomicU8,
    /// Held during a probe, so that requests which arrive together share one.
    probing: tokio::sync::Mutex<()>,
    to_modern: ToModern,
    to_legacy: ToLegacy,
}

/// What is known of how the server takes modern requests.
#[derive(Clone, Copy)]
enum Server {
    Unknown,
    /// There is reason to probe it before the next one.
    InDoubt,
    Modern,
    Legacy,
}

impl Adapter {
    pub fn new(carrier: Carrier, spool: &Spool, store: &Store) -> Self {
        Self {
            carrier: Arc::new(carrier),
            server: AtomicU8::new(Server::Unknown as u8),
            probing: ().into(),
            to_modern: ToModern::new(store),
            to_legacy: ToLegacy::new(spool),
        }
    }

    /// Translation is boxed, so that the future of an untranslated call stays small.
    pub async fn send(&self, cleared: Cleared, masker: &Masker) -> Result<Response, Failure> {
        if self.may_translate(&cleared) {
            return Box::pin(self.translate(Sender::new(&self.carrier, cleared, masker))).await;
        }
        let response = self.carrier.send(&cleared, masker).await?;
        if is_rejection(response.status) && is_modern_request(&cleared) {
            return Box::pin(self.reconsider(Sender::new(&self.carrier, cleared, masker), response)).await;
        }
        Ok(response)
    }

    pub async fn close(&self) {
        self.to_legacy.close().await;
        self.carrier.close().await;
    }

    fn may_translate(&self, cleared: &Cleared) -> bool {
        match (cleared.method(), cleared.era()) {
            (Method::Initialize, _) | (Method::Discover, Era::Modern) => true,
            (_, Era::Legacy) => cleared.session().is_some_and(is_translated_session),
            (_, Era::Modern) => self.needs_attention(cleared) || to_legacy::continues(cleared),
        }
    }

    /// Whether a modern request can't simply be sent. A legacy HTTP server turns one away with a status, which shows
    /// its era at no cost to modern servers. A child may run it, ignore it or exit on it.
    fn needs_attention(&self, cleared: &Cleared) -> bool {
        match self.is(Server::Unknown) {
            true => cleared.request().always_translate || matches!(*self.carrier, Carrier::Duplex(_)),
            false => !self.is(Server::Modern),
        }
    }

    async fn translate(&self, sender: Sender) -> Result<Response, Failure> {
        let cleared = sender.cleared();
        let has_version = cleared.message().is_some_and(|message| message.version().is_some());
        match (cleared.method(), cleared.era()) {
            (Method::Initialize, _) if !has_version => Box::pin(self.initialize(&sender)).await,
            (Method::Initialize, Era::Legacy) => sender.relay().await,
            (_, Era::Legacy) => self.to_modern.send(sender).await,
            // A client of both eras looks like one of the modern era alone, and falls back by this answer.
            (Method::Discover, _) if !cleared.request().always_translate => Box::pin(self.relay_probe(&sender)).await,
            _ if !is_modern_request(cleared) => match self.is(Server::Legacy) && cleared.message().is_some() {
                true => Ok(Response::whole(StatusCode::ACCEPTED, None)),
                false => sender.relay().await,
            },
            _ if to_legacy::continues(cleared) => Box::pin(self.to_legacy.resume(&sender)).await,
            _ => match self.serve_from_legacy(&sender).await? {
                Some(response) => Ok(response),
                None => Box::pin(sender.relay()).await,
            },
        }
    }

    /// Relays `initialize`, and answers it here if the server turns it down and is modern.
    async fn initialize(&self, sender: &Sender) -> Result<Response, Failure> {
        let mut response = sender.relay().await?;
        let is_rejected = is_rejection(response.status);
        if response.streams || !(is_rejected || response.status.is_success()) {
            return Ok(response);
        }
        response = buffered(response).await?;
        if !is_rejected && response.message().is_none_or(|answer| answer.head().kind != Kind::Error) {
            return Ok(response);
        }
        let Some(opening) = to_modern::Opening::of(sender.cleared()) else { return Ok(response) };
        match probe(sender).await {
            Ok(Probed::Modern(Some(discovered))) => Ok(opening.answer(&discovered)),
            _ => Ok(response),
        }
    }

    /// A client's own probe may fail by its own fault, so a failure only raises doubt.
    async fn relay_probe(&self, sender: &Sender) -> Result<Response, Failure> {
        let response = buffered(sender.relay().await?).await?;
        if response.message().and_then(Message::text).is_some_and(offers_modern) {
            self.note(Server::Modern);
        } else if !response.streams && !is_outage(response.status) && !self.is(Server::Legacy) {
            self.note(Server::InDoubt);
        }
        Ok(response)
    }

    /// Translates a modern request that the server turned away unread, if it did so because it is legacy.
    async fn reconsider(&self, sender: Sender, rejection: Response) -> Result<Response, Failure> {
        let (rejection, cleared) = (buffered(rejection).await?, sender.cleared());
        let id = cleared.message().and_then(mcp::Message::id).unwrap_or_default();
        let was_read = rejection.message().is_some_and(|said| {
            said.head().answers(id) && !says_unknown_session(rejection.status, said.text().unwrap_or_default())
        });
        let is_modern = rejection.message().is_some_and(is_modern_error);
        if is_modern || was_read && self.is(Server::Modern) {
            return Ok(rejection);
        }
        self.note(Server::InDoubt);
        if was_read && !cleared.is_idempotent() && matches!(cleared.method(), Method::ToolsCall | Method::Other) {
            return Ok(rejection);
        }
        match self.serve_from_legacy(&sender).await {
            Ok(Some(response)) => Ok(response),
            Err(failure) if failure.may_have_run => Err(failure),
            _ => Ok(rejection),
        }
    }

    /// `None` if the server is modern after all. The request has then not been sent.
    async fn serve_from_legacy(&self, sender: &Sender) -> Result<Option<Response>, Failure> {
        for _ in 0..MAX_SESSIONS_TRIED {
            if matches!(&*self.carrier, Carrier::Duplex(duplex) if duplex.has_answered_late()) {
                self.note(Server::Modern);
            }
            if !self.is(Server::Legacy) && Box::pin(self.is_modern(sender)).await? {
                return Ok(None);
            }
            match self.to_legacy.send(sender).await {
                Ok(response) => return Ok(Some(response)),
                Err(Miss::Failed(failure)) => return Err(failure),
                // A server that has restarted may be a newer one.
                Err(Miss::SessionEnded) => self.note(Server::InDoubt),
                Err(Miss::NoSession(failure)) => {
                    self.note(Server::Unknown);
                    return Err(failure);
                }
                Err(Miss::NotLegacy) => {
                    self.note(Server::Modern);
                    return Ok(None);
                }
            }
        }
        Err(Failure::unsent("it forgets each session as soon as it is opened"))
    }

    /// Probes the server, unless another request has just done so.
    async fn is_modern(&self, sender: &Sender) -> Result<bool, Failure> {
        let _alone = self.probing.lock().await;
        if !self.is(Server::Modern) && !self.is(Server::Legacy) {
            self.note(if matches!(probe(sender).await?, Probed::Legacy) { Server::Legacy } else { Server::Modern });
        }
        Ok(self.is(Server::Modern))
    }

    fn is(&self, server: Server) -> bool {
        self.server.load(Relaxed) == server as u8
    }

    fn note(&self, server: Server) {
        self.server.store(server as u8, Relaxed);
    }
}

enum Probed {
    /// With its response, if it speaks the modern revision that Tidegate does.
    Modern(Option<String>),
    Legacy,
}

/// Sends a `server/discover` of Tidegate's own, in the caller's name. An outage says nothing about the era.
async fn probe(sender: &Sender) -> Result<Probed, Failure> {
    let unsent = |failure| Failure { may_have_run: false, ..failure };
    let request = envelope::own_modern_request(Method::Discover, "{}", &envelope::own_client(), &[]);
    let mut response = sender.modern(request).await.map_err(unsent)?;
    let answer = answer_of(&mut response.events).await.map_err(unsent)?;
    if is_outage(response.status) {
        return Err(unsent(sender.failure(&response, answer.as_ref())));
    }
    let Some(answer) = answer else { return Ok(Probed::Legacy) };
    Ok(match answer.load(mcp::MAX_MESSAGE).await {
        Ok(text) if offers_modern(&text) => Probed::Modern(Some(text)),
        _ if is_modern_error(&answer) => Probed::Modern(None),
        _ => Probed::Legacy,
    })
}

fn is_modern_request(cleared: &Cleared) -> bool {
    cleared.era() == Era::Modern && cleared.message().is_some_and(|message| message.request_id().is_some())
}

/// Whether a server may give this status to a request of the other era.
fn is_rejection(status: StatusCode) -> bool {
    status.is_client_error() && !is_outage(status)
}

fn is_outage(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}
