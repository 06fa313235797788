//! What a report holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{bytes, counted, millis, number};
use super::spread::Percentiles;
use super::timeline::Timeline;
use crate::audit::CallId;
use crate::catalog::Fault;
use crate::mcp::Outcome;
use crate::units::Time;

/// The version of the report's JSON form.
pub const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: u32,
    /// Tool calls; other methods and replays and the gateway's own requests are left out.
    pub calls: u64,
    pub first: Option<Time>,
    pub last: Option<Time>,
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The refusals in `calls` that the log has only as a count. They are not in `outcomes`.
    pub counted_refusals: u64,
    /// What the figures leave out, in words.
    pub caveats: Vec<String>,
    /// Most calls affected first.
    pub findings: Vec<Finding>,
    /// Most called first.
    pub tools: Vec<ToolUse>,
    /// Most calls first; empty if no caller has an owner.
    pub people: Vec<PersonUse>,
    pub timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub upstream: String,
    /// The tool, or the name that was tried; `None` for a finding about a rule or a whole upstream.
    pub tool: Option<String>,
    /// The field, error text or rule that it is about.
    pub subject: Option<String>,
    /// How the field is wrong, for a wrong argument.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// How many calls it affected.
    pub calls: u64,
    pub title: String,
    pub details: Vec<String>,
    pub suggestion: String,
    /// The newest calls that show it.
    pub examples: Vec<CallId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Kind {
    WrongArgument,
    UnknownTool,
    ServerError,
    NoResult,
    RetriedUnchanged,
    Recovered,
    DuplicateSubmit,
    TightPolling,
    Slow,
    CutResults,
    LargeResults,
    NeverCalled,
    RuleFires,
    WouldBeStopped,
    ConditionError,
    AlwaysApproved,
    NeverAnswered,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::WrongArgument => "Wrong argument",
            Self::UnknownTool => "Unknown tool",
            Self::ServerError => "Server error",
            Self::NoResult => "No result",
            Self::RetriedUnchanged => "Retried unchanged",
            Self::Recovered => "Recovered",
            Self::DuplicateSubmit => "Duplicate submit",
            Self::TightPolling => "Tight polling",
            Self::Slow => "Slow",
            Self::CutResults => "Cut results",
            Self::LargeResults => "Large results",
            Self::NeverCalled => "Never called",
            Self::RuleFires => "Rule fires",
            Self::WouldBeStopped => "Would be stopped",
            Self::ConditionError => "Condition error",
            Self::AlwaysApproved => "Always approved",
            Self::NeverAnswered => "Never answered",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ToolUse {
    pub upstream: String,
    pub tool: String,
    pub calls: u64,
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Of the calls that were sent, without any wait for approval.
    pub latency_ms: Option<Percentiles>,
    pub result_bytes: Option<Percentiles>,
    pub total_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct PersonUse {
    /// `None` for all callers that have no owner.
    pub owner: Option<String>,
    pub calls: u64,
    pub outcomes: BTreeMap<Outcome, u64>,
}

impl Report {
    /// Such as `1,204 tool calls from 2027-01-02 09:38:57 to 2027-01-02 11:02:10 UTC`.
    pub fn summary(&self) -> String {
        let moment = |time: Time| time.format("%Y-%m-%d %H:%M:%S");
        match self.first.zip(self.last) {
            Some((first, last)) => {
                format!("{} from {} to {} UTC", counted(self.calls, "tool call"), moment(first), moment(last))
            }
            None => "No tool calls were recorded".into(),
        }
    }
}

impl ToolUse {
    pub fn outcomes_text(&self) -> String {
        outcomes_text(&self.outcomes)
    }

    /// The median, 95th and 99th percentile of latency, then the median, 95th and largest size, as text.
    pub fn figures(&self) -> [String; 6] {
        let latency = self.latency_ms.map(|spread| [spread.p50, spread.p95, spread.p99].map(millis));
        let size = self.result_bytes.map(|spread| [spread.p50, spread.p95, spread.max].map(bytes));
        let [[a, b, c], [d, e, f]] = [latency, size].map(|three| three.unwrap_or_else(|| ["-"; 3].map(String::from)));
        [a, b, c, d, e, f]
    }
}

impl PersonUse {
    pub fn name(&self) -> &str {
        self.owner.as_deref().unwrap_or("(no owner)")
    }

    pub fn outcomes_text(&self) -> String {
        outcomes_text(&self.outcomes)
    }
}

/// Such as `41 ok, 3 invalid`.
fn outcomes_text(outcomes: &BTreeMap<Outcome, u64>) -> String {
    outcomes.iter().map(|(outcome, count)| format!("{} {outcome}", number(*count))).collect::<Vec<_>>().join(", ")
}
