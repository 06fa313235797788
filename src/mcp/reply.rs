//! The messages that Tidegate writes itself. Ids are JSON text, so they go back exactly as they came.

use serde_json::{Value, json};

use super::Era;

/// A response whose `result` is the given JSON text.
pub fn result(id: &str, result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

/// An error response.
pub fn error(id: Option<&str>, code: i64, message: &str, data: Option<Value>) -> String {
    let mut error = json!({ "code": code, "message": message });
    if let Some(data) = data {
        error["data"] = data;
    }
    error_text(id, &error.to_string())
}

/// A response whose `error` is the given JSON text.
pub fn error_text(id: Option<&str>, error: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.unwrap_or("null"))
}

/// A failed tool result with text alone, which every SDK accepts whatever the tool's output schema.
pub fn tool_error(id: &str, era: Era, text: &str, meta: Value) -> String {
    complete(id, era, json!({ "content": [{ "type": "text", "text": text }], "isError": true, "_meta": meta }))
}

/// A final result, marked as such where the era asks for it.
pub fn complete(id: &str, era: Era, mut body: Value) -> String {
    if era == Era::Modern {
        body["resultType"] = "complete".into();
    }
    result(id, &body.to_string())
}

/// A request, or with no id a notification. `params` is JSON text.
pub fn request(id: Option<&str>, method: &str, params: &str) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0",{id}"method":"{method}","params":{params}}}"#)
}
