//! From the claims of a token with a good signature to a caller.

use std::sync::Arc;

use jsonwebtoken::get_current_timestamp as now;
use serde_json::Value;

use super::keys::Fingerprint;
use super::rejected::Rejected;
use super::resource::{Reach, Resource};
use crate::auth::Identity;
use crate::config::CallerOAuth;
use crate::config::oauth::WantedClaims;
use crate::principal::{Caller, Claims};
use crate::text;

/// How many seconds the issuer's clock may be ahead of ours.
const SKEW: f64 = 60.0;
const MAX_SUBJECT: usize = 255;

pub struct Verified {
    pub identity: Arc<Identity>,
    /// In seconds since 1970.
    pub expires: u64,
    pub signer: Fingerprint,
    pub reach: Reach,
    pub groups_left_out: bool,
    /// The sign-in that the token ends with, if Tidegate issued it.
    pub sign_in: Option<String>,
}

/// The caller behind a token that is good for the request.
pub struct Admitted {
    pub identity: Arc<Identity>,
    /// The caller is in groups that the token does not name.
    pub groups_left_out: bool,
}

impl Verified {
    pub fn new(
        claims: &Value,
        settings: &CallerOAuth,
        reach: Reach,
        expires: u64,
        signer: Fingerprint,
    ) -> Result<Self, Rejected> {
        let caller = caller(claims, settings)?;
        check_scopes(&caller, settings)?;
        let groups_left_out = is_left_out(claims, groups_claim(settings));
        Ok(Self { identity: Arc::new(Identity::new(caller)), expires, signer, reach, groups_left_out, sign_in: None })
    }

    pub fn admit(&self, upstream: Option<&str>) -> Result<Admitted, Rejected> {
        if self.expires <= now() {
            return Err(Rejected::Expired);
        }
        match &self.reach {
            Reach::Upstreams(names) if !names.iter().any(|name| Some(name.as_str()) == upstream) => {
                Err(Rejected::invalid("has another upstream or endpoint as its audience"))
            }
            _ => Ok(Admitted { identity: self.identity.clone(), groups_left_out: self.groups_left_out }),
        }
    }
}

pub fn check(
    claims: &Value,
    signer: Fingerprint,
    settings: &CallerOAuth,
    resource: &Resource,
) -> Result<Verified, Rejected> {
    if claims["iss"].as_str().map(|issuer| issuer.trim_end_matches('/')) != Some(settings.issuer.trim_end_matches('/'))
    {
        return Err(Rejected::invalid(format!("does not have {} as its issuer", settings.issuer)));
    }
    let audiences = strings(claim(claims, settings.audience_claim.as_deref().unwrap_or("aud")));
    let reach = resource.reach(&audiences).ok_or_else(|| {
        Rejected::invalid(
            "does not have this gateway as its audience (see `oauth.audience` and `oauth.audience_claim`)",
        )
    })?;
    let expires = claims["exp"].as_f64().ok_or_else(|| Rejected::invalid("has no expiry"))? as u64;
    if expires <= now() {
        return Err(Rejected::Expired);
    }
    if claims.get("nbf").is_some_and(|start| start.as_f64().is_none_or(|start| start > now() as f64 + SKEW)) {
        return Err(Rejected::invalid("is not valid yet"));
    }
    if claims.get("cnf").is_some() {
        return Err(Rejected::invalid("is bound to a key of the client's, and the gateway takes only bearer tokens"));
    }
    // An issuer that serves the public, as Google does, may sign a token with our audience for anyone.
    if let Some(name) = settings.sign_in.as_ref().and_then(|sign_in| first_unmet(claims, &sign_in.require)) {
        return Err(Rejected::invalid(format!("does not have a required value in its claim `{name}`")));
    }
    Verified::new(claims, settings, reach, expires, signer)
}

/// The caller that the claims describe: the same one for a token, the console and the account page.
pub fn caller(claims: &Value, settings: &CallerOAuth) -> Result<Caller, Rejected> {
    let subject = name(&claims["sub"]).ok_or_else(|| Rejected::invalid("has no subject of 1 to 255 visible bytes"))?;
    let scopes = match &settings.scope_claims {
        Some(paths) => paths.iter().flat_map(|path| strings(claim(claims, path))).collect(),
        None => strings(claims.get("scope").unwrap_or(&claims["scp"])),
    };
    let owner = settings.owner_claim.as_deref().and_then(|path| name(vouched(claims, path)));
    let mut caller = Caller {
        owner: Some(owner.unwrap_or(subject).to_owned()),
        groups: strings(claim(claims, groups_claim(settings))).into_iter().map(str::to_owned).collect(),
        scopes: scopes.iter().flat_map(|words| words.split_whitespace()).map(str::to_owned).collect(),
        claims: Claims::new(claims.as_object().cloned().unwrap_or_default()),
        ..Caller::token(&settings.issuer, subject)
    };
    if let Some(plan) = &settings.plan {
        caller.plan.clone_from(plan);
    }
    Ok(caller)
}

pub fn check_scopes(caller: &Caller, settings: &CallerOAuth) -> Result<(), Rejected> {
    let lacking = settings.scopes.iter().find(|scope| !caller.scopes.contains(scope));
    lacking.map_or(Ok(()), |scope| Err(Rejected::Scope(scope.clone())))
}

/// The first of the wanted claims that has none of its values.
pub fn first_unmet<'a>(claims: &Value, wanted: &'a WantedClaims) -> Option<&'a str> {
    let is_met = |path: &str, value: &str| {
        let is_same = |held: &&str| *held == value || (path == "email" && held.eq_ignore_ascii_case(value));
        strings(vouched(claims, path)).iter().any(is_same)
    };
    let unmet = wanted.iter().find(|(path, values)| !values.iter().any(|value| is_met(path, value)));
    unmet.map(|(path, _)| path.as_str())
}

/// The claim, unless it is an email address that the issuer marks as unverified: that could be anyone's.
fn vouched<'a>(claims: &'a Value, path: &str) -> &'a Value {
    let is_unverified = claims["email_verified"] == false || claims["email_verified"] == "false";
    if path == "email" && is_unverified { &Value::Null } else { claim(claims, path) }
}

pub fn groups_claim(settings: &CallerOAuth) -> &str {
    settings.groups_claim.as_deref().unwrap_or("groups")
}

/// Whether the token says that the claim's value is elsewhere: as a distributed claim of OpenID Connect, or by one of
/// Entra's markers for a user in too many groups.
fn is_left_out(claims: &Value, path: &str) -> bool {
    let is_distributed =
        |name: &str| !claims["_claim_names"][name].is_null() || !claims[format!("{name}:src1")].is_null();
    let has_groups = !claims["hasgroups"].is_null() && claims["hasgroups"] != false;
    is_distributed(path) || path.split('.').next().is_some_and(is_distributed) || (path == "groups" && has_groups)
}

/// A claim's own name may hold dots, as a URL does, so the whole name is tried first.
pub fn claim<'a>(claims: &'a Value, path: &str) -> &'a Value {
    claims.get(path).unwrap_or_else(|| path.split('.').fold(claims, |value, key| &value[key]))
}

fn name(value: &Value) -> Option<&str> {
    value.as_str().filter(|name| (1..=MAX_SUBJECT).contains(&name.len()) && !name.chars().any(text::is_hidden))
}

/// One string, or those of a list.
fn strings(value: &Value) -> Vec<&str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str).collect()
}
