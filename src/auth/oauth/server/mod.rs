//! Tidegate as the authorization server of MCP clients, in front of an issuer that does not know them.
//!
//! A client's id is its signed registration or the URL of its metadata, and a request travels signed through the
//! browser. So a stranger can make the gateway store nothing.

mod client;
mod documents;
mod error;
mod tokens;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Position, Url};

use self::client::{Client, Metadata};
use self::documents::Documents;
pub use self::error::Error;
use self::error::Result;
pub(super) use self::tokens::ACCESS;
use self::tokens::{Form, Grant, Tokens, digest};
use super::claims;
use super::rejected::SignInError;
use super::resource::{self, Resource};
use super::sign_in::{AllowedClient, Backing, SIGN_IN_LASTS, SignIn, SignIns};
use crate::audit::Journal;
use crate::config::CallerOAuth;
use crate::config::oauth::is_loopback;
use crate::store;

pub const METADATA_PATH: &str = "/.well-known/oauth-authorization-server";
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const MAX_CLIENT_ID: usize = 3000;
const MAX_STATE: usize = 2048;
const CONSENT_WITHIN: Duration = Duration::from_secs(15 * 60);

pub struct AuthorizationServer {
    resource: Resource,
    documents: Documents,
    pub(super) tokens: Tokens,
    journal: Journal,
}

/// The query of an authorization request.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    state: String,
    code_challenge: String,
    code_challenge_method: String,
    resource: String,
}

/// An authorization request that has passed every check.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// A digest of the client's id.
    client: String,
    /// What the client calls itself.
    pub name: String,
    /// The host that serves the client's metadata document. A client that registered has none.
    pub publisher: Option<String>,
    pub redirect: Url,
    state: String,
    challenge: String,
    endpoint: Option<String>,
}

impl Request {
    /// Whether the code goes to a program on the person's own computer.
    pub fn is_local(&self) -> bool {
        self.redirect.scheme() != "https" || is_loopback(&self.redirect)
    }
}

impl AuthorizationServer {
    pub(super) fn new(oauth: &CallerOAuth, resource: &Resource, sign_ins: &Arc<SignIns>, backing: &Backing) -> Self {
        Self {
            resource: resource.clone(),
            documents: Documents::new(&oauth.client_networks),
            tokens: Tokens { oauth: oauth.clone(), sign_ins: sign_ins.clone(), signer: backing.signer.clone() },
            journal: backing.journal.clone(),
        }
    }

    /// The document of RFC 8414, if this is its path.
    pub fn metadata(&self, path: &str) -> Option<Value> {
        let (issuer, after) = (&self.resource.base, path.strip_prefix(METADATA_PATH)?);
        (after.is_empty() || after == self.resource.prefix).then(|| {
            json!({
                "issuer": issuer,
                "authorization_endpoint": format!("{issuer}/oauth/authorize"),
                "token_endpoint": format!("{issuer}/oauth/token"),
                "registration_endpoint": format!("{issuer}/oauth/register"),
                "revocation_endpoint": format!("{issuer}/oauth/revoke"),
                "response_types_supported": ["code"],
                "response_modes_supported": ["query"],
                "grant_types_supported": GRANT_TYPES,
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none"],
                "revocation_endpoint_auth_methods_supported": ["none"],
                "authorization_response_iss_parameter_supported": true,
                "client_id_metadata_document_supported": true,
            })
        })
    }

    /// Registers a client (RFC 7591). Anyone may, so a secret would prove nothing, and every client is a public one.
    pub fn register(&self, body: &[u8]) -> Result<Value> {
        let metadata = Metadata::read(body)?;
        let (client, nonce) = (metadata.client()?, store::random_id("").map_err(SignInError::from)?);
        let id = self.tokens.signer.sign_json(&["client"], &(nonce, &client));
        if id.len() > MAX_CLIENT_ID {
            return Err(Error::new("invalid_client_metadata", "`redirect_uris` may have about 2,000 bytes in all"));
        }
        Ok(json!({
            "client_id": id,
            "client_id_issued_at": Utc::now().timestamp(),
            "client_name": client.name,
            "redirect_uris": metadata.redirect_uris,
            "grant_types": GRANT_TYPES,
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }))
    }

