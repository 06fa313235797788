//! Editing the servers of a JSON config, with or without comments.

use std::collections::HashSet;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::change::{Change, Edit};
use super::dialect::Dialect;
use crate::wire::json::quote;

/// What VS Code accepts, which is the most that any client does.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn rewrite(
    text: &str,
    dialects: &[Dialect],
    mut decide: impl FnMut(&Dialect, &str, Result<Value, String>) -> Vec<Edit>,
) -> anyhow::Result<String> {
    let root = parse(text)?;
    let top = Vec::from_iter(root.object_value());
    let sections = |dialect: &Dialect| {
        dialect.section.iter().fold(top.clone(), |parents, key| inside(&parents, Some(*key).filter(|key| *key != "*")))
    };
    let is_flat = dialects.iter().all(|dialect| dialect.section.is_empty() || sections(dialect).is_empty());
    for dialect in dialects.iter().filter(|dialect| is_flat || !dialect.section.is_empty()) {
        for server in sections(dialect).iter().flat_map(CstObject::properties) {
            let mut settings = server.to_serde_value().unwrap_or_default();
            // The top of a file, and `mcp`, also hold settings that are not servers.
            let is_server = ["command", "url", "type", "enabled"]
                .iter()
                .any(|key| settings.get(key).is_some_and(|value| !value.is_object()));
            if matches!(dialect.section, [] | ["mcp"]) && !is_server {
                continue;
            }
            let mut entry = server.object_value();
            let repeated = entry.as_ref().and_then(repeated_key);
            if lift_transport(&mut settings) {
                entry = entry.and_then(|entry| entry.object_value("transport"));
            }
            let settings = match repeated.or_else(|| repeated_key(entry.as_ref()?)) {
                Some(key) => Err(format!("it has the key `{key}` twice; remove one")),
                None => Ok(settings),
            };
            for edit in decide(dialect, &server.decoded_name().unwrap_or_default(), settings) {
                entry.as_ref().and_then(|entry| apply(entry, edit));
            }
        }
    }
    Ok(root.to_string())
}

/// The settings of any server `name` in `section`, and the text with `entry` added under that name.
pub(super) fn add(text: &str, section: &[&str], name: &str, entry: &Value) -> anyhow::Result<(Option<Value>, String)> {
    let root = parse(text)?;
    let servers = section.iter().fold(root.object_value_or_create(), |parent, key| parent?.object_value_or_create(key));
    let servers = servers.ok_or_else(|| anyhow::anyhow!("its `{}` is not an object", section.join(".")))?;
    let existing = servers.get(name).map(|server| server.to_serde_value().unwrap_or_default());
    servers.append(name, input(entry.clone()));
    Ok((existing, root.to_string()))
}

fn parse(text: &str) -> anyhow::Result<CstRootNode> {
    CstRootNode::parse(text, &SYNTAX).map_err(|error| anyhow::anyhow!("it is not valid JSON: {error}"))
}

/// Cline's command line puts how to reach a server under `transport`. If these settings do, moves that up among them.
fn lift_transport(settings: &mut Value) -> bool {
    let Some(outer) = settings.as_object_mut() else { return false };
    let is_flat = ["type", "command", "args", "env", "url", "headers"].iter().any(|key| outer.contains_key(*key));
    let Some(Value::Object(inner)) = outer.get("transport").filter(|_| !is_flat).cloned() else { return false };
    outer.remove("transport");
    outer.extend(inner);
    true
}

/// The objects that `parents` hold under `key`, or under any key.
fn inside(parents: &[CstObject], key: Option<&str>) -> Vec<CstObject> {
    let members = parents.iter().flat_map(CstObject::properties);
    let named = members.filter(|member| key.is_none() || member.decoded_name().as_deref() == key);
    named.filter_map(|member| member.object_value()).collect()
}

/// An edit would reach the first of two equal keys, and the client would read the last.
fn repeated_key(entry: &CstObject) -> Option<String> {
    inside(std::slice::from_ref(entry), None).iter().chain([entry]).find_map(|object| {
        let mut seen = HashSet::new();
        object.properties().iter().filter_map(|member| member.decoded_name()).find(|key| !seen.insert(key.clone()))
    })
}

/// `None` if there was nothing to change.
fn apply(entry: &CstObject, Edit { within, key, change }: Edit) -> Option<()> {
    let object = within.map_or(Some(entry.clone()), |table| entry.object_value(table))?;
    match (change, object.get(&key)) {
        (Change::Set(value), Some(member)) => member.set_value(input(value)),
        (Change::Set(value), None) => match object.get("command").filter(|_| key == "args") {
            Some(command) => _ = object.insert(command.property_index() + 1, &key, input(value)),
            None => _ = object.append(&key, input(value)),
        },
        (Change::Rename(name), member) => member?.name()?.as_string_lit()?.set_raw_value(quote(&name)),
        (Change::Remove, member) => member?.remove(),
        (Change::Prepend(words), member) => {
            let list = member?.array_value()?;
            words.into_iter().enumerate().for_each(|(index, word)| _ = list.insert(index, word.into()));
        }
        (Change::DropFirst(count), member) => {
            let list = member?.array_value()?;
            let padding = || list.child_at_index(1)?.as_whitespace();
            let was_padded = padding().is_some();
            list.elements().into_iter().take(count).for_each(|word| word.remove());
            while let Some(left_over) = padding().filter(|_| !was_padded) {
                left_over.remove();
            }
        }
    }
    Some(())
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(table) => {
            CstInputValue::Object(table.into_iter().map(|(key, item)| (key, input(item))).collect())
        }
        text => text.as_str().unwrap_or_default().into(),
    }
}
