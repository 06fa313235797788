//! The admin port: the console's pages, the JSON admin API, metrics and health checks.
//!
//! Pages and API are two faces on the functions that the command line calls. The pages take a session cookie and
//! the API a key; neither takes the other's credential.

mod api;
mod arguments;
mod background;
mod chart;
mod filter;
mod guard;
mod link;
mod pages;
mod problem;
mod reads;
mod session;
mod show;
mod state;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::routing::get;
use axum::{Extension, Router, middleware};
use tokio_util::sync::CancellationToken;
use tower::Layer;

pub use filter::{Filter, MAX_PAGE};
pub use link::{LINK_LASTS, is_served_at, link};

use crate::admin::notify;
use crate::gateway::Gateway;
use crate::server::{Listener, edge};
use problem::{MAX_BODY, Problem, Result};
use state::{Console, Shared};

/// Serves the admin port and sends notifications until the process ends, so also through a drain.
pub fn host(gateway: &Arc<Gateway>, listener: Listener) {
    gateway.services().console.set(listener.url());
    let console = Arc::new(Console::new(gateway.clone()));
    let (guarded, router) = (guarded(&console), gateway.pipeline().router.clone());
    // A probe may name any host, so it is left outside the edge.
    let probes: Router =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(console);
    let service_for = move |peer: SocketAddr| {
        let edge = edge::around(guarded.clone(), &router, guard::refuse);
        Extension(ConnectInfo(peer)).layer(probes.clone().fallback_service(edge))
    };
    tokio::spawn(listener.serve(service_for, CancellationToken::new()));
    tokio::spawn(notify::deliver(gateway.clone()));
}

fn guarded(console: &Arc<Console>) -> Router {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route(link::PROOF_PATH, get(link::prove))
        .nest("/api", api::routes(console))
        .merge(pages::routes(console))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(console.clone());
    // The guard rewrites paths, so it wraps a router of its own.
    Router::new().fallback_service(routes).layer(middleware::from_fn_with_state(console.clone(), guard::guard))
}

async fn metrics(State(console): Shared) -> String {
    console.gateway.render_metrics().await
}

async fn ready(State(console): Shared) -> Result<&'static str> {
    console.gateway.readiness().map(|()| "ready\n").map_err(|cause| Problem::unavailable(cause + "\n"))
}
