//! The first stage: checks that a message is well formed, and that its caller may send one now.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use super::body_budget::BodyBudget;
use super::call::Call;
use super::ids;
use super::inbound::{Inbound, Transport, Verb};
use super::open_requests::{OpenRequests, STANDING};
use super::record::{Recorder, Visitor};
use super::refusal::{Refusal, Reply};
use super::reservations::Reservations;
use super::services::Services;
use crate::clock::Clock;
use crate::config::Config;
use crate::limit::{Limiter, Permit, Space};
use crate::mcp::{self, Era, Message, Method, code, headers, meta};
use crate::signer::Signer;
use crate::units::Rate;
use crate::upstream::Request;

/// The limit on notifications about open requests, which plans don't count. No working client comes near it.
const UNPLANNED_RATE: Rate = Rate { count: NonZeroU32::MIN.saturating_add(9_999), per: Duration::from_secs(10) };
/// Answers and probes are each recorded in full, so they come at the plan's rate, in a count of their own, and with at
/// least this rate and burst.
const LEAST_ANSWER_RATE: Rate = Rate { count: NonZeroU32::MIN.saturating_add(99), per: Duration::from_secs(100) };
/// A key that is over its rate waits this long to hear so. Refused at full speed, its flood would slow other keys.
const LIMITED_PAUSE: Duration = Duration::from_millis(10);

pub struct Admission {
    clock: Clock,
    limiter: Arc<Limiter>,
    signer: Signer,
    recorder: Arc<Recorder>,
    pub bodies: BodyBudget,
    pub(super) open_requests: Arc<OpenRequests>,
}

/// A call that is within its plan, and whose session is its caller's.
pub struct Admitted<'a> {
    pub call: &'a mut Call,
}

impl Admission {
    pub(super) fn new(services: &Services, recorder: &Arc<Recorder>) -> Self {
        Self {
            clock: services.clock.clone(),
            limiter: services.limiter.clone(),
            signer: services.signer.clone(),
            recorder: recorder.clone(),
            bodies: BodyBudget::default(),
            open_requests: Arc::default(),
        }
    }

    /// Makes a call of the message. One that could not be read is recorded, and gets its reply here.
    pub(super) async fn read(&self, inbound: Inbound, config: Arc<Config>) -> Result<Call, Reply> {
        let Inbound { identity, peer, upstream, verb, mut headers, query, transport, body_permit, via } = inbound;
        let (method, message) = match verb {
            Verb::Get => (Method::Get, None),
            Verb::Delete => (Method::Delete, None),
            Verb::Post(Ok(message)) => (message.method(), Some(message)),
            Verb::Post(Err(bad)) => {
                let visitor =
                    Visitor { key: &identity.caller.key, peer, upstream: &upstream.name, summary: &bad.summary };
                let refusal = Refusal::malformed(bad.code, &bad.cause);
                return Err(
                    Box::pin(self.recorder.turn_away_as(Some(&identity.caller), visitor, &refusal, &config)).await
                );
            }
        };
        let version = message.as_ref().and_then(Message::version);
        let versions = version.as_deref().into_iter().chain(headers::text_of(&headers, &headers::VERSION));
        let era = if versions.map(Era::of).any(|era| era == Era::Modern) { Era::Modern } else { Era::Legacy };
        if let (Transport::Bridged(_) | Transport::Own, Era::Modern, Some(message)) = (&transport, era, &message) {
            headers::derive(&mut headers, message);
        }
        let request = Request {
            identity,
            upstream,
            method,
            era,
            message,
            headers,
            session: None,
            query,
            always_translate: via.endpoint.is_some(),
            personal: None,
        };
        Ok(Call {
            peer,
            body_permit,
            via,
            ..Call::new(self.recorder.next_id(), self.clock.now(), config, request, transport)
        })
    }

