//! `tidegate eval`.

mod init;
mod model;
mod sides;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use self::model::ModelArgs;
use self::sides::{Other, Sides};
use super::{Context, Listed, output};
use crate::analysis::Recording;
use crate::analysis::eval::{Captured, Cases, Model, Plan, Summary, Verdict};
use crate::analysis::report::{counted, number};
use crate::text;

/// The exit status when a request failed, so that a CI job can tell an outage from a regression.
const INCOMPLETE: u8 = 3;
/// The most rows of one table in the terminal.
const MAX_ROWS: usize = 30;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    subcommand: Option<Command>,
    /// The cases, such as tools.eval.yaml
    #[arg(value_name = "CASES", required = true, requires = "model")]
    cases: Option<PathBuf>,
    /// How many times each case is asked
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// Judge a change: a server's URL, a tool list (.json), or overrides or a config (.yaml). A saved run (.jsonl) is what came before
    #[arg(long, value_name = "OTHER", value_parser = Other::parse)]
    compare: Option<Other>,
    /// As --bearer-env, for the URL in --compare, which is sent no other headers
    #[arg(long, value_name = "VAR", requires = "compare")]
    compare_bearer_env: Option<String>,
    /// A file from `log export`, with the results that cases leave out
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Exit with 1 if a smaller share of runs pass, written as 90% or 0.9
    #[arg(long, value_name = "SHARE", value_parser = share)]
    fail_under: Option<f64>,
    /// Print JSON Lines: each case, and then the total. Save them as a .jsonl file for --compare
    #[arg(long)]
    json: bool,
    /// Also write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write a self-contained HTML page to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    listed: Listed,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Draft cases from a tool list and from calls that failed
    Init(init::Args),
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    if let Some(Command::Init(args)) = args.subcommand {
        return init::run(args, context).await;
    }
    let Some((path, choice)) = args.cases.as_ref().zip(args.model.model.as_ref()) else {
        bail!("name a file of cases and a --model");
    };
    let compared = args.compare.iter().filter_map(|other| match other {
        Other::Server(_) => None,
        Other::List(path) | Other::Yaml(path) | Other::Saved(path) => Some(path),
    });
    let inputs = [path].into_iter().chain(compared).chain(&args.capture).chain(&args.listed.file);
    let inputs: Vec<_> = inputs.filter_map(|input| input.canonicalize().ok()).collect();
    for output in args.junit.iter().chain(&args.html) {
        let has_folder = std::path::absolute(output)?.parent().is_some_and(Path::is_dir);
        ensure!(has_folder, "can't write {}: its folder does not exist", output.display());
        ensure!(
            !output.canonicalize().is_ok_and(|it| inputs.contains(&it)),
            "{} is an input; name another file",
            output.display()
        );
    }
    let (cases, mut sides) = (Cases::read(path)?, Sides::default());
    let model = args.model.open(choice, context)?;
    let summary = evaluate(&args, &cases, &model, &choice.label, &mut sides, context).await;
    sides.close().await;
    let summary = summary?;

    if args.json {
        output::json_lines(summary.all_cases())?;
        output::json_lines([&summary])?;
    } else {
        print(&summary)?;
    }
    for (path, content) in [(&args.junit, summary.junit(&cases.file)?), (&args.html, summary.html_page()?)] {
        if let Some(path) = path {
            std::fs::write(path, content).with_context(|| format!("can't write {}", path.display()))?;
        }
    }
    if let Some(cause) = summary.incomplete() {
        output::note(format!("Incomplete: {cause}\nThe same command sends only the requests that are missing."));
        return Ok(INCOMPLETE.into());
    }
    model.cache.clear();
    let passed = summary.totals.passed;
    if let Some(least) = args.fail_under.filter(|least| passed.rate().unwrap_or(0.0) < *least) {
        output::note(format!("Failed: {passed} runs passed, and --fail-under asks for {:.1}%.", 100.0 * least));
        return Ok(ExitCode::FAILURE);
    }
    Ok(if summary.verdict() == Some(Verdict::Worse) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn evaluate(
    args: &Args,
    cases: &Cases,
    model: &Model,
    model_name: &str,
    sides: &mut Sides,
    context: &Context,
) -> anyhow::Result<Summary> {
    let mut results = Vec::new();
    if let Some(Other::Saved(path)) = &args.compare {
        results.push((path.display().to_string(), Summary::read_saved(path, cases)?));
    }
    let sets =
        sides.open(&args.listed, args.compare.as_ref(), args.compare_bearer_env.as_deref(), cases, context).await?;
    let captured = match &args.capture {
        Some(path) => Captured::load(&Recording::File(path.clone()), cases, &sets)?,
        None => Captured::default(),
    };
    let plans = Plan::all(cases, &captured, sets, model.api())?;

    let runs = usize::from(args.runs);
    output::note(format!(
        "Sending up to {} to {model_name}: {}, {} of each{}.",
        counted((plans.iter().map(Plan::most_requests).sum::<usize>() * runs) as u64, "request"),
        counted(cases.count() as u64, "case"),
        counted(runs as u64, "run"),
        if plans.len() > 1 { " on each side" } else { "" }
    ));
    let total = (plans.len() * cases.count() * runs) as u64;
    let bar = ProgressBar::new(total);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} runs, {msg} tokens, {eta} left")?);
    bar.set_message("0");
    let progress = || {
        let usage = model.usage();
        bar.set_message(number(usage.input_tokens.saturating_add(usage.output_tokens)));
        bar.inc(1);
        // A CI log shows no bar.
        if bar.is_hidden() && bar.position().is_multiple_of(total.div_ceil(10)) {
            output::note(format!("{} of {total} runs, {} tokens", bar.position(), bar.message()));
        }
    };
    for (at, plan) in plans.iter().enumerate() {
        let cases = plan.run(model, at + 1 < plans.len(), runs, args.model.concurrency.get().into(), &progress).await;
        results.push((plan.tools.label.clone(), cases));
    }
    bar.finish_and_clear();

    let (tools, after) = results.pop().unwrap_or_default();
    let mut summary = Summary::new(model_name.into(), tools, after, model.usage());
    if let Some((tools, before)) = results.pop() {
        summary.compare_with(tools, before);
    }
    Ok(summary)
}

fn print(summary: &Summary) -> std::io::Result<()> {
    output::line(text::visible(&summary.heading()))?;
    for table in summary.tables() {
        output::line(format!("\n{}", table.title))?;
        let header: Vec<_> = table.header.iter().map(|name| name.to_uppercase()).collect();
        let clipped = |row: &Vec<String>| row.iter().map(|cell| text::clip(cell, 160).into_owned()).collect();
        output::table(
            &header.iter().map(String::as_str).collect::<Vec<_>>(),
            table.rows.iter().take(MAX_ROWS).map(clipped),
        )?;
        if let more @ 1.. = table.rows.len().saturating_sub(MAX_ROWS) {
            output::line(format!("--html and --json have {} more.", counted(more as u64, "row")))?;
        }
    }
    summary.conclusion().map_or(Ok(()), |words| output::line(format!("\n{}", text::visible(&words))))
}

/// From 0 to 1. A number above 1 is a percentage.
fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let share = number.map(|number| if text.ends_with('%') || number > 1.0 { number / 100.0 } else { number });
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("write a share such as 90% or 0.9")
}
