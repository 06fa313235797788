//! Calls over time, in buckets that widen as the span grows.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::mcp::Outcome;
use crate::units::Time;

const MAX_BUCKETS: i64 = 90;
/// Widths in seconds. Each divides the next, so that buckets merge exactly; past the last they double.
const WIDTHS: [i64; 13] = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

/// Outcomes, as far as a chart can tell them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Ok,
    /// The server gave an error, or no answer.
    Failed,
    /// Not sent.
    Refused,
    /// Still running, or cancelled by its caller.
    Open,
}

impl Group {
    pub const ALL: [Self; 4] = [Self::Ok, Self::Failed, Self::Refused, Self::Open];

    pub fn of(outcome: Outcome) -> Self {
        use Outcome::*;
        match outcome {
            Ok => Self::Ok,
            ToolError | ProtocolError | UpstreamFailed => Self::Failed,
            Cancelled | Unknown => Self::Open,
            Denied | Invalid | Limited | Pending | Declined | Unauthenticated | Malformed => Self::Refused,
        }
    }

    pub fn as_str(self) -> &'static str {
        ["ok", "failed", "refused", "open"][self as usize]
    }

    pub fn words(self) -> &'static str {
        if self == Self::Open { "running or cancelled" } else { self.as_str() }
    }
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub seconds: i64,
    /// By each bucket's start in seconds since 1970: the calls in each group, in the order of [`Group::ALL`].
    pub buckets: BTreeMap<i64, [u64; 4]>,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { seconds: WIDTHS[0], buckets: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, time: Time, group: Group, calls: u64) {
        self.buckets.entry(self.start_of(time.timestamp())).or_default()[group as usize] += calls;
        while self.slots() > MAX_BUCKETS {
            self.seconds = WIDTHS.into_iter().find(|width| *width > self.seconds).unwrap_or(self.seconds * 2);
            for (start, counts) in std::mem::take(&mut self.buckets) {
                let merged = self.buckets.entry(self.start_of(start)).or_default();
                merged.iter_mut().zip(counts).for_each(|(merged, count)| *merged += count);
            }
        }
    }

    fn start_of(&self, second: i64) -> i64 {
        second - second.rem_euclid(self.seconds)
    }

    /// The buckets from the first to the last, empty ones included.
    pub(super) fn slots(&self) -> i64 {
        let ends = self.buckets.first_key_value().zip(self.buckets.last_key_value());
        ends.map_or(0, |((first, _), (last, _))| (last - first) / self.seconds + 1)
    }
}
