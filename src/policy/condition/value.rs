//! The values that expressions work on, and comparisons that refuse to mix types.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::rc::Rc;

use chrono::TimeDelta;
use rust_decimal::Decimal;
use serde_json::{Map, Number, Value};

use crate::units::Time;
use crate::wire::strict::same_ignoring_case;

/// A value, or the reason why there is none. A reason names types and fields, never a value, which may be a secret.
pub(super) type Outcome<'a> = Result<Val<'a>, String>;

#[derive(Debug, Clone)]
pub(super) enum Val<'a> {
    /// What `args.?name` gives when there is no such member.
    Absent,
    Null,
    Bool(bool),
    Number(Decimal),
    Text(Cow<'a, str>),
    List(Items<'a>),
    Object(&'a Map<String, Value>),
    Time(Time),
    Duration(TimeDelta),
}

#[derive(Debug, Clone)]
pub(super) enum Items<'a> {
    Json(&'a [Value]),
    Made(Rc<[Val<'a>]>),
}

impl<'a> Items<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Json(items) => items.len(),
            Self::Made(items) => items.len(),
        }
    }

    pub fn get(&self, at: usize) -> Option<Outcome<'a>> {
        match self {
            Self::Json(items) => items.get(at).map(Val::of),
            Self::Made(items) => items.get(at).cloned().map(Ok),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Outcome<'a>> {
        (0..).map_while(|at| self.get(at))
    }
}

impl<'a> Val<'a> {
    pub fn of(value: &'a Value) -> Outcome<'a> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => Self::Number(decimal(number).ok_or(OUT_OF_RANGE)?),
            Value::String(text) => Self::Text(text.into()),
            Value::Array(items) => Self::List(Items::Json(items)),
            Value::Object(members) => Self::Object(members),
        })
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Items::Made(items.into_iter().collect()))
    }

    pub fn texts<T: Into<Cow<'a, str>>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list(items.into_iter().map(|text| Self::Text(text.into())))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Absent => "missing",
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
            Self::Time(_) => "a timestamp",
            Self::Duration(_) => "a duration",
        }
    }

    pub fn wanted<T>(&self, kind: &str) -> Result<T, String> {
        Err(format!("{kind} is needed where the value is {}", self.kind()))
    }

    pub fn truth(&self) -> Result<bool, String> {
        if let Self::Bool(value) = self { Ok(*value) } else { self.wanted("true or false") }
    }

    pub fn text(&self) -> Result<&str, String> {
        if let Self::Text(text) = self { Ok(text) } else { self.wanted("a string") }
    }

    pub fn number(&self) -> Result<Decimal, String> {
        if let Self::Number(number) = self { Ok(*number) } else { self.wanted("a number") }
    }

    pub fn items(&self) -> Result<&Items<'a>, String> {
        if let Self::List(items) = self { Ok(items) } else { self.wanted("a list") }
    }

    /// A string, or each string of a list.
    pub fn one_or_more_texts(&self) -> Result<Vec<String>, String> {
        match self {
            Self::List(items) => items.iter().map(|item| Ok(item?.text()?.to_owned())).collect(),
            other => Ok(vec![other.text()?.to_owned()]),
        }
    }

    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.to_string()),
            Self::Number(number) => Some(number.normalize().to_string()),
            Self::Bool(value) => Some(value.to_string()),
            _ => None,
        }
    }

    /// Roughly the work of reading the whole value once, in steps.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / BYTES_PER_STEP,
            Self::List(Items::Json(items)) => items.iter().map(json_weight).sum(),
            Self::List(Items::Made(items)) => items.iter().map(|item| 1 + item.weight()).sum(),
            Self::Object(members) => members.values().map(json_weight).sum(),
            _ => 0,
        }
    }

    pub fn order(&self, other: &Self) -> Result<Ordering, String> {
        Ok(match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(b),
            _ => return Err(format!("{} can't be compared with {}", self.kind(), other.kind())),
        })
    }

    pub fn equals(&self, other: &Self) -> Result<bool, String> {
        match (self, other) {
            (Self::Null, Self::Null) => Ok(true),
            (Self::List(a), Self::List(b)) => {
                let pairs = a.iter().zip(b.iter()).map(|(a, b)| a?.equals(&b?));
                Ok(a.len() == b.len() && settle(pairs, false)?)
            }
            (Self::Object(a), Self::Object(b)) => {
                let pairs =
                    a.iter().map(|(key, a)| member(b, key)?.map_or(Ok(false), |b| Val::of(a)?.equals(&Val::of(b)?)));
                Ok(a.len() == b.len() && settle(pairs, false)?)
            }
            _ => self.order(other).map(Ordering::is_eq),
        }
    }
}

pub(super) const OUT_OF_RANGE: &str = "a number is too large or too small to be judged exactly";
pub(super) const BYTES_PER_STEP: usize = 32;

fn json_weight(value: &Value) -> usize {
    1 + Val::of(value).map_or(0, |value| value.weight())
}

/// A float counts as the shortest decimal that gives it, so `0.1` is one tenth.
pub(super) fn decimal(number: &Number) -> Option<Decimal> {
    number.as_i64().map(Decimal::from).or_else(|| number.as_u64().map(Decimal::from)).or_else(|| {
        let float = number.as_f64()?;
        float.to_string().parse::<Decimal>().ok().filter(|exact| exact.is_zero() == (float == 0.0))
    })
}

/// CEL's `||` (`decisive` is true) or `&&` (false) over many: one decisive result outweighs any error.
pub(super) fn settle(results: impl IntoIterator<Item = Result<bool, String>>, decisive: bool) -> Result<bool, String> {
    let mut otherwise = Ok(!decisive);
    for result in results {
        match result {
            Ok(value) if value == decisive => return Ok(decisive),
            Err(cause) if otherwise.is_ok() => otherwise = Err(cause),
            _ => {}
        }
    }
    otherwise
}

/// Some servers would read `Force` as `force`, whether or not the schema declares it.
pub(super) fn member<'a>(members: &'a Map<String, Value>, name: &str) -> Result<Option<&'a Value>, String> {
    let mut found = None;
    for (key, value) in members {
        if key == name {
            found = Some(value);
        } else if same_ignoring_case(key, name) {
            return Err("a field's name differs only by case from the one that the rule reads".into());
        } else if same_words(key, name) {
            return Err("a field's name is another spelling of the one that the rule reads".into());
        }
    }
    Ok(found)
}

/// Protobuf's JSON and pydantic's aliases take `dryRun` for `dry_run`. A leading mark counts: `_id` is not `id`.
fn same_words(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let kept = name.bytes().enumerate().filter(|(at, byte)| *at == 0 || !matches!(byte, b'_' | b'-'));
        kept.map(|(_, byte)| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}
