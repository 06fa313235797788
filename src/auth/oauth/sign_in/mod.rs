//! Signing a person in at the issuer, for the console, the account page and the authorization server alike.
//!
//! Nothing is stored until the issuer has named the person: the `state` parameter carries the rest, signed and bound
//! to the browser that began. A stored sign-in is believed for `recheck`, and then the issuer is asked again.

mod provider;
mod table;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use self::provider::{Provider, Secrets};
pub use self::table::AllowedClient;
use self::table::{Stored, Table};
use super::claims;
use super::rejected::SignInError::{self, Refused, Unavailable};
use crate::audit::Journal;
use crate::auth::Throttle;
use crate::config::CallerOAuth;
use crate::config::oauth::SignInSettings;
use crate::principal::{Caller, Right, View, Who};
use crate::signer::Signer;
use crate::store::{self, Store, row_id};
use crate::text;
use crate::units::Time;

/// The longest that a sign-in lasts, however often the issuer renews it.
pub const SIGN_IN_LASTS: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The time that a person has to finish at the issuer.
const FINISH_WITHIN: Duration = Duration::from_secs(15 * 60);
/// How long a request waits while another one asks the issuer about the same sign-in, and how often it looks.
const RECHECK_WAIT: Duration = Duration::from_secs(15);
const RECHECK_POLL: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, SignInError>;

/// The gateway's services that sign-ins use.
#[derive(Clone)]
pub struct Backing {
    pub store: Store,
    pub signer: Signer,
    pub journal: Journal,
}

pub struct SignIns {
    oauth: CallerOAuth,
    pub settings: SignInSettings,
    provider: Provider,
    table: Table,
    backing: Backing,
    /// Anyone can bring an invented code, and the issuer would count each against Tidegate's rate limit.
    redemptions: Throttle,
}

/// A person whom the issuer has vouched for.
pub struct SignIn {
    pub caller: Caller,
    stored: Stored,
}

/// The `state` parameter.
#[derive(Serialize, Deserialize)]
struct State<T>(String, #[serde(with = "chrono::serde::ts_seconds")] Time, T);

/// What the issuer sends back through the browser.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    state: String,
    code: String,
    iss: String,
    error: String,
    error_description: String,
}

impl SignIn {
    pub fn id(&self) -> &str {
        &self.stored.id
    }

    pub(super) fn claims(&self) -> &Value {
        &self.stored.claims
    }

    pub(super) fn checked(&self) -> Time {
        self.stored.checked
    }

    /// Whether the issuer can be asked again without the person.
    pub(super) fn is_renewable(&self) -> bool {
        self.stored.refresh_token.is_some()
    }
}

impl SignIns {
    pub(super) fn new(oauth: &CallerOAuth, backing: &Backing) -> Option<Arc<Self>> {
        let settings = oauth.sign_in.clone()?;
        let table = Table::new(&backing.store, &oauth.issuer, settings.client_secret.as_str());
        let provider = Provider::new(oauth, &settings);
        Some(Arc::new(Self {
            oauth: oauth.clone(),
            settings,
            provider,
            table,
            backing: backing.clone(),
            redemptions: Throttle::default(),
        }))
    }

    /// Where to send the browser. `browser` is a secret in its cookie, and `then` comes back from [`Self::finish`].
    pub async fn begin(&self, browser: &str, callback: &str, then: impl Serialize) -> Result<Url> {
        let nonce = hex::encode(store::random::<16>()?);
        let state = State(nonce.clone(), Utc::now() + FINISH_WITHIN, then);
        let state = self.backing.signer.sign_json(&["sign-in state", browser, callback], &state);
        self.provider.sign_in_url(callback, state, self.secrets(nonce)).await
    }

