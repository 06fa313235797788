//! Reading an upstream's replies, and making the streams that stand in for them.

use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
use tokio::sync::mpsc;

use crate::mcp::reply;
use crate::message::{Event, Kind, Message, ReadError};
use crate::upstream::failure::Failure;
use crate::upstream::response::{Events, Response};

/// How long a stream is read after its response, since only its end frees the connection.
const LINGER: Duration = Duration::from_secs(1);

/// The writing end of a stream to the client.
pub struct Outlet(mpsc::Sender<Event>);

impl Outlet {
    pub async fn message(&self, message: Message) {
        self.event(Event::of(message)).await;
    }

    /// Waits until one more event fits, so that reading it can be cancelled without losing it.
    pub async fn room(&self) -> Option<mpsc::Permit<'_, Event>> {
        self.0.reserve().await.ok()
    }

    /// An event with an id loses it, since a translated stream can't be resumed.
    pub async fn event(&self, event: Event) {
        let event = if event.frame.id().is_some() { event.message.map(Event::of) } else { Some(event) };
        if let Some(event) = event {
            let _ = self.0.send(event).await;
        }
    }
}

/// A stream of what `work` writes. The work runs only while the stream is read, and is dropped with it.
pub fn generate<F>(work: impl FnOnce(Outlet) -> F) -> Response
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(2);
    let (mut work, mut failure) = (Some(Box::pin(work(Outlet(sender)))), None);
    let events = stream::poll_fn(move |context| {
        if let Some(Poll::Ready(outcome)) = work.as_mut().map(|work| work.as_mut().poll(context)) {
            (work, failure) = (None, outcome.err());
        }
        receiver.poll_recv(context).map(|event| match event {
            Some(event) => Some(Ok(event)),
            None => failure.take().map(|failure| Err(ReadError::Stopped(failure.cause))),
        })
    });
    Response::streamed(events.boxed())
}

/// Cancel-safe.
pub async fn next_event(events: &mut Events) -> Result<Option<Event>, Failure> {
    Ok(events.next().await.transpose()?)
}

/// The reply with its one message read, so that [`Response::message`] shows it. A stream stays as it is.
pub async fn buffered(mut response: Response) -> Result<Response, Failure> {
    if !response.streams {
        let message = next_event(&mut response.events).await?.and_then(|event| event.message);
        let _ = response.events.next().now_or_never();
        response.events = Events::One(message.filter(|message| !message.is_empty()));
    }
    Ok(response)
}

/// The response in a reply, or else the last thing that it said.
pub async fn answer_of(events: &mut Events) -> Result<Option<Message>, Failure> {
    let mut last = None;
    while !last.as_ref().is_some_and(is_answer)
        && let Some(event) = next_event(events).await?
    {
        last = event.message.or(last);
    }
    drain(std::mem::replace(events, Events::One(None)));
    Ok(last)
}

/// Reads a stream to its end in the background, unless it has ended.
pub fn drain(mut events: Events) {
    if !matches!(events.next().now_or_never(), Some(None)) {
        tokio::spawn(tokio::time::timeout(LINGER, async move { while events.next().await.is_some() {} }));
    }
}

pub fn is_answer(message: &Message) -> bool {
    matches!(message.head().kind, Kind::Result | Kind::Error)
}

/// A response of the adapter's own.
pub fn result(id: &str, result: &str) -> Response {
    Response::whole(StatusCode::OK, Some(Message::from_text(reply::result(id, result))))
}

pub fn error(status: StatusCode, id: Option<&str>, code: i64, text: &str) -> Response {
    Response::whole(status, Some(Message::from_text(reply::error(id, code, text, None))))
}
