//! One pass over JSON text that refuses all that the scanner is lenient about, and all that parsers disagree on.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{MAX_DEPTH, MAX_VALUES};
use crate::text;
use crate::wire::json::{self, Member, Members};
use crate::wire::scan::{Kind, Scanner, Token};

/// Up to this many keys, comparing each pair is quicker than sorting.
const FEW_KEYS: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Syntax(String),
    #[error("duplicate key {}", json::quote(.0))]
    DuplicateKey(String),
    #[error("nesting is deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("there are more than {MAX_VALUES} values")]
    TooMany,
}

/// Refuses invalid JSON, lone surrogates, numbers beyond a double, duplicate keys and anything past the limits.
pub fn check(text: &str) -> Result<(), Flaw> {
    check_along(text, &[], &mut [])
}

/// Also fills `found` with the members of the whole, then of the object at the first key of `path`, and so on.
/// A place stays as it is if there is no object there.
pub fn check_along<'a>(text: &'a str, path: &[&str], found: &mut [Option<Members<'a>>]) -> Result<(), Flaw> {
    let has_controls = holds_control(text);
    let mut scanner = Scanner::new(0, usize::MAX);
    // The members of all open objects, and for each open object or array its offset and where its members start.
    let (mut members, mut open) = (SmallVec::<[Member<'a>; 16]>::new(), SmallVec::<[(usize, usize); 8]>::new());
    // How many of the open objects lie along the path.
    let (mut along, mut values) = (0, 0);
    for chunk in [text.as_bytes(), b" "] {
        while let Some(token) = scanner.next(chunk) {
            let (mut start, end) = (token.start as usize, token.end as usize);
            let own = text.get(start..end).unwrap_or_default();
            values += usize::from(!matches!(token.kind, Kind::Key | Kind::End));
            match token.kind {
                _ if values > MAX_VALUES => return Err(Flaw::TooMany),
                Kind::Key => {
                    members.push((key(&token, own, has_controls).ok_or_else(|| syntax(text))?, ""));
                    continue;
                }
                Kind::Object | Kind::Array if token.depth >= MAX_DEPTH => return Err(Flaw::TooDeep),
                Kind::Object | Kind::Array => {
                    let is_next =
                        || along == 0 || members.last().map(|(key, _)| &**key) == path.get(along - 1).copied();
                    along += usize::from(token.kind == Kind::Object && token.depth == along && is_next());
                    open.push((start, members.len()));
                    continue;
                }
                Kind::End => {
                    let first;
                    (start, first) = open.pop().unwrap_or_default();
                    no_duplicate(&mut members[first..])?;
                    match found.get_mut(token.depth).filter(|_| token.depth < along) {
                        Some(place) => place.insert(Members::default()).0.extend(members.drain(first..)),
                        None => members.truncate(first),
                    }
                    along = along.min(token.depth);
                }
                Kind::String
                    if (has_controls && holds_control(own)) || !(token.is_plain() || escapes_are_sound(own)) =>
                {
                    return Err(syntax(text));
                }
                Kind::Scalar if !is_finite(own) => return Err(syntax(text)),
                Kind::String | Kind::Scalar => {}
            }
            // An array has no members of its own, so this is a member's value.
            if open.last().is_some_and(|(_, first)| *first < members.len())
                && let Some((_, value)) = members.last_mut()
            {
                *value = text.get(start..end).unwrap_or_default();
            }
        }
    }
    if scanner.is_complete() { Ok(()) } else { Err(syntax(text)) }
}

#[inline]
fn key<'a>(token: &Token, text: &'a str, has_controls: bool) -> Option<Cow<'a, str>> {
    if token.is_plain() && !has_controls { text.get(1..text.len() - 1).map(Cow::Borrowed) } else { json::string(text) }
}

fn no_duplicate(members: &mut [Member<'_>]) -> Result<(), Flaw> {
    let duplicate = if members.len() <= FEW_KEYS {
        (1..members.len()).find(|&at| members[..at].iter().any(|(key, _)| *key == members[at].0))
    } else {
        members.sort_unstable_by(|(a, _), (b, _)| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        members.array_windows().position(|[(a, _), (b, _)]| a == b)
    };
    duplicate.map_or(Ok(()), |at| Err(Flaw::DuplicateKey(text::clip(&members[at].0, 80).into_owned())))
}

fn holds_control(text: &str) -> bool {
    text.bytes().min().is_some_and(|least| least < b' ')
}

/// Whether each escape is one of JSON's, and each surrogate has its other half. The scanner has seen to the hex digits.
fn escapes_are_sound(string: &str) -> bool {
    let is_low = |digit: u8| digit | 0x20 >= b'c';
    let mut rest = string.as_bytes();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        rest = match &rest[at + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'u', b'd' | b'D', first @ b'8'..=b'f', _, _, rest @ ..] => match rest {
                [b'\\', b'u', b'd' | b'D', second, rest @ ..] if !is_low(*first) && is_low(*second) => rest,
                _ => return false,
            },
            [b'u', rest @ ..] => rest,
            _ => return false,
        };
    }
    true
}

fn is_finite(scalar: &str) -> bool {
    let is_short_integer = scalar.len() <= 300 && scalar.bytes().all(|byte| byte.is_ascii_digit());
    is_short_integer || matches!(scalar, "true" | "false" | "null") || scalar.parse().is_ok_and(f64::is_finite)
}

/// serde_json says what is wrong, and where. It stops at the same flaw, so the limits hold for it too.
#[cold]
fn syntax(text: &str) -> Flaw {
    Flaw::Syntax(super::value(text).map_or_else(|error| error.to_string(), |_| "a value can't be read".into()))
}
