//! The three fixed tools of an endpoint with `search: true`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::{Catalog, Item};
use super::listing::Section;
use super::visit::View;
use super::{ids, uris};
use crate::catalog::search::{Entry, Index};
use crate::catalog::{Class, Tool};
use crate::mcp::{Message, Method, code};
use crate::pipeline::{Refusal, Wrapper};
use crate::tools::Status;
use crate::truncate::ReadTool;
use crate::wire::{json, strict};

pub const FIND: &str = "tidegate_find_tools";
const CALL_READ: &str = Wrapper::ReadsOnly.name();
const CALL: &str = Wrapper::AnyClass.name();
const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 50;
const MAX_QUERY: usize = 1_000;

/// The call inside a call of one of the fixed tools.
pub struct Wrapped {
    pub wrapper: Wrapper,
    pub call: Message,
}

impl Wrapped {
    pub fn name(&self) -> &str {
        self.call.subject().unwrap_or_default()
    }
}

/// Whether the endpoint answers this tool itself.
pub fn is_own_tool(view: &View, name: &str) -> bool {
    view.endpoint().search && [FIND, CALL_READ, CALL].contains(&name) || name == read_tool(view).to_string()
}

/// The endpoint has one tool for the rest of any upstream's cut result.
pub fn read_tool(view: &View) -> ReadTool {
    ReadTool::at(&view.endpoint().stand_in.place)
}

/// `servers` are the upstreams whose tools the caller can find.
pub fn definitions(servers: &[&str]) -> [Value; 3] {
    let call = |name: &str, title: &str, description: &str, is_read: bool| {
        let properties = json!({
            "name": { "type": "string", "description": format!("The tool's `name`, from {FIND}.") },
            "arguments": {
                "type": "object",
                "description": "The arguments, as that tool's `inputSchema` describes them.",
                "additionalProperties": true,
            },
        });
        json!({
            "name": name,
            "title": title,
            "description": description,
            "inputSchema": { "type": "object", "properties": properties, "required": ["name"] },
            "annotations": { "readOnlyHint": is_read, "destructiveHint": !is_read },
        })
    };
    let find = json!({
        "name": FIND,
        "title": "Find tools",
        "description": format!(
            "Finds the tools for a task, among those of these servers: {}. They are too many to list, so search here \
             before you say that something can't be done. Returns the best matches with their input schemas. Run one \
             with the tool that its `call_with` names. If none fits, search again in other words.",
            servers.join(", ")
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": { "type": "string", "description": "What you want to do, in a few words, such as: refund a payment." },
                "limit": { "type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT, "description": "The most tools to return." },
            },
            "required": ["query"],
        },
        "annotations": { "readOnlyHint": true, "destructiveHint": false, "openWorldHint": false },
    });
    let reads = format!("Runs a tool found with {FIND} that only reads. It refuses a call that could change anything.");
    let changes = format!("Runs a tool found with {FIND} that may change something. For a read, use {CALL_READ}.");
    [find, call(CALL_READ, "Run a tool that reads", &reads, true), call(CALL, "Run a tool", &changes, false)]
}

/// `None` unless the message calls one of the tools that run another.
pub fn unwrap(view: &View, message: &Message) -> Result<Option<Wrapped>, Refusal> {
    let wrapper = match message.subject().filter(|_| view.endpoint().search && message.method() == Method::ToolsCall) {
        Some(CALL_READ) => Wrapper::ReadsOnly,
        Some(CALL) => Wrapper::AnyClass,
        _ => return Ok(None),
    };
    let given = json::Members::of(message.arguments().unwrap_or("{}")).unwrap_or_default();
    // An argument in the wrong place would otherwise be dropped, and the tool would run without it.
    if let Some((key, _)) = given.iter().find(|(key, _)| !["name", "arguments"].contains(key)) {
        return Err(unfit(&format!("`{}` must be inside `arguments`", crate::text::clip(key, 100))));
    }
    let name =
        given.get("name").filter(|name| name.starts_with('"')).ok_or_else(|| unfit("`name` must be a string"))?;
    let arguments = given.get("arguments").filter(|arguments| *arguments != "null").unwrap_or("{}");
    let call = message.with(&["params", "name"], Some(name));
    let call = call.and_then(|call| call.with(&["params", "arguments"], Some(arguments)));
    Ok(Some(Wrapped { wrapper, call: call.ok_or_else(|| unfit("`arguments` must be an object"))? }))
}

