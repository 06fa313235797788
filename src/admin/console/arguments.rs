//! A call's arguments as rows that a person can read. Up to 2 MiB, nothing is left out.
//!
//! Members keep their order and numbers their digits. What is too deep or too plentiful for rows is shown as the
//! JSON text that was sent.

use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};

use crate::text;
use crate::wire::json::{self, Members};

const MAX_DEPTH: usize = 3;
const MAX_ROWS: usize = 1_000;
/// In longer text, hidden characters are spelled out without markup, which would multiply its size.
const MAX_MARKED_BYTES: usize = 256 << 10;
/// A longer value takes a line of its own on a phone.
const SHORT_BYTES: usize = 28;

const SQL_VERBS: [&str; 12] =
    ["select", "insert", "update", "delete", "drop", "truncate", "alter", "create", "grant", "revoke", "merge", "with"];
const SQL_CLAUSES: [&str; 12] =
    ["from", "where", "set", "into", "values", "table", "join", "and", "or", "not", "limit", "cascade"];

/// JSON text, which displays as HTML.
pub struct Arguments<'a>(pub &'a str);

impl Arguments<'_> {
    /// Escaping can make a page six times its text, so of larger arguments only the start of each is drawn.
    const MAX_WHOLE_BYTES: usize = 2 << 20;
    const START_BYTES: usize = 1 << 10;

    pub fn is_cut(&self) -> bool {
        self.0.len() > Self::MAX_WHOLE_BYTES
    }
}

impl fmt::Display for Arguments<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows_left = MAX_ROWS;
        out.write_str(r#"<dl class="arguments">"#)?;
        match Members::of(self.0).and_then(|_| children(self.0, &mut rows_left)) {
            Some(members) if members.is_empty() => {
                out.write_str(r#"<div class="depth0"><dt><small>No arguments</small></dt><dd></dd></div>"#)?
            }
            members if self.is_cut() => {
                for (name, value) in members.unwrap_or_else(|| vec![("JSON".into(), self.0)]) {
                    let [name, value] = [&*name, value].map(|text| text::clip(text, Self::START_BYTES));
                    row(out, &name, &value, 0, &mut 0)?;
                }
            }
            Some(members) => members.iter().try_for_each(|(name, value)| row(out, name, value, 0, &mut rows_left))?,
            None => row(out, "JSON", self.0, MAX_DEPTH, &mut 0)?,
        }
        out.write_str("</dl>")
    }
}

/// The members of an object or the items of an array, if there are rows left for them all.
fn children<'a>(value: &'a str, rows_left: &mut usize) -> Option<Vec<(String, &'a str)>> {
    let over = *rows_left + 1;
    let children: Vec<_> = match Members::of(value) {
        Some(members) => members.iter().take(over).map(|(name, value)| (name.to_owned(), value)).collect(),
        None => {
            json::items(value)?.into_iter().take(over).zip(0..).map(|(item, at)| (format!("[{at}]"), item)).collect()
        }
    };
    *rows_left = rows_left.checked_sub(children.len())?;
    Some(children)
}

