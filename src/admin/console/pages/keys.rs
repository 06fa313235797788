//! Making, editing, rotating and revoking keys.

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::{HeaderMap, header};
use serde::{Deserialize, Serialize};

use super::assets;
use super::visit::{Frame, Visit, ask, draw, filled, listed};
use crate::admin::action::Action;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::show;
use crate::analysis::report;
use crate::auth::{Issued, Key, KeyEdit, NewKey};
use crate::principal::{Principal, Role, Selector};
use crate::units::Span;

const MAX_KEYS: usize = 100;

#[derive(Template)]
#[template(path = "keys.html", config = "src/admin/console/askama.toml")]
struct Keys {
    frame: Frame,
    search: Search,
    /// How many the search selects, on all its pages.
    total: usize,
    keys: Vec<Key>,
    plans: Vec<String>,
    issued: Option<Box<Issued>>,
    /// A form that was refused, and why.
    wanted: Wanted,
    cause: Option<String>,
}

#[derive(Template)]
#[template(path = "key.html", config = "src/admin/console/askama.toml")]
struct EditPage {
    frame: Frame,
    key: Key,
    plans: Vec<String>,
    wanted: Wanted,
    cause: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Part of a name, an owner or a group.
    find: String,
    skip: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wanted {
    name: String,
    role: Option<Role>,
    owner: String,
    groups: String,
    plan: String,
    expires_in: String,
    only_upstreams: String,
    only_groups: String,
    /// In an edit, the fields as they were shown, URL-encoded. Only what differs from them is changed, so that an old
    /// page does not undo someone else's edit.
    seen: String,
}

/// The key that a button was beside.
#[derive(Deserialize)]
pub struct Seen {
    /// Takes the place of the name in the path, where a browser would resolve one such as `..`.
    name: Option<String>,
    prefix: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(search): Query<Search>) -> Result<Response> {
    let page = list(&visit, search).await?;
    draw(move || page).await
}

pub async fn create(Extension(visit): Extension<Visit>, Form(form): Form<Wanted>) -> Result<Response> {
    let attempt = async {
        let new = NewKey {
            name: form.name.trim().to_owned(),
            role: form.role,
            owner: filled(&form.owner),
            groups: listed(&form.groups),
            plan: filled(&form.plan),
            expires_in: form.lifetime()?,
            only: form.only(),
        };
        Ok(ask!(visit, Action::CreateKey(new), Issued))
    };
    let (issued, page) = (attempt.await, list(&visit, visit.query_of_page()).await?);
    match issued {
        Ok(issued) => draw(move || Keys { issued: Some(issued), ..page }).await,
        Err(Problem(status, cause)) => {
            Ok((status, draw(move || Keys { wanted: form, cause: Some(cause), ..page }).await?).into_response())
        }
    }
}

pub async fn form(Extension(visit): Extension<Visit>, Query(named): Query<Wanted>) -> Result<Response> {
    let page = edit_page(&visit, &named.name).await?;
    draw(move || page).await
}

pub async fn edit(Extension(visit): Extension<Visit>, Form(form): Form<Wanted>) -> Result<Response> {
    let attempt = async { visit.perform(Action::EditKey { name: form.name.clone(), edit: form.changes()? }).await };
    let Err(Problem(status, cause)) = attempt.await else { return Ok(visit.back("saved").into_response()) };
    let page = edit_page(&visit, &form.name).await?;
    Ok((status, draw(move || EditPage { wanted: form, cause: Some(cause), ..page }).await?).into_response())
}

async fn edit_page(visit: &Visit, name: &str) -> Result<EditPage> {
    let key = ask!(visit, Action::ListKeys, Keys).into_iter().find(|key| key.name == name);
    let key = key.ok_or_else(|| Problem::missing(format!("no key is named `{name}`")))?;
    Ok(EditPage { frame: visit.frame("Keys").await?, wanted: Wanted::of(&key), key, plans: plans(visit), cause: None })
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
    let page = Keys { issued: Some(issued), ..list(&visit, visit.query_of_page()).await? };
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
async fn list(visit: &Visit, search: Search) -> Result<Keys> {
    let (mut keys, frame) = (ask!(visit, Action::ListKeys, Keys), visit.frame("Keys").await?);
    let part = search.find.trim().to_lowercase();
    keys.retain(|key| {
        key.groups.iter().chain(&key.owner).chain([&key.name]).any(|name| name.to_lowercase().contains(&part))
    });
    let (total, keys) = (keys.len(), keys.into_iter().skip(search.skip).take(MAX_KEYS).collect());
    Ok(Keys { frame, search, total, keys, plans: plans(visit), issued: None, wanted: Wanted::default(), cause: None })
}

fn plans(visit: &Visit) -> Vec<String> {
    visit.console.gateway.config().file.plans.keys().filter(|plan| *plan != "default").cloned().collect()
}

impl Keys {
    /// The address of the next page.
    fn more(&self) -> Option<String> {
        let skip = self.search.skip.saturating_add(MAX_KEYS);
        (skip < self.total).then(|| self.frame.link("/keys", Search { skip, ..self.search.clone() }))
    }
}

impl Wanted {
    fn of(key: &Key) -> Self {
        let shown = Self {
            name: key.name.clone(),
            owner: key.owner.clone().unwrap_or_default(),
            groups: key.groups.join(", "),
            plan: key.plan.clone(),
            only_upstreams: key.only.upstreams.join(", "),
            only_groups: key.only.groups.join(", "),
            ..Self::default()
        };
        Self { seen: serde_urlencoded::to_string(&shown).unwrap_or_default(), ..shown }
    }

    fn never_expires(&self) -> bool {
        self.expires_in.trim().eq_ignore_ascii_case("never")
    }

    fn lifetime(&self) -> Result<Option<Span>> {
        let span = filled(&self.expires_in).filter(|_| !self.never_expires());
        span.map(|span| span.parse()).transpose().map_err(Problem::invalid)
    }

    fn only(&self) -> Selector {
        Selector { upstreams: listed(&self.only_upstreams), groups: listed(&self.only_groups) }
    }

    fn changes(&self) -> Result<KeyEdit> {
        let seen: Self = serde_urlencoded::from_str(&self.seen).map_err(Problem::invalid)?;
        Ok(KeyEdit {
            groups: (self.groups != seen.groups).then(|| listed(&self.groups)),
            owner: (self.owner != seen.owner).then(|| self.owner.trim().to_owned()),
            plan: filled(&self.plan).filter(|plan| *plan != seen.plan),
            expires_in: self.lifetime()?,
            never_expires: self.never_expires(),
            only: Some(self.only()).filter(|only| *only != seen.only()),
        })
    }
}

fn ended(key: &Key) -> Option<&'static str> {
    let expired = key.expires.is_some_and(|expires| expires <= chrono::Utc::now());
    key.revoked.map(|_| "revoked").or(expired.then_some("expired"))
}
