//! Finds out who sent an HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode, header};

use crate::auth::oauth::sign_in::{Backing, SignIns};
use crate::auth::oauth::{self, Verifier};
use crate::auth::{Identity, Keys, Rejected, Throttle};
use crate::config::{Auth, Config, File};
use crate::pipeline::{Refusal, Services};
use crate::principal::{Caller, Right};

static API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub struct Callers {
    anonymous: Arc<Identity>,
    keys: Keys,
    throttle: Arc<Throttle>,
    pub(in crate::server) backing: Backing,
    verifier: ArcSwapOption<Verifier>,
}

#[derive(Debug, thiserror::Error)]
enum Failed {
    #[error("{0}")]
    Key(Rejected),
    #[error("{0}")]
    Token(oauth::Rejected),
}

impl Callers {
    pub fn new(services: &Services, file: &File) -> Self {
        let (store, signer, journal) = (services.store.clone(), services.signer.clone(), services.journal.clone());
        let backing = Backing { store, signer, journal };
        Self {
            anonymous: Arc::new(Identity::new(Caller::agent("anonymous"))),
            keys: services.keys.clone(),
            throttle: services.throttle.clone(),
            verifier: Verifier::start(file, &backing).into(),
            backing,
        }
    }

    /// Tokens that were accepted stay so, unless the settings that they were checked by have changed.
    pub fn reload(&self, old: &File, new: &File) {
        if (&old.oauth, &old.public_url) != (&new.oauth, &new.public_url) {
            self.verifier.store(Verifier::start(new, &self.backing));
        }
    }

    pub(in crate::server) fn verifier(&self) -> Option<Arc<Verifier>> {
        self.verifier.load_full()
    }

    /// `None` unless the config has `oauth.sign_in`.
    pub fn sign_ins(&self) -> Option<Arc<SignIns>> {
        self.verifier()?.sign_ins.clone()
    }

    /// `upstream` is the upstream or endpoint that the request's path names.
    pub(super) async fn authenticate(
        &self,
        upstream: Option<&str>,
        head: &Parts,
        peer: IpAddr,
        config: &Config,
    ) -> Result<Arc<Identity>, Refusal> {
        if config.file.auth == Auth::None {
            return Ok(self.anonymous.clone());
        }
        let (first, second) = match (api_key(&head.headers), bearer(&head.headers)) {
            // A token names a person, so it comes before a key. Between two keys, `X-API-Key` comes first.
            (Some(key), Some(bearer)) if matches!(self.keys.authenticate(bearer), Err(Rejected::Malformed)) => {
                (bearer, Some(key))
            }
            (Some(key), bearer) => (key, bearer),
            (None, Some(bearer)) => (bearer, None),
            (None, None) => {
                return Err(self.challenge(StatusCode::UNAUTHORIZED, "the request has no key".into(), None, head));
            }
        };
        // Either header may be meant for something else on the way, such as an API gateway.
        let mut foreign = None;
        for credential in std::iter::once(first).chain(second) {
            match self.identify(credential, upstream, config).await {
                Ok(identity) if identity.caller.role.has(Right::Call) => return Ok(identity),
                Ok(auditor) => {
                    let cause =
                        format!("`{}` is an auditor's key, which reads the log and calls no tools", auditor.caller.key);
                    return Err(self.challenge(StatusCode::FORBIDDEN, cause, Some("invalid_token"), head));
                }
                Err(failed) if failed.may_be_foreign() => foreign = foreign.or(Some(failed)),
                Err(failed) => return Err(self.refuse(failed, head, peer)),
            }
        }
        Err(self.refuse(foreign.unwrap_or(Failed::Key(Rejected::Malformed)), head, peer))
    }

    async fn identify(
        &self,
        credential: &[u8],
        upstream: Option<&str>,
        config: &Config,
    ) -> Result<Arc<Identity>, Failed> {
        match self.keys.authenticate(credential) {
            Err(Rejected::Malformed) if let Some(verifier) = self.verifier() => {
                let admitted = verifier.verify(credential, upstream).await.map_err(Failed::Token)?;
                if admitted.groups_left_out && config.policy.reads_groups() {
                    return Err(Failed::Token(oauth::Rejected::GroupsLeftOut));
                }
                Ok(admitted.identity)
            }
            // Boxed, since only a key that is not cached needs room for a query.
            Err(Rejected::Unknown) => Box::pin(self.keys.authenticate_fresh(credential)).await.map_err(Failed::Key),
            outcome => outcome.map_err(Failed::Key),
        }
    }

    /// Only what may be a guess is throttled: a client renews an expired token only if it sees the 401.
    fn refuse(&self, failed: Failed, head: &Parts, peer: IpAddr) -> Refusal {
        let (status, error) = match &failed {
            Failed::Key(Rejected::StoreDown) | Failed::Token(oauth::Rejected::Unavailable(_)) => {
                return Refusal::unavailable(failed);
            }
            Failed::Key(_) | Failed::Token(oauth::Rejected::Invalid(_))
                if let Err(wait) = self.throttle.failed(peer) =>
            {
                return Refusal::Throttled { wait };
            }
            Failed::Token(oauth::Rejected::Scope(_)) => (StatusCode::FORBIDDEN, "insufficient_scope"),
            // A 401 would have the client fetch the same token again.
            Failed::Token(oauth::Rejected::GroupsLeftOut) => (StatusCode::FORBIDDEN, "invalid_token"),
            _ => (StatusCode::UNAUTHORIZED, "invalid_token"),
        };
        self.challenge(status, failed.to_string(), Some(error), head)
    }

    fn challenge(&self, status: StatusCode, cause: String, error: Option<&str>, head: &Parts) -> Refusal {
        let challenge = match self.verifier() {
            Some(verifier) => verifier.resource.challenge(head.uri.path(), error),
            None => error.map_or_else(|| "Bearer".into(), |error| format!("Bearer error=\"{error}\"")),
        };
        Refusal::Unauthenticated { status, cause, challenge }
    }
}

impl Failed {
    /// Whether nothing shows that the credential is one for this gateway.
    fn may_be_foreign(&self) -> bool {
        use oauth::Rejected::{Invalid, Unavailable};
        matches!(self, Self::Key(Rejected::Malformed) | Self::Token(Invalid(_) | Unavailable(_)))
    }
}

/// The key in `X-API-Key`, or else in `Authorization: Bearer`.
pub fn presented(headers: &HeaderMap) -> Option<&[u8]> {
    api_key(headers).or_else(|| bearer(headers))
}

/// The request's query, less each parameter that repeats a credential of its headers. Some clients send both.
pub(super) fn query_without_credentials(head: &Parts) -> Option<Box<str>> {
    let query = head.uri.query()?;
    let credentials = [api_key(&head.headers), bearer(&head.headers)];
    let repeats_one = |parameter: &str| {
        let value = url::form_urlencoded::parse(parameter.as_bytes()).next().map(|(_, value)| value);
        let last_word = value.as_deref().and_then(|value| value.split_whitespace().next_back());
        last_word.is_some_and(|word| credentials.contains(&Some(word.as_bytes())))
    };
    let kept = query.split('&').filter(|parameter| !repeats_one(parameter)).collect::<Vec<_>>();
    (!kept.is_empty()).then(|| kept.join("&").into())
}

fn api_key(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(&API_KEY).map(|key| key.as_bytes().trim_ascii())
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}
