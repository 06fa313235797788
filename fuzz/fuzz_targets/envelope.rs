//! A client's message is either refused or read as serde_json reads it, and is sent on unchanged.
#![no_main]

use tidegate::{mcp::Message, wire::strict};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(message) = Message::read(bytes.to_vec()) else { return };
    assert_eq!(message.text().as_bytes(), bytes);
    let value = strict::value(message.text()).unwrap();
    assert!(value["method"].as_str().is_none_or(|method| method == message.method_name()));
    assert!(message.arguments().is_none_or(|text| strict::value(text).unwrap() == value["params"]["arguments"]));
});
