//! The writing side: records queue in one buffer, and whichever waiting call runs first writes them all.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::capture::{self, CaptureKind};
use super::echo::Hidden;
use super::encode::{self, Prepared};
use super::flood::{Flood, Source};
use super::id::Ids;
use super::outbox::Outbox;
use super::stream::{JOURNAL, Stream};
use super::{Call, CallId, Durability, End, keeper, segment, shorten};
use crate::redact::Masker;

/// The most bytes of records that wait in memory. Past it calls are refused and refusals only counted.
/// Ends are always taken: there is one for each call that was let in.
const MAX_BACKLOG: usize = 16 << 20;
/// The most running calls whose masked values are remembered, to mask them in the answer too.
const MAX_HIDDEN: usize = 10_000;
/// The event that records the head of a stream whose file was removed or changed under the writer.
pub(super) const DISTURBED: &str = "file_disturbed";

#[derive(Debug, Clone)]
pub struct Options {
    /// The size in bytes at which a segment is closed and compressed.
    pub segment: u64,
    /// Segments older than this are deleted. With `None`, nothing ever is.
    pub retention: Option<Duration>,
    /// Also print each record on standard output. Not for a process that uses it for anything else.
    pub stdout: bool,
    /// The most bytes that captures take on disk; the oldest make room.
    pub capture_quota: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment: 64 << 20, retention: None, stdout: false, capture_quota: 1 << 30 }
    }
}

/// Why a record did not reach the disk.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the audit log can't be written: {0}")]
pub struct Unwritable(pub Arc<str>);

#[derive(Debug, Clone)]
pub struct Health {
    /// While this is an error, calls are refused.
    pub writable: Result<(), Unwritable>,
    /// The age of the oldest record that is not yet synced.
    pub lag: Duration,
}

/// This process's stream of the audit log. Dropping the last clone closes it.
#[derive(Clone)]
pub struct Journal(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    keeper: Mutex<Option<std::thread::JoinHandle<()>>>,
}

pub(super) struct Shared {
    pub root: PathBuf,
    pub options: Options,
    pub queue: Mutex<Queue>,
    /// Locked before `queue` where both are. Whoever unlocks it then signals `progress`.
    pub writer: Mutex<Writer>,
    /// The tickets that have reached the OS, and the disk.
    pub written: AtomicU64,
    pub synced: AtomicU64,
    pub progress: Notify,
    /// Wakes the keeper; goes with `queue`.
    pub work: Condvar,
    pub flood: Mutex<Flood>,
    pub captures: Outbox,
    pub stdout: Option<Outbox>,
    ids: Ids,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Record bodies, one per line. They are chained only as they are written, so a failure breaks no chain.
    pub bodies: Vec<u8>,
    /// The ticket of the newest record.
    pub last: u64,
    /// Set while the keeper has work, so that it is woken once and not for every record.
    pub unsynced_since: Option<Instant>,
    /// Someone waits for the keeper to open the stream or to sync.
    pub urgent: bool,
    pub closed: bool,
    pub failure: Option<Unwritable>,
    /// What had been written at the last failure. Syncing anything newer shows that the log works again.
    pub failed_at: u64,
    /// Calls whose record is queued but which were refused, and whose refusal is about to arrive.
    stranded: HashSet<CallId>,
    hidden: HashMap<CallId, Hidden>,
}

#[derive(Default)]
pub(super) struct Writer {
    pub stream: Option<Stream>,
    /// Files that were left behind since the last sync.
    pub unsynced: Vec<Arc<std::fs::File>>,
    batch: Vec<u8>,
}

impl Journal {
    /// Touches no file until the first record.
    pub fn open(state: &Path, options: Options) -> io::Result<Self> {
        let print = |lines: &[u8]| io::stdout().lock().write_all(lines);
        let shared = Arc::new(Shared {
            root: segment::root(state),
            captures: capture::outbox(state, options.capture_quota),
            stdout: options.stdout.then(|| Outbox::new("audit stdout", print)),
            options,
            queue: Mutex::default(),
            writer: Mutex::default(),
            written: AtomicU64::new(0),
            synced: AtomicU64::new(0),
            progress: Notify::new(),
            work: Condvar::new(),
            flood: Mutex::default(),
            ids: Ids::new(),
        });
        let keeper = Mutex::new(Some(keeper::spawn(shared.clone())?));
        Ok(Self(Arc::new(Owner { shared, keeper })))
    }

    /// An id that no other call has, in any process.
    pub fn next_id(&self) -> CallId {
        self.0.shared.ids.next()
    }

