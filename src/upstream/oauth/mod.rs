//! Tidegate as an OAuth client: the tokens that it sends to an upstream, and the sign-in that gets them.

mod challenge;
mod discovery;
mod login;
mod renewal;
mod saved;
mod token;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use http::{HeaderValue, Response, StatusCode, header};
use tokio::sync::Mutex;
use url::{Position, Url};

use self::challenge::Challenge;
pub use self::discovery::{Metadata, document, trusting};
pub use self::login::SignIn;
use self::renewal::{Need, Renewal};
use self::token::Token;
use super::{Body, Failure, Pool};
use crate::config::oauth::is_confidential;
use crate::config::{Grant, Remote, UpstreamTls};
use crate::redact::Masker;
use crate::wire::http1::Request;

/// Puts a current token on each request to one upstream, if it takes one.
pub struct Credential(Option<Arc<Shared>>);

struct Shared {
    remote: Remote,
    held: ArcSwapOption<Held>,
    renewal: Arc<Mutex<Renewal>>,
    /// The second in which the saved login was last read.
    read_at: AtomicU64,
}

struct Held {
    token: Token,
    header: HeaderValue,
    secrets: Vec<String>,
}

impl Credential {
    pub fn new(remote: &Remote) -> Self {
        if remote.headers.contains_key(header::AUTHORIZATION) || !is_confidential(&remote.url) {
            return Self(None);
        }
        let renewal = Arc::new(Mutex::new(Renewal::new(remote)));
        let shared = Shared { remote: remote.clone(), held: None.into(), renewal, read_at: 0.into() };
        shared.current();
        Self(Some(Arc::new(shared)))
    }

    /// Sends `request()`. A server that turns a token down has not acted, so then it is sent again with a new one.
    pub async fn send(
        &self,
        pool: &Pool,
        masker: &Masker,
        request: impl Fn() -> Request,
    ) -> Result<Response<Body>, Failure> {
        let Some(shared) = &self.0 else { return pool.send(request()).await };
        let mut held = shared.current();
        // Calls do not queue behind an early renewal.
        let is_due = |held: &Arc<Held>| held.token.is_due() && shared.renewal.try_lock().is_ok();
        if held.as_ref().map_or(shared.signs_in_itself(), is_due) {
            match Box::pin(shared.renew(held.clone(), Need::Due)).await {
                Ok(renewed) => held = Some(renewed),
                // It is renewed early, so the upstream may well still take it.
                Err(_) if held.is_some() => {}
                Err(failure) => return Err(failure),
            }
        }
        let response = pool.send(shared.sign(request(), held.as_deref(), masker)).await?;
        let Some(need) = shared.need(&response, held.is_some()) else { return Ok(response) };
        drop(response);
        Box::pin(async {
            let mut need = need;
            // A login's next token may be one that another process saved, and that has ended too.
            for _ in 0..if shared.signs_in_itself() { 1 } else { 2 } {
                held = Some(shared.renew(held, need).await?);
                let response = pool.send(shared.sign(request(), held.as_deref(), masker)).await?;
                let Some(unmet) = shared.need(&response, true) else { return Ok(response) };
                need = unmet;
            }
            Err(shared.renewal.lock().await.in_vain(need).await)
        })
        .await
    }
}

impl Shared {
    fn signs_in_itself(&self) -> bool {
        self.remote.oauth.as_ref().is_some_and(|settings| settings.grant == Grant::ClientCredentials)
    }

    /// The token to send. The saved login is read once a second, since the user may sign in, out or as someone else.
    fn current(&self) -> Option<Arc<Held>> {
        let (held, now) = (self.held.load_full(), jsonwebtoken::get_current_timestamp());
        if self.signs_in_itself() || self.read_at.load(Relaxed) == now || self.read_at.swap(now, Relaxed) == now {
            return held;
        }
        let saved = saved::read(&self.remote.login.file).and_then(|login| Held::new(login.token?));
        // Unless a renewal has finished meanwhile.
        self.held.compare_and_swap(&held, saved.clone());
        saved
    }

    fn sign(&self, mut request: Request, held: Option<&Held>, masker: &Masker) -> Request {
        if let Some(held) = held {
            masker.hold(self.remote.url.as_str(), &held.secrets);
            request.header(&header::AUTHORIZATION, &held.header);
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

/// The server's name as a resource (RFC 8707). The query is left out, since it may hold a secret.
fn canonical(url: &Url) -> String {
    url[..if url.path() == "/" { Position::AfterPort } else { Position::AfterPath }].to_owned()
}

/// The upstream's private CA and client certificate are for its own origin alone.
fn tls_for(remote: &Remote, url: &str) -> UpstreamTls {
    match Url::parse(url).is_ok_and(|url| url.origin() == remote.url.origin()) {
        true => remote.tls.clone(),
        false => trusting(remote.oauth.as_ref().and_then(|settings| settings.ca.as_deref())),
    }
}
