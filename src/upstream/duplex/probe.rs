//! `server/discover` to a child. A legacy one may refuse it, ignore it or exit on it, and each becomes the 400 on which
//! clients fall back to `initialize`. A modern child that is slow to start looks like one that ignores it, for a while.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::peer::{Inbox, Peer, is_answer};
use super::peers::{Peers, Slot};
use super::shares::Activity;
use crate::mcp::{self, code, reply};
use crate::message::{Kind, Message};
use crate::upstream::failure::Failure;
use crate::upstream::response::Response;

/// The Python and Rust SDKs take ten seconds of silence on `server/discover` for a legacy server. This ends just
/// before they do, so that a slow start has nearly as long as it has without a gateway.
const PROBE_TIMEOUT: Duration = Duration::from_millis(9_700);
/// How much longer a silent child is kept, in case it is still starting.
const LATE_START: Duration = Duration::from_secs(120);

/// What earlier children have shown.
#[derive(Default)]
pub struct Prober {
    /// How long the last child took to turn `initialize` down. It can only be modern, so a probe waits that much more.
    startup: Mutex<Duration>,
    /// The last child exited on `initialize`, so exiting on a probe is a crash, and no sign of its era.
    is_broken: AtomicBool,
    answered_late: AtomicBool,
}

impl Prober {
    pub async fn probe(
        self: &Arc<Self>,
        (peers, slot, peer): (&Peers, &Slot, &Arc<Peer>),
        request: (&mcp::Message, &str),
    ) -> Result<Response, Failure> {
        let is_new = !peer.has_answered();
        let patience = if is_new { PROBE_TIMEOUT + *self.startup.lock() * 2 } else { Duration::MAX };
        let legacy = |cause: &str| {
            let text = format!("The server did not answer `server/discover`: {cause}. Send `initialize`.");
            Message::from_text(reply::error(Some(request.1), code::INVALID_REQUEST, &text, None))
        };
        let answer = match peer.call(request, &HeaderMap::new()).await {
            Ok(mut inbox) => match timeout(patience, answer_in(&mut inbox)).await {
                Ok(answer) => answer,
                Err(_) => {
                    inbox.mark_late();
                    tokio::spawn(self.clone().wait_longer(peer.clone(), inbox));
                    let answer = legacy(&format!("it said nothing for {patience:?}"));
                    return Ok(Response::whole(StatusCode::BAD_REQUEST, Some(answer)));
                }
            },
            Err(failure) => Err(failure),
        };
        let answer = match answer {
            Err(failure) if is_new && peer.end().is_some_and(|end| end.crashed) => {
                if !self.is_broken.load(SeqCst) {
                    peers.forgive(slot);
                }
                legacy(&failure.cause)
            }
            answer => answer?,
        };
        if answer.head().kind == Kind::Result {
            return Ok(Response::whole(StatusCode::OK, Some(answer)));
        }
        end_if_idle(peer);
        Ok(Response::whole(StatusCode::BAD_REQUEST, Some(answer)))
    }

    /// Takes note of how a child met `initialize`.
    pub fn note_initialize(&self, peer: &Peer, is_rejected: bool) {
        *self.startup.lock() = if is_rejected { peer.started.elapsed() } else { Duration::ZERO };
        self.is_broken.store(peer.end().is_some_and(|end| end.crashed), SeqCst);
    }

    /// Whether, since this was last asked, a child that had been taken for legacy has answered its probe.
    pub fn has_answered_late(&self) -> bool {
        self.answered_late.swap(false, SeqCst)
    }

    /// Keeps the child, so that the next probe finds it started and does not begin the same wait again.
    async fn wait_longer(self: Arc<Self>, peer: Arc<Peer>, mut inbox: Inbox) {
        match timeout(LATE_START, answer_in(&mut inbox)).await {
            Ok(Ok(answer)) if answer.head().kind == Kind::Result => self.answered_late.store(true, SeqCst),
            _ => {
                drop(inbox);
                end_if_idle(&peer);
            }
        }
    }
}

async fn answer_in(inbox: &mut Inbox) -> Result<Message, Failure> {
    loop {
        match inbox.message().await.map_err(Failure::in_doubt)? {
            Some(message) if is_answer(&message) => return Ok(message),
            Some(_) => {}
            None => return Err(Failure::in_doubt("its stream ended without a response")),
        }
    }
}

/// `initialize` will get a child of its own.
fn end_if_idle(peer: &Peer) {
    if peer.activity().0 == Activity::Idle {
        peer.close("it turned down `server/discover`");
    }
}
