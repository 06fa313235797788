//! Finding an issuer's endpoints (RFC 8414, OpenID Connect Discovery).

use http::{HeaderMap, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use url::Url;

use crate::config::oauth::{is_confidential, is_loopback};
use crate::mcp::headers;
use crate::outbound::{Route, fetch};
use crate::text;

const OPENID: &str = "{}/.well-known/openid-configuration";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub issuer: String,
    pub jwks_uri: Option<Url>,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub userinfo_endpoint: Option<Url>,
    #[serde(deserialize_with = "or_default")]
    pub scopes_supported: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub code_challenge_methods_supported: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub authorization_response_iss_parameter_supported: bool,
}

impl Metadata {
    /// `None` if the issuer publishes nothing.
    pub async fn find(issuer: &str, route: &Route) -> Result<Option<Self>, String> {
        let places = ["/.well-known/oauth-authorization-server{}", "/.well-known/openid-configuration{}", OPENID];
        Self::find_at(&places, issuer, route).await
    }

    /// What the issuer publishes as an OpenID provider, which may be more than it does as an authorization server.
    pub(super) async fn openid(issuer: &str, route: &Route) -> Result<Self, String> {
        let found = Self::find_at(&[OPENID], issuer, route).await?;
        found.ok_or_else(|| format!("the issuer `{issuer}` publishes no OpenID configuration"))
    }

    /// In each of `places`, `{}` stands for the issuer's path.
    async fn find_at(places: &[&str], issuer: &str, route: &Route) -> Result<Option<Self>, String> {
        let url = Url::parse(issuer).map_err(|error| format!("the issuer is not a URL: {error}"))?;
        let path = url.path().trim_end_matches('/');
        let mut paths: Vec<_> = places.iter().map(|place| place.replace("{}", path)).collect();
        paths.dedup();
        for path in paths {
            let Some(found) = document::<Self>(&at(&url, &path), route).await? else { continue };
            if !is_same_issuer(&found.issuer, issuer) {
                let other = text::clip(&found.issuer, 200);
                return Err(format!(
                    "the metadata of the issuer `{issuer}` names another, `{other}`; if that one is right, set `oauth.issuer` to it"
                ));
            }
            let Self { jwks_uri, authorization_endpoint, token_endpoint, registration_endpoint, .. } = &found;
            let endpoints = [jwks_uri, authorization_endpoint, token_endpoint, registration_endpoint];
            for endpoint in endpoints.into_iter().chain([&found.revocation_endpoint, &found.userinfo_endpoint]) {
                endpoint.as_ref().map(|endpoint| follow(&url, endpoint.as_str())).transpose()?;
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    pub async fn require(issuer: &str, route: &Route) -> Result<Self, String> {
        Self::find(issuer, route).await?.ok_or_else(|| {
            format!("the issuer `{issuer}` publishes no OAuth metadata; name the right one as `oauth.issuer`")
        })
    }

    /// The endpoints that revision 2025-03-26 gives a server with no metadata.
    pub fn assumed(server: &Url) -> Self {
        Self {
            issuer: server.origin().ascii_serialization(),
            authorization_endpoint: Some(at(server, "/authorize")),
            token_endpoint: Some(at(server, "/token")),
            registration_endpoint: Some(at(server, "/register")),
            code_challenge_methods_supported: vec!["S256".into()],
            ..Self::default()
        }
    }
}

/// The JSON at `url`, or `None` if something else is there. Many servers answer any path with a web page.
pub async fn document<T: DeserializeOwned>(url: &Url, route: &Route) -> Result<Option<T>, String> {
    let reply = fetch(url, route, HeaderMap::from_iter([(header::ACCEPT, headers::JSON)]), None).await?;
    if reply.status().is_server_error() {
        return Err(format!("{url} answered HTTP {}", reply.status()));
    }
    if !reply.status().is_success() || !reply.body().trim_ascii_start().starts_with(b"{") {
        return Ok(None);
    }
    serde_json::from_slice(reply.body()).map(Some).map_err(|error| format!("{url} can't be understood: {error}"))
}

/// Reads `null` as if the member were left out.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(member: D) -> Result<T, D::Error> {
    Option::deserialize(member).map(Option::unwrap_or_default)
}

/// An address that `from` gave us. A server out on the network may not point at this machine.
pub fn follow(from: &Url, to: &str) -> Result<Url, String> {
    (Url::parse(to).ok()).filter(|to| is_confidential(to) && (is_loopback(from) || !is_loopback(to))).ok_or_else(|| {
        let from = from.origin().ascii_serialization();
        format!("{from} points to `{}`, which is not an https address on the network", text::clip(to, 200))
    })
}

/// The URL of `path` on the same origin.
pub fn at(origin: &Url, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Whether an issuer that calls itself `published` is the one at `url`. Issuers and the servers that name them often
/// disagree on a final slash, and Entra's endpoints for many tenants publish `{tenantid}` in place of the tenant.
pub fn is_same_issuer(published: &str, url: &str) -> bool {
    let [published, url] = [published, url].map(|name| name.trim_end_matches('/').split('/').collect::<Vec<_>>());
    // The scheme, an empty part and the host come first.
    let matches =
        |(index, (ours, theirs)): (usize, (&&str, &&str))| ours == theirs || (index > 2 && *ours == "{tenantid}");
    published.len() == url.len() && published.iter().zip(&url).enumerate().all(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_may_differ_by_a_final_slash_or_a_tenant_and_by_nothing_else() {
        assert!(is_same_issuer("https://a.example", "https://a.example/"));
        assert!(is_same_issuer("https://a.example/{tenantid}/v2.0", "https://a.example/common/v2.0"));
        for published in
            ["https://a.example", "https://{tenantid}/t", "https://b.example/{tenantid}", "https://a.example/u"]
        {
            assert!(!is_same_issuer(published, "https://a.example/t"), "{published}");
        }
    }

    #[test]
    fn a_list_in_the_metadata_may_be_null() {
        let metadata: Metadata = serde_json::from_str(r#"{"scopes_supported":null}"#).unwrap();
        assert!(metadata.scopes_supported.is_empty());
    }

    #[test]
    fn a_remote_server_points_only_to_remote_https() {
        let [remote, local] = ["https://a.example", "http://127.0.0.1:1"].map(|url| Url::parse(url).unwrap());
        assert!(follow(&remote, "https://b.example").is_ok() && follow(&local, "http://localhost:2").is_ok());
        for to in ["http://b.example", "http://127.0.0.1:2", "https://localhost", "file:///x", "javascript:1"] {
            assert!(follow(&remote, to).is_err(), "{to}");
        }
        assert!(follow(&local, "http://b.example").is_err());
    }
}
