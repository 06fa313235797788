//! Tool lists for a command to look at: from saved files, or from live upstreams.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use serde_json::json;

use super::{Context, Probe, UpstreamArgs};
use crate::catalog::{self, Tool};
use crate::config::{Overrides, Source};

#[derive(clap::Args, Default)]
pub struct Listed {
    /// A saved list, in place of live upstreams: an object with `tools`, a whole tools/list response, or an array
    #[arg(long, value_name = "TOOLS.json", num_args = 1.., conflicts_with_all = ["upstream", "command"])]
    pub file: Vec<PathBuf>,
    /// Also save the upstream's list in this file, for --file and `eval --compare`
    #[arg(long, value_name = "TOOLS.json", conflicts_with = "file")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub target: UpstreamArgs,
}

impl Listed {
    /// A program on the command line is started as `run` starts it: with this environment and this stderr, and with
    /// its tools remembered apart from those of other programs.
    pub fn source(&self, context: &Context) -> Source {
        let laptop = !self.target.command.is_empty();
        context.source(Overrides { upstream: self.target.upstream(), laptop, ..Overrides::default() })
    }

    /// Each list under its upstream's name. A file's is `--name`, or else the file's own without its extension.
    pub async fn lists(&self, context: &Context) -> anyhow::Result<Vec<(String, anyhow::Result<Vec<Tool>>)>> {
        if !self.file.is_empty() {
            let name = |path: &PathBuf| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            return Ok(self
                .file
                .iter()
                .map(|path| (self.target.name.clone().unwrap_or_else(|| name(path)), read(path)))
                .collect());
        }
        let gateway = Probe::gateway(self.source(context).load()?).await?;
        let list = async |name: &String| {
            let probe = Probe::connect(&gateway, name).await?;
            let tools = probe.tools().await;
            probe.close().await;
            tools
        };
        let names: Vec<_> = match &self.target.name {
            Some(name) => vec![name.clone()],
            None => gateway.config().upstreams.keys().cloned().collect(),
        };
        let lists = futures_util::future::join_all(names.iter().map(list)).await;
        gateway.drain(async {}).await;
        match (&self.save, &lists[..]) {
            (Some(path), [Ok(tools)]) => save(path, tools)?,
            (None, _) | (_, [Err(_)]) => {}
            (Some(_), _) => bail!("--save takes one upstream's list; choose it with --name"),
        }
        Ok(names.into_iter().zip(lists).collect())
    }
}

fn save(path: &Path, tools: &[Tool]) -> anyhow::Result<()> {
    let list = json!({ "tools": tools.iter().map(|tool| &tool.definition).collect::<Vec<_>>() });
    std::fs::write(path, format!("{list:#}\n")).with_context(|| format!("can't write {}", path.display()))
}

/// Python's SDK and Anthropic's API write the schemas' names in snake case, and people save lists from both.
fn with_mcp_names(tool: Tool) -> Tool {
    let mut definition = tool.definition.as_object().cloned().unwrap_or_default();
    let mut is_renamed = false;
    for (snake, camel) in [("input_schema", "inputSchema"), ("output_schema", "outputSchema")] {
        if !definition.contains_key(camel)
            && let Some(schema) = definition.remove(snake)
        {
            definition.insert(camel.into(), schema);
            is_renamed = true;
        }
    }
    is_renamed.then(|| Tool::parse(&json!(definition).to_string())).flatten().unwrap_or(tool)
}

/// A saved tool list.
pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Tool>> {
    let tools = std::fs::read_to_string(path).map_err(anyhow::Error::from);
    tools
        .and_then(|text| catalog::read_list(&text).map_err(|problem| anyhow!(problem)))
        .map(|tools| tools.into_iter().map(with_mcp_names).collect())
        .with_context(|| format!("can't read {}", path.display()))
}
