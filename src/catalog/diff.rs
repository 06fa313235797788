//! What changed between two definitions of a tool.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::text;

/// The most changes listed; a last line counts the rest.
const MAX_CHANGES: usize = 50;
/// The most of one value that a line shows.
const MAX_SHOWN_BYTES: usize = 400;
/// How much unchanged text is kept before a change in a long value.
const LEAD_BYTES: usize = 40;

/// One line per change: `+ path: new`, `- path: old` or `~ path: old -> new`. Hidden characters are spelled out.
pub fn diff(old: &Value, new: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    compare("", Some(old), Some(new), &mut lines);
    if lines.len() > MAX_CHANGES {
        let rest = lines.split_off(MAX_CHANGES).len();
        lines.push(format!("and {rest} more changes"));
    }
    lines
}

fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, lines: &mut Vec<String>) {
    let line = match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, old.get(key), new.get(key), lines);
            }
            return;
        }
        (Some(old), Some(new)) if old != new => {
            let (old, new) = (old.to_string(), new.to_string());
            // Text added at the end of a long description must not be the part that is left out.
            let shared = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
            let skip = if old.len().max(new.len()) > MAX_SHOWN_BYTES { shared.saturating_sub(LEAD_BYTES) } else { 0 };
            format!("~ {path}: {} -> {}", shown(&old, skip), shown(&new, skip))
        }
        (Some(old), None) => format!("- {path}: {}", shown(&old.to_string(), 0)),
        (None, Some(new)) => format!("+ {path}: {}", shown(&new.to_string(), 0)),
        _ => return,
    };
    lines.push(text::visible(&line).into_owned());
}

fn shown(json: &str, skip: usize) -> String {
    let (skipped, rest) = json.split_at(json.floor_char_boundary(skip));
    format!("{}{}", if skipped.is_empty() { "" } else { "…" }, text::clip(rest, MAX_SHOWN_BYTES))
}
