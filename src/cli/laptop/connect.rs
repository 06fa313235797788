//! `tidegate connect`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use clap::builder::PossibleValuesParser;
use url::Url;

use crate::cli::{Context, output};
use crate::config::{Auth, Config};
use crate::wrap::clients::{self, CLIENTS};
use crate::wrap::edit::{self, Connection, KEY_PLACEHOLDER, KEY_VARIABLE, Launch, Rewrite};

#[derive(clap::Args)]
pub struct Args {
    /// The client to write an entry for
    #[arg(value_parser = PossibleValuesParser::new(CLIENTS.iter().map(|client| client.id)), ignore_case = true)]
    client: String,
    /// One of the config's endpoints or upstreams [default: all upstreams, at /mcp]
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// The endpoint's whole address, where you don't have the gateway's config
    #[arg(long, conflicts_with_all = ["endpoint", "stdio"])]
    url: Option<Url>,
    /// Send no key, since the client signs in. The default if the config has `oauth`
    #[arg(long, conflicts_with = "stdio")]
    sign_in: bool,
    /// Have the client start `tidegate run` with this config, so that no gateway need be running
    #[arg(long)]
    stdio: bool,
    /// What the client will call the server [default: the endpoint's name, or tidegate]
    #[arg(long)]
    name: Option<String>,
    /// Add the entry to the client's config, or to this file, and don't print it
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    write: Option<Option<PathBuf>>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let client = CLIENTS.iter().find(|it| it.id.eq_ignore_ascii_case(&args.client)).context("no such client")?;
    let (config, endpoint) = (context.whole_config()?, args.endpoint.as_deref());
    if args.url.is_none() {
        let file = context.file();
        ensure!(file.exists(), "there is no {}; name a config with -c, or an endpoint with --url", file.display());
        if let Some(name) = endpoint {
            ensure!(config.at(Some(name)).is_some(), "{} has no endpoint or upstream named `{name}`", file.display());
        }
    }
    let is_local = args.url.is_none() && config.file.public_url.is_none();
    let over_stdio = args.stdio || client.only_starts_programs && is_local;
    let url = args.url.as_ref().map_or_else(|| address(config, endpoint), Url::to_string);
    let config_takes_keys = config.file.auth == Auth::Keys && config.file.oauth.is_none();
    let needs_key = !over_stdio && !args.sign_in && (args.url.is_some() || config_takes_keys);
    let connection = if over_stdio { Connection::Stdio(endpoint) } else { Connection::Http { url: &url, needs_key } };

    let launch = Launch::of_this_program(over_stdio.then(|| context.file()), &config.state)?;
    let name = args.name.as_deref().or(endpoint).unwrap_or("tidegate");
    let entry = connection.entry(client, name, &launch);
    if over_stdio || client.only_starts_programs {
        launch.outlive_cache()?.into_iter().for_each(output::note);
    }
    let usual_file = clients::usual_file(client, &std::env::current_dir()?);
    match args.write {
        None => {
            output::line(edit::with_entry("", client, name, &entry)?.trim_end())?;
            output::note(match usual_file {
                Some(file) => format!("Put this in {}, or run again with --write.", file.display()),
                None => format!("Put this in the config of {}.", client.name),
            });
        }
        Some(file) => {
            let file = file.or(usual_file).context("this user has no home folder; name the file: --write FILE")?;
            let rewrite = Rewrite::adding(&file, client, name, &entry, &config.state)?;
            if rewrite.changes_anything() {
                output::line(rewrite.diff())?;
                rewrite.write()?;
            }
            output::note(format!("{} has the server `{name}`. Restart {} to use it.", file.display(), client.name));
        }
    }
    if over_stdio && std::fs::read_to_string(context.file())?.contains("${") {
        output::note("Put any variables that the config names into the entry's environment.");
    }
    if needs_key {
        let give = match entry.to_string().contains(KEY_PLACEHOLDER) {
            true => format!("put it in place of {KEY_PLACEHOLDER}"),
            false => format!("start {} with it in {KEY_VARIABLE}", client.name),
        };
        output::note(format!("Get a key from `tidegate keys create NAME`, and {give}."));
    }
    Ok(ExitCode::SUCCESS)
}

fn address(config: &Config, endpoint: Option<&str>) -> String {
    let (listen, scheme) = (config.file.listen, if config.file.tls.is_some() { "https" } else { "http" });
    let origin = match &config.file.public_url {
        Some(url) => url.as_str().trim_end_matches('/').trim_end_matches("/mcp").to_owned(),
        None if listen.ip().is_unspecified() => format!("{scheme}://localhost:{}", listen.port()),
        None => format!("{scheme}://{listen}"),
    };
    endpoint.map_or_else(|| format!("{origin}/mcp"), |name| format!("{origin}/mcp/{name}"))
}
