//! Any JSON, as text and as structured content, is cut to JSON within the bounds.
#![no_main]

use bytes::Bytes;
use serde_json::{Value, json};
use tidegate::shape::{self, Bounds, Check, Cutting, Layout, MIN_BOUND, Notice, Rest, Settings, Subject};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let value = serde_json::from_str::<Value>(text).ok().filter(|_| text.matches(['[', '{']).count() < 100);
    let result = json!({ "content": [{ "type": "text", "text": text }], "structuredContent": [value, text, value] });
    let source = &Bytes::from(json!({ "id": 1, "result": result }).to_string());
    let bounds = &Bounds { text: MIN_BOUND, ..Settings::default().bounds() };
    let layout = &Layout::read(source, Subject::Tool).unwrap().unwrap();
    let Some(main) = layout.excess(bounds, 0) else { return };
    let notice = Notice { tool: None, rest: &Rest::Lost { cause: "a test" }, read_more: true, masked: 0 };
    let cutting = Cutting { source, layout, main, bounds, notice, check: Check::Nothing, version: "2025-11-25" };
    let mut cut = Vec::new();
    shape::write(source, &cutting.cut().unwrap().0, &mut cut).unwrap();
    let cut = &serde_json::from_slice::<Value>(&cut).unwrap()["result"];
    let texts = cut["content"].as_array().unwrap().iter().map(|block| block["text"].as_str().unwrap().len());
    assert!(texts.sum::<usize>() <= MIN_BOUND && cut["structuredContent"].to_string().len() <= MIN_BOUND);
});
