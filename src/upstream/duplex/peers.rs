//! The peers of one upstream: starting them, making room for them, and restarting them after a crash.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::peer::{Input, Output, Peer, Supervision};
use super::routes::{Audience, Routes};
use super::shares::{Candidate, Permit, Shares};
use crate::backoff::Backoff;
use crate::config::{Program, Upstream};
use crate::mcp::Era;
use crate::message::Spool;
use crate::redact::Masker;
use crate::upstream::cleared::Cleared;
use crate::upstream::failure::Failure;
use crate::upstream::http::Http;
use crate::upstream::log::OutputLog;
use crate::upstream::sse::{self, ConnectError};
use crate::upstream::stdio;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pauses before a crashed child restarts, while children keep crashing within `STARTUP`.
const RESTART: Backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
const STARTUP: Duration = Duration::from_secs(10);
/// A call waits out a pause up to this long, and is refused during a longer one.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const STOPPING: &str = "the gateway is stopping it";

pub enum Server {
    Program(Program),
    Sse(Arc<Http>),
}

/// Whom a peer serves.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Slot {
    Session(String),
    Key(String),
    Shared,
}

pub struct Peers {
    pub server: Server,
    idle: Duration,
    timeout: Duration,
    spool: Spool,
    log: Arc<OutputLog>,
    entries: Mutex<HashMap<Slot, Entry>>,
    shares: Arc<Shares>,
    /// Counts peers as `shares` does, but a child keeps its permit until its processes have gone.
    running: Arc<Semaphore>,
    /// Held while a modern child starts, so that racing calls get the same one.
    starting: tokio::sync::Mutex<()>,
    stopping: AtomicBool,
}

#[derive(Clone)]
struct Entry {
    peer: Arc<Peer>,
    key: String,
    restart: Backoff,
}

impl Peers {
    pub fn new(upstream: &Upstream, server: Server, spool: &Spool) -> Self {
        Self {
            server,
            idle: upstream.idle,
            timeout: upstream.timeout,
            spool: spool.clone(),
            log: Arc::new(OutputLog::new(&upstream.name)),
            entries: Mutex::default(),
            shares: Shares::new(upstream.sessions),
            running: Arc::new(Semaphore::new(upstream.sessions)),
            starting: ().into(),
            stopping: false.into(),
        }
    }

    pub fn alive(&self, slot: &Slot) -> Option<Arc<Peer>> {
        self.entries.lock().get(slot).map(|entry| &entry.peer).filter(|peer| peer.end().is_none()).cloned()
    }

    pub async fn open(&self, session: &str, cleared: &Cleared, masker: &Masker) -> Result<Arc<Peer>, ConnectError> {
        self.start(Slot::Session(session.to_owned()), RESTART, cleared, masker).await
    }

    /// The modern child in `slot`, which is started if there is none.
    pub async fn ensure(&self, slot: &Slot, cleared: &Cleared, masker: &Masker) -> Result<Arc<Peer>, Failure> {
        if let Some(peer) = self.alive(slot) {
            return Ok(peer);
        }
        let (former, mut restart) = (self.entries.lock().get(slot).cloned(), RESTART);
        if let Some(former) = former
            && let Some(end) = former.peer.end().filter(|end| end.crashed && end.at - former.peer.started < STARTUP)
        {
            restart = former.restart;
            let wait = (end.at + restart.next_pause()).saturating_duration_since(Instant::now());
            if wait > LONGEST_WAIT {
                let cause = format!("it keeps crashing ({}) and can restart in {}s", end.cause, wait.as_secs() + 1);
                return Err(Failure { retry_after: Some(wait), ..Failure::unsent(cause) });
            }
            tokio::time::sleep(wait).await;
        }
        let _starting = self.starting.lock().await;
        match self.alive(slot) {
            Some(peer) => Ok(peer),
            None => Ok(self.start(slot.clone(), restart, cleared, masker).await?),
        }
    }

