//! Where the tools of an eval come from, on each side of a comparison.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures_util::FutureExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use crate::analysis::eval::{Cases, ToolSet};
use crate::catalog::Tool;
use crate::cli::{Context, Listed, Probe, UpstreamArgs};
use crate::config::{Template, ToolOverride, include};
use crate::gateway::Gateway;
use crate::mcp::Method;

/// What `--compare` names.
#[derive(Clone)]
pub enum Other {
    Server(String),
    List(PathBuf),
    /// Overrides, or a whole config.
    Yaml(PathBuf),
    Saved(PathBuf),
}

/// By a tool's own name, or by `UPSTREAM/TOOL`.
type Overrides = BTreeMap<String, ToolOverride>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OverridesFile {
    tools: Overrides,
}

/// Builds tool sets, and holds the sessions in which a model searches until the eval ends.
#[derive(Default)]
pub struct Sides {
    sessions: Vec<(Arc<Gateway>, Arc<Probe>)>,
}

impl Other {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.starts_with("http://") || text.starts_with("https://") {
            return Ok(Self::Server(text.into()));
        }
        match Path::new(text).extension().and_then(|extension| extension.to_str()) {
            Some("json") => Ok(Self::List(text.into())),
            Some("yaml" | "yml") => Ok(Self::Yaml(text.into())),
            Some("jsonl" | "ndjson") => Ok(Self::Saved(text.into())),
            _ => Err("name a URL, a tool list (.json), overrides or a config (.yaml), or a saved run (.jsonl)"),
        }
    }
}

impl Sides {
    /// The tools of `listed`, and then those of `other` unless it is a saved run.
    pub async fn open(
        &mut self,
        listed: &Listed,
        other: Option<&Other>,
        bearer_variable: Option<&str>,
        cases: &Cases,
        context: &Context,
    ) -> anyhow::Result<Vec<ToolSet>> {
        let (lists, none) = (lists(listed, context).await?, Overrides::new());
        let first = self.tool_set(label(listed, context), listed, &lists, &none, cases, context).await?;
        let (mut second, mut config) = (Listed::default(), None);
        match other {
            None | Some(Other::Saved(_)) => return Ok(vec![first]),
            Some(Other::List(path)) => second.file.push(path.clone()),
            Some(Other::Server(url)) => {
                let bearer = bearer_variable.map(|name| Template::try_from(format!("Bearer ${{{name}}}")));
                let bearer_env = bearer.transpose().map_err(anyhow::Error::msg)?;
                second.target = UpstreamArgs { upstream: Some(url.clone()), bearer_env, ..UpstreamArgs::default() };
            }
            Some(Other::Yaml(path)) if is_config(path)? => config = Some(Context::new(Some(path.clone()), None)),
            Some(Other::Yaml(path)) => {
                let (OverridesFile { tools }, name) = (include::read_yaml(path)?, path.display().to_string());
                ensure!(!first.needs_search(), "{name} can't change what a search finds; compare two endpoints");
                for (key, change) in &tools {
                    check_override(key, change, &lists).with_context(|| format!("{name}: `{key}`"))?;
                }
                return Ok(vec![first, self.tool_set(name, listed, &lists, &tools, cases, context).await?]);
            }
        }
        let context = config.as_ref().unwrap_or(context);
        let lists = self::lists(&second, context).await?;
        Ok(vec![first, self.tool_set(label(&second, context), &second, &lists, &none, cases, context).await?])
    }

    /// The lists as clients see them: with the config's overrides, or in their place those of `overrides`.
    async fn tool_set(
        &mut self,
        label: String,
        listed: &Listed,
        lists: &[(String, Vec<Tool>)],
        overrides: &Overrides,
        cases: &Cases,
        context: &Context,
    ) -> anyhow::Result<ToolSet> {
        let config = listed.file.is_empty().then(|| listed.source(context).load()).transpose()?;
        let (mut set, mut searched) = (ToolSet::new(label), None);
        for (upstream, tools) in lists {
            let configured = config.as_ref().map(|config| config.overrides(upstream));
            for tool in tools {
                let given = overrides.get(&format!("{upstream}/{}", tool.name)).or_else(|| overrides.get(&tool.name));
                let definition = match given.or_else(|| configured?.get(&tool.name)) {
                    Some(change) => serde_json::from_str(&change.apply(&tool.definition.to_string()))?,
                    None => tool.definition.clone(),
                };
                set.add(upstream, &tool.name, definition)?;
            }
            if set.needs_search() {
                searched.get_or_insert(upstream);
            }
        }
        if let Some(upstream) = searched {
            let gateway =
                Probe::gateway(config.context("a saved list can't be searched; name the endpoint's URL")?).await?;
            let probe = Arc::new(Probe::connect(&gateway, upstream).await?);
            self.sessions.push((gateway, probe.clone()));
            let search = move |params: String| {
                let probe = probe.clone();
                async move { probe.request(Method::ToolsCall.as_str(), &params).await }.boxed_local()
            };
            set.search_with(Box::new(search), cases).await?;
        }
        Ok(set)
    }

    /// Call this once the tool sets have been dropped.
    pub async fn close(self) {
        for (gateway, probe) in self.sessions {
            if let Some(probe) = Arc::into_inner(probe) {
                probe.close().await;
            }
            gateway.drain(async {}).await;
        }
    }
}

/// Each upstream's tools under their own names. It fails if any list does, since a model would then choose among fewer.
pub async fn lists(listed: &Listed, context: &Context) -> anyhow::Result<Vec<(String, Vec<Tool>)>> {
    let lists = listed.lists(context).await?.into_iter().map(|(upstream, tools)| anyhow::Ok((upstream, tools?)));
    let lists = lists.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(
        lists.iter().any(|(_, tools)| !tools.is_empty()),
        "there are no tools to offer; name a server with --upstream URL or -- CMD, or a saved list with --file"
    );
    Ok(lists)
}

/// An override that misses its target would compare the list with itself.
fn check_override(key: &str, change: &ToolOverride, lists: &[(String, Vec<Tool>)]) -> anyhow::Result<()> {
    let mut tools = lists.iter().flat_map(|(upstream, tools)| tools.iter().map(move |tool| (upstream, tool)));
    let named = tools.find(|(upstream, tool)| key == tool.name || key == format!("{upstream}/{}", tool.name));
    let definition = named.context("no tool has this name")?.1.definition.to_string();
    for (argument, words) in &change.arguments {
        let alone =
            ToolOverride { arguments: [(argument.clone(), format!("{words} "))].into(), ..ToolOverride::default() };
        ensure!(alone.apply(&definition) != definition, "it has no argument named `{argument}`");
    }
    Ok(())
}

fn is_config(path: &Path) -> anyhow::Result<bool> {
    Ok(include::read_yaml::<BTreeMap<String, IgnoredAny>>(path)?.contains_key("upstreams"))
}

/// A name for people. It leaves out what may hold a secret: a program's arguments, and most of a URL.
fn label(listed: &Listed, context: &Context) -> String {
    let UpstreamArgs { upstream, upstream_env, command, .. } = &listed.target;
    if !listed.file.is_empty() {
        listed.file.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
    } else if let Some(url) = upstream.as_deref().and_then(|url| Url::parse(url).ok()) {
        let path = Some(url.path()).filter(|path| path.starts_with("/mcp") && path.len() <= 24);
        format!("{}{}", url.origin().ascii_serialization(), path.unwrap_or_default())
    } else if let Some(program) = command.first() {
        program.clone()
    } else if upstream_env.is_some() {
        "the upstream".into()
    } else {
        context.file().display().to_string()
    }
}
