//! One small exchange with a server that is not an MCP upstream: an issuer, a trace collector or a webhook.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Response, header};
use url::Url;

use super::Pool;
use super::http::{basic_headers, path_of};
use crate::config::UpstreamTls;
use crate::units::Size;
use crate::wire::http1::Request;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;
const AGENT: HeaderValue = HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION")));

/// POSTs `body`, or GETs if there is none. It follows no redirect. An error names the origin alone, since the rest
/// of a URL can be a secret.
pub async fn fetch(
    url: &Url,
    tls: &UpstreamTls,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    fetch_up_to(MAX_REPLY, url, tls, headers, body).await
}

/// As [`fetch`], for a reply of up to `most` bytes.
pub async fn fetch_up_to(
    most: usize,
    url: &Url,
    tls: &UpstreamTls,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    let outcome = tokio::time::timeout(TIMEOUT, exchange(most, url, tls, headers, body)).await;
    (outcome.unwrap_or_else(|_| Err(format!("it did not answer within {}s", TIMEOUT.as_secs()))))
        .map_err(|cause| format!("{}: {cause}", url.origin().ascii_serialization()))
}

async fn exchange(
    most: usize,
    url: &Url,
    tls: &UpstreamTls,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> Result<Response<Bytes>, String> {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request =
        Request::new(&method, &path_of(url).ok_or("the URL's path is not valid")?, body.unwrap_or_default());
    let mut all = basic_headers(url)?;
    all.insert(header::USER_AGENT, AGENT);
    all.extend(headers);
    all.iter().for_each(|(name, value)| request.header(name, value));
    let pool = Pool::new(url, tls)?;
    let (head, mut body) = pool.send(request).await.map_err(|failure| failure.cause)?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.next().await {
        reply.extend_from_slice(&chunk.map_err(|error| format!("its reply broke off: {error}"))?);
        if reply.len() > most {
            return Err(format!("its reply is over {}", Size(most as u64)));
        }
    }
    Ok(Response::from_parts(head, reply.into()))
}
