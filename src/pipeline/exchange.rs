//! The channel between the work on one client message and the transport that carries its replies.
//!
//! The work is straight-line code that always runs to its end, so an outcome is recorded however the client leaves.
//! The transport polls it in place until it first has something to say. Most calls are over by then; the rest move
//! to a task of their own, where a slow reader can't stall them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::refusal::Reply;
use crate::limit::Permit;
use crate::message::{Event, Message};

/// A reader is at most this many parts, and about this many bytes, behind the upstream.
const MAX_PARTS: usize = 4;
const MAX_BYTES: u64 = 64 << 10;

/// An exchange is one `Whole`, or an `Open` and then any number of `Event`s.
pub enum Part {
    Whole {
        status: StatusCode,
        headers: HeaderMap,
        message: Option<Message>,
    },
    Open {
        headers: HeaderMap,
    },
    /// With the id that the client must see in place of the event's own.
    Event {
        event: Event,
        id: Option<String>,
    },
}

/// The transport's end. Dropping it tells the work that the client has gone.
pub struct Exchange {
    shared: Arc<Mutex<Shared>>,
    work: Option<BoxFuture<'static, ()>>,
    tasks: TaskTracker,
    /// Counts the request as in flight until the transport has written the response and asks for more.
    permit: Option<Permit>,
    edit: Option<Box<dyn FnMut(Part) -> Part + Send>>,
}

/// The work's end. Dropping it ends the replies.
pub struct Outbox(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    parts: VecDeque<(Part, Option<Permit>)>,
    opened: bool,
    closed: bool,
    gone: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Exchange {
    pub fn start(tasks: &TaskTracker, work: impl FnOnce(Outbox) -> BoxFuture<'static, ()>) -> Self {
        let shared = Arc::new(Mutex::new(Shared::default()));
        Self { work: Some(work(Outbox(shared.clone()))), shared, tasks: tasks.clone(), permit: None, edit: None }
    }

    /// Puts back the part that was taken last, and from then on passes every part through `edit`.
    pub fn edited(mut self, taken: Option<Part>, edit: impl FnMut(Part) -> Part + Send + 'static) -> Self {
        if let Some(part) = taken {
            self.shared.lock().parts.push_front((part, self.permit.take()));
        }
        self.edit = Some(Box::new(edit));
        self
    }

    /// Cancel-safe. The first call must be polled until it returns, or the exchange dropped.
    pub async fn next(&mut self) -> Option<Part> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Part>> {
        self.permit = None;
        if self.work.as_mut().is_some_and(|work| work.as_mut().poll(cx).is_ready()) {
            self.work = None;
        }
        let mut shared = self.shared.lock();
        let Some((part, permit)) = shared.parts.pop_front() else {
            if shared.closed {
                return Poll::Ready(None);
            }
            if self.work.is_none() {
                shared.reader = Some(cx.waker().clone());
            }
            return Poll::Pending;
        };
        let writer = shared.writer.take();
        drop(shared);
        self.permit = permit;
        self.let_run(writer);
        Poll::Ready(Some(match &mut self.edit {
            Some(edit) => edit(part),
            None => part,
        }))
    }

    fn let_run(&mut self, writer: Option<Waker>) {
        match (self.work.take(), writer) {
            (Some(work), _) if let Ok(runtime) = tokio::runtime::Handle::try_current() => {
                self.tasks.spawn_on(work, &runtime);
            }
            (None, Some(writer)) => writer.wake(),
            _ => {}
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut shared = self.shared.lock();
        shared.gone = true;
        shared.parts.clear();
        let writer = shared.writer.take();
        drop(shared);
        self.let_run(writer);
    }
}

impl Outbox {
    /// Whether nothing more can reach the client: it has left, or has had its answer.
    pub fn is_over(&self) -> bool {
        let shared = self.0.lock();
        shared.gone || shared.closed
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().opened
    }

    /// Resolves when the client has left.
    pub async fn gone(&self) {
        self.until(|shared| shared.gone).await;
    }

    /// Resolves when the client has taken enough for another event to be read from the upstream.
    pub async fn room(&self) {
        let size = |(part, _): &(Part, _)| match part {
            Part::Event { event, .. } => event.message.as_ref().map_or(0, Message::len),
            _ => 0,
        };
        self.until(|shared| shared.parts.len() < MAX_PARTS && shared.parts.iter().map(size).sum::<u64>() < MAX_BYTES)
            .await;
    }

    /// Starts the stream, unless it has been started.
    pub fn open(&self, headers: HeaderMap) {
        if !std::mem::replace(&mut self.0.lock().opened, true) {
            self.push(Part::Open { headers }, None);
        }
    }

    pub fn event(&self, event: Event, id: Option<String>, permit: Option<Permit>) {
        self.push(Part::Event { event, id }, permit);
    }

    /// Sends a message of Tidegate's own on the stream.
    pub fn message(&self, message: Message) {
        self.event(Event::of(message), None, None);
    }

    pub fn refuse(&self, Reply { status, headers, message }: Reply) {
        self.finish(status, headers, Some(Message::from_text(message)), None);
    }

    /// Ends the exchange with this reply, or with its message alone if a stream has started.
    pub fn finish(&self, status: StatusCode, headers: HeaderMap, message: Option<Message>, permit: Option<Permit>) {
        match (self.is_open(), message) {
            (false, message) => self.push(Part::Whole { status, headers, message }, permit),
            // An error without an id would mean nothing on a stream.
            (true, Some(message)) if message.head().id.is_some() => self.event(Event::of(message), None, permit),
            (true, _) => {}
        }
        self.change(|shared| shared.closed = true);
    }

    fn push(&self, part: Part, permit: Option<Permit>) {
        self.change(|shared| {
            if !shared.gone && !shared.closed {
                shared.parts.push_back((part, permit));
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Shared)) {
        let mut shared = self.0.lock();
        change(&mut shared);
        let reader = shared.reader.take();
        drop(shared);
        reader.into_iter().for_each(Waker::wake);
    }

    async fn until(&self, holds: impl Fn(&Shared) -> bool) {
        poll_fn(|cx| {
            let mut shared = self.0.lock();
            if holds(&shared) {
                return Poll::Ready(());
            }
            shared.writer = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.change(|shared| shared.closed = true);
    }
}
