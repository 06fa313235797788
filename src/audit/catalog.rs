//! The catalog's types that records hold.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
/// How much damage a call can do, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Changes nothing.
    Read,
    /// Additive or easily undone.
    Write,
    /// Deletes, overwrites, sends, publishes, merges, deploys, pays or runs arbitrary input.
    Irreversible,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Irreversible];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Irreversible => "irreversible",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|class| class.as_str() == text)
            .ok_or_else(|| format!("`{text}` is not a class; write read, write or irreversible"))
    }
}
/// One argument that does not fit the tool's schema.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldError {
    /// Such as `items[2].amount`; empty for the arguments as a whole.
    pub field: String,
    pub kind: Fault,
    pub expected: String,
    /// The type that came and, if it is short, the value: `string "5000"`.
    pub got: String,
    /// The closest valid value as JSON or, for a name that doesn't exist, the closest declared name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nearest: Option<String>,
}

/// The way in which an argument is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    WrongType,
    Missing,
    UnknownField,
    /// Differs from a declared name only by case, which some servers ignore.
    WrongCase,
    NotInEnum,
    OutOfRange,
    WrongLength,
    WrongFormat,
    Other,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.field.is_empty() { "arguments" } else { &self.field };
        write!(f, "{field}: expected {}, got {}.", self.expected, self.got)?;
        match (&self.nearest, self.kind) {
            (Some(name), Fault::UnknownField | Fault::WrongCase) => write!(f, " Did you mean `{name}`?"),
            (Some(value), _) => write!(f, " Nearest valid value: {value}."),
            (None, _) => Ok(()),
        }
    }
}
