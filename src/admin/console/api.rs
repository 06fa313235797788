//! The JSON admin API. Each route is one [`Action`], and answers with its [`Reply`]. `docs/reference/admin-api.md` lists them.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::filter::Filter;
use super::guard::Address;
use super::problem::{self, MAX_BODY, Problem, Result};
use super::state::{Console, Shared};
use crate::admin::action::{Action, Reply};
use crate::approval::Answer;
use crate::limit::Scope;
use crate::principal::Who;
use crate::server;
use crate::units::Size;

/// A request whose key has been checked.
#[derive(Clone)]
struct Client(Arc<Console>, Who);

type Known = Extension<Client>;
type Id = Path<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Denial {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Freeze {
    owner: Option<String>,
    key: Option<String>,
    upstream: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seen {
    version: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rotate {
    prefix: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tools {
    upstream: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Accept {
    upstream: String,
    tool: String,
    digest: Option<String>,
}

pub fn routes(console: &Arc<Console>) -> Router<Arc<Console>> {
    let list = |action: Action| get(async move |client: Known| client.perform(action).await);
    let on = |action: fn(String, &Bytes) -> Result<Action>| {
        post(async move |client: Known, Path(id): Id, body: Bytes| client.perform(action(id, &body)?).await)
    };
    let with = |action: fn(&Bytes) -> Result<Action>| {
        post(async move |client: Known, body: Bytes| client.perform(action(&body)?).await)
    };
    let decide = |answer: fn(&Bytes) -> Result<Answer>| {
        post(async move |client: Known, Path(id): Id, Query(Seen { version }), body: Bytes| {
            client.perform(Action::Decide { id, answer: answer(&body)?, version }).await
        })
    };
    let approvals = async |client: Known, Query(filter)| client.perform(Action::ListApprovals(filter)).await;
    let approval = async |client: Known, Path(id): Id| client.perform(Action::ShowApproval { id }).await;
    let tools = async |client: Known, Query(Tools { upstream })| client.perform(Action::ListTools { upstream }).await;
    let log = async |client: Known, Query(filter): Query<Filter>| {
        client.0.0.log_page(&client.0.1, &filter, None).await.map(Json)
    };
    let call = async |client: Known, Path(id): Id| client.0.0.call(&client.0.1, &id).await.map(Json);
    let upstreams = async |client: Known| Json(json!({ "upstreams": client.0.0.upstreams(&client.0.1) }));
    Router::new()
        .route("/approvals", get(approvals))
        .route("/approvals/{id}", get(approval))
        .route("/approvals/{id}/approve", decide(|body| bare(body, Answer::Approve)))
        .route("/approvals/{id}/deny", decide(|body| read(body).map(|Denial { reason }| Answer::Deny { reason })))
        .route("/approvals/{id}/grant", decide(|body| read(body).map(Answer::Grant)))
        .route("/grants", list(Action::ListGrants))
        .route("/grants/{id}/revoke", on(|id, body| bare(body, Action::RevokeGrant { id })))
        .route("/budgets", list(Action::ListBudgets))
        .route("/freezes", list(Action::ListFreezes))
        .route("/freeze", with(freeze))
        .route("/unfreeze", with(|body| Ok(Action::Unfreeze { scope: read(body)? })))
        .route("/upstreams", get(upstreams))
        .route("/tools", get(tools))
        .route("/tools/accept", with(accept))
        .route("/keys", list(Action::ListKeys).merge(with(|body| read(body).map(Action::CreateKey))))
        .route(
            "/keys/{name}/rotate",
            on(|name, body| read(body).map(|Rotate { prefix }| Action::RotateKey { name, prefix })),
        )
        .route("/keys/{name}/edit", on(|name, body| Ok(Action::EditKey { name, edit: read(body)? })))
        .route("/keys/{name}/revoke", on(|name, body| bare(body, Action::RevokeKey { name })))
        .route("/slack/link", with(|body| bare(body, Action::LinkSlack)))
        .route("/slack/unlink", with(|body| bare(body, Action::UnlinkSlack)))
        .route("/seal/rotate", with(|body| bare(body, Action::RotateSigningSecret)))
        .route("/log", get(log))
        .route("/log/{id}", get(call))
        .fallback(async || Problem::missing("the admin API has no such path"))
        .layer(middleware::from_fn_with_state(console.clone(), require_key))
}

fn freeze(body: &Bytes) -> Result<Action> {
    read(body).map(|Freeze { owner, key, upstream, reason, force }| Action::Freeze {
        scope: Scope { owner, key, upstream },
        reason,
        force,
    })
}

fn accept(body: &Bytes) -> Result<Action> {
    read(body).map(|Accept { upstream, tool, digest }| Action::AcceptTool { upstream, tool, digest })
}

/// An action that takes no fields, and so must not seem to have taken any.
fn bare<T>(body: &Bytes, action: T) -> Result<T> {
    read(body).map(|Nothing {}| action)
}

/// No body reads as `{}`.
fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Problem::invalid(format!("the body is not the JSON that this path takes: {error}")))
}

impl Client {
    async fn perform(&self, action: Action) -> Result<Response> {
        Ok(match self.0.perform(&self.1, action, None).await? {
            Reply::Done => StatusCode::NO_CONTENT.into_response(),
            reply => Json(reply).into_response(),
        })
    }
}

async fn require_key(
    State(console): Shared,
    Extension(address): Extension<Address>,
    mut request: Request,
    next: Next,
) -> Response {
    let holder = match server::http::presented(request.headers()) {
        Some(key) => console.identify(key, address).await,
        None => {
            let cause = "send an approver's, an auditor's or an admin's key as `Authorization: Bearer tg_…`";
            Err(Problem(StatusCode::UNAUTHORIZED, cause.into()))
        }
    };
    let mut response = match holder {
        Ok(holder) => {
            request.extensions_mut().insert(Client(console, Who::of(&holder.caller)));
            next.run(request).await
        }
        Err(problem) => problem.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
        let cause = format!("the body is over the limit of {}", Size(MAX_BODY as u64));
        response = Problem(StatusCode::PAYLOAD_TOO_LARGE, cause).into_response();
    }
    problem::dressed(response, |cause| Json(json!({ "error": cause })).into_response()).await
}
