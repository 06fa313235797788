//! An upstream as a protected resource (RFC 9728): its name, its issuer, and how to reach each.

use serde::Deserialize;
use url::{Position, Url};

use crate::auth::oauth::issuer::{at, document, follow, or_default};
use crate::config::{Remote, ResourceParameter};
use crate::outbound::Route;
use crate::text;

#[derive(Deserialize)]
pub(super) struct Resource {
    pub resource: String,
    #[serde(default, deserialize_with = "or_default")]
    pub authorization_servers: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub scopes_supported: Vec<String>,
}

impl Resource {
    /// `None` if the server publishes nothing, as before revision 2025-06-18.
    pub async fn find(remote: &Remote, named: Option<&str>) -> Result<Option<Self>, String> {
        let server = &remote.url;
        let well_known = |path: &str| at(server, &format!("/.well-known/oauth-protected-resource{path}"));
        let places = match named {
            Some(named) => vec![follow(server, named)?],
            None => vec![well_known(server.path().trim_end_matches('/')), well_known("")],
        };
        for place in &places {
            let Some(found) = document::<Self>(place, &route_to(remote, place.as_str())).await? else { continue };
            // Otherwise a server could have us fetch, and then hand it, a token that is good for another.
            if !covers(&found.resource, server) && named_resource(remote) != Some(&found.resource) {
                let other = text::clip(&found.resource, 200);
                return Err(format!(
                    "its OAuth metadata is for another server, {other}; if that is its name, set `oauth.resource` to it"
                ));
            }
            return Ok(Some(found));
        }
        match named {
            Some(named) => Err(format!("it has no OAuth metadata at {}, where it says it has", text::clip(named, 200))),
            None => Ok(None),
        }
    }
}

/// The `resource` parameter (RFC 8707) for the upstream, which is empty if it must be left out.
pub(super) fn resource_parameter(remote: &Remote, published: Option<Resource>) -> String {
    let own = || plain_url(&remote.url);
    match remote.oauth.as_ref().and_then(|settings| settings.resource.as_ref()) {
        Some(ResourceParameter::Send(false)) => String::new(),
        Some(ResourceParameter::Named(name)) => name.clone(),
        Some(ResourceParameter::Send(true)) | None => published.map_or_else(own, |found| found.resource),
    }
}

/// How a token names the server at `url`. The query is left out, since it may hold a secret.
pub fn plain_url(url: &Url) -> String {
    url[..if url.path() == "/" { Position::AfterPort } else { Position::AfterPath }].to_owned()
}

/// The upstream's proxy serves its issuer too. Its private CA and client certificate are for its own origin alone.
pub(super) fn route_to(remote: &Remote, url: &str) -> Route {
    let tls = match Url::parse(url).is_ok_and(|url| url.origin() == remote.url.origin()) {
        true => remote.tls.clone(),
        false => Route::trusting(remote.oauth.as_ref().and_then(|settings| settings.ca.as_deref())).tls,
    };
    Route { tls, proxy: remote.proxy.clone() }
}

fn named_resource(remote: &Remote) -> Option<&String> {
    match remote.oauth.as_ref()?.resource.as_ref()? {
        ResourceParameter::Named(name) => Some(name),
        ResourceParameter::Send(_) => None,
    }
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
}
