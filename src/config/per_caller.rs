//! What an upstream is told of each caller, and whose credential it is sent.

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Template;
use super::oauth::is_confidential;
use super::template::Fact;
use super::upstream_oauth::{Grant, UpstreamOAuth};

pub const IDENTITY_HEADER: HeaderName = HeaderName::from_static("tidegate-identity");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// The upstream is not told who is calling.
    #[default]
    None,
    /// Each request has a `Tidegate-Identity` header: a short JWT that names the caller.
    Signed,
}

#[derive(Clone, Default, PartialEq)]
pub struct PerCaller {
    pub identity: Identity,
    /// Those that name a fact about the caller.
    pub headers: Vec<(HeaderName, Template)>,
    pub env: Vec<(String, Template)>,
    /// `None` if all callers share the upstream's credential.
    pub credential: Option<UserCredential>,
    pub token_help: Option<String>,
}

/// Where a user's own credential comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UserCredential {
    Login,
    Pasted,
    Exchanged,
}

impl PerCaller {
    pub(super) fn for_url(
        mut self,
        url: &Url,
        forwarded: &[HeaderName],
        oauth: Option<&UpstreamOAuth>,
    ) -> Result<Self, String> {
        let is_pasted = self.is_pasted()?;
        self.credential = match oauth {
            Some(_) if is_pasted => return Err("it has both `oauth` and ${caller.personal_token}; keep one".into()),
            Some(oauth) if oauth.grant == Grant::TokenExchange => Some(UserCredential::Exchanged),
            Some(oauth) => oauth.per_user.then_some(UserCredential::Login),
            None => is_pasted.then_some(UserCredential::Pasted),
        };
        if is_pasted && !is_confidential(url) {
            return Err("with ${caller.personal_token}, its `url` must be https, unless it is on loopback".into());
        }
        // Many servers read `_` in a name as `-`.
        let plain = |name: &HeaderName| name.as_str().replace('_', "-");
        let own: Vec<_> = self.headers.iter().map(|(name, _)| plain(name)).chain([plain(&IDENTITY_HEADER)]).collect();
        match forwarded.iter().find(|name| own.contains(&plain(name))) {
            Some(name) => Err(format!("only the gateway may send {name}; take it out of `forward_headers`")),
            None => Ok(self),
        }
    }

    pub(super) fn for_command(mut self, is_shared: bool) -> Result<Self, String> {
        if self.identity != Identity::None {
            return Err("`identity` is sent in a header, so it goes with a `url`, not a `command`".into());
        }
        // A child outlives an edit of its key, and would go on with the old facts.
        if self.env.iter().flat_map(|(_, value)| value.facts()).any(|fact| fact != Fact::PersonalToken) {
            return Err("of the caller's facts, `env` takes only ${caller.personal_token}".into());
        }
        self.credential = self.is_pasted()?.then_some(UserCredential::Pasted);
        if is_shared && self.credential.is_some() {
            return Err("with ${caller.personal_token} each user has their own child; take out `shared`".into());
        }
        Ok(self)
    }

    pub(super) fn needs_connection(&self) -> bool {
        matches!(self.credential, Some(UserCredential::Login | UserCredential::Pasted))
    }

    fn is_pasted(&self) -> Result<bool, &'static str> {
        let mut values = self.headers.iter().map(|(_, value)| value).chain(self.env.iter().map(|(_, value)| value));
        let is_pasted = values.any(|value| value.facts().any(|fact| fact == Fact::PersonalToken));
        if self.token_help.is_some() && !is_pasted {
            return Err("`personal_token_help` goes with ${caller.personal_token} in `headers` or `env`");
        }
        Ok(is_pasted)
    }
}
