//! Making any arguments fit on one bounded line that every JSON reader accepts.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

use crate::text;
use crate::wire::json::{self, Members};
use crate::wire::strict;

/// The longest string kept whole, as JSON text.
const MAX_STRING: usize = 4 << 10;
/// The most that one call's arguments take. Past it the largest members are shortened, then the whole.
const MAX_TOTAL: usize = 32 << 10;
/// How much of a shortened value stays.
const HEAD: usize = 256;
/// The deepest nesting kept as JSON; common readers stop at 128 levels, the record's own included.
const MAX_DEPTH: usize = 100;

pub struct Fitted<'a> {
    pub json: Cow<'a, str>,
    pub shortened: bool,
    /// The value was ambiguous or too deep, so `json` is a string that holds its text.
    pub quoted: bool,
}

/// Fits text that need not be JSON.
pub fn fit_unchecked(text: &str) -> Fitted<'_> {
    if strict::check(text).is_ok() { fit(text) } else { quoted(text) }
}

/// Fits valid JSON.
pub fn fit(text: &str) -> Fitted<'_> {
    if text.len() <= MAX_STRING && is_flat(text) {
        return Fitted { json: Cow::Borrowed(text), shortened: false, quoted: false };
    }
    let Some((mut json, mut shortened)) = compact(text) else { return quoted(text) };
    if json.len() > MAX_TOTAL {
        json = by_member(&json).filter(|json| json.len() <= MAX_TOTAL).unwrap_or_else(|| stand_in(&json));
        shortened = true;
    }
    Fitted { json: Cow::Owned(json), shortened, quoted: false }
}

/// On one line, with too few brackets to be deep. No early exit, so that the loop is vectorized.
fn is_flat(text: &str) -> bool {
    let weight = |byte: u8| u32::from(byte | 0x20 == b'{') + u32::from(byte < b' ') * 128;
    text.bytes().map(weight).sum::<u32>() as usize <= MAX_DEPTH
}

fn quoted(text: &str) -> Fitted<'static> {
    let shortened = text.len() > MAX_STRING;
    Fitted { json: Cow::Owned(if shortened { stand_in(text) } else { json::quote(text) }), shortened, quoted: true }
}

/// The JSON string that takes the place of a long value.
fn stand_in(whole: &str) -> String {
    let digest = hex::encode(Sha256::digest(whole));
    json::quote(&format!("{}… [shortened: {} bytes, sha256 {digest}]", text::head(whole, HEAD), whole.len()))
}

/// `text` without whitespace or long strings, and whether it had long strings. `None` if it is too deep.
fn compact(text: &str) -> Option<(String, bool)> {
    let (mut out, mut rest, mut depth, mut shortened) = (String::new(), text, 0usize, false);
    while let Some(first) = rest.chars().next() {
        let length = if first == '"' { string_length(rest.as_bytes())? } else { first.len_utf8() };
        let (token, after) = rest.split_at_checked(length)?;
        rest = after;
        match first {
            '[' | '{' if depth == MAX_DEPTH => return None,
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if length > MAX_STRING {
            out.push_str(&stand_in(&json::string(token)?));
            shortened = true;
        } else if !first.is_ascii_whitespace() {
            out.push_str(token);
        }
    }
    Some((out, shortened))
}

/// The length of the JSON string that `text` starts with, quotes included.
pub fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Keeps an object's small members, which are usually the ones that say what the call acts on.
fn by_member(object: &str) -> Option<String> {
    let members = Members::of(object)?;
    let members = members.iter().map(|(key, value)| {
        let value = if value.len() > MAX_STRING { Cow::Owned(stand_in(value)) } else { Cow::Borrowed(value) };
        format!("{}:{value}", json::quote(key))
    });
    Some(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
}
