//! Making, rotating and revoking keys.

use askama::Template;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::{HeaderMap, header};
use serde::Deserialize;

use super::assets;
use super::visit::{Frame, Visit, ask, draw, filled};
use crate::admin::action::Action;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::show;
use crate::analysis::report;
use crate::auth::{Issued, Key, NewKey};
use crate::principal::{Principal, Role};

#[derive(Template)]
#[template(path = "keys.html", config = "src/admin/console/askama.toml")]
struct Keys {
    frame: Frame,
    keys: Vec<Key>,
    plans: Vec<String>,
    issued: Option<Box<Issued>>,
    /// A form that was refused, and why.
    wanted: Wanted,
    cause: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    name: String,
    role: Option<Role>,
    owner: String,
    groups: String,
    plan: String,
    expires_in: String,
}

/// The key that a button was beside.
#[derive(Deserialize)]
pub struct Seen {
    /// Takes the place of the name in the path, where a browser would resolve one such as `..`.
    name: Option<String>,
    prefix: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>) -> Result<Response> {
    let page = list(&visit).await?;
    draw(move || page).await
}

pub async fn create(Extension(visit): Extension<Visit>, Form(form): Form<Wanted>) -> Result<Response> {
    let attempt = async {
        let new = NewKey {
            name: form.name.trim().to_owned(),
            role: form.role,
            owner: filled(&form.owner),
            groups: form.groups.split(',').filter_map(filled).collect(),
            plan: filled(&form.plan),
            expires_in: filled(&form.expires_in).map(|span| span.parse()).transpose().map_err(Problem::invalid)?,
            ..NewKey::named("")
        };
        Ok(ask!(visit, Action::CreateKey(new), Issued))
    };
    let (issued, page) = (attempt.await, list(&visit).await?);
    match issued {
        Ok(issued) => draw(move || Keys { issued: Some(issued), ..page }).await,
        Err(Problem(status, cause)) => {
            Ok((status, draw(move || Keys { wanted: form, cause: Some(cause), ..page }).await?).into_response())
        }
    }
}

/// A new secret is shown in the answer to its own form, so that it is in no address.
pub async fn rotate(
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    headers: HeaderMap,
    Form(seen): Form<Seen>,
) -> Result<Response> {
    let issued = ask!(visit, Action::RotateKey { name: seen.name.unwrap_or(name), prefix: seen.prefix }, Issued);
    // Whoever rotates their own key stays signed in here, and nowhere else.
    let services = visit.console.gateway.services();
    let mut cookie = None;
    if visit.who.principal == Principal::Key(issued.key.name.clone())
        && let Ok(holder) = services.keys.authenticate_fresh(issued.secret.as_bytes()).await
    {
        cookie = visit.session.renew(services, &visit.base, &holder, &headers).ok();
    }
    let page = Keys { issued: Some(issued), ..list(&visit).await? };
    Ok((cookie.map(|cookie| [(header::SET_COOKIE, cookie)]), draw(move || page).await?).into_response())
}

pub async fn revoke(
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    Form(seen): Form<Seen>,
) -> Result<Redirect> {
    visit.perform(Action::RevokeKey { name: seen.name.unwrap_or(name) }).await.map(|_| visit.back("revoked"))
}

/// By name, so that a key keeps its place when it is revoked.
async fn list(visit: &Visit) -> Result<Keys> {
    let (keys, frame) = (ask!(visit, Action::ListKeys, Keys), visit.frame("Keys").await?);
    let plans = visit.console.gateway.config().file.plans.keys().filter(|plan| *plan != "default").cloned().collect();
    Ok(Keys { frame, keys, plans, issued: None, wanted: Wanted::default(), cause: None })
}

fn ended(key: &Key) -> Option<&'static str> {
    let expired = key.expires.is_some_and(|expires| expires <= chrono::Utc::now());
    key.revoked.map(|_| "revoked").or(expired.then_some("expired"))
}