    /// Reads the query that came to `callback`. It fails unless this browser began the sign-in, and otherwise gives
    /// `then` and how the sign-in went. The sign-in is not stored until [`Self::keep`].
    pub async fn finish<T: DeserializeOwned>(
        &self,
        browser: &str,
        callback: &str,
        query: &str,
        peer: IpAddr,
    ) -> Result<(T, Result<SignIn>)> {
        let answer: Answer = serde_urlencoded::from_str(query)
            .map_err(|error| Refused(format!("the issuer's answer can't be read: {error}")))?;
        let state = self.backing.signer.verify_json(&["sign-in state", browser, callback], &answer.state);
        let State(nonce, expires, then) = state.ok_or_else(|| {
            Refused("this sign-in did not begin in this browser, or its cookies are blocked; start again".into())
        })?;
        if self.redemptions.failed(peer).is_err() {
            return Err(Unavailable(
                "too many sign-ins come from this address; load this page again in a moment".into(),
            ));
        }
        Ok((then, self.redeem(callback, answer, nonce, expires).await))
    }

    async fn redeem(&self, callback: &str, answer: Answer, nonce: String, expires: Time) -> Result<SignIn> {
        let (store, checked) = (&self.backing.store, Utc::now());
        let over = || Refused("this sign-in was already finished, or took over 15 minutes; start again".into());
        // An issuer that sees a code twice revokes what it gave for it, so a page that is loaded again stops here.
        if expires <= checked || store.is_spent(nonce.as_bytes()).await? {
            return Err(over());
        }
        self.provider.check_iss(&answer.iss).await?;
        if !answer.error.is_empty() {
            let said = format!("{} {}", answer.error, answer.error_description);
            return Err(Refused(format!("the issuer did not sign you in: {}", text::clip(said.trim_end(), 300))));
        }
        let secrets = self.secrets(nonce.clone());
        let (claims, tokens) = self.provider.redeem(callback, answer.code, secrets).await?;
        if !store.spend(nonce.as_bytes(), expires).await? {
            return Err(over());
        }
        let refresh_token = tokens.refresh_token().map(str::to_owned);
        if refresh_token.is_none() {
            tracing::warn!(
                "the issuer gave no refresh token, so this sign-in ends after {}; let Tidegate's application have \
                 them, and see `oauth.sign_in.scopes` and `oauth.sign_in.parameters`",
                self.settings.recheck
            );
        }
        self.admit(Stored { id: store::random_id("si_")?, claims, refresh_token, checked })
    }

    /// Stores a new sign-in, for a client or else for a browser's session.
    pub async fn keep(&self, sign_in: &SignIn, lasts: Duration, client: Option<&AllowedClient>) -> Result<()> {
        let lasts = if sign_in.is_renewable() { lasts } else { lasts.min(self.settings.recheck.0) };
        Ok(self.table.insert(&sign_in.stored, sign_in.checked() + lasts, client).await?)
    }

    /// The person's clients, each with its sign-in's id and the time of its last check.
    pub async fn clients_of(&self, subject: &str) -> Result<Vec<(String, AllowedClient, Time)>> {
        Ok(self.table.clients_of(subject).await?)
    }

    /// The sign-in, as the issuer saw it at most `recheck` ago. `None` if it has ended.
    pub async fn current(self: &Arc<Self>, id: &str) -> Result<Option<SignIn>> {
        self.checked_within(id, self.settings.recheck.0).await
    }

    /// A person's role now, when they have no browser to show a session with. `None` also if no sign-in of theirs holds.
    pub async fn who_is(self: &Arc<Self>, subject: &str) -> Result<Option<Who>> {
        let Some(latest) = self.table.latest_of(subject).await? else { return Ok(None) };
        Ok(self.current(&latest.id).await?.and_then(|sign_in| self.who(&sign_in)))
    }