/// The `result` of a search, as JSON text.
pub async fn find(view: &View, arguments: &str) -> Result<String, Refusal> {
    let given = strict::value(arguments).unwrap_or_default();
    let query = given["query"].as_str().map(str::trim).filter(|query| (1..=MAX_QUERY).contains(&query.len()));
    let limit = if given["limit"].is_null() { Some(DEFAULT_LIMIT as f64) } else { given["limit"].as_f64() };
    let (Some(query), Some(limit)) = (query, limit.filter(|limit| *limit >= 1.0)) else {
        let text = format!(
            "Not run: `query` must be a text of 1 to {MAX_QUERY} bytes, and `limit` a positive number, without quotes.\n\
             Correct them and call {FIND} again."
        );
        return Ok(json!({ "content": [{ "type": "text", "text": text }], "isError": true }).to_string());
    };
    let catalog = Catalog::of(view, Section::Tools).await?;
    let all = catalog.all();
    let ranked = index(&catalog, &all)?.search(query, (limit as usize).min(MAX_LIMIT), |at| catalog.shows(&all[at]));
    let found: Vec<_> = ranked.into_iter().map(|at| all[at]).collect();
    let describe = |(tool, mut text): (&Item<'_>, String)| {
        let is_read = Status::of(&view.config, tool.upstream, tool.name, tool.known()).class == Class::Read;
        let call_with = if is_read { CALL_READ } else { CALL };
        for (key, value) in [("upstream", tool.upstream.name.as_str()), ("tool", tool.name), ("call_with", call_with)] {
            text = json::set(&text, &[key], &json::quote(value)).unwrap_or(text);
        }
        text
    };
    let tools: Vec<_> = found.iter().zip(uris::tool_texts(&catalog, &found)).map(describe).collect();
    let mut structured = format!(r#"{{"tools":[{}]}}"#, tools.join(","));
    if tools.is_empty() {
        let advice = "No tool matches. Search again in other words, such as the kind of thing and what to do with it.";
        structured = json::set(&structured, &["advice"], &json::quote(advice)).unwrap_or(structured);
    }
    let absent = catalog.offers.iter().filter(|(_, offer)| offer.list(Section::Tools).is_none());
    let absent = absent.filter(|(it, _)| Catalog::cached(view, Section::Tools, std::slice::from_ref(it)).has_use());
    let absent: Vec<_> = absent.map(|(upstream, _)| &upstream.name).collect();
    if !absent.is_empty() {
        structured =
            json::set(&structured, &["servers_not_answering"], &json!(absent).to_string()).unwrap_or(structured);
    }
    let text = json::quote(&structured);
    Ok(format!(r#"{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{structured}}}"#))
}

/// The index of all the tools, which callers with different rights share.
fn index(catalog: &Catalog<'_>, all: &[Item<'_>]) -> Result<Arc<Index>, Refusal> {
    let config = &catalog.view.config;
    let parts = catalog.offers.iter().map(|(upstream, offer)| {
        (&upstream.name, offer.list(Section::Tools).map(|listed| listed.digest), config.overrides(&upstream.name))
    });
    catalog.view.shared.indexes.get_or_insert_with(&ids::hash(parts.collect::<Vec<_>>()), || {
        let unreadable = || Tool::parse(r#"{"name":""}"#);
        let shown = all.iter().map(|item| Tool::parse(&catalog.definition(item)).or_else(unreadable));
        let tools: Vec<_> = shown.collect::<Option<_>>().ok_or_else(|| Refusal::unavailable("a tool can't be read"))?;
        Ok(Arc::new(Index::new(all.iter().zip(&tools).map(|(item, tool)| Entry {
            upstream: &item.upstream.name,
            name: catalog.shown_name(item),
            description: &tool.description,
            tool,
        }))))
    })
}

fn unfit(cause: &str) -> Refusal {
    let cause = format!("{cause}; send the found tool's `name` and its `arguments`, and nothing else");
    Refusal::Malformed { status: http::StatusCode::OK, code: code::INVALID_PARAMS, cause }
}
