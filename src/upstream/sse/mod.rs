//! An upstream on HTTP+SSE, of revision 2024-11-05: one stream brings all that it says, and names where to post.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;

use super::http::Http;
use super::{Body, Failure};
use crate::mcp::headers;
use crate::redact::Masker;
use crate::results::{Framing, Message, Reader, Spool};

/// How long a server has to name its endpoint.
const PATIENCE: Duration = Duration::from_secs(10);

/// How the cause starts when the server does not speak this transport at all.
pub const NO_STREAM: &str = "it opened no HTTP+SSE stream";

pub struct Input {
    http: Arc<Http>,
    endpoint: Uri,
    masker: Masker,
}

pub struct Output(Reader<Body>);

pub async fn connect(http: &Arc<Http>, spool: &Spool, masker: &Masker) -> Result<(Input, Output), Failure> {
    let connecting = async {
        // Nothing of the client's has been sent yet, whatever went wrong.
        let response = http.side(None, masker).await.map_err(|failure| Failure { may_have_run: false, ..failure })?;
        let status = response.status();
        if !status.is_success() || !headers::is_type(response.headers(), &headers::EVENT_STREAM) {
            return Err(Failure::unsent(format!("{NO_STREAM} (HTTP {status})")));
        }
        let mut reader = Reader::new(response.into_body(), Framing::Sse, spool).watching(masker);
        while let Some(Ok(event)) = reader.next().await {
            let Some(data) = event.message else { continue };
            let Some(named) = data.text().filter(|_| event.frame.name() == Some("endpoint")) else { break };
            let elsewhere =
                || Failure::misconfigured("its endpoint is on another origin, and the gateway does not follow");
            let endpoint = http.within_origin(named.trim()).ok_or_else(elsewhere)?;
            return Ok((Input { http: http.clone(), endpoint, masker: masker.clone() }, Output(reader)));
        }
        Err(Failure::unsent(format!("{NO_STREAM}: its first event was not `endpoint`")))
    };
    let late = |_| Err(Failure::unsent(format!("{NO_STREAM}: it named no endpoint within {PATIENCE:?}")));
    tokio::time::timeout(PATIENCE, connecting).await.unwrap_or_else(late)
}

impl Input {
    pub async fn post(&self, message: &str) -> Result<(), Failure> {
        let response = self.http.side(Some((&self.endpoint, message)), &self.masker).await?;
        let (status, mut body) = (response.status(), response.into_body());
        // A connection is used again only if its body was read to the end, and that is a word or nothing.
        for _ in 0..2 {
            let _ = futures_util::FutureExt::now_or_never(futures_util::StreamExt::next(&mut body));
        }
        match status {
            _ if status.is_success() => Ok(()),
            _ if status.is_client_error() => {
                Err(Failure::unsent(format!("it turned the message down (HTTP {status})")))
            }
            _ => Err(Failure::in_doubt(format!("it answered HTTP {status}"))),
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
