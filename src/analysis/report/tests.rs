use serde_json::{Value, json};

use super::reading::Reading;
use super::spread::Spread;
use super::*;
use crate::audit::Entry;

/// Calls to one read tool, `gap_ms` apart, each with these members changed.
fn report(
    gap_ms: i64,
    calls: impl IntoIterator<Item = Value, IntoIter: DoubleEndedIterator + ExactSizeIterator>,
) -> Report {
    let mut reading = Reading::new(SLOW, Default::default());
    for (n, changes) in calls.into_iter().enumerate().rev() {
        let mut row = json!({
            "id": format!("{n:020}"), "time": Time::from_timestamp_millis(n as i64 * gap_ms), "key": "k", "upstream": "u",
            "method": "tools/call", "tool": "t", "class": "read", "outcome": "ok", "duration_ms": 5.0, "result_bytes": 90,
        });
        changes.as_object().unwrap().iter().for_each(|(key, value)| row[key] = value.clone());
        reading.take(Entry::Call(serde_json::from_str(&row.to_string()).unwrap()));
    }
    reading.finish(&Default::default())
}

fn found(report: &Report) -> Vec<(Kind, u64)> {
    report.findings.iter().map(|finding| (finding.kind, finding.calls)).collect()
}

#[test]
fn what_only_looks_like_a_problem_is_no_finding() {
    let write = |more: Value| {
        let mut call = json!({ "class": "write" });
        call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        call
    };
    let cases = [
        (5000, vec![json!({}); 20]),
        (100, vec![json!({}); 4]),
        (120_000, vec![write(json!({})); 3]),
        (100, vec![write(json!({ "masked": true })); 3]),
        (100, vec![write(json!({ "session": "a" })), write(json!({ "session": "b" }))]),
        (100, vec![write(json!({})), write(json!({ "notes": [{ "note": "continuation" }] }))]),
        (100, vec![json!({ "outcome": "limited" }), json!({ "outcome": "limited" }), json!({})]),
        (100, vec![json!({ "outcome": "declined" }), json!({})]),
        (
            100,
            vec![
                json!({ "outcome": "pending", "approval_id": "a" }),
                json!({ "approval_id": "a", "duration_ms": 39e3 }),
            ],
        ),
    ];
    for (gap_ms, calls) in cases {
        assert_eq!(found(&report(gap_ms, calls.clone())), [], "{calls:?}");
    }
}

#[test]
fn a_run_of_polls_counts_each_call_once() {
    assert_eq!(found(&report(100, vec![json!({}); 9])), [(Kind::TightPolling, 9)]);
}

#[test]
fn errors_that_differ_in_an_id_fall_together() {
    let failed = |n| json!({ "outcome": "tool_error", "error": format!("No order o-{n}"), "arguments": { "n": n } });
    assert_eq!(found(&report(100, [1, 1, 2, 2].map(failed))), [(Kind::ServerError, 4), (Kind::RetriedUnchanged, 2)]);
}

#[test]
fn calls_that_overlap_are_no_retries() {
    assert_eq!(found(&report(1, vec![json!({ "outcome": "tool_error" }); 3])), [(Kind::ServerError, 3)]);
}

#[test]
fn invented_names_are_bounded_and_shown_as_text() {
    let tried = |n| json!({ "tool": format!("<script>\u{202e}{n}"), "outcome": "invalid", "notes": [{ "note": "unknown_tool" }] });
    let report = report(3_600_000, (0..1500).map(tried));
    assert_eq!((report.findings.len(), report.tools.len(), report.caveats.len()), (1000, 0, 1));
    assert!(report.timeline.slots() <= 90);
    assert_eq!(report.timeline.buckets.values().flatten().sum::<u64>(), 1500);
    let page = report.html_body(Some("/calls/")).unwrap();
    assert!(!page.contains("<script") && !page.contains('\u{202e}') && !page.contains("style="));
}

#[test]
fn percentiles_are_within_two_percent() {
    for scale in [1, 7, 1000, 1 << 40] {
        let mut spread = Spread::default();
        (1..=1000).for_each(|value| spread.add(value * scale));
        let found = spread.percentiles(scale as f64).unwrap();
        for (found, exact) in [(found.p50, 500.0), (found.p95, 950.0), (found.p99, 990.0), (found.max, 1000.0)] {
            assert!((found / exact - 1.0).abs() < 0.02, "{found} for {exact}");
        }
    }
}
