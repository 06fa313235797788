//! An upstream on HTTP+SSE, of revision 2024-11-05: one stream brings all that it says, and names where to post.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, StatusCode};

use super::cleared::Cleared;
use super::failure::Failure;
use super::http::Http;
use crate::mcp::client::says_unknown_session;
use crate::mcp::headers;
use crate::message::{Framing, Message, Reader, Spool};
use crate::outbound::{Body, Jar};
use crate::redact::Masker;

/// How long a server has to name its endpoint.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Input {
    http: Arc<Http>,
    endpoint: PathAndQuery,
    jar: Arc<Jar>,
    masker: Masker,
}

pub struct Output(Reader<Body>);

pub enum ConnectError {
    /// The server does not speak this transport.
    NoStream(Failure),
    Failed(Failure),
}

pub enum PostError {
    /// The server no longer knows the session, though its stream has not closed.
    SessionUnknown,
    Failed(Failure),
}

/// The caller's headers that go upstream. The session and its event ids are the gateway's own making here.
pub fn passed_on(cleared: &Cleared) -> HeaderMap {
    let passed = cleared.headers().filter(|(name, _)| **name != headers::SESSION && **name != headers::LAST_EVENT);
    passed.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub async fn connect(
    http: &Arc<Http>,
    initialize: &Cleared,
    spool: &Spool,
    masker: &Masker,
) -> Result<(Input, Output), ConnectError> {
    let http = &http.for_caller(initialize);
    let no_stream = |detail| ConnectError::NoStream(Failure::unsent(format!("it opened no HTTP+SSE stream{detail}")));
    let connecting = async {
        let jar = Arc::default();
        let reply = http.open_stream(&passed_on(initialize), initialize.query(), &jar, masker).await;
        // Nothing of the client's has been sent yet, whatever went wrong.
        let reply = reply.map_err(|failure| ConnectError::Failed(Failure { may_have_run: false, ..failure }))?;
        let status = reply.status();
        if !status.is_success() || !headers::is_type(reply.headers(), &headers::EVENT_STREAM) {
            return Err(no_stream(format!(" (HTTP {status})")));
        }
        let mut reader = Reader::new(reply.into_body(), Framing::Sse, spool).watching(masker);
        // Like the SDKs, this skips any event that comes first, such as a heartbeat.
        while let Some(Ok(event)) = reader.next().await {
            let data = event.message.filter(|_| event.frame.name() == Some("endpoint"));
            let Some(named) = data.as_ref().and_then(Message::text) else { continue };
            let elsewhere = "its endpoint is on another origin, and the gateway does not follow";
            let endpoint = http
                .within_origin(named.trim())
                .ok_or_else(|| ConnectError::Failed(Failure::misconfigured(elsewhere)))?;
            return Ok((Input { http: http.clone(), endpoint, jar, masker: masker.clone() }, Output(reader)));
        }
        Err(no_stream(": its stream ended with no `endpoint` event".into()))
    };
    let late = |_| Err(no_stream(format!(": it named no endpoint within {ENDPOINT_TIMEOUT:?}")));
    tokio::time::timeout(ENDPOINT_TIMEOUT, connecting).await.unwrap_or_else(late)
}

impl Input {
    pub async fn post(&self, message: &str, passed: &HeaderMap) -> Result<(), PostError> {
        let message = Bytes::copy_from_slice(message.as_bytes());
        let reply = self.http.post(&self.endpoint, passed, message, &self.jar, &self.masker).await;
        let (head, body) = reply.map_err(PostError::Failed)?.into_parts();
        // Read after a success too, since only then can the connection be used again.
        let said = self.http.explanation(body).await;
        let text = said.as_ref().and_then(Message::text).unwrap_or_default();
        match head.status {
            status if status.is_success() => Ok(()),
            status if status == StatusCode::GONE || says_unknown_session(status, text) => {
                Err(PostError::SessionUnknown)
            }
            status => Err(PostError::Failed(Failure::answered(status, &head.headers, said.as_ref(), &self.masker))),
        }
    }
}

impl Output {
    /// The next message, or why there will be none.
    pub async fn next(&mut self) -> Result<Message, String> {
        loop {
            let event = self.0.next().await.ok_or("it closed its event stream")?.map_err(|error| error.to_string())?;
            if let Some(message) = event.message.filter(|_| event.frame.name().is_none_or(|name| name == "message")) {
                return Ok(message);
            }
        }
    }
}

impl From<Failure> for ConnectError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<ConnectError> for Failure {
    fn from((ConnectError::NoStream(failure) | ConnectError::Failed(failure)): ConnectError) -> Self {
        failure
    }
}
