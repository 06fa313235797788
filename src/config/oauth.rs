//! OAuth settings: the issuer of callers' tokens, and how Tidegate gets its own for an upstream.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::Template;
use super::path::absolute;
use crate::policy::List;
use crate::principal::{Role, Selector};
use crate::units::Span;

/// Accept access tokens from this issuer, beside keys. It needs `public_url`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallerOAuth {
    /// As in the tokens' `iss`.
    pub issuer: String,
    /// Where the signing keys are. Default: where the issuer's metadata says.
    #[schemars(with = "Option<String>")]
    pub jwks_url: Option<Url>,
    /// A name for the whole gateway in `aud`, for an issuer that can't put its URL there.
    pub audience: Option<String>,
    /// The claim that holds the audience, such as Cognito's `client_id`. Default: `aud`.
    pub audience_claim: Option<String>,
    /// Scopes that every token must have.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The scopes that clients are told to ask for, if they have other names there than in a token. Default: `scopes`.
    pub advertised_scopes: Option<Vec<String>>,
    /// The claims that hold the token's scopes, such as [scp, roles]. Default: `scope`, or else `scp`.
    pub scope_claims: Option<Vec<String>>,
    /// The claim that lists the caller's groups; dots lead into objects. Default: `groups`.
    pub groups_claim: Option<String>,
    /// The claim that names the person, as `--owner` does for a key. Default: `sub`.
    pub owner_claim: Option<String>,
    /// The plan of each subject. Default: `default`.
    pub plan: Option<String>,
    /// PEM certificates to trust for the issuer in place of the system's.
    pub ca: Option<PathBuf>,
    pub sign_in: Option<SignInSettings>,
    /// Be the authorization server for MCP clients, so that they need no registration at the issuer. It needs `sign_in`.
    #[serde(default)]
    pub authorization_server: bool,
    /// Private networks from which clients' metadata documents may be fetched too. Default: only public addresses.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub client_networks: Vec<IpNet>,
}

/// Sign people in at the issuer, by OpenID Connect: to the console, to their account page and for MCP clients.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInSettings {
    /// The web application that you registered for Tidegate at the issuer.
    pub client_id: Template,
    /// That application's secret. Changing it signs everyone out.
    pub client_secret: Template,
    /// Scopes to ask for, beside `openid`. Default: those of email, profile, groups and offline_access that the issuer
    /// lists.
    pub scopes: Option<Vec<String>>,
    /// More parameters for the sign-in address, such as `prompt: consent`.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// How long the issuer's word on a person is believed. A removed person loses access within this time.
    #[serde(default = "SignInSettings::default_recheck")]
    pub recheck: Span,
    /// Claims that everyone must have to sign in, such as `hd: example.com`. Default: whoever the issuer signs in.
    #[serde(default)]
    pub require: WantedClaims,
    /// Who may open the console. The first entry that fits a person gives their role.
    #[serde(default)]
    pub roles: Vec<RoleGrant>,
}

/// Each of these claims must be, or hold, one of the values that are given for it. Dots lead into objects.
pub type WantedClaims = BTreeMap<String, List<String>>;

/// A role in the console, for the people who have some claims.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleGrant {
    pub role: Role,
    /// Who gets the role, such as `groups: platform` or `email: [ann@example.com]`.
    pub claims: WantedClaims,
    /// The calls that they see and decide. Default: all.
    #[serde(default)]
    pub only: Selector,
}

