//! Moments, durations, sizes and rates as people write them: `40s`, `32KiB`, `1200/min`.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta};

/// A moment, always in UTC.
pub type Time = chrono::DateTime<chrono::Utc>;

/// A length of time, such as `500ms`, `40s` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

/// A number of bytes, such as `900KB` or `32KiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

/// A count per length of time, such as `1200/min` or `5/10s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: NonZeroU32,
    pub per: Duration,
}

/// Far enough for any setting, and near enough that adding it to a moment can't overflow.
const LONGEST_MILLIS: f64 = 100.0 * 365.0 * 86_400_000.0;

impl Span {
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl Size {
    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

/// The moment `span` after `time`, or the end of time.
pub fn later(time: Time, span: Duration) -> Time {
    TimeDelta::from_std(span).ok().and_then(|span| time.checked_add_signed(span)).unwrap_or(Time::MAX_UTC)
}

/// Reads a date, a time or how long before `now`. Without a zone it is UTC.
pub fn moment(text: &str, now: Time) -> Result<Time, &'static str> {
    let ago = || Some(now - TimeDelta::from_std(text.parse::<Span>().ok()?.0).ok()?);
    let zoned = || Some(text.parse::<DateTime<FixedOffset>>().ok()?.to_utc());
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    let time = |format| Some(NaiveDateTime::parse_from_str(&text.replacen(' ', "T", 1), format).ok()?.and_utc());
    let moment = ago().or_else(zoned).or_else(day).or_else(|| time("%FT%T%.f")).or_else(|| time("%FT%R"));
    moment.ok_or("write how long ago (15m), a date (2027-01-02) or a time (2027-01-02T09:30:00Z)")
}

/// Splits `12.5 kb…` into the number, the unit in lower case and the rest.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_').unwrap_or(text.len());
    let (number, rest) = text.split_at(digits);
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.replace('_', "").parse().ok()?, unit.to_ascii_lowercase(), rest.trim_start()))
}

fn unit_millis(unit: &str) -> Option<f64> {
    Some(match unit {
        "ms" => 1.0,
        "s" | "sec" | "secs" | "second" | "seconds" => 1e3,
        "m" | "min" | "mins" | "minute" | "minutes" => 60e3,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3_600e3,
        "d" | "day" | "days" => 86_400e3,
        "w" | "week" | "weeks" => 604_800e3,
        _ => return None,
    })
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a duration; write a number and a unit, such as 500ms, 40s, 15m or 24h");
        let mut rest = text.trim();
        if rest == "0" {
            return Ok(Self(Duration::ZERO));
        }
        let mut millis = 0.0;
        loop {
            let (number, unit, after) = quantity(rest).ok_or_else(wrong)?;
            millis += number * unit_millis(&unit).ok_or_else(wrong)?;
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        if millis > LONGEST_MILLIS {
            return Err(format!("`{text}` is longer than 100 years"));
        }
        Ok(Self(Duration::from_millis(millis.round() as u64)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut millis = self.0.as_millis();
        if millis == 0 {
            return f.write_str("0s");
        }
        for (unit, size) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)] {
            if millis >= size {
                write!(f, "{}{unit}", millis / size)?;
                millis %= size;
            }
        }
        Ok(())
    }
}

const SIZE_UNITS: [(&str, u64); 8] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("KB", 1_000),
];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a size; write bytes, or a number and a unit, such as 900KB or 32KiB");
        let (number, unit, rest) = quantity(text.trim()).ok_or_else(wrong)?;
        let factor = match unit.as_str() {
            "" | "b" => 1,
            unit => SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).ok_or_else(wrong)?.1,
        };
        if !rest.is_empty() || (factor == 1 && text.contains('.')) {
            return Err(wrong());
        }
        Ok(Self((number * factor as f64).round() as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIZE_UNITS.iter().find(|(_, size)| self.0 >= *size && self.0.is_multiple_of(*size)) {
            Some((unit, size)) => write!(f, "{}{unit}", self.0 / size),
            None => write!(f, "{}B", self.0),
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("`{text}` is not a rate; write a count of 1 or more per time, such as 1200/min or 5/10s");
        let (count, per) = text.split_once('/').or_else(|| text.split_once(" per ")).ok_or_else(wrong)?;
        let per = per.trim();
        let per: Span = per.parse().or_else(|_| format!("1{per}").parse()).map_err(|_| wrong())?;
        if per.0.is_zero() {
            return Err(wrong());
        }
        Ok(Self { count: count.trim().replace('_', "").parse().map_err(|_| wrong())?, per: per.0 })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.per.as_millis() {
            1_000 => write!(f, "{}/s", self.count),
            60_000 => write!(f, "{}/min", self.count),
            3_600_000 => write!(f, "{}/h", self.count),
            _ => write!(f, "{}/{}", self.count, Span(self.per)),
        }
    }
}

/// Gives a unit its serde and JSON Schema faces, through `FromStr` and `Display`.
macro_rules! written_as_text {
    ($unit:ident, $example:literal) => {
        impl serde::Serialize for $unit {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $unit {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $unit;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        write!(f, "a value such as {}", $example)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$unit, E> {
                        text.parse().map_err(E::custom)
                    }

                    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<$unit, E> {
                        self.visit_str(&number.to_string())
                    }

                    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<$unit, E> {
                        self.visit_str(&number.to_string())
                    }
                }
                deserializer.deserialize_any(Text)
            }
        }

        impl schemars::JsonSchema for $unit {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": ["string", "integer"], "examples": [$example] })
            }
        }
    };
}

written_as_text!(Span, "40s");
written_as_text!(Size, "32KiB");
written_as_text!(Rate, "1200/min");

#[cfg(test)]
mod tests {
    use super::*;

    fn reads<T: FromStr<Err = String> + ToString>(text: &str) -> Result<String, String> {
        text.parse::<T>().map(|value| value.to_string())
    }

    #[test]
    fn units_read_as_people_write_them() {
        for (text, meant) in [("40s", "40s"), ("1h 30m", "1h30m"), ("1.5 Minutes", "1m30s"), ("0", "0s")] {
            assert_eq!(reads::<Span>(text).unwrap(), meant);
        }
        for (text, meant) in [("32KiB", "32KiB"), ("900 kb", "900KB"), ("1.5MiB", "1536KiB"), ("77", "77B")] {
            assert_eq!(reads::<Size>(text).unwrap(), meant);
        }
        for (text, meant) in [("1200/min", "1200/min"), ("5 / 10s", "5/10s"), ("3 per hour", "3/h")] {
            assert_eq!(reads::<Rate>(text).unwrap(), meant);
        }
    }

    #[test]
    fn ambiguous_quantities_are_refused() {
        for text in ["40", "", "-1s", "1,5s", "5 months", "999999999d"] {
            assert!(reads::<Span>(text).is_err(), "{text}");
        }
        for text in ["32K", "1,024", "1.024", "KB"] {
            assert!(reads::<Size>(text).is_err(), "{text}");
        }
        for text in ["0/s", "5", "5/0s", "1,200/min"] {
            assert!(reads::<Rate>(text).is_err(), "{text}");
        }
    }
}
