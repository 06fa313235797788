//! A config that has been loaded and checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Endpoint, File, Mode, Plan, ToolOverrides, Upstream};
use crate::policy::{Decision, Guard, Policy, Request};
use crate::redact::Masker;
use crate::units::Size;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

pub struct Config {
    /// The settings as written, with paths made absolute. Its upstreams and rules have moved to the fields below.
    pub file: File,
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    /// With [`Endpoint::ALL`] among them if plain `/mcp` merges several upstreams.
    pub endpoints: BTreeMap<String, Arc<Endpoint>>,
    /// Also there with one upstream, for a client that came while there were more.
    pub(super) all: Option<Arc<Endpoint>>,
    /// By upstream, for those that have any.
    pub(super) overrides: BTreeMap<String, ToolOverrides>,
    pub policy: Policy,
    pub state: PathBuf,
    /// Knows the upstreams' credentials.
    pub masker: Masker,
    /// See [`Overrides::laptop`](super::Overrides::laptop).
    pub laptop: bool,
    pub guard: Option<Arc<dyn Guard>>,
    /// Every file that the snapshot was read from.
    pub files: Vec<PathBuf>,
    /// What stops this config from reaching its upstreams, though commands that only read state can use it.
    pub(super) gaps: Vec<String>,
}

impl Config {
    /// The decision on a request: the policy's, made stricter by the guard if there is one.
    pub fn judge(&self, request: &Request<'_>) -> Decision {
        self.policy.judge(request, self.guard.as_deref())
    }

    /// Fails unless the config is fit to reach its upstreams.
    pub fn require_upstreams(&self) -> Result<(), ConfigError> {
        if self.gaps.is_empty() { Ok(()) } else { Err(ConfigError(self.gaps.join("\n"))) }
    }

    /// Makes this the config of an operator's own command, to which no tool is hidden and no result cut.
    /// Its calls are still recorded.
    pub fn loosen_for_operator(&mut self) {
        self.file.mode = Mode::Observe;
        self.overrides.clear();
        (self.file.capture, self.file.audit.stdout, self.file.redis) = (false, false, None);
        self.file.plans = BTreeMap::from([("default".into(), Plan::UNLIMITED)]);
        self.file.results.text = Size(crate::truncate::MAX_TEXT as u64);
        self.file.results.media = self.file.results.text;
        (self.file.results.read_more, self.file.results.cut_lists) = (false, false);
    }

    /// For a process that only serves the console.
    pub fn without_upstreams(self) -> Self {
        Self { upstreams: BTreeMap::new(), endpoints: BTreeMap::new(), all: None, gaps: Vec::new(), ..self }
    }

    /// The named plan. A key whose plan has left the config is on the default one.
    pub fn plan(&self, name: &str) -> &Plan {
        self.file.plans.get(name).or_else(|| self.file.plans.get("default")).unwrap_or(&Plan::DEFAULT)
    }

    pub fn has_plan(&self, name: &str) -> bool {
        name == "default" || self.file.plans.contains_key(name)
    }

    /// What `/mcp/<name>` leads to, or with no name `/mcp`: an upstream, or an endpoint's stand-in.
    pub fn at(&self, name: Option<&str>) -> Option<&Arc<Upstream>> {
        let Some(name) = name else { return self.sole_upstream().or(self.all.as_ref().map(|all| &all.stand_in)) };
        let named = || self.endpoints.get(name).filter(|_| name != Endpoint::ALL);
        self.upstreams.get(name).or_else(|| named().map(|endpoint| &endpoint.stand_in))
    }

    pub fn endpoint(&self, name: &str) -> Option<&Arc<Endpoint>> {
        if name == Endpoint::ALL { self.all.as_ref() } else { self.endpoints.get(name) }
    }

    pub fn overrides(&self, upstream: &str) -> &ToolOverrides {
        self.overrides.get(upstream).unwrap_or(ToolOverrides::NONE)
    }

    /// The upstream that `/mcp` leads to, if there is just one.
    pub fn sole_upstream(&self) -> Option<&Arc<Upstream>> {
        self.upstreams.values().next().filter(|_| self.upstreams.len() == 1)
    }
}
