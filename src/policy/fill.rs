//! Defaults, put into the arguments that are judged and then into the call that is sent.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::condition::Step;
use crate::catalog::{Field, Tool};
use crate::wire::json::{self, Members};
use crate::wire::strict::same_ignoring_case;

/// The most defaults written into one call.
const MAX_FILLS: usize = 256;

/// A value for an argument that the call left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fill {
    /// Keys from the top of the arguments; a position in a list is written in digits.
    pub path: Vec<String>,
    pub value: Value,
}

impl Fill {
    /// The JSON text of the arguments (`{}` if there were none) with the values added and every other byte kept.
    pub fn write_all(fills: &[Self], arguments: &str) -> Option<String> {
        fills.iter().try_fold(arguments.to_owned(), |text, fill| write(&text, &fill.path, &fill.value.to_string()))
    }
}

fn write(text: &str, path: &[String], value: &str) -> Option<String> {
    let (step, rest) = path.split_first()?;
    if rest.is_empty() {
        return json::set(text, &[step], value);
    }
    let inner = match Members::of(text) {
        Some(members) => members.get(step)?,
        None => json::items(text)?.get(step.parse::<usize>().ok()?)?,
    };
    json::splice(text, json::span(text, inner), &write(inner, rest, value)?)
}

/// Arguments, copied only once something is added.
pub(super) struct Filled<'a> {
    pub arguments: Cow<'a, Value>,
    pub fills: Vec<Fill>,
}

impl<'a> Filled<'a> {
    pub fn new(arguments: &'a Value) -> Self {
        let arguments = if arguments.is_null() { Cow::Owned(Map::new().into()) } else { Cow::Borrowed(arguments) };
        Self { arguments, fills: Vec::new() }
    }

    /// Adds a rule's `defaults`. An argument given as `null` counts as left out, as servers take it.
    pub fn add_defaults(&mut self, defaults: &Map<String, Value>) -> Result<(), String> {
        let mut found = Vec::new();
        missing_defaults(defaults, &self.arguments, &mut Vec::new(), &mut found)?;
        self.add(found)
    }

    /// Adds the schema's defaults along a path that an expression reads.
    pub fn add_declared(&mut self, tool: &Tool, steps: &[Step]) -> Result<(), String> {
        if is_present(&self.arguments, steps) {
            return Ok(());
        }
        let mut found = Vec::new();
        missing_declared(&tool.arguments(), &self.arguments, steps, &mut Vec::new(), &mut found);
        self.add(found)
    }

    fn add(&mut self, found: Vec<Fill>) -> Result<(), String> {
        if self.fills.len() + found.len() > MAX_FILLS {
            return Err(format!("more than {MAX_FILLS} values are left to their defaults; send them"));
        }
        for fill in found {
            let Some((key, parents)) = fill.path.split_last() else { continue };
            let parent = parents.iter().try_fold(self.arguments.to_mut(), |value, step| match value {
                Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
                _ => value.get_mut(step),
            });
            if let Some(Value::Object(members)) = parent {
                members.insert(key.clone(), fill.value.clone());
                self.fills.push(fill);
            }
        }
        Ok(())
    }
}

fn is_present(value: &Value, steps: &[Step]) -> bool {
    match steps {
        [] => true,
        [Step::Member(name), rest @ ..] => value.get(name).is_some_and(|inner| is_present(inner, rest)),
        [Step::Each, ..] => false,
    }
}

fn missing_defaults(
    defaults: &Map<String, Value>,
    given: &Value,
    path: &mut Vec<String>,
    found: &mut Vec<Fill>,
) -> Result<(), String> {
    let given = given.as_object().ok_or_else(|| format!("`{}` must be an object", shown(path)))?;
    for (name, default) in defaults {
        path.push(name.clone());
        if given.keys().any(|key| key != name && same_ignoring_case(key, name)) {
            return Err(format!("an argument differs from `{}` only by case", shown(path)));
        }
        match (given.get(name), default) {
            (None | Some(Value::Null), _) => found.push(Fill { path: path.clone(), value: default.clone() }),
            (Some(inner), Value::Object(defaults)) => missing_defaults(defaults, inner, path, found)?,
            _ => {}
        }
        path.pop();
    }
    Ok(())
}

fn shown(path: &[String]) -> String {
    path.iter().fold("args".to_owned(), |shown, step| format!("{shown}.{step}"))
}

fn missing_declared(schema: &Field<'_>, value: &Value, steps: &[Step], path: &mut Vec<String>, found: &mut Vec<Fill>) {
    let Some((step, rest)) = steps.split_first().filter(|_| schema.is_declared()) else { return };
    let mut enter = |key: String, field: &Field<'_>, given: Option<&Value>| {
        if found.len() > MAX_FILLS {
            return;
        }
        path.push(key);
        if let (None, Some(default)) = (given, field.default()) {
            found.push(Fill { path: path.clone(), value: default.clone() });
        }
        if let Some(inner) = given.or_else(|| field.default()) {
            missing_declared(field, inner, rest, path, found);
        }
        path.pop();
    };
    match (step, value) {
        (Step::Member(name), Value::Object(given)) => enter(name.clone(), &schema.member(name), given.get(name)),
        (Step::Each, Value::Object(given)) => {
            schema.members().iter().for_each(|(name, field)| enter((*name).to_owned(), field, given.get(*name)));
        }
        (Step::Each, Value::Array(items)) if !rest.is_empty() => {
            let item = schema.item();
            items.iter().enumerate().for_each(|(at, given)| enter(at.to_string(), &item, Some(given)));
        }
        _ => {}
    }
}
