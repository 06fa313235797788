//! How a wrapped entry starts Tidegate.
//!
//! Many clients give a server only a few of their variables, and an entry's `env` is meant for the server. Either could
//! leave `run` without the user's policy and with a log that nobody reads, so then the folders are spelled out.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;

use crate::wrap::clients;

/// The flags of `run` that `wrap` may add to any entry. Each takes one value.
pub(super) const FLAGS: [&str; 4] = ["--name", "-c", "--state", "--config-dir"];

#[derive(Debug, Default)]
pub struct Launch {
    pub(super) program: String,
    /// This program's real path, if that is in a cache and `program` is the place for a copy.
    pub(super) cached: Option<PathBuf>,
    pub(super) config: Option<String>,
    pub(super) folders: Vec<Folder>,
}

#[derive(Debug)]
pub(super) struct Folder {
    flag: &'static str,
    path: String,
    /// The variables that move it, beside `HOME`.
    variables: &'static [&'static str],
    /// Whether one of them has moved it for this user.
    moved: bool,
}

impl Launch {
    /// This program, with `config` for its `-c` and with the folders that it uses now.
    pub fn of_this_program(config: Option<&Path>, state: &Path) -> anyhow::Result<Self> {
        let folder = |flag, path: &Path, variables: &'static [&'static str]| {
            let moved = variables.iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()));
            anyhow::Ok(Folder { flag, path: text_of(path)?, variables, moved })
        };
        let mut folders = vec![folder("--state", state, &["TIDEGATE_STATE", "XDG_STATE_HOME"])?];
        if let Some(path) = crate::wrap::user_folder() {
            folders.push(folder("--config-dir", &path, &["XDG_CONFIG_HOME"])?);
        }
        let own = fs::canonicalize(env::current_exe()?).context("cannot tell where this program is")?;
        let copy = dirs::data_local_dir()
            .filter(|_| is_in_cache(&own))
            .map(|data| data.join("tidegate/bin").join(file_name()));
        let program = text_of(&copy.clone().or_else(|| link_to(&own)).unwrap_or(env::current_exe()?))?;
        Ok(Self { program, cached: copy.map(|_| own), config: config.map(text_of).transpose()?, folders })
    }

    /// Copies this program to where entries will look for it, if it runs from a cache, and gives a sentence that says so.
    pub fn outlive_cache(&self) -> anyhow::Result<Option<String>> {
        let Some(cached) = &self.cached else { return Ok(None) };
        let (copy, content) = (Path::new(&self.program), fs::read(cached)?);
        if fs::read(copy).is_ok_and(|present| present == content) {
            return Ok(None);
        }
        (copy.parent().map_or(Ok(()), clients::private_folder))
            .and_then(|()| clients::replace(copy, &content, Some(fs::metadata(cached)?.permissions())))
            .with_context(|| format!("cannot copy this program out of its cache to {}", self.program))?;
        Ok(Some(format!("This program ran from a cache, so clients will start a copy of it at {}.", self.program)))
    }

    /// The first arguments for the upstream `name`, whose entry `sets` some variables.
    pub(super) fn opening(&self, name: Option<&str>, sets: impl Fn(&str) -> bool) -> Vec<String> {
        let mut words = vec!["run"];
        words.extend(name.iter().flat_map(|name| ["--name", name]));
        words.extend(self.config.iter().flat_map(|config| ["-c", config.as_str()]));
        for Folder { flag, path, variables, moved } in &self.folders {
            let chosen_by_the_entry = *flag == "--state" && sets("TIDEGATE_STATE");
            if !chosen_by_the_entry && (*moved || sets("HOME") || variables.iter().any(|name| sets(name))) {
                words.extend([*flag, path.as_str()]);
            }
        }
        words.into_iter().map(String::from).collect()
    }
}

/// A link on `PATH` to the program. It outlives an upgrade.
fn link_to(program: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(file_name()))
        .find(|path| path.is_absolute() && fs::canonicalize(path).is_ok_and(|path| path == program))
}

/// Whether `npx`, `uvx`, `pnpm dlx`, `bunx` or `pipx run` put the program where they may delete it again.
fn is_in_cache(program: &Path) -> bool {
    let folders: Vec<_> = program.iter().filter_map(|folder| folder.to_str()).collect();
    let has = |name| folders.contains(&name);
    has("_npx")
        || has("dlx")
        || has("pipx") && !has("venvs")
        || folders.iter().any(|folder| ["archive-v", "environments-v", "bunx-"].iter().any(|it| folder.starts_with(it)))
}

fn file_name() -> String {
    format!("tidegate{}", env::consts::EXE_SUFFIX)
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(path)?;
    path.to_str().map(str::to_owned).with_context(|| format!("the path {} is not UTF-8; move it", path.display()))
}
