//! The tools that a model is offered, and how the names in a case find them.

use std::collections::HashSet;

use anyhow::{Context as _, ensure};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::cases::Cases;
use crate::catalog::Tool;
use crate::text;
use crate::truncate::{READ_TOOL, ReadTool};

pub const FIND: &str = "tidegate_find_tools";
pub const CALL: &str = "tidegate_call";
pub const CALL_READ: &str = "tidegate_call_read";
/// What model APIs allow a tool's name.
const MAX_NAME_BYTES: usize = 64;

/// Sends the parameters of a `tools/call` to a search endpoint, and gives the whole response.
pub type Search = Box<dyn Fn(String) -> LocalBoxFuture<'static, anyhow::Result<String>>>;

pub struct ToolSet {
    /// Where the tools come from, for people.
    pub label: String,
    entries: Vec<Entry>,
    search: Option<Search>,
}

pub struct Entry {
    /// The definition under the name that the model sees.
    pub tool: Tool,
    /// The name at its own server, which a merge or an override does not change.
    pub own_name: String,
    upstream: String,
    /// False for a tool that the model must find by searching.
    is_listed: bool,
}

impl ToolSet {
    pub fn new(label: String) -> Self {
        Self { label, entries: Vec::new(), search: None }
    }

    /// Offers `definition`. As clients do, this replaces characters that model APIs refuse in a name, and puts the
    /// upstream's name before one that is taken.
    pub fn add(&mut self, upstream: &str, own_name: &str, mut definition: Value) -> anyhow::Result<()> {
        let allowed = |name: &str| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            text::head(&name, MAX_NAME_BYTES).to_owned()
        };
        let listed = definition["name"].as_str().unwrap_or(own_name);
        let mut names = [allowed(listed), allowed(&format!("{upstream}__{listed}"))].into_iter();
        let name = names.find(|name| self.shown(name).is_none());
        definition["name"] = name.with_context(|| format!("{} lists `{own_name}` twice", self.label))?.into();
        let entry = |tool| Entry { tool, own_name: own_name.into(), upstream: upstream.into(), is_listed: true };
        self.entries.extend(Tool::parse(&definition.to_string()).map(entry));
        Ok(())
    }

    pub fn needs_search(&self) -> bool {
        self.shown(FIND).is_some()
    }

    /// Lets the model search, and looks up the definitions of the tools that the cases name.
    pub async fn search_with(&mut self, search: Search, cases: &Cases) -> anyhow::Result<()> {
        self.search = Some(search);
        let mut asked = HashSet::new();
        for (name, _) in cases.tools().filter(|(name, _)| asked.insert(*name)) {
            let result = self.search(json!({ "query": name.rsplit('/').next(), "limit": 20 })).await?;
            for found in result["structuredContent"]["tools"].as_array().into_iter().flatten() {
                let [upstream, own_name] =
                    ["upstream", "tool"].map(|key| found[key].as_str().unwrap_or_default().into());
                let tool = Tool::parse(&found.to_string()).filter(|tool| self.shown(&tool.name).is_none());
                self.entries.extend(tool.map(|tool| Entry { tool, own_name, upstream, is_listed: false }));
            }
        }
        Ok(())
    }

    /// The result of the endpoint's own search tool. It is the only call that an eval sends.
    pub(super) async fn search(&self, arguments: Value) -> anyhow::Result<Value> {
        let search = self.search.as_ref().context("a saved list can't be searched; name the endpoint's URL")?;
        let response = search(json!({ "name": FIND, "arguments": arguments }).to_string()).await?;
        let response: Value = serde_json::from_str(&response)?;
        let error = response["error"]["message"].as_str().unwrap_or_default();
        ensure!(response["result"].is_object(), "{FIND} failed: {error}");
        Ok(response["result"].clone())
    }

    /// Adds the tool that reads a cut result, as the gateway does, unless it is there.
    pub(super) fn offer_reader(&mut self) -> anyhow::Result<()> {
        match self.find(READ_TOOL) {
            Ok(_) => Ok(()),
            Err(_) => self.add("tidegate", READ_TOOL, ReadTool::default().definition()),
        }
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &Tool> {
        self.entries.iter().filter(|entry| entry.is_listed).map(|entry| &entry.tool)
    }

    /// The tool that a model means by `name`.
    pub(super) fn shown(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.tool.name == name)
    }

    /// The tool that a case means by `name`: the server's own name, `UPSTREAM/TOOL`, or the name that is shown.
    pub(super) fn find(&self, name: &str) -> Result<&Entry, String> {
        let merged = name.replacen('/', "__", 1);
        let tests: [&dyn Fn(&Entry) -> bool; 4] = [
            &|entry| entry.own_name == name || name.split_once('/') == Some((&entry.upstream, &entry.own_name)),
            &|entry| entry.tool.name == name || entry.tool.name == merged,
            &|entry| entry.own_name.split_once("__").is_some_and(|(_, own)| own == name),
            &|entry| name == READ_TOOL && entry.own_name.starts_with(READ_TOOL),
        ];
        for test in tests {
            match self.entries.iter().filter(|entry| test(entry)).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(only),
                _ => return Err(format!("{} has several tools named `{name}`; write UPSTREAM/{name}", self.label)),
            }
        }
        let nearest = text::nearest(name, self.entries.iter().map(|entry| entry.own_name.as_str()));
        let advice = nearest.map(|nearest| format!(". Did you mean `{nearest}`?")).unwrap_or_default();
        Err(format!("{} has no tool named `{name}`{advice}", self.label))
    }
}

impl Entry {
    /// The name and the arguments with which a model calls this tool.
    pub(super) fn call(&self, arguments: Value) -> (&str, Value) {
        if self.is_listed {
            return (&self.tool.name, arguments);
        }
        (self.call_with(), json!({ "name": self.tool.name, "arguments": arguments }))
    }

    /// The tool that runs this one, as a search said.
    pub(super) fn call_with(&self) -> &str {
        self.tool.definition["call_with"].as_str().unwrap_or(CALL)
    }
}
