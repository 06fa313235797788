//! The pages on which a person connects upstreams with their own accounts, sees those, and disconnects them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Router};
use http::StatusCode;

use super::site::{Problem, Visit};
use crate::catalog::Class;
use crate::config::{Upstream, UserCredential};
use crate::pipeline::{CONNECT_TOOL, Services};
use crate::units::Time;
use crate::upstream::connections::{Connections, Error};
use crate::upstream::vault::Account;

type Result<T> = std::result::Result<T, Problem>;
type Fields = HashMap<String, String>;

#[derive(Template)]
#[template(path = "list.html", config = "src/server/account/askama.toml")]
struct List<'a> {
    visit: &'a Visit,
    rows: Vec<Row>,
    /// The upstream that has just been connected.
    connected: Option<&'a String>,
}

#[derive(Default)]
struct Row {
    upstream: String,
    /// Set if a credential is stored, even one that has ended.
    since: Option<Time>,
    works: bool,
    is_offered: bool,
}

#[derive(Template)]
#[template(path = "connect.html", config = "src/server/account/askama.toml")]
struct Connect<'a> {
    visit: &'a Visit,
    upstream: &'a str,
    is_pasted: bool,
    help: Option<&'a str>,
    /// Why the token that was just pasted was not taken.
    refusal: Option<&'a str>,
}

/// Each handler is given a [`Visit`], whose session and form token have been checked.
pub fn routes(services: &Services) -> Router {
    Router::new()
        .route("/account", get(list))
        .route("/account/", get(list))
        .route("/account/connect/{upstream}", get(offer).post(connect))
        .route("/account/callback/{upstream}", get(callback))
        .route("/account/disconnect/{upstream}", post(disconnect))
        .with_state(Connections::new(&services.personals.vault, &services.journal, &services.signer))
}

async fn list(
    State(connections): State<Connections>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Result<Response> {
    let mut rows = BTreeMap::<String, Row>::new();
    for entry in connections.vault.list(&visit.caller).await? {
        rows.insert(
            entry.upstream.clone(),
            Row { upstream: entry.upstream, since: Some(entry.connected), ..Row::default() },
        );
    }
    for upstream in visit.config.upstreams.values().filter(|upstream| is_offered(&visit, upstream)) {
        let row = rows.entry(upstream.name.clone()).or_default();
        (row.upstream, row.is_offered) = (upstream.name.clone(), true);
        row.works =
            row.since.is_some() && connections.vault.find(&Account::new(&visit.caller, upstream)).await?.is_some();
    }
    let connected = query.get("connected").filter(|name| rows.get(*name).is_some_and(|row| row.works));
    Ok(visit.page("Your accounts", &List { visit: &visit, rows: rows.into_values().collect(), connected }))
}

async fn offer(
    State(connections): State<Connections>,
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    Query(query): Query<Fields>,
) -> Result<Response> {
    let upstream = offered(&visit, &name)?;
    if query.get("for").is_some_and(|tag| !connections.is_own_link(&visit.caller, upstream, tag)) {
        let cause = format!(
            "this link was not made for {}, so nothing was connected. If your own client gave it to you, sign out at \
             {}/account and sign in as that client does",
            visit.caller.person(),
            visit.base
        );
        return Err(Problem(StatusCode::FORBIDDEN, cause));
    }
    Ok(connect_page(&visit, upstream, None))
}

fn connect_page(visit: &Visit, upstream: &Upstream, refusal: Option<&str>) -> Response {
    let is_pasted = upstream.user_credential() == Some(UserCredential::Pasted);
    let help = upstream.per_caller.as_ref().and_then(|settings| settings.token_help.as_deref());
    let name = upstream.name.as_str();
    visit.page(&format!("Connect {name}"), &Connect { visit, upstream: name, is_pasted, help, refusal })
}

async fn connect(
    State(connections): State<Connections>,
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    Form(form): Form<Fields>,
) -> Result<Response> {
    let upstream = offered(&visit, &name)?;
    if upstream.user_credential() == Some(UserCredential::Pasted) {
        let pasted = form.get("secret").map_or("", String::as_str);
        let Err(error) = connections.paste(&visit.caller, upstream, pasted).await else {
            return Ok(done(&visit, upstream).into_response());
        };
        // The form comes again, and the extension has the refusal recorded.
        let problem = Problem::from(error);
        let (status, page) = (problem.0, connect_page(&visit, upstream, Some(&problem.1)));
        return Ok((status, Extension(problem), page).into_response());
    }
    Ok(Redirect::to(connections.begin(&visit.caller, upstream, &visit.base, &visit.token).await?.as_str())
        .into_response())
}

async fn callback(
    State(connections): State<Connections>,
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
    Query(query): Query<Fields>,
) -> Result<Redirect> {
    let upstream = offered(&visit, &name)?;
    connections.finish(&visit.caller, upstream, &query, &visit.token).await?;
    Ok(done(&visit, upstream))
}

async fn disconnect(
    State(connections): State<Connections>,
    Extension(visit): Extension<Visit>,
    Path(name): Path<String>,
) -> Result<Redirect> {
    connections.disconnect(&visit.caller, &name, visit.config.upstreams.get(&name).map(Arc::as_ref)).await?;
    Ok(Redirect::to(&format!("{}/account", visit.base)))
}

fn done(visit: &Visit, upstream: &Upstream) -> Redirect {
    Redirect::to(&format!("{}/account?connected={}", visit.base, upstream.name))
}

/// A rule that hides all of an upstream's tools from someone hides the upstream here too.
fn is_offered(visit: &Visit, upstream: &Upstream) -> bool {
    upstream.needs_connection() && !visit.config.policy.hides(&upstream.name, CONNECT_TOOL, Class::Read, &visit.caller)
}

fn offered<'a>(visit: &'a Visit, name: &str) -> Result<&'a Upstream> {
    let upstream = visit.config.upstreams.get(name).map(Arc::as_ref).filter(|upstream| is_offered(visit, upstream));
    upstream.ok_or_else(|| Problem(StatusCode::NOT_FOUND, "there is no server of this name for you to connect".into()))
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(cause) => Self(StatusCode::BAD_REQUEST, cause),
            Error::Issuer(cause) => {
                Self(StatusCode::BAD_GATEWAY, format!("the sign-in to this server can't begin: {cause}"))
            }
            Error::Unavailable(cause) => Self(StatusCode::SERVICE_UNAVAILABLE, cause),
        }
    }
}
