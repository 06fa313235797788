//! The authorization server's errors, in the terms of RFC 6749.

use http::StatusCode;

use crate::auth::oauth::rejected::SignInError;
use crate::text;

const UNAVAILABLE: &str = "temporarily_unavailable";

#[derive(Debug)]
pub struct Error {
    pub code: &'static str,
    pub cause: String,
    /// The client's own address with this error in it, for a person to follow if they choose to.
    pub back: Option<String>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(super) fn new(code: &'static str, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), back: None }
    }

    pub(super) fn unavailable(cause: impl Into<String>) -> Self {
        Self::new(UNAVAILABLE, cause)
    }

    pub fn status(&self) -> StatusCode {
        match self.code {
            UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            "access_denied" => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    /// The cause, in the characters that `error_description` may have.
    pub fn description(&self) -> String {
        let is_allowed = |c: &char| matches!(c, ' '..='~') && !matches!(c, '"' | '\\');
        text::head(&self.cause, 400).chars().filter(is_allowed).collect()
    }
}

impl From<SignInError> for Error {
    fn from(error: SignInError) -> Self {
        match error {
            SignInError::Refused(cause) => Self::new("access_denied", cause),
            SignInError::Unavailable(cause) => Self::unavailable(cause),
        }
    }
}
