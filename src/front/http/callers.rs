//! Finds out who sent an HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode, header};

use crate::auth::{Identity, Rejected};
use crate::caller::Caller;
use crate::config::{Auth, Config};
use crate::front::Gateway;
use crate::gate::Refusal;

static API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub(super) struct Callers {
    anonymous: Arc<Identity>,
}

impl Callers {
    pub fn new() -> Self {
        Self { anonymous: Arc::new(Identity::new(Caller::agent("anonymous"))) }
    }

    pub async fn authenticate(
        &self,
        gateway: &Gateway,
        head: &Parts,
        peer: IpAddr,
        config: &Config,
    ) -> Result<Arc<Identity>, Refusal> {
        if config.file.auth == Auth::None {
            return Ok(self.anonymous.clone());
        }
        let gate = gateway.gate();
        let unauthenticated = |cause: String, challenge: &str| Refusal::Unauthenticated {
            status: StatusCode::UNAUTHORIZED,
            cause,
            challenge: challenge.to_owned(),
        };
        let Some(presented) = presented(&head.headers) else {
            return Err(unauthenticated("the request has no key".into(), "Bearer"));
        };
        let rejected = match gate.keys.authenticate(presented) {
            Ok(identity) => return Ok(identity),
            Err(Rejected::Unknown) => match Box::pin(gate.keys.authenticate_fresh(presented)).await {
                Ok(identity) => return Ok(identity),
                Err(rejected) => rejected,
            },
            Err(rejected) => rejected,
        };
        if matches!(rejected, Rejected::StoreDown) {
            return Err(Refusal::unavailable(rejected));
        }
        gate.throttle.failed(peer).map_err(|wait| Refusal::Throttled { wait })?;
        Err(unauthenticated(rejected.to_string(), "Bearer error=\"invalid_token\""))
    }
}

/// The key or token in `X-API-Key`, or else in `Authorization: Bearer`.
pub fn presented(headers: &HeaderMap) -> Option<&[u8]> {
    let bearer = || {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    };
    headers.get(&API_KEY).map(|key| key.as_bytes()).or_else(bearer).map(<[u8]>::trim_ascii)
}
