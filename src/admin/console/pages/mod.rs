//! The console's pages: drawn on the server, and whole without script.

mod assets;
mod budgets;
mod call;
mod calls;
mod card;
mod explain;
mod history;
mod inbox;
mod keys;
mod overview;
mod sign_in;
mod sign_in_page;
mod slack;
mod tools;
mod upstreams;
mod visit;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};

use super::problem::Problem;
use super::state::Console;

pub fn routes(console: &Arc<Console>) -> Router<Arc<Console>> {
    Router::new()
        .route("/", get(inbox::page))
        .route("/approvals", post(inbox::decide_many))
        .route("/approvals/{id}/arguments", get(inbox::arguments))
        .route("/approvals/{id}", get(inbox::approval).post(inbox::decide))
        .route("/grants/{id}/revoke", post(inbox::revoke_grant))
        .route("/calls", get(calls::page))
        .route("/calls/{id}", get(call::page))
        .route("/explain", get(explain::page))
        .route("/overview", get(overview::page))
        .route("/freeze", post(overview::freeze))
        .route("/unfreeze", post(overview::unfreeze))
        .route("/report", get(overview::report))
        .route("/upstreams", get(upstreams::page))
        .route("/tools", get(tools::page))
        .route("/tools/accept", post(tools::accept))
        .route("/keys", get(keys::page).post(keys::create))
        .route("/keys/edit", get(keys::form).post(keys::edit))
        .route("/keys/{name}/rotate", post(keys::rotate))
        .route("/keys/{name}/revoke", post(keys::revoke))
        .route("/slack", get(slack::page).post(slack::link))
        .route("/slack/unlink", post(slack::unlink))
        .route("/sign-out", post(sign_in::sign_out))
        .fallback(async || Problem::missing("there is no such page"))
        .layer(middleware::from_fn_with_state(console.clone(), visit::require_session))
        .route("/sign-in", get(sign_in::page).post(sign_in::by_key))
        .route("/sign-in/start", get(sign_in::to_issuer))
        .route(sign_in::CALLBACK, get(sign_in::by_issuer))
        .route("/enter", get(sign_in::link_page).post(sign_in::by_link))
        .route("/assets/{name}", get(assets::serve))
}
