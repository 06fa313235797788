//! A signed-in request, and the frame around the page that answers it.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::body::{self, Body};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::assets;
use super::sign_in_page::SignInPage;
use crate::admin::action::{Action, Reply};
use crate::admin::console::problem::{self, MAX_BODY, Problem, Result};
use crate::admin::console::session::{self, Base, Session};
use crate::admin::console::show;
use crate::admin::console::state::{Console, Shared};
use crate::approval::Filter;
use crate::limit::Freeze;
use crate::principal::{Right, Who};

/// The freezes that the banner names.
const MAX_BANNERS: usize = 3;

/// Performs an action whose reply is known to be of one kind.
macro_rules! ask {
    ($visit:expr, $action:expr, $kind:ident) => {
        match $visit.perform($action).await? {
            crate::admin::action::Reply::$kind(reply) => reply,
            _ => return Err(crate::admin::console::problem::Problem::unavailable("the reply is of the wrong kind")),
        }
    };
}
pub(super) use ask;

/// A request whose session, and whose form token if it changes anything, have been checked.
#[derive(Clone)]
pub struct Visit {
    pub console: Arc<Console>,
    pub session: Arc<Session>,
    pub base: Base,
    pub who: Who,
    /// The page that is being drawn, or that the form was sent from.
    here: String,
    /// What the action before this page acted on.
    pub done: Vec<String>,
    /// Is the same when a form is sent twice, and for no other request.
    seed: Option<Vec<u8>>,
}

/// What surrounds every page.
pub struct Frame {
    pub base: Base,
    pub who: Who,
    pub tab: &'static str,
    pub waiting: u64,
    pub freezes: Vec<Freeze>,
    /// Whether the page follows an action, so that a second click may still be on its way.
    pub follows_action: bool,
    /// The hidden fields that every form carries, as HTML.
    pub fields: String,
}

#[derive(Template)]
#[template(path = "problem.html", config = "src/admin/console/askama.toml")]
struct ProblemPage<'a> {
    frame: Frame,
    cause: &'a str,
    back: &'a str,
}

/// The session and the form token are checked here, for every page at once, so that no handler can forget to.
pub async fn require_session(
    State(console): Shared,
    Extension(base): Extension<Base>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, form) = request.into_parts();
    let Ok(form) = body::to_bytes(form, MAX_BODY).await else {
        return Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("a form may hold {} KiB", MAX_BODY >> 10))
            .into_response();
    };
    let (is_form, query) = (!head.method.is_safe(), head.uri.query().unwrap_or_default().as_bytes());
    let sent = |name| field(&form, name).filter(|_| is_form);
    let page = if is_form { sent("back") } else { head.uri.path_and_query().map(ToString::to_string) };
    let (here, once) = (with_done(page.as_deref().unwrap_or("/"), ""), sent("once"));
    let (session, who) = match Session::find(&console, &base, &head.headers, once.as_deref()).await {
        Ok(Some(found)) => found,
        Ok(None) if is_form => {
            let cause = "your session had ended, so nothing was done. Sign in, and do it again";
            return SignInPage { resume: false, ..SignInPage::new(&console, &here) }
                .failed(Problem(StatusCode::UNAUTHORIZED, cause.into()));
        }
        Ok(None) => return (StatusCode::UNAUTHORIZED, SignInPage::new(&console, &here)).into_response(),
        Err(problem) => return problem.into_response(),
    };
    let is_leaving = head.uri.path() == "/sign-out";
    if !who.may(Right::Read) && !is_leaving {
        let cause = format!("{} has no role in the console; an admin can give one", who.person);
        return SignInPage { resume: false, ..SignInPage::new(&console, &here) }.failed(Problem::forbidden(cause));
    }
    let signer = &console.gateway.services().signer;
    let is_ours = !is_form || sent("token").is_some_and(|token| session.sent(signer, &token));
    let seed = once.map(|once| session.seed(signer, &once));
    let done = field(query, "done").iter().flat_map(|done| done.split(',')).take(50).map(str::to_owned).collect();
    let visit = Visit { console, session: session.into(), base, who, here, done, seed };
    head.extensions.insert(visit.clone());
    let response = if !is_ours {
        Problem::forbidden("this form is not from your session; load the page again").into_response()
    } else if is_form && !is_leaving && !visit.who.may(Right::Decide) {
        Problem::forbidden("your role reads, and changes nothing").into_response()
    } else {
        next.run(Request::from_parts(head, Body::from(form))).await
    };
    // A page that shows its own form's error is left as it is.
    let is_page =
        response.headers().get(http::header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    if response.status() < StatusCode::BAD_REQUEST || is_page {
        return response;
    }
    let frame = visit.frame("").await.unwrap_or_else(|_| visit.bare_frame(""));
    let back = visit.base.join(if is_form { &visit.here } else { "/" });
    problem::dressed(response, |cause| html(&ProblemPage { frame, cause, back: &back })).await
}

