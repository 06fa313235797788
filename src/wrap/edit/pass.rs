//! Reading a client's config, and going once over its servers.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail};
use serde_json::Value;

use super::change::Edit;
use super::dialect::Dialect;
use super::entry::{Entry, Verdict};
use super::launch::Launch;
use super::names::Names;
use super::{json, toml};
use crate::wrap::clients::Syntax;

/// The largest config that is read. Claude Code's also holds its history.
pub(super) const MAX_CONFIG: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Wrap,
    Unwrap,
}

/// A file's syntax, and the sections that it may have.
pub(super) struct Format(Syntax, Vec<Dialect>);

/// What a pass over a config's text gave.
#[derive(Default)]
pub(super) struct Pass {
    pub text: String,
    pub servers: Vec<(String, Verdict)>,
    pub secrets: Vec<String>,
}

impl Pass {
    pub fn over(text: &str, format: &Format, direction: Direction, launch: &Launch) -> anyhow::Result<Self> {
        let (mark, body) = text.strip_prefix('\u{feff}').map_or(("", text), |body| ("\u{feff}", body));
        let (mut pass, mut names) = (Self::default(), Names::default());
        format.rewrite(body, |dialect, server, settings| {
            let entry = settings.as_ref().ok().and_then(|settings| Entry::new(settings, dialect, launch).ok());
            names.reserve(server, entry.and_then(|entry| entry.wrapped_as()));
            Vec::new()
        })?;
        let edited = format.rewrite(body, |dialect, server, settings| {
            let planned = settings.and_then(|settings| {
                let entry = Entry::new(&settings, dialect, launch)?;
                pass.secrets.extend(entry.secrets());
                match direction {
                    Direction::Wrap => entry.wrapping(server, &names.of(server)),
                    Direction::Unwrap => entry.unwrapping(),
                }
            });
            let (verdict, edits) = planned.unwrap_or_else(|reason| (Verdict::LeftAlone(reason), Vec::new()));
            pass.servers.push((server.to_owned(), verdict));
            edits
        })?;
        let changed = pass.servers.iter().any(|(_, verdict)| matches!(verdict, Verdict::Changed { .. }));
        pass.text = if changed { format!("{mark}{edited}") } else { text.to_owned() };
        Ok(pass)
    }
}

impl Format {
    /// `real` is where `file` leads, if it is a link.
    pub fn of(file: &Path, real: &Path) -> Self {
        let is_toml = |path: &Path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let syntax = if is_toml(file) || is_toml(real) { Syntax::Toml } else { Syntax::Json };
        Self(syntax, Dialect::all(file, syntax))
    }

    /// `text` with the edits that `decide` asks for in each server's entry.
    pub fn rewrite(
        &self,
        text: &str,
        decide: impl FnMut(&Dialect, &str, Result<Value, String>) -> Vec<Edit>,
    ) -> anyhow::Result<String> {
        match self.0 {
            Syntax::Json => json::rewrite(text, &self.1, decide),
            Syntax::Toml => toml::rewrite(text, &self.1, decide),
        }
    }
}

pub(super) fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_CONFIG + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_CONFIG {
        bail!("it is larger than {} MiB", MAX_CONFIG >> 20);
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8; save it as UTF-8")
}
