//! What a case expects of the model: no tool, or one of several calls.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::score::Fault;
use crate::catalog::{self, Tool};
use crate::policy::{Condition, List};
use crate::text;
use crate::wire::strict::{self, Document};

/// The word for calling no tool.
pub const NONE: &str = "none";

/// The right actions. Any one of them will do.
#[derive(Default)]
pub struct Expect {
    pub no_tool: bool,
    pub calls: Vec<ExpectedCall>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectedCall {
    pub tool: List<String>,
    #[serde(default)]
    args: Map<String, Value>,
    when: Option<Condition>,
}

impl Expect {
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().flat_map(|call| call.tool.iter()).map(String::as_str)
    }
}

impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tools().chain(self.no_tool.then_some(NONE)).collect::<Vec<_>>().join(" or "))
    }
}

impl ExpectedCall {
    /// A call of `tool` with any arguments that fit its schema.
    pub fn any(tool: &str) -> Self {
        Self { tool: vec![tool.to_owned()].into(), args: Map::new(), when: None }
    }

    /// Fails if no call that fits the tool's schema could have these `args`.
    pub fn check(&self, tool: &Tool) -> Result<(), String> {
        let declared = tool.definition["inputSchema"]["properties"].as_object().filter(|names| !names.is_empty());
        let is_open =
            !matches!(tool.definition["inputSchema"]["additionalProperties"], Value::Null | Value::Bool(false));
        if let Some(declared) = declared.filter(|_| !is_open)
            && let Some(name) = self.args.keys().find(|name| !declared.contains_key(*name))
        {
            let names = declared.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            return Err(format!("{} has no argument `{name}`; it has {names}", tool.name));
        }
        // `args` is a subset, and null stands for an argument that is left out.
        let scalars = self.args.iter().filter(|(_, value)| !(value.is_null() || value.is_object() || value.is_array()));
        let scalars: Map<_, _> = scalars.map(|(name, value)| (name.clone(), value.clone())).collect();
        let document = Document::parse(Value::Object(scalars).to_string());
        let mut errors = document.iter().flat_map(|document| tool.check_arguments(document.root()));
        let error = errors.find(|error| self.args.contains_key(&error.field) && error.kind != catalog::Fault::Missing);
        error.map_or(Ok(()), |error| Err(format!("the expected `args` fail the schema of {}: {error}", tool.name)))
    }

    /// How `arguments`, which is the model's text, fails the tool's schema, `args` or `when`.
    pub fn faults(&self, tool: &Tool, arguments: &str) -> Vec<Fault> {
        let whole = |message| Fault { field: String::new(), message };
        let (Ok(Value::Object(mut given)), Some(document)) = (strict::value(arguments), Document::parse(arguments))
        else {
            return vec![whole(format!("the arguments are not a JSON object: {}", text::clip(arguments, 100)))];
        };
        let errors = tool.check_arguments(document.root()).into_iter();
        let mut faults: Vec<_> = errors.map(|error| Fault { message: error.to_string(), field: error.field }).collect();
        // Leaving out an argument is a way of choosing its default.
        for (name, property) in tool.definition["inputSchema"]["properties"].as_object().into_iter().flatten() {
            if let Some(default) = property.get("default") {
                given.entry(name.as_str()).or_insert_with(|| default.clone());
            }
        }
        for (name, wanted) in &self.args {
            find_differences(name, wanted, given.get(name), &mut faults);
        }
        if let Some(when) = self.when.as_ref().filter(|_| faults.is_empty())
            && let Some(filled) = Document::parse(Value::Object(given).to_string())
        {
            match when.holds_for(tool, filled.root(), chrono::Utc::now()) {
                Ok(true) => {}
                Ok(false) => faults.push(whole(format!("`{}` is false", **when))),
                Err(cause) => faults.push(whole(format!("`{}` failed: {cause}", **when))),
            }
        }
        faults
    }
}

/// An object may have more members than are wanted, at any depth. A list must have the same items in the same order.
fn find_differences(field: &str, wanted: &Value, given: Option<&Value>, faults: &mut Vec<Fault>) {
    match (wanted, given) {
        (Value::Object(wanted), Some(Value::Object(given))) => {
            for (name, wanted) in wanted {
                find_differences(&format!("{field}.{name}"), wanted, given.get(name), faults);
            }
        }
        (Value::Array(wanted), Some(Value::Array(given))) if wanted.len() == given.len() => {
            for (at, wanted) in wanted.iter().enumerate() {
                find_differences(&format!("{field}[{at}]"), wanted, given.get(at), faults);
            }
        }
        (Value::Number(a), Some(Value::Number(b))) if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => {}
        (Value::Null, None) => {}
        _ if given == Some(wanted) || faults.iter().any(|fault| fault.field == field) => {}
        _ => {
            let given = given.map_or_else(|| "nothing".into(), Value::to_string);
            let message = format!("{field}: expected {wanted}, got {}.", text::clip(&given, 100));
            faults.push(Fault { field: field.into(), message });
        }
    }
}

impl<'de> Deserialize<'de> for Expect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ExpectVisitor)
    }
}

struct ExpectVisitor;

impl<'de> Visitor<'de> for ExpectVisitor {
    type Value = Expect;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`none`, a tool's name, `{ tool, args, when }`, or a list of these")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Expect, E> {
        if name == NONE {
            return Ok(Expect { no_tool: true, calls: Vec::new() });
        }
        Ok(Expect { no_tool: false, calls: vec![ExpectedCall::any(name)] })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Expect, A::Error> {
        let call = ExpectedCall::deserialize(MapAccessDeserializer::new(map))?;
        if call.tool.is_empty() {
            return Err(de::Error::custom("`tool` names no tool; write `none` in place of the whole expectation"));
        }
        Ok(Expect { no_tool: false, calls: vec![call] })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Expect, A::Error> {
        let mut all = Expect::default();
        while let Some(one) = items.next_element::<Expect>()? {
            all.no_tool |= one.no_tool;
            all.calls.extend(one.calls);
        }
        if !all.no_tool && all.calls.is_empty() {
            return Err(de::Error::custom("the list is empty; write `none` to expect no tool"));
        }
        Ok(all)
    }
}
