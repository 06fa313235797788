//! Edits to list and opening responses that keep every other byte. Each takes a whole response, and gives `None`
//! if there is nothing to change.

use serde_json::json;

use super::READ_TOOL;
use crate::wire::json::{self, Members};

/// Drops the items of `result.<member>` whose text `keep` refuses. The list then differs by caller, so its
/// `cacheScope`, if it has one, becomes `private`.
pub fn filter(response: &str, member: &str, mut keep: impl FnMut(&str) -> bool) -> Option<String> {
    let items = json::items(json::at(response, &["result", member])?)?;
    let (first, last) = (json::span(response, items.first()?), json::span(response, items.last()?));
    let (mut kept, mut dropped, mut end) = (String::new(), false, first.start);
    for item in items {
        let span = json::span(response, item);
        if keep(item) {
            kept.push_str(if kept.is_empty() { item } else { response.get(end..span.end)? });
        } else {
            dropped = true;
        }
        end = span.end;
    }
    if !dropped {
        return None;
    }
    let filtered = json::splice(response, first.start..last.end, &kept)?;
    make_private(&filtered).or(Some(filtered))
}

/// Keeps shared caches from serving this list to another caller, who may be shown less.
pub fn make_private(response: &str) -> Option<String> {
    let scope = json::at(response, &["result", "cacheScope"]).filter(|scope| *scope != "\"private\"")?;
    json::splice(response, json::span(response, scope), "\"private\"")
}

/// Appends `tidegate_read_result` to the last page of `tools/list`, unless it is there, as it is behind a second
/// gateway.
pub fn add_read_tool(response: &str) -> Option<String> {
    let result = Members::of(json::at(response, &["result"])?)?;
    let list = result.get("tools")?;
    let tools = json::items(list)?;
    let is_ours = |tool: &&str| json::at(tool, &["name"]).and_then(json::string).is_some_and(|name| name == READ_TOOL);
    if result.string("nextCursor").is_some_and(|cursor| !cursor.is_empty())
        || (list.contains(READ_TOOL) && tools.iter().any(is_ours))
    {
        return None;
    }
    let end = json::span(response, list).end - 1;
    json::splice(response, end..end, &format!("{}{}", if tools.is_empty() { "" } else { "," }, read_tool()))
}

/// Declares `resources` in the answer to `initialize` or `server/discover`, so that clients follow links to media.
pub fn declare_resources(response: &str) -> Option<String> {
    let declared = Members::of(json::at(response, &["result", "capabilities"])?)?.get("resources");
    if declared.is_some_and(|resources| resources != "null") {
        return None;
    }
    json::set(response, &["result", "capabilities", "resources"], "{}")
}

fn read_tool() -> serde_json::Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    json!({
        "name": READ_TOOL,
        "title": "Read more of a cut result",
        "description": "Reads the rest of a tool result that Tidegate cut for being too large. Use it only with a \
            result_id from such a notice, instead of calling the original tool again. Prefer search or pointer to \
            paging through everything. Returns a header, then the data.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "result_id": text("The id from the notice."),
                "cursor": text("Where to go on, from the notice or the last page. Leave out to start at the top."),
                "search": text("Plain text to find, ignoring case. Returns matching lines with numbers and context."),
                "pointer": text("A JSON Pointer to one part of a JSON result, such as /items/40."),
            },
            "required": ["result_id"],
            "additionalProperties": false,
        },
        "annotations": { "readOnlyHint": true, "destructiveHint": false, "idempotentHint": true, "openWorldHint": false },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filtering_keeps_every_other_byte() {
        let list = r#"{"result":{ "tools": [ 1 , 2,  3 ], "cacheScope": "public", "n": 1.0 }}"#;
        let without = |gone: &str| filter(list, "tools", |item| !gone.contains(item));
        let private = |items| Some(list.replace("1 , 2,  3", items).replace("public", "private"));
        assert_eq!(without("1"), private("2,  3"));
        assert_eq!(without("2"), private("1,  3"));
        assert_eq!(without("123"), private(""));
        assert_eq!(without(""), None);
    }

    #[test]
    fn the_read_tool_is_added_once_on_the_last_page() {
        assert_eq!(add_read_tool(r#"{"result":{"tools":[],"nextCursor":"2"}}"#), None);
        for tools in ["[]", r#"[{"name":"a"} ]"#] {
            let added = add_read_tool(&format!(r#"{{"result":{{"tools":{tools},"nextCursor":null}}}}"#)).unwrap();
            let value: serde_json::Value = serde_json::from_str(&added).unwrap();
            assert_eq!(value["result"]["tools"].as_array().unwrap().last().unwrap()["name"], READ_TOOL);
            assert_eq!(add_read_tool(&added), None);
        }
    }

    #[test]
    fn resources_are_declared_only_where_lacking() {
        let declared = declare_resources(r#"{"result":{"capabilities":{"tools":{}}}}"#).unwrap();
        assert_eq!(declared, r#"{"result":{"capabilities":{"tools":{},"resources":{}}}}"#);
        assert_eq!(declare_resources(&declared), None);
    }
}
