//! Finding and masking secrets, for the audit log, for rules and for results alike.

mod arguments;
mod credential;
mod named;
mod names;
mod pattern;
mod scope;
mod shapes;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use arguments::Masked;
use credential::Credentials;
pub use names::is_secret_setting;
use parking_lot::Mutex;
pub use pattern::Pattern;
pub use scope::{MASK, Scope};
pub use stream::{Masking, Precheck};

use crate::wire::escape;

/// Knows the secrets of one configuration. Cheap to clone.
#[derive(Clone, Default)]
pub struct Masker(Arc<Secrets>);

#[derive(Default)]
struct Secrets {
    /// Those configured and those held, ready to be searched for.
    credentials: ArcSwap<Credentials>,
    configured: Vec<String>,
    /// Each owner's present secrets, and those before them.
    held: Mutex<BTreeMap<String, [Vec<String>; 2]>>,
    tokens_in_results: bool,
    patterns: Vec<Pattern>,
}

impl Masker {
    /// `credentials` are secret values, such as whole header values; `Bearer x` also stands for `x`.
    /// Token shapes are always masked in records, and in results if `tokens_in_results`.
    pub fn new(
        credentials: impl IntoIterator<Item = impl AsRef<str>>,
        tokens_in_results: bool,
        patterns: &[Pattern],
    ) -> Self {
        let configured: Vec<_> = credentials.into_iter().map(|value| value.as_ref().to_owned()).collect();
        let (credentials, held) = (ArcSwap::from_pointee(Credentials::new(&configured)), Mutex::default());
        Self(Arc::new(Secrets { credentials, configured, held, tokens_in_results, patterns: patterns.to_vec() }))
    }

    /// A masker that knows what this one does now, and keeps to itself whatever it is given to hold.
    pub fn fork(&self) -> Self {
        let Secrets { credentials, configured, held, tokens_in_results, patterns } = &*self.0;
        Self(Arc::new(Secrets {
            credentials: ArcSwap::new(credentials.load_full()),
            configured: configured.clone(),
            held: Mutex::new(held.lock().clone()),
            tokens_in_results: *tokens_in_results,
            patterns: patterns.clone(),
        }))
    }

    /// Makes this masker and its clones treat `secrets`, such as an upstream's OAuth tokens, as credentials. The
    /// owner's previous ones still count, for calls in flight across a refresh. Cheap if nothing has changed.
    pub fn hold(&self, owner: &str, secrets: &[String]) {
        let mut held = self.0.held.lock();
        if held.get(owner).is_some_and(|[present, _]| present == secrets) {
            return;
        }
        let [present, previous] = held.entry(owner.into()).or_default();
        *previous = std::mem::replace(present, secrets.to_vec());
        let all = self.0.configured.iter().chain(held.values().flatten().flatten());
        self.0.credentials.store(Arc::new(Credentials::new(all)));
    }

    /// Plain text for a record, with credentials, token shapes, patterns and the values of secret names masked.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.text_within(text, Scope::Record)
    }

    /// Tool definitions for a record. Names don't count, since what follows `password` there describes one.
    pub fn definitions<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.text_within(text, Scope::Known)
    }

    fn text_within<'a>(&self, text: &'a str, scope: Scope) -> Cow<'a, str> {
        self.mask(text.as_bytes(), scope).map_or(text.into(), |(masked, _)| escape::lossy(masked).into())
    }

    /// Whether plain or JSON text holds a credential, a token shape or a pattern. Field names don't count.
    pub fn has_secret(&self, text: &str) -> bool {
        let holds = |text: &[u8]| !self.find(text, 0, Scope::Known).is_empty();
        holds(text.as_bytes()) || (text.contains('\\') && holds(&escape::decode(text.as_bytes())))
    }

    /// A quick look at undecoded text from an upstream: `false` only if there is nothing to mask in it.
    pub fn suspects(&self, raw: &[u8]) -> bool {
        !self.0.patterns.is_empty()
            || self.0.credentials.load().may_be_in(raw, Scope::Result)
            || (self.0.tokens_in_results && shapes::may_hold_token(raw))
    }

    /// Whether results pass unmasked whatever they hold.
    pub fn is_idle(&self) -> bool {
        self.0.patterns.is_empty() && !self.0.tokens_in_results && self.0.credentials.load().is_empty()
    }

    /// Decoded text with its secrets masked, and their number; `None` if it has none.
    pub fn mask(&self, text: &[u8], scope: Scope) -> Option<(Vec<u8>, usize)> {
        let found = self.find(text, 0, scope);
        if found.is_empty() {
            return None;
        }
        let mut masked = Vec::with_capacity(text.len());
        replace(text, 0..text.len(), &found, &mut masked);
        Some((masked, found.len()))
    }

    /// Where secrets lie from `from` on, in order, with those that overlap joined.
    fn find(&self, text: &[u8], from: usize, scope: Scope) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if matches!(scope, Scope::Record | Scope::Known) || (scope == Scope::Result && self.0.tokens_in_results) {
            shapes::find_tokens(text, &mut found);
        }
        if scope == Scope::Record {
            named::find(text, &mut found);
            shapes::find_command_secrets(text, &mut found);
        }
        // These were searched for from the start, because what marks a secret may lie before `from`.
        found.retain_mut(|secret| {
            secret.start = secret.start.max(from);
            secret.start < secret.end
        });
        self.0.credentials.load().find(text, from, scope, &mut found);
        if scope != Scope::Protocol {
            self.0.patterns.iter().for_each(|pattern| pattern.find(text, from, &mut found));
        }
        found.sort_unstable_by_key(|range| range.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        found
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Masker").finish_non_exhaustive()
    }
}

/// Whether plain or JSON text holds a well-known token shape.
pub fn has_secret(text: &str) -> bool {
    shapes::may_hold_token(text.as_bytes()) && Masker::default().has_secret(text)
}

/// The secrets in plain text that a record would mask with no configuration: tokens, and values named like secrets.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    Masker::default().find(text.as_bytes(), 0, Scope::Record).into_iter().filter_map(|secret| text.get(secret))
}

/// Appends `part` of `text`, with the mask in place of each of `secrets`, which lie within it.
fn replace(text: &[u8], part: Range<usize>, secrets: &[Range<usize>], out: &mut Vec<u8>) {
    let mut at = part.start;
    for secret in secrets {
        out.extend_from_slice(&text[at..secret.start]);
        out.extend_from_slice(MASK.as_bytes());
        at = secret.end;
    }
    out.extend_from_slice(&text[at..part.end]);
}
