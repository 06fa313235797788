//! Signing in by key, by one-time link or at the issuer, and out again.

use std::sync::Arc;

use axum::extract::{Query, RawQuery, State};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use super::sign_in_page::SignInPage;
use super::visit::Visit;
use crate::admin::console::guard::Address;
use crate::admin::console::link;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::session::{Base, Proof, Session};
use crate::admin::console::state::{Console, Shared};
use crate::auth::oauth::sign_in::{SIGN_IN_LASTS, SignIns};
use crate::server::site::Browser;

/// Where the issuer sends the browser back to.
pub const CALLBACK: &str = "/sign-in/callback";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credential {
    key: String,
    link: String,
    next: String,
}

pub async fn page(State(console): Shared) -> SignInPage {
    SignInPage::new(&console, "/")
}

pub async fn by_key(
    State(console): Shared,
    Extension(address): Extension<Address>,
    headers: HeaderMap,
    Form(given): Form<Credential>,
) -> Response {
    let attempt = async {
        let holder = console.identify(given.key.trim().as_bytes(), address).await?;
        start(&console, Proof::Key(&holder), &given.next, &headers).await
    };
    attempt.await.unwrap_or_else(|problem| {
        SignInPage { resume: false, ..SignInPage::new(&console, &given.next) }.failed(problem)
    })
}

/// Spends nothing, since chat programs and mail scanners fetch the links that they see.
pub async fn link_page(State(console): Shared, Query(given): Query<Credential>) -> SignInPage {
    SignInPage { link: Some(given.link), resume: false, ..SignInPage::new(&console, &given.next) }
}

pub async fn by_link(
    State(console): Shared,
    Extension(address): Extension<Address>,
    headers: HeaderMap,
    Form(given): Form<Credential>,
) -> Response {
    let attempt = async {
        if !link::spend(&console, &given.link).await? {
            let cause = "this link was already used, has expired or is for another gateway";
            return Err(console.failed(address, Problem(StatusCode::UNAUTHORIZED, cause.into())));
        }
        start(&console, Proof::OneTimeLink, &given.next, &headers).await
    };
    attempt.await.unwrap_or_else(|problem| SignInPage::new(&console, &given.next).failed(problem))
}

pub async fn to_issuer(State(console): Shared, headers: HeaderMap, Query(given): Query<Credential>) -> Response {
    let attempt = async {
        let (sign_ins, url) = single_sign_on(&console)?;
        let browser = Browser::of(&headers, &url)?;
        let page = sign_ins.begin(&browser.0, &format!("{url}{CALLBACK}"), &given.next).await?;
        Ok(([(header::SET_COOKIE, browser.cookie(&url))], Redirect::to(page.as_str())).into_response())
    };
    attempt.await.unwrap_or_else(|problem| SignInPage::new(&console, &given.next).failed(problem))
}

pub async fn by_issuer(
    State(console): Shared,
    Extension(address): Extension<Address>,
    mut headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    let attempt = async {
        let (sign_ins, url) = single_sign_on(&console)?;
        let (browser, callback) = (Browser::of(&headers, &url)?, format!("{url}{CALLBACK}"));
        let (next, sign_in) =
            sign_ins.finish::<String>(&browser.0, &callback, &query.unwrap_or_default(), address.0).await?;
        let sign_in = sign_in?;
        let who = sign_ins.who(&sign_in).ok_or_else(|| {
            let person = sign_in.caller.person();
            Problem::forbidden(format!(
                "the console has no role for {person}; an admin gives one in `oauth.sign_in.roles`"
            ))
        })?;
        sign_ins.keep(&sign_in, SIGN_IN_LASTS, None).await?;
        // A browser that follows a redirect names no origin, but it can only be at the console's own address.
        headers.insert(header::ORIGIN, url.parse().map_err(Problem::unavailable)?);
        start(&console, Proof::SignIn(&who, sign_in.id()), &next, &headers).await
    };
    let refuse = |problem| {
        SignInPage { resume: false, ..SignInPage::new(&console, "/") }.failed(console.failed(address, problem))
    };
    attempt.await.unwrap_or_else(refuse)
}

/// With the console's address.
fn single_sign_on(console: &Console) -> Result<(Arc<SignIns>, String)> {
    let sign_ins = console.gateway.sign_ins().ok_or_else(|| Problem::missing("this gateway has no single sign-on"))?;
    Ok((sign_ins, console.gateway.services().console.url(&console.gateway.config())))
}

async fn start(console: &Console, proof: Proof<'_>, next: &str, headers: &HeaderMap) -> Result<Response> {
    let (services, base) = (console.gateway.services(), Base::choose(headers)?);
    let (cookies, who) = (Session::start(services, &base, proof, headers).await?, proof.who());
    // A log that can't be written is when an operator most needs to get in; the record then waits in memory.
    let _ = services.journal.event(&who.person, "signed_in", json!({ "key": who.principal.key() })).await;
    let cookies = AppendHeaders(cookies.map(|cookie| (header::SET_COOKIE, cookie)));
    Ok((cookies, Redirect::to(&base.join(next))).into_response())
}

pub async fn sign_out(Extension(visit): Extension<Visit>, headers: HeaderMap) -> Result<impl IntoResponse> {
    let cookie = visit.session.end(&visit.console, &visit.base, &headers).await?;
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&visit.base.join("/"))))
}
