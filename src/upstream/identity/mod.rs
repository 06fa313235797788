//! The JWT by which an upstream knows who is calling, and that a person approved exactly this call.

mod digest;
mod keys;

use std::collections::VecDeque;

use http::HeaderValue;
use jsonwebtoken::get_current_timestamp as now;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::digest::of as arguments_digest;
pub(crate) use self::keys::rotate;
pub use self::keys::{IdentityKeys, KEYS_PATH};
use crate::principal::Caller;
use crate::redact::Masker;

/// In seconds.
const LIFE: u64 = 120;
/// A masker remembers one earlier token, so with this every token is masked for as long as it is valid.
const REUSE: u64 = LIFE / 2;
/// How many of a caller's tokens for approved calls stay masked.
const MAX_APPROVED: usize = 64;

/// Says who one caller is, to one audience.
pub struct Assertion {
    keys: IdentityKeys,
    claims: Value,
    /// An upstream may repeat a token, and the caller could then take it there past the gateway.
    masker: Masker,
    fresh: Mutex<Option<Fresh>>,
    approved: Mutex<VecDeque<String>>,
}

struct Fresh {
    header: HeaderValue,
    key_id: String,
    issued: u64,
}

/// The claim that says who approved a call, and which.
#[derive(Serialize)]
pub struct Approval {
    pub id: String,
    /// The request's id in the log.
    pub call_id: String,
    pub approved_by: Vec<String>,
    pub method: String,
    /// The tool or prompt, or the resource's URI.
    pub name: String,
    pub arguments_sha256: String,
}

impl Assertion {
    pub fn new(keys: &IdentityKeys, issuer: &str, audience: &str, caller: &Caller, masker: &Masker) -> Self {
        let mut claims = json!({ "iss": issuer, "aud": audience, "sub": caller.key, "groups": caller.groups });
        if let Some(owner) = &caller.owner {
            claims["owner"] = owner.as_str().into();
        }
        Self { keys: keys.clone(), claims, masker: masker.clone(), fresh: None.into(), approved: Mutex::default() }
    }

    /// The token for an ordinary call, which is signed once and reused while it is fresh.
    pub fn header(&self) -> Result<HeaderValue, String> {
        let (key, mut fresh) = (self.keys.signing()?, self.fresh.lock());
        let is_fresh = |it: &&Fresh| it.key_id == key.id && (it.issued..it.issued + REUSE).contains(&now());
        if let Some(fresh) = fresh.as_ref().filter(is_fresh) {
            return Ok(fresh.header.clone());
        }
        let issued = now();
        let token = key.sign(&self.claims_at(issued))?;
        let header = sensitive(&token)?;
        self.masker.hold("identity", &[token]);
        *fresh = Some(Fresh { header: header.clone(), key_id: key.id.clone(), issued });
        Ok(header)
    }

    /// A token for one request alone.
    pub fn approved(&self, approval: &Approval) -> Result<HeaderValue, String> {
        let mut claims = self.single_use_claims()?;
        claims["approval"] = json!(approval);
        let token = self.keys.signing()?.sign(&claims)?;
        let header = sensitive(&token)?;
        let mut approved = self.approved.lock();
        approved.push_front(token);
        approved.truncate(MAX_APPROVED);
        self.masker.hold("approved", approved.make_contiguous());
        Ok(header)
    }

    /// A new token that is not for a header.
    pub fn token(&self) -> Result<String, String> {
        self.keys.signing()?.sign(&self.single_use_claims()?)
    }

    fn single_use_claims(&self) -> Result<Value, String> {
        let mut claims = self.claims_at(now());
        claims["jti"] = hex::encode(crate::store::random::<16>().map_err(|error| error.to_string())?).into();
        Ok(claims)
    }

    fn claims_at(&self, issued: u64) -> Value {
        let mut claims = self.claims.clone();
        // Some verifiers refuse a token from their future, so this allows for a clock that is a little behind.
        claims["iat"] = issued.saturating_sub(10).into();
        claims["exp"] = (issued + LIFE).into();
        claims
    }
}

fn sensitive(token: &str) -> Result<HeaderValue, String> {
    let mut header = HeaderValue::from_str(token).map_err(|error| error.to_string())?;
    header.set_sensitive(true);
    Ok(header)
}
