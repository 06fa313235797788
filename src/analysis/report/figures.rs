//! What counts towards a figure. The console's Overview uses the same definitions.

use crate::audit::{Event, REFUSALS_COUNTED, Row};
use crate::mcp::Outcome;
use crate::principal::OPERATOR;
use crate::wire::json;

/// Whether a client called a tool. The gateway's own requests do not count, and neither do those of a command such
/// as `replay`.
pub fn is_tool_call(row: &Row) -> bool {
    row.method == "tools/call" && !row.own && row.key != OPERATOR
}

/// How long the upstream took to answer, or to fail. A wait for a person is not latency.
pub fn latency_ms(row: &Row) -> Option<f64> {
    let gave_no_answer = row.outcome == Outcome::UpstreamFailed && row.approval_id.is_none();
    row.upstream_ms.or(row.duration_ms.filter(|_| gave_no_answer))
}

/// The refusals that came too fast to be recorded one by one, if this event counts some.
pub fn counted_refusals(event: &Event) -> u64 {
    let count = || json::at(event.details.get(), &["count"])?.parse().ok();
    if event.event == REFUSALS_COUNTED { count().unwrap_or(0) } else { 0 }
}
