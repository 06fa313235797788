//! What the policy says about one call. The gate enforces it.

use std::num::NonZeroU32;
use std::time::Duration;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::FieldError;
use crate::units::{Rate, Size};

/// From the loosest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Approve,
    Deny,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Approve => "approve",
            Self::Deny => "deny",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    /// The rule that decided, or the first by name of several. `None` if the class's default did.
    pub rule: Option<String>,
    /// Who must agree if anyone is asked, as also for a budget: every matching rule's `approvers`.
    pub approvers: Vec<Approvers>,
    /// Values to write into the arguments, by path, so that what was judged is what is sent.
    pub fill: Vec<(Vec<String>, Value)>,
    /// Schema failures that are recorded and don't stop the call.
    pub tolerated: Vec<FieldError>,
    /// Rules whose condition failed, with the cause.
    pub errors: Vec<(String, String)>,
    /// Shadow rules that matched, with what they would have done.
    pub shadows: Vec<(String, String)>,
    pub charges: Vec<Charge>,
    pub caps: Vec<Cap>,
    pub results: ResultRule,
    pub dedupe: Option<Duration>,
    pub detach_after: Option<Duration>,
    pub capture: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Verdict {
    #[default]
    Allow,
    Approve(Approval),
    /// `why` is for the model.
    Deny {
        why: String,
    },
    Invalid(Vec<FieldError>),
}

/// Why a person is asked.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Approval {
    /// By name. Empty if it is the class's default that asks.
    pub rules: Vec<String>,
    /// The rules' messages and the failures of their conditions, for the approver.
    pub messages: Vec<String>,
}

/// Who must agree. With none of these, any one approver may.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approvers {
    /// The person at the client, or any approver.
    User,
    /// This many different people, from the group if one is named.
    Group { group: Option<String>, count: u32 },
}

/// An amount to take from a budget.
#[derive(Debug, Clone, PartialEq)]
pub struct Charge {
    pub rule: String,
    /// Which of the rule's accounts, such as `key alice`. A caller in two groups is charged in both.
    pub scope: String,
    /// Never negative.
    pub amount: Decimal,
    pub max: Decimal,
    pub window: Duration,
    pub over: OverBudget,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OverBudget {
    #[default]
    Deny,
    Approve,
}

/// A rule's limit on how often, or how many at once.
#[derive(Debug, Clone, PartialEq)]
pub struct Cap {
    pub rule: String,
    /// Unique among all rules' caps.
    pub scope: String,
    pub rate: Option<Rate>,
    pub concurrent: Option<NonZeroU32>,
}

/// Bounds on a tool's results, in place of the config's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResultRule {
    pub text: Option<Size>,
    pub media: Option<Size>,
}
