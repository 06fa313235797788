//! The name of a tool or prompt at an endpoint. It depends on nothing but the upstream's name and its own, and is one
//! that every model API takes.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

pub const SEPARATOR: &str = "__";
const MAX_NAME: usize = 64;
/// Leaves room for the start of a tool's name and its digest.
const MAX_PREFIX: usize = 48;
const DIGEST_DIGITS: usize = 8;

pub fn merged(upstream: &str, name: &str) -> String {
    let prefix = prefix(upstream);
    let room = MAX_NAME - prefix.len() - SEPARATOR.len();
    if is_plain(name) && name.len() <= room {
        [&*prefix, SEPARATOR, name].concat()
    } else {
        [&*prefix, SEPARATOR, &shortened(name, room, '_')].concat()
    }
}

/// Whether model APIs take this name as it is.
pub fn is_plain(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// Whether what follows a prefix ends as a shortened name does, so that only the upstream's list can say what it means.
pub fn may_be_shortened(name: &str) -> bool {
    let digest = name.rsplit_once('_').map_or("", |(_, digest)| digest);
    digest.len() == DIGEST_DIGITS && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A prefix never holds the separator or runs into it, so a merged name splits in one way only.
pub fn prefix(upstream: &str) -> Cow<'_, str> {
    let is_clear = !upstream.contains(SEPARATOR) && !upstream.ends_with('_');
    if is_clear && is_plain(upstream) && upstream.len() <= MAX_PREFIX {
        upstream.into()
    } else {
        shortened(upstream, MAX_PREFIX / 2, '-').into()
    }
}

/// The start of `name`, with `filler` for whatever is no letter or digit, and then a digest of the whole.
fn shortened(name: &str, length: usize, filler: char) -> String {
    let start = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { filler });
    let start: String = start.take(length - DIGEST_DIGITS - 1).collect();
    format!("{start}{filler}{}", hex::encode(&Sha256::digest(name)[..DIGEST_DIGITS / 2]))
}
