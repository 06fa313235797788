//! The functions that expressions can call. `f(a, b)` and `a.f(b)` are the same call.

use std::collections::BTreeSet;

use chrono::{Datelike, TimeDelta, Timelike};
use rust_decimal::Decimal;

use super::kinds::{ANY, BOOL, DURATION, Kinds, LIST, NULL, NUMBER, TEXT, TIME, TYPE};
use super::network::{address, bare_host, host, host_in, is_private, range, url};
use super::time::{self, on_clock, on_either};
use super::value::{Entries, Items, OUT_OF_RANGE, Outcome, TOO_LARGE, Val, WHOLE_NUMBER, decimal, settle};
use super::{kinds, strings};
use crate::policy::call::Call;
use crate::policy::class::{self, Disk};
use crate::policy::path;
use crate::policy::sql::{Rows, Sql};
use crate::redact;
use crate::wire::strict::Document;

type Pure = for<'a> fn(&[Val<'a>]) -> Outcome<'a>;
type OfCall = for<'a> fn(&[Val<'a>], &Call<'a>) -> Outcome<'a>;

#[derive(Clone, Copy)]
pub(super) enum Run {
    Pure(Pure),
    /// Also looks at the call's tool or arguments, or at the disk.
    OfCall(OfCall),
}

pub(super) struct Function {
    pub name: &'static str,
    /// The types of its values, of which the last `optional` may be left out.
    pub takes: &'static [Kinds],
    pub optional: usize,
    pub gives: Kinds,
    /// Its work in steps, beyond reading each value once.
    pub cost: fn(&[Val<'_>], Option<&dyn Disk>) -> usize,
    /// A sound first value, with which constant other values are tried when the expression loads.
    pub sample: Option<fn() -> Val<'static>>,
    pub run: Run,
}

const fn plain(name: &'static str, takes: &'static [Kinds], gives: Kinds, run: Pure) -> Function {
    Function { name, takes, optional: 0, gives, cost: times::<1>, sample: None, run: Run::Pure(run) }
}

const fn last_optional(name: &'static str, takes: &'static [Kinds], gives: Kinds, run: Pure) -> Function {
    Function { optional: 1, ..plain(name, takes, gives, run) }
}

const fn of_arguments(name: &'static str, run: OfCall) -> Function {
    Function { name, takes: &[], optional: 0, gives: LIST, cost: times::<1>, sample: None, run: Run::OfCall(run) }
}

/// A look at the disk costs as much as many steps.
const fn of_path(name: &'static str, run: OfCall) -> Function {
    Function { takes: &[TEXT], gives: BOOL, cost: times::<50>, ..of_arguments(name, run) }
}

const fn of_sql(name: &'static str, gives: Kinds, run: Pure) -> Function {
    Function { cost: times::<100>, ..plain(name, &[TEXT], gives, run) }
}

const fn of_time(name: &'static str, takes: &'static [Kinds], run: Pure) -> Function {
    Function { sample: Some(|| Val::Time(Default::default())), ..last_optional(name, takes, NUMBER, run) }
}

const fn of_sets(name: &'static str, run: Pure) -> Function {
    Function {
        cost: |v, _| (1 + v[0].weight()).saturating_mul(1 + v[1].weight()),
        ..plain(name, &[LIST, LIST], BOOL, run)
    }
}

/// The work of reading the first value this many times.
fn times<const N: usize>(values: &[Val<'_>], _: Option<&dyn Disk>) -> usize {
    N * (1 + values.first().map_or(0, Val::weight))
}

/// The work of listing all that is under a path.
fn listing(values: &[Val<'_>], disk: Option<&dyn Disk>) -> usize {
    let entry = disk.and_then(|disk| disk.find(values[0].text().ok()?));
    if entry.is_some_and(|entry| entry.kind == class::Kind::Folder) { 20_000 } else { times::<100>(values, disk) }
}

/// The most strings in a call whose paths are listed, since each is copied.
const MAX_PATHS: usize = 200_000;

const TEXTS: Kinds = TEXT.or(LIST);
const CLOCK: &[Kinds] = &[TIME, TEXT];
const CLOCK_OR_LENGTH: &[Kinds] = &[TIME.or(DURATION), TEXT];

pub(super) static ALL: &[Function] = &[
    plain("contains", &[TEXT, TEXT], BOOL, |v| Ok(Val::Bool(v[0].text()?.contains(v[1].text()?)))),
    plain("startsWith", &[TEXT, TEXT], BOOL, |v| Ok(Val::Bool(v[0].text()?.starts_with(v[1].text()?)))),
    plain("endsWith", &[TEXT, TEXT], BOOL, |v| Ok(Val::Bool(v[0].text()?.ends_with(v[1].text()?)))),
    plain("lowerAscii", &[TEXT], TEXT, |v| Ok(made(v[0].text()?.to_ascii_lowercase()))),
    plain("upperAscii", &[TEXT], TEXT, |v| Ok(made(v[0].text()?.to_ascii_uppercase()))),
    plain("trim", &[TEXT], TEXT, |v| Ok(made(v[0].text()?.trim()))),
    plain("charAt", &[TEXT, NUMBER], TEXT, strings::char_at),
    last_optional("substring", &[TEXT, NUMBER, NUMBER], TEXT, strings::substring),
    last_optional("indexOf", &[TEXT, TEXT, NUMBER], NUMBER, strings::index_of),
    last_optional("lastIndexOf", &[TEXT, TEXT, NUMBER], NUMBER, strings::last_index_of),
    last_optional("replace", &[TEXT, TEXT, TEXT, NUMBER], TEXT, strings::replace),
    last_optional("split", &[TEXT, TEXT, NUMBER], LIST, strings::split),
    last_optional("join", &[LIST, TEXT], TEXT, strings::join),
    plain("string", &[TEXT.or(NUMBER).or(BOOL).or(TIME).or(DURATION)], TEXT, |v| {
        v[0].to_text().map_or_else(|| v[0].wanted("a string or a number"), |text| Ok(made(text)))
    }),
    plain("double", &[TEXT.or(NUMBER)], NUMBER, |v| number(&v[0]).map(Val::Number)),
    plain("int", &[TEXT.or(NUMBER).or(TIME)], NUMBER, |v| match &v[0] {
        Val::Time(time) => Ok(Val::Number(time.timestamp().into())),
        other => Ok(Val::Number(number(other)?.trunc())),
    }),
    plain("uint", &[TEXT.or(NUMBER)], NUMBER, |v| match number(&v[0])? {
        negative if negative < Decimal::ZERO => Err("the number is negative".into()),
        number => Ok(Val::Number(number.trunc())),
    }),
    plain("bool", &[TEXT.or(BOOL)], BOOL, |v| boolean(&v[0]).map(Val::Bool)),
    plain("type", &[ANY], TYPE, |v| type_name(&v[0]).map(Val::Type)),
    plain("timestamp", &[TEXT.or(NUMBER).or(TIME)], TIME, |v| time::timestamp(&v[0])),
    plain("duration", &[TEXT.or(DURATION)], DURATION, |v| time::duration(&v[0])),
    of_time("getFullYear", CLOCK, |v| on_clock(v, |time| time.year())),
    of_time("getMonth", CLOCK, |v| on_clock(v, |time| time.month0())),
    of_time("getDate", CLOCK, |v| on_clock(v, |time| time.day())),
    of_time("getDayOfMonth", CLOCK, |v| on_clock(v, |time| time.day0())),
    of_time("getDayOfYear", CLOCK, |v| on_clock(v, |time| time.ordinal0())),
    of_time("getDayOfWeek", CLOCK, |v| on_clock(v, |time| time.weekday().num_days_from_sunday())),
    of_time("getHours", CLOCK_OR_LENGTH, |v| on_either(v, |time| time.hour(), TimeDelta::num_hours)),
    of_time("getMinutes", CLOCK_OR_LENGTH, |v| on_either(v, |time| time.minute(), TimeDelta::num_minutes)),
    of_time("getSeconds", CLOCK_OR_LENGTH, |v| on_either(v, |time| time.second(), TimeDelta::num_seconds)),
    of_time("getMilliseconds", CLOCK_OR_LENGTH, |v| {
        on_either(v, |time| time.nanosecond() / 1_000_000, |length| length.subsec_millis().into())
    }),
    of_sets("sets.contains", |v| found_in(&v[0], &v[1], false).map(Val::Bool)),
    of_sets("sets.intersects", |v| found_in(&v[0], &v[1], true).map(Val::Bool)),
    of_sets("sets.equivalent", |v| {
        settle([found_in(&v[0], &v[1], false), found_in(&v[1], &v[0], false)], false).map(Val::Bool)
    }),
    plain("ip", &[TEXT], TEXT, |v| Ok(made(address(v[0].text()?)?.to_string()))),
    plain("cidr", &[TEXT], TEXT, |v| Ok(made(range(v[0].text()?)?.to_string()))),
    plain("isIP", &[TEXT], BOOL, |v| Ok(Val::Bool(address(v[0].text()?).is_ok()))),
    plain("isCIDR", &[TEXT], BOOL, |v| Ok(Val::Bool(range(v[0].text()?).is_ok()))),
    plain("containsIP", &[TEXT, TEXT], BOOL, |v| Ok(Val::Bool(range(v[0].text()?)?.contains(&address(v[1].text()?)?)))),
    plain("containsCIDR", &[TEXT, TEXT], BOOL, |v| Ok(Val::Bool(range(v[0].text()?)?.contains(&range(v[1].text()?)?)))),
    plain("sum", &[LIST], NUMBER, |v| sum(&v[0])),
    Function {
        cost: times::<8>,
        ..plain("path_inside", &[TEXT, TEXTS], BOOL, |v| {
            path::is_inside(v[0].text()?, &v[1].one_or_more_texts()?).map(Val::Bool)
        })
    },
    Function {
        cost: times::<2>,
        sample: Some(|| Val::Null),
        ..plain("any_path_inside", &[ANY, TEXTS], BOOL, any_path_inside)
    },
    of_arguments("path_arguments", |_, call| {
        let strings = || call.arguments.strings().filter(|(_, is_key)| !is_key).count();
        if call.arguments.size() > MAX_PATHS && strings() > MAX_PATHS {
            return Err(TOO_LARGE.into());
        }
        Ok(Val::texts(class::path_arguments(call.arguments)))
    }),
    of_arguments("sql_arguments", |_, call| {
        call.target.tool().map_or(Ok(Vec::new()), |tool| class::sql_arguments(tool, call.arguments)).map(Val::texts)
    }),
    of_path("is_credential", |v, call| on_disk(class::is_credential, &v[0], call)),
    of_path("runs_later", |v, call| on_disk(class::runs_later, &v[0], call)),
    Function {
        cost: listing,
        ..of_path("may_hold_credentials", |v, call| on_disk(class::may_hold_credentials, &v[0], call))
    },
    of_path("is_ordinary_file", |v, call| on_disk(class::is_ordinary_file, &v[0], call)),
    of_path("may_exist", |v, call| on_disk(class::may_exist, &v[0], call)),
    plain("url_host", &[TEXT], TEXT, |v| Ok(made(host(&url(v[0].text()?)?)?))),
    plain("url_scheme", &[TEXT], TEXT, |v| Ok(made(url(v[0].text()?)?.scheme()))),
    Function {
        sample: Some(|| made("host.invalid")),
        ..plain("host_in", &[TEXT, TEXTS], BOOL, |v| {
            host_in(&bare_host(v[0].text()?)?, &v[1].one_or_more_texts()?).map(Val::Bool)
        })
    },
    plain("host_is_private", &[TEXT], BOOL, |v| Ok(Val::Bool(is_private(&bare_host(v[0].text()?)?)))),
    of_sql("sql_parses", BOOL, |v| Ok(Val::Bool(Sql::read(v[0].text()?).is_ok()))),
    of_sql("sql_kind", TEXT, |v| Ok(made(Sql::read(v[0].text()?)?.kind()?))),
    of_sql("sql_kinds", LIST, |v| Ok(Val::texts(Sql::read(v[0].text()?)?.kinds))),
    of_sql("sql_tables", LIST, |v| Ok(Val::texts(Sql::read(v[0].text()?)?.tables))),
    of_sql("sql_changes", LIST, |v| {
        Ok(Val::texts(Sql::read(v[0].text()?)?.changes.iter().map(|(kind, table)| format!("{kind} {table}"))))
    }),
    Function {
        takes: &[TEXT, TEXTS],
        ..of_sql("sql_pins", BOOL, |v| {
            let (pinned, columns) = (Sql::read(v[0].text()?)?.pinned, v[1].one_or_more_texts()?);
            let has_all = |pinned: BTreeSet<_>| columns.iter().all(|column| pinned.contains(&column.to_lowercase()));
            Ok(Val::Bool(pinned.is_none_or(has_all)))
        })
    },
    of_sql("sql_statements", NUMBER, |v| Ok(Val::Number(Sql::read(v[0].text()?)?.statements.into()))),
    of_sql("sql_unbounded", BOOL, |v| Ok(Val::Bool(Sql::read(v[0].text()?)?.rows == Rows::Unbounded))),
    of_sql("sql_loose", BOOL, |v| Ok(Val::Bool(Sql::read(v[0].text()?)?.rows >= Rows::Loose))),
    plain("is_exact", &[TEXTS.or(NUMBER).or(NULL).or(kinds::ABSENT)], BOOL, |v| is_exact(&v[0]).map(Val::Bool)),
    plain("has_secret", &[ANY], BOOL, |v| Ok(Val::Bool(any_text(&v[0], &redact::has_secret)))),
];

fn made<'a>(text: impl Into<String>) -> Val<'a> {
    Val::Text(text.into().into())
}

fn on_disk<'a>(test: fn(&str, Option<&dyn Disk>) -> bool, path: &Val<'_>, call: &Call<'_>) -> Outcome<'a> {
    Ok(Val::Bool(test(path.text()?, call.disk)))
}

fn number(value: &Val<'_>) -> Result<Decimal, String> {
    let Val::Text(text) = value else { return value.number() };
    let with_exponent = || decimal(&text.parse().ok().filter(|_| text.contains(['e', 'E']))?);
    Decimal::from_str_exact(text).ok().or_else(with_exponent).ok_or_else(|| "the string is not a plain number".into())
}

fn boolean(value: &Val<'_>) -> Result<bool, String> {
    let Val::Text(text) = value else { return value.truth() };
    match &**text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("the string is neither true nor false".into()),
    }
}

fn type_name(value: &Val<'_>) -> Result<&'static str, String> {
    Ok(match value {
        Val::Absent => return value.wanted("a value"),
        Val::Null => "null_type",
        Val::Bool(_) => "bool",
        Val::Number(number) if number.is_integer() => WHOLE_NUMBER,
        Val::Number(_) => "double",
        Val::Text(_) => "string",
        Val::List(_) => "list",
        Val::Object(_) => "map",
        Val::Time(_) => "google.protobuf.Timestamp",
        Val::Duration(_) => "google.protobuf.Duration",
        Val::Type(_) => "type",
    })
}

/// Whether `list` has any of the `items`, or else all of them.
fn found_in<'a>(list: &Val<'a>, items: &Val<'a>, any: bool) -> Result<bool, String> {
    let list = list.items()?;
    let has = |item: Val<'a>| settle(list.iter().map(|candidate| candidate?.equals(&item)), true);
    settle(items.items()?.iter().map(|item| has(item?)), any)
}

/// A negative item could hide a large one from a budget.
fn sum<'a>(list: &Val<'a>) -> Outcome<'a> {
    let total = list.items()?.iter().try_fold(Decimal::ZERO, |total, item| match item?.number()? {
        item if item < Decimal::ZERO => Err("an item is negative".to_owned()),
        item => total.checked_add(item).ok_or_else(|| OUT_OF_RANGE.to_owned()),
    });
    total.map(Val::Number)
}

fn any_path_inside<'a>(values: &[Val<'a>]) -> Outcome<'a> {
    let folders = path::Folders::new(&values[1].one_or_more_texts()?);
    // Some servers open a list or an object that was sent as a string.
    let opened = |text: &str| {
        let inner = text.trim_start().starts_with(['[', '{']).then(|| Document::parse(text)).flatten();
        inner.is_some_and(|inner| inner.root().strings().any(|(text, _)| folders.may_hold(&text)))
    };
    Ok(Val::Bool(any_text(&values[0], &|text| folders.may_hold(text) || opened(text))))
}

