//! The digest of a call's arguments, which a server can work out from the values that it parsed.
//!
//! It is the SHA-256 of their canonical JSON (RFC 8785), except that a whole number keeps all its digits. The RFC
//! would round one above 2^53, and an approval for one id would then hold for its neighbour too.

use sha2::{Digest, Sha256};

use crate::wire::json::{self, Members};

/// In hex. `arguments` is JSON text that was read strictly, so its depth is bounded and its keys are unique.
pub fn of(arguments: &str) -> String {
    let mut canonical = String::with_capacity(arguments.len());
    write(if arguments == "null" { "{}" } else { arguments }, &mut canonical);
    hex::encode(Sha256::digest(canonical))
}

fn write(value: &str, out: &mut String) {
    if let Some(members) = value.starts_with('{').then(|| Members::of(value)).flatten() {
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        out.push('{');
        for (index, (key, value)) in members.into_iter().enumerate() {
            out.extend([if index > 0 { "," } else { "" }, &json::quote(key), ":"]);
            write(value, out);
        }
        out.push('}');
    } else if let Some(items) = value.starts_with('[').then(|| json::items(value)).flatten() {
        out.push('[');
        for (index, item) in items.into_iter().enumerate() {
            out.push_str(if index > 0 { "," } else { "" });
            write(item, out);
        }
        out.push(']');
    } else if let Some(text) = value.starts_with('"').then(|| json::string(value)).flatten() {
        out.push_str(&json::quote(&text));
    } else {
        match value.parse::<f64>() {
            Ok(0.0) => out.push('0'),
            Ok(number) if number.is_finite() && value.contains(['.', 'e', 'E']) => out.push_str(&ecmascript(number)),
            _ => out.push_str(value),
        }
    }
}

/// The number as `JSON.stringify` writes it. Rust finds the same shortest digits.
fn ecmascript(number: f64) -> String {
    match number.abs() {
        1e-6..1e21 => number.to_string(),
        ..1.0 => format!("{number:e}"),
        _ => format!("{number:e}").replace('e', "e+"),
    }
}
