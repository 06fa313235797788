//! The page on which a person sees the clients that they have allowed, and revokes them.

use askama::Template;
use axum::extract::State;
use axum::response::{Redirect, Response};
use axum::{Extension, Form};
use http::StatusCode;
use serde::Deserialize;

use super::page::Problem;
use super::session::Visit;
use super::state::{Shared, Site};
use crate::auth::oauth::sign_in::AllowedClient;
use crate::principal::{Principal, Who};
use crate::units::Time;

/// Each with its sign-in's id, and when the issuer last vouched for it.
type Clients = Vec<(String, AllowedClient, Time)>;

#[derive(Template)]
#[template(path = "clients.html", config = "src/server/site/askama.toml")]
struct ClientsBody<'a> {
    visit: &'a Visit,
    clients: Clients,
}

#[derive(Deserialize)]
pub struct Choice {
    revoke: String,
}

pub async fn page(State(site): Shared, Extension(visit): Extension<Visit>) -> Result<Response, Problem> {
    let clients = clients_of(&site, &visit).await?;
    Ok(visit.page("Your clients", &ClientsBody { visit: &visit, clients }))
}

pub async fn revoke(
    State(site): Shared,
    Extension(visit): Extension<Visit>,
    Form(choice): Form<Choice>,
) -> Result<Redirect, Problem> {
    if !clients_of(&site, &visit).await?.iter().any(|(id, ..)| *id == choice.revoke) {
        return Err(Problem(StatusCode::NOT_FOUND, "you have no such client; it may be revoked already".into()));
    }
    site.sign_ins()?.end(&choice.revoke, "the person revoked the client").await?;
    Ok(Redirect::to(&format!("{}/account/clients", visit.base)))
}

async fn clients_of(site: &Site, visit: &Visit) -> Result<Clients, Problem> {
    match Who::of(&visit.caller).principal {
        Principal::Token { subject, .. } => Ok(site.sign_ins()?.clients_of(&subject).await?),
        _ => Ok(Vec::new()),
    }
}