    /// Records a request that is about to go upstream. On `Err` it must not go: pass it to [`Self::refuse`].
    ///
    /// The record is queued at once and the future borrows only the journal. A call whose future is dropped still
    /// needs its [`Self::end`].
    pub fn begin<'j>(
        &'j self,
        call: &Call<'_>,
        durability: Durability,
        masker: &Masker,
    ) -> impl Future<Output = Result<(), Unwritable>> + Send + use<'j> {
        let (shared, id) = (&*self.0.shared, call.id);
        let prepared = Prepared::new(call, masker, shorten::fit);
        let ticket = {
            let mut queue = shared.queue.lock();
            let ticket = queue.accepting().map(|()| shared.push(&mut queue, |out| prepared.write(None, out)));
            if ticket.is_ok() && !prepared.hidden.is_empty() && queue.hidden.len() < MAX_HIDDEN {
                queue.hidden.insert(id, prepared.hidden);
            }
            ticket
        };
        async move { shared.reach(ticket?, durability).await.inspect_err(|_| _ = shared.queue.lock().stranded.insert(id)) }
    }

    /// Records how a call ended. The record is written within 50 ms; a later end of the same call replaces it.
    pub fn end(&self, end: &End<'_>, masker: &Masker) {
        let (shared, mut error) = (&*self.0.shared, encode::error(end, masker));
        let mut queue = shared.queue.lock();
        if !queue.hidden.is_empty()
            && let Some(hidden) = queue.hidden.remove(&end.id)
        {
            error = error.map(|error| hidden.mask(error));
        }
        shared.push(&mut queue, |out| encode::end(&End { error: error.as_deref(), ..*end }, out));
    }

    /// Records a request that never went upstream, or counts it if its key or address floods the log.
    /// The record is queued at once; the future waits until it has reached the OS, if it can.
    pub fn refuse<'j>(
        &'j self,
        call: &Call<'_>,
        end: &End<'_>,
        masker: &Masker,
    ) -> impl Future<Output = ()> + Send + use<'j> {
        let ticket = self.queue_refusal(call, end, masker);
        async move {
            if let Some(ticket) = ticket {
                let _ = self.0.shared.reach(ticket, Durability::Written).await;
            }
        }
    }

    fn queue_refusal(&self, call: &Call<'_>, end: &End<'_>, masker: &Masker) -> Option<u64> {
        let (shared, source, now) = (&*self.0.shared, Source::of(call), Instant::now());
        let mut queue = shared.queue.lock();
        let (stranded, full) = (queue.stranded.remove(&call.id), queue.bodies.len() > MAX_BACKLOG);
        drop(queue);
        if stranded {
            self.end(end, masker);
            return None;
        }
        if full || !shared.flood.lock().allowance(&source, now).has_room() {
            shared.flood.lock().count(&source, end.outcome, now);
            shared.arm(&mut shared.queue.lock());
            return None;
        }
        let (prepared, mut body) = (Prepared::new(call, masker, shorten::fit_unchecked), Vec::new());
        let error = encode::error(end, masker).map(|error| prepared.hidden.mask(error));
        prepared.write(Some(&End { error: error.as_deref(), ..*end }), &mut body);
        shared.flood.lock().allowance(&source, now).spend(body.len());
        Some(shared.enqueue(&body))
    }

    /// Records a decision, an admin action, a reload or a change of tools, and syncs it. `details` are not masked.
    /// After an `Err` the event still waits in memory for the log to recover, if there is room.
    pub async fn event(&self, actor: &str, action: &str, details: Value) -> Result<(), Unwritable> {
        let (shared, body) = (&*self.0.shared, encode::event(actor, action, &details));
        let ticket = {
            let mut queue = shared.queue.lock();
            queue.has_room()?;
            shared.push(&mut queue, |out| out.extend_from_slice(&body))
        };
        shared.reach(ticket, Durability::Synced).await
    }

    /// Keeps a masked copy of JSON text beside the journal; [`CaptureKind`] says what `text` should be.
    pub fn capture(&self, id: CallId, kind: CaptureKind, upstream: &str, text: &str, masker: &Masker) {
        let shared = &self.0.shared;
        let hidden = shared.queue.lock().hidden.get(&id).cloned().unwrap_or_default();
        let kept = (text.len() as u64 <= capture::largest(shared.options.capture_quota)).then(|| match kind {
            CaptureKind::Request => masker.arguments(text).json,
            CaptureKind::Response => hidden.mask_strings(masker.arguments(text).json),
            // In a schema, a property named like a secret holds a description and not a secret.
            CaptureKind::ToolList => masker.text(text),
        });
        let masked = kept.as_deref().is_some_and(|kept| kept != text);
        shared.captures.send(capture::line(id, kind, upstream, kept.as_deref(), masked));
    }

    pub fn health(&self) -> Health {
        let queue = self.0.shared.queue.lock();
        Health {
            writable: queue.accepting(),
            lag: queue.unsynced_since.map(|since| since.elapsed()).unwrap_or_default(),
        }
    }

    /// Writes and syncs what is queued, and frees the stream for another process. Later calls are refused.
    pub async fn close(&self) {
        let owner = self.0.clone();
        let _ = tokio::task::spawn_blocking(move || owner.close()).await;
    }
}

