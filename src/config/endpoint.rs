//! Endpoints, which serve several upstreams as one server.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{SavedLogin, Template, Upstream, UpstreamFile, names};
use crate::policy::List;
use crate::text;

/// The most upstreams that one endpoint merges.
pub const MAX_MERGED: usize = 256;

/// Several upstreams, served as one server.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointFile {
    /// The upstreams to merge, and other endpoints whose upstreams to take in. Default: all upstreams.
    pub upstreams: Option<List<String>>,
    /// List only three fixed tools, with which the model finds and calls the rest.
    pub search: bool,
}

pub struct Endpoint {
    /// What a request to the endpoint is addressed to, and recorded under if no upstream gets it. It has no link.
    pub stand_in: Arc<Upstream>,
    /// Sorted by name.
    pub upstreams: Vec<Arc<Upstream>>,
    pub search: bool,
    by_prefix: BTreeMap<String, Arc<Upstream>>,
}

/// What is wrong in the config, and the keys that lead there from the top-level one.
pub struct Fault {
    pub keys: Vec<String>,
    pub advice: String,
}

impl Endpoint {
    /// The name of the endpoint at plain `/mcp`. No endpoint or upstream in a config can have it.
    pub const ALL: &str = "*";

    pub fn name(&self) -> &str {
        &self.stand_in.name
    }

    pub fn path(&self) -> String {
        if self.name() == Self::ALL { "/mcp".into() } else { format!("/mcp/{}", self.name()) }
    }

    pub fn upstream(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.upstreams.iter().find(|upstream| upstream.name == name)
    }

    /// The upstream that a merged name starts with, and the rest of the name.
    pub fn split<'a>(&self, merged: &'a str) -> Option<(&Arc<Upstream>, &'a str)> {
        let (prefix, rest) = merged.split_once(names::SEPARATOR)?;
        Some((self.by_prefix.get(prefix)?, rest))
    }

    /// The endpoint at plain `/mcp`, unless there are too many upstreams for one.
    pub(super) fn of_all(upstreams: &BTreeMap<String, Arc<Upstream>>) -> Option<Arc<Self>> {
        Self::new(Self::ALL, upstreams.values().cloned().collect(), false).ok()
    }

    fn new(name: &str, upstreams: Vec<Arc<Upstream>>, search: bool) -> Result<Arc<Self>, String> {
        if upstreams.len() > MAX_MERGED {
            return Err(format!("it merges {} upstreams and the limit is {MAX_MERGED}; split it", upstreams.len()));
        }
        let mut by_prefix = BTreeMap::new();
        for upstream in &upstreams {
            if let Some(other) = by_prefix.insert(names::prefix(&upstream.name).into_owned(), upstream.clone()) {
                return Err(format!("`{}` and `{}` would give their tools one prefix", other.name, upstream.name));
            }
        }
        let nowhere = UpstreamFile { command: vec![Template::literal(name)], ..Default::default() };
        let nowhere =
            nowhere.check("endpoint", Path::new(""), false, |url| SavedLogin::new(url, Path::new(""), false, &[]))?;
        let digest = Sha256::new_with_prefix(name);
        let place = upstreams.iter().fold(digest, |digest, upstream| digest.chain_update(upstream.place));
        let stand_in = Upstream { name: name.into(), identity: name.into(), place: place.finalize().into(), ..nowhere };
        Ok(Arc::new(Self { stand_in: Arc::new(stand_in), upstreams, search, by_prefix }))
    }
}

/// Checks the config's `endpoints`. `declared` also names the upstreams that lack a variable, and so are not in `upstreams`.
pub(super) fn check(
    written: &BTreeMap<String, EndpointFile>,
    declared: &BTreeSet<String>,
    upstreams: &BTreeMap<String, Arc<Upstream>>,
) -> Result<BTreeMap<String, Arc<Endpoint>>, Fault> {
    let mut members = Members { written, declared, found: BTreeMap::new(), path: Vec::new() };
    let mut endpoints = BTreeMap::new();
    for (name, endpoint) in written {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.len() > 64 || !name.chars().all(is_allowed) {
            let advice = "its name is part of a URL; use at most 64 letters, digits, dots, `-` and `_`";
            return Err(fault(name, None, advice));
        }
        if declared.contains(name) {
            return Err(fault(name, None, &format!("an upstream has the same name, and /mcp/{name} can't be both")));
        }
        let merged = members.of(name)?.into_iter().filter_map(|member| upstreams.get(member).cloned()).collect();
        let endpoint = Endpoint::new(name, merged, endpoint.search).map_err(|advice| fault(name, None, &advice))?;
        endpoints.insert(name.clone(), endpoint);
    }
    Ok(endpoints)
}

/// Works out which upstreams an endpoint has, through the endpoints that it names.
struct Members<'a> {
    written: &'a BTreeMap<String, EndpointFile>,
    declared: &'a BTreeSet<String>,
    found: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The endpoints that lead to the one at hand.
    path: Vec<&'a str>,
}

impl<'a> Members<'a> {
    fn of(&mut self, name: &'a str) -> Result<BTreeSet<&'a str>, Fault> {
        if let Some(found) = self.found.get(name) {
            return Ok(found.clone());
        }
        let (written, declared) = (self.written, self.declared);
        let Some(listed) = written.get(name).and_then(|endpoint| endpoint.upstreams.as_ref()) else {
            return Ok(declared.iter().map(String::as_str).collect());
        };
        if listed.is_empty() {
            return Err(fault(name, None, "its `upstreams` is empty; name some, or remove the key to merge all"));
        }
        self.path.push(name);
        let mut members = BTreeSet::new();
        for member in listed.iter().map(String::as_str) {
            if declared.contains(member) {
                members.insert(member);
            } else if self.path.contains(&member) {
                let advice = format!("it takes itself in: {} -> {member}", self.path.join(" -> "));
                return Err(fault(name, Some(member), &advice));
            } else if written.contains_key(member) {
                members.extend(self.of(member)?);
            } else {
                let nearest = text::nearest(member, declared.iter().chain(written.keys()).map(String::as_str));
                let hint = nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
                return Err(fault(name, Some(member), &format!("there is no upstream named `{member}`{hint}")));
            }
        }
        self.path.pop();
        self.found.insert(name, members.clone());
        Ok(members)
    }
}

fn fault(endpoint: &str, member: Option<&str>, advice: &str) -> Fault {
    let keys = [endpoint].into_iter().chain(member).map(str::to_owned).collect();
    Fault { keys, advice: format!("endpoint `{endpoint}`: {advice}") }
}
