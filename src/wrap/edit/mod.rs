//! A client's config: putting `tidegate run` in front of its servers and taking it out again, importing those servers,
//! and adding an entry for a gateway.
//!
//! `entry` decides what changes in one server's entry; `json` and `toml` make those changes and no others.

mod backup;
mod change;
mod connect;
mod dialect;
mod entry;
mod import;
mod json;
mod launch;
mod names;
mod pass;
mod secrets;
#[cfg(test)]
mod tests;
mod toml;
mod variables;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::Value;

use backup::Backups;
pub use backup::backup_of;
pub use connect::{Connection, KEY_PLACEHOLDER, KEY_VARIABLE};
pub use entry::Verdict;
pub use import::Import;
pub use launch::Launch;
pub use pass::Direction;
use pass::{Format, MAX_CONFIG, Pass, read};

use super::clients::{self, Client, Syntax};

/// A config as it is and as it would be.
pub struct Rewrite {
    /// The file itself, past any symbolic link.
    pub path: PathBuf,
    /// Each server's name, with what becomes of it.
    pub servers: Vec<(String, Verdict)>,
    before: String,
    after: String,
    backups: Backups,
    secrets: Vec<String>,
}

impl Rewrite {
    /// Reads `file` and works out the change.
    pub fn plan(file: &Path, direction: Direction, launch: &Launch, state: &Path) -> anyhow::Result<Self> {
        let cannot_read = || format!("cannot read {}", file.display());
        let path = fs::canonicalize(file).with_context(cannot_read)?;
        let before = read(&path).with_context(cannot_read)?;
        let (format, backups) = (Format::of(file, &path), Backups::of(&path, state));
        let pass = |text: &str, direction| Pass::over(text, &format, direction, launch);
        let Pass { text: mut after, servers, secrets } = pass(&before, direction).with_context(cannot_read)?;
        // A wrapped entry does not show how its original was laid out. A backup does, if it leads to the same text.
        let restored = |backup: &Path| {
            let original = read(backup).ok()?;
            let round_trip = pass(&pass(&original, Direction::Wrap).ok()?.text, Direction::Unwrap).ok()?;
            Some(pass(&original, Direction::Unwrap).ok()?.text).filter(|_| round_trip.text == after)
        };
        if direction == Direction::Unwrap
            && after != before
            && let Some(original) = backups.files().into_iter().find_map(restored)
        {
            after = original;
        }
        Ok(Self { path, servers, before, after, backups, secrets })
    }

    /// Works out `file` with one more server. A file that does not exist is made, empty.
    pub fn adding(file: &Path, client: &Client, name: &str, entry: &Value, state: &Path) -> anyhow::Result<Self> {
        let cannot = || format!("cannot add the server to {}", file.display());
        if !file.exists() {
            file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, "")).with_context(cannot)?;
        }
        let path = fs::canonicalize(file).with_context(cannot)?;
        let before = read(&path).with_context(cannot)?;
        let Pass { secrets, .. } = Pass::over(&before, &Format::of(file, &path), Direction::Unwrap, &Launch::default())
            .with_context(cannot)?;
        let (after, backups) =
            (with_entry(&before, client, name, entry).with_context(cannot)?, Backups::of(&path, state));
        Ok(Self { path, servers: Vec::new(), before, after, backups, secrets })
    }

    pub fn changes_anything(&self) -> bool {
        self.before != self.after
    }

    /// The change as a unified diff, with secrets masked.
    pub fn diff(&self) -> String {
        let name = self.path.to_string_lossy();
        let diff = similar::TextDiff::from_lines(&self.before, &self.after);
        let diff = diff.unified_diff().context_radius(2).header(&name, &name).to_string().replace("\r\n", "\n");
        secrets::masked(diff.trim_end(), &self.secrets).replace('\u{feff}', "")
    }

    /// Replaces the file, and returns where its former content is kept.
    pub fn write(&self) -> anyhow::Result<&Path> {
        let name = self.path.display();
        let permissions = fs::metadata(&self.path)?.permissions();
        if permissions.readonly() {
            bail!("{name} is read-only; make it writable and try again");
        }
        // It could not be read again, and so never be unwrapped.
        if self.after.len() as u64 > MAX_CONFIG {
            bail!("{name} would grow past {} MiB, so nothing was changed", MAX_CONFIG >> 20);
        }
        let backup = self.backups.keep(&self.before);
        let backup = backup.context("cannot write a backup in the state folder, so nothing was changed")?;
        if read(&self.path)? != self.before {
            bail!("another program has just changed {name}; close the client and try again");
        }
        clients::replace(&self.path, self.after.as_bytes(), Some(permissions))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(backup)
    }

    /// Moves a backup that an earlier release left beside the file into the state folder, and gives its new place.
    pub fn move_old_backup(&self) -> anyhow::Result<Option<&Path>> {
        self.backups.move_in().with_context(|| format!("cannot move {}", backup_of(&self.path).display()))
    }
}

/// The text of a client's config, with a server `name` that has these settings. Another of that name is an error.
pub fn with_entry(text: &str, client: &Client, name: &str, entry: &Value) -> anyhow::Result<String> {
    let (section, body) = (client.sections.first().copied().unwrap_or_default(), text.trim_start_matches('\u{feff}'));
    let (existing, added) = match client.syntax {
        Syntax::Json => json::add(body, section, name, entry)?,
        Syntax::Toml => toml::add(body, section, name, entry)?,
    };
    match existing {
        None => Ok(text.strip_suffix(body).unwrap_or_default().to_owned() + &added),
        Some(existing) if existing == *entry => Ok(text.to_owned()),
        Some(_) => bail!("it already has another server named `{name}`; remove that, or choose another --name"),
    }
}
