//! Plays a Streamable HTTP server on behalf of one that has a single channel each way: a child, or HTTP+SSE.
//!
//! A peer is one child or one HTTP+SSE stream. A legacy session is one peer, and modern requests share a peer per key.

mod peer;
mod peers;
mod probe;
mod routes;
mod shares;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use tokio::time::timeout;

use self::peer::{Inbox, Peer, is_answer};
pub use self::peers::Server;
use self::peers::{Peers, Slot};
use self::probe::Prober;
use super::cleared::Cleared;
use super::failure::Failure;
use super::response::{Response, modern_status};
use super::sse::{self, ConnectError};
use crate::config::Upstream;
use crate::mcp::{self, Era, Method, code, headers, reply};
use crate::message::{Kind, Message, Spool};
use crate::redact::Masker;

const SESSION_PREFIX: &str = "tidegate-";
/// How the sessions of this process start, which tells them from another replica's.
static OWN_PREFIX: LazyLock<String> = LazyLock::new(|| format!("{SESSION_PREFIX}{:08x}", fastrand::u32(..)));
/// A request that is quiet for this long gets a stream, and so keep-alive comments.
const QUIET: Duration = Duration::from_secs(2);

const NO_SESSION: &str = "There is no session: send `initialize`, then its Mcp-Session-Id with every request.";
const ENDED: &str = "The session has ended: send `initialize` again.";
const ELSEWHERE: &str = "This session's server runs in another gateway process: another replica, or one that has \
    stopped. Send `initialize` again. If this keeps happening, the load balancer must send each client to one replica.";

pub struct Duplex(Peers, Arc<Prober>);

/// Closes a peer whose session nobody has been told of.
struct Unclaimed(Option<Arc<Peer>>);

impl Duplex {
    pub fn new(upstream: &Upstream, server: Server, spool: &Spool) -> Self {
        Self(Peers::new(upstream, server, spool), Arc::default())
    }

    /// Whether the request names a session that was minted here, by this process or another.
    pub fn minted(cleared: &Cleared) -> bool {
        // One from a Tidegate further on starts the same way, and has a signature at its end.
        let number = cleared.session().and_then(|session| session.strip_prefix(SESSION_PREFIX));
        number.is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    pub async fn send(&self, cleared: &Cleared, masker: &Masker) -> Result<Response, Failure> {
        let request = request_of(cleared);
        let id = request.map(|(_, id)| id);
        if request.is_some() && cleared.method() == Method::Initialize {
            return Ok(self.initialize(cleared, masker).await?);
        }
        if cleared.era() == Era::Modern {
            return match (&self.0.server, request) {
                (Server::Program(program), Some(request)) => {
                    let slot = if program.shared { Slot::Shared } else { Slot::Key(cleared.holder().to_owned()) };
                    let peer = self.0.ensure(&slot, cleared, masker).await?;
                    if cleared.method() == Method::Discover {
                        return self.1.probe((&self.0, &slot, &peer), request).await;
                    }
                    respond(peer.call(request, &HeaderMap::new()).await?, Some(QUIET), modern_status).await
                }
                (Server::Sse(_), Some(_)) => Ok(error(StatusCode::BAD_REQUEST, id, "This server needs `initialize`.")),
                // Closing its stream is what cancels a request, and there is no other notification.
                (_, None) if cleared.message().is_some() => Ok(Response::whole(StatusCode::ACCEPTED, None)),
                (_, None) => Ok(Response::whole(StatusCode::METHOD_NOT_ALLOWED, None)),
            };
        }
        let Some(session) = cleared.session() else { return Ok(error(StatusCode::BAD_REQUEST, id, NO_SESSION)) };
        let Some(peer) = self.0.alive(&Slot::Session(session.to_owned())) else {
            let cause = if session.starts_with(&*OWN_PREFIX) { ENDED } else { ELSEWHERE };
            return Ok(error(StatusCode::NOT_FOUND, id, cause));
        };
        let passed = &self.passed_on(cleared);
        match (request, cleared.message()) {
            (Some(request), _) => respond(peer.call(request, passed).await?, Some(QUIET), |_| StatusCode::OK).await,
            (None, Some(message)) => {
                peer.tell(message, passed).await.map(|()| Response::whole(StatusCode::ACCEPTED, None))
            }
            (None, None) if cleared.verb() == http::Method::GET => Ok(streamed(peer.stand()?)),
            (None, None) => {
                peer.close("its session was ended");
                Ok(Response::whole(StatusCode::OK, None))
            }
        }
    }

    /// Opens a session, with a peer of its own.
    pub async fn initialize(&self, cleared: &Cleared, masker: &Masker) -> Result<Response, ConnectError> {
        let Some(request) = request_of(cleared) else { return Ok(error(StatusCode::BAD_REQUEST, None, NO_SESSION)) };
        let session = format!("{}{:032x}", *OWN_PREFIX, fastrand::u128(..));
        let peer = self.0.open(&session, cleared, masker).await?;
        let mut unclaimed = Unclaimed(Some(peer.clone()));
        let passed = self.passed_on(cleared);
        let response = async { respond(peer.call(request, &passed).await?, None, |_| StatusCode::OK).await }.await;
        let answer = response.as_ref().ok().and_then(Response::message);
        let is_rejected = answer.is_some_and(|answer| answer.head().kind == Kind::Error);
        self.1.note_initialize(&peer, is_rejected);
        let mut response = response?;
        if !is_rejected {
            response.headers.extend(session.parse().map(|session| (headers::SESSION.clone(), session)));
            unclaimed.0 = None;
        }
        Ok(response)
    }

    /// Ends every peer, and waits until they have gone.
    pub async fn close(&self) {
        self.0.close().await;
    }

    /// See [`Prober::has_answered_late`].
    pub fn has_answered_late(&self) -> bool {
        self.1.has_answered_late()
    }

    fn passed_on(&self, cleared: &Cleared) -> HeaderMap {
        if matches!(self.0.server, Server::Sse(_)) { sse::passed_on(cleared) } else { HeaderMap::new() }
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.iter().for_each(|peer| peer.close("its `initialize` failed"));
    }
}

/// The message and its id, if it is a request.
fn request_of(cleared: &Cleared) -> Option<(&mcp::Message, &str)> {
    cleared.message().and_then(|message| Some((message, message.request_id()?)))
}

/// The answer alone if it comes first and within `patience`, with the status that an error's code calls for.
async fn respond(
    mut inbox: Inbox,
    patience: Option<Duration>,
    status: fn(i64) -> StatusCode,
) -> Result<Response, Failure> {
    let first = match patience {
        Some(patience) => timeout(patience, inbox.message()).await.unwrap_or(Ok(None)),
        None => inbox.message().await,
    };
    match first.map_err(Failure::in_doubt)? {
        Some(answer) if is_answer(&answer) => {
            return Ok(Response::whole(answer.head().code.map_or(StatusCode::OK, status), Some(answer)));
        }
        Some(other) => inbox.put_back(other),
        None => {}
    }
    Ok(streamed(inbox))
}

fn streamed(inbox: Inbox) -> Response {
    let events = stream::unfold(inbox, |mut inbox| async { Some((inbox.next().await?, inbox)) }).fuse().boxed();
    Response::streamed(events)
}

fn error(status: StatusCode, id: Option<&str>, text: &str) -> Response {
    Response::whole(status, Some(Message::from_text(reply::error(id, code::INVALID_REQUEST, text, None))))
}
