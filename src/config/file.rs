//! The keys of `tidegate.yaml` and their defaults. These comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::{Audit, CallerOAuth, EndpointFile, Notify, Template, Traces, UpstreamFile};
use crate::policy::{Classify, Defaults, Include, List, Packs, Rule};
use crate::truncate;
use crate::units::{Rate, Size, Span};

/// Tidegate's configuration.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "tidegate.yaml")]
pub struct File {
    /// Where MCP clients connect.
    #[serde(deserialize_with = "address")]
    #[schemars(with = "String")]
    pub listen: SocketAddr,
    /// Where the console, the admin API, metrics and health checks are served.
    #[serde(deserialize_with = "address")]
    #[schemars(with = "String")]
    pub admin: SocketAddr,
    /// The folder for keys, approvals, the audit journal and stored results. TIDEGATE_STATE overrides it.
    pub state: Option<PathBuf>,
    /// The servers behind the gateway, by name.
    pub upstreams: BTreeMap<String, UpstreamFile>,
    /// Sets of upstreams, each served as one server at /mcp/NAME. Plain /mcp serves all upstreams.
    pub endpoints: BTreeMap<String, EndpointFile>,
    pub auth: Auth,
    pub oauth: Option<CallerOAuth>,
    /// Limits per key, by plan name.
    pub plans: BTreeMap<String, Plan>,
    pub limited_as: LimitedAs,
    pub results: truncate::Settings,
    /// How long calls wait for a person.
    pub approvals: Approvals,
    /// Who is told when an approval opens and ends.
    pub notify: Vec<Notify>,
    /// What the journal keeps, and for how long.
    pub audit: Audit,
    /// `observe` stops nothing, and records what would have been stopped.
    pub mode: Mode,
    /// Keep whole requests, results and tool lists of every upstream.
    pub capture: bool,
    /// Withhold every changed or new tool until an operator accepts it.
    pub pin: bool,
    /// Policy files, or built-in packs as `pack:NAME`.
    pub include: List<Include>,
    /// Built-in packs that are on for the tools they fit: `auto`, `none` or `{ except: [git] }`. Unless set, `auto`
    /// under `run` and otherwise `none`.
    pub packs: Option<Packs>,
    /// The action by class, when no rule's action matches.
    pub default: Defaults,
    pub classify: Classify,
    /// What to allow, deny, ask about or limit. Among the rules that match a call, the strictest wins.
    pub rules: Vec<Rule>,
    pub tls: Option<Tls>,
    /// Serve without TLS off loopback, as behind a load balancer that ends TLS.
    pub plain_http: bool,
    /// The address at which clients reach `listen`.
    #[schemars(with = "Option<String>")]
    pub public_url: Option<Url>,
    /// The address at which people reach `admin`; approval links start with it.
    #[schemars(with = "Option<String>")]
    pub admin_url: Option<Url>,
    /// More host names that requests may be addressed to.
    pub hosts: Vec<String>,
    /// Web origins whose pages may call the gateway.
    #[schemars(with = "Vec<String>")]
    pub origins: Vec<Url>,
    /// Networks whose `X-Forwarded-For` is believed.
    #[serde(deserialize_with = "networks")]
    #[schemars(with = "Vec<String>")]
    pub trusted_proxies: Vec<IpNet>,
    pub limits: Limits,
    /// A `postgres://` URL, for replicas. Without it, state is in SQLite.
    pub store: Option<Template>,
    /// A `redis://` URL, so that replicas share rate limits.
    pub redis: Option<Template>,
    /// With `store` and no `redis`, this must say `per_replica`.
    pub rate_limits: Option<Replicas>,
    /// Random secrets of at least 32 characters that encrypt users' own credentials. The first encrypts, and all
    /// decrypt. Default: one that is made in the state folder. Replicas must be given the same.
    pub encryption_keys: Vec<Template>,
    pub log: LogFormat,
    pub traces: Option<Traces>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8484).into(),
            admin: (Ipv4Addr::LOCALHOST, 8485).into(),
            state: None,
            upstreams: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            auth: Auth::Keys,
            oauth: None,
            plans: BTreeMap::new(),
            limited_as: LimitedAs::Result,
            results: truncate::Settings::default(),
            approvals: Approvals::default(),
            notify: Vec::new(),
            audit: Audit::default(),
            mode: Mode::Enforce,
            capture: false,
            pin: false,
            include: List::default(),
            packs: None,
            default: Defaults::default(),
            classify: Classify::default(),
            rules: Vec::new(),
            tls: None,
            plain_http: false,
            public_url: None,
            admin_url: None,
            hosts: Vec::new(),
            origins: Vec::new(),
            trusted_proxies: Vec::new(),
            limits: Limits::default(),
            store: None,
            redis: None,
            rate_limits: None,
            encryption_keys: Vec::new(),
            log: LogFormat::Text,
            traces: None,
        }
    }
}

