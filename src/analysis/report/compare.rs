//! What became of an earlier report's findings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::content::{Kind, Report};
use crate::catalog::Fault;

/// The part of a report's JSON form that a comparison needs.
#[derive(Deserialize)]
pub struct Baseline {
    findings: Vec<Found>,
    tools: Vec<Used>,
}

#[derive(Deserialize)]
struct Found {
    kind: Kind,
    upstream: String,
    tool: Option<String>,
    subject: Option<String>,
    fault: Option<Fault>,
    calls: u64,
    title: String,
}

#[derive(Deserialize)]
struct Used {
    upstream: String,
    tool: String,
    calls: u64,
}

/// One finding in either report, or in both.
#[derive(Debug, Serialize)]
pub struct Change {
    pub state: State,
    pub kind: Kind,
    pub upstream: String,
    pub tool: Option<String>,
    pub subject: Option<String>,
    /// The newer report's, if it has the finding.
    pub title: String,
    pub before: Share,
    pub after: Share,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    New,
    Remains,
    /// Its tool was not called again, so nothing shows that it is gone.
    Untested,
    Gone,
}

/// The calls that a finding affected, of those to its tool or else to its upstream.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Share {
    pub calls: u64,
    pub of: u64,
}

impl Baseline {
    pub fn of(report: &Report) -> serde_json::Result<Self> {
        serde_json::from_value(serde_json::to_value(report)?)
    }

    /// New findings first, and those that are gone last.
    pub fn changes(&self, now: &Self) -> Vec<Change> {
        let mut paired = BTreeMap::<_, (&str, [Option<u64>; 2])>::new();
        for (side, report) in [self, now].into_iter().enumerate() {
            for found in &report.findings {
                let key = (found.kind, &found.upstream, &found.tool, &found.subject, found.fault);
                let (title, calls) = paired.entry(key).or_default();
                *title = &found.title;
                *calls[side].get_or_insert(0) += found.calls;
            }
        }
        let mut changes = Vec::new();
        for ((kind, upstream, tool, subject, _), (title, [before, after])) in paired {
            let of_tool = tool.as_deref().filter(|_| kind != Kind::UnknownTool);
            let share = |report: &Self, calls: Option<u64>| {
                let used = report.tools.iter().filter(|used| used.upstream == *upstream);
                let of = used.filter(|used| of_tool.is_none_or(|tool| used.tool == tool)).map(|used| used.calls).sum();
                Share { calls: calls.unwrap_or(0), of }
            };
            let state = match (before, after) {
                (None, _) => State::New,
                (Some(_), Some(_)) => State::Remains,
                (Some(_), None) if share(now, None).of == 0 => State::Untested,
                (Some(_), None) => State::Gone,
            };
            changes.push(Change {
                state,
                kind,
                upstream: upstream.clone(),
                tool: tool.clone(),
                subject: subject.clone(),
                title: title.into(),
                before: share(self, before),
                after: share(now, after),
            });
        }
        changes.sort_by_key(|change| (change.state, std::cmp::Reverse(change.after.calls.max(change.before.calls))));
        changes
    }
}

impl Change {
    /// The state, the two shares and the title.
    pub fn cells(&self) -> Vec<String> {
        let state = ["new", "remains", "not called again", "gone"][self.state as usize];
        let [before, after] = [self.before, self.after].map(|Share { calls, of }| format!("{calls} of {of}"));
        vec![state.into(), before, after, self.title.clone()]
    }
}
