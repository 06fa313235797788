//! The gateway's names as a protected resource (RFC 9728). They come from `public_url`, never from a request.

use serde_json::json;
use url::{Position, Url};

use crate::config::CallerOAuth;
use crate::config::oauth::is_scope;

const METADATA: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone)]
pub struct Resource {
    /// With no slash at its end.
    pub base: String,
    /// The path of `base`, which a proxy takes off.
    pub(super) prefix: String,
    settings: CallerOAuth,
}

/// What a token's audience lets it call.
#[derive(Debug, PartialEq)]
pub enum Reach {
    Gateway,
    Upstreams(Vec<String>),
}

impl Resource {
    pub(super) fn new(public_url: &Url, settings: &CallerOAuth) -> Self {
        Self { base: base_of(public_url), prefix: prefix_of(public_url).into(), settings: settings.clone() }
    }

    /// The document at this path, if it is a metadata path. It does not tell which upstreams exist.
    pub fn metadata(&self, path: &str) -> Option<String> {
        let path = path.strip_prefix(METADATA)?;
        let within_prefix = path.strip_prefix(&self.prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let issuer = if self.settings.authorization_server { &self.base } else { &self.settings.issuer };
        let mut document = json!({
            "resource": format!("{}{}", self.base, endpoint(within_prefix.unwrap_or(path))),
            "authorization_servers": [issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.advertised().is_empty() {
            document["scopes_supported"] = json!(self.advertised());
        }
        Some(document.to_string())
    }

    /// The `WWW-Authenticate` value for a request to `path`. One with no token at all gets no `error`.
    pub fn challenge(&self, path: &str, error: Option<&str>) -> String {
        self.challenge_for(path, error, self.advertised())
    }

    /// The `WWW-Authenticate` value of a 403 that asks for a token with `more` scopes. It names the ones that the
    /// caller has too, since some clients ask their issuer for exactly these.
    pub fn step_up(&self, path: &str, held: &[String], more: &[String]) -> String {
        // Where scopes have other names in a token than in a request, those in the token can't be asked for.
        let held = if self.settings.advertised_scopes.is_some() { &[] } else { held };
        let mut scopes = self.advertised().to_vec();
        for scope in held.iter().chain(more) {
            if is_scope(scope) && !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        self.challenge_for(path, Some("insufficient_scope"), &scopes)
    }

    /// Tidegate's own tokens have the scopes that the issuer gave the person, so a client has none to ask for.
    fn advertised(&self) -> &[String] {
        if self.settings.authorization_server { &[] } else { self.settings.advertised() }
    }

    fn challenge_for(&self, path: &str, error: Option<&str>, scopes: &[String]) -> String {
        let error = error.map(|error| format!("error=\"{error}\", ")).unwrap_or_default();
        let challenge = format!("Bearer {error}resource_metadata=\"{}{METADATA}{}\"", self.base, endpoint(path));
        match scopes.is_empty() {
            true => challenge,
            false => format!("{challenge}, scope=\"{}\"", scopes.join(" ")),
        }
    }

    pub(super) fn reach(&self, audiences: &[&str]) -> Option<Reach> {
        let mut upstreams = Vec::new();
        for audience in audiences {
            if self.settings.audience.as_deref() == Some(audience) {
                return Some(Reach::Gateway);
            }
            let Ok(url) = Url::parse(audience) else { continue };
            match url.as_str().trim_end_matches('/').strip_prefix(&self.base) {
                Some("" | "/mcp") => return Some(Reach::Gateway),
                path => upstreams.extend(path.and_then(|path| path.strip_prefix("/mcp/")).map(str::to_owned)),
            }
        }
        (!upstreams.is_empty()).then_some(Reach::Upstreams(upstreams))
    }
}

/// The address of the MCP port's root, with no slash at its end.
pub fn base_of(public_url: &Url) -> String {
    format!("{}{}", &public_url[..Position::AfterPort], prefix_of(public_url))
}

fn prefix_of(public_url: &Url) -> &str {
    let path = public_url.path().trim_end_matches('/');
    path.strip_suffix("/mcp").unwrap_or(path)
}

/// The start of `path` that names a resource: `/mcp/<upstream or endpoint>`, `/mcp`, or nothing for the whole gateway.
pub(super) fn endpoint(path: &str) -> String {
    let is_name = |name: &str| name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let mut segments = path.split('/').skip(1);
    match (segments.next(), segments.next()) {
        (Some("mcp"), Some(name)) if !name.is_empty() && is_name(name) => format!("/mcp/{name}"),
        (Some("mcp"), _) => "/mcp".into(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resource(public_url: &str) -> Resource {
        let settings = serde_json::from_value(json!({ "issuer": "https://login.example", "audience": "api://gate" }));
        Resource::new(&public_url.parse().unwrap(), &settings.unwrap())
    }

    #[test]
    fn an_audience_is_the_gateway_or_one_upstream_and_nothing_that_only_starts_alike() {
        let resource = resource("https://gate.example");
        for audience in ["https://gate.example", "HTTPS://Gate.Example/mcp/", "api://gate"] {
            assert_eq!(resource.reach(&["other", audience]), Some(Reach::Gateway), "{audience}");
        }
        assert_eq!(resource.reach(&["https://gate.example/mcp/a"]), Some(Reach::Upstreams(vec!["a".into()])));
        for audience in ["https://gate.example.net", "https://gate.example:8/mcp", "https://gate.example/x", ""] {
            assert_eq!(resource.reach(&[audience]), None, "{audience}");
        }
    }

    #[test]
    fn a_step_up_names_the_held_scopes_and_the_new_ones() {
        let (held, more) = (["read".into(), "a\"b".into()], ["write".into(), "read".into()]);
        let challenge = resource("https://gate.example").step_up("/mcp", &held, &more);
        assert!(
            challenge.starts_with("Bearer error=\"insufficient_scope\"") && challenge.ends_with("scope=\"read write\"")
        );
    }

    #[test]
    fn a_path_in_the_public_url_is_kept() {
        let resource = resource("https://corp.example/gate/");
        let challenge = format!("Bearer resource_metadata=\"https://corp.example/gate{METADATA}/mcp/a\"");
        assert_eq!(resource.challenge("/mcp/a", None), challenge);
        for path in ["/mcp/a", "/gate/mcp/a"] {
            let document = resource.metadata(&format!("{METADATA}{path}")).unwrap();
            assert!(document.contains(r#""resource":"https://corp.example/gate/mcp/a""#), "{document}");
        }
        assert!(resource.challenge("/mcp/a\",scope=\"x", None).ends_with("resource/mcp\""));
    }
}
