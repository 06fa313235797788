//! One small exchange with a server that is not an MCP upstream: an issuer, a trace collector or a webhook.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Method, Response, header};
use url::Url;

use super::client::{Client, path_of, request};
use super::connector::Route;
use crate::mcp::headers::text_of;
use crate::units::Size;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;
/// A longer `Retry-After` is taken as this, so that it can be added to a time without overflow.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// POSTs `body`, or GETs if there is none. It follows no redirect. An error names the origin alone, since the rest
/// of a URL can be a secret.
pub async fn fetch(
    url: &Url,
    route: &Route,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    fetch_up_to(MAX_REPLY, url, route, headers, body).await
}

/// As [`fetch`], for a reply of up to `limit` bytes.
pub async fn fetch_up_to(
    limit: usize,
    url: &Url,
    route: &Route,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    fetch_within(TIMEOUT, limit, url, route, headers, body).await
}

/// As [`fetch_up_to`], for a server that may take up to `timeout`.
pub async fn fetch_within(
    timeout: Duration,
    limit: usize,
    url: &Url,
    route: &Route,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    fetch_with(Client::new(url, route), timeout, limit, url, headers, body).await
}

/// GETs an https URL from an address that the caller has checked, without looking its name up again.
pub async fn fetch_from(
    address: SocketAddr,
    limit: usize,
    url: &Url,
    headers: HeaderMap,
) -> Result<Response<Bytes>, String> {
    let client = Client::new(url, &Route::default()).and_then(|client| client.pinned(address));
    fetch_with(client, TIMEOUT, limit, url, headers, None).await
}

async fn fetch_with(
    client: Result<Client, String>,
    timeout: Duration,
    limit: usize,
    url: &Url,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    let exchange = async {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let (client, path, body) = (client?, path_of(url)?, body.unwrap_or_default());
        let request = || request(method.clone(), path.clone(), headers.clone(), body.clone());
        let (head, mut body) = client.send(false, request).await.map_err(|error| error.to_string())?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = body.next().await {
            reply.extend_from_slice(&chunk.map_err(|error| format!("its reply broke off: {error}"))?);
            if reply.len() > limit {
                return Err(format!("its reply is over {}", Size(limit as u64)));
            }
        }
        Ok(Response::from_parts(head, reply.into()))
    };
    let late = |_| Err(format!("it did not answer within {timeout:?}"));
    let outcome = tokio::time::timeout(timeout, exchange).await.unwrap_or_else(late);
    outcome.map_err(|cause| format!("{}: {cause}", url.origin().ascii_serialization()))
}

/// The wait that a reply asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = text_of(headers, &header::RETRY_AFTER)?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let read = |text: &str| retry_after(&HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        assert_eq!(read("1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(read("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        let in_an_hour = read(&httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600))).unwrap();
        assert!((3500..=3600).contains(&in_an_hour.as_secs()));
        assert_eq!([read("-1"), read("soon"), read("NaN")], [None; 3]);
    }
}
