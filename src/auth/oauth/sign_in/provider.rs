//! The OpenID Connect exchanges with the issuer.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, header};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreErrorResponseType, CoreIdToken, CoreIdTokenVerifier, CoreJsonWebKeySet,
    CoreTokenResponse,
};
use openidconnect::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, NonceVerifier, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardErrorResponse, TokenResponse,
    TokenUrl,
};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use url::Url;

use crate::auth::oauth::claims::{claim, groups_claim};
use crate::auth::oauth::issuer::{Metadata, document};
use crate::auth::oauth::rejected::SignInError::{self, Refused, Unavailable};
use crate::config::CallerOAuth;
use crate::config::oauth::SignInSettings;
use crate::outbound::{Route, fetch};
use crate::text;

const METADATA_TTL: Duration = Duration::from_secs(5 * 60);
/// Anyone can start a sign-in, so a failure to fetch the metadata is remembered too.
const FAILURE_TTL: Duration = Duration::from_secs(2);
const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", "offline_access"];
/// The token endpoint's errors that only a new sign-in can mend.
const ABOUT_THE_PERSON: [&str; 5] =
    ["invalid_grant", "access_denied", "consent_required", "interaction_required", "login_required"];
const MAX_CLAIMS: usize = 64 << 10;

type Result<T> = std::result::Result<T, SignInError>;
type Client = CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;
type Discovery = std::result::Result<Arc<Metadata>, String>;

pub struct Provider {
    oauth: CallerOAuth,
    settings: SignInSettings,
    http: Http,
    /// The last discovery, and until when it stands.
    metadata: Mutex<Option<(Instant, Discovery)>>,
}

/// What ties the issuer's answer to the request that began the sign-in.
pub struct Secrets {
    pub nonce: String,
    /// 43 to 128 characters.
    pub verifier: String,
}

/// The issuer's answer to a code or a refresh token. Nothing in it has been verified yet.
pub struct Tokens(CoreTokenResponse);

impl Tokens {
    pub fn refresh_token(&self) -> Option<&str> {
        self.0.refresh_token().map(|token| token.secret().as_str())
    }
}

impl Provider {
    pub fn new(oauth: &CallerOAuth, settings: &SignInSettings) -> Self {
        let http = Http(Route::trusting(oauth.ca.as_deref()));
        Self { oauth: oauth.clone(), settings: settings.clone(), http, metadata: Mutex::default() }
    }

