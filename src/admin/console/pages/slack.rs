//! Linking one's Slack user, so as to decide there.

use askama::Template;
use axum::Extension;
use axum::response::{Redirect, Response};

use super::assets;
use super::visit::{Frame, Visit, ask, html};
use crate::admin::action::Action;
use crate::admin::console::problem::Result;

#[derive(Template)]
#[template(path = "slack.html", config = "src/admin/console/askama.toml")]
struct Slack {
    frame: Frame,
    code: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>) -> Result<Response> {
    Ok(html(&Slack { frame: visit.frame("").await?, code: None }))
}

/// The code is shown in the answer to its own form, so that it is in no address.
pub async fn link(Extension(visit): Extension<Visit>) -> Result<Response> {
    let code = ask!(visit, Action::LinkSlack, SlackCode);
    Ok(html(&Slack { frame: visit.frame("").await?, code: Some(code) }))
}

pub async fn unlink(Extension(visit): Extension<Visit>) -> Result<Redirect> {
    visit.perform(Action::UnlinkSlack).await.map(|_| visit.back("unlinked"))
}