    /// Lets the next child in `slot` start at once, however the last one ended.
    pub fn forgive(&self, slot: &Slot) {
        self.entries.lock().retain(|other, entry| other != slot || entry.peer.end().is_none());
    }

    /// Ends every peer, and waits until they have gone.
    pub async fn close(&self) {
        self.stop();
        let _ = self.running.acquire_many(self.shares.limit() as u32).await;
    }

    async fn start(
        &self,
        slot: Slot,
        restart: Backoff,
        cleared: &Cleared,
        masker: &Masker,
    ) -> Result<Arc<Peer>, ConnectError> {
        // The shared child counts against no key, since no key's name is empty.
        let key = if slot == Slot::Shared { String::new() } else { cleared.caller().key.clone() };
        let permit = self.make_room(&key)?;
        let running = self.running.clone().acquire_owned().await.map_err(|_| Failure::unsent(STOPPING))?;
        let (input, output) = match &self.server {
            Server::Program(program) => {
                let (input, output) = stdio::spawn(&cleared.program(program), &self.log, &self.spool, masker)?;
                (Input::Child(input), Output::Child(Box::new(output)))
            }
            Server::Sse(http) => {
                let (input, output) = sse::connect(http, cleared, &self.spool, masker).await?;
                (Input::Sse(input), Output::Sse(Box::new(output)))
            }
        };
        let (era, audience) = match (&slot, &self.server) {
            (Slot::Session(_), _) => (Era::Legacy, Audience::Client),
            (_, Server::Program(program)) if program.inherit_env => (Era::Modern, Audience::Client),
            (Slot::Key(_), _) => (Era::Modern, Audience::Key),
            (Slot::Shared, _) => (Era::Modern, Audience::Everyone),
        };
        let supervision = Supervision {
            log: self.log.clone(),
            idle: self.idle,
            max_silence: self.timeout.min(self.idle),
            shared: audience != Audience::Client,
            masker: masker.clone(),
            disconnected: cleared.disconnected().unwrap_or_default(),
            running,
        };
        let peer = Peer::start(input, output, Routes::new(era, audience), permit, supervision);
        let mut entries = self.entries.lock();
        entries.retain(|slot, entry| {
            let sets_a_pause = |at: Instant| !matches!(slot, Slot::Session(_)) && at.elapsed() < LONGEST_PAUSE * 2;
            entry.peer.end().is_none_or(|end| end.crashed && sets_a_pause(end.at))
        });
        entries.insert(slot, Entry { peer: peer.clone(), key, restart });
        if self.stopping.load(SeqCst) {
            peer.close(STOPPING);
        }
        Ok(peer)
    }

    /// A free permit, or that of a peer which must give way to `key`.
    fn make_room(&self, key: &str) -> Result<Permit, Failure> {
        // Held throughout, so that no other request takes the permit that this one frees.
        let entries = self.entries.lock();
        if self.stopping.load(SeqCst) {
            return Err(Failure::unsent(STOPPING));
        }
        if let Some(permit) = self.shares.try_acquire(key) {
            return Ok(permit);
        }
        let (mut peers, mut candidates) = (Vec::new(), Vec::new());
        for (slot, Entry { peer, key, .. }) in entries.iter().filter(|(_, entry)| entry.peer.end().is_none()) {
            let ((activity, used), has_session) = (peer.activity(), matches!(slot, Slot::Session(_)));
            peers.push(peer);
            candidates.push(Candidate { key, activity, unused_for: used.elapsed(), has_session });
        }
        if let Some(index) = self.shares.choose(key, &candidates) {
            peers[index].close("it gave way to a newer session, since all of the upstream's `sessions` were in use");
        }
        let full = || Failure::unsent(format!("all {} of its `sessions` are in use", self.shares.limit()));
        self.shares.try_acquire(key).ok_or_else(full)
    }

    fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.entries.lock().drain().for_each(|(_, entry)| entry.peer.close(STOPPING));
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.stop();
    }
}
