//! The operator's own patterns.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A regular expression whose matches are masked.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Pattern(regex::bytes::Regex);

impl Pattern {
    pub(super) fn find(&self, text: &[u8], mut from: usize, found: &mut Vec<Range<usize>>) {
        while let Some(secret) = text.get(from).and_then(|_| self.0.find_at(text, from)) {
            from = secret.end() + usize::from(secret.is_empty());
            found.extend((!secret.is_empty()).then(|| secret.range()));
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // The text engine refuses a pattern that could match half a character.
        let regex = regex::Regex::new(&text).and_then(|_| regex::bytes::Regex::new(&text));
        match regex {
            Ok(regex) if regex.is_match(b"") => {
                Err(format!("`{text}` matches empty text; make it require at least one character"))
            }
            Ok(regex) => Ok(Self(regex)),
            Err(error) => Err(format!("`{text}` is not a regular expression: {error}")),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().into()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}
