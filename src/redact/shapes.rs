//! What secrets look like: well-known token shapes, and the names of fields that hold them.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Each shape, with a looser form where its own would miss the same text inside a JSON string.
/// A shape with a group masks that group alone.
const SHAPES: &[(&str, Option<&str>)] = &[
    (r"tg_[0-9a-f]{48}", None),
    (r"gh[pousr]_[A-Za-z0-9]{30,}", None),
    (r"github_pat_\w{22,}", None),
    (r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}", None),
    (r"sk-[\w-]{20,}", None),
    (r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}", None),
    (r"whsec_[A-Za-z0-9]{24,}", None),
    (r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}", None),
    (r"(?:AKIA|ASIA)[A-Z0-9]{16}\b", None),
    (r"AIza[\w-]{35,}", None),
    (r"ya29\.[\w.-]{20,}", None),
    (r"(?:npm|hf|sbp|shpat|dop_v1)_[A-Za-z0-9]{32,}", None),
    (r"pypi-AgE[\w-]{40,}", None),
    (r"SG\.[\w-]{16,}\.[\w-]{32,}", None),
    (r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*", Some(r"\.eyJ[\w-]{8}")),
    (r"(?:Bearer|bearer|BEARER) ([\w.~+/-]{20,}=*)", Some(r"(?:Bearer|bearer|BEARER) [\w.~+/\\-]{20}")),
    (r"[Aa]uthorization: Basic ([A-Za-z0-9+/]{8,}=*)", Some("uthorization: Basic ")),
    (r#"://[^\s/:@"]*:([^\s/@"]+)@"#, Some(r#":\\?/\\?/[^\s/:@"]*:[^\s/@"]+@"#)),
    (
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[\w+/=\s\\:,]|-\w)*(?:-----END [A-Z ]*-----)?",
        Some("-----BEGIN [A-Z ]*PRIVATE KEY"),
    ),
];

/// Last words that make a field secret.
const SECRET_WORDS: &str = "password passwords passwd pwd pass passphrase passcode secret secrets credential \
    credentials authorization auth cookie cookies apikey accesskey secretkey privatekey accesstoken authtoken \
    apitoken clientsecret jwt bearer otp cvv cvc";
/// Words before `key` that make it secret.
const SECRET_KEYS: &str = "api access secret private signing encryption auth license master session ssh account";
/// Words before `token` that make it a position or a unit of text.
const PLAIN_TOKENS: &str = "page next prev previous continuation continue pagination paging cursor sync resume \
    progress start end stop max min idempotency";

/// An escape that spells a printable ASCII character which no encoder needs to escape.
const NEEDLESS_ESCAPE: &str = r"\\u00(?:2[013-589a-fA-F]|3[0-9abdfABDF]|[4-7])";

fn ascii(alternatives: impl Iterator<Item = String>) -> Option<Regex> {
    Regex::new(&format!("(?-u){}", alternatives.collect::<Vec<_>>().join("|"))).ok()
}

static TOKENS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    // Text that is itself JSON spells a line end with a letter, which starts no word.
    let at_word_start =
        |shape: &str| if shape.starts_with([':', '-']) { shape.into() } else { format!(r"(?:\b|\\[nrt])({shape})") };
    ascii(SHAPES.iter().map(|(shape, _)| at_word_start(shape)))
});
static TOKEN_HINTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    ascii(SHAPES.iter().map(|(shape, loose)| loose.unwrap_or(shape).replace(r"\b", "")).chain([NEEDLESS_ESCAPE.into()]))
});
/// The words that a secret's name can end in, and the last three letters of each.
static NAME_ENDS: LazyLock<(Vec<&str>, Vec<u32>)> = LazyLock::new(|| {
    SECRET_WORDS.split(' ').chain(["key", "token"]).map(|word| (word, last_three(word.as_bytes()))).unzip()
});

/// Adds where tokens lie in decoded text, from `from` on.
pub fn find(text: &[u8], mut from: usize, found: &mut Vec<Range<usize>>) {
    let Some(tokens) = TOKENS.as_ref() else { return found.push(from..text.len()) };
    while let Some(whole) = tokens.find_at(text, from) {
        let group = tokens.captures_at(text, whole.start()).and_then(|groups| groups.iter().flatten().last());
        found.push(group.unwrap_or(whole).range());
        from = whole.end();
    }
}

/// `false` only if no string in this JSON text holds a token.
pub fn may_hold_token(json: &[u8]) -> bool {
    TOKEN_HINTS.as_ref().is_none_or(|hints| hints.is_match(json))
}

/// `false` only if this JSON text holds neither a token nor a secret-like field. One expression for both would have no
/// literals to skip ahead to.
pub fn may_hold_token_or_field(json: &[u8]) -> bool {
    let (words, ends) = &*NAME_ENDS;
    let may_be_secret = |colon: usize| {
        let [key @ .., b'"'] = json[..colon].trim_ascii_end() else { return false };
        let end = key.iter().rposition(|byte| byte.is_ascii_alphabetic() || *byte == b'"').map_or(0, |at| at + 1);
        let ends_in = |word: &&str| key[end.saturating_sub(word.len())..end].eq_ignore_ascii_case(word.as_bytes());
        // The last letter may be an escape's, as in `password\u00e9`, and so no part of the last word.
        let is_escape = matches!(key[..end], [.., b'\\', _] | [.., b'\\', b'u', _] | [.., b'\\', b'u', _, _])
            || matches!(key[..end], [.., b'\\', b'u', _, _, _] | [.., b'\\', b'u', _, _, _, _]);
        is_escape || ends.contains(&last_three(&key[..end])) && words.iter().any(ends_in)
    };
    may_hold_token(json) || memchr::memchr_iter(b':', json).any(may_be_secret)
}

fn last_three(word: &[u8]) -> u32 {
    word.last_chunk().map_or(0, |&[a, b, c]| u32::from_le_bytes([a, b, c, 0]) | 0x20_2020)
}

/// Whether a field's name, in any of the usual spellings, says that its value is a secret.
pub fn is_secret_name(name: &[u8]) -> bool {
    let mut words = name
        .split(|byte| !byte.is_ascii_alphabetic())
        .flat_map(|word| word.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())))
        .rev();
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let among = |list: &str, word: &[u8]| list.split(' ').any(|listed| listed.as_bytes().eq_ignore_ascii_case(word));
    among(SECRET_WORDS, last)
        || last.last_chunk::<8>().is_some_and(|end| end.eq_ignore_ascii_case(b"password"))
        || (among("key", last) && among(SECRET_KEYS, before))
        || (among("token", last) && !among(PLAIN_TOKENS, before))
}
