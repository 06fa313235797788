//! One tool as its upstream lists it.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use serde_json::{Value, json};

use super::field_error::{self, FieldError};
use super::{Class, Field, Schema, canonical};
use crate::wire::json;
use crate::wire::strict::{self, Node};

/// A tool's definition. Its class and its schemas are worked out on first use, so a long list is cheap.
#[derive(Debug)]
pub struct Tool {
    pub name: String,
    /// Empty when the upstream gave none.
    pub description: String,
    /// The whole entry in `tools/list`.
    pub definition: Value,
    /// Of the whole definition as written; blind only to key order and whitespace. Pins are stored by it.
    pub digest: [u8; 32],
    meaning: OnceLock<[u8; 32]>,
    /// Filled in by the classifier.
    pub(super) class: OnceLock<(Class, String)>,
    pub(super) call_classes: OnceLock<RangeInclusive<Class>>,
    input: OnceLock<Option<Schema>>,
    output: OnceLock<Option<Schema>>,
    header_params: OnceLock<Vec<HeaderParam>>,
}

/// An argument that modern clients repeat in an `Mcp-Param-<name>` header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeaderParam {
    /// The value of `x-mcp-header`.
    pub name: String,
    /// The keys that lead to the argument.
    pub path: Vec<String>,
}

impl Tool {
    /// Reads one entry of `tools/list`. `None` unless it is an object with a name.
    pub fn parse(raw_json: &str) -> Option<Self> {
        let definition = strict::mended(raw_json)?;
        Some(Self {
            name: definition.get("name")?.as_str()?.to_owned(),
            description: definition["description"].as_str().unwrap_or_default().to_owned(),
            digest: strict::digest(raw_json),
            definition,
            meaning: OnceLock::new(),
            class: OnceLock::new(),
            call_classes: OnceLock::new(),
            input: OnceLock::new(),
            output: OnceLock::new(),
            header_params: OnceLock::new(),
        })
    }

    /// A digest of the whole definition that is also blind to the order of `required`, `enum`, `type` and unions.
    pub fn meaning_digest(&self) -> [u8; 32] {
        *self.meaning.get_or_init(|| {
            let mut definition = self.definition.clone();
            for key in ["inputSchema", "outputSchema"] {
                definition.get_mut(key).into_iter().for_each(canonical::sort_sets);
            }
            strict::digest(&definition.to_string())
        })
    }

    /// A digest of what an approval is bound to: the name, the input schema without its prose, and `class`.
    pub fn approval_digest(&self, class: Class) -> [u8; 32] {
        let mut schema = self.definition["inputSchema"].clone();
        canonical::drop_prose(&mut schema);
        canonical::sort_sets(&mut schema);
        strict::digest(&json!([self.name, schema, class]).to_string())
    }

    /// Whether the server itself says that the tool changes nothing.
    pub fn is_marked_read_only(&self) -> bool {
        self.hint("readOnlyHint") == Some(true)
    }

    /// The `ui://` resources that show the tool's results in an app.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        let meta = &self.definition["_meta"];
        let named = [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]];
        named.into_iter().filter_map(Value::as_str).filter(|uri| uri.starts_with("ui://"))
    }

    /// An annotation such as `readOnlyHint`, if the upstream gave it.
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.definition["annotations"][name].as_bool()
    }

    /// What `inputSchema` declares, whether or not it compiles.
    pub fn arguments(&self) -> Field<'_> {
        Field::root(&self.definition["inputSchema"])
    }

    /// What is wrong with these arguments, up to [`MAX_FIELD_ERRORS`](super::MAX_FIELD_ERRORS).
    /// A schema that won't compile still finds arguments that differ from a declared one only by case.
    pub fn check_arguments(&self, arguments: Node<'_>) -> Vec<FieldError> {
        field_error::check(self.input_schema(), &self.arguments(), arguments)
    }

    /// Why `inputSchema` won't compile, if it won't.
    pub fn schema_problem(&self) -> Option<&str> {
        self.input_schema()?.problem()
    }

    fn input_schema(&self) -> Option<&Schema> {
        self.input.get_or_init(|| self.source("inputSchema").map(Schema::input)).as_ref()
    }

    /// The `outputSchema`, which asserts formats as the TypeScript SDK does.
    pub fn output_schema(&self) -> Option<&Schema> {
        self.output.get_or_init(|| self.source("outputSchema").map(Schema::output)).as_ref()
    }

    fn source(&self, key: &str) -> Option<Value> {
        self.definition.get(key).filter(|source| !source.is_null()).cloned()
    }

    /// Each `x-mcp-header` that is reached through `properties` alone, as the specification requires.
    pub fn header_params(&self) -> &[HeaderParam] {
        self.header_params.get_or_init(|| {
            let mut found = Vec::new();
            find_header_params(&self.definition["inputSchema"], &mut Vec::new(), &mut found);
            found
        })
    }
}

fn find_header_params(schema: &Value, path: &mut Vec<String>, found: &mut Vec<HeaderParam>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(key.clone());
        if let Some(name) = property["x-mcp-header"].as_str() {
            found.push(HeaderParam { name: name.to_owned(), path: path.clone() });
        }
        find_header_params(property, path, found);
        path.pop();
    }
}

/// Reads a saved tool list: an object with `tools`, a whole `tools/list` response, or a bare array.
pub fn read_list(text: &str) -> Result<Vec<Tool>, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|error| format!("not valid JSON: {error}"))?;
    let entries = [&["tools"][..], &["result", "tools"]]
        .into_iter()
        .find_map(|path| json::at(text, path))
        .map_or_else(|| json::items(text), json::items)
        .ok_or("no tool list found; give an object with `tools`, a whole tools/list response, or an array of tools")?;
    let parse = |(index, entry)| {
        Tool::parse(entry).ok_or_else(|| format!("tool {} of the list is not an object with a `name`", index + 1))
    };
    entries.into_iter().enumerate().map(parse).collect()
}
