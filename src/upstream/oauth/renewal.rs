//! Getting the next token for an upstream, by client credentials, by exchange or from a login.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::discovery::{resource_parameter, route_to};
use super::saved::{self, Login};
use super::token::{Client, Error, Token, widen};
use crate::auth::oauth::issuer::Metadata;
use crate::config::{Remote, UpstreamOAuth};
use crate::upstream::failure::Failure;
use crate::upstream::identity::Assertion;
use crate::upstream::vault::{Connection, Lease, Vault};

/// After a failure the issuer is left alone this long, however many calls come.
const PAUSE: Duration = Duration::from_secs(2);

/// Why the token in hand will not do.
pub enum Need {
    /// There is none, or it is near its end.
    Due,
    /// The upstream answered 401.
    Rejected,
    /// The upstream answered 403 and named these scopes.
    Scopes(Vec<String>),
}

/// Where tokens come from.
pub enum Source {
    ClientCredentials,
    Exchange(Box<Proof>),
    /// The login that `tidegate login` saved.
    File,
    /// One user's login.
    User(Vault, Arc<Connection>),
}

/// What shows the issuer who is calling, in a token exchange.
pub enum Proof {
    Token(String),
    Identity(Assertion),
}

/// The right to change a login.
enum Lock {
    File(saved::Locked),
    User(Lease),
}

pub struct Renewal {
    source: Source,
    remote: Remote,
    settings: UpstreamOAuth,
    paused: Option<(Instant, Failure)>,
}

impl Renewal {
    pub fn new(remote: &Remote, source: Source) -> Self {
        Self { source, remote: remote.clone(), settings: remote.oauth.clone().unwrap_or_default(), paused: None }
    }

    /// A token other than `old`.
    pub async fn next(&mut self, old: Option<&Token>, need: Need) -> Result<Token, Failure> {
        match self.source {
            Source::ClientCredentials | Source::Exchange(_) => self.by_asking(need).await,
            Source::File | Source::User(..) => self.by_login(old, need).await,
        }
    }

    /// Notes that the upstream turned down even a new token, and says what is to be done.
    pub async fn give_up(&mut self, need: Need) -> Failure {
        let failure = match (&self.source, need) {
            (Source::Exchange(_), _) => Failure::of_user("it rejected a new token that the issuer gave for the caller"),
            (Source::ClientCredentials, _) => {
                Failure::misconfigured("it rejected a new token from the gateway's issuer")
            }
            (_, Need::Scopes(scopes)) => return self.want(&scopes).await,
            _ => self.sign_in("it no longer accepts the user's login"),
        };
        self.pause(failure)
    }

    async fn by_asking(&mut self, need: Need) -> Result<Token, Failure> {
        self.check_pause()?;
        // They are kept only if the issuer grants them, or one bad demand would spoil every later request.
        let mut scopes = self.settings.scopes.clone();
        if let Need::Scopes(more) = need
            && !widen(&mut scopes, &more)
        {
            return Err(Failure::misconfigured("it wants a scope that the issuer does not grant the gateway"));
        }
        match self.request_own(&scopes).await {
            Ok(token) => {
                self.settings.scopes = scopes;
                Ok(token)
            }
            Err(Error::Refused(cause) | Error::InvalidGrant(cause)) => {
                let is_users = matches!(self.source, Source::Exchange(_));
                Err(self.pause(Failure { is_users, ..Failure::misconfigured(no_token(&cause)) }))
            }
            Err(Error::Unavailable(cause)) => Err(self.pause(Failure::unsent(no_token(&cause)))),
        }
    }

    async fn request_own(&self, scopes: &[String]) -> Result<Token, Error> {
        let issuer = self.settings.issuer.as_deref().unwrap_or_default();
        let route = route_to(&self.remote, issuer);
        let metadata = Metadata::require(issuer, &route).await.map_err(Error::Unavailable)?;
        let client = Client::configured(&self.settings, &metadata).unwrap_or_else(|| Err("no `client_id`".into()));
        let client = client.map_err(Error::Refused)?;
        let (resource, scope) = (resource_parameter(&self.remote, None), scopes.join(" "));
        let subject = match &self.source {
            Source::Exchange(proof) => Some(proof.subject().map_err(Error::Unavailable)?),
            _ => None,
        };
        let mut fields = vec![("resource", resource.as_str()), ("scope", &scope)];
        match &subject {
            Some((token, kind)) => fields.extend([
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token.as_str()),
                ("subject_token_type", *kind),
            ]),
            None => fields.push(("grant_type", "client_credentials")),
        }
        fields.retain(|(name, _)| !self.settings.parameters.contains_key(*name));
        fields.extend(self.settings.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        client.request(&fields, &route_to(&self.remote, client.token_endpoint.as_str())).await
    }

