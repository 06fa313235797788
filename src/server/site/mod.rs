//! What the MCP port serves beside MCP: the authorization server under `/oauth`, and each person's pages under
//! `/account`. They are here because ordinary users reach no other port.

mod clients;
mod cookies;
mod oauth;
mod page;
mod session;
mod state;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::{HeaderValue, StatusCode, header};

pub use self::cookies::{Browser, cookies};
pub use self::page::Problem;
pub use self::session::Visit;
use self::state::{CALLBACK, Shared, Site};
use super::http::Callers;
use crate::auth::oauth::server::METADATA_PATH;
use crate::mcp::Summary;
use crate::pipeline::{Pipeline, Refusal, Services, Visitor};

/// There is no `form-action`, since browsers apply it to the redirect that takes a form on to an issuer or a client.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    ),
    // Queries hold codes and links. `no-referrer` would also blank the Origin of our own forms.
    ("referrer-policy", "strict-origin"),
    ("cache-control", "no-store"),
    ("pragma", "no-cache"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// `account` has the pages under `/account`. Each of them is given a [`Visit`] as an extension.
pub fn router(services: &Services, pipeline: &Arc<Pipeline>, callers: &Arc<Callers>, account: Router) -> Router {
    let site = Arc::new(Site {
        pipeline: pipeline.clone(),
        callers: callers.clone(),
        keys: services.keys.clone(),
        throttle: services.throttle.clone(),
        backing: callers.backing.clone(),
    });
    let pages = account
        .route("/account/clients", get(clients::page).post(clients::revoke).with_state(site.clone()))
        .route("/account/sign-out", post(session::sign_out).with_state(site.clone()))
        .route_layer(from_fn_with_state(site.clone(), session::require));
    let before_a_session: Router = Router::new()
        .route("/account/sign-in", get(session::to_issuer).post(session::by_key))
        .route("/oauth/authorize", get(oauth::authorize))
        .route("/oauth/consent", post(oauth::consent))
        .route(CALLBACK, get(oauth::callback))
        .with_state(site.clone());
    let for_clients: Router = Router::new()
        .route(METADATA_PATH, get(oauth::metadata))
        .route(&format!("{METADATA_PATH}/{{*prefix}}"), get(oauth::metadata))
        .route("/oauth/register", post(oauth::register))
        .route("/oauth/token", post(oauth::token))
        .route("/oauth/revoke", post(oauth::revoke))
        .with_state(site.clone());
    pages
        .merge(before_a_session)
        .route_layer(axum::middleware::from_fn(only_our_forms))
        .merge(for_clients)
        .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such page".into()))
        .layer(from_fn_with_state(site, finish))
}

/// Writes a refused sign-in, code, token or link to the audit log. `what` stands where a call's method would.
pub async fn record_refusal(pipeline: &Pipeline, peer: IpAddr, what: &str, status: StatusCode, cause: String) {
    let refusal = match status {
        StatusCode::NOT_FOUND => Refusal::http(status, cause),
        _ if status.is_server_error() => Refusal::unavailable(cause),
        _ => Refusal::Unauthenticated { status, cause, challenge: String::new() },
    };
    let summary = Summary { method: Some(what.into()), ..Summary::default() };
    let visitor = Visitor { key: "", peer: Some(peer), upstream: "", summary: &summary };
    pipeline.recorder.turn_away(visitor, &refusal, &pipeline.router.config()).await;
}

/// `origins` lets a page be an MCP client. It does not let it send a person's forms.
async fn only_our_forms(request: Request, next: Next) -> Response {
    let foreign = request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if foreign && !request.method().is_safe() {
        return Problem(StatusCode::FORBIDDEN, "only the gateway's own pages may send this".into()).into_response();
    }
    next.run(request).await
}

/// Records a [`Problem`], and adds the headers that every answer has.
async fn finish(State(site): Shared, Extension(peer): Extension<IpAddr>, mut request: Request, next: Next) -> Response {
    // HTTP/2 names the host in the URI.
    let host = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    request.headers_mut().extend(host.map(|host| (header::HOST, host)));
    // The rest of a path may be a link's secret.
    let what = request.uri().path().split('/').skip(1).take(2).collect::<Vec<_>>().join("/");
    let mut response = next.run(request).await;
    if let Some(Problem(status, cause)) = response.extensions_mut().remove::<Problem>() {
        record_refusal(&site.pipeline, peer, &what, status, cause).await;
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
