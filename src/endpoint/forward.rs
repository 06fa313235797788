//! Hands a routed message to the pipeline, in the client's session with that upstream if it is a legacy client.

use std::sync::Arc;

use http::HeaderValue;

use super::connection::Connection;
use super::ids;
use super::replies::Replies;
use super::route::{Route, invalid};
use super::session::{MAX_SUBSCRIPTIONS, Session};
use super::visit::{Visit, message_of};
use crate::mcp::{self, Method, code, headers};
use crate::pipeline::{Exchange, Inbound, Part, Refusal, Transport, Verb};
use crate::wire::json;

const MAX_SUBSCRIBED_BYTES: usize = 64 << 10;

pub async fn forward(visit: &Visit<'_>, mut inbound: Inbound, route: Route) -> Exchange {
    if let Err(refusal) = apply(visit, &mut inbound, route) {
        return visit.refuse(inbound, refusal);
    }
    let mut replies = Replies::to(visit, &inbound);
    let Some(session) = &visit.session else {
        visit.shared.listings.note_use(&inbound.identity.caller.key, &inbound.upstream);
        return visit.shared.pipeline.exchange(inbound).edited(None, move |part| replies.edit(part));
    };
    if let Some(id) = message_of(&inbound).and_then(mcp::Message::request_id) {
        session.note_request(id, &inbound.upstream);
    }
    let mut may_resend = true;
    loop {
        let connection = match session.connection(&inbound.upstream) {
            Some(connection) => connection,
            None => match Box::pin(connect(visit, session, &inbound)).await {
                Ok(connection) => connection,
                Err(refusal) => return visit.refuse(inbound, refusal),
            },
        };
        if let Err(refusal) = note_subscription(session, &inbound) {
            return visit.refuse(inbound, refusal);
        }
        let copy = (may_resend && connection.handshake.session.is_some()).then(|| copy_of_request(&inbound)).flatten();
        connection.address(&mut inbound.headers);
        inbound.via.session = Some(connection.status.clone());
        let mut exchange = visit.shared.pipeline.exchange(inbound);
        let first = exchange.next().await;
        // Only a request that was refused for its session is known not to have run.
        let is_lost = matches!(&first, Some(Part::Whole { status, message, .. }) if connection.is_lost(*status, message.as_ref()));
        match copy.filter(|_| is_lost) {
            Some(copy) => (inbound, may_resend) = (copy, false),
            None => {
                replies.connection = Some(connection);
                return exchange.edited(first, move |part| replies.edit(part));
            }
        }
    }
}

/// Makes the message the one that the client would have sent to the upstream's own path.
fn apply(visit: &Visit<'_>, inbound: &mut Inbound, route: Route) -> Result<(), Refusal> {
    let Route { upstream, message: edited, subject, wrapper } = route;
    if let Verb::Post(Ok(message)) = &mut inbound.verb {
        if let (Some(old), Some(new)) = (message.subject(), &subject) {
            headers::rename(&mut inbound.headers, old, new)
                .map_err(|cause| Refusal::malformed(code::HEADER_MISMATCH, cause))?;
        }
        if let Some(edited) = edited {
            *message = *edited;
        }
        inbound.via.called_as = subject.and_then(|subject| message.replace_subject(subject));
    } else {
        let last_event = headers::text_of(&inbound.headers, &headers::LAST_EVENT).and_then(ids::untag);
        let own = last_event.and_then(|(_, own)| own.parse::<HeaderValue>().ok());
        inbound.headers.insert(&headers::LAST_EVENT, own.ok_or(Refusal::ForeignSession)?);
    }
    // A query chooses something at one server, and may hold its secret, so it goes only by that server's own path.
    (inbound.upstream, inbound.query) = (upstream, None);
    (inbound.via.endpoint, inbound.via.wrapper) = (Some(visit.endpoint.clone()), wrapper);
    Ok(())
}

async fn connect(visit: &Visit<'_>, session: &Session, inbound: &Inbound) -> Result<Arc<Connection>, Refusal> {
    let _in_flight = visit.count(inbound)?;
    let connection = session.connect(&visit.view(inbound).client, &inbound.upstream).await?;
    let id = message_of(inbound).and_then(mcp::Message::request_id);
    if id.is_some_and(|id| session.is_cancelled(id)) { Err(Refusal::Withdrawn) } else { Ok(connection) }
}

/// Remembers a subscription, so that its updates get the client's URI and a new session gets the subscription.
fn note_subscription(session: &Session, inbound: &Inbound) -> Result<(), Refusal> {
    let Some(message) = message_of(inbound) else { return Ok(()) };
    match (message.method(), message.subject()) {
        (Method::ResourcesSubscribe, Some(own)) => session.subscriptions(&inbound.upstream, |all| {
            let bytes = own.len() + all.keys().map(String::len).sum::<usize>();
            if (all.len() >= MAX_SUBSCRIPTIONS || bytes > MAX_SUBSCRIBED_BYTES) && !all.contains_key(own) {
                return Err(invalid(format!(
                    "a session may subscribe to {MAX_SUBSCRIPTIONS} of a server's resources, with 64 KiB of URIs in all"
                )));
            }
            all.insert(own.to_owned(), inbound.via.called_as.as_deref().unwrap_or(own).to_owned());
            Ok(())
        }),
        (Method::ResourcesUnsubscribe, _) => {
            let own = message.at(&["params", "uri"]).and_then(json::string).unwrap_or_default();
            session.subscriptions(&inbound.upstream, |all| all.remove(&*own));
            Ok(())
        }
        _ => Ok(()),
    }
}

fn copy_of_request(inbound: &Inbound) -> Option<Inbound> {
    let message = message_of(inbound).filter(|message| message.request_id().is_some())?;
    Some(Inbound {
        identity: inbound.identity.clone(),
        peer: inbound.peer,
        upstream: inbound.upstream.clone(),
        verb: Verb::Post(Ok(message.clone())),
        headers: inbound.headers.clone(),
        query: None,
        transport: if matches!(inbound.transport, Transport::Http(_)) {
            Transport::Http(None)
        } else {
            Transport::Bridged(None)
        },
        body_permit: None,
        via: inbound.via.clone(),
    })
}
