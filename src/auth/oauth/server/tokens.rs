//! Codes, access tokens and refresh tokens. Each is a signed pointer to one sign-in, and ends with it.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::Utc;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::error::{Error, Result};
use crate::auth::oauth::claims::Verified;
use crate::auth::oauth::keys::Fingerprint;
use crate::auth::oauth::rejected::Rejected;
use crate::auth::oauth::resource::Reach;
use crate::auth::oauth::sign_in::SignIns;
use crate::config::CallerOAuth;
use crate::signer::Signer;
use crate::units::Time;

/// Each kind of token starts with its prefix, and is signed for it.
pub const ACCESS: &str = "tga_";
const REFRESH: &str = "tgr_";
const CODE: &str = "tgc_";
const CODE_LASTS: Duration = Duration::from_secs(60);
/// A client whose requests meet an expired token together sends its refresh token for each, and so does one whose
/// answer was lost. For this long, that gives the same next refresh token and does not count as reuse.
const REPEAT_WITHIN: Duration = Duration::from_secs(30);

pub struct Tokens {
    pub oauth: CallerOAuth,
    pub sign_ins: Arc<SignIns>,
    pub signer: Signer,
}

/// What a person has allowed one client. The names are short, since each call carries them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    #[serde(rename = "s")]
    pub sign_in: String,
    /// A [`digest`] of the client's id.
    #[serde(rename = "c")]
    pub client: String,
    /// The name in `/mcp/<name>`, or `None` for the whole gateway.
    #[serde(rename = "e")]
    pub endpoint: Option<String>,
    /// 0 in the code, and one more in each refresh token.
    #[serde(rename = "n")]
    pub generation: i64,
}

#[derive(Serialize, Deserialize)]
struct Code {
    grant: Grant,
    /// A [`digest`] of the address that the code was sent to.
    redirect: String,
    /// A digest of it, since a code is signed and not encrypted (RFC 7636, section 4.4).
    challenge: String,
    expires: i64,
}

/// With its expiry, in seconds since 1970.
#[derive(Serialize, Deserialize)]
struct Access(Grant, u64);

/// A request to the token endpoint or the revocation endpoint.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    grant_type: String,
    pub client_id: String,
    pub resource: String,
    code: String,
    code_verifier: String,
    redirect_uri: String,
    refresh_token: String,
    token: String,
}

/// The form that a PKCE challenge has.
pub fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

impl Tokens {
    pub fn code(&self, grant: Grant, redirect: &Url, challenge: &str) -> String {
        let expires = (Utc::now() + CODE_LASTS).timestamp();
        self.sign(CODE, &Code { grant, redirect: digest(redirect.as_str()), challenge: digest(challenge), expires })
    }

    /// Answers the token endpoint. `endpoint` is the one that the form's `resource` names, if it names one.
    pub async fn issue(&self, form: &Form, endpoint: Option<String>) -> Result<Value> {
        let (grant, repeats_since) = match form.grant_type.as_str() {
            "authorization_code" => (self.read_code(form)?, Time::MAX_UTC),
            "refresh_token" => {
                let grant = self.verify::<Grant>(REFRESH, &form.refresh_token);
                let unknown = || invalid_grant("the refresh token is not one of this gateway's");
                (grant.ok_or_else(unknown)?, Utc::now() - REPEAT_WITHIN)
            }
            "" => return Err(Error::new("invalid_request", "the form has no `grant_type`")),
            _ => return Err(Error::new("unsupported_grant_type", "use `authorization_code` or `refresh_token`")),
        };
        check_client(&grant, form)?;
        if grant.endpoint.is_some() && !form.resource.is_empty() && endpoint != grant.endpoint {
            return Err(Error::new("invalid_target", "`resource` is not the one that the person allowed"));
        }
        let (sign_ins, recheck) = (&self.sign_ins, self.sign_ins.settings.recheck.0);
        // A token expires when the issuer's word does, so this leaves it at least half of `recheck`.
        let sign_in = match grant.generation {
            0 => sign_ins.current(&grant.sign_in).await?,
            _ => sign_ins.checked_within(&grant.sign_in, recheck / 2).await?,
        };
        let sign_in = sign_in.ok_or_else(|| invalid_grant("the sign-in has ended; sign in again"))?;
        if !sign_ins.rotate(&grant.sign_in, grant.generation, repeats_since).await? {
            let cause = "a code or refresh token was used twice, so someone else may have it";
            sign_ins.end(&grant.sign_in, cause).await?;
            return Err(invalid_grant(format!("{cause}; the sign-in has ended, so sign in again")));
        }
        let next = Grant { generation: grant.generation + 1, ..grant };
        let expires = (sign_in.checked() + recheck).timestamp();
        let access =
            Access(Grant { endpoint: next.endpoint.clone().or(endpoint), ..next.clone() }, expires.unsigned_abs());
        let mut answer = json!({
            "access_token": self.sign(ACCESS, &access),
            "token_type": "Bearer",
            "expires_in": (expires - Utc::now().timestamp()).max(1),
        });
        if !sign_in.caller.scopes.is_empty() {
            answer["scope"] = sign_in.caller.scopes.join(" ").into();
        }
        if sign_in.is_renewable() {
            answer["refresh_token"] = self.sign(REFRESH, &next).into();
        }
        Ok(answer)
    }

