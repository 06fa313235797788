//! `tidegate init`.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context as _, bail};

use super::{Context, output};
use crate::config::STARTER;

#[derive(clap::Args)]
pub struct Args {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let path = context.file();
    let file = std::fs::File::options().write(true).create(true).truncate(true).create_new(!args.force).open(path);
    match file {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists; pass --force to replace it", path.display())
        }
        file => file.and_then(|mut file| file.write_all(STARTER.as_bytes())),
    }
    .with_context(|| format!("can't write {}", path.display()))?;
    output::note(format!("Wrote {}. Put your server's URL in it, then run `tidegate serve`.", path.display()));
    Ok(ExitCode::SUCCESS)
}