    async fn by_login(&mut self, old: Option<&Token>, need: Need) -> Result<Token, Failure> {
        let (locked, mut login) = self.lock().await?;
        let expired = self.sign_in("the user's login to it has expired");
        let Some(token) = login.token.take() else { return Err(expired) };
        // Another process has renewed it, or the user has signed in again.
        if old != Some(&token) && !(token.is_due() && token.refresh.is_some()) {
            return Ok(token);
        }
        if let Need::Scopes(scopes) = need
            && old == Some(&token)
        {
            drop(locked);
            return Err(self.want(&scopes).await);
        }
        let Some(refresh) = token.refresh else { return Err(expired) };
        self.check_pause()?;
        let client = login.client.with_proof(&self.settings, &login.issuer);
        let fields = [("grant_type", "refresh_token"), ("refresh_token", &refresh), ("resource", &login.resource)];
        match client.request(&fields, &route_to(&self.remote, client.token_endpoint.as_str())).await {
            Ok(mut renewed) => {
                renewed.refresh.get_or_insert(refresh);
                login.token = Some(renewed);
            }
            Err(Error::InvalidGrant(cause)) => tracing::warn!("a login ended: {cause}"),
            Err(Error::Refused(cause)) => {
                return Err(self.pause(self.sign_in(&format!("the user's login to it can't be renewed: {cause}"))));
            }
            Err(Error::Unavailable(cause)) => return Err(self.pause(Failure::unsent(no_token(&cause)))),
        }
        let renewed = login.token.clone();
        locked.write(login).await.map_err(Failure::unsent)?;
        renewed.ok_or(expired)
    }

    async fn lock(&self) -> Result<(Lock, Login), Failure> {
        if let Source::User(vault, connection) = &self.source {
            let leased =
                vault.lease(connection).await.map_err(|error| Failure::unsent(no_token(&error.to_string())))?;
            let (lease, login) = leased.ok_or_else(|| self.sign_in("the user's login to it has ended"))?;
            return Ok((Lock::User(lease), login));
        }
        let file = &self.remote.login.file;
        if !file.exists() {
            return Err(self.sign_in("it needs the user to sign in"));
        }
        let locked = saved::lock(file).await.map_err(Failure::unsent)?;
        let login = saved::read(file).ok_or_else(|| self.sign_in("its saved login can't be read"))?;
        Ok((Lock::File(locked), login))
    }

    /// The scopes go into the saved login, so that no text of the upstream's is in the command that the user runs.
    async fn want(&self, scopes: &[String]) -> Failure {
        if let Ok((locked, mut login)) = self.lock().await
            && widen(&mut login.scopes, scopes)
            && let Err(cause) = locked.write(login).await
        {
            return Failure::unsent(cause);
        }
        self.sign_in("it wants more permissions than the user's login has")
    }

    fn sign_in(&self, why: &str) -> Failure {
        if matches!(self.source, Source::User(..)) {
            return Failure::of_user(why);
        }
        Failure::misconfigured(format!("{why}; ask the user to run `{}`, then call again", self.remote.login.command))
    }

    fn pause(&mut self, failure: Failure) -> Failure {
        self.paused = Some((Instant::now(), failure.clone()));
        failure
    }

    fn check_pause(&self) -> Result<(), Failure> {
        match &self.paused {
            Some((since, failure)) if since.elapsed() < PAUSE => Err(failure.clone()),
            _ => Ok(()),
        }
    }
}

impl Proof {
    /// The `subject_token` and its type.
    fn subject(&self) -> Result<(String, &'static str), String> {
        Ok(match self {
            Self::Token(token) => (token.clone(), "urn:ietf:params:oauth:token-type:access_token"),
            Self::Identity(assertion) => (assertion.token()?, "urn:ietf:params:oauth:token-type:jwt"),
        })
    }
}

impl Lock {
    async fn write(self, login: Login) -> Result<(), String> {
        match self {
            Self::File(locked) => locked.write(login).await,
            Self::User(lease) if login.token.is_some() => lease.renew(&login).await.map_err(|error| error.to_string()),
            Self::User(lease) => lease.end(&login).await.map_err(|error| error.to_string()),
        }
    }
}

fn no_token(cause: &str) -> String {
    format!("the gateway could not get a token for it: {cause}")
}
