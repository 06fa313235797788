//! Traffic and budgets at a glance, the freeze switch, and the report on the tools.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::Query;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use serde::Deserialize;

use super::assets;
use super::budgets::Gauge;
use super::visit::{Frame, Visit, ask, draw, filled};
use crate::admin::action::Action;
use crate::admin::console::background::Built;
use crate::admin::console::chart::Traffic;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::show;
use crate::analysis::report::{self, Group, Report};
use crate::limit::Scope;
use crate::store::Forecast;

const MAX_BUDGETS: usize = 50;

#[derive(Template)]
#[template(path = "overview.html", config = "src/admin/console/askama.toml")]
struct Overview {
    frame: Frame,
    stretch: Stretch,
    built: Option<Arc<Built<Traffic>>>,
    budgets: Vec<Gauge>,
    /// How long the disk will last: a tone, and words.
    disk: Option<(&'static str, String)>,
    /// A freeze that was refused, and why.
    switch: Switch,
    cause: Option<String>,
}

#[derive(Template)]
#[template(path = "report.html", config = "src/admin/console/askama.toml")]
struct ReportPage {
    frame: Frame,
    stretch: Stretch,
    built: Option<Arc<Built<Report>>>,
}

/// How far back a page looks.
#[derive(Clone, Copy)]
struct Stretch {
    name: &'static str,
    span: Duration,
}

#[derive(Default, Deserialize)]
pub struct Last {
    last: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Switch {
    owner: String,
    key: String,
    upstream: String,
    reason: String,
    force: bool,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(last): Query<Last>) -> Result<Response> {
    let page = overview(&visit, last).await?;
    draw(move || page).await
}

async fn overview(visit: &Visit, last: Last) -> Result<Overview> {
    let stretch = Stretch::named(last.last.as_deref().unwrap_or("1h"))?;
    let built = visit.console.traffic(&visit.who, stretch.span).await?;
    let mut budgets: Vec<_> =
        ask!(visit, Action::ListBudgets, Budgets).into_iter().map(|usage| Gauge::new(usage, None)).collect();
    budgets.sort_by(|a, b| b.percent.total_cmp(&a.percent));
    let frame = visit.frame("Overview").await?;
    let disk = visit.console.gateway.services().journal.health().disk.map(|forecast| outlook(&forecast));
    Ok(Overview { frame, stretch, built, budgets, disk, switch: Switch::default(), cause: None })
}

fn outlook(disk: &Forecast) -> (&'static str, String) {
    let room = format!("The audit log has room for {} more", report::bytes(disk.available as f64));
    match disk.lasts.map(|lasts| lasts.as_secs() / 3600) {
        _ if disk.available == 0 => ("bad", "The audit log has no room left, so calls are refused.".into()),
        Some(0) => ("bad", format!("{room}: under an hour at the present rate. Then calls are refused.")),
        Some(hours @ 1..72) => {
            ("warn", format!("{room}: about {hours} h at the present rate. Then calls are refused."))
        }
        Some(hours) => ("plain", format!("{room}: about {} days at the present rate.", report::number(hours / 24))),
        None => ("plain", format!("{room}, and the disk is not filling.")),
    }
}

pub async fn report(Extension(visit): Extension<Visit>, Query(last): Query<Last>) -> Result<Response> {
    let stretch = Stretch::named(last.last.as_deref().unwrap_or("24h"))?;
    let (built, frame) = (visit.console.report(&visit.who, stretch.span).await?, visit.frame("Report").await?);
    draw(move || ReportPage { frame, stretch, built }).await
}

pub async fn freeze(Extension(visit): Extension<Visit>, Form(switch): Form<Switch>) -> Result<Response> {
    let scope = Scope { owner: filled(&switch.owner), key: filled(&switch.key), upstream: filled(&switch.upstream) };
    let Err(problem) =
        visit.perform(Action::Freeze { scope, reason: filled(&switch.reason), force: switch.force }).await
    else {
        return Ok(visit.back("frozen").into_response());
    };
    let Ok(page) = overview(&visit, visit.query_of_page()).await else { return Err(problem) };
    let Problem(status, cause) = problem;
    Ok((status, draw(move || Overview { switch, cause: Some(cause), ..page }).await?).into_response())
}

/// The scope comes in the address, where it keeps every byte.
pub async fn unfreeze(Extension(visit): Extension<Visit>, Query(scope): Query<Scope>) -> Result<Redirect> {
    visit.perform(Action::Unfreeze { scope }).await.map(|_| visit.back("unfrozen"))
}

impl Stretch {
    const CHOICES: [(&str, u64); 4] = [("5m", 5), ("1h", 60), ("24h", 24 * 60), ("7d", 7 * 24 * 60)];

    fn named(wanted: &str) -> Result<Self> {
        let choice = Self::CHOICES.into_iter().find(|(name, _)| *name == wanted);
        let (name, minutes) = choice.ok_or_else(|| Problem::invalid("`last` is 5m, 1h, 24h or 7d"))?;
        Ok(Self { name, span: Duration::from_secs(minutes * 60) })
    }
}
