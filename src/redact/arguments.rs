//! Masking a call's arguments for the audit log.

use std::borrow::Cow;

use super::{MASK, Masker, Scope, shapes};
use crate::wire::escape;
use crate::wire::scan::{self, Kind, Scanner};

/// Arguments fit for a record.
#[derive(Debug, PartialEq, Eq)]
pub struct Masked<'a> {
    pub json: Cow<'a, str>,
    pub changed: bool,
}

impl Masker {
    /// Masks credentials, token shapes, patterns and the values of secret-like fields, and keeps every other byte.
    /// Text that is not JSON is masked as plain text.
    pub fn arguments<'a>(&self, json: &'a str) -> Masked<'a> {
        let raw = json.as_bytes();
        let suspect = shapes::may_hold_token_or_field(raw)
            || self.0.credentials.load().may_be_in(raw, Scope::Record)
            || !self.0.patterns.is_empty();
        let masked = if suspect { self.rewrite(json) } else { json.into() };
        Masked { changed: matches!(masked, Cow::Owned(_)), json: masked }
    }

    fn rewrite<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let raw = json.as_bytes();
        let (mut scanner, mut out, mut copied) = (Scanner::new(0, 0), Vec::new(), 0);
        let mut secret_field = false;
        while let Some(mut token) = scanner.next(raw) {
            let text = scanner.text(raw);
            let hides = std::mem::take(&mut secret_field) && !matches!(text, b"true" | b"false" | b"null" | b"\"\"");
            let masked = if hides {
                if token.opens() {
                    let end = std::iter::from_fn(|| scanner.next(raw)).find(|end| end.depth == token.depth);
                    let Some(end) = end else { break };
                    token.end = end.end;
                }
                Some(MASK.as_bytes().to_vec())
            } else if matches!(token.kind, Kind::Key | Kind::String) {
                let inside = scan::inside(text);
                secret_field = token.kind == Kind::Key && shapes::is_secret_name(&inside);
                self.mask(&inside, Scope::Record).map(|(masked, _)| masked)
            } else {
                None
            };
            if let Some(masked) = masked {
                out.extend_from_slice(&raw[copied..token.start as usize]);
                out.push(b'"');
                escape::encode(&masked, &mut out);
                out.push(b'"');
                copied = token.end as usize;
            }
        }
        let rest = json.get(copied..).unwrap_or_default();
        let rest = if scanner.is_complete() { rest.into() } else { self.text(rest) };
        if out.is_empty() { rest } else { (escape::lossy(out) + &rest).into() }
    }
}