/// How Tidegate gets tokens for an upstream. `tidegate login` usually needs none of this.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamOAuth {
    pub grant: Grant,
    /// The only issuer to deal with. It is required with `client_secret`.
    pub issuer: Option<String>,
    /// A client that was registered beforehand, or the URL of a client metadata document.
    pub client_id: Option<Template>,
    pub client_secret: Option<Template>,
    /// Scopes to ask for, beside those that the upstream demands.
    pub scopes: Vec<String>,
    /// The port in `http://127.0.0.1:PORT/callback`, if the client was registered with one. Default: any free port.
    pub redirect_port: Option<u16>,
    /// The whole loopback address that the client was registered with, such as http://localhost:8080/oauth.
    pub redirect_uri: Option<String>,
    /// The `resource` parameter: `false` to leave it out, or another name for the upstream. Default: its URL.
    pub resource: Option<ResourceParameter>,
    /// States that the issuer supports PKCE, though its metadata does not say so.
    pub pkce: Option<Pkce>,
    /// More parameters for the sign-in address, or for the request of `client_credentials`.
    pub parameters: BTreeMap<String, String>,
    /// PEM certificates to trust for the issuer in place of the system's.
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// A person signs in with `tidegate login`.
    #[default]
    Login,
    /// Tidegate signs in as itself.
    ClientCredentials,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`false`, or the upstream's name as a resource")]
pub enum ResourceParameter {
    Send(bool),
    Named(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Pkce {
    S256,
}

/// The parameters that Tidegate sets itself.
const OWN_PARAMETERS: &[&str] = &[
    "client_id",
    "client_secret",
    "code_challenge",
    "code_challenge_method",
    "grant_type",
    "redirect_uri",
    "resource",
    "response_type",
    "scope",
    "state",
];

/// Where an upstream's login is kept, and the command that puts it there.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SavedLogin {
    pub file: PathBuf,
    pub command: String,
}

impl CallerOAuth {
    pub(super) fn check(&self, public_url: Option<&Url>, has_plan: impl Fn(&str) -> bool) -> Result<(), String> {
        if !public_url.is_some_and(is_confidential) {
            return Err("`oauth` needs `public_url`, the https address that tokens name as their audience".into());
        }
        check_issuer(&self.issuer)?;
        if self.jwks_url.as_ref().is_some_and(|url| !is_confidential(url)) {
            return Err("`oauth.jwks_url` must be https, unless it is on loopback".into());
        }
        if self.audience.as_ref().is_some_and(String::is_empty) {
            return Err("`oauth.audience` is empty; name the gateway, or leave it out".into());
        }
        if let Some(plan) = self.plan.as_ref().filter(|plan| *plan != "default" && !has_plan(plan)) {
            return Err(format!("`oauth.plan` names `{plan}`, which is not under `plans`"));
        }
        if self.audience_claim.is_some() && self.audience.is_none() {
            return Err("`oauth.audience_claim` needs `oauth.audience`, the value that the claim must have".into());
        }
        match &self.sign_in {
            Some(sign_in) => sign_in.check()?,
            None if self.authorization_server => {
                return Err(
                    "`oauth.authorization_server` needs `oauth.sign_in`, by which it learns who people are".into()
                );
            }
            None => {}
        }
        check_scopes(self.advertised())?;
        check_scopes(&self.scopes)
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.sign_in.iter().flat_map(|sign_in| [&sign_in.client_id, &sign_in.client_secret])
    }

    /// The scopes to ask the issuer for, so that a token has the ones that it must.
    pub fn advertised(&self) -> &[String] {
        self.advertised_scopes.as_ref().unwrap_or(&self.scopes)
    }
}

impl SignInSettings {
    fn default_recheck() -> Span {
        Span::secs(10 * 60)
    }

    fn check(&self) -> Result<(), String> {
        for (name, value) in [("client_id", &self.client_id), ("client_secret", &self.client_secret)] {
            if value.as_str().is_empty() && value.missing().is_none() {
                return Err(format!("`oauth.sign_in.{name}` is empty; the issuer shows it for Tidegate's application"));
            }
        }
        if !(4..=24 * 60 * 60).contains(&self.recheck.0.as_secs()) {
            return Err("`oauth.sign_in.recheck` must be from 4s to 24h".into());
        }
        let own = "client_id client_secret code_challenge code_challenge_method nonce redirect_uri response_mode \
                   response_type scope state";
        if let Some(name) = own.split(' ').find(|name| self.parameters.contains_key(*name)) {
            return Err(format!("Tidegate sets `{name}` itself; take it out of `oauth.sign_in.parameters`"));
        }
        for grant in &self.roles {
            if grant.claims.is_empty() {
                return Err("an entry of `oauth.sign_in.roles` has no `claims`, so everyone would get its role".into());
            }
            if grant.role == Role::Admin && !grant.only.is_all() {
                return Err("an admin sees every call; take `only` out of that entry of `oauth.sign_in.roles`".into());
            }
        }
        check_scopes(self.scopes.as_deref().unwrap_or_default())
    }
}

impl UpstreamOAuth {
    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.client_id.iter().chain(&self.client_secret)
    }