/// How callers prove who they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Auth {
    Keys,
    /// Anyone who can connect is the caller `anonymous`. Only on loopback.
    None,
}

/// How a caller is told of a rate or concurrency limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitedAs {
    /// HTTP 200 with a tool error, which every client shows to the model.
    Result,
    /// HTTP 429 with Retry-After.
    Http,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Enforce,
    /// Forward what rules, schemas and approvals would have stopped, and record that they would have.
    Observe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Replicas {
    PerReplica,
}

/// The form of the process log, on standard error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// Requests per length of time.
    pub rate: Rate,
    /// Requests that may come at once after a quiet spell. Default: 200, or the rate's count if that is less.
    burst: Option<NonZeroU32>,
    /// Requests in flight.
    pub concurrent: NonZeroU32,
    /// Standing streams.
    pub streams: NonZeroU32,
    /// Calls waiting for a person.
    pub held: NonZeroU32,
}

const fn count(n: u32) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(n - 1)
}

impl Plan {
    pub const DEFAULT: Self = Self {
        rate: Rate { count: count(1200), per: Duration::from_secs(60) },
        burst: None,
        concurrent: count(64),
        streams: count(256),
        held: count(128),
    };

    pub(super) const UNLIMITED: Self =
        Self { rate: Rate { count: count(1_000_000), per: Duration::from_secs(1) }, ..Self::DEFAULT };

    pub fn burst(&self) -> NonZeroU32 {
        self.burst.unwrap_or(self.rate.count.min(count(200)))
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a call waits for a decision before it is told to retry.
    pub hold: Span,
    /// How long an approval stays open, or approved and unused.
    pub expire: Span,
    /// Open approvals per key.
    pub pending: NonZeroU32,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { hold: Span::secs(40), expire: Span::secs(15 * 60), pending: count(50) }
    }
}

/// The certificate of both listeners. The files are read again when they change.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM certificate chain.
    pub cert: PathBuf,
    /// Its PEM private key.
    pub key: PathBuf,
}

/// Limits of the listeners.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Open connections on each listener.
    pub connections: NonZeroU32,
    /// The bytes of requests over 64 KiB that may be in flight at once. One key may take half.
    pub request_bytes: Size,
    /// The time to send a request's headers, from its first byte.
    pub header_timeout: Span,
    /// The time to send a request's body.
    pub body_timeout: Span,
    /// How long a connection may sit with no request, or leave a reply unread.
    pub idle_timeout: Span,
    /// How long a shutdown waits for running calls.
    pub drain: Span,
    /// How long a shutdown fails readiness while still accepting, so that a load balancer can notice.
    pub drain_delay: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: count(16_384),
            request_bytes: Size(144 << 20),
            header_timeout: Span::secs(10),
            body_timeout: Span::secs(30),
            idle_timeout: Span::secs(120),
            drain: Span::secs(25),
            drain_delay: Span::secs(0),
        }
    }
}

/// Reads `127.0.0.1:8484`, `localhost:8484` or a bare port, which means loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text);
    (text.parse().ok())
        .or_else(|| Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()))
        .ok_or_else(|| format!("`{text}` is not an address; write an IP address and a port, such as 127.0.0.1:8484"))
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    parse_address(Template::deserialize(deserializer)?.as_str()).map_err(D::Error::custom)
}

fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let parse = |text: String| {
        (text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from)))
            .map_err(|_| D::Error::custom(format!("`{text}` is not a network; write one such as 10.0.0.0/8")))
    };
    Vec::<String>::deserialize(deserializer)?.into_iter().map(parse).collect()
}