    pub(super) async fn checked_within(self: &Arc<Self>, id: &str, age: Duration) -> Result<Option<SignIn>> {
        let asked = Utc::now();
        loop {
            let Some(stored) = self.table.find(id).await? else { return Ok(None) };
            if stored.checked + age > asked {
                return Ok(self.admit(stored).ok());
            }
            if stored.refresh_token.is_none() {
                return Ok(None);
            }
            if Utc::now() > asked + RECHECK_WAIT {
                return Err(Unavailable("the issuer is taking too long to confirm this sign-in".into()));
            }
            // In a task, so that a caller who leaves can't lose a refresh token that the issuer has just replaced.
            let rechecking = tokio::spawn(self.clone().recheck(stored));
            if !rechecking.await.map_err(|error| Unavailable(error.to_string()))?? {
                tokio::time::sleep(RECHECK_POLL).await;
            }
        }
    }

    /// Asks the issuer about the person again. It is false if that is another request's turn.
    async fn recheck(self: Arc<Self>, seen: Stored) -> Result<bool> {
        let Some(mut stored) = self.table.lease(&seen).await? else { return Ok(false) };
        match self.renew(&mut stored).await {
            Err(Refused(cause)) => self.end(&stored.id, &cause).await?,
            outcome => {
                self.table.release(&stored).await?;
                outcome?;
            }
        }
        Ok(true)
    }

    /// Takes the new refresh token first, since the old one is used up even if the rest fails.
    async fn renew(&self, stored: &mut Stored) -> Result<()> {
        let asked = Utc::now();
        let tokens = self.provider.refresh(stored.refresh_token.clone().unwrap_or_default()).await?;
        if let Some(replacement) = tokens.refresh_token() {
            stored.refresh_token = Some(replacement.into());
        }
        stored.claims = self.provider.renewed_claims(&tokens, &stored.claims).await?;
        stored.checked = asked;
        Ok(())
    }

    /// The sign-in as it is stored, without asking the issuer.
    pub(super) async fn stored(&self, id: &str) -> Result<Option<SignIn>> {
        Ok(self.table.find(id).await?.and_then(|stored| self.admit(stored).ok()))
    }

    /// Ends the sign-in, and with it the session or the tokens that rest on it.
    pub async fn end(&self, id: &str, cause: &str) -> Result<()> {
        if let Some(claims) = self.table.end(id).await? {
            let caller = claims::caller(&claims, &self.oauth)?;
            let details = json!({ "key": caller.key, "sign_in": id, "cause": cause });
            let _ = self.backing.journal.event(caller.person(), "sign_in_ended", details).await;
        }
        Ok(())
    }

    /// The person with their role in the console, if they have one.
    pub fn who(&self, sign_in: &SignIn) -> Option<Who> {
        let roles = self.settings.roles.iter();
        let fitting: Vec<_> = roles.filter(|it| claims::first_unmet(sign_in.claims(), &it.claims).is_none()).collect();
        let role = fitting.first().map(|grant| grant.role).filter(|role| role.has(Right::Read))?;
        let selectors = fitting.iter().filter(|grant| grant.role == role).map(|grant| grant.only.clone());
        Some(Who { role, view: View::any_of(selectors.collect()), ..Who::of(&sign_in.caller) })
    }

    pub(super) async fn rotate(&self, id: &str, generation: i64, repeats_since: Time) -> Result<bool> {
        Ok(self.table.rotate(id, generation, repeats_since).await?)
    }

    pub(super) async fn ended_since(&self, since: Time) -> Result<HashSet<String>> {
        Ok(self.table.ended_since(since).await?)
    }

    fn admit(&self, stored: Stored) -> Result<SignIn> {
        let caller = claims::caller(&stored.claims, &self.oauth)?;
        if let Some(name) = claims::first_unmet(&stored.claims, &self.settings.require) {
            let person = caller.person();
            return Err(Refused(format!(
                "{person} may not sign in here: the claim `{name}` does not have a required value"
            )));
        }
        Ok(SignIn { caller, stored })
    }

    /// The PKCE verifier is derived, so that any replica can finish what another began.
    fn secrets(&self, nonce: String) -> Secrets {
        Secrets { verifier: row_id(&[self.backing.signer.sign(&["sign-in verifier"], &nonce).as_bytes()]), nonce }
    }
}
