//! The second sample server: the studio's account, with its credits.

use serde_json::json;

use crate::mcp::{Method, code};
use crate::server::{Answer, Host};

pub fn host() -> Host {
    Host::new("billing", json!({ "tools": {} }), |message| match (message.method(), message.subject()) {
        (Method::ToolsList, _) => {
            let tool = json!({
                "name": "get_balance",
                "description": "Get the render credits that are left this month. Free.",
                "inputSchema": { "type": "object", "properties": {} },
                "annotations": { "readOnlyHint": true },
            });
            Answer::Result(json!({ "tools": [tool] }).to_string())
        }
        (Method::ToolsCall, Some("get_balance")) => {
            let text = "1200 of 2000 render credits are left this month.";
            Answer::Result(json!({ "content": [{ "type": "text", "text": text }] }).to_string())
        }
        (Method::ToolsCall, _) => {
            Answer::Error(json!({ "code": code::INVALID_PARAMS, "message": "Unknown tool" }).to_string())
        }
        _ => Answer::NoSuchMethod,
    })
}
