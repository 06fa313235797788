//! What goes upstream for one caller alone: who they are, and their own credential.

use std::convert::Infallible;
use std::sync::{Arc, Weak};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quick_cache::sync::Cache;
use serde_json::Value;

use super::failure::Failure;
use super::identity::{Approval, Assertion, IdentityKeys};
use super::oauth::{Credential, Proof, Source, plain_url};
use super::vault::{Connection, Vault};
use crate::auth::oauth::base_of;
use crate::config::UserCredential::{Exchanged, Login, Pasted};
use crate::config::{Config, Fact, IDENTITY_HEADER, Identity, PerCaller, Remote, Subject, Target, Upstream};
use crate::principal::Caller;
use crate::redact::Masker;
use crate::store::row_id;

/// Past this, those that are used least are dropped, and made again when they are needed.
const MAX_CALLERS: usize = 20_000;
/// A caller's name keeps what an address or a subject has. Nothing is left that separates parts of a header.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'@')
    .remove(b'+')
    .remove(b':')
    .remove(b'/')
    .remove(b'|');

/// The [`Personal`] that a holder's last request to an upstream had.
type Latest = Arc<Mutex<Weak<Personal>>>;

/// Makes and keeps each caller's [`Personal`].
#[derive(Clone)]
pub struct Personals {
    pub keys: IdentityKeys,
    pub vault: Vault,
    cache: Arc<Cache<String, Arc<Personal>>>,
    latest: Arc<Cache<([u8; 32], String), Latest>>,
}

pub struct Personal {
    /// Knows this caller's tokens, and no other caller's.
    pub masker: Masker,
    /// Differs between callers who must not share cookies, sessions or children.
    pub holder: String,
    /// Differs between callers to whom the upstream may show different tools.
    pub viewer: String,
    pub connection: Option<Arc<Connection>>,
    /// `None` if the upstream's shared one is used.
    pub(super) credential: Option<Credential>,
    pub(super) env: Vec<(String, String)>,
    headers: HeaderMap,
    assertion: Option<Assertion>,
    /// A reload replaces it, and with it all of this.
    upstream: Arc<Upstream>,
    latest: Latest,
}

/// Whom a [`Personal`] is for.
pub struct Sender<'a> {
    pub config: &'a Config,
    pub upstream: &'a Arc<Upstream>,
    pub caller: &'a Caller,
    pub headers: &'a HeaderMap,
    /// `None` where users don't connect, and for the person at this machine, who has `tidegate login`.
    pub connection: Option<Arc<Connection>>,
}

impl Personals {
    pub fn new(keys: IdentityKeys, vault: Vault) -> Self {
        Self { keys, vault, cache: Arc::new(Cache::new(MAX_CALLERS)), latest: Arc::new(Cache::new(MAX_CALLERS)) }
    }

    pub async fn get(&self, sender: Sender<'_>, settings: &PerCaller) -> Result<Arc<Personal>, Failure> {
        let Caller { key, owner, plan, groups, scopes, .. } = sender.caller;
        let connection = sender.connection.as_ref().map_or("", |connection| connection.id.as_str());
        let holder = row_id(&[key.as_bytes(), owner.as_deref().unwrap_or_default().as_bytes(), connection.as_bytes()]);
        let viewer = row_id(&[holder.as_bytes(), format!("{plan:?}{groups:?}{scopes:?}").as_bytes()]);
        let token =
            (settings.credential == Some(Exchanged)).then(|| own_token(sender.caller, sender.headers)).flatten();
        let id = row_id(&[&sender.upstream.place, viewer.as_bytes(), token.unwrap_or_default().as_bytes()]);
        self.cache.remove_if(&id, |known| !Arc::ptr_eq(&known.upstream, sender.upstream));
        let making = async { Box::pin(self.make(&sender, settings, (holder, viewer), token)).await.map(Arc::new) };
        let personal = self.cache.get_or_insert_async(&id, making).await?;
        *personal.latest.lock() = Arc::downgrade(&personal);
        Ok(personal)
    }

    async fn make(
        &self,
        sender: &Sender<'_>,
        settings: &PerCaller,
        (holder, viewer): (String, String),
        callers_token: Option<&str>,
    ) -> Result<Personal, Failure> {
        let (masker, caller) = (sender.config.masker.fork(), sender.caller);
        let pasted = match settings.credential {
            Some(Pasted) => self.pasted(sender.connection.as_deref()).await?,
            _ => String::new(),
        };
        masker.hold("pasted", std::slice::from_ref(&pasted));
        let text_of = |fact| match fact {
            Fact::Key => escaped(std::slice::from_ref(&caller.key)),
            Fact::Owner => escaped(caller.owner.as_slice()),
            Fact::Plan => escaped(std::slice::from_ref(&caller.plan)),
            Fact::Groups => escaped(&caller.groups),
            Fact::Scopes => escaped(&caller.scopes),
            Fact::PersonalToken => pasted.clone(),
        };
        let mut headers = HeaderMap::new();
        for (name, template) in &settings.headers {
            let mut value = HeaderValue::from_bytes(template.fill(text_of).trim().as_bytes())
                .map_err(|_| Failure::misconfigured(format!("its header {name} has a control character")))?;
            value.set_sensitive(true);
            headers.insert(name.clone(), value);
        }
        let env = settings.env.iter().map(|(name, template)| (name.clone(), template.fill(text_of))).collect();

        let (mut assertion, mut credential) = (None, None);
        if let Target::Remote(remote) = &sender.upstream.target {
            if settings.identity == Identity::Signed {
                assertion = Some(self.assertion(sender, &plain_url(&remote.url), &masker).await?);
            }
            credential = match settings.credential {
                Some(Login) => Some(self.login(remote, sender.connection.as_ref(), &masker).await?),
                Some(Exchanged) => {
                    let proof = self.proof(sender, remote, callers_token, &masker).await?;
                    Some(Credential::from_source(remote, Source::Exchange(Box::new(proof)), None))
                }
                Some(Pasted) => Some(Credential::NONE),
                None => headers.contains_key(header::AUTHORIZATION).then_some(Credential::NONE),
            };
        }
        let (connection, upstream) = (sender.connection.clone(), sender.upstream.clone());
        let new = || Ok::<_, Infallible>(Latest::default());
        let Ok(latest) = self.latest.get_or_insert_with(&(upstream.place, holder.clone()), new);
        Ok(Personal { latest, masker, holder, viewer, connection, credential, env, headers, assertion, upstream })
    }

