//! Call ids: unique without coordination, and sorted by time as numbers and as text.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::units::Time;

const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const COUNTER_BITS: u32 = 58;
const MILLIS_BITS: u32 = 42;
pub(super) const LENGTH: usize = 20;
/// How much later than its arrival a call's id may have been made, in microseconds.
pub(super) const ID_SLACK: i64 = 600_000_000;

/// Names one request. Twenty characters: the millisecond, then a counter that each process starts at random.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(u128);

impl CallId {
    /// When the id was made, to the millisecond.
    pub fn time(self) -> Time {
        Time::from_timestamp_micros(self.micros()).unwrap_or_default()
    }

    /// When the id was made, in microseconds since 1970, rounded down to a millisecond.
    pub(super) fn micros(self) -> i64 {
        (self.0 >> COUNTER_BITS) as i64 * 1000
    }

    fn text(self) -> [u8; LENGTH] {
        std::array::from_fn(|index| DIGITS[(self.0 >> (5 * (LENGTH - 1 - index))) as usize & 31])
    }

    pub(super) fn read(text: &[u8]) -> Option<Self> {
        const VALUES: [u8; 256] = {
            let (mut values, mut digit) = ([u8::MAX; 256], 0);
            while digit < DIGITS.len() {
                values[DIGITS[digit] as usize] = digit as u8;
                digit += 1;
            }
            values
        };
        let text: &[u8; LENGTH] = text.try_into().ok()?;
        let mut values = text.iter().map(|digit| VALUES[usize::from(*digit)]);
        values.try_fold(0, |id, value| (value < 32).then_some(id << 5 | u128::from(value))).map(Self)
    }
}

pub(super) struct Ids(AtomicU64);

impl Ids {
    pub fn new() -> Self {
        Self(AtomicU64::new(random()))
    }

    pub fn next(&self) -> CallId {
        let millis = (now_micros() / 1000) as u128 & ((1 << MILLIS_BITS) - 1);
        let count = self.0.fetch_add(1, Ordering::Relaxed) & ((1 << COUNTER_BITS) - 1);
        CallId(millis << COUNTER_BITS | u128::from(count))
    }
}

/// Seeded by the OS, so replicas that start at one moment with one process id still differ.
pub(super) fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), now_micros())
}

pub(super) fn now_micros() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs() as i64 * 1_000_000 + i64::from(since.subsec_micros())
}

pub(super) fn micros_ago(age: Duration) -> i64 {
    now_micros().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX))
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.text()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for CallId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::read(text.as_bytes()).ok_or("a call id is the 20 letters and digits that `tidegate log` shows")
    }
}

impl serde::Serialize for CallId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.text()).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> serde::Deserialize<'de> for CallId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
