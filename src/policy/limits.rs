//! Budgets and prerequisites as they are written, and what a limit is counted by.

use std::str::FromStr;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::written::{given, selector, written_as};
use super::{Expression, List, OverBudget, ToolPattern};
use crate::units::Span;

/// With this bound and the one on decimals, sums of amounts stay exact.
pub const MAX_AMOUNT: u64 = 1_000_000_000_000_000;

/// A count of calls, or a sum, over a sliding window.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// What each call costs, as a CEL expression. Unless set, each costs 1.
    #[serde(default, deserialize_with = "given")]
    pub sum: Option<Expression>,
    pub max: Amount,
    #[serde(deserialize_with = "window")]
    pub window: Span,
    /// Who has a budget of their own; each key unless set.
    #[serde(default, deserialize_with = "selector")]
    pub per: List<Per>,
    #[serde(default)]
    pub over: OverBudget,
}

/// A tool that must have succeeded shortly before.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct After {
    pub tool: ToolPattern,
    #[serde(deserialize_with = "window")]
    pub within: Span,
}

fn window<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Span::deserialize(deserializer)?;
    if span.0.is_zero() {
        Err(serde::de::Error::custom("no call falls in a window of 0; write one such as 10m"))
    } else {
        Ok(span)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Amount(pub Decimal);

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount =
            Decimal::from_str_exact(text).ok().filter(|amount| (Decimal::ZERO..=MAX_AMOUNT.into()).contains(amount));
        amount
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not an amount; write a number from 0 to 10^15, such as 99.50"))
    }
}

written_as!(Amount, "a number", { "type": ["number", "string"], "minimum": 0 });

/// What a limit is counted by.
#[derive(Debug, Clone)]
pub enum Per {
    All,
    Key,
    Group,
    Upstream,
    Tool,
    Value(Expression),
}

impl FromStr for Per {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "all" => Self::All,
            "key" => Self::Key,
            "group" => Self::Group,
            "upstream" => Self::Upstream,
            "tool" => Self::Tool,
            _ if text.contains(['.', '(', '[']) => match text.parse::<Expression>()? {
                value if value.may_be_a_label() => Self::Value(value),
                _ => return Err(format!("can't count per `{text}`, which is never a string or a number")),
            },
            _ => return Err(format!("can't count per `{text}`; write key, group, upstream, tool, all or args.{text}")),
        })
    }
}

written_as!(Per, "key, group, upstream, tool, all or an expression such as args.customer", {
    "type": "string", "examples": ["key", "group", "upstream", "tool", "all", "args.customer"]
});

impl Per {
    pub(super) fn expression(&self) -> Option<&Expression> {
        if let Self::Value(expression) = self { Some(expression) } else { None }
    }
}
