//! Drawing the MCP port's pages, and its refusals.

use askama::Template;
use axum::Extension;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;

use crate::auth::oauth::{SignInError, server};
use crate::{store, text};

/// Why a request failed. It is drawn as a page, and recorded in the audit log.
#[derive(Debug, Clone)]
pub struct Problem(pub StatusCode, pub String);

#[derive(Template)]
#[template(path = "page.html", config = "src/server/site/askama.toml")]
struct Page<'a> {
    title: &'a str,
    body: String,
    footer: String,
}

#[derive(Template)]
#[template(path = "problem.html", config = "src/server/site/askama.toml")]
struct ProblemBody<'a> {
    cause: &'a str,
    back: Option<&'a str>,
}

/// A whole page around `body`. `footer` is HTML.
pub(super) fn draw(title: &str, body: &impl Template, footer: String) -> Response {
    match body.render().and_then(|body| Page { title, body, footer }.render()) {
        Ok(page) => Html(page).into_response(),
        Err(error) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("the page could not be drawn: {error}")).into_response()
        }
    }
}

impl Problem {
    fn draw(self, back: Option<&str>) -> Response {
        let cause = text::visible(&self.1);
        let mut letters = cause.chars();
        let sentence: String =
            letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect();
        let page = draw("Not done", &ProblemBody { cause: &sentence, back }, String::new());
        (self.0, Extension(self), page).into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.draw(None)
    }
}

/// For the person at the browser. A client is answered in JSON.
impl IntoResponse for server::Error {
    fn into_response(self) -> Response {
        Problem(self.status(), self.cause).draw(self.back.as_deref())
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<SignInError> for Problem {
    fn from(error: SignInError) -> Self {
        match error {
            SignInError::Refused(cause) => Self(StatusCode::FORBIDDEN, cause),
            SignInError::Unavailable(cause) => Self(StatusCode::SERVICE_UNAVAILABLE, cause),
        }
    }
}
