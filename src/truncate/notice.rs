//! What the model is told about a cut or masked result.

use std::fmt::Write;

use super::read_tool::ReadTool;
use crate::redact::MASK;
use crate::text;
use crate::units::Span;

/// Where the whole result is.
#[derive(Debug, Clone)]
pub enum Rest {
    Kept { result_id: String, lifetime: Span },
    Lost { cause: &'static str },
}

/// How much is shown of one part of a result, and where reading goes on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shown {
    pub bytes: u64,
    pub total_bytes: u64,
    /// The cursor that the reading tool takes.
    pub cursor: String,
    pub(super) count: Option<(u64, u64, &'static str)>,
    pub(super) is_json: bool,
    /// Whether the upstream's own cursor is shown, though items before it are not.
    pub(super) skips_items: bool,
    /// Whether the rest is media too large for a model, which only its link can give.
    pub(super) only_links: bool,
}

/// What is the same in every notice about one result.
#[derive(Debug, Clone, Copy)]
pub struct Notice<'a> {
    pub tool: Option<&'a str>,
    pub rest: &'a Rest,
    /// Whether the client was shown the reading tool.
    pub read_more: bool,
    pub read_tool: ReadTool,
    pub masked: usize,
}

/// How a notice starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Result,
    Error,
    /// A result that succeeded, sent as an error because its structured content had to go
    Unstructured,
}

impl Notice<'_> {
    /// The notice for a result that is one text, of which the first `bytes` are shown.
    pub fn of_text(&self, bytes: u64, total_bytes: u64) -> String {
        self.text(Opening::Result, &Shown { bytes, total_bytes, cursor: bytes.to_string(), ..Shown::default() }, "")
    }

    /// `also` is whole sentences about the result's other parts.
    pub(super) fn text(&self, opening: Opening, shown: &Shown, also: &str) -> String {
        let mut text = String::from(match opening {
            Opening::Result => "Tidegate cut this result to fit. The call itself ran.\n",
            Opening::Error => "Tidegate cut this error to fit. The call itself ran.\n",
            Opening::Unstructured => {
                "The call succeeded and must not be repeated. Tidegate cut its result, and marks it as an error only \
                 because what is left does not fit the output schema.\n"
            }
        });
        let _ = write!(text, "Shown: {} of {} bytes", shown.bytes, shown.total_bytes);
        if let Some((count, total, unit)) = shown.count {
            let _ = write!(text, ", {count} of {total} {unit}");
        }
        text += if shown.is_json { ", as JSON with its longest parts shortened." } else { "." };
        text += also;
        if shown.skips_items {
            text += " The server's own cursor would skip the items that were cut.";
        }
        if self.masked > 0 {
            let _ = write!(text, " {}", masked(self.masked));
        }
        let tool = text::head(self.tool.unwrap_or("the tool"), 64);
        let _ = match self.rest {
            Rest::Kept { result_id, lifetime } if shown.only_links => write!(
                text,
                "\nresult_id: {result_id}\nFor the rest, within {lifetime}, read the resource that is named in its \
                 place, or ask for smaller media. Do not call {tool} again with the same arguments"
            ),
            Rest::Kept { result_id, lifetime } => write!(
                text,
                "\nresult_id: {result_id}\nFor the rest, within {lifetime}, call {}{} with this result_id and \
                 cursor \"{}\", or with search or pointer. Do not call {tool} again for it",
                self.read_tool,
                if self.read_more { "" } else { ", if you have it," },
                shown.cursor,
            ),
            Rest::Lost { cause } => write!(
                text,
                "\nThe rest could not be kept: {cause}. Do not call {tool} again with the same arguments; ask for less \
                 if it only reads"
            ),
        };
        text + ", and do not write this partial content back as if it were whole."
    }
}

const MASKED: &str = "Tidegate masked ";

/// Announces masking.
pub(super) fn masked(count: usize) -> String {
    format!("{MASKED}{count} secret{} as {MASK}; do not write that back.", if count == 1 { "" } else { "s" })
}

/// A block's text or an error's message, without the announcement of masking that ends it; `None` if none does.
pub fn unannounced(text: &str) -> Option<&str> {
    let count = text.rsplit_once(MASKED)?.1.split(' ').next()?.parse().ok()?;
    let notice = masked(count);
    if text == notice { Some("") } else { text.strip_suffix(&format!(" ({notice})")) }
}
