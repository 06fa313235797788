//! What came of each run of a case, and the sums over runs.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One case with all its runs: a line of `eval --json`.
#[derive(Serialize, Deserialize)]
pub struct CaseResult {
    pub case: String,
    pub line: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_by: Option<String>,
    /// Set on the results that the others are compared with.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub baseline: bool,
    pub runs: Vec<Run>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Run {
    /// `None` if the case makes the first call itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Action>,
    /// What the model did after the forced answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub then: Option<Action>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reaction: Option<Reaction>,
    /// Why a request failed. Such a run is neither passed nor failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
}

/// One scored turn of the model.
#[derive(Serialize, Deserialize)]
pub struct Action {
    pub expected: String,
    /// By its server's own name; `None` if no tool was called.
    pub tool: Option<String>,
    /// The model's own text.
    pub arguments: Option<String>,
    /// Whether the tool, or calling none, was right.
    pub selection: bool,
    /// What is wrong with the arguments of the right tool.
    pub faults: Vec<Fault>,
}

/// One thing that is wrong with a call's arguments.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    /// Empty for the arguments as a whole.
    pub field: String,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    /// Another call, and a right one.
    Corrected,
    /// The same tool with the same arguments.
    Repeated,
    /// The same tool with other arguments, which are not right.
    StillWrong,
    /// Another tool, which is not right.
    StartedOver,
    /// No tool.
    Stopped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Score {
    pub right: u64,
    pub of: u64,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub selection: Score,
    pub arguments: Score,
    /// The actions after a forced answer.
    pub recovery: Score,
    /// Runs in which everything was right.
    pub passed: Score,
    pub incomplete: u64,
    pub reactions: BTreeMap<Reaction, u64>,
}

impl Action {
    pub fn is_right(&self) -> bool {
        self.selection && self.faults.is_empty()
    }

    fn problem(&self) -> Option<String> {
        if !self.selection {
            return Some(format!("expected {}, got {}", self.expected, self.tool.as_deref().unwrap_or("no tool")));
        }
        let faults: Vec<_> = self.faults.iter().map(|fault| fault.message.as_str()).collect();
        (!faults.is_empty()).then(|| faults.join(" "))
    }
}

impl Run {
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.first.iter().chain(&self.then)
    }

    /// The first thing that the model did wrong.
    pub fn problem(&self) -> Option<String> {
        self.first.as_ref().and_then(Action::problem).or_else(|| {
            let problem = self.then.as_ref()?.problem()?;
            Some(format!("then {}: {problem}", self.reaction?.words()))
        })
    }
}

impl Reaction {
    pub fn words(self) -> &'static str {
        match self {
            Self::Corrected => "corrected",
            Self::Repeated => "repeated unchanged",
            Self::StillWrong => "still wrong",
            Self::StartedOver => "started over",
            Self::Stopped => "stopped",
        }
    }
}

impl CaseResult {
    pub fn passed(&self) -> Score {
        Totals::of([self]).passed
    }
}

impl Score {
    fn add(&mut self, right: bool) {
        self.right += u64::from(right);
        self.of += 1;
    }

    /// From 0 to 1; `None` if nothing was scored.
    pub fn rate(self) -> Option<f64> {
        (self.of > 0).then(|| self.right as f64 / self.of as f64)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded down, so that 100% means all.
        match (100 * self.right).checked_div(self.of) {
            Some(percent) => write!(f, "{} of {} ({percent}%)", self.right, self.of),
            None => f.write_str("not scored"),
        }
    }
}

impl Totals {
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a CaseResult>) -> Self {
        let mut totals = Self::default();
        for run in cases.into_iter().flat_map(|case| &case.runs) {
            if let Some(first) = &run.first {
                totals.selection.add(first.selection);
                if first.selection && first.tool.is_some() {
                    totals.arguments.add(first.faults.is_empty());
                }
            }
            if let Some((then, reaction)) = run.then.as_ref().zip(run.reaction) {
                totals.recovery.add(then.is_right());
                *totals.reactions.entry(reaction).or_default() += 1;
            }
            match run.incomplete {
                Some(_) => totals.incomplete += 1,
                None => totals.passed.add(run.actions().all(Action::is_right)),
            }
        }
        totals
    }
}
