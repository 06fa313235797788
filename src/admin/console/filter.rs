//! A query string that selects from the audit log, for the Calls page, the API and the commands that use it.

use std::ops::Not;

use chrono::{NaiveDate, NaiveDateTime};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::problem::{Problem, Result};
use crate::audit::Query;
use crate::catalog::Class;
use crate::mcp::Outcome;
use crate::units::{self, Time};

pub const MAX_PAGE: usize = 1_000;
const USUAL_PAGE: usize = 100;

/// An empty field narrows nothing, and is left out when the filter is written.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub since: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub until: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub owner: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub upstream: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tool: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rule: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub class: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub approval_id: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub skip_routine: bool,
    /// Separated by commas.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub outcome: String,
    pub events: Option<bool>,
    pub limit: Option<usize>,
    /// The time zone of a `since` or `until` that names none, such as `Europe/Paris`. UTC unless set.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
}

impl Filter {
    pub(super) fn query(&self) -> Result<Query> {
        let named = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned);
        let outcome = |name: &str| {
            let known = || Outcome::ALL.map(Outcome::as_str).join(", ");
            Outcome::from_str(name, false)
                .map_err(|_| Problem::invalid(format!("`{name}` is not an outcome; write any of {}", known())))
        };
        let moment = |text: &str| moment(text, &self.zone);
        Ok(Query {
            since: named(&self.since).as_deref().map(moment).transpose()?,
            until: named(&self.until).as_deref().map(moment).transpose()?,
            owner: named(&self.owner),
            key: named(&self.key),
            upstream: named(&self.upstream),
            method: named(&self.method),
            tool: named(&self.tool),
            rule: named(&self.rule),
            class: named(&self.class).map(|class| class.parse::<Class>()).transpose().map_err(Problem::invalid)?,
            approval_id: named(&self.approval_id),
            skip_routine: self.skip_routine,
            outcomes: self.outcome.split(',').filter(|name| !name.is_empty()).map(outcome).collect::<Result<_>>()?,
            events: self.events.unwrap_or(false),
            ..Query::default()
        })
    }

    pub(super) fn page_size(&self) -> Result<usize> {
        let size = Some(self.limit.unwrap_or(USUAL_PAGE)).filter(|size| (1..=MAX_PAGE).contains(size));
        size.ok_or_else(|| Problem::invalid(format!("`limit` is from 1 to {MAX_PAGE}")))
    }
}

impl From<&Query> for Filter {
    fn from(query: &Query) -> Self {
        let time = |time: Option<Time>| time.map(|time| time.to_rfc3339()).unwrap_or_default();
        let name = |name: &Option<String>| name.clone().unwrap_or_default();
        Self {
            since: time(query.since),
            until: time(query.until),
            owner: name(&query.owner),
            key: name(&query.key),
            upstream: name(&query.upstream),
            method: name(&query.method),
            tool: name(&query.tool),
            rule: name(&query.rule),
            class: query.class.map(|class| class.to_string()).unwrap_or_default(),
            approval_id: name(&query.approval_id),
            skip_routine: query.skip_routine,
            outcome: query.outcomes.iter().map(|outcome| outcome.as_str()).collect::<Vec<_>>().join(","),
            events: Some(query.events),
            limit: query.limit,
            zone: String::new(),
        }
    }
}

fn moment(text: &str, zone: &str) -> Result<Time> {
    let midnight = || NaiveDate::parse_from_str(text, "%F").ok().map(NaiveDateTime::from);
    let local =
        ["%F %R", "%F %T", "%FT%R", "%FT%T"].iter().find_map(|form| NaiveDateTime::parse_from_str(text, form).ok());
    if let Some((local, zone)) = local.or_else(midnight).zip(zone.parse::<chrono_tz::Tz>().ok())
        && let Some(time) = local.and_local_timezone(zone).earliest()
    {
        return Ok(time.to_utc());
    }
    units::moment(text, chrono::Utc::now()).map_err(|hint| Problem::invalid(format!("`{text}` is not a time; {hint}")))
}
