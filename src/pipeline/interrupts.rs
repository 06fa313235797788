//! What can end the wait for an upstream, and which of those a request heeds.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::call::Call;
use super::ending;
use super::exchange::Outbox;
use super::open_requests::OpenRequest;
use super::refusal::Refusal;
use crate::mcp::Era;

/// How long after a cancellation a response is still awaited. Many servers send none.
const AFTER_CANCEL: Duration = Duration::from_secs(1);
/// The same for an approved call, whose result is kept for a retry.
const AFTER_CANCEL_IF_APPROVED: Duration = Duration::from_secs(30);

/// The steps of a shutdown. Cheap to clone.
#[derive(Clone, Default)]
pub struct Shutdown {
    begun: Arc<AtomicBool>,
    /// Ends holds and standing streams.
    pub draining: CancellationToken,
    /// Ends the calls that outlast a drain, so that their callers are told and their ends recorded.
    pub abandoning: CancellationToken,
    /// The calls that have moved to tasks of their own.
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// From now on the gateway is not ready, though it still takes calls.
    pub fn begin(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }
}

/// What becomes of a call that was sent if its caller leaves.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDisconnect {
    /// It ends as its era says.
    Default,
    /// It goes on, and its response waits for a retry. It can still be cancelled.
    Continue,
    /// It goes on even if it is cancelled.
    IgnoreCaller,
}

pub enum Interrupt {
    Left,
    Cancelled,
    Revoked,
    Silent(Duration),
    Shutdown,
}

pub struct Interrupts<'a> {
    call: &'a Call,
    client: &'a Outbox,
    shutdown: &'a Shutdown,
    on_disconnect: OnDisconnect,
    /// A legacy request goes on when its client disconnects, so that its outcome is known.
    ends_with_client: bool,
    cancelled: bool,
    give_up: Option<Instant>,
    /// When the client is told that the call is still running.
    detach: Option<Instant>,
}

impl<'a> Interrupts<'a> {
    pub fn new(
        call: &'a Call,
        client: &'a Outbox,
        shutdown: &'a Shutdown,
        on_disconnect: OnDisconnect,
        detach_after: Option<Duration>,
    ) -> Self {
        let is_modern_request = call.era() == Era::Modern && call.request_id().is_some();
        let ends_with_client = call.method().is_standing()
            || call.via.findings.is_some()
            || is_modern_request && on_disconnect == OnDisconnect::Default;
        let detach = detach_after.map(|after| Instant::from_std(call.started) + after);
        let interrupts =
            Self { call, client, shutdown, on_disconnect, ends_with_client, cancelled: false, give_up: None, detach };
        interrupts.cancellation().inspect(|cancellation| cancellation.pass_upstream());
        interrupts
    }

    /// The client can resume the stream, which some servers allow only once this connection is closed.
    pub fn allow_resuming(&mut self) {
        self.ends_with_client |= self.on_disconnect == OnDisconnect::Default;
    }

    /// The upstream may act on a cancellation before this request has been woken by it.
    pub fn was_cancelled(&self) -> bool {
        self.cancelled || self.cancellation().is_some_and(OpenRequest::is_cancelled)
    }

    /// `work` comes pinned, since pinning it here would keep a second copy in every open stream.
    pub async fn until<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> Result<T, Interrupt> {
        let (call, standing) = (self.call, self.call.method().is_standing());
        let silent = (!standing).then(|| Instant::now() + call.upstream().timeout);
        let shutdown = if standing { &self.shutdown.draining } else { &self.shutdown.abandoning };
        let revoked = &call.identity().revoked;
        loop {
            let alarm = [silent, self.give_up, self.detach].into_iter().flatten().min();
            tokio::select! {
                biased;
                // A stream that never pauses must not outlive its key or its reader.
                () = revoked.cancelled(), if standing => return Err(Interrupt::Revoked),
                () = self.client.gone(), if self.ends_with_client => return Err(Interrupt::Left),
                done = &mut work => return Ok(done),
                () = revoked.cancelled(), if !standing && !call.caller().has_token() => return Err(Interrupt::Revoked),
                () = shutdown.cancelled() => return Err(Interrupt::Shutdown),
                () = maybe(self.cancellation().map(OpenRequest::cancelled)) => self.cancel(),
                () = maybe(alarm.map(sleep_until)) => match self.detach.take_if(|at| Some(*at) == alarm) {
                    Some(_) => self.client.refuse(ending::reply(call, &Refusal::StillRunning { call: call.id.to_string() })),
                    None if alarm == self.give_up => return Err(Interrupt::Cancelled),
                    None => return Err(Interrupt::Silent(call.upstream().timeout)),
                },
            }
        }
    }

    /// The cancellation that is still to be heeded.
    fn cancellation(&self) -> Option<&'a OpenRequest> {
        self.call.open.as_ref().filter(|_| !self.cancelled && self.on_disconnect != OnDisconnect::IgnoreCaller)
    }

    fn cancel(&mut self) {
        self.cancelled = true;
        self.allow_resuming();
        let grace = if self.on_disconnect == OnDisconnect::Default { AFTER_CANCEL } else { AFTER_CANCEL_IF_APPROVED };
        // Without a session, another client of the same key may have meant its own request of this id.
        let is_meant = self.call.session().is_some() || self.call.is_bridged();
        self.give_up = is_meant.then(|| Instant::now() + grace);
    }
}

/// Never resolves if there is nothing to wait for.
pub async fn maybe<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
