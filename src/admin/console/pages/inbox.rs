//! Requests that wait for a person, approved calls that have not run, the grants in force, and the page of one request.

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::assets;
use super::card::{self, Card};
use super::visit::{Frame, Visit, ask, draw, filled};
use crate::admin::action::Action;
use crate::admin::console::arguments::Arguments;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::show;
use crate::approval::{Answer, Approval, Filter, Grant, MAX_GRANT_CALLS, MAX_GRANT_MINUTES, Shown, State, Terms};
use crate::config::Upstream;
use crate::store::Topic;
use crate::text;

const MAX_CARDS: usize = 20;
const MAX_GRANTS: usize = 200;
/// Spending sends no signal, so pages that show budgets are drawn again this often.
const BUDGETS_EVERY_SECONDS: i64 = 3;

#[derive(Template)]
#[template(path = "inbox.html", config = "src/admin/console/askama.toml")]
struct Inbox {
    frame: Frame,
    version: String,
    search: Search,
    /// How many the search selects, on all its pages.
    total: u64,
    /// Those just decided keep their place, so that the outcome is where the buttons were.
    cards: Vec<Card>,
    /// The `after` of the next page.
    more: Option<i64>,
    unrun: Vec<Approval>,
    unrun_total: u64,
    grants: Vec<Grant>,
    /// The grant that was just revoked.
    revoked: Option<String>,
}

#[derive(Template)]
#[template(path = "approval.html", config = "src/admin/console/askama.toml")]
struct ApprovalPage {
    frame: Frame,
    version: String,
    card: Card,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    person: String,
    tool: String,
    upstream: String,
    after: i64,
}

/// A form's fields, of which some may be repeated.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Fields(Vec<(String, String)>);

pub async fn page(
    Extension(visit): Extension<Visit>,
    Query(search): Query<Search>,
    headers: HeaderMap,
) -> Result<Response> {
    let Some(version) = news(&visit, &headers) else { return Ok(StatusCode::NOT_MODIFIED.into_response()) };
    let (console, who, filter) = (&visit.console, &visit.who, search.filter());
    let mut requests = ask!(visit, Action::ListApprovals(filter.clone()), Approvals);
    let more = requests.get(MAX_CARDS).map(|next| next.place - 1);
    requests.truncate(MAX_CARDS);
    for id in &visit.done {
        if !requests.iter().any(|request| request.approval.id == *id) {
            requests.extend(console.find_approval(who, id).await?);
        }
    }
    requests.sort_by_key(|request| request.place);
    let (total, cards) =
        (console.count_approvals(who, filter.clone()).await?, card::for_inbox(&visit, requests).await?);

    let filter = Filter { approved: true, after: 0, ..filter };
    let unrun =
        ask!(visit, Action::ListApprovals(filter.clone()), Approvals).into_iter().map(|it| it.approval).collect();
    let (unrun_total, grants) =
        (console.count_approvals(who, filter.clone()).await?, ask!(visit, Action::ListGrants, Grants));
    let is_gone = |id: &&String| id.starts_with("gr_") && !grants.iter().any(|grant| grant.id == **id);
    let (revoked, frame) = (visit.done.iter().find(is_gone).cloned(), visit.frame("Inbox").await?);
    draw(move || Inbox { frame, version, search, total, cards, more, unrun, unrun_total, grants, revoked }).await
}

