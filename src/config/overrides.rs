//! What an operator changes in the tool definitions that clients see.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::names;
use crate::catalog::Tool;
use crate::text;
use crate::wire::json;

/// How clients see one tool. Rules, classes, pins and the log keep the upstream's own name and definition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolOverride {
    /// The name that clients see and call.
    pub name: Option<String>,
    /// Replaces the tool's description.
    pub description: Option<String>,
    /// Replaces the descriptions of arguments, by name. Write `address.city` for one inside an object or a list's items.
    pub arguments: BTreeMap<String, String>,
}

/// One upstream's overrides, by the tool's own name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ToolOverrides(BTreeMap<String, ToolOverride>);

impl ToolOverride {
    /// The definition, as JSON text, with only these parts changed. An argument that the tool lacks is not added.
    pub fn apply(&self, definition: &str) -> String {
        let mut text = definition.to_owned();
        let fields = [(vec!["name"], self.name.as_ref()), (vec!["description"], self.description.as_ref())];
        let arguments = (self.arguments.iter())
            .filter_map(|(argument, words)| Some((description_of(definition, argument)?, Some(words))));
        for (path, value) in fields.into_iter().chain(arguments) {
            text = value.and_then(|value| json::set(&text, &path, &json::quote(value))).unwrap_or(text);
        }
        text
    }
}

impl ToolOverrides {
    pub const NONE: &Self = &Self(BTreeMap::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, own: &str) -> Option<&ToolOverride> {
        self.0.get(own)
    }

    pub fn shown_name<'a>(&'a self, own: &'a str) -> &'a str {
        self.get(own).and_then(|tool| tool.name.as_deref()).unwrap_or(own)
    }

    /// The tool that was renamed to `shown`, if one was.
    pub fn renamed_to(&self, shown: &str) -> Option<&str> {
        self.0.iter().find(|(_, tool)| tool.name.as_deref() == Some(shown)).map(|(own, _)| own.as_str())
    }

    /// Whether another tool was given this one's name. A call of that name can only mean the other.
    pub fn is_shadowed(&self, own: &str) -> bool {
        self.renamed_to(self.shown_name(own)).is_some_and(|renamed| renamed != own)
    }

    /// Warnings about the overrides that change nothing in the upstream's `tools`, or that put one of them out of reach.
    pub fn review(&self, upstream: &str, tools: &[Tool]) -> Vec<String> {
        let hint = |nearest: Option<&str>| nearest.map(|name| format!("; the nearest is {name}")).unwrap_or_default();
        let mut warnings = Vec::new();
        for (own, written) in &self.0 {
            let Some(tool) = tools.iter().find(|tool| tool.name == *own) else {
                let nearest = hint(text::nearest(own, tools.iter().map(|tool| tool.name.as_str())));
                warnings.push(format!("`tools` of {upstream} names {own}, which it does not list{nearest}"));
                continue;
            };
            let (definition, declared) = (tool.definition.to_string(), &tool.definition["inputSchema"]["properties"]);
            for argument in written.arguments.keys().filter(|it| description_of(&definition, it).is_none()) {
                let names = declared.as_object().into_iter().flat_map(|declared| declared.keys().map(String::as_str));
                let nearest = hint(text::nearest(argument, names));
                warnings
                    .push(format!("`tools` of {upstream} describes {argument}, which {own} does not take{nearest}"));
            }
        }
        for name in tools.iter().map(|tool| &tool.name).filter(|name| self.is_shadowed(name)) {
            warnings
                .push(format!("`tools` of {upstream} gives another tool the name {name}, so its own can't be called"));
        }
        warnings
    }

    /// `Err` with a tool and what is wrong with its override.
    pub(super) fn check(&self) -> Result<(), (&str, String)> {
        for (own, name) in self.0.iter().filter_map(|(own, tool)| Some((own, tool.name.as_deref()?))) {
            let is_taken = |other: &&String| *other != own && self.shown_name(other) == name;
            let advice = if !names::is_plain(name) {
                "model APIs take only names of 1 to 64 letters, digits, `-` and `_`".to_owned()
            } else if name.starts_with("tidegate_") {
                "names that start with `tidegate_` are for Tidegate's own tools".to_owned()
            } else if let Some(other) = self.0.keys().find(is_taken) {
                format!("`{other}` is shown under the same name")
            } else {
                continue;
            };
            return Err((own, format!("`{own}` can't be renamed to `{name}`: {advice}")));
        }
        Ok(())
    }
}

/// Where the definition describes this argument, if it has such an argument.
fn description_of<'a>(definition: &'a str, argument: &'a str) -> Option<Vec<&'a str>> {
    let has = |path: &[&str]| json::at(definition, path).is_some();
    let mut path = vec!["inputSchema", "properties", argument];
    if !has(&path) {
        path.truncate(1);
        for key in argument.split('.') {
            if has(&[&path[..], &["items"]].concat()) {
                path.push("items");
            }
            // Schemas made from Python and TypeScript types keep nested objects under `$defs`.
            let reference = json::at(definition, &[&path[..], &["$ref"]].concat());
            if let Some(pointer) = reference.and_then(|it| it.strip_prefix("\"#/")?.strip_suffix('"')) {
                path = ["inputSchema"].into_iter().chain(pointer.split('/')).collect();
            }
            path.extend(["properties", key]);
        }
    }
    has(&path).then(|| [&path[..], &["description"]].concat())
}
