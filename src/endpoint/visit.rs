//! One client message at an endpoint.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use http::{HeaderName, HeaderValue};

use super::connection::{Client, Opening};
use super::ids;
use super::listing::{Listing, Owner, Section};
use super::session::Session;
use super::shared::Shared;
use crate::config::{Config, Endpoint, Upstream};
use crate::limit::{Permit, Space};
use crate::mcp::{self, Method, headers, meta};
use crate::pipeline::{Exchange, Inbound, Refusal, Verb};
use crate::principal::Caller;
use crate::wire::json;

/// What routing and forwarding need. It borrows, since a call should pay for nothing more.
pub struct Visit<'a> {
    pub shared: &'a Arc<Shared>,
    pub config: &'a Arc<Config>,
    pub endpoint: &'a Arc<Endpoint>,
    /// `None` in the modern era, and for `initialize`.
    pub session: Option<Arc<Session>>,
}

/// The endpoint as one client sees it, for whatever takes lists or requests of the endpoint's own.
#[derive(Clone)]
pub struct View {
    pub shared: Arc<Shared>,
    pub config: Arc<Config>,
    pub client: Client,
    pub session: Option<Arc<Session>>,
}

impl Visit<'_> {
    /// Records the message and its refusal. If the pipeline would not admit it, that refusal comes first.
    pub fn refuse(&self, inbound: Inbound, refusal: Refusal) -> Exchange {
        self.shared.pipeline.answer(inbound, move |_, _| std::future::ready(Err(refusal)).boxed())
    }

    /// Counts a request as in flight while it waits for a list or a session, before the pipeline counts it.
    pub fn count(&self, inbound: &Inbound) -> Result<Option<Permit>, Refusal> {
        let (caller, admission) = (&inbound.identity.caller, &self.shared.pipeline.admission);
        let may_wait = |message: &mcp::Message| message.subject().is_some() || message.method() == Method::Complete;
        let max = self.config.plan(&caller.plan).concurrent;
        let permit = || admission.permit(Space::Calls, &caller.key, "requests in flight", max);
        message_of(inbound).is_some_and(may_wait).then(permit).transpose()
    }

    pub fn view(&self, inbound: &Inbound) -> View {
        let is_lasting = |name: &HeaderName| {
            let name = name.as_str();
            !(name.starts_with("mcp-") || matches!(name, "last-event-id" | "traceparent" | "tracestate" | "baggage"))
        };
        // Copied, since the values are slices of the connection's whole read buffer.
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let client = Client {
            pipeline: self.shared.pipeline.clone(),
            health: self.shared.health.clone(),
            endpoint: self.endpoint.clone(),
            identity: inbound.identity.clone(),
            peer: inbound.peer,
            headers: inbound.headers.iter().filter(|(name, _)| is_lasting(name)).filter_map(copy).collect(),
            opening: self.session.as_ref().map_or_else(|| Arc::new(opening(inbound)), |it| it.opening.clone()),
        };
        View { shared: self.shared.clone(), config: self.config.clone(), client, session: self.session.clone() }
    }
}

impl View {
    pub fn endpoint(&self) -> &Endpoint {
        &self.client.endpoint
    }

    pub fn caller(&self) -> &Caller {
        &self.client.identity.caller
    }

    /// The listing that clients like this one share. Under `run` there is one client, and a listing apart from its own
    /// would start each server twice.
    pub fn common_listing(&self, upstream: &Arc<Upstream>) -> Arc<Listing> {
        let own = self.session.as_ref().map_or(Owner::Key, Owner::Session);
        self.shared.listings.of(&self.client, upstream, if self.config.laptop { own } else { Owner::Everyone })
    }

    /// The client's own listing, where its calls may have changed what the upstream offers it. With it comes the time
    /// at which the upstream last said so to a legacy session.
    pub fn own_listing(&self, upstream: &Arc<Upstream>) -> Option<(Arc<Listing>, Option<Instant>)> {
        let listings = &self.shared.listings;
        if let Some(session) = &self.session {
            let changed = session.lists_changed(upstream)?;
            return Some((listings.of(&self.client, upstream, Owner::Session(session)), Some(changed)));
        }
        let is_own = listings.is_in_use(self.client.key(), upstream);
        is_own.then(|| (listings.of(&self.client, upstream, Owner::Key), None))
    }

    /// The key under which it is noted that this client's list lacked an upstream's part.
    pub fn miss(&self, upstream: &Upstream, section: Section) -> u64 {
        ids::hash((self.client.key(), self.session.as_ref().map(|session| &session.name), upstream.place, section))
    }
}

pub fn message_of(inbound: &Inbound) -> Option<&mcp::Message> {
    if let Verb::Post(Ok(message)) = &inbound.verb { Some(message) } else { None }
}

/// What a message outside a session says of its client.
fn opening(inbound: &Inbound) -> Opening {
    let Some(message) = message_of(inbound) else { return Opening::new(mcp::MODERN_VERSION, None, None) };
    if message.method() == Method::Initialize && message.version().is_none() {
        let asked = message.at(&["params", "protocolVersion"]).and_then(json::string);
        let version = asked.as_deref().filter(|asked| mcp::LEGACY_VERSIONS.contains(asked));
        let [capabilities, client] = ["capabilities", "clientInfo"].map(|key| message.at(&["params", key]));
        return Opening::new(version.unwrap_or(mcp::LEGACY_VERSION), capabilities, client);
    }
    let version = message.version();
    let version = version.as_deref().or(headers::text_of(&inbound.headers, &headers::VERSION));
    let client = message.at(&["params", "_meta", meta::CLIENT]);
    Opening::new(version.unwrap_or(mcp::MODERN_VERSION), message.capabilities(), client)
}
