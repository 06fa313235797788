//! An upstream's failure to respond, and what is known of the request's fate.

use std::time::Duration;

use http::{HeaderMap, StatusCode};

use crate::message::{Kind, Message, ReadError};
use crate::redact::Masker;
use crate::wire::json;
use crate::{outbound, text};

/// The most of an upstream's own words that a cause quotes.
const MAX_QUOTED: usize = 300;
/// A larger JSON-RPC error is only quoted.
const MAX_ERROR: usize = 8 << 10;
/// Where JSON-RPC, OAuth, RFC 9457 and common frameworks put an error's text.
const ERROR_TEXTS: &[&[&str]] = &[&["error", "message"], &["error_description"], &["detail"], &["message"]];

/// Why an upstream gave no response.
#[derive(Debug, Clone)]
pub struct Failure {
    /// A clause about the upstream, such as "it can't be reached".
    pub cause: String,
    pub may_have_run: bool,
    /// Whether trying again can help.
    pub retryable: bool,
    /// How long the upstream asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The status of the upstream's reply, if it sent one.
    pub status: Option<StatusCode>,
    /// The JSON-RPC error object in that reply, as masked JSON text.
    pub error: Option<String>,
    /// The fault lies with this caller's own credential, and says nothing of the upstream's health.
    pub is_users: bool,
}

impl Failure {
    pub fn unsent(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            may_have_run: false,
            retryable: true,
            retry_after: None,
            status: None,
            error: None,
            is_users: false,
        }
    }

    /// The upstream did not act on the request, and will not until a person does something.
    pub fn misconfigured(cause: impl Into<String>) -> Self {
        Self { retryable: false, ..Self::unsent(cause) }
    }

    /// The caller's own credential is missing, or will not do.
    pub fn of_user(cause: impl Into<String>) -> Self {
        Self { is_users: true, ..Self::misconfigured(cause) }
    }

    pub fn in_doubt(cause: impl Into<String>) -> Self {
        Self { may_have_run: true, ..Self::unsent(cause) }
    }

    /// An HTTP reply that holds no response to the request, in the upstream's own words.
    pub fn answered(status: StatusCode, headers: &HeaderMap, body: Option<&Message>, masker: &Masker) -> Self {
        let said = body.and_then(|body| words(body.text()?, masker)).unwrap_or_else(|| "no response".into());
        let meaning = match status {
            StatusCode::UNAUTHORIZED => "it rejected the gateway's credential: ",
            StatusCode::FORBIDDEN => "it forbids this to the gateway's credential: ",
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => "the proxy on the way wants a user and password in its URL: ",
            _ => "",
        };
        let may_have_run = !status.is_client_error() || status == StatusCode::REQUEST_TIMEOUT;
        let retry_after = outbound::retry_after(headers);
        let error = body.filter(|body| body.head().kind == Kind::Error && body.head().code.is_some());
        let error = error.and_then(|body| json::at(body.text()?, &["error"])).filter(|error| error.len() <= MAX_ERROR);
        Self {
            cause: format!("{meaning}it answered HTTP {status} with {said}"),
            may_have_run,
            retryable: may_have_run || retry_after.is_some() || status == StatusCode::TOO_MANY_REQUESTS,
            retry_after,
            status: Some(status),
            error: error.map(|error| masker.arguments(error).json.into()),
            is_users: false,
        }
    }
}

impl From<outbound::Error> for Failure {
    fn from(error: outbound::Error) -> Self {
        match error {
            outbound::Error::Unsent(cause) => Self::unsent(cause),
            outbound::Error::InDoubt(cause) => Self::in_doubt(cause),
        }
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Stopped(cause) => Self::in_doubt(cause),
            error => Self::in_doubt(format!("its reply could not be read to the end: {error}")),
        }
    }
}

/// What an error's body says, as one short quotation. Of a web page, that is its title or heading.
fn words(body: &str, masker: &Masker) -> Option<String> {
    // Masked before it is clipped, and JSON as JSON, since neither half a secret nor an escaped one is found later.
    let body = body.trim();
    let quoted = if body.starts_with('<') {
        let (_, heading) = body.split_once("<title>").or_else(|| body.split_once("<h1>"))?;
        json::quote(&masker.text(heading.split('<').next()?.trim()))
    } else if serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok() {
        let text = ERROR_TEXTS.iter().find_map(|path| json::at(body, path)).unwrap_or(body);
        masker.arguments(text).json.into()
    } else {
        json::quote(&masker.text(body))
    };
    (!body.is_empty()).then(|| text::visible(&text::clip(&quoted, MAX_QUOTED)).into_owned())
}