fn field(form: &[u8], name: &str) -> Option<String> {
    url::form_urlencoded::parse(form).find(|(found, _)| found == name).map(|(_, value)| value.into_owned())
}

/// The page's address with this `done` in place of any other.
fn with_done(page: &str, done: &str) -> String {
    let (path, query) = page.split_once('?').unwrap_or((page, ""));
    let kept = url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name != "done");
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    match query.extend_pairs(kept).extend_pairs((!done.is_empty()).then_some(("done", done))).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn html(page: &impl Template) -> Response {
    page.render().map(Html).map_err(Problem::from).into_response()
}

/// Draws a page that may be large, off the workers.
pub async fn draw<T: Template>(page: impl FnOnce() -> T + Send + 'static) -> Result<Response> {
    tokio::task::spawn_blocking(move || html(&page())).await.map_err(Problem::unavailable)
}

/// The names in a form's field, between commas.
pub fn listed(field: &str) -> Vec<String> {
    field.split(',').filter_map(filled).collect()
}

/// A form's field, unless it was left empty.
pub fn filled(field: &str) -> Option<String> {
    Some(field.trim().to_owned()).filter(|field| !field.is_empty())
}

impl Visit {
    pub async fn perform(&self, action: Action) -> Result<Reply> {
        self.console.perform(&self.who, action, self.seed.clone()).await
    }

    /// Back to the page that the form was on, which then shows what has become of `done`.
    pub fn back(&self, done: &str) -> Redirect {
        Redirect::to(&self.base.join(&with_done(&self.here, done)))
    }

    /// The query string of the page that the form was on.
    pub fn query_of_page<T: DeserializeOwned + Default>(&self) -> T {
        serde_urlencoded::from_str(self.here.split_once('?').map_or("", |(_, query)| query)).unwrap_or_default()
    }

    pub async fn frame(&self, tab: &'static str) -> Result<Frame> {
        let waiting = self.console.count_approvals(&self.who, Filter::default()).await?;
        let freezes = ask!(self, Action::ListFreezes, Freezes);
        Ok(Frame { waiting, freezes, ..self.bare_frame(tab) })
    }

    fn bare_frame(&self, tab: &'static str) -> Frame {
        let token = self.session.form_token(&self.console.gateway.services().signer);
        let fields =
            [("token", token), ("back", self.here.clone())].map(|(name, value)| show::hidden(name, &value)).concat();
        let (base, who, follows_action) =
            (self.base.clone(), self.who.clone(), !self.done.is_empty() || self.seed.is_some());
        Frame { base, who, tab, waiting: 0, freezes: Vec::new(), follows_action, fields }
    }
}

impl Frame {
    pub fn is_admin(&self) -> bool {
        self.who.may(Right::Manage)
    }

    pub fn may_decide(&self) -> bool {
        self.who.may(Right::Decide)
    }

    /// The address of a page, with `query` as its query string.
    pub fn link(&self, path: &str, query: impl Serialize) -> String {
        format!("{}{path}?{}", self.base, serde_urlencoded::to_string(query).unwrap_or_default())
    }

    pub fn tabs(&self) -> Vec<(&'static str, &'static str)> {
        let shared = [
            ("Inbox", "/"),
            ("Calls", "/calls"),
            ("Overview", "/overview"),
            ("Upstreams", "/upstreams"),
            ("Tools", "/tools"),
            ("Explain", "/explain"),
            ("Report", "/report"),
        ];
        shared.into_iter().chain(self.who.may(Right::Audit).then_some(("Keys", "/keys"))).collect()
    }

    /// The freezes that the banner names, and how many others there are.
    pub fn banner(&self) -> (&[Freeze], usize) {
        let (named, others) = self.freezes.split_at(self.freezes.len().min(MAX_BANNERS));
        (named, others.len())
    }

    /// The hidden field of a form that issues a key, by which sending it twice gives the same key.
    pub fn once(&self) -> String {
        session::nonce().map(|nonce| show::hidden("once", &nonce)).unwrap_or_default()
    }
}
