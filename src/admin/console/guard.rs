//! What every request to the admin port passes after the shared edge, and the check of a key.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::{HeaderValue, StatusCode};
use tower_http::timeout::{DeadlineBody, TimeoutError};

use super::problem::{MAX_BODY, Problem, Result};
use super::session::Base;
use super::state::{Console, Shared};
use crate::auth::{Identity, Rejected};
use crate::principal::Right;
use crate::server::{edge, site};
use crate::units::Span;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    // Paths hold links and session names. `no-referrer` would also blank the Origin of our own forms.
    ("referrer-policy", "strict-origin"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The client's address, as far as trusted proxies tell it.
#[derive(Clone, Copy)]
pub struct Address(pub IpAddr);

/// Answers a request whose `Host` or `Origin` the edge has refused.
pub async fn refuse(_: Request<DeadlineBody<Body>>, cause: String) -> Result<Response, Infallible> {
    Ok(Problem::forbidden(cause).into_response())
}

pub async fn guard(State(console): Shared, mut request: Request, next: Next) -> Response {
    let answer = async {
        admit(&console, &mut request)?;
        let (head, body) = request.into_parts();
        let within = console.gateway.config().file.limits.body_timeout;
        let body = receive(body, within).await?;
        Ok::<_, Problem>(next.run(Request::from_parts(head, body)).await)
    };
    let mut response = answer.await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// The whole body, or enough of it for its route to refuse it as too large.
async fn receive(body: Body, within: Span) -> Result<Body> {
    let (mut chunks, mut received) = (body.into_data_stream(), Vec::new());
    let broken = |error: axum::Error| match error.into_inner() {
        error if error.is::<TimeoutError>() => {
            Problem(StatusCode::REQUEST_TIMEOUT, format!("the request's body did not arrive within {within}"))
        }
        error => Problem::invalid(error),
    };
    while received.len() <= MAX_BODY
        && let Some(chunk) = chunks.next().await
    {
        received.extend_from_slice(&chunk.map_err(broken)?);
    }
    Ok(received.into())
}

fn admit(console: &Console, request: &mut Request) -> Result<()> {
    let config = console.gateway.config();
    // `origins` lets a page call the MCP port. It does not let it act here.
    let foreign = request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if foreign && !request.method().is_safe() {
        return Err(Problem::forbidden("only the console's own pages may send this"));
    }
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map_or([0; 4].into(), |peer| peer.ip());
    let address = Address(edge::client_address(peer, request.headers(), &config.file));
    let base = Base::take(request.uri_mut());
    request.extensions_mut().insert(address);
    request.extensions_mut().insert(base);
    Ok(())
}

impl Console {
    /// The holder of a key that opens the console.
    pub(super) async fn identify(&self, key: &[u8], address: Address) -> Result<Arc<Identity>> {
        let keys = &self.gateway.services().keys;
        let checked = match keys.authenticate(key) {
            Err(Rejected::Unknown) => keys.authenticate_fresh(key).await,
            checked => checked,
        };
        match checked {
            Ok(identity) if identity.caller.role.has(Right::Read) => Ok(identity),
            Ok(agent) => {
                let cause = format!("`{}` is an agent's key, which opens nothing here", agent.caller.key);
                Err(self.failed(address, Problem::forbidden(cause)))
            }
            Err(down @ Rejected::StoreDown) => Err(Problem::unavailable(down)),
            Err(rejected) => Err(self.failed(address, Problem(StatusCode::UNAUTHORIZED, rejected.to_string()))),
        }
    }

    /// Records and counts a failed sign-in. Past the allowance, the answer no longer says what was wrong.
    pub(super) fn failed(&self, Address(address): Address, problem: Problem) -> Problem {
        let (pipeline, status, cause) = (self.gateway.pipeline().clone(), problem.0, problem.1.clone());
        tokio::spawn(async move { site::record_refusal(&pipeline, address, "console/sign-in", status, cause).await });
        match self.gateway.services().throttle.failed(address) {
            Ok(()) => {
                tracing::warn!(%address, cause = problem.1, "the admin port refused a credential");
                problem
            }
            Err(wait) => {
                let cause = format!("too many failed attempts from this address; wait {}s", wait.as_secs() + 1);
                Problem(StatusCode::TOO_MANY_REQUESTS, cause)
            }
        }
    }
}
