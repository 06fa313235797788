//! One upstream: as written, and as checked.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::overrides::ToolOverrides;
use super::path::absolute;
use super::per_caller::{Identity, PerCaller, UserCredential};
use super::{SavedLogin, Template, UpstreamOAuth};
use crate::units::Span;

/// A server behind the gateway. It has either a `url` or a `command`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamFile {
    /// The server's MCP endpoint.
    pub url: Option<Template>,
    /// Headers sent with every request, such as the upstream's credential. A value may name the caller, as
    /// `${caller.owner}` does, or each user's own token, as `${caller.personal_token}`.
    #[serde(deserialize_with = "super::template::per_caller")]
    pub headers: BTreeMap<String, Template>,
    /// The caller's headers to pass on, beside MCP's own and trace context.
    pub forward_headers: Vec<String>,
    /// `auto` is Streamable HTTP, or HTTP+SSE if the server turns out to be that old.
    pub transport: Transport,
    /// Certificates to trust, and one to present.
    pub tls: UpstreamTls,
    /// The proxy to reach it through, such as http://proxy.internal:3128, or `direct` for none. Default: what
    /// HTTPS_PROXY, HTTP_PROXY and NO_PROXY say.
    pub proxy: Option<Template>,
    pub oauth: Option<UpstreamOAuth>,
    pub identity: Identity,
    /// Shown to users where they paste their `${caller.personal_token}`, such as how to make one.
    pub personal_token_help: Option<String>,
    /// A program that speaks MCP on stdio, and its arguments.
    pub command: Vec<Template>,
    /// Variables for the program, on top of a minimal environment. A value may hold `${caller.personal_token}`.
    #[serde(deserialize_with = "super::template::per_caller")]
    pub env: BTreeMap<String, Template>,
    /// The program's working folder. Default: the folder of this file.
    pub cwd: Option<PathBuf>,
    /// Let all keys share one child for requests without a session.
    pub shared: bool,
    /// How long an unused child or session lives. Default: 15m.
    pub idle: Option<Span>,
    /// The most children or sessions at once. Default: 32.
    pub sessions: Option<NonZeroU32>,
    /// How long the upstream may stay silent during a request. Default: 10m.
    pub timeout: Option<Span>,
    /// Keep whole requests, results and tool lists.
    pub capture: bool,
    /// Withhold changed or new tools until an operator accepts them.
    pub pin: bool,
    /// Other names and descriptions for its tools, by their own names.
    pub tools: ToolOverrides,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// Streamable HTTP, or HTTP+SSE if the server turns out to be that old
    #[default]
    Auto,
    /// Streamable HTTP
    #[serde(alias = "streamable-http", alias = "streamable_http")]
    Http,
    /// HTTP+SSE, of revision 2024-11-05
    Sse,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamTls {
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM client certificate chain.
    pub cert: Option<PathBuf>,
    /// Its PEM private key.
    pub key: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Proxy {
    /// The one that the environment names, except for loopback.
    #[default]
    Environment,
    Direct,
    /// A URL, perhaps with a user and password.
    At(String),
}

pub struct Upstream {
    pub name: String,
    /// The name under which approvals, pins and tasks are stored. Under `run`, where two projects may use one
    /// name, it ends in the start of `place`.
    pub identity: String,
    /// A digest of the name with the URL, or with the command and its folder. An approval does not follow a name to
    /// another server.
    pub place: [u8; 32],
    pub target: Target,
    /// `None` if all callers look alike to it.
    pub per_caller: Option<PerCaller>,
    pub idle: Duration,
    pub sessions: usize,
    pub timeout: Duration,
    pub capture: bool,
    pub pin: bool,
}

impl Upstream {
    /// The name of the upstream whose [`identity`](Self::identity) this is.
    pub fn name_in(identity: &str) -> &str {
        identity.split_once('#').map_or(identity, |(name, _)| name)
    }

    /// Whether connections and children made for `other` serve this one too.
    pub fn links_as(&self, other: &Self) -> bool {
        (&self.target, self.idle, self.sessions) == (&other.target, other.idle, other.sessions)
            && self.per_caller == other.per_caller
    }

    /// Whether the upstream can tell callers apart, so that nothing it gives one may be served to another.
    pub fn is_personal(&self) -> bool {
        self.per_caller.is_some()
            || matches!(&self.target, Target::Remote(remote) if !remote.forward_headers.is_empty())
    }

    pub fn user_credential(&self) -> Option<UserCredential> {
        self.per_caller.as_ref()?.credential
    }

    /// Whether each user must connect it first.
    pub fn needs_connection(&self) -> bool {
        self.per_caller.as_ref().is_some_and(PerCaller::needs_connection)
    }
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Remote(Box<Remote>),
    Program(Program),
}

#[derive(Clone, PartialEq)]
pub struct Remote {
    pub url: Url,
    pub headers: HeaderMap,
    pub forward_headers: Vec<HeaderName>,
    pub transport: Transport,
    pub tls: UpstreamTls,
    pub proxy: Proxy,
    pub oauth: Option<UpstreamOAuth>,
    pub login: SavedLogin,
}

#[derive(Clone, PartialEq)]
pub struct Program {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub shared: bool,
    pub proxy: Proxy,
    /// Whether the child gets this process's whole environment, as it would if the client had started it.
    pub inherit_env: bool,
}

/// The caller's credentials and the connection's own headers, which no setting passes on.
const NEVER_FORWARDED: &[&str] = &[
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
    "host",
    "connection",
    "upgrade",
    "te",
    "content-length",
    "content-type",
    "content-encoding",
    "accept-encoding",
    "transfer-encoding",
];

impl UpstreamFile {
    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        let oauth = self.oauth.iter().flat_map(UpstreamOAuth::templates);
        let remote = self.url.iter().chain(self.headers.values()).chain(&self.proxy).chain(oauth);
        remote.chain(&self.command).chain(self.env.values())
    }

    pub(super) fn check(
        &self,
        name: &str,
        folder: &Path,
        laptop: bool,
        login: impl Fn(&Url) -> SavedLogin,
    ) -> Result<Upstream, String> {
        if name.is_empty() || name.len() > 64 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            return Err("its name is part of a URL; use at most 64 letters, digits, dots, `-` and `_`".into());
        }
        let (target, place) = match (&self.url, self.command.is_empty()) {
            (Some(url), true) => {
                let remote = self.remote(url, folder, login)?;
                let place = remote.url.to_string();
                (Target::Remote(Box::new(remote)), place)
            }
            (None, false) => {
                let program = self.program(folder, laptop)?;
                let place = format!("{}\0{}", program.command.join("\0"), program.cwd.display());
                (Target::Program(program), place)
            }
            _ => return Err("give it either a `url` or a `command`".into()),
        };
        let place: [u8; 32] = Sha256::digest(format!("{name}\0{place}")).into();
        Ok(Upstream {
            name: name.to_owned(),
            identity: if laptop { format!("{name}#{}", hex::encode(&place[..6])) } else { name.to_owned() },
            place,
            per_caller: self.per_caller(&target)?,
            target,
            idle: self.idle.unwrap_or(Span::secs(15 * 60)).0,
            sessions: self.sessions.map_or(32, |sessions| sessions.get() as usize),
            timeout: self.timeout.unwrap_or(Span::secs(10 * 60)).0,
            capture: self.capture,
            pin: self.pin,
        })
    }

    fn per_caller(&self, target: &Target) -> Result<Option<PerCaller>, String> {
        if self.headers.keys().any(|name| name.eq_ignore_ascii_case(super::per_caller::IDENTITY_HEADER.as_str())) {
            return Err("Tidegate-Identity is not set in `headers`; `identity: signed` sends it".into());
        }
        let varying = |values: &BTreeMap<String, Template>| {
            values.clone().into_iter().filter(|(_, value)| value.is_per_caller()).collect::<Vec<_>>()
        };
        let headers = varying(&self.headers).into_iter().map(|(name, value)| Ok((header_name(&name)?, value)));
        let settings = PerCaller {
            identity: self.identity,
            headers: headers.collect::<Result<_, String>>()?,
            env: varying(&self.env),
            credential: None,
            token_help: self.personal_token_help.clone(),
        };
        let settings = match target {
            Target::Remote(remote) => settings.for_url(&remote.url, &remote.forward_headers, self.oauth.as_ref()),
            Target::Program(program) => settings.for_command(program.shared),
        };
        Ok(Some(settings?).filter(|settings| *settings != PerCaller::default()))
    }

    fn remote(&self, url: &Template, folder: &Path, login: impl Fn(&Url) -> SavedLogin) -> Result<Remote, String> {
        if !self.env.is_empty() || self.cwd.is_some() || self.shared {
            return Err("`env`, `cwd` and `shared` go with a `command`, not a `url`".into());
        }
        if self.tls.cert.is_some() != self.tls.key.is_some() {
            return Err("a client certificate needs both `tls.cert` and `tls.key`".into());
        }
        let mut url = (Url::parse(url.as_str().trim()).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("`url` must be a whole address, such as https://example.com/mcp")?;
        let mut headers = HeaderMap::new();
        let mut add = |name: HeaderName, value: &str| {
            let mut value = HeaderValue::from_bytes(value.trim().as_bytes())
                .map_err(|_| format!("the value of the header {name} has a line break or control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            Ok::<_, String>(())
        };
        if !url.username().is_empty() || url.password().is_some() {
            use base64::prelude::{BASE64_STANDARD, Engine};
            let pair = format!("{}:{}", decoded(url.username()), decoded(url.password().unwrap_or_default()));
            add(header::AUTHORIZATION, &format!("Basic {}", BASE64_STANDARD.encode(pair)))?;
            let _ = (url.set_username(""), url.set_password(None));
        }
        for (name, value) in self.headers.iter().filter(|(_, value)| !value.is_per_caller()) {
            add(header_name(name)?, value.as_str())?;
        }
        let forward_headers: Vec<_> =
            self.forward_headers.iter().map(|name| header_name(name)).collect::<Result<_, _>>()?;
        if let Some(name) = forward_headers.iter().find(|name| NEVER_FORWARDED.contains(&name.as_str())) {
            return Err(format!("the caller's {name} header never goes upstream; take it out of `forward_headers`"));
        }
        let beside = |path: &Option<PathBuf>| path.as_ref().map(|path| absolute(folder, path));
        let tls = UpstreamTls { ca: beside(&self.tls.ca), cert: beside(&self.tls.cert), key: beside(&self.tls.key) };
        let has_authorization = headers.contains_key(header::AUTHORIZATION)
            || self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let oauth = self.oauth.as_ref().map(|oauth| oauth.check(&url, has_authorization, folder)).transpose()?;
        let (transport, proxy) = (self.transport, self.proxy()?);
        Ok(Remote { login: login(&url), oauth, url, headers, forward_headers, transport, tls, proxy })
    }

    fn proxy(&self) -> Result<Proxy, String> {
        let address = match self.proxy.as_ref().map_or("", |proxy| proxy.as_str().trim()) {
            "" => return Ok(Proxy::Environment),
            "direct" => return Ok(Proxy::Direct),
            address => Url::parse(address).ok(),
        };
        // With a bare `/`, `?` or `#` in the password, the user name would be taken for the host.
        let ends_at_port = |url: &Url| matches!(&url[url::Position::AfterPort..], "" | "/");
        (address.filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h")))
            .filter(ends_at_port)
            .map(|url| Proxy::At(url.into()))
            .ok_or_else(|| {
                "`proxy` must be `direct`, or an http, https or socks5 URL such as http://proxy:3128, with any `/`, \
                 `?` or `#` in its password percent-encoded"
                    .into()
            })
    }

    fn program(&self, folder: &Path, inherit_env: bool) -> Result<Program, String> {
        let for_urls =
            !self.headers.is_empty() || !self.forward_headers.is_empty() || self.tls != UpstreamTls::default();
        if for_urls || self.oauth.is_some() || self.transport != Transport::Auto {
            return Err(
                "`headers`, `forward_headers`, `transport`, `tls` and `oauth` go with a `url`, not a `command`".into(),
            );
        }
        Ok(Program {
            command: self.command.iter().map(|word| word.as_str().to_owned()).collect(),
            env: self
                .env
                .iter()
                .filter(|(_, value)| !value.is_per_caller())
                .map(|(name, value)| (name.clone(), value.as_str().to_owned()))
                .collect(),
            cwd: self.cwd.as_ref().map_or_else(|| folder.to_owned(), |cwd| absolute(folder, cwd)),
            shared: self.shared,
            proxy: self.proxy()?,
            inherit_env,
        })
    }
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("`{name}` is not a header name"))
}

pub(super) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
