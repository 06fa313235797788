//! The authorization server's endpoints, and the issuer's way back.

use std::net::IpAddr;

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response, Result};
use axum::{Extension, Form, Json};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cookies::Browser;
use super::page::{Problem, draw};
use super::session;
use super::state::{CALLBACK, Purpose, Shared, Site};
use crate::auth::oauth::server::{self, AuthorizationServer, Request};

#[derive(Template)]
#[template(path = "consent.html", config = "src/server/site/askama.toml")]
struct ConsentBody<'a> {
    base: &'a str,
    request: &'a Request,
    resource: String,
    /// Who gets the code, in a few words.
    receiver: String,
    token: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Consent {
    token: String,
    answer: String,
}

fn server_of(site: &Site) -> std::result::Result<std::sync::Arc<AuthorizationServer>, Problem> {
    let off =
        || Problem(StatusCode::NOT_FOUND, "this gateway issues no tokens; see `oauth.authorization_server`".into());
    site.callers.verifier().and_then(|verifier| verifier.server.clone()).ok_or_else(off)
}

pub async fn metadata(State(site): Shared, uri: Uri) -> Result<Json<Value>> {
    let missing = || Problem(StatusCode::NOT_FOUND, "no issuer has this path".into());
    Ok(Json(server_of(&site)?.metadata(uri.path()).ok_or_else(missing)?))
}

pub async fn register(State(site): Shared, body: Bytes) -> Result<Response> {
    Ok((StatusCode::CREATED, Json(server_of(&site)?.register(&body).map_err(to_client)?)).into_response())
}

/// Consent is asked every time, and before the issuer is: the issuer would sign a returning person in unseen.
pub async fn authorize(
    State(site): Shared,
    Extension(peer): Extension<IpAddr>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response> {
    let (server, base) = (server_of(&site)?, site.base(&headers));
    let request = server.authorize(uri.query().unwrap_or_default(), peer).await?;
    let browser = Browser::of(&headers, &base).map_err(Problem::from)?;
    let receiver = match (request.redirect.scheme(), request.redirect.host_str().unwrap_or_default()) {
        (_, host) if !request.is_local() => host.into(),
        ("http" | "https", host) => format!("A program on this computer ({host})"),
        (scheme, _) => format!("The app that opens {scheme}: links"),
    };
    let (resource, token) = (server.resource_of(&request), server.consent_token(&browser.0, &request));
    let body = ConsentBody { base: &base, request: &request, resource, receiver, token };
    Ok(([(header::SET_COOKIE, browser.cookie(&base))], draw("Allow this client?", &body, String::new()))
        .into_response())
}

pub async fn consent(State(site): Shared, headers: HeaderMap, Form(given): Form<Consent>) -> Result<Redirect> {
    let (server, base) = (server_of(&site)?, site.base(&headers));
    let browser = Browser::of(&headers, &base).map_err(Problem::from)?;
    let request = server.consented(&browser.0, &given.token)?;
    if given.answer != "allow" {
        return Ok(Redirect::to(&server.deny(&request)?));
    }
    let url = site.sign_ins()?.begin(&browser.0, &format!("{base}{CALLBACK}"), Purpose::Client(request.into())).await;
    Ok(Redirect::to(url.map_err(Problem::from)?.as_str()))
}

pub async fn callback(
    State(site): Shared,
    Extension(peer): Extension<IpAddr>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response> {
    let (base, query) = (site.base(&headers), uri.query().unwrap_or_default());
    let browser = Browser::of(&headers, &base).map_err(Problem::from)?;
    let finished = site.sign_ins()?.finish(&browser.0, &format!("{base}{CALLBACK}"), query, peer).await;
    match finished.map_err(Problem::from)? {
        (Purpose::Page(next), sign_in) => {
            let sign_in = sign_in.map_err(Problem::from)?;
            Ok(session::by_sign_in(&site, &base, sign_in, &next).await?)
        }
        (Purpose::Client(request), sign_in) => {
            let server = server_of(&site)?;
            Ok(Redirect::to(&server.allow(&request, sign_in).await?).into_response())
        }
    }
}

pub async fn token(State(site): Shared, body: Bytes) -> Result<Json<Value>> {
    let server = server_of(&site)?;
    Ok(Json(server.token(&body).await.map_err(to_client)?))
}

pub async fn revoke(State(site): Shared, body: Bytes) -> Result<Json<Value>> {
    let server = server_of(&site)?;
    server.revoke(&body).await.map_err(to_client)?;
    Ok(Json(json!({})))
}

fn to_client(error: server::Error) -> Response {
    let answer = Json(json!({ "error": error.code, "error_description": error.description() }));
    let problem = Problem(error.status(), format!("{}: {}", error.code, error.cause));
    (error.status(), Extension(problem), answer).into_response()
}
