//! The admin port.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;

use crate::front::Gateway;

pub fn router(gateway: Arc<Gateway>) -> Router {
    let ready = async |State(gateway): State<Arc<Gateway>>| match gateway.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    };
    let metrics = async |State(gateway): State<Arc<Gateway>>| gateway.gate().render_metrics().await;
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(gateway)
}