    /// Checks an authorization request that came from `peer`.
    pub async fn authorize(&self, query: &str, peer: IpAddr) -> Result<Request> {
        let query: Query = read_form(query.as_bytes())?;
        let document = Url::parse(&query.client_id).ok();
        let client = match document {
            Some(_) => self.documents.client(&query.client_id, peer).await?,
            None => self.registered(&query.client_id)?,
        };
        let redirect = client.redirect_for(&query.redirect_uri)?;
        if query.state.len() > MAX_STATE {
            return Err(Error::new("invalid_request", format!("`state` is longer than {MAX_STATE} bytes")));
        }
        let checked = check_flow(&query).and_then(|()| self.endpoint(&query.resource));
        let request = Request {
            client: digest(&query.client_id),
            name: client.name,
            publisher: document.as_ref().and_then(Url::host_str).map(str::to_owned),
            redirect,
            state: query.state,
            challenge: query.code_challenge,
            endpoint: None,
        };
        match checked {
            Ok(endpoint) => Ok(Request { endpoint, ..request }),
            Err(error) => Err(self.with_way_back(error, &request)),
        }
    }

    /// The address that a request's token would open.
    pub fn resource_of(&self, request: &Request) -> String {
        let name = request.endpoint.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}/mcp{name}", self.resource.base)
    }

    /// The consent form's CSRF token: the request itself, signed for the browser that is shown it.
    pub fn consent_token(&self, browser: &str, request: &Request) -> String {
        self.tokens.signer.sign_json(&["consent", browser], &((Utc::now() + CONSENT_WITHIN).timestamp(), request))
    }

    pub fn consented(&self, browser: &str, token: &str) -> Result<Request> {
        match self.tokens.signer.verify_json::<(i64, Request)>(&["consent", browser], token) {
            Some((expires, request)) if Utc::now().timestamp() < expires => Ok(request),
            _ => Err(Error::new(
                "access_denied",
                "this form was not shown in this browser in the last 15 minutes; connect again from your client",
            )),
        }
    }

    /// Where the browser goes when the person says no. It is not sent on to a site that they have just distrusted.
    pub fn deny(&self, request: &Request) -> Result<String> {
        let denied =
            self.with_way_back(Error::new("access_denied", "the client was not allowed, and has no access"), request);
        denied.back.clone().filter(|_| request.is_local()).ok_or(denied)
    }

    /// Where the browser goes with its code, once the person has consented and has been to the issuer.
    pub async fn allow(&self, request: &Request, sign_in: std::result::Result<SignIn, SignInError>) -> Result<String> {
        let code = async { self.grant(request, sign_in?).await };
        match code.await {
            Ok(code) => Ok(self.answer(request, &[("code", &code)])),
            Err(error) => Err(self.with_way_back(error.into(), request)),
        }
    }

    async fn grant(&self, request: &Request, sign_in: SignIn) -> std::result::Result<String, SignInError> {
        let (caller, Request { client, endpoint, .. }) = (&sign_in.caller, request);
        claims::check_scopes(caller, &self.tokens.oauth)?;
        let (name, redirect) = (request.name.clone(), request.redirect.to_string());
        let allowed = AllowedClient { name, redirect, resource: self.resource_of(request) };
        self.tokens.sign_ins.keep(&sign_in, SIGN_IN_LASTS, Some(&allowed)).await?;
        let details = json!({
            "key": caller.key,
            "sign_in": sign_in.id(),
            "client": request.name,
            "publisher": request.publisher,
            "redirect": request.redirect,
            "resource": allowed.resource,
        });
        let recorded = self.journal.event(caller.person(), "client_authorized", details).await;
        recorded.map_err(|error| SignInError::Unavailable(error.to_string()))?;
        let grant =
            Grant { sign_in: sign_in.id().into(), client: client.clone(), endpoint: endpoint.clone(), generation: 0 };
        Ok(self.tokens.code(grant, &request.redirect, &request.challenge))
    }

    /// Answers the token endpoint.
    pub async fn token(&self, body: &[u8]) -> Result<Value> {
        let form = self.client_s_form(body)?;
        self.tokens.issue(&form, self.endpoint(&form.resource)?).await
    }

    /// Answers the revocation endpoint (RFC 7009).
    pub async fn revoke(&self, body: &[u8]) -> Result<()> {
        self.tokens.revoke(&self.client_s_form(body)?).await
    }

    /// `invalid_client` tells a client whose registration no longer holds to register again.
    fn client_s_form(&self, body: &[u8]) -> Result<Form> {
        let form: Form = read_form(body)?;
        if Url::parse(&form.client_id).is_err() {
            self.registered(&form.client_id)?;
        }
        Ok(form)
    }

    fn registered(&self, id: &str) -> Result<Client> {
        let registration = self.tokens.signer.verify_json::<(String, Client)>(&["client"], id);
        let cause =
            "`client_id` is missing or is not registered here; remove this server from the client, and add it again";
        registration.map(|(_, client)| client).ok_or_else(|| Error::new("invalid_client", cause))
    }

    /// The name in a `resource` (RFC 8707), or `None` for the whole gateway. It does not tell which names exist.
    fn endpoint(&self, resource: &str) -> Result<Option<String>> {
        if resource.is_empty() {
            return Ok(None);
        }
        let (url, base) = (Url::parse(resource).ok().filter(|url| url.fragment().is_none()), &self.resource.base);
        let path = url.as_ref().and_then(|url| url[..Position::AfterPath].trim_end_matches('/').strip_prefix(base));
        // Some clients send the address that they were given, which may have a query or be that of the SSE transport.
        match path.map(|path| path.strip_suffix("/sse").filter(|twin| *twin != "/mcp").unwrap_or(path)) {
            Some(path) if resource::endpoint(path) == path => Ok(path.strip_prefix("/mcp/").map(str::to_owned)),
            _ => Err(Error::new("invalid_target", format!("`resource` must be {base}/mcp or {base}/mcp/NAME"))),
        }
    }

    /// Anyone can register any address, so no error is redirected there. The person is shown a link instead.
    fn with_way_back(&self, error: Error, request: &Request) -> Error {
        let back = self.answer(request, &[("error", error.code), ("error_description", &error.description())]);
        Error { back: Some(back), ..error }
    }

    fn answer(&self, request: &Request, parameters: &[(&str, &str)]) -> String {
        let mut url = request.redirect.clone();
        let state = Some(("state", &request.state)).filter(|(_, state)| !state.is_empty());
        url.query_pairs_mut().extend_pairs(parameters).extend_pairs(state).append_pair("iss", &self.resource.base);
        url.into()
    }
}

fn check_flow(query: &Query) -> Result<()> {
    match query.response_type.as_str() {
        "code" => {}
        "" => return Err(Error::new("invalid_request", "`response_type` is missing")),
        _ => return Err(Error::new("unsupported_response_type", "`response_type` must be `code`")),
    }
    let is_base64 = query.code_challenge.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if query.code_challenge_method != "S256" || query.code_challenge.len() != 43 || !is_base64 {
        let cause = "PKCE is required: send a `code_challenge` of 43 characters, with `code_challenge_method=S256`";
        return Err(Error::new("invalid_request", cause));
    }
    Ok(())
}

/// A parameter that is given twice is an error, and one that is empty counts as left out.
fn read_form<T: DeserializeOwned>(form: &[u8]) -> Result<T> {
    serde_urlencoded::from_bytes(form)
        .map_err(|error| Error::new("invalid_request", format!("the parameters can't be read: {error}")))
}
