//! A legacy client's standing stream, served by `subscriptions/listen`.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::StatusCode;

use super::session::Session;
use super::settings::Settings;
use crate::mcp::{Method, code, meta};
use crate::message::{Event, Kind, Message};
use crate::upstream::era::envelope::{ACKNOWLEDGED, object, own_modern_request};
use crate::upstream::era::sender::Sender;
use crate::upstream::era::streams::{Outlet, generate, is_answer, next_event};
use crate::upstream::failure::Failure;
use crate::upstream::response::{Events, Response};
use crate::wire::json;

/// The stream ends with the server's, and the client then asks for it again.
pub async fn stand(sender: Sender, session: Session, settings: Arc<Settings>) -> Result<Response, Failure> {
    let no_stream = || Response::whole(StatusCode::METHOD_NOT_ALLOWED, None);
    if session.offers.lists().next().is_none() && !session.offers.subscriptions() {
        return Ok(no_stream());
    }
    let mut subscribed = settings.subscribed.subscribe();
    let uris = subscribed.borrow_and_update().clone();
    let Some(mut events) = listen(&sender, &session, &settings, uris).await? else { return Ok(no_stream()) };
    Ok(generate(|outlet| async move {
        loop {
            tokio::select! {
                () = relay(&mut events, &outlet) => return Ok(()),
                () = settings.ended.cancelled() => return Ok(()),
                _ = subscribed.changed() => {}
            }
            // A subscription can't be changed. The old one is read until the new one stands, so nothing is missed.
            let uris = subscribed.borrow_and_update().clone();
            let renewed = tokio::select! {
                () = relay(&mut events, &outlet) => None,
                renewed = listen(&sender, &session, &settings, uris) => renewed?,
            };
            let Some(renewed) = renewed else { return Ok(()) };
            events = renewed;
        }
    }))
}

/// Opens a subscription, and reads up to its acknowledgement. `None` if the server has no subscriptions.
async fn listen(
    sender: &Sender,
    session: &Session,
    settings: &Settings,
    uris: BTreeSet<String>,
) -> Result<Option<Events>, Failure> {
    let listed = serde_json::json!(uris).to_string();
    let mut filter: Vec<_> = session.offers.lists().map(|member| (member, "true")).collect();
    filter.extend((!uris.is_empty()).then_some(("resourceSubscriptions", listed.as_str())));
    let events = if filter.is_empty() {
        Events::Stream(stream::pending().boxed())
    } else {
        let filter = object(filter);
        let request =
            own_modern_request(Method::Listen, &session.capabilities, &session.client, &[("notifications", &filter)]);
        let mut response = sender.modern(request).await?;
        loop {
            let Some(event) = next_event(&mut response.events).await? else {
                return Err(sender.failure(&response, None));
            };
            match event.message {
                Some(said) if said.head().method.as_deref() == Some(ACKNOWLEDGED) => break response.events,
                Some(said) if said.head().code == Some(code::NO_SUCH_METHOD) => return Ok(None),
                Some(said) if is_answer(&said) || !response.streams => {
                    return Err(sender.failure(&response, Some(&said)));
                }
                _ => {}
            }
        }
    };
    settings.taken_up.send_replace(uris);
    Ok(Some(events))
}

/// Passes on a subscription's notifications until it ends. Cancel-safe.
async fn relay(events: &mut Events, outlet: &Outlet) {
    while let Some(room) = outlet.room().await
        && let Some(Ok(event)) = events.next().await
    {
        let Some(message) = event.message else { continue };
        let head = message.head();
        if is_answer(&message) || head.method.as_deref() == Some(Method::Cancelled.as_str()) {
            return;
        }
        if head.kind == Kind::Notification {
            let bare = message.text().and_then(|text| json::remove(text, &["params", "_meta", meta::SUBSCRIPTION]));
            room.send(Event::of(bare.map_or(message, Message::from_text)));
        }
    }
}
