//! The journal's own thread, for all that is too slow for a worker: opening, syncing, rotating and recovering.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::queue::{Shared, Unwritable, Writer};
use super::stream::{self, JOURNAL, Stream};
use super::{encode, segment};

/// How long a record that nobody waits for stays in memory, and how long it stays unsynced.
const WRITE_EVERY: Duration = Duration::from_millis(40);
const SYNC_EVERY: Duration = Duration::from_millis(500);
/// How often an unwritable log is tried again.
const RETRY_EVERY: Duration = Duration::from_millis(200);
/// How often retention is applied when no segment fills.
const EXPIRE_EVERY: Duration = Duration::from_secs(3600);
/// The event that counts the refusals which were not recorded one by one.
pub const REFUSALS_COUNTED: &str = "refusals_counted";

pub fn spawn(shared: Arc<Shared>) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("journal".into()).spawn(|| Keeper { shared, chores: None, chores_due: None }.run())
}

struct Keeper {
    shared: Arc<Shared>,
    /// Compression takes too long to share a thread with syncs that calls wait for.
    chores: Option<JoinHandle<()>>,
    chores_due: Option<Instant>,
}

impl Keeper {
    fn run(mut self) {
        loop {
            let (sync, closed) = self.wait();
            let summaries = self.shared.flood.lock().summaries(Instant::now(), closed);
            for details in summaries {
                self.shared.enqueue(&encode::event(JOURNAL, REFUSALS_COUNTED, &details));
            }
            if let Err(error) = self.round(sync) {
                self.shared.fail(&error);
            }
            self.shared.progress.notify_waiters();
            if closed {
                return self.finish();
            }
            self.start_chores();
        }
    }

    /// Sleeps until there is work. Says whether to sync, and whether the journal is closed.
    fn wait(&self) -> (bool, bool) {
        let shared = &self.shared;
        let mut queue = shared.queue.lock();
        while queue.unsynced_since.is_none() && !queue.urgent && !queue.closed {
            match self.chores_due {
                Some(due) if shared.work.wait_until(&mut queue, due.max(Instant::now() + WRITE_EVERY)).timed_out() => {
                    return (true, queue.closed);
                }
                Some(_) => {}
                None => shared.work.wait(&mut queue),
            }
        }
        let failing = queue.failure.is_some();
        let pause = if failing { RETRY_EVERY } else { WRITE_EVERY };
        shared.work.wait_while_for(&mut queue, |queue| !queue.closed && (failing || !queue.urgent), pause);
        let stale = queue.unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_EVERY);
        (std::mem::take(&mut queue.urgent) || stale || failing || queue.closed, queue.closed)
    }

    fn round(&mut self, sync: bool) -> io::Result<()> {
        let started = Instant::now();
        self.write()?;
        let options = &self.shared.options;
        let due = |stream: &Stream| stream.is_due(options.segment, options.retention);
        let rotate = with_writer(&self.shared, |writer| writer.stream.as_ref().is_some_and(due));
        if sync || rotate {
            self.sync(started)?;
        }
        if rotate {
            self.rotate()?;
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        let shared = &*self.shared;
        if shared.queue.lock().bodies.is_empty() {
            return Ok(());
        }
        let open = with_writer(shared, |writer| {
            shared.write(writer);
            writer.stream.is_some()
        });
        if !open {
            let stream = Stream::open(&shared.root)?;
            with_writer(shared, |writer| {
                writer.stream = Some(stream);
                shared.write(writer);
            });
            self.chores_due = Some(Instant::now());
        }
        Ok(())
    }

    fn sync(&self, started: Instant) -> io::Result<()> {
        let shared = &*self.shared;
        let (files, written) = with_writer(shared, |writer| {
            let mut files = std::mem::take(&mut writer.unsynced);
            files.extend(writer.stream.as_ref().map(|stream| stream.file.clone()));
            (files, shared.written.load(SeqCst))
        });
        if written > shared.synced.load(SeqCst) {
            files.iter().try_for_each(|file| file.sync_data())?;
            shared.synced.store(written, SeqCst);
        }
        let counting = shared.flood.lock().is_counting();
        let mut queue = shared.queue.lock();
        if queue.failed_at < written && queue.failure.take().is_some() {
            tracing::info!("the audit log can be written again");
        }
        if queue.failure.is_none() {
            queue.unsynced_since = (queue.last > written || counting).then_some(started);
        }
        drop(queue);
        // A refusal may have been counted between the two looks.
        if !counting && shared.flood.lock().is_counting() {
            shared.queue.lock().unsynced_since.get_or_insert(started);
        }
        Ok(())
    }

    /// A segment that can't be started is no reason to refuse calls while the old one takes records.
    fn rotate(&mut self) -> io::Result<()> {
        let rotated = with_writer(&self.shared, |writer| {
            let stream = writer.stream.as_mut().filter(|stream| stream.is_in_place())?;
            Some((stream.rotate().ok()?, stream.file.clone(), stream.folder.clone()))
        });
        let Some((old, new, folder)) = rotated else { return Ok(()) };
        self.chores_due = Some(Instant::now());
        old.sync_data()?;
        new.sync_data()?;
        segment::sync_folder(&folder)
    }

    fn start_chores(&mut self) {
        let busy = self.chores.as_ref().is_some_and(|chores| !chores.is_finished());
        if busy || self.chores_due.is_none_or(|due| due > Instant::now()) {
            return;
        }
        self.chores_due = self.shared.options.retention.map(|_| Instant::now() + EXPIRE_EVERY);
        let shared = self.shared.clone();
        self.chores = thread::Builder::new().name("journal chores".into()).spawn(move || chores(&shared)).ok();
    }

    fn finish(mut self) {
        for _ in 0..2 {
            self.chores.take().map(JoinHandle::join);
            self.start_chores();
        }
        let shared = &*self.shared;
        let mut queue = shared.queue.lock();
        if !queue.bodies.is_empty() && queue.failure.is_some() {
            tracing::error!("{} audit records could not be written", memchr::memchr_iter(b'\n', &queue.bodies).count());
        }
        queue.failure = Some(Unwritable("the gateway is shutting down".into()));
        drop(queue);
        with_writer(shared, |writer| {
            shared.write(writer);
            writer.stream.take().map(|stream| stream.file.sync_data())
        });
        shared.stdout.iter().chain([&shared.captures]).for_each(|outbox| outbox.drain());
    }
}