pub async fn approval(
    Extension(visit): Extension<Visit>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response> {
    let Some(version) = news(&visit, &headers) else { return Ok(StatusCode::NOT_MODIFIED.into_response()) };
    // An approval is kept for a day, and its story for as long as the log.
    if visit.console.find_approval(&visit.who, &id).await?.is_none() {
        let story = visit.frame("").await?.link("/calls", [("approval_id", &id)]);
        return Ok(Redirect::to(&story).into_response());
    }
    let card = card::whole(&visit, *ask!(visit, Action::ShowApproval { id }, Approval)).await?;
    // The call's outcome reaches the log a little later, with no signal. A page with no version is always drawn again.
    let version =
        if card.shown.approval.state == State::Done && card.outcome.is_none() { String::new() } else { version };
    let frame = visit.frame("Inbox").await?;
    draw(move || ApprovalPage { frame, version, card }).await
}

/// The arguments as plain text, for those that are too large for a page.
pub async fn arguments(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Result<String> {
    let Shown { arguments, .. } = *ask!(visit, Action::ShowApproval { id }, Approval);
    let json = arguments.ok_or_else(|| Problem::missing("the arguments were erased when the approval ended"))?;
    Ok(if json.get().chars().any(text::is_hidden) {
        text::visible(json.get()).into()
    } else {
        Box::<str>::from(json).into()
    })
}

pub async fn decide(
    Extension(visit): Extension<Visit>,
    Path(id): Path<String>,
    Form(form): Form<Fields>,
) -> Result<Redirect> {
    let decide = Action::Decide { id, answer: form.answer()?, version: form.get("version").and_then(filled) };
    Ok(visit.back(&ask!(visit, decide, Decided).id))
}

/// Each `selected` is an approval's id, a dot, and the version that was shown.
pub async fn decide_many(Extension(visit): Extension<Visit>, Form(form): Form<Fields>) -> Result<Redirect> {
    let (answer, selected) =
        (form.answer()?, form.all("selected").filter_map(|it| it.split_once('.')).collect::<Vec<_>>());
    if !(1..=MAX_CARDS).contains(&selected.len()) || matches!(answer, Answer::Grant(_)) {
        return Err(Problem::invalid(format!("select from 1 to {MAX_CARDS} calls to approve or deny")));
    }
    let mut failures = Vec::new();
    for (id, version) in &selected {
        let decide = Action::Decide { id: (*id).into(), answer: answer.clone(), version: Some((*version).into()) };
        failures.extend(visit.perform(decide).await.err().map(|Problem(_, cause)| format!("{id}: {cause}")));
    }
    if !failures.is_empty() {
        let (all, decided) = (selected.len(), selected.len() - failures.len());
        return Err(Problem(StatusCode::CONFLICT, format!("{decided} of {all} were decided. {}", failures.join("; "))));
    }
    Ok(visit.back(&selected.iter().map(|(id, _)| *id).collect::<Vec<_>>().join(",")))
}

pub async fn revoke_grant(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Result<Redirect> {
    visit.perform(Action::RevokeGrant { id: id.clone() }).await.map(|_| visit.back(&id))
}

/// The version of what these pages show, unless the script that asks has it already.
fn news(visit: &Visit, headers: &HeaderMap) -> Option<String> {
    let (store, config) = (&visit.console.gateway.services().store, visit.console.gateway.config());
    let [approvals, freezes] = [Topic::Approvals, Topic::Freezes].map(|topic| *store.changes(topic).borrow());
    let tick = if card::has_budgets(&config) { chrono::Utc::now().timestamp() / BUDGETS_EVERY_SECONDS } else { 0 };
    let version = format!("{approvals}-{freezes}-{tick}");
    headers.get(header::IF_NONE_MATCH).is_none_or(|known| *known != format!("\"{version}\"")).then_some(version)
}

impl Search {
    fn filter(&self) -> Filter {
        let [person, tool, upstream] = [&self.person, &self.tool, &self.upstream].map(|name| name.trim().to_owned());
        Filter { person, tool, upstream, after: self.after, ..Filter::default() }
    }

    fn narrows(&self) -> bool {
        [&self.person, &self.tool, &self.upstream].iter().any(|name| !name.trim().is_empty())
    }

    /// Another page of the same search.
    fn after(&self, after: i64) -> Self {
        Self { after, ..self.clone() }
    }
}

impl Fields {
    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    fn get(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }

    fn answer(&self) -> Result<Answer> {
        let number = |name| self.get(name).and_then(|digits| digits.trim().parse().ok()).unwrap_or(0);
        Ok(match self.get("answer") {
            Some("approve") => Answer::Approve,
            Some("deny") => Answer::Deny { reason: self.get("reason").and_then(filled) },
            Some("grant") => Answer::Grant(Terms {
                minutes: number("minutes"),
                calls: number("calls"),
                any_arguments: self.get("reach") == Some("any"),
                release: self.all("release").map(str::to_owned).collect(),
            }),
            _ => return Err(Problem::invalid("the answer is approve, deny or grant")),
        })
    }
}
