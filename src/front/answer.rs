//! What happens to an upstream's message before the client sees it.

use std::time::{Duration, Instant};

use super::exchange::Outbox;
use super::listing::{self, MAX_LIST};
use crate::gate::{Call, Ending, Failure, Gate, Refusal};
use crate::mcp::{Method, Outcome, code, reply};
use crate::results::{Kind, Message, Shaped, Shaping};
use crate::shape::lists;
use crate::upstream::Link;
use crate::wire::json;

/// How the response came.
pub(super) struct Arrival<'a> {
    /// Since the request was sent.
    pub time: Duration,
    /// Where it is going, if anyone is still there to read it.
    pub out: &'a Outbox,
    pub cancelled: bool,
}

/// Shapes the response to a call and records the call's end. All that the caller's next request may depend on is
/// stored before the caller can see it.
pub(super) async fn respond(
    gate: &Gate,
    link: &Link,
    call: &mut Call,
    mut message: Message,
    arrival: Arrival<'_>,
) -> Result<Message, Refusal> {
    let (result_bytes, failed) = (message.len(), message.head().is_error);
    gate.capture_response(call, &message).await;
    let is_list = call.answers().is_list();
    if is_list {
        message = Box::pin(filter_list(gate, link, call, message, arrival.time)).await?;
    }
    let Shaped { mut message, cut, .. } = shape(gate, call, message).await;
    if call.bounds.read_more && (is_list || matches!(call.answers(), Method::Initialize | Method::Discover)) {
        message = Box::pin(offer_reading(call, message)).await?;
    }
    if arrival.cancelled && message.head().kind == Kind::Error {
        // Some servers acknowledge a cancellation with an error, which says nothing of how far the call got.
        Box::pin(gate.settle_unanswered(call, true)).await;
    }
    // Asked this late because a client can leave while a large result is being stored.
    let delivered = !arrival.cancelled && !arrival.out.is_over();
    let message = gate.settle(call, message, failed, delivered).await?;

    let head = message.head();
    let (outcome, error) = match head.kind {
        Kind::Error if arrival.cancelled => (Outcome::Cancelled, None),
        Kind::Error => (Outcome::ProtocolError, message.text().and_then(|text| json::at(text, &["error", "message"]))),
        _ if failed => (Outcome::ToolError, message.text().and_then(first_text)),
        _ => (Outcome::Ok, None),
    };
    let error = error.and_then(json::string);
    let result_id = cut.as_ref().map(|cut| cut.result_id.as_deref().unwrap_or_default());
    gate.end(
        call,
        &Ending { outcome, upstream_time: Some(arrival.time), result_bytes, result_id, error: error.as_deref() },
    );
    Ok(message)
}

/// Shapes any other message: a notification, a server's request, a transport's error page.
pub(super) async fn aside(gate: &Gate, call: &Call, message: Message) -> Message {
    if message.head().method.as_deref() == Some("notifications/tools/list_changed") {
        gate.forget_tools(call);
    }
    shape(gate, call, message).await.message
}

async fn shape(gate: &Gate, call: &Call, message: Message) -> Shaped {
    let version = call.version();
    let shaping = Shaping {
        key: &call.caller().key,
        tool: call.tool(),
        class: call.class,
        method: call.answers(),
        bounds: call.bounds,
        output_schema: call.definition().and_then(|tool| tool.output_schema()),
        version: &version,
        masker: &call.config.masker,
    };
    gate.results.shape(message, &shaping).await
}

/// Takes out of a list what this caller may not see.
async fn filter_list(
    gate: &Gate,
    link: &Link,
    call: &mut Call,
    message: Message,
    time: Duration,
) -> Result<Message, Refusal> {
    if message.head().kind != Kind::Result {
        return Ok(message);
    }
    let text = load(&message).await?;
    if call.answers() == Method::ToolsList {
        let asked = Instant::now().checked_sub(time).unwrap_or(call.started);
        listing::overhear(gate, link, call, &text, asked).await?;
    }
    Ok(gate.filter_list(call, &text).await?.map_or(message, Message::from_text))
}

/// Adds the tool and the capability by which the rest of a cut result is read.
async fn offer_reading(call: &Call, message: Message) -> Result<Message, Refusal> {
    let head = message.head();
    let empty = |member: &str| {
        let list = serde_json::json!({ member: [], "ttlMs": 0, "cacheScope": "private" });
        Some(reply::complete(head.id.as_deref()?, call.era(), list)).filter(|_| head.code == Some(code::NO_SUCH_METHOD))
    };
    let edited = match (call.answers(), head.kind) {
        (Method::ToolsList, Kind::Result) => lists::add_read_tool(&load(&message).await?),
        (Method::Initialize | Method::Discover, Kind::Result) => lists::declare_resources(&load(&message).await?),
        // The client asks because of the capability that was declared on the upstream's behalf.
        (Method::ResourcesList, Kind::Error) => empty("resources"),
        (Method::ResourceTemplatesList, Kind::Error) => empty("resourceTemplates"),
        _ => None,
    };
    Ok(edited.map_or(message, Message::from_text))
}

async fn load(message: &Message) -> Result<String, Failure> {
    message.load(MAX_LIST).await.map_err(|error| Failure::misconfigured(format!("its list can't be checked: {error}")))
}

fn first_text(response: &str) -> Option<&str> {
    json::items(json::at(response, &["result", "content"])?)?.into_iter().find_map(|block| json::at(block, &["text"]))
}
