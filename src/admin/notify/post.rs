//! One attempt to send JSON to a receiver.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::Url;

use crate::outbound::{Route, fetch, retry_after};

pub struct Failure {
    pub cause: String,
    /// The least pause before another attempt; `None` if one would do no better.
    pub retry: Option<Duration>,
}

impl Failure {
    pub fn retryable(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry: Some(Duration::ZERO) }
    }

    pub fn permanent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry: None }
    }
}

/// Gives the body of a successful answer.
pub async fn post(url: &Url, mut headers: HeaderMap, body: String) -> Result<Bytes, Failure> {
    headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    let answer = fetch(url, &Route::default(), headers, Some(body.into())).await.map_err(Failure::retryable)?;
    let status = answer.status();
    if status.is_success() {
        return Ok(answer.into_body());
    }
    let retryable =
        status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    let cause = format!("{} answered {status}", url.origin().ascii_serialization());
    Err(Failure { cause, retry: retryable.then(|| retry_after(answer.headers()).unwrap_or_default()) })
}
