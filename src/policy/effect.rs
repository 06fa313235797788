//! The values that a rule's effects take.

use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use super::written::{given, written_as};
use crate::units::Size;

/// What to do with a call, from loosest to strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Allow, Self::Approve, Self::Deny]
            .into_iter()
            .find(|action| action.as_str() == text)
            .ok_or_else(|| format!("`{text}` is not an action; write allow, approve or deny"))
    }
}

written_as!(Action, "allow, approve or deny", { "enum": ["allow", "approve", "deny"] });

/// What happens to a call that would go over a budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OverBudget {
    #[default]
    Deny,
    Approve,
}

/// Bounds on a result. Among matching rules the smallest wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResultRule {
    pub text: Option<Size>,
    pub media: Option<Size>,
}

impl ResultRule {
    /// The smallest bound, which leaves room for the longest notice and a little data.
    pub const MIN_BOUND: usize = 1000;
    /// The largest bound on text, since a cut result and a page are built in memory.
    pub const MAX_TEXT: usize = 64 << 20;

    pub(super) fn is_in_range(&self) -> bool {
        self.text.is_none_or(|text| (Self::MIN_BOUND..=Self::MAX_TEXT).contains(&text.bytes()))
            && self.media.is_none_or(|media| media.bytes() >= Self::MIN_BOUND)
    }
}

/// Who must agree to a call. Serialized as it is written in a rule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Approvers {
    /// The person at the client.
    User,
    /// This many different people, at least one; of any group if none is named.
    Group { group: Option<String>, count: u32 },
}

/// Any one approver.
impl Default for Approvers {
    fn default() -> Self {
        Self::Group { group: None, count: 1 }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ApproversMap {
    /// Only approvers in this group count.
    #[serde(default, deserialize_with = "given")]
    group: Option<String>,
    /// How many different people; 1 unless set.
    count: Option<NonZeroU32>,
}

impl From<ApproversMap> for Approvers {
    fn from(map: ApproversMap) -> Self {
        Self::Group { group: map.group, count: map.count.map_or(1, NonZeroU32::get) }
    }
}

impl FromStr for Approvers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "user" => Ok(Self::User),
            _ => Err(format!("write `user` for the person at the client, or {{ group: {text} }} for a group")),
        }
    }
}

impl Serialize for Approvers {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self::Group { group, count } = self else { return serializer.serialize_str("user") };
        let mut map = serializer.serialize_map(None)?;
        if let Some(group) = group {
            map.serialize_entry("group", group)?;
        }
        map.serialize_entry("count", count)?;
        map.end()
    }
}

impl std::fmt::Display for Approvers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::User => f.write_str("the person at the client"),
            Self::Group { group: Some(group), count } => write!(f, "{count} of the group {group}"),
            Self::Group { group: None, count: 1 } => f.write_str("any approver"),
            Self::Group { group: None, count } => write!(f, "any {count} approvers"),
        }
    }
}

written_as!(Approvers or ApproversMap, "user, or { group: NAME, count: N }", { "const": "user" });
