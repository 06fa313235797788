//! Tool definitions: what each tool is, how much damage it can do, and which arguments it takes.

mod canonical;
mod classify;
mod diff;
mod field;
mod field_error;
mod instance;
mod meter;
mod name;
mod rewrite;
mod schema;
pub mod search;
mod subschemas;
mod tool;
mod vocabulary;
pub mod words;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use classify::*;
pub use diff::diff;
pub use field::Field;
pub use field_error::{Fault, FieldError, MAX_FIELD_ERRORS};
pub use schema::Schema;
pub use tool::{HeaderParam, Tool, read_list};

/// How much damage a call can do, from least to most.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Changes nothing.
    Read,
    /// Additive or easily undone.
    Write,
    /// Deletes, overwrites, sends, publishes, merges, deploys, pays or runs arbitrary input.
    #[default]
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
