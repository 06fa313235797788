//! The report as HTML with no script and no inline style, so that the console can show it under a strict policy.

use askama::Template;

use super::{Change, Group, Report, ToolUse, bytes, counted, number};
use crate::text;
use crate::units::{Span, Time};

/// The style sheet for [`Report::html_body`]. Every rule is under `.report`.
pub const STYLE: &str = include_str!("templates/report.css");

/// The most findings on a page, and the most tools in a chart.
const MAX_FINDINGS: usize = 100;
const MAX_CHARTED: usize = 8;
/// The height of the timeline's plot, in the units of its `viewBox`, whose width is 100.
const HEIGHT: f64 = 100.0;

#[derive(Template)]
#[template(path = "report.html")]
struct Body<'a> {
    report: &'a Report,
    link: Option<&'a str>,
    changes: &'a [Change],
}

#[derive(Template)]
#[template(path = "report_page.html")]
struct Page {
    title: &'static str,
    body: String,
}

impl Report {
    /// One element of class `report`. With `link`, each call id links to that text followed by the id.
    pub fn html_body(&self, link: Option<&str>) -> askama::Result<String> {
        Body { report: self, link, changes: &[] }.render()
    }

    /// A whole page that needs nothing else, with any `changes` since an earlier report.
    pub fn html_page(&self, changes: &[Change]) -> askama::Result<String> {
        page("Tidegate report", Body { report: self, link: None, changes }.render()?)
    }
}

/// A whole page in the report's style around `body`, which is HTML.
pub fn page(title: &'static str, body: String) -> askama::Result<String> {
    Page { title, body }.render()
}

/// A rectangle of a chart, in hundredths of its width and height.
struct Bar {
    group: &'static str,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    tip: String,
}

impl Body<'_> {
    fn count(&self, group: Group) -> u64 {
        self.report.timeline.buckets.values().map(|counts| counts[group as usize]).sum()
    }

    /// Each group with its count and share.
    fn totals(&self) -> [(Group, String, String); 4] {
        Group::ALL.map(|group| {
            let count = self.count(group);
            (group, number(count), format!("{:.1}%", percent(count, self.report.calls)))
        })
    }

    fn findings(&self) -> &[super::Finding] {
        &self.report.findings[..self.report.findings.len().min(MAX_FINDINGS)]
    }

    /// A finding's calls against the first finding's.
    fn weight(&self, calls: &u64) -> f64 {
        percent(*calls, self.report.findings.first().map_or(0, |first| first.calls))
    }

    fn peak(&self) -> u64 {
        self.report.timeline.buckets.values().map(|counts| counts.iter().sum()).max().unwrap_or(0)
    }

    fn scale(&self) -> String {
        let width = Span::secs(self.report.timeline.seconds.unsigned_abs());
        format!("Each bar is {width}; the tallest is {}.", counted(self.peak(), "call"))
    }

    fn columns(&self) -> Vec<Bar> {
        let (timeline, peak, mut bars) = (&self.report.timeline, self.peak(), Vec::new());
        let (first, slot) = (timeline.buckets.keys().next().unwrap_or(&0), 100.0 / timeline.slots().max(1) as f64);
        for (start, counts) in &timeline.buckets {
            let width = (slot * 0.8).min(6.0);
            let (x, mut y) = (((start - first) / timeline.seconds) as f64 * slot + (slot - width) / 2.0, HEIGHT);
            for (group, count) in Group::ALL.into_iter().zip(*counts).filter(|(_, count)| *count > 0) {
                let height = percent(count, peak);
                y -= height;
                let tip = format!("{}: {} {}", moment(*start), number(count), group.words());
                bars.push(Bar { group: group.as_str(), x, y, width, height, tip });
            }
        }
        bars
    }

    fn axis(&self) -> [String; 2] {
        let timeline = &self.report.timeline;
        let (first, last) = (timeline.buckets.keys().next(), timeline.buckets.keys().next_back());
        [first.copied(), last.map(|last| last + timeline.seconds)].map(|second| second.map(moment).unwrap_or_default())
    }

    fn shares(&self, tool: &ToolUse) -> Vec<Bar> {
        let mut x = 0.0;
        let bars = tool.outcomes.iter().map(|(outcome, count)| {
            let (width, tip) = (percent(*count, tool.calls), format!("{} {outcome}", number(*count)));
            x += width;
            Bar { group: Group::of(*outcome).as_str(), x: x - width, y: 0.0, width, height: HEIGHT, tip }
        });
        bars.collect()
    }

    /// The tools whose results take the most bytes: name, size, and length of the bar.
    fn heaviest(&self) -> Vec<(String, String, f64)> {
        let mut tools: Vec<_> = self.report.tools.iter().filter(|tool| tool.total_bytes > 0).collect();
        tools.sort_by_key(|tool| std::cmp::Reverse(tool.total_bytes));
        let most = tools.first().map_or(0, |tool| tool.total_bytes);
        let row =
            |tool: &&ToolUse| (shown(&tool.tool), bytes(tool.total_bytes as f64), percent(tool.total_bytes, most));
        tools.iter().take(MAX_CHARTED).map(row).collect()
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    (10_000.0 * part as f64 / whole.max(1) as f64).round() / 100.0
}

fn moment(second: i64) -> String {
    Time::from_timestamp(second, 0).unwrap_or_default().format("%b %-d %H:%M:%S").to_string()
}

fn shown(text: &str) -> String {
    text::visible(text).into_owned()
}

/// The text in pieces, each with whether it stood between backticks.
fn pieces(text: &str) -> Vec<(bool, String)> {
    text.split('`').enumerate().map(|(at, piece)| (at % 2 == 1, shown(piece))).collect()
}
