//! Compiling a JSON Schema that someone else wrote: no fetching, no backtracking, no blow-up.

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use super::field;
use crate::text;

/// The most subschemas that may apply to one value. Chains of `$ref` can otherwise double that at each link.
const MAX_FAN_OUT: usize = 10_000;
/// The longest chain of `$ref` and combinators that may apply to one value.
const MAX_CHAIN: usize = 64;
/// The most memory that one compiled `pattern` may take.
const MAX_PATTERN_BYTES: usize = 2 << 20;

/// A compiled schema, 2020-12 unless it declares another draft.
#[derive(Debug, Clone)]
pub struct Schema {
    source: Arc<Value>,
    validator: Arc<Result<Validator, String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Formats {
    Asserted,
    Ignored,
}

impl Schema {
    /// An output schema, which asserts the formats that it knows.
    pub(super) fn output(source: Value) -> Self {
        Self::compile(source, Formats::Asserted)
    }

    /// An input schema. The server checks for itself what is left out here: formats, and patterns that look around.
    pub(super) fn input(mut source: Value) -> Self {
        drop_backtracking_patterns(&mut source);
        Self::compile(source, Formats::Ignored)
    }

    fn compile(source: Value, formats: Formats) -> Self {
        let validator = bounded(&source).and_then(|()| build(&source, formats));
        Self { source: Arc::new(source), validator: Arc::new(validator) }
    }

    /// Whether the value is known to fit. Nothing is known to fit a schema that won't compile.
    pub fn is_valid(&self, value: &Value) -> bool {
        self.validator().is_some_and(|validator| validator.is_valid(value))
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Why the schema won't compile, if it won't.
    pub fn problem(&self) -> Option<&str> {
        (*self.validator).as_ref().err().map(String::as_str)
    }

    pub(super) fn validator(&self) -> Option<&Validator> {
        (*self.validator).as_ref().ok()
    }
}

fn build(source: &Value, formats: Formats) -> Result<Validator, String> {
    let options = || {
        jsonschema::options()
            .offline()
            .should_validate_formats(formats == Formats::Asserted)
            .with_pattern_options(PatternOptions::regex().size_limit(MAX_PATTERN_BYTES))
    };
    options().build(source).or_else(|error| {
        // Schemas that declare no draft are often draft-07, whose tuple `items` 2020-12 refuses.
        let older = source.get("$schema").is_none().then(|| options().with_draft(Draft::Draft7).build(source).ok());
        older.flatten().ok_or_else(|| {
            let place = error.instance_path().as_str();
            let problem = if place.is_empty() { error.to_string() } else { format!("at {place}: {error}") };
            text::clip(&problem, 300).into_owned()
        })
    })
}

/// The linear-time engine refuses these, and common generators put one on every email address.
fn drop_backtracking_patterns(schema: &mut Value) {
    let backtracks = |pattern: &str| ["(?=", "(?!", "(?<=", "(?<!", r"\1"].iter().any(|mark| pattern.contains(mark));
    match schema {
        Value::Object(members) => {
            members.retain(|keyword, value| keyword != "pattern" || !value.as_str().is_some_and(backtracks));
            members.values_mut().for_each(drop_backtracking_patterns);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_backtracking_patterns),
        _ => {}
    }
}

fn bounded(root: &Value) -> Result<(), String> {
    let mut known = HashMap::new();
    let mut pending = vec![root];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(members) => {
                fan_out(root, value, 0, &mut known).ok_or("its $ref and combinators loop or multiply too far")?;
                pending.extend(members.values());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    Ok(())
}

/// How many subschemas apply to the value that `schema` applies to; `None` past the limits.
fn fan_out(root: &Value, schema: &Value, depth: usize, known: &mut HashMap<*const Value, usize>) -> Option<usize> {
    if let Some(count) = known.get(&std::ptr::from_ref(schema)) {
        return Some(*count);
    }
    if depth > MAX_CHAIN {
        return None;
    }
    let conditional = ["not", "if", "then", "else"].into_iter().filter_map(|key| schema.get(key));
    let mut count = 1;
    for part in field::parts(root, schema).chain(conditional) {
        count += fan_out(root, part, depth + 1, known)?;
    }
    known.insert(schema, count);
    (count <= MAX_FAN_OUT).then_some(count)
}