impl Owner {
    fn close(&self) {
        let mut keeper = self.keeper.lock();
        self.shared.queue.lock().closed = true;
        self.shared.work.notify_one();
        if let Some(keeper) = keeper.take() {
            let _ = keeper.join();
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}

impl Queue {
    fn has_room(&self) -> Result<(), Unwritable> {
        if self.bodies.len() <= MAX_BACKLOG {
            return Ok(());
        }
        Err(self.failure.clone().unwrap_or_else(|| Unwritable("the disk is not keeping up".into())))
    }

    fn accepting(&self) -> Result<(), Unwritable> {
        self.failure.clone().map_or_else(|| self.has_room(), Err)
    }
}

impl Shared {
    fn push(&self, queue: &mut Queue, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
        write(&mut queue.bodies);
        self.arm(queue);
        queue.last += 1;
        queue.last
    }

    pub fn enqueue(&self, body: &[u8]) -> u64 {
        self.push(&mut self.queue.lock(), |out| out.extend_from_slice(body))
    }

    fn arm(&self, queue: &mut Queue) {
        if queue.unsynced_since.is_none() {
            queue.unsynced_since = Some(Instant::now());
            self.work.notify_one();
        }
    }

    pub fn hurry(&self) {
        self.queue.lock().urgent = true;
        self.work.notify_one();
    }

    async fn reach(&self, ticket: u64, durability: Durability) -> Result<(), Unwritable> {
        let reached = match durability {
            Durability::Written => {
                let_others_run().await;
                &self.written
            }
            Durability::Synced => {
                self.hurry();
                &self.synced
            }
        };
        while reached.load(SeqCst) < ticket {
            let progress = self.progress.notified();
            if reached.load(SeqCst) >= ticket {
                break;
            }
            if let Some(failure) = self.queue.lock().failure.clone() {
                return Err(failure);
            }
            if durability == Durability::Synced || !self.write_if_free() {
                progress.await;
            }
        }
        Ok(())
    }

    /// `false` if the caller must wait for progress: another thread is writing, or the keeper must open the stream.
    fn write_if_free(&self) -> bool {
        let Some(mut writer) = self.writer.try_lock() else { return false };
        let tried = writer.stream.is_some();
        if tried {
            self.write(&mut writer);
        }
        drop(writer);
        if tried {
            self.progress.notify_waiters()
        } else {
            self.hurry()
        }
        tried
    }

    /// Writes the queue, if the stream is open and in place. After a failure the records stay queued.
    pub fn write(&self, writer: &mut Writer) {
        let Writer { stream: slot, batch, unsynced } = writer;
        if let Some(stream) = slot.take_if(|stream| !stream.is_in_place()) {
            tracing::error!("the audit log in {} was removed or changed while in use", stream.folder.display());
            self.enqueue(&encode::event(JOURNAL, DISTURBED, &json!({ "head": stream.head.to_string() })));
            unsynced.push(stream.file);
        }
        let Some(stream) = slot else { return };
        let last = {
            let mut queue = self.queue.lock();
            std::mem::swap(&mut queue.bodies, batch);
            queue.last
        };
        if batch.is_empty() {
            return;
        }
        match stream.append(batch) {
            Ok(lines) => {
                self.stdout.iter().for_each(|stdout| stdout.send(lines.to_vec()));
                self.written.store(last, SeqCst);
            }
            Err(error) => {
                let mut queue = self.queue.lock();
                batch.append(&mut queue.bodies);
                std::mem::swap(&mut queue.bodies, batch);
                drop(queue);
                self.fail(&error);
            }
        }
        batch.clear();
        batch.shrink_to(segment::BLOCK as usize);
    }

    /// Refuses calls until the keeper has written and synced the queue.
    pub fn fail(&self, cause: &dyn std::fmt::Display) {
        let failure = Unwritable(cause.to_string().into());
        let mut queue = self.queue.lock();
        queue.failed_at = self.written.load(SeqCst);
        let first = queue.failure.replace(failure.clone()).is_none();
        // Only a record can show that the log works again.
        if queue.bodies.is_empty() {
            let details = json!({ "cause": &*failure.0 });
            self.push(&mut queue, |out| out.extend(encode::event(JOURNAL, "unwritable", &details)));
        }
        drop(queue);
        if first {
            tracing::error!("{failure}; calls are refused until it can");
        }
    }
}

/// Goes to the back of the run queue, so that the calls which are ready join the batch.
/// Unlike `tokio::task::yield_now`, it does not wait for a poll of the sockets.
async fn let_others_run() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