    pub(super) async fn admit<'a>(
        &self,
        call: &'a mut Call,
        reservations: &mut Reservations,
    ) -> Result<Admitted<'a>, Refusal> {
        check_headers(call)?;
        ids::verify(&self.signer, call)?;
        // An endpoint's own requests are made for a client's, which has been counted.
        if !matches!(call.transport, Transport::Own) {
            self.limit_rate(call).await?;
            reservations.in_flight = Some(self.limit_concurrency(call)?);
        }
        if let (None, Some(message)) = (&call.body_permit, call.message()) {
            call.body_permit =
                self.bodies.take(call.key(), message.text().len(), call.config.file.limits.request_bytes)?;
        }
        if let (Era::Legacy, Some(id)) =
            (call.era(), call.request_id().or((call.method() == Method::Get).then_some(STANDING)))
        {
            call.open = Some(self.open_requests.open(&call.request, id));
        }
        let mut admitted = Admitted { call };
        if admitted.call.method().is_standing() {
            admitted.release_read_buffer();
        }
        Ok(admitted)
    }

    async fn limit_rate(&self, call: &Call) -> Result<(), Refusal> {
        let plan = call.config.plan(&call.caller().plan);
        let (space, scope, rate, burst) = match call.method() {
            Method::Response | Method::Discover => {
                let period = |rate: &Rate| rate.per / rate.count.get();
                let rate = std::cmp::min_by_key(plan.rate, LEAST_ANSWER_RATE, period);
                (
                    Space::Aside,
                    Cow::from(format!("{}\nanswers", call.key())),
                    rate,
                    plan.burst().max(LEAST_ANSWER_RATE.count),
                )
            }
            method if is_unplanned(method) => (Space::Aside, call.key().into(), UNPLANNED_RATE, UNPLANNED_RATE.count),
            _ => (Space::Calls, call.key().into(), plan.rate, plan.burst()),
        };
        let Err(barred) = self.limiter.rate(space, &scope, rate, burst).await else { return Ok(()) };
        let refusal = Refusal::by_rate(barred, None, rate);
        if let Refusal::RateLimited { wait, .. } = refusal {
            tokio::time::sleep(wait.min(LIMITED_PAUSE)).await;
        }
        Err(refusal)
    }

    /// Counts the call among its key's requests in flight, or among its standing streams.
    pub(super) fn limit_concurrency(&self, call: &Call) -> Result<Permit, Refusal> {
        let plan = call.config.plan(&call.caller().plan);
        let (space, what, max) = match call.method() {
            method if is_unplanned(method) => {
                (Space::Aside, "answers and notifications in flight", UNPLANNED_RATE.count)
            }
            method if method.is_standing() => (Space::Streams, "standing streams", plan.streams),
            _ => (Space::Calls, "requests in flight", plan.concurrent),
        };
        self.permit(space, call.key(), what, max)
    }

    /// One of the `max` permits that a key has for `what`.
    pub fn permit(&self, space: Space, key: &str, what: &'static str, max: NonZeroU32) -> Result<Permit, Refusal> {
        self.limiter.enter(space, key, max).map_err(|barred| Refusal::by_concurrency(barred, None, what, max.get()))
    }
}

impl Admitted<'_> {
    /// For a request that will stay long. Its headers are slices of the connection's whole read buffer; copies let
    /// that go.
    pub fn release_read_buffer(&mut self) {
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        if let Some(request) = Arc::get_mut(&mut self.call.request) {
            request.headers = request.headers.iter().filter_map(copy).collect();
        }
    }
}

/// Refusing these would strand a request that was let in, or silently move a client to the older era.
fn is_unplanned(method: Method) -> bool {
    matches!(method, Method::Response | Method::Cancelled | Method::Progress | Method::Initialized | Method::Discover)
}

fn check_headers(call: &Call) -> Result<(), Refusal> {
    let Some(message) = call.message() else { return Ok(()) };
    if call.era() == Era::Modern && message.request_id().is_some() {
        let version = message.version();
        let missing = match (&version, message.capabilities()) {
            (None, _) => Some(meta::VERSION),
            (Some(version), None) if *version == mcp::MODERN_VERSION => Some(meta::CAPABILITIES),
            _ => None,
        };
        // A legacy `initialize` has no `_meta`, whatever the header says; the upstream knows best how to answer it.
        match missing {
            Some(_) if message.method() == Method::Initialize => return Ok(()),
            Some(key) => return Err(Refusal::malformed(code::INVALID_PARAMS, format!("`params._meta` lacks `{key}`"))),
            None => {}
        }
    }
    headers::check(call.headers(), message, call.era())
        .map_err(|cause| Refusal::malformed(code::HEADER_MISMATCH, cause))
}
