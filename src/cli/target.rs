//! The flags that name one upstream in place of a config's.

use crate::config::{Template, Transport, UpstreamFile};

#[derive(clap::Args, Default)]
pub struct UpstreamArgs {
    /// The URL of an MCP server, in place of the config's upstreams
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    pub upstream: Option<String>,
    /// A header for that server, as 'Name: value'; ${VAR} in it is read from the environment
    #[arg(short = 'H', long = "header", value_name = "HEADER", requires = "upstream", value_parser = header)]
    pub headers: Vec<(String, Template)>,
    /// That server's transport
    #[arg(long, requires = "upstream", value_enum)]
    pub transport: Option<Transport>,
    /// The upstream's name in rules and the log [default: default]
    #[arg(long)]
    pub name: Option<String>,
    /// A program that speaks MCP on stdio, in place of the config's upstreams
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

impl UpstreamArgs {
    pub fn upstream(&self) -> Option<(String, UpstreamFile)> {
        let file = UpstreamFile {
            url: self.upstream.as_ref().map(Template::literal),
            headers: self.headers.iter().cloned().collect(),
            transport: self.transport.unwrap_or_default(),
            command: self.command.iter().map(Template::literal).collect(),
            ..UpstreamFile::default()
        };
        let name = self.name.clone().unwrap_or_else(|| "default".into());
        (file.url.is_some() || !file.command.is_empty()).then_some((name, file))
    }
}

fn header(text: &str) -> Result<(String, Template), String> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned().try_into()?))
}
