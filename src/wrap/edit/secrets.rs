//! Keeping a config's secrets out of its diff, which lands in scrollback and in agents' transcripts.

use crate::config::{Template, UpstreamFile};
use crate::redact::{MASK, Masker};
use crate::wire::json;

/// What the names of the variables that carry headers start with.
pub(super) const HEADER_VARIABLE: &str = "TIDEGATE_HEADER_";

/// A part of a URL's path that is longer than this may be a token.
const LONGEST_PLAIN_SEGMENT: usize = 19;

/// Text beside a variable that is longer than `Bearer ` may be a secret itself.
const LONGEST_PLAIN_AFFIX: usize = 7;

/// Whether a URL is fit for a command line: it has no variable, user, query or anything like a token.
pub(super) fn is_plain(url: &str) -> bool {
    !url.contains(['$', '{', '@', '?', '#']) && long_segments(url).next().is_none()
}

/// Whether a URL has a long part of its path, or a long value in its query, that looks random.
pub(super) fn has_token_in_path(url: &str) -> bool {
    url.split(['/', '?', '&', '=']).skip(3).any(is_like_token)
}

/// Whether the text is long, mixes letters with digits, and has nothing that a path, a sentence or a variable would.
pub(super) fn is_like_token(text: &str) -> bool {
    text.len() > LONGEST_PLAIN_SEGMENT
        && text.chars().filter(char::is_ascii_digit).count() > 1
        && !text.starts_with(['/', '.'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/=.".contains(c))
}

/// What may be secret in a server's command line, its URL and the `values` of its variables and headers.
pub(super) fn among<'a>(command: &[&str], url: Option<&'a str>, values: impl Iterator<Item = &'a str>) -> Vec<String> {
    let command = command.iter().copied().map(Template::literal).collect();
    let mut found = UpstreamFile { command, url: url.map(Template::literal), ..UpstreamFile::default() }.credentials();
    let in_url = url.into_iter().flat_map(|url| {
        let (path, query) = url.split_once(['?', '#']).unwrap_or((url, ""));
        long_segments(path).chain(query.split('&').filter_map(|pair| pair.splitn(2, '=').last()))
    });
    found.extend(values.filter(|value| !value.starts_with('/')).chain(in_url).map(str::to_owned));
    found.retain(|value| !is_reference(value));
    found
}

/// `diff` without `secrets`, known token shapes or the value of any setting that is named like a secret.
pub(super) fn masked(diff: &str, secrets: &[String]) -> String {
    let masker = Masker::new(secrets, false, &[]);
    // `Authorization=TIDEGATE_HEADER_AUTHORIZATION` only names a variable.
    let pieces: Vec<_> = diff.split(HEADER_VARIABLE).map(|piece| masker.text(piece)).collect();
    let spellings = secrets.iter().flat_map(|secret| [secret.clone(), json::quote(secret).trim_matches('"').into()]);
    spellings
        .filter(|secret| !secret.is_empty())
        .fold(pieces.join(HEADER_VARIABLE), |diff, secret| without(&diff, &secret))
}

/// The masker passes over a secret so short that it could turn up by chance. This masks it where it is a whole value.
fn without(diff: &str, secret: &str) -> String {
    let mut pieces = diff.split(secret);
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for after in pieces {
        let is_value = out.ends_with(['"', '\'', '=', ':', ' ']) && after.starts_with(['"', '\'', '&', '@', ';', '#']);
        out += if is_value { MASK } else { secret };
        out += after;
    }
    out
}

fn long_segments(url: &str) -> impl Iterator<Item = &str> {
    url.split('/').skip(3).filter(|part| part.len() > LONGEST_PLAIN_SEGMENT)
}

/// Whether a value only says where its secret is. A fallback may be the secret itself, and so may any text but a path.
pub(super) fn is_reference(value: &str) -> bool {
    let value = value.replace("{env:", "${").replace("{file:", "${");
    let Some((before, rest)) = value.split_once("${").filter(|_| !value.contains(":-")) else { return false };
    let after = rest.split("${").map(|part| part.split_once('}').map_or(part, |(_, after)| after));
    let beside: String = [before].into_iter().chain(after).collect();
    beside.len() <= LONGEST_PLAIN_AFFIX || beside.starts_with('/')
}
