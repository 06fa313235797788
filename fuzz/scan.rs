//! The scanner gives the same tokens however its input is split. It reads what serde_json reads, and beyond that
//! only what it is meant to be lenient about.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;
use tidegate::wire::escape::{self, Decoder};
use tidegate::wire::scan::{self, Kind, MAX_DEPTH, Scanner, Token};

use crate::input::{Input, reference};

pub fn check(input: &Input) {
    let json = &input.body[..];
    let tokens = scan(json, vec![Bytes::copy_from_slice(json)]);
    assert!(tokens == scan(json, input.split(json)));
    let Some(tokens) = tokens else {
        let brackets = json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count();
        return assert!(brackets > MAX_DEPTH || serde_json::from_slice::<IgnoredAny>(json).is_err());
    };
    // The input with each token as the scanner understood it, and all between tokens as it came.
    let (mut respelled, mut end) = (Vec::new(), 0);
    for token in &tokens {
        respelled.extend(&json[end..token.start as usize]);
        end = token.end as usize;
        match (token.kind, &json[token.start as usize..end]) {
            (Kind::Key | Kind::String, text) => respelled.extend(string(input, token, text)),
            (_, b"NaN" | b"Infinity" | b"-Infinity") => respelled.push(b'0'),
            (_, text) => respelled.extend(text),
        }
    }
    respelled.extend(&json[end..]);
    serde_json::from_slice::<IgnoredAny>(&respelled).unwrap();
    assert!(reference(json).is_none_or(|theirs| theirs == serde_json::from_slice::<Value>(&respelled).unwrap()));
}

fn scan(json: &[u8], chunks: Vec<Bytes>) -> Option<Vec<Token>> {
    let (mut scanner, mut tokens) = (Scanner::new(0, usize::MAX), Vec::new());
    for chunk in chunks.into_iter().chain([Bytes::from(" ")]) {
        while let Some(token) = scanner.next(&chunk) {
            assert!(scanner.text(&chunk) == &json[token.start as usize..token.end as usize]);
            // Only a string's measure has a meaning.
            let is_string = matches!(token.kind, Kind::Key | Kind::String);
            tokens.push(Token { measure: if is_string { token.measure } else { Default::default() }, ..token });
        }
    }
    scanner.is_complete().then_some(tokens)
}

/// Checks the string's measure and its decoding in chunks, and encodes it again.
fn string(input: &Input, token: &Token, text: &[u8]) -> Vec<u8> {
    let (inside, mut decoder, mut decoded) = (scan::inside(text), Decoder::default(), Vec::new());
    input.split(&text[1..text.len() - 1]).iter().for_each(|chunk| decoder.push(chunk, &mut decoded));
    decoder.finish(&mut decoded);
    assert!(decoded == *inside);
    assert_eq!(token.measure.bytes, decoded.len() as u64);
    if !text.contains(&b'\n') {
        assert_eq!(token.measure.line_feeds, decoded.iter().filter(|byte| **byte == b'\n').count() as u64);
    }
    let mut encoded = vec![b'"'];
    escape::encode(escape::lossy(decoded).as_bytes(), &mut encoded);
    encoded.push(b'"');
    encoded
}

pub fn seeds() -> Vec<(u8, Vec<u8>)> {
    let long = |piece: &str| format!("\"{}\"", piece.repeat(60));
    let strings = [r#"text \"a\"\n"#, r"\\\\\\n.", r"\u00e9\u8a9e x", r"\ud834\udd1e\u000a", "plain é "].map(long);
    let mixed = r#" {"a":[1,-0.5e+3,true,null,NaN,{}],"\u0062":"\ud800\q"} "#.to_owned();
    strings.into_iter().chain([mixed]).map(|seed| (0, seed.into())).collect()
}
