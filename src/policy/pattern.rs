//! Names and globs in selectors.

use std::fmt;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};

use super::written::written_as;
use crate::text;

/// A name, or a glob with `*`, `?`, `[abc]` and `{a,b}`. Case counts.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.glob.as_ref().map_or(self.text == name, |glob| glob.is_match(name))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shown = text::visible(text);
        if text.is_empty() || text.trim() != text || shown != text {
            return Err(format!("`{shown}` is empty or has stray invisible characters; write a name or a glob"));
        }
        if text.contains(',') && !text.contains(['{', ':']) {
            return Err(format!("`{text}` would be one name with a comma in it; write a list, as in [{text}]"));
        }
        let glob =
            text.contains(['*', '?', '[', '{', '\\']).then(|| GlobBuilder::new(text).backslash_escape(true).build());
        let glob = glob.transpose().map_err(|error| format!("`{text}` is not a valid glob: {}", error.kind()))?;
        Ok(Self { text: text.to_owned(), glob: glob.map(|glob| glob.compile_matcher()) })
    }
}

written_as!(Pattern, "a name or a glob", { "type": "string" });

/// A tool's name or a glob, on any upstream or, as `upstream/tool`, on some.
#[derive(Debug, Clone)]
pub struct ToolPattern {
    /// A tool's own name may hold a slash, so the text is always tried whole too.
    whole: Pattern,
    narrowed: Option<(Pattern, Pattern)>,
}

impl ToolPattern {
    pub fn matches(&self, upstream: &str, name: &str) -> bool {
        self.whole.matches(name)
            || self.narrowed.as_ref().is_some_and(|(on, tool)| on.matches(upstream) && tool.matches(name))
    }

    pub(super) fn spells_out(&self, upstream: &str, name: &str) -> bool {
        self.whole.text == name
            || self.narrowed.as_ref().is_some_and(|(on, tool)| on.matches(upstream) && tool.text == name)
    }

    /// The part that stands for the tool.
    pub fn tool(&self) -> &str {
        self.narrowed.as_ref().map_or(&self.whole, |(_, tool)| tool).as_str()
    }
}

impl FromStr for ToolPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = text.parse()?;
        if text.contains(' ') && text.split(' ').all(|word| word.contains(['_', '*'])) {
            return Err(format!("`{text}` would be one name with a space in it; put commas between names"));
        }
        let narrowed = match text.split_once('/') {
            Some((upstream, tool)) => Some((upstream.parse()?, tool.parse()?)),
            None => None,
        };
        Ok(Self { whole, narrowed })
    }
}

impl fmt::Display for ToolPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.whole.text)
    }
}

written_as!(ToolPattern, "a tool's name, a glob or upstream/tool", { "type": "string" });
