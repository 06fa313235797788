//! How a call ended: what to record, whether it ran, and the last thing that its client gets.

use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::call::Call;
use super::refusal::{Addressee, Refusal, Reply};
use crate::mcp::{self, Method, Outcome};
use crate::message::{Event, Kind, Message};

pub struct Ending {
    pub outcome: Outcome,
    pub effect: Effect,
    pub last: Last,
    /// The first line of what went wrong.
    pub error: Option<String>,
    pub upstream_time: Option<Duration>,
    /// Before any cut.
    pub result_bytes: u64,
    /// Set if the result was cut; empty if the rest was not kept.
    pub result_id: Option<String>,
}

/// How an endpoint ends a request that it answers itself.
#[derive(Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub message: Option<Message>,
}

/// What is known of the call's effect, which decides what becomes of its reservations.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    NotRun,
    MayHaveRun,
    /// It ran, and the last message is its response. A caller who has `cancelled` it does not read that.
    Answered {
        cancelled: bool,
    },
}

/// The end of the exchange with the client.
pub enum Last {
    Reply {
        status: StatusCode,
        headers: HeaderMap,
        message: Option<Message>,
    },
    /// A stream's response, with its signed id.
    Event {
        event: Event,
        id: Option<String>,
    },
    /// A cancelled request gets no response, and an empty stream is how HTTP says so.
    EmptyStream,
}

impl Ending {
    pub fn new(outcome: Outcome, effect: Effect, last: Last) -> Self {
        Self { outcome, effect, last, error: None, upstream_time: None, result_bytes: 0, result_id: None }
    }

    /// A response of Tidegate's own.
    pub fn answered_here(response: Message) -> Self {
        let outcome = match response.head() {
            head if head.kind == Kind::Error => Outcome::ProtocolError,
            head if head.is_error => Outcome::ToolError,
            _ => Outcome::Ok,
        };
        let result_bytes = response.len();
        Self { result_bytes, ..Self::new(outcome, Effect::NotRun, Last::own(StatusCode::OK, Some(response))) }
    }

    pub fn of_answer(Answer { status, headers, message }: Answer) -> Self {
        let mut ending = message.map_or_else(Self::accepted, Self::answered_here);
        if let Last::Reply { status: own_status, headers: own_headers, .. } = &mut ending.last {
            (*own_status, *own_headers) = (status, headers);
        }
        ending
    }

    /// For a message that needs no response, and goes no further.
    pub fn accepted() -> Self {
        Self::new(Outcome::Ok, Effect::NotRun, Last::own(StatusCode::ACCEPTED, None))
    }

    pub fn refused(call: &Call, refusal: &Refusal) -> Self {
        let may_have_run = matches!(refusal, Refusal::Upstream(failure) if failure.may_have_run);
        let effect = if may_have_run { Effect::MayHaveRun } else { Effect::NotRun };
        let error = Some(refusal.cause(name(call)));
        Self { error, ..Self::new(refusal.outcome(), effect, reply(call, refusal).into()) }
    }
}

impl Last {
    pub fn own(status: StatusCode, message: Option<Message>) -> Self {
        Self::Reply { status, headers: HeaderMap::new(), message }
    }

    pub fn with(mut self, response: Message) -> Self {
        match &mut self {
            Self::Reply { message, .. } | Self::Event { event: Event { message, .. }, .. } => *message = Some(response),
            Self::EmptyStream => {}
        }
        self
    }

    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Reply { message, .. } => message.as_ref(),
            Self::Event { event, .. } => event.message.as_ref(),
            Self::EmptyStream => None,
        }
    }
}

impl From<Reply> for Last {
    fn from(Reply { status, headers, message }: Reply) -> Self {
        Self::Reply { status, headers, message: Some(Message::from_text(message)) }
    }
}

/// The reply that tells the caller of a refusal.
pub fn reply(call: &Call, refusal: &Refusal) -> Reply {
    let wants_result = call.method() == Method::ToolsCall && !call.message().is_some_and(mcp::Message::wants_task);
    let to = Addressee {
        id: call.request_id(),
        tool_result: wants_result.then_some(call.era()),
        is_probe: call.method() == Method::Discover,
        limited_as: call.config.file.limited_as,
    };
    let name = call.via.called_as.as_deref().unwrap_or(name(call));
    // On a search endpoint the tool is in no list, and the model can reach it only through another.
    let text = match (call.via.wrapper, refusal) {
        (None, _) => refusal.text(name),
        (Some(_), Refusal::UnknownTool { .. }) => {
            refusal.text(name) + " Here, tidegate_find_tools stands in for tools/list."
        }
        (Some(wrapper), _) => refusal.text(&format!("{name} (through {})", wrapper.name())),
    };
    // An upstream's failure may quote its credential.
    let text =
        if matches!(refusal, Refusal::Upstream(_)) { call.config.masker.text(&text) } else { text.as_str().into() };
    refusal.reply(&to, &text)
}

fn name(call: &Call) -> &str {
    call.subject().filter(|_| !call.method().names_a_task()).unwrap_or(call.method_name())
}
