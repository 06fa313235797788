//! Why a token is not accepted, and why a sign-in fails.

use crate::store;

#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    #[error("the token {0}")]
    Invalid(String),
    #[error("the token has expired")]
    Expired,
    #[error("the sign-in behind the token has ended")]
    Revoked,
    #[error("the token lacks the scope `{0}`")]
    Scope(String),
    /// The token is good, but rules on groups can't be applied to it.
    #[error(
        "the issuer left the groups out of the token, as it does for a member of very many; have it send only the \
         groups that are assigned to this application, or set `oauth.groups_claim` to a claim such as `roles`"
    )]
    GroupsLeftOut,
    /// Not the caller's fault.
    #[error("tokens can't be checked: {0}")]
    Unavailable(String),
}

impl Rejected {
    pub(super) fn invalid(clause: impl Into<String>) -> Self {
        Self::Invalid(clause.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("{0}")]
    Refused(String),
    /// The issuer or the store did not answer, so trying again may work.
    #[error("{0}")]
    Unavailable(String),
}

impl From<store::Error> for SignInError {
    fn from(error: store::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<Rejected> for SignInError {
    fn from(rejected: Rejected) -> Self {
        Self::Refused(format!("the issuer's answer can't be used: {rejected}"))
    }
}