    fn read_code(&self, form: &Form) -> Result<Grant> {
        let code = self.verify::<Code>(CODE, &form.code);
        let code = code.ok_or_else(|| invalid_grant("the code is not one of this gateway's"))?;
        if !(43..=128).contains(&form.code_verifier.len()) || digest(&digest(&form.code_verifier)) != code.challenge {
            return Err(invalid_grant("`code_verifier` is not the 43 to 128 characters behind the `code_challenge`"));
        }
        // OAuth 2.1 lets a client leave the address out, since PKCE does its job.
        let is_same = |url: Url| digest(url.as_str()) == code.redirect;
        if !form.redirect_uri.is_empty() && !Url::parse(&form.redirect_uri).is_ok_and(is_same) {
            return Err(invalid_grant("`redirect_uri` is not the address that the code was sent to"));
        }
        if code.expires <= Utc::now().timestamp() {
            return Err(invalid_grant("the code has expired; sign in again"));
        }
        Ok(code.grant)
    }

    /// Ends the sign-in behind either kind of token. By RFC 7009, a token that is none of ours is no error.
    pub async fn revoke(&self, form: &Form) -> Result<()> {
        if form.token.is_empty() {
            return Err(Error::new("invalid_request", "the form has no `token`"));
        }
        let access = || self.verify(ACCESS, &form.token).map(|Access(grant, _)| grant);
        let Some(grant) = self.verify(REFRESH, &form.token).or_else(access) else { return Ok(()) };
        check_client(&grant, form)?;
        Ok(self.sign_ins.end(&grant.sign_in, "the client revoked its token").await?)
    }

    pub async fn verify_access(&self, token: &[u8]) -> std::result::Result<Verified, Rejected> {
        let signer = self.fingerprint();
        let access = str::from_utf8(token).ok().and_then(|token| self.verify(ACCESS, token));
        let Access(grant, expires) = access.ok_or_else(|| Rejected::invalid("was not issued by this gateway"))?;
        if expires <= jsonwebtoken::get_current_timestamp() {
            return Err(Rejected::Expired);
        }
        let sign_in = self.sign_ins.stored(&grant.sign_in).await;
        let sign_in = sign_in.map_err(|error| Rejected::Unavailable(error.to_string()))?.ok_or(Rejected::Revoked)?;
        let reach = grant.endpoint.map_or(Reach::Gateway, |name| Reach::Upstreams(vec![name]));
        let verified = Verified::new(sign_in.claims(), &self.oauth, reach, expires, signer)?;
        Ok(Verified { sign_in: Some(grant.sign_in), ..verified })
    }

    /// Changes when the signing secret is rotated.
    pub fn fingerprint(&self) -> Fingerprint {
        Sha256::digest(self.signer.sign(&["fingerprint"], "")).into()
    }

    fn sign(&self, kind: &str, payload: &impl Serialize) -> String {
        format!("{kind}{}", self.signer.sign_json(&[kind], payload))
    }

    fn verify<T: DeserializeOwned>(&self, kind: &str, token: &str) -> Option<T> {
        self.signer.verify_json(&[kind], token.strip_prefix(kind)?)
    }
}

fn check_client(grant: &Grant, form: &Form) -> Result<()> {
    if grant.client == digest(&form.client_id) { Ok(()) } else { Err(invalid_grant("it was issued to another client")) }
}

fn invalid_grant(cause: impl Into<String>) -> Error {
    Error::new("invalid_grant", cause)
}