    async fn pasted(&self, connection: Option<&Connection>) -> Result<String, Failure> {
        let Some(connection) = connection else {
            return Err(Failure::misconfigured("it takes each user's own token, which only `tidegate serve` keeps"));
        };
        self.vault.read(&connection.account).await.map_err(unavailable)?.ok_or_else(undecryptable)
    }

    async fn login(
        &self,
        remote: &Remote,
        connection: Option<&Arc<Connection>>,
        masker: &Masker,
    ) -> Result<Credential, Failure> {
        let Some(connection) = connection else { return Ok(Credential::from_source(remote, Source::File, None)) };
        let login = self.vault.read::<super::oauth::Login>(&connection.account).await.map_err(unavailable)?;
        let token = login.ok_or_else(undecryptable)?.token;
        let credential = Credential::from_source(remote, Source::User(self.vault.clone(), connection.clone()), token);
        credential.reveal_to(masker);
        Ok(credential)
    }

    async fn proof(
        &self,
        sender: &Sender<'_>,
        remote: &Remote,
        callers_token: Option<&str>,
        masker: &Masker,
    ) -> Result<Proof, Failure> {
        let settings = remote.oauth.clone().unwrap_or_default();
        if settings.subject == Some(Subject::Identity) {
            let assertion = self.assertion(sender, &settings.issuer.unwrap_or_default(), masker).await?;
            return Ok(Proof::Identity(assertion));
        }
        let cause = "its token is got in exchange for the caller's, and this caller has none; sign in with OAuth \
                     in place of a key, or have the operator set `oauth.subject: identity`";
        callers_token.map(|token| Proof::Token(token.to_owned())).ok_or_else(|| Failure::of_user(cause))
    }

    async fn assertion(&self, sender: &Sender<'_>, audience: &str, masker: &Masker) -> Result<Assertion, Failure> {
        self.keys.ensure().await.map_err(unavailable)?;
        let issuer = sender.config.file.public_url.as_ref().map_or_else(|| "tidegate".into(), base_of);
        Ok(Assertion::new(&self.keys, &issuer, audience, sender.caller, masker))
    }
}

impl Personal {
    /// For a session that outlasts a reload or its caller's token: what the same holder's last request had.
    pub(super) fn latest(self: &Arc<Self>) -> Arc<Self> {
        self.latest.lock().upgrade().unwrap_or_else(|| self.clone())
    }

    /// Adds the caller's headers to a request, in place of any of the same name. `headers` has an identity already
    /// only if the call was approved, since a caller's own is never passed on.
    pub(super) fn add_to(&self, headers: &mut HeaderMap, identity: Option<&HeaderValue>) {
        headers.extend(self.headers.clone());
        if let Some(identity) = identity {
            headers.entry(IDENTITY_HEADER).or_insert_with(|| identity.clone());
        }
    }

    pub(super) fn identity(&self) -> Result<Option<HeaderValue>, Failure> {
        self.assertion.as_ref().map(Assertion::header).transpose().map_err(Failure::unsent)
    }

    pub(super) fn approved(&self, approval: &Approval) -> Result<Option<HeaderValue>, Failure> {
        self.assertion.as_ref().map(|it| it.approved(approval)).transpose().map_err(Failure::unsent)
    }
}

fn escaped(values: &[String]) -> String {
    values.iter().map(|value| utf8_percent_encode(value, ESCAPED).to_string()).collect::<Vec<_>>().join(",")
}

/// The token that the caller came with. The other header may hold a credential for something else on the way.
fn own_token<'a>(caller: &Caller, headers: &'a HeaderMap) -> Option<&'a str> {
    let subject = caller.key.strip_prefix("jwt:")?;
    let values = ["authorization", "x-api-key"].into_iter().filter_map(|name| headers.get(name)?.to_str().ok());
    let names_subject = |token: &str| {
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
        Some(claims["sub"] == subject)
    };
    values.filter_map(|value| value.split_whitespace().next_back()).find(|token| names_subject(token) == Some(true))
}

fn unavailable(error: crate::store::Error) -> Failure {
    Failure::unsent(format!("the caller's credential for it is not at hand: {error}"))
}

fn undecryptable() -> Failure {
    Failure::of_user("the user's credential for it can't be decrypted with this gateway's `encryption_keys`")
}
