//! Turning recorded calls into findings about the tools, in one pass and bounded memory.

mod compare;
mod content;
mod evidence;
mod figures;
mod findings;
mod format;
mod html;
mod reading;
mod sequence;
mod spread;
#[cfg(test)]
mod tests;
mod timeline;

use std::io;
use std::time::Duration;

pub use compare::{Baseline, Change, State};
pub use content::{Finding, Kind, Report, ToolUse};
pub use figures::{counted_refusals, is_tool_call, latency_ms};
pub use format::{bytes, counted, millis, number};
pub use html::{STYLE, page};
pub use spread::{Percentiles, Spread};
pub use timeline::{Group, Timeline};

use super::Recording;
use crate::audit::Query;
use crate::units::Time;

/// The wait from which a call should return a handle instead: a third of the minute that clients allow.
pub const SLOW: Duration = Duration::from_secs(20);

impl Report {
    /// Reads the calls that match `query`, newest first, telling `progress` now and then how far back it has come.
    /// Calls that take `slow` or longer are a finding. Blocks.
    pub fn build(
        recording: &Recording,
        query: &Query,
        slow: Duration,
        mut progress: impl FnMut(Time),
    ) -> io::Result<Self> {
        let (mut reading, mut read) = (reading::Reading::new(slow, recording.tool_changes(query)?), 0u64);
        let query = Query { events: true, ..query.clone() };
        recording.newest_first(&query, |entry| {
            if read.is_multiple_of(4096) {
                progress(entry.time());
            }
            read += 1;
            reading.take(entry);
        })?;
        // With only some of an upstream's calls in view, the tools of the others would look unused.
        let narrowed = query.tool.is_some() || query.rule.is_some() || query.class.is_some();
        let whole = !narrowed && query.outcomes.is_empty() && !query.view.is_limited();
        Ok(reading.finish(&if whole { recording.tool_lists()? } else { Default::default() }))
    }
}
