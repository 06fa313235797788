//! Sends an upstream's current token, and a new one when the upstream asks for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use tokio::sync::Mutex;

use super::assertion;
use super::challenge::Challenge;
use super::renewal::{Need, Renewal, Source};
use super::saved;
use super::token::Token;
use crate::config::oauth::is_confidential;
use crate::config::{Grant, Remote};
use crate::outbound::{Body, Client};
use crate::redact::Masker;
use crate::upstream::failure::Failure;

/// Puts a current token on each request to one upstream, if it takes one.
#[derive(Clone)]
pub struct Credential(Option<Arc<Shared>>);

struct Shared {
    remote: Remote,
    held: ArcSwapOption<Held>,
    renewal: Arc<Mutex<Renewal>>,
    /// Whether a token is had for the asking, with no login.
    signs_in_itself: bool,
    /// The second in which the saved login was last read, if tokens come from one.
    read_at: Option<AtomicU64>,
}

struct Held {
    token: Token,
    header: HeaderValue,
    secrets: Vec<String>,
}

impl Credential {
    pub const NONE: Self = Self(None);

    /// The one that all callers share.
    pub fn new(remote: &Remote) -> Result<Self, String> {
        let settings = remote.oauth.clone().unwrap_or_default();
        // A key that can't sign is reported at the start, and not at the first call.
        settings.private_key.as_ref().map(|key| assertion::sign(key, "", "")).transpose()?;
        if remote.headers.contains_key(header::AUTHORIZATION) || !is_confidential(&remote.url) || settings.per_user {
            return Ok(Self::NONE);
        }
        Ok(match settings.grant {
            Grant::Login => Self::from_source(remote, Source::File, None),
            Grant::ClientCredentials => Self::from_source(remote, Source::ClientCredentials, None),
            Grant::TokenExchange => Self::NONE,
        })
    }

    /// `first` is the token in hand.
    pub fn from_source(remote: &Remote, source: Source, first: Option<Token>) -> Self {
        let shared = Shared {
            remote: remote.clone(),
            held: first.and_then(Held::new).into(),
            signs_in_itself: matches!(source, Source::ClientCredentials | Source::Exchange(_)),
            read_at: matches!(source, Source::File).then(AtomicU64::default),
            renewal: Arc::new(Mutex::new(Renewal::new(remote, source))),
        };
        shared.current();
        Self(Some(Arc::new(shared)))
    }

    /// Has `masker` mask the token in hand before it is first sent.
    pub fn reveal_to(&self, masker: &Masker) {
        if let Some(shared) = &self.0
            && let Some(held) = shared.current()
        {
            masker.hold(shared.remote.url.as_str(), &held.secrets);
        }
    }

    /// Sends `request()`. A server that turns a token down has not acted, so then it is sent again with a new one.
    pub async fn send(
        &self,
        client: &Client,
        idempotent: bool,
        masker: &Masker,
        request: impl Fn() -> Request<Bytes>,
    ) -> Result<Response<Body>, Failure> {
        let Some(shared) = &self.0 else { return Ok(client.send(idempotent, request).await?) };
        let mut held = shared.current();
        // Calls do not queue behind an early renewal.
        let is_due = |held: &Arc<Held>| held.token.is_due() && shared.renewal.try_lock().is_ok();
        if held.as_ref().map_or(shared.signs_in_itself, is_due) {
            match shared.renew(held.clone(), Need::Due).await {
                Ok(renewed) => held = Some(renewed),
                // It is renewed early, so the upstream may well still take it.
                Err(_) if held.is_some() => {}
                Err(failure) => return Err(failure),
            }
        }
        // A login's next token may be one that another process saved, and that has ended too.
        let mut renewals_left = if shared.signs_in_itself { 1 } else { 2 };
        loop {
            let need = {
                let response = client.send(idempotent, || shared.sign(request(), held.as_deref(), masker)).await?;
                let Some(need) = shared.need(&response, held.is_some()) else { return Ok(response) };
                need
            };
            if renewals_left == 0 {
                return Err(shared.renewal.lock().await.give_up(need).await);
            }
            held = Some(shared.renew(held, need).await?);
            renewals_left -= 1;
        }
    }
}

impl Shared {
    /// The token to send. The saved login is read once a second, since the user may sign in, out or as someone else.
    fn current(&self) -> Option<Arc<Held>> {
        let (held, now) = (self.held.load_full(), jsonwebtoken::get_current_timestamp());
        if self.read_at.as_ref().is_none_or(|at| at.load(Relaxed) == now || at.swap(now, Relaxed) == now) {
            return held;
        }
        let saved = saved::read(&self.remote.login.file).and_then(|login| Held::new(login.token?));
        // Unless a renewal has finished meanwhile.
        self.held.compare_and_swap(&held, saved.clone());
        saved
    }

    fn sign(&self, mut request: Request<Bytes>, held: Option<&Held>, masker: &Masker) -> Request<Bytes> {
        if let Some(held) = held {
            masker.hold(self.remote.url.as_str(), &held.secrets);
            request.headers_mut().insert(header::AUTHORIZATION, held.header.clone());
        }
        request
    }

    /// What the response asks of a token, if it is about one.
    fn need(&self, response: &Response<Body>, sent_one: bool) -> Option<Need> {
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                let speaks_oauth = || Challenge::of(response.headers()).is_some() || self.remote.login.file.exists();
                (sent_one || self.remote.oauth.is_some() || speaks_oauth()).then_some(Need::Rejected)
            }
            StatusCode::FORBIDDEN => (Challenge::of(response.headers()))
                .filter(|challenge| challenge.insufficient_scope)
                .map(|challenge| Need::Scopes(challenge.scopes)),
            _ => None,
        }
    }

    /// In a task of its own: a caller that left halfway would lose a refresh token that the issuer has replaced.
    async fn renew(self: &Arc<Self>, old: Option<Arc<Held>>, need: Need) -> Result<Arc<Held>, Failure> {
        let (shared, mut renewal) = (self.clone(), self.renewal.clone().lock_owned().await);
        let renewing = tokio::spawn(async move {
            let old = old.as_ref().map(|held| &held.token);
            if let Some(newer) = shared.held.load_full().filter(|held| Some(&held.token) != old) {
                return Ok(newer);
            }
            let held = Held::new(renewal.next(old, need).await?);
            shared.held.store(held.clone());
            held.ok_or_else(|| Failure::misconfigured("its token can't be sent in a header"))
        });
        renewing.await.unwrap_or_else(|_| Err(Failure::unsent("the gateway is stopping")))
    }
}

impl Held {
    fn new(token: Token) -> Option<Arc<Self>> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.access)).ok()?;
        header.set_sensitive(true);
        let secrets = [&token.access].into_iter().chain(&token.refresh).cloned().collect();
        Some(Arc::new(Self { token, header, secrets }))
    }
}
