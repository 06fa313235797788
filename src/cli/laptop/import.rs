//! `tidegate import`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use crate::cli::output;
use crate::text;
use crate::wrap::edit::Import;

#[derive(clap::Args)]
pub struct Args {
    /// Clients' config files; `tidegate wrap` lists those that it finds
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write the secrets that were found to this new, private file, as NAME='value' lines
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut import = Import::default();
    for file in &args.files {
        let servers = import.add(file)?;
        ensure!(servers > 0, "{} has no MCP servers in a section that any known client reads", file.display());
    }
    import.notes.iter().for_each(|note| output::note(text::visible(note)));
    ensure!(!import.upstreams.is_empty(), "no server could be imported");

    let (found, inherited): (Vec<_>, Vec<_>) = import.variables.0.iter().partition(|(_, value)| value.is_some());
    let names = |all: &[(&String, _)]| all.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    if let Some(file) = &args.env_file {
        let lines = found.iter().filter_map(|(name, value)| Some(format!("{name}={}\n", quoted(value.as_ref()?))));
        write_new(file, &lines.collect::<String>()).with_context(|| format!("can't write {}", file.display()))?;
        output::note(format!("The secrets are in {}. Keep it out of version control.", file.display()));
    } else if !found.is_empty() {
        output::note(format!(
            "Secrets became variables: {}. To save their values, add --env-file FILE.",
            names(&found)
        ));
    }
    if !inherited.is_empty() {
        output::note(text::visible(&format!("Set these for the gateway, as for the client: {}.", names(&inherited))));
    }
    let upstreams = serde_saphyr::to_string(&BTreeMap::from([("upstreams", &import.upstreams)]))?;
    std::io::stdout().write_all(upstreams.as_bytes())?;
    Ok(if import.is_partial { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// As a POSIX shell reads it.
fn quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

/// A temporary file is private from the start.
fn write_new(path: &Path, content: &str) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(content.as_bytes())?;
    file.persist_noclobber(&path).map_err(|failed| failed.error)?;
    Ok(())
}
