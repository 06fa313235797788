//! The scanner takes all that serde_json takes, and gives the same tokens however its input is split.
#![no_main]

use tidegate::wire::scan::{Scanner, Token};

fn scan(json: &[u8], size: usize) -> Option<Vec<Token>> {
    let (mut scanner, mut tokens) = (Scanner::new(0, usize::MAX), Vec::new());
    for chunk in json.chunks(size).chain([&b" "[..]]) {
        tokens.extend(std::iter::from_fn(|| scanner.next(chunk)));
    }
    scanner.is_complete().then_some(tokens)
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (size, json) = input;
    let whole = scan(json, usize::MAX);
    assert_eq!(whole, scan(json, usize::from(size) + 1));
    assert!(whole.is_some() || serde_json::from_slice::<serde_json::Value>(json).is_err());
});