    /// The issuer's page that signs a person in, and then sends the browser to `callback`.
    pub async fn sign_in_url(&self, callback: &str, state: String, secrets: Secrets) -> Result<Url> {
        let metadata = self.metadata().await?;
        let client = self.client(&metadata)?.set_redirect_uri(redirect_url(callback)?);
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(secrets.verifier));
        let (state, nonce) = (CsrfToken::new(state), Nonce::new(secrets.nonce));
        let mut request = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, move || state, move || nonce)
            .add_scopes(self.scopes(&metadata).into_iter().map(Scope::new))
            .set_pkce_challenge(challenge);
        for (name, value) in &self.settings.parameters {
            request = request.add_extra_param(name.clone(), value.clone());
        }
        Ok(request.url().0)
    }

    /// Checks the `iss` of an answer that came through the browser (RFC 9207).
    pub async fn check_iss(&self, iss: &str) -> Result<()> {
        let metadata = self.metadata().await?;
        if iss != metadata.issuer && (!iss.is_empty() || metadata.authorization_response_iss_parameter_supported) {
            return Err(Refused(format!("the answer does not name {} as its issuer", metadata.issuer)));
        }
        Ok(())
    }

    /// Redeems the code that came to `callback`, and gives the person's claims.
    pub async fn redeem(&self, callback: &str, code: String, secrets: Secrets) -> Result<(Value, Tokens)> {
        let metadata = self.metadata().await?;
        let client = self.client(&metadata)?.set_redirect_uri(redirect_url(callback)?);
        let request = client.exchange_code(AuthorizationCode::new(code));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(secrets.verifier));
        let tokens = Tokens(request.request_async(&self.http).await.map_err(token_error)?);
        let id_token = tokens.0.id_token().ok_or_else(|| Refused("the issuer gave no ID token".into()))?;
        let verified = self.verify(&metadata, id_token, &Nonce::new(secrets.nonce)).await?;
        let asked = self.scopes(&metadata).join(" ");
        Ok((self.complete(&metadata, verified, &tokens, &asked).await?, tokens))
    }

    /// [`Refused`] means that the issuer no longer stands behind the sign-in.
    pub async fn refresh(&self, refresh_token: String) -> Result<Tokens> {
        let metadata = self.metadata().await?;
        let (client, refresh_token) = (self.client(&metadata)?, RefreshToken::new(refresh_token));
        client.exchange_refresh_token(&refresh_token).request_async(&self.http).await.map(Tokens).map_err(token_error)
    }

    /// The person's claims after a refresh, which takes the place of the `earlier` ones.
    pub async fn renewed_claims(&self, tokens: &Tokens, earlier: &Value) -> Result<Value> {
        let metadata = self.metadata().await?;
        let verified = match tokens.0.id_token() {
            Some(id_token) => self.verify(&metadata, id_token, NoNonce).await?,
            None if metadata.userinfo_endpoint.is_some() => Map::from_iter([("sub".into(), earlier["sub"].clone())]),
            None => return Err(Refused("the issuer renews no ID token, and has no userinfo endpoint".into())),
        };
        let claims = self.complete(&metadata, verified, tokens, earlier["scope"].as_str().unwrap_or_default()).await?;
        if claims["sub"] != earlier["sub"] {
            return Err(Refused("the issuer's new ID token is for another subject".into()));
        }
        // Groups that only ID tokens carry are now unknown, and a person without them would escape the rules on them.
        let has_groups = |claims: &Value| !claim(claims, groups_claim(&self.oauth)).is_null();
        if tokens.0.id_token().is_none() && has_groups(earlier) && !has_groups(&claims) {
            return Err(Refused("the issuer no longer says which groups the person is in".into()));
        }
        Ok(claims)
    }

    async fn verify(
        &self,
        metadata: &Metadata,
        id_token: &CoreIdToken,
        nonce: impl NonceVerifier + Send,
    ) -> Result<Map<String, Value>> {
        let url = self.oauth.jwks_url.as_ref().or(metadata.jwks_uri.as_ref()).ok_or_else(|| lacks("jwks_uri"))?;
        let keys = document::<CoreJsonWebKeySet>(url, &self.http.0).await.map_err(Unavailable)?;
        let keys = keys.ok_or_else(|| Unavailable(format!("there is no key set at {url}")))?;
        // A public client's verifier has no shared secret, so it takes only what the issuer's keys have signed.
        let verifier = CoreIdTokenVerifier::new_public_client(self.client_id(), issuer_url(metadata)?, keys);
        if let Err(error) = id_token.claims(&verifier.allow_any_alg(), nonce) {
            return Err(Refused(format!("the issuer's ID token is not valid: {:#}", anyhow::Error::new(error))));
        }
        // The library's types keep only the standard claims.
        let payload = id_token.to_string().split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims = payload.and_then(|payload| serde_json::from_slice(&payload).ok());
        claims.ok_or_else(|| Refused("the issuer's ID token can't be read".into()))
    }

    /// Adds the granted scopes, and what the userinfo endpoint says if a claim that the config reads is missing.
    async fn complete(
        &self,
        metadata: &Metadata,
        mut claims: Map<String, Value>,
        tokens: &Tokens,
        asked: &str,
    ) -> Result<Value> {
        if let Some(url) = metadata.userinfo_endpoint.as_ref().filter(|_| self.lacks_a_claim(&claims)) {
            let mut more = self.user_info(url, tokens).await?;
            if more.get("sub") != claims.get("sub") {
                return Err(Refused("the issuer's userinfo is for another subject than its ID token".into()));
            }
            more.append(&mut claims);
            claims = more;
        }
        let granted = tokens.0.scopes().map(|scopes| scopes.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" "));
        claims.insert("scope".into(), granted.unwrap_or_else(|| asked.into()).into());
        claims.insert("iss".into(), metadata.issuer.clone().into());
        claims.retain(|name, _| !["nonce", "at_hash", "c_hash", "s_hash"].contains(&name.as_str()));
        let claims = Value::Object(claims);
        if claims.to_string().len() > MAX_CLAIMS {
            return Err(Refused("the issuer's claims about you are larger than 64 KiB".into()));
        }
        Ok(claims)
    }

    fn lacks_a_claim(&self, claims: &Map<String, Value>) -> bool {
        let claims = Value::Object(claims.clone());
        let wanted =
            self.settings.roles.iter().flat_map(|grant| grant.claims.keys()).chain(self.settings.require.keys());
        let mut read = wanted.chain(&self.oauth.owner_claim).map(String::as_str).chain([groups_claim(&self.oauth)]);
        read.any(|path| claim(&claims, path).is_null())
    }

    async fn user_info(&self, url: &Url, tokens: &Tokens) -> Result<Map<String, Value>> {
        let bearer = HeaderValue::try_from(format!("Bearer {}", tokens.0.access_token().secret()));
        let bearer = bearer.map_err(|_| Refused("the issuer's access token can't be sent in a header".into()))?;
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]);
        let reply = fetch(url, &self.http.0, headers, None).await.map_err(Unavailable)?;
        let claims = serde_json::from_slice(reply.body()).ok().filter(|_| reply.status().is_success());
        claims.ok_or_else(|| Unavailable(format!("{url} answered HTTP {} and no claims", reply.status())))
    }

    fn scopes(&self, metadata: &Metadata) -> Vec<String> {
        let usual = metadata.scopes_supported.iter().filter(|scope| USUAL_SCOPES.contains(&scope.as_str()));
        let mut scopes = self.settings.scopes.clone().unwrap_or_else(|| usual.cloned().collect());
        if self.oauth.authorization_server {
            scopes.extend_from_slice(self.oauth.advertised());
        }
        scopes.retain(|scope| scope != "openid");
        scopes.sort();
        scopes.dedup();
        scopes
    }

    fn client_id(&self) -> ClientId {
        ClientId::new(self.settings.client_id.as_str().into())
    }

    fn client(&self, metadata: &Metadata) -> Result<Client> {
        let authorization = metadata.authorization_endpoint.clone().ok_or_else(|| lacks("authorization_endpoint"))?;
        let token = metadata.token_endpoint.clone().ok_or_else(|| lacks("token_endpoint"))?;
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let takes_basic = methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic");
        Ok(CoreClient::new(self.client_id(), issuer_url(metadata)?, CoreJsonWebKeySet::new(Vec::new()))
            .set_client_secret(ClientSecret::new(self.settings.client_secret.as_str().into()))
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_auth_uri(AuthUrl::from_url(authorization))
            .set_token_uri(TokenUrl::from_url(token)))
    }

    async fn metadata(&self) -> Result<Arc<Metadata>> {
        let mut known = self.metadata.lock().await;
        if let Some((_, found)) = known.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return found.clone().map_err(Unavailable);
        }
        let found = Metadata::openid(&self.oauth.issuer, &self.http.0).await.map(Arc::new);
        *known = Some((Instant::now() + if found.is_ok() { METADATA_TTL } else { FAILURE_TTL }, found.clone()));
        found.map_err(Unavailable)
    }
}

