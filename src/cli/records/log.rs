//! `tidegate log`, `log verify` and `log export`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;

use super::selection::{self, Selection};
use super::{blocking, status};
use crate::analysis::Sheet;
use crate::analysis::report::{bytes, counted, millis};
use crate::audit::{self, Entry, Head, Row, Verdict};
use crate::cli::{Context, output};
use crate::text;

const FOLLOW_EVERY: Duration = Duration::from_millis(100);
/// How much of the arguments, an error or an event's details a line shows.
const SHOWN_BYTES: usize = 160;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Keep printing calls as they end
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// Also show routine traffic: handshakes, lists, pings, notifications and streams
    #[arg(short, long)]
    all: bool,
    /// Also show events: decisions, admin actions, reloads and tool changes
    #[arg(long)]
    events: bool,
    /// Print JSON Lines, with every field; implies --all
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the hash chain, and print each stream's head for keeping elsewhere
    Verify(Verify),
    /// Write calls with their captures as a portable capture file, or as CSV
    Export(Box<Export>),
}

#[derive(clap::Args)]
struct Verify {
    /// A head that an earlier check printed, or a file of them; the log must still hold each
    #[arg(long, value_name = "HEAD|FILE")]
    head: Vec<String>,
    /// Print one JSON line per stream
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Export {
    /// The file to write, instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write CSV; a FILE ending in .csv implies it
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    if context.remote().is_some() && (args.follow || args.command.is_some()) {
        anyhow::bail!("`log --follow`, `log verify` and `log export` read local state, and take no --gateway");
    }
    match args.command {
        Some(Command::Verify(args)) => verify(args, context).await,
        Some(Command::Export(args)) => export(*args, context).await,
        None => show(args, context).await,
    }
}

async fn show(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let query = args.selection.query();
    let skip_routine = !args.all && !args.json && query.method.is_none() && query.id.is_none();
    let query = audit::Query { events: args.events, skip_routine, ..query };
    let nothing = if skip_routine {
        "No recorded call matches; --all adds routine traffic."
    } else {
        "No recorded call matches."
    };
    let print = move |entry: Entry, out: &mut dyn Write| match (&entry, args.json) {
        (_, true) => writeln!(out, "{}", serde_json::to_string(&entry)?),
        (_, false) => writeln!(out, "{}", text::visible(&line(&entry))),
    };
    if let Some(remote) = context.remote() {
        let (mut entries, cut) = remote.log(&query).await?;
        // An older gateway knows fewer filters.
        entries.retain(|entry| query.matches(entry));
        match entries.len() {
            0 if !args.json => output::note(nothing),
            shown if cut => output::note(format!("Only the newest {shown} follow; use --limit or --until for more.")),
            _ => {}
        }
        selection::write_to(None, |out| entries.into_iter().try_for_each(|entry| print(entry, out)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let log = selection::log(context).await?;
    let mut follower = blocking(move || {
        let mut shown = false;
        let follower = selection::write_to(None, |out| {
            log.oldest_first(&query, |entry| {
                shown = true;
                print(entry, out)
            })
        })?;
        if !shown && !args.json && !args.follow {
            output::note(nothing);
        }
        Ok(follower)
    })
    .await?;
    if !args.follow {
        return Ok(ExitCode::SUCCESS);
    }
    loop {
        follower = blocking(move || {
            while let Some(entries) = follower.poll()? {
                selection::write_to(None, |out| entries.into_iter().try_for_each(|entry| print(entry, out)))?;
            }
            Ok(follower)
        })
        .await?;
        tokio::time::sleep(FOLLOW_EVERY).await;
    }
}

fn line(entry: &Entry) -> String {
    let time = entry.time().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    match entry {
        Entry::Call(row) => format!("{time}  {}  {:<15} {}", row.id, row.outcome, call(row)),
        Entry::Event(event) => {
            let details = text::clip(event.details.get(), SHOWN_BYTES);
            format!("{time}  {:<20}  {:<15} {}  {details}", "event", event.event, event.actor)
        }
    }
}

fn call(row: &Row) -> String {
    let who = match (row.key.as_str(), row.peer) {
        ("", Some(peer)) => format!("({peer})"),
        ("", None) => "-".into(),
        (key, _) => match row.owner.as_ref().filter(|owner| *owner != key) {
            Some(owner) => format!("{owner} ({key})"),
            None => key.into(),
        },
    };
    let who = if row.own { format!("{who} (gateway)") } else { who };
    let what = match (&row.tool, row.method.as_str()) {
        (Some(tool), "tools/call") => format!("{}/{tool}", row.upstream),
        (Some(subject), method) => format!("{} {method} {subject}", row.upstream),
        (None, "DELETE") => format!("{} (end of session)", row.upstream),
        (None, "GET") => format!("{} (event stream)", row.upstream),
        (None, method) => format!("{} {method}", row.upstream),
    };
    let parts = [
        Some(format!("{who}  {what}")),
        row.arguments.as_ref().map(|arguments| text::clip(arguments.get(), SHOWN_BYTES).into()),
        row.duration_ms.map(millis),
        row.result_bytes.filter(|size| *size > 0).map(|size| bytes(size as f64)),
        row.result_id.as_ref().map(|_| "cut".into()),
        row.rule.as_ref().map(|rule| format!("rule={rule}")),
        row.notes.iter().find_map(|note| match note {
            audit::Note::Class { tool_class, .. } => {
                Some(format!("class={} tool-class={}", row.class?.as_str(), tool_class.as_str()))
            }
            _ => None,
        }),
        row.approval_id.clone(),
        (!row.approved_by.is_empty()).then(|| format!("approved-by={}", row.approved_by.join(","))),
        row.notes.iter().find_map(|note| match note {
            audit::Note::Observed { outcome, .. } => Some(format!("would-be={outcome}")),
            _ => None,
        }),
        row.error.as_ref().and_then(|error| error.lines().next()).map(|error| text::clip(error, SHOWN_BYTES).into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

async fn verify(args: Verify, context: &Context) -> anyhow::Result<ExitCode> {
    let kept: Vec<_> = args.head.iter().map(|given| heads(given)).collect::<anyhow::Result<_>>()?;
    let log = selection::log(context).await?;
    let verdicts = blocking(move || log.verify(&kept.concat())).await?;
    let faults = verdicts.iter().filter(|verdict| verdict.fault.is_some()).count();
    if args.json {
        output::json_lines(&verdicts)?;
        return Ok(status(faults == 0));
    }
    for Verdict { stream, head, fault, remarks, .. } in &verdicts {
        remarks.iter().for_each(|remark| output::note(format!("Stream {stream}: {remark}.")));
        match (fault, head) {
            (Some(fault), _) => output::line(format!("BROKEN stream {stream}: {fault}"))?,
            (None, Some(head)) => output::line(head)?,
            (None, None) => {}
        }
    }
    let records = counted(verdicts.iter().map(|verdict| verdict.records).sum(), "record");
    output::note(match (verdicts.len(), faults) {
        (0, _) => format!("There is no audit log in {}.", context.state()?.display()),
        (streams, 0) => format!(
            "The chain is intact: {records} in {}. Keep the heads above elsewhere; --head then shows a cut tail too.",
            counted(streams as u64, "stream")
        ),
        (streams, _) => format!("The chain is broken in {faults} of {}.", counted(streams as u64, "stream")),
    });
    Ok(status(faults == 0))
}

fn heads(given: &str) -> anyhow::Result<Vec<Head>> {
    let wrong = match given.parse() {
        Ok(head) => return Ok(vec![head]),
        Err(wrong) => wrong,
    };
    let file = std::fs::read_to_string(given).with_context(|| format!("{wrong}; `{given}` is not one, nor a file"))?;
    let heads = file.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>();
    // An empty file would make the check pass without checking anything.
    heads.ok().filter(|heads| !heads.is_empty()).with_context(|| format!("{given} is not a list of heads: {wrong}"))
}

async fn export(args: Export, context: &Context) -> anyhow::Result<ExitCode> {
    let (recording, query) = (selection::recording(None, context).await?, args.selection.query());
    let csv = args.csv || args.output.as_ref().and_then(|file| file.extension()).is_some_and(|kind| kind == "csv");
    let write = move |mut out: &mut dyn Write| -> io::Result<u64> {
        if !csv {
            return recording.export(&query, &mut out);
        }
        let mut sheet = Sheet::new(out)?;
        recording.exchanges(&query, |_| false, |exchange| sheet.add(exchange.call))?;
        sheet.finish()
    };
    let count = blocking(move || selection::write_to(args.output.as_deref(), write)).await?;
    output::note(format!("Exported {}.", counted(count, "call")));
    Ok(ExitCode::SUCCESS)
}
