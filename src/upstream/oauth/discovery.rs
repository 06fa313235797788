//! Finding a server's issuer (RFC 9728) and an issuer's endpoints (RFC 8414, OpenID Connect Discovery).

use std::path::Path;

use http::{HeaderMap, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::UpstreamTls;
use crate::config::oauth::{is_confidential, is_loopback};
use crate::mcp::headers;
use crate::text;
use crate::upstream::fetch;

#[derive(Deserialize)]
pub(super) struct Resource {
    pub resource: String,
    #[serde(default)]
    pub authorization_servers: Vec<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub issuer: String,
    pub jwks_uri: Option<Url>,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub registration_endpoint: Option<Url>,
    pub scopes_supported: Vec<String>,
    pub code_challenge_methods_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Vec<String>,
    pub authorization_response_iss_parameter_supported: bool,
}

impl Resource {
    /// `None` if the server publishes nothing, as before revision 2025-06-18.
    pub async fn find(
        server: &Url,
        named: Option<&str>,
        tls_for: impl Fn(&Url) -> UpstreamTls,
    ) -> Result<Option<Self>, String> {
        let well_known = |path: &str| at(server, &format!("/.well-known/oauth-protected-resource{path}"));
        let places = match named {
            Some(named) => vec![follow(server, named)?],
            None => vec![well_known(server.path().trim_end_matches('/')), well_known("")],
        };
        for place in &places {
            let Some(found) = document::<Self>(place, &tls_for(place)).await? else { continue };
            // Otherwise a server could have us fetch, and then hand it, a token that is good for another.
            if !covers(&found.resource, server) {
                return Err(format!("its OAuth metadata is for another server, {}", text::clip(&found.resource, 200)));
            }
            return Ok(Some(found));
        }
        match named {
            Some(named) => Err(format!("it has no OAuth metadata at {}, where it says it has", text::clip(named, 200))),
            None => Ok(None),
        }
    }
}

impl Metadata {
    /// `None` if the issuer publishes nothing.
    pub async fn find(issuer: &str, tls: &UpstreamTls) -> Result<Option<Self>, String> {
        let url = Url::parse(issuer).map_err(|error| format!("the issuer is not a URL: {error}"))?;
        let path = url.path().trim_end_matches('/');
        let mut paths = vec![
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        paths.dedup();
        for path in paths {
            let Some(found) = document::<Self>(&at(&url, &path), tls).await? else { continue };
            if found.issuer != issuer {
                let other = text::clip(&found.issuer, 200);
                return Err(format!("the metadata of the issuer `{issuer}` names another, `{other}`"));
            }
            let Self { jwks_uri, authorization_endpoint, token_endpoint, registration_endpoint, .. } = &found;
            for endpoint in [jwks_uri, authorization_endpoint, token_endpoint, registration_endpoint] {
                endpoint.as_ref().map(|endpoint| follow(&url, endpoint.as_str())).transpose()?;
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    pub async fn require(issuer: &str, tls: &UpstreamTls) -> Result<Self, String> {
        Self::find(issuer, tls).await?.ok_or_else(|| format!("the issuer `{issuer}` publishes no OAuth metadata"))
    }

    /// The endpoints that revision 2025-03-26 gives a server with no metadata.
    pub(super) fn assumed(server: &Url) -> Self {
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
pub async fn document<T: DeserializeOwned>(url: &Url, tls: &UpstreamTls) -> Result<Option<T>, String> {
    let reply = fetch(url, tls, HeaderMap::from_iter([(header::ACCEPT, headers::JSON)]), None).await?;
    if reply.status().is_server_error() {
        return Err(format!("{url} answered HTTP {}", reply.status()));
    }
    if !reply.status().is_success() || !reply.body().trim_ascii_start().starts_with(b"{") {
        return Ok(None);
    }
    serde_json::from_slice(reply.body()).map(Some).map_err(|error| format!("{url} can't be understood: {error}"))
}

/// The TLS settings that trust `ca`, or else the system's roots.
pub fn trusting(ca: Option<&Path>) -> UpstreamTls {
    UpstreamTls { ca: ca.map(Path::to_owned), ..UpstreamTls::default() }
}

/// An address that `from` gave us. A server out on the network may not point at this machine.
pub(super) fn follow(from: &Url, to: &str) -> Result<Url, String> {
    (Url::parse(to).ok()).filter(|to| is_confidential(to) && (is_loopback(from) || !is_loopback(to))).ok_or_else(|| {
        let from = from.origin().ascii_serialization();
        format!("{from} points to `{}`, which is not an https address on the network", text::clip(to, 200))
    })
}

fn at(origin: &Url, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Whether `resource` is the server's URL or a parent of it.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_itself_and_what_is_below_it() {
        let server = Url::parse("https://a.example/team/mcp?x=1").unwrap();
        for resource in ["https://a.example", "https://A.example/team/", "https://a.example/team/mcp"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in ["https://b.example", "http://a.example", "https://a.example/te", "https://a.example:1", ""] {
            assert!(!covers(resource, &server), "{resource}");
        }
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
