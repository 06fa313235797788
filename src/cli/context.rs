//! What a command may need, each opened on first use.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Context as _;
use tokio::sync::OnceCell;

use super::output;
use super::remote::Remote;
use crate::audit::{Journal, Log};
use crate::config::{Config, Overrides, Source};
use crate::gateway;
use crate::store::Store;

const DEFAULT_FILE: &str = "tidegate.yaml";

pub struct Context {
    named: Option<PathBuf>,
    remote: Option<Remote>,
    config: OnceLock<Config>,
    /// Set in its place if the file has a mistake.
    state_only: OnceLock<Config>,
    store: OnceCell<Store>,
    journal: OnceLock<Journal>,
}

impl Context {
    pub fn new(named: Option<PathBuf>, remote: Option<Remote>) -> Self {
        Self {
            named,
            remote,
            config: OnceLock::new(),
            state_only: OnceLock::new(),
            store: OnceCell::new(),
            journal: OnceLock::new(),
        }
    }

    /// The gateway given with `--gateway`.
    pub fn remote(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    /// The file given with `-c`.
    pub fn named_file(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    /// The file given with `-c`, or else where the default one would be.
    pub fn file(&self) -> &Path {
        self.named_file().unwrap_or(Path::new(DEFAULT_FILE))
    }

    pub fn source(&self, overrides: Overrides) -> Source {
        let path = (self.named.is_some() || self.file().exists()).then(|| self.file().to_owned());
        Source { path, overrides }
    }

    /// The config, or the defaults if there is no file.
    pub fn whole_config(&self) -> anyhow::Result<&Config> {
        once(&self.config, || Ok(self.source(Overrides::default()).load()?))
    }

    /// The config, for a command that acts on the state. A running gateway turns down a file with a mistake and goes
    /// on, so that file must not stop anyone from freezing it or reading its log.
    pub fn config(&self) -> anyhow::Result<&Config> {
        if let Some(config) = self.state_only.get() {
            return Ok(config);
        }
        self.whole_config().or_else(|error| {
            let Some(config) = self.source(Overrides::default()).load_state_only() else { return Err(error) };
            let mistake = error.to_string();
            let mistake = mistake.lines().next().unwrap_or_default();
            output::note(format!("warning: going on without the config's upstreams, plans and rules: {mistake}"));
            Ok(self.state_only.get_or_init(|| config))
        })
    }

    pub fn state(&self) -> anyhow::Result<&Path> {
        Ok(&self.config()?.state)
    }

    pub async fn store(&self) -> anyhow::Result<&Store> {
        let config = self.config()?;
        Ok(self.store.get_or_try_init(|| gateway::open_store(config)).await?)
    }

    pub fn journal(&self) -> anyhow::Result<&Journal> {
        once(&self.journal, || gateway::open_journal(self.config()?, false).context("can't open the audit log"))
    }

    pub(super) async fn close(&self) {
        match (self.journal.get(), self.config.get().or(self.state_only.get()).zip(self.store.get())) {
            (Some(journal), Some((config, store))) => {
                gateway::close_journal(journal, &Log::new(&config.state, store)).await
            }
            (Some(journal), None) => journal.close().await,
            (None, _) => {}
        }
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
