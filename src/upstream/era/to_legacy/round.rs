//! One of a modern client's requests: what it hears of a legacy call, up to the response or the next question.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use super::call::{Call, Heard};
use super::parked::Parked;
use super::results;
use super::session::Miss;
use crate::mcp::{self, Method, meta, reply};
use crate::message::{Event, Message, Spool};
use crate::upstream::era::envelope::{Envelope, LOG_LEVEL, LOG_LEVELS};
use crate::upstream::era::sender::Sender;
use crate::upstream::era::streams::generate;
use crate::upstream::failure::Failure;
use crate::upstream::response::{Response, modern_status};
use crate::wire::json;

/// A call that is quiet for this long gets a stream. Until then its response can still have the status of its code.
const QUIET: Duration = Duration::from_secs(2);
const PROGRESS_TOKEN: [&str; 2] = ["params", meta::PROGRESS];

pub struct Round {
    sender: Sender,
    /// The client's progress token, as JSON text.
    token: Option<String>,
    /// The index in [`LOG_LEVELS`] of the least level that the client wants.
    level: Option<usize>,
    parked: Arc<Parked>,
    spool: Spool,
}

/// What the client is sent next.
enum Next {
    Aside(Event),
    Question(Message),
    Response(Message),
}

impl Round {
    pub fn new(sender: &Sender, request: &Envelope<'_>, parked: &Arc<Parked>, spool: &Spool) -> Self {
        let (token, level) = (request.meta.get(meta::PROGRESS).map(str::to_owned), rank(request.meta.get(LOG_LEVEL)));
        Self { sender: sender.clone(), token, level, parked: parked.clone(), spool: spool.clone() }
    }

    pub async fn answer(self, mut call: Call) -> Result<Response, Miss> {
        let mut first = self.hear(&mut call).await?;
        if first.is_none() {
            first = timeout(QUIET, self.next(&mut call)).await.ok().transpose()?;
        }
        let aside = match first {
            Some(Next::Question(question)) => return Ok(whole(Box::pin(self.ask(call, question)).await?)),
            Some(Next::Response(response)) => return Ok(whole(self.conclude(&call, response)?)),
            Some(Next::Aside(event)) => Some(event),
            None => None,
        };
        Ok(generate(|outlet| async move {
            let mut next = aside.map(Next::Aside);
            let last = loop {
                match next {
                    Some(Next::Question(question)) => break Box::pin(self.ask(call, question)).await?,
                    Some(Next::Response(response)) => break self.conclude(&call, response)?,
                    Some(Next::Aside(event)) => outlet.event(event).await,
                    None => {}
                }
                next = Some(self.next(&mut call).await.map_err(|miss| match miss {
                    Miss::Failed(failure) => failure,
                    _ => Failure::in_doubt("it has forgotten the call's session"),
                })?);
            };
            outlet.message(last).await;
            Ok(())
        }))
    }

    /// Cancel-safe.
    async fn next(&self, call: &mut Call) -> Result<Next, Miss> {
        loop {
            if let Some(next) = self.hear(call).await? {
                return Ok(next);
            }
        }
    }

    /// `None` if what the server said is not for this client.
    async fn hear(&self, call: &mut Call) -> Result<Option<Next>, Miss> {
        Ok(match call.next(self.can_ask()).await? {
            Heard::Opened => None,
            Heard::Aside(Event { message: Some(notification), .. }) => {
                self.notification(call, notification).map(|message| Next::Aside(Event::of(message)))
            }
            Heard::Aside(event) => Some(event).filter(|event| event.frame.id().is_none()).map(Next::Aside),
            Heard::Question(question) => Some(Next::Question(question)),
            Heard::Response(response) => Some(Next::Response(response)),
        })
    }

    fn notification(&self, call: &Call, message: Message) -> Option<Message> {
        let at = |path: &[&str]| json::at(message.text()?, path);
        match message.head().method.as_deref()? {
            "notifications/progress" => {
                at(&PROGRESS_TOKEN).filter(|token| *token == call.id)?;
                json::set(message.text()?, &PROGRESS_TOKEN, self.token.as_deref()?).map(Message::from_text)
            }
            // The level of one that is too large to be in memory is not looked up.
            "notifications/message" => {
                let is_wanted = rank(at(&["params", "level"])).unwrap_or(usize::MAX) >= self.level?;
                is_wanted.then_some(message)
            }
            "notifications/cancelled" | "notifications/elicitation/complete" | "notifications/tasks/status" => None,
            _ => Some(message),
        }
    }

    /// Parks the call, and gives the `input_required` that brings the client back to it.
    async fn ask(&self, call: Call, question: Message) -> Result<Message, Failure> {
        let asked = self.parked.park(&self.sender, call, question).await?;
        Ok(Message::from_text(reply::result(self.id(), &asked)))
    }

    fn conclude(&self, call: &Call, response: Message) -> Result<Message, Failure> {
        // A request that the server has worked on must not be sent again.
        let can_retry = self.can_ask() && !call.has_spoken;
        let modern = match response.head().code {
            Some(_) => results::modern_error(response, can_retry, call.session.client_takes_links()),
            None => results::modern_result(response, self.sender.cleared().method(), &self.spool)?,
        };
        Ok(modern.with_id(self.id()))
    }

    /// Only these requests may be answered with `input_required`.
    fn can_ask(&self) -> bool {
        matches!(self.sender.cleared().method(), Method::ToolsCall | Method::PromptsGet | Method::ResourcesRead)
    }

    fn id(&self) -> &str {
        self.sender.cleared().message().and_then(mcp::Message::id).unwrap_or_default()
    }
}

fn whole(response: Message) -> Response {
    Response::whole(response.head().code.map_or(StatusCode::OK, modern_status), Some(response))
}

fn rank(level: Option<&str>) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| Some(*known) == level)
}
