//! Small things that several templates show. What returns HTML escapes any text that it is given.

use std::borrow::{Borrow, Cow};
use std::fmt;

use askama::filters::{self, Html};

use crate::analysis::report::{self, Group};
use crate::audit::{Event, Row};
use crate::catalog::Class;
use crate::mcp::Outcome;
use crate::text;
use crate::units::Time;
use crate::wire::json;

#[derive(Clone, Copy)]
pub struct Escaper;

impl filters::Escaper for Escaper {
    fn write_escaped_str<W: fmt::Write>(&self, mut out: W, text: &str) -> fmt::Result {
        // After a symbol, U+FE0F only asks for its colour form.
        let is_emoji = |before: &str| {
            before.chars().next_back().is_some_and(|c| c >= '\u{2190}' && !c.is_alphanumeric() && !text::is_hidden(c))
        };
        for piece in text.split_inclusive('\u{fe0f}') {
            let piece = piece.strip_suffix('\u{fe0f}').filter(|before| is_emoji(before)).unwrap_or(piece);
            Html.write_escaped_str(&mut out, &text::visible_lines(piece))?;
        }
        Ok(())
    }
}

/// In UTC, which the script turns into the reader's own time.
pub fn time(time: &Time) -> String {
    time.format(r#"<time datetime="%Y-%m-%dT%H:%M:%S%.3fZ">%b %-d %H:%M:%S UTC</time>"#).to_string()
}

pub fn short_time(time: &Time) -> String {
    time.format(r#"<time datetime="%Y-%m-%dT%H:%M:%SZ" data-short>%b %-d %Y %H:%M UTC</time>"#).to_string()
}

/// The time until `end`, which the script counts down.
pub fn left(end: &Time) -> String {
    let seconds = (*end - chrono::Utc::now()).num_seconds().max(0);
    format!(r#"<span data-left="{seconds}">{}m {:02}s</span>"#, seconds / 60, seconds % 60)
}

pub fn tone(outcome: impl Borrow<Outcome>) -> &'static str {
    group_tone(Group::of(*outcome.borrow()))
}

pub fn group_tone(group: Group) -> &'static str {
    match group {
        Group::Ok => "good",
        Group::Failed => "bad",
        Group::Refused => "warn",
        Group::Open => "plain",
    }
}

pub fn outcome(outcome: impl Borrow<Outcome>) -> String {
    format!(r#"<span class="dot {}">{}</span>"#, tone(outcome.borrow()), outcome.borrow())
}

pub fn class(class: impl Borrow<Class>) -> String {
    let tone = match class.borrow() {
        Class::Read => "good",
        Class::Write => "warn",
        Class::Irreversible => "bad",
    };
    format!(r#"<span class="tag {tone}">{}</span>"#, class.borrow())
}

/// What a call is known by.
pub fn subject(call: &Row) -> Cow<'_, str> {
    let name = call.tool.as_deref().unwrap_or(&call.method);
    text::clip(if name.is_empty() { "(unread)" } else { name }, 128)
}

pub fn millis(millis: impl Borrow<Option<f64>>) -> String {
    millis.borrow().map(report::millis).unwrap_or_default()
}

pub fn bytes(bytes: impl Borrow<Option<u64>>) -> String {
    bytes.borrow().filter(|bytes| *bytes > 0).map(|bytes| report::bytes(bytes as f64)).unwrap_or_default()
}

pub fn hidden(name: &str, value: &str) -> String {
    format!(r#"<input type="hidden" name="{name}" value="{}">"#, escaped(value))
}

/// A labelled text field. `hint` shows while it is empty.
pub fn field(label: &str, name: &str, value: &str, hint: &str) -> String {
    let value = escaped(value);
    format!(
        r#"<label><span>{label}</span><input name="{name}" value="{value}" placeholder="{hint}" autocapitalize="off" autocomplete="off"></label>"#
    )
}

/// A person, or else a key that has no owner, as a link to their timeline.
pub fn person(base: impl fmt::Display, owner: &str, key: &str) -> String {
    let (field, name) = if owner.is_empty() || owner == key { ("key", key) } else { ("owner", owner) };
    if name.is_empty() {
        return String::new();
    }
    let query = serde_urlencoded::to_string([(field, name), ("skip_routine", "true")]).unwrap_or_default();
    format!(r#"<a href="{base}/calls?{}">{}</a>"#, escaped(&query), escaped(name))
}

/// The tone of a line of a diff.
pub fn change(line: &str) -> &'static str {
    match line.bytes().next() {
        Some(b'+') => "good",
        Some(b'-' | b'!') => "bad",
        Some(b'~') => "warn",
        _ => "plain",
    }
}

/// The approval that an event is about.
pub fn approval_of(event: &Event) -> Option<Cow<'_, str>> {
    json::string(json::at(event.details.get(), &["approval_id"])?)
}

/// An event's details as `name: value`, leaving out what is empty.
pub fn details(json: &str) -> String {
    let members = json::Members::of(json).unwrap_or_default();
    let said = members.iter().filter(|(_, value)| !["null", "false", "[]", "{}", "\"\""].contains(value));
    let words =
        |(name, value): (&str, &str)| format!("{}: {}", name.replace('_', " "), text::clip(&detail(value), 400));
    said.map(words).collect::<Vec<_>>().join(" · ")
}

fn detail(json: &str) -> String {
    if let Some(text) = json::string(json) {
        return text.parse::<Time>().map_or(text.into_owned(), |time| time.format("%b %-d %Y %H:%M UTC").to_string());
    }
    match json::items(json) {
        Some(items) => items.into_iter().map(detail).collect::<Vec<_>>().join(", "),
        None if json.starts_with('{') => format!("({})", details(json)),
        None => json.to_owned(),
    }
}

/// One of our messages as HTML, with what it has in backticks as code.
pub fn prose(message: &str) -> String {
    if !message.matches('`').count().is_multiple_of(2) {
        return escaped(message);
    }
    let part =
        |(n, part): (usize, &str)| if n % 2 == 0 { escaped(part) } else { format!("<code>{}</code>", escaped(part)) };
    message.split('`').enumerate().map(part).collect()
}

/// An error's clause as a sentence in HTML. Its first word is left alone unless it is one of ours, since it may be a name.
pub fn sentence(clause: &str) -> String {
    let first_word = clause.split(' ').next().unwrap_or_default();
    let is_ours = "a an the this there no too key you your select".split(' ').any(|word| word == first_word);
    let (first, rest) = clause.split_at(usize::from(is_ours));
    prose(&format!("{}{}.", first.to_ascii_uppercase(), rest.trim_end_matches('.')))
}

fn escaped(text: &str) -> String {
    let mut html = String::new();
    let _ = filters::Escaper::write_escaped_str(&Escaper, &mut html, text);
    html
}
