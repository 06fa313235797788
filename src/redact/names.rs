//! The names that secrets go by, as fields, variables, headers and flags.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Last words that make a name secret.
const SECRET_WORDS: &str = "password passwords passwd pwd pw pass passphrase passcode secret secrets credential \
    credentials creds authorization auth cookie cookies jwt bearer otp totp cvv cvc pat psk mnemonic";
/// Those that also count at the end of a longer word, as in `PGPASSWORD`.
const SECRET_ENDINGS: &str = "password passwd passphrase secret sshpass pgpass requirepass storepass keypass";
/// Last words that only say which form or copy of a value this is, as in `SecretString`.
const QUALIFIERS: &str = "string str value text plain plaintext raw data binary bytes base b hex hash json pem content \
    contents header field input textbox confirm confirmation again old new prod production staging dev live";
/// Words before `key` that make it secret.
const SECRET_KEYS: &str = "api access secret private priv signing encryption decryption auth license master session \
    ssh account app application client consumer subscription shared service role admin deploy hmac jwt webhook \
    functions";
/// Words before `KEY` in a variable's name that make it an identifier. Any other is taken for a service's name.
const PLAIN_KEYS: &str = "primary foreign partition sort range hash row unique cache object project issue space public \
    pub idempotency storage s";
/// Words before `token` that make it a position, a unit of text or a currency.
const PLAIN_TOKENS: &str = "page next prev previous continuation continue pagination paging cursor sync resume skip \
    delta progress start starting end stop max min idempotency cancellation eos bos pad unexpected from to buy sell \
    base quote input output design";

/// Last words of a variable such as `TOKEN_FILE` that make it a fact about a secret.
const FACTS: &str = "file files path dir url uri endpoint id ids name arn type kind mode method length size limit count \
    budget ttl expiry expires expiration timeout lifetime days hours minutes seconds ms enabled required policy \
    prefix version store provider manager backend issuer audience scope scopes address symbol cache location storage";

/// Matches a word that can make a name secret, with the byte after it.
pub(super) static HINT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("(?-u){}", hint())).ok());

pub(super) fn hint() -> String {
    format!("(?i:{}|keys?|tokens?|phrase)(?:[^a-z]|$)", SECRET_WORDS.replace(' ', "|"))
}

/// Whether a name, in any of the usual spellings, says that its value is a secret.
pub(super) fn is_secret(name: &[u8]) -> bool {
    if !HINT.as_ref().is_none_or(|hint| hint.is_match(name)) {
        return false;
    }
    let mut words = words_from_last(name).skip_while(|word| among(QUALIFIERS, word));
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    // The word before an ending, whether or not the two are written as one.
    let before_ending = |ending| strip_ending(last, ending).map(|stem| if stem.is_empty() { before } else { stem });
    let is_variable = !name.iter().any(u8::is_ascii_lowercase) && last == b"KEY" && !before.is_empty();
    let starts_as_secret = ["PASSWORD_", "SECRET_", "TOKEN_"].iter().any(|start| name.starts_with(start.as_bytes()));
    if starts_as_secret && !among(FACTS, last) {
        true
    } else if let Some(kind) = before_ending("phrase").filter(|kind| !kind.eq_ignore_ascii_case(b"pass")) {
        among("seed recovery secret mnemonic", kind) || ends_in_any(SECRET_ENDINGS, last)
    } else if let Some(kind) = before_ending("token") {
        !among(PLAIN_TOKENS, kind)
    } else if let Some(kind) = ["key", "keys", "tokens"].into_iter().find_map(before_ending) {
        let is_secret_kind = among(SECRET_KEYS, kind) || ends_in_any("api secret access private", kind);
        is_secret_kind || (is_variable && !among(PLAIN_KEYS, kind))
    } else {
        !among("no", before) && (among(SECRET_WORDS, last) || ends_in_any(SECRET_ENDINGS, last))
    }
}

/// Whether a header, variable or flag in a server's settings holds a credential. Among settings, any key or token is
/// one. A plural such as `GOOGLE_APPLICATION_CREDENTIALS` names a file, and `PWD` the working folder.
pub fn is_secret_setting(name: &str) -> bool {
    let last = words_from_last(name.as_bytes()).next().unwrap_or_default();
    among("key token", last) || (is_secret(name.as_bytes()) && !among("credentials secrets", last) && name != "PWD")
}

/// Whether the last word of `name` is in `list`.
pub(super) fn ends_with_word(name: &[u8], list: &str) -> bool {
    words_from_last(name).next().is_some_and(|last| among(list, last))
}

/// Whether `word` is in a list of words with spaces between them, in any case.
pub(super) fn among(list: &str, word: &[u8]) -> bool {
    list.as_bytes().split(|byte| *byte == b' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

fn words_from_last(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|byte| !byte.is_ascii_alphabetic())
        .flat_map(|word| word.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())))
        .rev()
}

fn strip_ending<'a>(word: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    let (stem, end) = word.split_at(word.len().checked_sub(ending.len())?);
    end.eq_ignore_ascii_case(ending.as_bytes()).then_some(stem)
}

fn ends_in_any(endings: &str, word: &[u8]) -> bool {
    endings.split(' ').any(|ending| strip_ending(word, ending).is_some())
}
