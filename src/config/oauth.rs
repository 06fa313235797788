//! The settings under `oauth`: the issuer of callers' tokens, and signing people in there.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::Template;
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
