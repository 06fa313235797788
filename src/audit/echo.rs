//! Keeping a value that was masked in a call's arguments out of the error texts that quote it.
//!
//! A password has no shape: only its field's name gave it away, and an error text does not repeat the name in JSON.

use std::borrow::Cow;

use serde_json::Value;

use crate::redact::MASK;
use crate::wire::scan::Scanner;
use crate::wire::{json, strict};

/// The most values remembered for one call, the lengths between which they are, and the largest arguments searched.
const MAX_VALUES: usize = 16;
const LENGTHS: std::ops::RangeInclusive<usize> = 3..=256;
const MAX_SEARCHED: usize = 1 << 20;

/// The values that masking took out of one call's arguments.
#[derive(Default, Clone)]
pub struct Hidden(Vec<String>);

impl Hidden {
    pub fn between(original: &str, masked: &str) -> Self {
        let mut hidden = Self::default();
        if original.len() <= MAX_SEARCHED
            && let (Ok(original), Ok(masked)) = (strict::value(original), strict::value(masked))
        {
            hidden.collect(&original, &masked);
        }
        hidden.0.sort_by_key(|value| std::cmp::Reverse(value.len()));
        hidden
    }

    fn collect(&mut self, original: &Value, masked: &Value) {
        let whole = masked == MASK;
        match original {
            Value::Object(members) => {
                members.iter().for_each(|(key, value)| self.collect(value, if whole { masked } else { &masked[key] }));
            }
            Value::Array(items) => {
                (0..).zip(items).for_each(|(at, item)| self.collect(item, if whole { masked } else { &masked[at] }));
            }
            Value::String(text) if whole => self.keep(text.clone()),
            Value::Number(number) if whole => self.keep(number.to_string()),
            _ => {}
        }
    }

    fn keep(&mut self, value: String) {
        if self.0.len() < MAX_VALUES && LENGTHS.contains(&value.len()) {
            self.0.push(value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` without the values, whether they stand in it plainly or as in a JSON string.
    pub fn mask<'a>(&self, mut text: Cow<'a, str>) -> Cow<'a, str> {
        for value in &self.0 {
            let quoted = json::quote(value);
            for spelling in [quoted.get(1..quoted.len() - 1).unwrap_or(value), value] {
                if text.contains(spelling) {
                    text = text.replace(spelling, MASK).into();
                }
            }
        }
        text
    }

    /// As [`Self::mask`], within each string of JSON text.
    pub fn mask_strings<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        if self.is_empty() {
            return text;
        }
        let (mut out, mut rest) = (String::with_capacity(text.len()), &*text);
        while let Some((before, from_quote)) = rest.find('"').and_then(|quote| rest.split_at_checked(quote))
            && let Some((string, after)) =
                string_length(from_quote.as_bytes()).and_then(|n| from_quote.split_at_checked(n))
        {
            out.push_str(before);
            match json::string(string).map(|plain| (self.mask(Cow::Borrowed(&plain)).into_owned(), plain)) {
                Some((masked, plain)) if masked != plain && !after.trim_start().starts_with(':') => {
                    out.push_str(&json::quote(&masked));
                }
                _ => out.push_str(string),
            }
            rest = after;
        }
        Cow::Owned(out + rest)
    }
}

/// The length of the JSON string that `text` starts with, quotes included.
fn string_length(text: &[u8]) -> Option<usize> {
    Scanner::new(0, 0).next(text).map(|token| token.end as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_exact() {
        let kept = |secret: Value, padding: usize| {
            let with = |secret| serde_json::json!({ "password": secret }).to_string();
            let mut original = with(secret);
            original.push_str(&" ".repeat(padding.saturating_sub(original.len())));
            Hidden::between(&original, &with(Value::from(MASK))).0.len()
        };
        assert_eq!([2, 3, 256, 257].map(|length| kept("x".repeat(length).into(), 0)), [0, 1, 1, 0]);
        assert_eq!([16, 17].map(|count| kept((100..100 + count).collect(), 0)), [16, 16]);
        assert_eq!([MAX_SEARCHED, MAX_SEARCHED + 1].map(|size| kept("hunter2".into(), size)), [1, 0]);
    }
}
