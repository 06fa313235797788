//! `tidegate wrap` and `tidegate unwrap`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;

use crate::cli::{Context, output};
use crate::config::Source;
use crate::text;
use crate::wrap::clients;
use crate::wrap::edit::{Direction, Launch, Rewrite, Verdict};

const NONE_FOUND: &str = "No client config was found here or in your home folder. Name one: tidegate wrap FILE";

#[derive(clap::Args)]
pub struct Args {
    /// Clients' config files. Without any, list those that are found
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Every config that is found here and in your home folder
    #[arg(long, conflicts_with = "files")]
    all: bool,
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
    /// List as JSON Lines
    #[arg(long, conflicts_with_all = ["files", "all"])]
    json: bool,
}

pub fn run(args: Args, direction: Direction, context: &Context) -> anyhow::Result<ExitCode> {
    // The folder that `run` will use, which never reads ./tidegate.yaml.
    let state = &Source { path: context.named_file().map(Into::into), ..Source::default() }.load()?.state;
    let launch = Launch::of_this_program(context.named_file(), state)?;
    if args.files.is_empty() && !args.all {
        return list(direction, &launch, state, args.json);
    }
    let files = if args.all { found(state)?.into_iter().map(|(_, file)| file).collect() } else { args.files };
    if direction == Direction::Wrap && !args.dry_run {
        launch.outlive_cache()?.into_iter().for_each(output::note);
    }
    let (mut complete, mut shown) = (true, 0);
    for file in &files {
        let applied = Rewrite::plan(file, direction, &launch, state).and_then(|rewrite| {
            if rewrite.servers.is_empty() {
                anyhow::ensure!(
                    args.all,
                    "{} has no MCP servers in a section that any known client reads",
                    file.display()
                );
                return Ok(true);
            }
            if files.len() > 1 {
                output::line(text::visible(&file.display().to_string()))?;
            }
            shown += 1;
            apply(&rewrite, direction, args.dry_run, state)
        });
        // One broken file does not keep the others from being protected.
        complete &= applied.unwrap_or_else(|error| {
            output::note(format!("error: {error:#}"));
            false
        });
    }
    if shown == 0 && complete {
        output::line(NONE_FOUND)?;
    }
    Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Shows the change and makes it. `false` if an entry was left alone.
fn apply(rewrite: &Rewrite, direction: Direction, dry_run: bool, state: &Path) -> anyhow::Result<bool> {
    if rewrite.changes_anything() {
        output::line(rewrite.diff() + "\n")?;
    }
    let (done, already) = match direction {
        Direction::Wrap => ("wrapped", "already wrapped"),
        Direction::Unwrap => ("unwrapped", "not wrapped"),
    };
    let done = if dry_run { format!("would be {done}") } else { done.to_owned() };
    let backup = (rewrite.changes_anything() && !dry_run).then(|| rewrite.write()).transpose()?;
    for (name, verdict) in &rewrite.servers {
        let verdict = match verdict {
            Verdict::Changed { advice } => [std::slice::from_ref(&done), advice].concat().join("; "),
            Verdict::Unchanged => already.to_owned(),
            Verdict::NoServer => "defines no server".to_owned(),
            Verdict::LeftAlone(reason) => format!("left alone: {reason}"),
        };
        output::line(text::visible(&format!("{name}: {verdict}")))?;
    }
    output::line(match backup {
        Some(backup) => format!("The former file is at {}. Restart the client to use the new one.", backup.display()),
        None => "Nothing was written.".into(),
    })?;
    let left_alone = |(_, verdict): &(String, Verdict)| matches!(verdict, Verdict::LeftAlone(_));
    if !dry_run {
        if let Some(moved) = rewrite.move_old_backup()? {
            output::line(format!(
                "An older backup beside the file had its secrets, and is now at {}.",
                moved.display()
            ))?;
        }
        let is_wrapped = match direction {
            Direction::Wrap => {
                rewrite.servers.iter().any(|server| !left_alone(server) && server.1 != Verdict::NoServer)
            }
            Direction::Unwrap => rewrite.servers.iter().any(left_alone),
        };
        clients::remember(state, &rewrite.path, is_wrapped)
            .with_context(|| format!("cannot note the file in {}", state.display()))?;
    }
    Ok(!rewrite.servers.iter().any(left_alone))
}

#[derive(serde::Serialize)]
struct Found {
    client: &'static str,
    file: PathBuf,
    servers: usize,
    wrapped: usize,
    error: Option<String>,
}

/// The configs that exist, each once, with its client's name: those in known places, and any others that were wrapped.
fn found(state: &Path) -> anyhow::Result<Vec<(&'static str, PathBuf)>> {
    let mut found = clients::places(&std::env::current_dir()?);
    found.extend(clients::wrapped(state).into_iter().map(|file| ("other", file)));
    let mut seen = HashSet::new();
    found.retain(|(_, file)| file.is_file() && seen.insert(file.canonicalize().ok()));
    Ok(found)
}

fn list(direction: Direction, launch: &Launch, state: &Path, json: bool) -> anyhow::Result<ExitCode> {
    let found = found(state)?.into_iter().map(|(client, file)| {
        let (mut servers, error) = match Rewrite::plan(&file, Direction::Wrap, launch, state) {
            Ok(rewrite) => (rewrite.servers, None),
            Err(error) => (Vec::new(), Some(error.root_cause().to_string())),
        };
        servers.retain(|(_, verdict)| *verdict != Verdict::NoServer);
        let wrapped = servers.iter().filter(|(_, verdict)| *verdict == Verdict::Unchanged).count();
        Found { client, file, servers: servers.len(), wrapped, error }
    });
    let found: Vec<_> = found.collect();
    if json {
        output::json_lines(found)?;
    } else if found.is_empty() {
        output::line(NONE_FOUND)?;
    } else {
        let next = match direction {
            Direction::Wrap if found.iter().any(|it| it.wrapped < it.servers) => {
                Some("Protect one with `tidegate wrap FILE`, or all with `tidegate wrap --all`")
            }
            Direction::Unwrap if found.iter().any(|it| it.wrapped > 0) => {
                Some("Restore one with `tidegate unwrap FILE`, or all with `tidegate unwrap --all`")
            }
            _ => None,
        };
        let row = |found: Found| {
            let servers = found.error.unwrap_or_else(|| format!("{} of {} wrapped", found.wrapped, found.servers));
            vec![found.client.to_owned(), found.file.display().to_string(), servers]
        };
        output::table(&["CLIENT", "FILE", "SERVERS"], found.into_iter().map(row))?;
        next.into_iter().for_each(output::note);
    }
    Ok(ExitCode::SUCCESS)
}
