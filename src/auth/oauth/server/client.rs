//! What a client says of itself, in a registration (RFC 7591) or a metadata document, and where it may be sent codes.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::Url;

use super::error::{Error, Result};
use crate::config::oauth::is_loopback;
use crate::text;

const MAX_NAME: usize = 80;
const MAX_REDIRECTS: usize = 16;
const MAX_REDIRECT: usize = 512;
/// Schemes that a browser acts on itself, or hands to the system, where an app's own scheme would open that app.
const REFUSED_SCHEMES: &str = "about blob chrome content data file filesystem ftp intent jar javascript mailto smb \
                               vbscript view-source ws wss";
/// Schemes that start so open a web site, though they look like an app's.
const WEB_SCHEME_PREFIXES: &str = "brave firefox googlechrome microsoft-edge opera touch-http web+ x-safari";

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    /// The client's own claim. Nobody has checked it.
    pub name: String,
    pub redirects: Vec<Url>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub client_id: Option<String>,
    pub client_name: Option<String>,
    pub client_secret: Option<IgnoredAny>,
    pub redirect_uris: Option<Vec<String>>,
    pub token_endpoint_auth_method: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub grant_types: Option<Vec<String>>,
}

impl Metadata {
    pub fn read(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|error| {
            let cause = format!("the client's metadata can't be read: {}", text::clip(&error.to_string(), 200));
            Error::new("invalid_client_metadata", cause)
        })
    }

    pub fn client(&self) -> Result<Client> {
        if self.grant_types.as_ref().is_some_and(|grants| !grants.iter().any(|grant| grant == "authorization_code")) {
            return Err(Error::new("invalid_client_metadata", "`grant_types` must have `authorization_code`"));
        }
        let listed = self.redirect_uris.as_deref().unwrap_or_default();
        if !(1..=MAX_REDIRECTS).contains(&listed.len()) {
            let cause = format!("`redirect_uris` must list 1 to {MAX_REDIRECTS} addresses");
            return Err(Error::new("invalid_redirect_uri", cause));
        }
        let name = text::visible(self.client_name.as_deref().unwrap_or_default().trim());
        let redirects = listed.iter().map(|address| redirect(address)).collect::<Result<_>>()?;
        Ok(Client { name: text::clip(&name, MAX_NAME).into_owned(), redirects })
    }
}

impl Client {
    /// The address that a request asks for, normalised, if the client has registered it.
    pub fn redirect_for(&self, asked: &str) -> Result<Url> {
        if let ("", [only]) = (asked, self.redirects.as_slice()) {
            return Ok(only.clone());
        }
        let asked = redirect(asked)?;
        if self.redirects.iter().any(|registered| without_loopback_port(registered) == without_loopback_port(&asked)) {
            return Ok(asked);
        }
        Err(Error::new("invalid_request", format!("the client has not registered `{asked}` as a `redirect_uri`")))
    }
}

fn redirect(address: &str) -> Result<Url> {
    let is_safe = |url: &Url| match url.scheme() {
        "http" => is_loopback(url),
        scheme if WEB_SCHEME_PREFIXES.split(' ').any(|prefix| scheme.starts_with(prefix)) => false,
        scheme => !REFUSED_SCHEMES.split(' ').any(|refused| refused == scheme),
    };
    let is_plain = |url: &Url| {
        url.fragment().is_none() && url.username().is_empty() && url.password().is_none() && !url.cannot_be_a_base()
    };
    let url =
        Url::parse(address).ok().filter(|url| url.as_str().len() <= MAX_REDIRECT && is_safe(url) && is_plain(url));
    url.ok_or_else(|| {
        let cause = format!(
            "`{}` can't be a `redirect_uri`: use https, http on loopback or an app's own scheme, with no fragment \
             or user name, in at most {MAX_REDIRECT} bytes",
            text::clip(address, 200)
        );
        Error::new("invalid_redirect_uri", cause)
    })
}

/// A native app listens on whichever port is free (RFC 8252, section 7.3).
fn without_loopback_port(url: &Url) -> Url {
    let mut url = url.clone();
    if url.scheme() == "http" && is_loopback(&url) {
        let _ = url.set_port(None);
    }
    url
}
