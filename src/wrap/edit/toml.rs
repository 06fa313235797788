//! Editing the servers of a TOML config.

use serde_json::Value;
use toml_edit::{Decor, DocumentMut, Item, Key, RawString, Table, TableLike};

use super::change::{Change, Edit};
use super::dialect::Dialect;

pub(super) fn rewrite(
    text: &str,
    dialects: &[Dialect],
    mut decide: impl FnMut(&Dialect, &str, Result<Value, String>) -> Vec<Edit>,
) -> anyhow::Result<String> {
    let mut document = parse(text)?;
    for dialect in dialects {
        let section =
            dialect.section.iter().try_fold(document.as_item_mut(), |item, key| item.as_table_like_mut()?.get_mut(key));
        for (name, entry) in section.and_then(Item::as_table_like_mut).into_iter().flat_map(TableLike::iter_mut) {
            for edit in decide(dialect, name.get(), Ok(settings(entry))) {
                entry.as_table_like_mut().and_then(|entry| apply(entry, edit));
            }
        }
    }
    Ok(written_as(text, &document))
}

/// The settings of any server `name` in `section`, and the text with `entry` added under that name.
pub(super) fn add(text: &str, section: &[&str], name: &str, entry: &Value) -> anyhow::Result<(Option<Value>, String)> {
    let mut document = parse(text)?;
    let mut headless = Table::new();
    headless.set_implicit(true);
    let servers = section.iter().try_fold(document.as_table_mut() as &mut dyn TableLike, |parent, key| {
        parent.entry(key).or_insert(headless.clone().into()).as_table_like_mut()
    });
    let servers = servers.ok_or_else(|| anyhow::anyhow!("its `{}` is not a table", section.join(".")))?;
    let members = entry.as_object().into_iter().flatten().map(|(key, value)| (key, input(value.clone())));
    let existing = servers.insert(name, Table::from_iter(members).into()).as_ref().map(settings);
    Ok((existing, written_as(text, &document)))
}

fn parse(text: &str) -> anyhow::Result<DocumentMut> {
    let plain = text.replace("\r\n", "\n");
    // The parser's own report quotes the whole line, with any secret on it.
    plain.parse::<DocumentMut>().map_err(|error| {
        let before = crate::text::head(&plain, error.span().map_or(0, |span| span.start));
        let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|c| *c != '\n').count() + 1);
        anyhow::anyhow!("it is not valid TOML: {} on line {line} column {column}", error.message())
    })
}

/// With the line ends that `original` has.
fn written_as(original: &str, document: &DocumentMut) -> String {
    let edited = document.to_string();
    if original.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited }
}

/// An item as JSON, in which a number or a date is `0`.
fn settings(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, settings(item))).collect();
    }
    match item.as_array() {
        Some(items) => items.iter().map(|value| settings(&Item::Value(value.clone()))).collect(),
        None => item.as_str().map(Value::from).or(item.as_bool().map(Value::from)).unwrap_or(0.into()),
    }
}

/// `None` if there was nothing to change.
fn apply(entry: &mut dyn TableLike, Edit { within, key, change }: Edit) -> Option<()> {
    let table = match within {
        Some(name) => entry.get_mut(name)?.as_table_like_mut()?,
        None => entry,
    };
    match change {
        Change::Set(value) => {
            let mut value = input(value);
            if let Some(old) = table.get_mut(&key).and_then(Item::as_value_mut) {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            } else {
                let mut members = members(table);
                let after_command = members.iter().position(|(name, _)| name == "command").filter(|_| key == "args");
                members.insert(after_command.map_or(members.len(), |index| index + 1), (Key::new(key), value.into()));
                refill(table, members);
            }
        }
        Change::Rename(name) => {
            let mut members = members(table);
            let (old, _) = members.iter_mut().find(|(old, _)| old.get() == key)?;
            *old = Key::new(name).with_leaf_decor(old.leaf_decor().clone());
            refill(table, members);
        }
        Change::Remove => {
            let comments = table.get_key_value(&key).map(|(key, item)| comments(key, item))?;
            table.remove(&key);
            let mut command = table.key_mut("command").filter(|_| !comments.is_empty())?;
            let prefix = command.leaf_decor().prefix().and_then(RawString::as_str).unwrap_or_default().to_owned();
            command.leaf_decor_mut().set_prefix(comments + &prefix);
        }
        Change::Prepend(words) => {
            let list = table.get_mut(&key)?.as_array_mut()?;
            let first = list.get_mut(0)?.decor_mut();
            let lead = first.prefix().and_then(RawString::as_str).unwrap_or_default().to_owned();
            let gap = lead.rsplit_once('\n').map_or(" ".into(), |(_, indent)| format!("\n{indent}"));
            // A comment above the first argument stays with it.
            let opening = if lead.contains('\n') { gap.clone() } else { lead };
            if !opening.contains('\n') {
                first.set_prefix(" ");
            }
            for (index, word) in words.into_iter().enumerate() {
                let prefix = if index == 0 { &opening } else { &gap };
                list.insert_formatted(index, toml_edit::Value::from(word).decorated(prefix, ""));
            }
        }
        Change::DropFirst(count) => {
            let list = table.get_mut(&key)?.as_array_mut()?;
            let opening = list.get(0)?.decor().prefix().cloned().unwrap_or_default();
            (0..count).for_each(|_| _ = list.remove(0));
            let first = list.get_mut(0)?.decor_mut();
            if !first.prefix().and_then(RawString::as_str).is_some_and(|lead| lead.contains('\n')) {
                first.set_prefix(opening);
            }
        }
    }
    Some(())
}

fn members(table: &dyn TableLike) -> Vec<(Key, Item)> {
    table.iter().filter_map(|(name, item)| Some((table.key(name)?.clone(), item.clone()))).collect()
}

/// A table can only be appended to, so one whose order matters is filled anew.
fn refill(table: &mut dyn TableLike, members: Vec<(Key, Item)>) {
    table.clear();
    for (key, item) in members {
        table.entry_format(&key).or_insert(item);
    }
}

/// The comments around and inside a member, as whole lines.
fn comments(key: &Key, item: &Item) -> String {
    let decors = [Some(key.leaf_decor()), item.as_value().map(|it| it.decor()), item.as_table().map(|it| it.decor())];
    let around = decors.into_iter().flatten().flat_map(|decor: &Decor| [decor.prefix(), decor.suffix()]);
    let lines = around.filter_map(|text| text?.as_str()).flat_map(str::lines).map(str::trim);
    let own = lines.filter(|line| line.starts_with('#')).map(|line| format!("{line}\n"));
    let inner = item.as_table_like().map(members).unwrap_or_default();
    own.chain(inner.iter().map(|(key, item)| comments(key, item))).collect()
}

fn input(value: Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.into_iter().map(input).collect(),
        Value::Object(table) => table.into_iter().map(|(key, item)| (key, input(item))).collect(),
        text => text.as_str().unwrap_or_default().into(),
    }
}
