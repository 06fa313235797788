//! How far one argument may differ from the approved call's.

use std::collections::BTreeSet;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::policy::{Rows, Sql, path};
use crate::text;
use crate::wire::json::{self, Members};
use crate::wire::strict;

/// The kinds of SQL that a grant can cover.
const ORDINARY_SQL: [&str; 5] = ["read", "insert", "update", "delete", "create"];
/// Some server reads each of these as a separator, a pattern, an escape or a variable.
const NOT_IN_A_NAME: &str = r"/\*?[]{}%:$";
const NOT_FIRST_IN_A_NAME: &str = ".-~! ";
const OLD_TEXT: [&str; 3] = ["oldText", "old_text", "old_string"];
const NEW_TEXT: [&str; 3] = ["newText", "new_text", "new_string"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Limit {
    /// `json` is kept unless the value is long or secret.
    Same {
        digest: String,
        json: Option<String>,
    },
    /// A file directly in one of the folders, or with `most` a list of such files. A folder has its last separator.
    Files {
        folders: BTreeSet<String>,
        most: Option<usize>,
    },
    /// Bounded statements that name no other tables, and make no other kind of change to any of them.
    Sql {
        changes: BTreeSet<(String, String)>,
        tables: BTreeSet<String>,
        /// The columns that each `UPDATE` and `DELETE` must compare with literals, by `=` or `IN`.
        pinned: BTreeSet<String>,
    },
    AtMost(Decimal),
    /// Names exactly one thing.
    OneId,
    Text {
        may_be_empty: bool,
    },
    /// A list of replacements in a text.
    Edits {
        may_only_remove: bool,
    },
}

impl Limit {
    pub fn allows(&self, value: &str) -> bool {
        match self {
            Self::Same { digest: wanted, .. } => digest(value) == *wanted,
            Self::Files { folders, most } => match Self::files(value) {
                Some(Self::Files { folders: used, most: count }) => {
                    used.is_subset(folders) && count.is_some() == most.is_some() && count <= *most
                }
                _ => false,
            },
            Self::Sql { changes, tables, pinned } => match read_sql(value).as_ref().and_then(Self::sql) {
                Some(Self::Sql { changes: made, tables: named, pinned: columns }) => {
                    // Here only SQL that has no `UPDATE` or `DELETE` pins nothing.
                    made.is_subset(changes)
                        && named.is_subset(tables)
                        && (columns.is_empty() || pinned.is_subset(&columns))
                }
                _ => false,
            },
            Self::AtMost(most) => amount(value).is_some_and(|amount| amount <= *most),
            Self::OneId => is_one_id(value),
            Self::Text { may_be_empty } => {
                json::string(value).is_some_and(|text| *may_be_empty || !text.trim().is_empty())
            }
            Self::Edits { may_only_remove } => only_removes(value).is_some_and(|removes| *may_only_remove || !removes),
        }
    }

    /// `None` unless the value is an ordinary file's path, or a list of such.
    pub fn files(value: &str) -> Option<Self> {
        let list = json::items(value);
        let paths = list.as_deref().unwrap_or(std::slice::from_ref(&value));
        let folders: BTreeSet<_> = paths.iter().map(|path| folder_of(&json::string(path)?)).collect::<Option<_>>()?;
        (1..=8).contains(&folders.len()).then(|| Self::Files { folders, most: list.as_ref().map(Vec::len) })
    }

    /// `None` for SQL that changes rows without pinning a column, or that drops, alters, grants or does something unknown.
    pub fn sql(sql: &Sql) -> Option<Self> {
        let changes = sql.changes.iter().map(|(kind, table)| (kind.to_string(), table.clone())).collect();
        let is_ordinary = sql.rows == Rows::Narrow
            && sql.pinned.as_ref().is_none_or(|columns| !columns.is_empty())
            && sql.kinds.iter().all(|kind| ORDINARY_SQL.contains(kind))
            && sql.changes.iter().all(|(_, table)| !table.is_empty());
        is_ordinary.then(|| Self::Sql {
            changes,
            tables: sql.tables.clone(),
            pinned: sql.pinned.clone().unwrap_or_default(),
        })
    }

    pub fn words(&self) -> String {
        let list = |names: Vec<String>| names.join(", ");
        match self {
            Self::Same { json: Some(json), .. } => format!("only {json}"),
            Self::Same { json: None, .. } => "only the same value".into(),
            Self::Files { folders, most } => {
                let folders = folders.iter().map(|folder| if folder.is_empty() { "./" } else { folder }.to_owned());
                let files = most.filter(|most| *most > 1).map_or("a file".into(), |most| format!("up to {most} files"));
                format!("{files} directly in {}, but no hidden, start-up or credential file", list(folders.collect()))
            }
            Self::Sql { changes, tables, .. } if changes.is_empty() => {
                format!("reads of no table but {}", list(tables.iter().cloned().collect()))
            }
            Self::Sql { changes, pinned, .. } => {
                let columns = pinned.iter().cloned().collect::<Vec<_>>().join(" and ");
                let words = |(kind, table): &(String, String)| match kind.as_str() {
                    "update" | "delete" => {
                        format!("{} on {table} with a WHERE that gives exact values for {columns}", kind.to_uppercase())
                    }
                    _ => format!("{} on {table}", kind.to_uppercase()),
                };
                list(changes.iter().map(words).collect())
            }
            Self::AtMost(most) => format!("at most {}", most.normalize()),
            Self::OneId => "any one id".into(),
            Self::Text { may_be_empty: true } => "any text".into(),
            Self::Text { may_be_empty: false } => "any text that is not empty".into(),
            Self::Edits { may_only_remove: true } => "any edits".into(),
            Self::Edits { may_only_remove: false } => "any edits that do not only remove text".into(),
        }
    }

    /// The limit in CEL, for the argument that `value` reads. `None` if its value was not kept.
    pub fn condition(&self, value: &str) -> Option<String> {
        Some(match self {
            Self::Same { json, .. } => format!("{value} == {}", json.as_ref()?),
            Self::Files { folders, most } => {
                let folders = folders.iter().map(|folder| regex::escape(folder)).collect::<Vec<_>>().join("|");
                let (never, not_first) = (regex::escape(NOT_IN_A_NAME), regex::escape(NOT_FIRST_IN_A_NAME));
                let pattern = format!("^({folders})[^{never}{not_first}][^{never}]*$");
                let pattern = if pattern.contains('"') { json::quote(&pattern) } else { format!(r#"r"{pattern}""#) };
                match most {
                    Some(most) => format!(
                        "size({value}) <= {most} && {value}.all(file, file.matches({pattern}) && is_ordinary_file(file))"
                    ),
                    None => format!("{value}.matches({pattern}) && is_ordinary_file({value})"),
                }
            }
            Self::Sql { changes, tables, pinned } => {
                let made: Vec<_> = changes.iter().map(|(kind, table)| format!("{kind} {table}")).collect();
                let kinds: BTreeSet<_> = changes.iter().map(|(kind, _)| kind.as_str()).chain(["read"]).collect();
                format!(
                    "sql_kinds({value}).all(kind, kind in {}) && sql_tables({value}).all(table, table in {}) \
                     && sql_changes({value}).all(change, change in {}) && sql_pins({value}, {}) && !sql_loose({value})",
                    json!(kinds),
                    json!(tables),
                    json!(made),
                    json!(pinned)
                )
            }
            Self::AtMost(most) => format!("double({value}) > 0 && double({value}) <= {}", most.normalize()),
            Self::OneId => format!(r#"is_exact({value}) && string({value}).matches("^[A-Za-z0-9][A-Za-z0-9_-]*$")"#),
            Self::Text { may_be_empty: true } => format!("size(string({value})) >= 0"),
            Self::Text { may_be_empty: false } => format!(r#"{value}.trim() != """#),
            Self::Edits { may_only_remove: true } => format!("size({value}) >= 0"),
            Self::Edits { may_only_remove: false } => {
                let adds = NEW_TEXT.map(|name| format!(r#"edit.?{name}.orValue("").trim() != """#));
                format!("{value}.exists(edit, {})", adds.join(" || "))
            }
        })
    }
}

pub(super) fn digest(value: &str) -> String {
    hex::encode(strict::digest(value))
}

pub(super) fn read_sql(value: &str) -> Option<Sql> {
    Sql::read(&json::string(value)?).ok()
}

/// A number above zero, which some servers take as a string. Zero can mean "all of it".
pub(super) fn amount(value: &str) -> Option<Decimal> {
    let digits = json::string(value).unwrap_or(value.into());
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Decimal::from_str_exact(&digits).ok().filter(|amount| is_plain && *amount > Decimal::ZERO)
}

pub(super) fn is_one_id(value: &str) -> bool {
    let Some(id) = json::string(value) else { return value.parse::<u64>().is_ok() };
    id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !id.eq_ignore_ascii_case("all")
}

/// Whether a list of edits puts no text in, as one that empties a file does. `None` for any other value.
pub(super) fn only_removes(value: &str) -> Option<bool> {
    let mut only_removes = true;
    for edit in json::items(value)? {
        for (name, text) in Members::of(edit)?.iter() {
            if NEW_TEXT.contains(&name) {
                only_removes &= json::string(text)?.trim().is_empty();
            } else if !OLD_TEXT.contains(&name) {
                return None;
            }
        }
    }
    Some(only_removes)
}

/// The path up to its file's name. `None` if that name could reach anything but one ordinary file.
pub(super) fn folder_of(file: &str) -> Option<String> {
    let (folder, name) = file.split_at(file.rfind(['/', '\\']).map_or(0, |separator| separator + 1));
    let is_plain = name.starts_with(|c| !NOT_FIRST_IN_A_NAME.contains(c))
        && !name.ends_with(['.', ' '])
        && !name.contains(|c| NOT_IN_A_NAME.contains(c))
        && !folder.contains(['*', '?'])
        && !file.chars().any(text::is_hidden);
    (is_plain && file.len() <= 4096 && !path::is_sensitive(file)).then(|| folder.to_owned())
}
