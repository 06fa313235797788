//! Protecting one person's machine: putting `tidegate run` into client configs, and what `run` adds to the gateway.

mod browser;
pub mod clients;
mod guard;
mod paths;
mod usher;
pub mod wrap;

use std::path::PathBuf;

pub use browser::open_browser;
pub use guard::OwnFiles;
pub use usher::open_approvals;

use crate::caller::Caller;

/// The OS user, as a caller.
pub fn user() -> Caller {
    let named = ["USER", "LOGNAME", "USERNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|name| !name.is_empty()));
    let home = || Some(dirs::home_dir()?.file_name()?.to_str()?.to_owned());
    Caller::agent(format!("user:{}", named.or_else(home).unwrap_or_else(|| "unknown".into())))
}

/// The policy file that every `run` of this user takes in, if there is one.
pub fn user_policy() -> Option<PathBuf> {
    // One that can't be looked at is named all the same, so that the reason is told.
    Some(user_folder()?.join("policy.yaml")).filter(|file| file.try_exists().unwrap_or(true))
}

fn user_folder() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("tidegate"))
}

/// The nearest text that can name an upstream.
pub fn upstream_name(wanted: &str) -> String {
    let name = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-");
    match crate::text::head(name.trim_matches(['-', '.']), 64) {
        "" => "server".into(),
        name => name.into(),
    }
}