fn with_writer<T>(shared: &Shared, work: impl FnOnce(&mut Writer) -> T) -> T {
    let result = work(&mut shared.writer.lock());
    shared.progress.notify_waiters();
    result
}

/// Compresses and expires segments, of this process's stream and of those that no process holds.
fn chores(shared: &Shared) {
    let Some(own) = with_writer(shared, |writer| Some(writer.stream.as_ref()?.folder.clone())) else { return };
    for folder in segment::streams(&shared.root).unwrap_or_default() {
        let done = if folder == own { tend_own(shared, &own) } else { tend_abandoned(shared, &folder) };
        if let Err(error) = done {
            tracing::warn!("old audit segments were not compressed or expired: {error}");
        }
    }
}

fn tend_own(shared: &Shared, folder: &Path) -> io::Result<()> {
    tend(shared, folder, |event| {
        with_writer(shared, |writer| {
            let stream = writer.stream.as_mut().filter(|stream| stream.folder == folder && stream.is_in_place());
            let stream = stream.ok_or_else(|| io::Error::other("the stream is no longer in place"))?;
            stream.append(event)?;
            Ok(stream.file.clone())
        })
        .and_then(|file| file.sync_data())
    })
}

fn tend_abandoned(shared: &Shared, folder: &Path) -> io::Result<()> {
    // Holding a stream makes a starting process open another, so it is taken only for a reason.
    if shared.options.retention.is_none() {
        return Ok(());
    }
    let Some(mut stream) = Stream::take(folder)? else { return Ok(()) };
    if stream.is_due(shared.options.segment, shared.options.retention) {
        stream.rotate()?.sync_data()?;
    }
    tend(shared, folder, |event| stream.append(event).map(drop).and_then(|()| stream.file.sync_data()))
}

/// `record` puts an event in the stream for good, so that no segment goes unaccounted for.
fn tend(shared: &Shared, folder: &Path, record: impl FnOnce(&[u8]) -> io::Result<()>) -> io::Result<()> {
    if let Some(retention) = shared.options.retention
        && let Some((segments, event)) = stream::expired(folder, retention)?
    {
        record(&event)?;
        segments.iter().try_for_each(segment::Segment::remove)?;
    }
    stream::seal_finished(folder)
}