fn row(out: &mut fmt::Formatter<'_>, name: &str, value: &str, depth: usize, rows_left: &mut usize) -> fmt::Result {
    let nested = (depth < MAX_DEPTH && value.starts_with(['{', '['])).then(|| children(value, rows_left));
    let nested = nested.flatten().filter(|children| !children.is_empty());
    let width = if nested.is_none() && value.len() > SHORT_BYTES { " long" } else { "" };
    write!(out, r#"<div class="depth{depth}{width}"><dt>"#)?;
    marked(out, name)?;
    out.write_str("</dt><dd>")?;
    match (&nested, json::string(value)) {
        (Some(items), _) if value.starts_with('[') => write!(out, "<small>list of {}</small>", items.len())?,
        (Some(_), _) => {}
        (None, Some(text)) => string(out, &text)?,
        (None, None) => {
            out.write_str(r#"<span class="literal">"#)?;
            marked(out, value)?;
            out.write_str("</span>")?;
        }
    }
    out.write_str("</dd></div>")?;
    nested.iter().flatten().try_for_each(|(name, value)| row(out, name, value, depth + 1, rows_left))
}

fn string(out: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let among = |words: &[&str], word: &str| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let first = text.trim_start().split_once(char::is_whitespace).map_or("", |(first, _)| first);
    out.write_str(r#"<span class="string">"#)?;
    let has_clause = || text.split(is_break).any(|word| among(&SQL_CLAUSES[..6], word));
    if text.len() <= MAX_MARKED_BYTES && among(&SQL_VERBS, first) && has_clause() {
        for piece in text.split_inclusive(is_break) {
            let (word, after) = piece.split_at(piece.trim_end_matches(is_break).len());
            if among(&SQL_VERBS, word) || among(&SQL_CLAUSES, word) {
                write!(out, "<b>{word}</b>")?;
            } else {
                marked(out, word)?;
            }
            marked(out, after)?;
        }
    } else {
        marked(out, text)?;
    }
    out.write_str("</span>")?;
    // Blank lines can push the rest of a value out of sight.
    match text.lines().count() {
        lines @ 6.. => write!(out, " <small>{lines} lines</small>"),
        _ => Ok(()),
    }
}

/// Writes text as HTML, with each invisible character and each unusual space as a boxed code point.
fn marked(out: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if text.len() > MAX_MARKED_BYTES {
        return Html.write_escaped_str(out, &text::visible_lines(text));
    }
    for c in text.chars() {
        if (text::is_hidden(c) || c.is_whitespace()) && !matches!(c, ' ' | '\n' | '\t') {
            write!(out, "<mark>U+{:04X}</mark>", u32::from(c))?;
        } else if c.is_ascii_punctuation() {
            Html.write_escaped_char(&mut *out, c)?;
        } else {
            out.write_char(c)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn html(json: &str) -> String {
        Arguments(json).to_string()
    }

    #[test]
    fn markup_stays_text_and_hidden_characters_show_in_names_and_values() {
        let shown = html(r#"{"<i>\u200b":"<script>a\u202eb\u00a0","sql":"DROP TABLE <u>\u2066"}"#);
        assert!(!["<i>", "<script>", "<u>"].iter().any(|tag| shown.contains(tag)), "{shown}");
        assert!(["200B", "202E", "00A0", "2066"].iter().all(|code| shown.contains(&format!("<mark>U+{code}</mark>"))));
        assert!(shown.contains("<b>DROP</b> <b>TABLE</b>"));
    }

    #[test]
    fn order_digits_and_types_are_kept() {
        let shown = html(r#"{"z":12345678901234567890123.10,"a":"5"}"#);
        let number = shown.find(r#""literal">12345678901234567890123.10<"#).unwrap();
        assert!(number < shown.find(r#""string">5<"#).unwrap());
    }

    #[test]
    fn nothing_is_lost_past_the_limits() {
        let many: Vec<_> = (0..=MAX_ROWS).map(|n| format!("\"k{n}\":{n}")).collect();
        let long = "x".repeat(MAX_MARKED_BYTES);
        for json in [
            format!("{{{},\"end\":\"needle\"}}", many.join(",")),
            format!("{{\"list\":[{}\"needle\"]}}", "0,".repeat(MAX_ROWS)),
            format!("{}\"needle\"{}", "{\"a\":".repeat(100), "}".repeat(100)),
            format!("{{\"text\":\"{long}\u{202e}needle\"}}"),
            "[\"needle\"]".to_owned(),
        ] {
            let shown = html(&json);
            assert!(shown.contains("needle") && !shown.contains('\u{202e}'));
            assert!(shown.matches("<div").count() <= MAX_ROWS);
        }
    }
}
