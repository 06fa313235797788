//! The flags that name one upstream in place of a config's.

use crate::config::{Template, Transport, UpstreamFile};

#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("remote").conflicts_with("command"))]
pub struct UpstreamArgs {
    /// The URL of an MCP server, in place of the config's upstreams
    #[arg(long, value_name = "URL", group = "remote")]
    pub upstream: Option<String>,
    /// As --upstream, with the URL in this environment variable
    #[arg(long, value_name = "VAR", group = "remote", value_parser = variable)]
    pub upstream_env: Option<Template>,
    /// A header for that server, as 'Name: value'; ${VAR} in it is read from the environment
    #[arg(short = 'H', long = "header", value_name = "HEADER", requires = "remote", value_parser = header)]
    pub headers: Vec<(String, Template)>,
    /// A header whose value is in an environment variable; left out if that is empty
    #[arg(long, value_name = "NAME=VAR", requires = "remote", value_parser = header_variable)]
    pub header_env: Vec<(String, Template)>,
    /// Send `Authorization: Bearer` with the value of this environment variable
    #[arg(long, value_name = "VAR", requires = "remote", value_parser = |name: &str| Template::try_from(format!("Bearer ${{{name}}}")))]
    pub bearer_env: Option<Template>,
    /// That server's transport
    #[arg(long, requires = "remote", value_enum)]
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
        let from_env = self.header_env.iter().filter(|(_, value)| value.missing().is_none());
        let bearer = self.bearer_env.clone().map(|value| ("Authorization".to_owned(), value));
        let file = UpstreamFile {
            url: self.upstream.as_ref().map(Template::literal).or_else(|| self.upstream_env.clone()),
            headers: self.headers.iter().chain(from_env).cloned().chain(bearer).collect(),
            transport: self.transport.unwrap_or_default(),
            command: self.command.iter().map(Template::literal).collect(),
            ..UpstreamFile::default()
        };
        let name = self.name.clone().unwrap_or_else(|| "default".into());
        (file.url.is_some() || !file.command.is_empty()).then_some((name, file))
    }
}

fn variable(name: &str) -> Result<Template, String> {
    format!("${{{name}}}").try_into()
}

fn header_variable(text: &str) -> Result<(String, Template), String> {
    let (header, name) = text.split_once('=').ok_or("write it as Name=VARIABLE")?;
    Ok((header.trim().to_owned(), variable(name)?))
}

fn header(text: &str) -> Result<(String, Template), String> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned().try_into()?))
}