    /// These settings for the upstream at `url`, with paths made absolute.
    pub(super) fn check(&self, url: &Url, has_authorization: bool, folder: &Path) -> Result<Self, String> {
        if has_authorization {
            return Err("it has both `oauth` and an Authorization header; keep one".into());
        }
        if !is_confidential(url) {
            return Err("with `oauth`, its `url` must be https, unless it is on loopback".into());
        }
        if self.grant == Grant::ClientCredentials && self.client_secret.is_none() {
            return Err("`grant: client_credentials` needs `issuer`, `client_id` and `client_secret`".into());
        }
        // Otherwise the upstream would choose who is sent the secret.
        if self.client_secret.is_some() && (self.issuer.is_none() || self.client_id.is_none()) {
            return Err("`oauth.client_secret` needs `client_id`, and the `issuer` that gave it out".into());
        }
        if let Some(name) = self.parameters.keys().find(|name| OWN_PARAMETERS.contains(&name.as_str())) {
            return Err(format!("Tidegate sets `{name}` itself; take it out of `oauth.parameters`"));
        }
        if let Some(redirect) = &self.redirect_uri {
            let is_local = |url: Url| url.scheme() == "http" && is_loopback(&url) && url.fragment().is_none();
            if !Url::parse(redirect).is_ok_and(is_local) || self.redirect_port.is_some() {
                return Err("`oauth.redirect_uri` takes the place of `redirect_port`, and must be an http address \
                            on loopback, such as http://localhost:8080/callback"
                    .into());
            }
        }
        self.issuer.as_deref().map_or(Ok(()), check_issuer)?;
        check_scopes(&self.scopes)?;
        Ok(Self { ca: self.ca.as_ref().map(|path| absolute(folder, path)), ..self.clone() })
    }
}

impl SavedLogin {
    /// A login goes with the URL, so it serves every config that names it. `arguments` follow `tidegate login`.
    pub(super) fn new(url: &Url, state: &Path, state_is_given: bool, arguments: &[&str]) -> Self {
        let mut command = String::new();
        if state_is_given {
            command = format!("TIDEGATE_STATE={} ", shell_word(&state.to_string_lossy()));
        }
        command.push_str("tidegate login");
        command.extend(arguments.iter().map(|word| format!(" {}", shell_word(word))));
        Self { file: state.join("logins").join(hex::encode(&Sha256::digest(url.as_str())[..16]) + ".json"), command }
    }
}

/// Whether the network can't read what is sent there.
pub fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether this is one scope by RFC 6749, which also makes it safe inside a quoted header parameter.
pub fn is_scope(text: &str) -> bool {
    (1..=256).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

pub(super) fn check_issuer(issuer: &str) -> Result<(), String> {
    match Url::parse(issuer) {
        Ok(url) if is_confidential(&url) && url.query().is_none() && url.fragment().is_none() => Ok(()),
        _ => Err("`oauth.issuer` must be an https URL with no query, such as https://login.example.com".into()),
    }
}

pub(super) fn check_scopes(scopes: &[String]) -> Result<(), String> {
    match scopes.iter().find(|scope| !is_scope(scope)) {
        Some(scope) => {
            Err(format!("`{scope}` in `oauth.scopes` is not one scope; write a list, such as [read, write]"))
        }
        None => Ok(()),
    }
}

fn shell_word(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