fn issuer_url(metadata: &Metadata) -> Result<IssuerUrl> {
    IssuerUrl::new(metadata.issuer.clone()).map_err(|_| lacks("issuer"))
}

fn redirect_url(callback: &str) -> Result<RedirectUrl> {
    RedirectUrl::new(callback.into()).map_err(|error| Unavailable(format!("`{callback}` is not a URL: {error}")))
}

fn lacks(member: &str) -> SignInError {
    Unavailable(format!("the issuer's OpenID configuration has no `{member}`"))
}

/// An error that is not about the person is about Tidegate's settings or the issuer's health, and ends no sign-in.
fn token_error(error: RequestTokenError<io::Error, StandardErrorResponse<CoreErrorResponseType>>) -> SignInError {
    match error {
        RequestTokenError::ServerResponse(answer) => {
            let cause = format!("the issuer answered {}", text::clip(&answer.to_string(), 300));
            let code: &str = answer.error().as_ref();
            if ABOUT_THE_PERSON.contains(&code) { Refused(cause) } else { Unavailable(cause) }
        }
        error => Unavailable(format!("the issuer's token endpoint failed: {:#}", anyhow::Error::new(error))),
    }
}

/// A refresh is asked for over the back channel, so there is no browser's request to tie its ID token to.
struct NoNonce;

impl NonceVerifier for NoNonce {
    fn verify(self, _: Option<&Nonce>) -> std::result::Result<(), String> {
        Ok(())
    }
}

/// Sends the library's token requests through Tidegate's own client.
struct Http(Route);

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let url = Url::parse(&head.uri.to_string()).map_err(io::Error::other)?;
            let reply = fetch(&url, &self.0, head.headers, Some(body.into())).await.map_err(io::Error::other)?;
            Ok(reply.map(Vec::from))
        })
    }
}