/// Whether any string or key, at any depth, passes the test.
fn any_text(value: &Val<'_>, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Val::Text(text) => test(text),
        Val::List(Items::Json(json)) | Val::Object(Entries::Json(json)) => json.strings().any(|(text, _)| test(&text)),
        Val::List(Items::Made(items)) => items.iter().any(|item| any_text(item, test)),
        Val::Object(Entries::Made(entries)) => entries.iter().flatten().any(|part| any_text(part, test)),
        _ => false,
    }
}

/// Whether a value names particular things: it is not empty, a wildcard, a flag or a list in disguise.
fn is_exact(value: &Val<'_>) -> Result<bool, String> {
    Ok(match value {
        Val::Number(number) => *number >= Decimal::ZERO,
        Val::Text(text) => {
            let text = text.trim();
            text.contains(char::is_alphanumeric)
                && !text.starts_with('-')
                && !text.contains(|c: char| "*%?,;[]{}|".contains(c) || c.is_control())
                && !["all", "any", "_all", "null", "none", "undefined"]
                    .iter()
                    .any(|word| text.eq_ignore_ascii_case(word))
        }
        Val::List(items) => {
            items.len_up_to(1) > 0
                && items.iter().try_fold(true, |all, item| Ok::<_, String>(all && is_exact(&item?)?))?
        }
        Val::Null | Val::Absent => false,
        other => return other.wanted("an identifier"),
    })
}
