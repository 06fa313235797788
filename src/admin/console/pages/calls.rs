//! The audit log, with the calls that are held above it. For one person or key, it is their timeline.

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::assets;
use super::budgets::{self, Gauge};
use super::visit::{Frame, Visit, ask, draw};
use crate::admin::action::Action;
use crate::admin::console::filter::Filter;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::reads::{Page, SEARCH_FOR};
use crate::admin::console::show;
use crate::analysis::report::Group;
use crate::approval::{self, Approval, Grant};
use crate::audit::{self, Entry};
use crate::auth::Key;
use crate::catalog::Class;
use crate::config::Upstream;
use crate::mcp::Outcome;
use crate::policy::ToolPattern;
use crate::principal::{Right, same_person};
use crate::text;

/// The most held calls, budgets, grants and keys that are listed beside the log.
const MAX_BESIDE: usize = 20;

#[derive(Template)]
#[template(path = "calls.html", config = "src/admin/console/askama.toml")]
struct Calls {
    frame: Frame,
    filter: Filter,
    found: Found,
    /// Why the filter was refused.
    cause: Option<String>,
}

#[derive(Default)]
struct Found {
    page: Page,
    /// Newest first. The log has such a call only once it is sent or answered.
    held: Vec<Approval>,
    subject: Option<Subject>,
}

/// What is in force for the one person or key that the filter names.
struct Subject {
    name: String,
    keys: Vec<Key>,
    budgets: Vec<Gauge>,
    grants: Vec<Grant>,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(mut filter): Query<Filter>) -> Result<Response> {
    filter.events.get_or_insert(true);
    let (status, found, cause) = match find(&visit, &filter).await {
        Ok(found) => (StatusCode::OK, found, None),
        Err(Problem(status, cause)) => (status, Found::default(), Some(cause)),
    };
    let frame = visit.frame("Calls").await?;
    Ok((status, draw(move || Calls { frame, filter, found, cause }).await?).into_response())
}

async fn find(visit: &Visit, filter: &Filter) -> Result<Found> {
    let (query, page) = (filter.query()?, visit.console.log_page(&visit.who, filter, Some(SEARCH_FOR)).await?);
    Ok(Found { held: held(visit, &query).await?, subject: subject(visit, &query, &page).await?, page })
}

async fn held(visit: &Visit, query: &audit::Query) -> Result<Vec<Approval>> {
    let wants_held = query.until.is_none()
        && query.method.as_ref().is_none_or(|method| method == "tools/call")
        && (query.outcomes.is_empty() || query.outcomes == [Outcome::Pending]);
    if !wants_held {
        return Ok(Vec::new());
    }
    let person = query.key.clone().or(query.owner.clone()).unwrap_or_default();
    let filter =
        approval::Filter { person, upstream: query.upstream.clone().unwrap_or_default(), ..Default::default() };
    let pattern = query.tool.as_ref().and_then(|tool| tool.parse::<ToolPattern>().ok());
    let matches = |held: &Approval| {
        let by_pattern = |pattern: &ToolPattern| pattern.matches(Upstream::name_in(&held.upstream), &held.tool);
        query.tool.as_ref().is_none_or(|tool| *tool == held.tool || pattern.as_ref().is_some_and(by_pattern))
            && query.key.as_ref().is_none_or(|key| *key == held.key)
            && query.owner.as_ref().is_none_or(|owner| same_person(owner, &held.owner))
            && query.rule.as_ref().is_none_or(|rule| held.need.rules.contains(rule))
            && query.approval_id.as_ref().is_none_or(|id| *id == held.id)
            && query.class.is_none_or(|class| class == held.class)
            && query.since.is_none_or(|since| since <= held.opened)
    };
    let waiting = ask!(visit, Action::ListApprovals(filter), Approvals);
    Ok(waiting.into_iter().rev().map(|shown| shown.approval).filter(matches).collect())
}

async fn subject(visit: &Visit, query: &audit::Query, page: &Page) -> Result<Option<Subject>> {
    let Some(name) = query.key.clone().or(query.owner.clone()) else { return Ok(None) };
    let is_theirs = |key: &str, owner: Option<&str>| match &query.key {
        Some(wanted) => key == wanted,
        None => same_person(owner.unwrap_or(key), &name),
    };
    let mut keys = if visit.who.may(Right::Audit) { ask!(visit, Action::ListKeys, Keys) } else { Vec::new() };
    keys.retain(|key| is_theirs(&key.name, key.owner.as_deref()));
    let mut grants = ask!(visit, Action::ListGrants, Grants);
    grants.retain(|grant| is_theirs(&grant.key, Some(&grant.owner)));
    let usage = ask!(visit, Action::ListBudgets, Budgets);

    // Someone who calls with a token has no key, and is known only from their calls.
    let calls =
        || page.entries.iter().filter_map(|entry| if let Entry::Call(call) = entry { Some(call) } else { None });
    let names = keys.iter().map(|key| &key.name).chain(calls().map(|call| &call.key)).chain(&query.key);
    let groups = keys.iter().flat_map(|key| &key.groups).chain(calls().take(1).flat_map(|call| &call.groups));
    let (names, groups): (Vec<_>, Vec<_>) = (names.map(String::as_str).collect(), groups.cloned().collect());
    let budgets = budgets::of_caller(usage, &names, &name, &groups);
    Ok(Some(Subject { name, keys, budgets, grants }))
}

impl Calls {
    /// The `outcome` that selects every refusal.
    fn refusals(&self) -> String {
        let refusals = Outcome::ALL.into_iter().filter(|outcome| Group::of(*outcome) == Group::Refused);
        refusals.map(Outcome::as_str).collect::<Vec<_>>().join(",")
    }

    /// The address of the next page.
    fn older(&self) -> Option<String> {
        Some(self.frame.link("/calls", Filter { until: self.found.page.older?.to_rfc3339(), ..self.filter.clone() }))
    }
}
