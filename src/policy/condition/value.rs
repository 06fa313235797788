//! The values that expressions work on, and operators that refuse to mix types.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::rc::Rc;

use chrono::{Datelike, TimeDelta};
use rust_decimal::Decimal;
use serde_json::{Number, Value};

use super::kinds::{self, Kinds};
use crate::units::Time;
use crate::wire::strict::{Node, Type, same_ignoring_case};

pub(super) const OUT_OF_RANGE: &str = "a number is too large or too small to be judged exactly";
pub(super) const TOO_LARGE: &str = "the arguments are too large to check; send fewer at once";
pub(super) const BYTES_PER_STEP: usize = 32;
/// The most members of two objects that are compared, since each is looked for among all the others.
const MAX_COMPARED_MEMBERS: usize = 256;
/// The type of a number with no fraction, which equals `int`, `uint` and `double`.
pub(super) const WHOLE_NUMBER: &str = "whole number";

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
    Object(Entries<'a>),
    Time(Time),
    Duration(TimeDelta),
    Type(&'static str),
}

#[derive(Debug, Clone)]
pub(super) enum Items<'a> {
    Json(Node<'a>),
    Made(Rc<Vec<Val<'a>>>),
}

#[derive(Debug, Clone)]
pub(super) enum Entries<'a> {
    Json(Node<'a>),
    Made(Rc<Vec<[Val<'a>; 2]>>),
}

impl<'a> Items<'a> {
    /// The length, counted no further than `most`.
    pub fn len_up_to(&self, most: usize) -> usize {
        match self {
            Self::Json(array) => array.items().take(most).count(),
            Self::Made(items) => items.len().min(most),
        }
    }

    pub fn len(&self) -> usize {
        self.len_up_to(usize::MAX)
    }

    pub fn get(&self, at: usize) -> Option<Outcome<'a>> {
        match self {
            Self::Json(array) => array.items().nth(at).map(Val::of),
            Self::Made(items) => items.get(at).cloned().map(Ok),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Outcome<'a>> {
        let (json, made) = match self {
            Self::Json(array) => (Some(array.items()), &[][..]),
            Self::Made(items) => (None, &items[..]),
        };
        json.into_iter().flatten().map(Val::of).chain(made.iter().cloned().map(Ok))
    }
}

impl<'a> Entries<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (Val<'a>, Outcome<'a>)> {
        let (json, made) = match self {
            Self::Json(object) => (Some(object.members()), &[][..]),
            Self::Made(entries) => (None, &entries[..]),
        };
        let json = json.into_iter().flatten().map(|(key, value)| (Val::Text(key), Val::of(value)));
        json.chain(made.iter().cloned().map(|[key, value]| (key, Ok(value))))
    }

    fn len_up_to(&self, most: usize) -> usize {
        match self {
            Self::Json(object) => object.members().take(most).count(),
            Self::Made(entries) => entries.len().min(most),
        }
    }

    pub fn len(&self) -> usize {
        self.len_up_to(usize::MAX)
    }

    /// The work of one look-up, in steps.
    pub fn weight_of_keys(&self) -> usize {
        match self {
            Self::Json(object) => object.members().map(|(key, _)| 1 + key.len() / BYTES_PER_STEP).sum(),
            Self::Made(entries) => entries.iter().map(|[key, _]| 1 + key.weight()).sum(),
        }
    }

    pub fn get(&self, wanted: &Val<'_>) -> Result<Option<Outcome<'a>>, String> {
        match self {
            Self::Json(object) if object.size() == 1 => Ok(None),
            Self::Json(object) => Ok(member(*object, wanted.text()?)?.map(Val::of)),
            Self::Made(entries) => {
                let found = entries.iter().find(|[key, _]| key.equals(wanted) == Ok(true));
                // As with `in` on a list, a key of another type may be the same one to the server.
                settle(entries.iter().map(|[key, _]| key.equals(wanted)), true)?;
                Ok(found.map(|[_, value]| Ok(value.clone())))
            }
        }
    }
}

impl<'a> Val<'a> {
    pub fn of(value: Node<'a>) -> Outcome<'a> {
        Ok(match value.json_type() {
            Type::Null => Self::Null,
            Type::Bool => Self::Bool(value.as_bool() == Some(true)),
            Type::Number => Self::Number(value.as_number().as_ref().and_then(decimal).ok_or(OUT_OF_RANGE)?),
            Type::String => Self::Text(value.as_str().ok_or("a string can't be read")?),
            Type::Array => Self::List(Items::Json(value)),
            Type::Object => Self::Object(Entries::Json(value)),
        })
    }

    pub fn of_value(value: &'a Value) -> Outcome<'a> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => Self::Number(decimal(number).ok_or(OUT_OF_RANGE)?),
            Value::String(text) => Self::Text(text.into()),
            Value::Array(items) => Self::list(items.iter().map(Self::of_value).collect::<Result<Vec<_>, _>>()?),
            Value::Object(members) => {
                let entries = members.iter().map(|(key, value)| Ok([Self::Text(key.into()), Self::of_value(value)?]));
                Self::Object(Entries::Made(Rc::new(entries.collect::<Result<_, String>>()?)))
            }
        })
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Items::Made(Rc::new(items.into_iter().collect())))
    }

    pub fn texts<T: Into<Cow<'a, str>>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list(items.into_iter().map(|text| Self::Text(text.into())))
    }

    /// CEL's timestamps run from the year 1 to 9999.
    pub fn time(time: Option<Time>) -> Outcome<'a> {
        time.filter(|time| (1..=9999).contains(&time.year()))
            .map(Self::Time)
            .ok_or_else(|| "a time is out of range".into())
    }

    /// CEL's durations are nanoseconds in 64 bits, about 292 years either way.
    pub fn duration(length: Option<TimeDelta>) -> Outcome<'a> {
        let length = length.filter(|length| length.num_nanoseconds().is_some());
        length.map(Self::Duration).ok_or_else(|| "a duration is out of range".into())
    }

    pub fn kind(&self) -> Kinds {
        match self {
            Self::Absent => kinds::ABSENT,
            Self::Null => kinds::NULL,
            Self::Bool(_) => kinds::BOOL,
            Self::Number(_) => kinds::NUMBER,
            Self::Text(_) => kinds::TEXT,
            Self::List(_) => kinds::LIST,
            Self::Object(_) => kinds::OBJECT,
            Self::Time(_) => kinds::TIME,
            Self::Duration(_) => kinds::DURATION,
            Self::Type(_) => kinds::TYPE,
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

    pub fn integer(&self) -> Result<i64, String> {
        let whole = Some(self.number()?).filter(Decimal::is_integer).ok_or("a whole number is needed")?;
        whole.try_into().map_err(|_| OUT_OF_RANGE.into())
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
            Self::Time(time) => Some(time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)),
            Self::Duration(length) => Some(format!("{}s", Decimal::new(length.num_nanoseconds()?, 9).normalize())),
            _ => None,
        }
    }

    /// Roughly the work of reading the whole value once, in steps.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / BYTES_PER_STEP,
            Self::List(Items::Json(json)) | Self::Object(Entries::Json(json)) => {
                (json.size() / 2).max(json.text().len() / BYTES_PER_STEP)
            }
            Self::List(Items::Made(items)) => items.iter().map(|item| 1 + item.weight()).sum(),
            Self::Object(Entries::Made(entries)) => entries.iter().flatten().map(|part| 1 + part.weight()).sum(),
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
            (Self::Absent, _) | (_, Self::Absent) => Self::Absent.wanted("a value"),
            (Self::Null, _) | (_, Self::Null) => Ok(self.kind() == other.kind()),
            (Self::Type(WHOLE_NUMBER), Self::Type(name)) | (Self::Type(name), Self::Type(WHOLE_NUMBER)) => {
                Ok([WHOLE_NUMBER, "int", "uint", "double"].contains(name))
            }
            (Self::Type(a), Self::Type(b)) => Ok(a == b),
            (Self::List(a), Self::List(b)) => {
                let pairs = a.iter().zip(b.iter()).map(|(a, b)| a?.equals(&b?));
                Ok(b.len_up_to(a.len() + 1) == a.len() && settle(pairs, false)?)
            }
            (Self::Object(a), Self::Object(b)) if b.len_up_to(a.len() + 1) != a.len() => Ok(false),
            (Self::Object(a), Self::Object(_)) if a.len() > MAX_COMPARED_MEMBERS => Err(TOO_LARGE.into()),
            (Self::Object(a), Self::Object(b)) => {
                settle(a.iter().map(|(key, a)| b.get(&key)?.map_or(Ok(false), |b| a?.equals(&b?))), false)
            }
            _ => self.order(other).map(Ordering::is_eq),
        }
    }

    pub fn apply(&self, operator: char, other: &Self) -> Outcome<'a> {
        match (operator, self, other) {
            ('/' | '%', Self::Number(_), Self::Number(b)) if b.is_zero() => Err("a number is divided by zero".into()),
            (_, Self::Number(a), Self::Number(b)) => {
                let apply = match operator {
                    '+' => Decimal::checked_add,
                    '-' => Decimal::checked_sub,
                    '*' => Decimal::checked_mul,
                    '/' => Decimal::checked_div,
                    _ => Decimal::checked_rem,
                };
                apply(*a, *b).map(Self::Number).ok_or_else(|| OUT_OF_RANGE.into())
            }
            ('+', Self::Text(a), Self::Text(b)) => Ok(Self::Text(format!("{a}{b}").into())),
            ('+', Self::List(a), Self::List(b)) => {
                a.iter().chain(b.iter()).collect::<Result<Vec<_>, _>>().map(Self::list)
            }
            ('+', Self::Time(time), Self::Duration(by)) | ('+', Self::Duration(by), Self::Time(time)) => {
                Self::time(time.checked_add_signed(*by))
            }
            ('-', Self::Time(time), Self::Duration(by)) => Self::time(time.checked_sub_signed(*by)),
            ('-', Self::Time(a), Self::Time(b)) => Self::duration(Some(*a - *b)),
            ('+', Self::Duration(a), Self::Duration(b)) => Self::duration(a.checked_add(b)),
            ('-', Self::Duration(a), Self::Duration(b)) => Self::duration(a.checked_sub(b)),
            _ => Err(format!("`{operator}` can't join {} and {}", self.kind(), other.kind())),
        }
    }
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
fn member<'a>(object: Node<'a>, name: &str) -> Result<Option<Node<'a>>, String> {
    let mut found = None;
    for (key, value) in object.members() {
        if key == name {
            found = Some(value);
        } else if same_ignoring_case(&key, name) {
            return Err("a field's name differs only by case from the one that the rule reads".into());
        } else if same_words(&key, name) {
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
