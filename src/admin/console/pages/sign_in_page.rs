//! The page that a browser with no session gets.

use askama::Template;
use axum::response::{Html, IntoResponse, Response};

use super::assets;
use crate::admin::console::problem::Problem;
use crate::admin::console::session::Base;
use crate::admin::console::show;
use crate::admin::console::state::Console;

#[derive(Template)]
#[template(path = "sign_in.html", config = "src/admin/console/askama.toml")]
pub struct SignInPage {
    /// The page to open afterwards.
    pub next: String,
    /// Whether the script may go straight there, if it knows of a session.
    pub resume: bool,
    pub link: Option<String>,
    pub cause: Option<String>,
    /// Where single sign-on starts, if the config gives anyone a role by it.
    pub issuer_url: Option<String>,
}

impl SignInPage {
    pub fn new(console: &Console, next: &str) -> Self {
        let (gateway, next) = (&console.gateway, Base::default().join(next));
        // In full, since the cookie that it sets must be at the address that the issuer sends the browser back to.
        let issuer_url = gateway.sign_ins().filter(|sign_ins| !sign_ins.settings.roles.is_empty()).map(|_| {
            let query = serde_urlencoded::to_string([("next", &next)]).unwrap_or_default();
            format!("{}/sign-in/start?{query}", gateway.services().console.url(&gateway.config()))
        });
        Self { next, resume: true, link: None, cause: None, issuer_url }
    }

    pub fn failed(self, Problem(status, cause): Problem) -> Response {
        (status, Self { cause: Some(cause), ..self }).into_response()
    }
}

impl IntoResponse for SignInPage {
    fn into_response(self) -> Response {
        self.render().map(Html).map_err(Problem::from).into_response()
    }
}
