//! `tidegate report`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use chrono::Utc;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::blocking;
use super::selection::{self, Selection};
use crate::analysis::Recording;
use crate::analysis::report::{Baseline, Change, Finding, Kind, Report, SLOW, State, counted, number};
use crate::audit::Query;
use crate::cli::{Context, output};
use crate::text::visible;
use crate::units::{Span, Time};

/// The most findings printed for a person; `--json` has all.
const MAX_FINDINGS: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// A file from `log export`; without it, the audit log
    capture: Option<PathBuf>,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Write the report as one self-contained HTML file
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// A call that takes this long is slow
    #[arg(long, value_name = "DURATION", default_value_t = Span(SLOW))]
    slow: Span,
    /// Show what became of the findings in an earlier capture file, or in a .json file from `report --json`
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Exit with 1 on a finding of these kinds, such as wrong_argument; on `any`; or on one that is `new` since --compare
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = fail_on)]
    fail_on: Vec<FailOn>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FailOn {
    Any,
    New,
    Kind(Kind),
}

#[derive(Serialize)]
struct Compared<'a> {
    #[serde(flatten)]
    report: &'a Report,
    changes: &'a [Change],
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    ensure!(args.compare.is_some() || !args.fail_on.contains(&FailOn::New), "--fail-on new needs --compare");
    let (recording, query) = (selection::recording(args.capture, context).await?, args.selection.query());
    let baseline = match &args.compare {
        Some(path) => Some(baseline(path, &query, args.slow).await?),
        None => None,
    };
    let report = build(recording, query, args.slow).await?;
    let changes = match baseline {
        Some(baseline) => baseline.changes(&Baseline::of(&report)?),
        None => Vec::new(),
    };
    if let Some(file) = args.html {
        let page = report.html_page(&changes)?;
        selection::write_to(Some(&file), |out| out.write_all(page.as_bytes()))?;
        output::note(format!("Wrote {} to {}.", counted(report.findings.len() as u64, "finding"), file.display()));
    } else if args.json && args.compare.is_some() {
        output::json_lines([Compared { report: &report, changes: &changes }])?;
    } else if args.json {
        output::json_lines([&report])?;
    } else {
        print(&report)?;
        if !changes.is_empty() {
            output::line("")?;
            output::table(&["FINDING IS", "BEFORE", "NOW", "FINDING"], changes.iter().map(Change::cells))?;
        }
    }
    ensure!(report.calls > 0 || args.fail_on.is_empty(), "there are no calls for --fail-on to judge");
    let is_named =
        |finding: &&Finding| [FailOn::Any, FailOn::Kind(finding.kind)].iter().any(|on| args.fail_on.contains(on));
    let named = report.findings.iter().filter(is_named).map(|finding| &finding.title);
    let new = changes.iter().filter(|change| change.state == State::New && args.fail_on.contains(&FailOn::New));
    let Some(title) = named.chain(new.map(|change| &change.title)).next() else { return Ok(ExitCode::SUCCESS) };
    output::note(format!("Failed: {}", visible(title)));
    Ok(ExitCode::FAILURE)
}

async fn build(recording: Recording, query: Query, slow: Span) -> anyhow::Result<Report> {
    let style = ProgressStyle::with_template("Reading calls {wide_bar} {percent}%")?;
    blocking(move || {
        let (start, mut newest) = (recording.start()?.max(query.since).unwrap_or_else(Utc::now), None);
        let bar = ProgressBar::no_length().with_style(style);
        let report = Report::build(&recording, &query, slow.0, |reached| {
            let newest: Time = *newest.get_or_insert(reached);
            let back_to = |time: Time| (newest - time).num_milliseconds().max(0).unsigned_abs();
            let [length, position] = [start, reached].map(back_to);
            bar.set_length(length);
            bar.set_position(position);
        });
        bar.finish_and_clear();
        report
    })
    .await
}

/// An earlier capture is read with the same filters, but for those of time.
async fn baseline(path: &Path, query: &Query, slow: Span) -> anyhow::Result<Baseline> {
    if path.extension().is_none_or(|extension| extension != "json") {
        let query = Query { since: None, until: None, ..query.clone() };
        return Ok(Baseline::of(&build(Recording::File(path.into()), query, slow).await?)?);
    }
    let text = std::fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not from `tidegate report --json`", path.display()))
}

fn fail_on(text: &str) -> Result<FailOn, String> {
    match text {
        "any" => Ok(FailOn::Any),
        "new" => Ok(FailOn::New),
        kind => Kind::from_str(&kind.replace('-', "_"), true).map(FailOn::Kind).map_err(|_| {
            let kinds =
                Kind::value_variants().iter().filter_map(|kind| Some(kind.to_possible_value()?.get_name().to_owned()));
            format!("write any, new, or one of {}", kinds.collect::<Vec<_>>().join(", "))
        }),
    }
}

fn print(report: &Report) -> io::Result<()> {
    output::line(format!("{}.", report.summary()))?;
    report.caveats.iter().try_for_each(output::line)?;
    if report.calls == 0 {
        return Ok(());
    }
    if report.findings.is_empty() {
        output::line("\nNo findings.")?;
    }
    for (rank, finding) in (1..).zip(report.findings.iter().take(MAX_FINDINGS)) {
        output::line(format!("\n{rank:>2}. {} [{}]", visible(&finding.title), visible(&finding.upstream)))?;
        let examples: Vec<_> = finding.examples.iter().map(ToString::to_string).collect();
        let examples = (!examples.is_empty()).then(|| format!("Examples: {}", examples.join(" ")));
        for line in finding.details.iter().cloned().chain([format!("Fix: {}", finding.suggestion)]).chain(examples) {
            output::line(format!("    {}", visible(&line)))?;
        }
    }
    if let more @ 1.. = report.findings.len().saturating_sub(MAX_FINDINGS) {
        output::line(format!("\n--json has {} more.", counted(more as u64, "smaller finding")))?;
    }
    output::line("")?;
    let rows = report.tools.iter().map(|tool| {
        let named = [format!("{}/{}", tool.upstream, tool.tool), number(tool.calls)];
        named.into_iter().chain(tool.figures()).chain([tool.outcomes_text()]).collect()
    });
    output::table(&["TOOL", "CALLS", "P50", "P95", "P99", "SIZE P50", "SIZE P95", "SIZE MAX", "OUTCOMES"], rows)?;
    if report.people.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let rows =
        report.people.iter().map(|person| vec![person.name().into(), number(person.calls), person.outcomes_text()]);
    output::table(&["PERSON", "CALLS", "OUTCOMES"], rows)
}
