//! What a user does on their page: connects an upstream by signing in or by pasting a token, and disconnects it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::oauth::{Login, SignIn};
use super::vault::{Account, Vault};
use crate::audit::Journal;
use crate::config::{Remote, Target, Upstream, UserCredential};
use crate::principal::Caller;
use crate::signer::Signer;
use crate::store;
use crate::units::Time;

const SIGN_IN_LASTS: Duration = Duration::from_secs(10 * 60);
/// A shorter one would not be masked in results.
const TOKEN_LENGTH: RangeInclusive<usize> = 16..=8192;

#[derive(Clone)]
pub struct Connections {
    pub vault: Vault,
    journal: Journal,
    signer: Signer,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's request can't be acted on.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Issuer(String),
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Serialize, Deserialize)]
struct Pending {
    sign_in: SignIn,
    /// Names the browser's session.
    browser: String,
    expires: Time,
}

impl Connections {
    pub fn new(vault: &Vault, journal: &Journal, signer: &Signer) -> Self {
        Self { vault: vault.clone(), journal: journal.clone(), signer: signer.clone() }
    }

    /// The link by which a caller connects. It gives no right and names nobody: whoever opens it must sign in.
    pub fn link(&self, base: &str, caller: &Caller, upstream: &Upstream) -> String {
        let tag = self.signer.sign(&["connect", &Account::new(caller, upstream).id], "");
        format!("{base}/account/connect/{}?for={}", upstream.name, tag.trim_start_matches('.'))
    }

    /// Whether the link with this `for` was given to this person.
    pub fn is_own_link(&self, caller: &Caller, upstream: &Upstream, tag: &str) -> bool {
        self.signer.verify(&["connect", &Account::new(caller, upstream).id], &format!(".{tag}")).is_some()
    }

    /// Gives the address at the upstream's issuer to which the browser must go.
    pub async fn begin(&self, caller: &Caller, upstream: &Upstream, base: &str, browser: &str) -> Result<Url, Error> {
        let (account, remote) = (Account::new(caller, upstream), signed_in_to(upstream)?);
        // One address for each upstream, so that no issuer's answer can be taken for another's.
        let redirect = format!("{base}/account/callback/{}", upstream.name);
        let earlier = self.vault.read(&account).await?;
        let sign_in = SignIn::begin(remote, &redirect, &[], earlier).await.map_err(Error::Issuer)?;
        let url = sign_in.url.clone();
        let pending = Pending { sign_in, browser: browser.to_owned(), expires: Utc::now() + SIGN_IN_LASTS };
        self.vault.begin(&account, &pending).await?;
        Ok(url)
    }

    /// Takes the query with which the issuer sent the browser back. Only the person and the browser that began may.
    pub async fn finish(
        &self,
        caller: &Caller,
        upstream: &Upstream,
        query: &HashMap<String, String>,
        browser: &str,
    ) -> Result<(), Error> {
        let (account, remote) = (Account::new(caller, upstream), signed_in_to(upstream)?);
        let is_same = |a: &str, b: &str| verify_slices_are_equal(a.as_bytes(), b.as_bytes()).is_ok();
        let fits = |pending: &Pending| {
            query.get("state").is_some_and(|state| is_same(state, &pending.sign_in.state))
                && is_same(browser, &pending.browser)
                && Utc::now() < pending.expires
        };
        let Some(pending) = self.vault.finish(&account, fits).await? else {
            let cause = "this sign-in was not begun by you in this browser, was already used, or took more than \
                         10 minutes, so nothing was connected";
            return Err(Error::Refused(cause.into()));
        };
        let earlier = self.vault.read(&account).await?;
        let login = pending.sign_in.redeem(remote, query, earlier).await.map_err(Error::Refused)?;
        self.connect(caller, upstream, &login).await
    }

    pub async fn paste(&self, caller: &Caller, upstream: &Upstream, pasted: &str) -> Result<(), Error> {
        if upstream.user_credential() != Some(UserCredential::Pasted) {
            return Err(Error::Refused(format!("{} takes no pasted token", upstream.name)));
        }
        let token = pasted.trim();
        let token = token.strip_prefix("Bearer ").unwrap_or(token).trim();
        if !TOKEN_LENGTH.contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let (least, most) = TOKEN_LENGTH.into_inner();
            return Err(Error::Refused(format!(
                "a token has {least} to {most} ASCII characters and no spaces; copy it again, and nothing else"
            )));
        }
        self.connect(caller, upstream, &token).await
    }

    /// Erases the credential, and asks its issuer to revoke it. `upstream` is `None` if `name` has left the config.
    pub async fn disconnect(&self, caller: &Caller, name: &str, upstream: Option<&Upstream>) -> Result<(), Error> {
        let mut revocable = None;
        if let Some(upstream) = upstream
            && let Ok(remote) = signed_in_to(upstream)
        {
            revocable = self.vault.read::<Login>(&Account::new(caller, upstream)).await?.map(|login| (login, remote));
        }
        if !self.vault.disconnect(&Account::named(caller, name)).await? {
            return Ok(());
        }
        let revoked = match revocable {
            Some((login, remote)) => login.revoke(remote).await,
            None => false,
        };
        let details = json!({ "upstream": name, "key": caller.key, "revoked_at_issuer": revoked });
        // The credential has gone even if the log can't say so yet.
        let _ = self.journal.event(caller.person(), "upstream_disconnected", details).await;
        Ok(())
    }

    /// Recorded first, so that no connection is without its record.
    async fn connect(&self, caller: &Caller, upstream: &Upstream, secret: &impl Serialize) -> Result<(), Error> {
        let details = json!({ "upstream": upstream.name, "key": caller.key });
        let recorded = self.journal.event(caller.person(), "upstream_connected", details).await;
        recorded.map_err(|error| Error::Unavailable(error.to_string()))?;
        Ok(self.vault.connect(&Account::new(caller, upstream), secret).await?)
    }
}

fn signed_in_to(upstream: &Upstream) -> Result<&Remote, Error> {
    match (&upstream.target, upstream.user_credential()) {
        (Target::Remote(remote), Some(UserCredential::Login)) => Ok(remote),
        _ => Err(Error::Refused(format!("users don't sign in to {}", upstream.name))),
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
