//! `tidegate login`: signs the user in to an upstream that uses OAuth.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use axum::extract::Query;
use http::StatusCode;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

use super::{Context, output};
use crate::config::oauth::is_scope;
use crate::config::{Limits, Overrides, Remote, Target, Template, UpstreamFile, UpstreamOAuth};
use crate::server::Listener;
use crate::upstream::oauth::SignIn;
use crate::wrap::open_browser;

const WAIT: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// The upstream's name in the config, or its URL
    upstream: String,
    /// Also ask for this scope
    #[arg(long = "scope", value_name = "SCOPE", value_parser = scope)]
    scopes: Vec<String>,
    /// The loopback port that the browser comes back to [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Print the address without opening it
    #[arg(long)]
    no_browser: bool,
}

/// The query of the issuer's redirect, and the way to answer the browser.
type Redirect = (HashMap<String, String>, oneshot::Sender<String>);

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let remote = remote(&args.upstream, context)?;
    let (listener, redirect) = listen(&remote.oauth.clone().unwrap_or_default(), args.port)?;
    let failed = |cause: String| anyhow!("can't sign in to {}: {cause}", remote.url.origin().ascii_serialization());
    let sign_in = SignIn::start(&remote, &redirect, &args.scopes).await.map_err(failed)?;

    let (redirects, mut redirected) = mpsc::channel(1);
    let (router, stop) = (callback(sign_in.state.clone(), redirects), CancellationToken::new());
    let serving = tokio::spawn(listener.serve(move |_| router.clone(), stop.clone()));
    output::note(format!("Sign in at this address:\n{}", sign_in.url));
    if !args.no_browser && open_browser(sign_in.url.as_str()).is_err() {
        output::note("No browser could be started; open the address yourself.");
    }
    let Ok(Some((query, browser))) = tokio::time::timeout(WAIT, redirected.recv()).await else {
        bail!("the browser did not come back within 5 minutes; run the command again");
    };
    let outcome = sign_in.finish(&remote, &query).await.map_err(failed);
    let said = if outcome.is_ok() { "Tidegate is signed in." } else { "The sign-in failed; the terminal says why." };
    let _ = browser.send(format!("{said} You can close this page.\n"));
    drop(redirected);
    stop.cancel();
    let _ = tokio::time::timeout(Duration::from_secs(1), serving).await;
    outcome?;
    output::note("Signed in. A running gateway takes the login up by itself.");
    Ok(ExitCode::SUCCESS)
}

/// Listens for the browser, and gives the `redirect_uri` that leads there.
fn listen(settings: &UpstreamOAuth, port: Option<u16>) -> anyhow::Result<(Listener, String)> {
    let bind = |address: IpAddr, port| {
        Listener::bind((address, port).into(), &Limits::default(), None)
            .with_context(|| format!("can't listen for the browser on port {port}"))
    };
    let Some(registered) = &settings.redirect_uri else {
        let listener = bind(Ipv4Addr::LOCALHOST.into(), port.or(settings.redirect_port).unwrap_or(0))?;
        let redirect = format!("{}/callback", listener.url());
        return Ok((listener, redirect));
    };
    let mut url = Url::parse(registered)?;
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    if let Some(port) = url.port().filter(|_| port.is_none()) {
        return Ok((bind(address, port)?, registered.clone()));
    }
    // An issuer must allow any port in a loopback redirect (RFC 8252).
    let listener = bind(address, port.unwrap_or(0))?;
    let _ = url.set_port(Url::parse(&listener.url())?.port());
    Ok((listener, url.into()))
}

/// Any web page can send the browser here, so a request without `state` does not end the wait.
fn callback(state: String, redirects: mpsc::Sender<Redirect>) -> axum::Router {
    let handle = async move |Query(query): Query<HashMap<String, String>>| {
        let (browser, answer) = oneshot::channel();
        if query.get("state") == Some(&state)
            && redirects.try_send((query, browser)).is_ok()
            && let Ok(page) = answer.await
        {
            return (StatusCode::OK, page);
        }
        (StatusCode::BAD_REQUEST, "This is not the sign-in that Tidegate is waiting for.\n".to_owned())
    };
    axum::Router::new().fallback(axum::routing::get(handle))
}

/// A URL that the config also names gets that upstream's settings.
fn remote(wanted: &str, context: &Context) -> anyhow::Result<Remote> {
    let mut source = context.source(Overrides::default());
    let mut config = source.load()?;
    let url = Url::parse(wanted).ok();
    let is_wanted = |target: &Target| matches!(target, Target::Remote(remote) if Some(&remote.url) == url.as_ref());
    let mut name = config.upstreams.values().find(|it| is_wanted(&it.target)).map_or(wanted, |it| &it.name).to_owned();
    if url.is_some() && !config.upstreams.contains_key(&name) {
        name = "upstream".into();
        let written = UpstreamFile { url: Some(Template::literal(wanted)), ..UpstreamFile::default() };
        source.overrides.upstream = Some((name.clone(), written));
        config = source.load()?;
    }
    match config.upstreams.get(&name).map(|upstream| &upstream.target) {
        Some(Target::Remote(remote)) => {
            let settings = remote.oauth.iter().flat_map(|oauth| oauth.client_id.iter().chain(&oauth.client_secret));
            if let Some(variable) = settings.filter_map(Template::missing).next() {
                bail!("the environment variable {variable} is not set; export it");
            }
            Ok(Remote::clone(remote))
        }
        Some(Target::Program(_)) => bail!("`{name}` is a program, which takes its credentials from `env`"),
        None => bail!("the config has no upstream `{name}`; give -c FILE, or the server's URL in place of a name"),
    }
}

fn scope(text: &str) -> Result<String, &'static str> {
    is_scope(text).then(|| text.to_owned()).ok_or("give one scope to each --scope")
}
