//! The transport that carries messages to one upstream, as they are.

use std::sync::Arc;

use http::StatusCode;

use super::cleared::Cleared;
use super::duplex::Duplex;
use super::failure::Failure;
use super::http::Http;
use super::response::{Events, Response};
use super::sse::ConnectError;
use crate::mcp::{Method, code};
use crate::redact::Masker;

pub enum Carrier {
    Http(Arc<Http>),
    /// A child, or HTTP+SSE.
    Duplex(Duplex),
    /// Streamable HTTP, or HTTP+SSE for each session in which the server turns out to be that old.
    Either(Arc<Http>, Duplex),
}

impl Carrier {
    /// The rarer ways are boxed, so that the future of an HTTP call stays small.
    pub async fn send(&self, cleared: &Cleared, masker: &Masker) -> Result<Response, Failure> {
        match self {
            Self::Either(http, sse) if cleared.method() == Method::Initialize => {
                Box::pin(detect(http, sse, cleared, masker)).await
            }
            Self::Either(_, sse) if Duplex::minted(cleared) => Box::pin(sse.send(cleared, masker)).await,
            Self::Http(http) | Self::Either(http, _) => http.send(cleared, masker).await,
            Self::Duplex(duplex) => Box::pin(duplex.send(cleared, masker)).await,
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Http(_) => {}
            Self::Duplex(duplex) | Self::Either(_, duplex) => duplex.close().await,
        }
    }
}

/// Tries HTTP+SSE on a server that turns `initialize` away as only such a server would.
async fn detect(http: &Http, sse: &Duplex, initialize: &Cleared, masker: &Masker) -> Result<Response, Failure> {
    let mut response = http.send(initialize, masker).await?;
    if !matches!(response.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        return Ok(response);
    }
    let said = response.events.next().await.and_then(|event| event.ok()?.message);
    let modern = [code::UNSUPPORTED_VERSION, code::HEADER_MISMATCH, code::NO_SUCH_METHOD];
    if !said.as_ref().and_then(|said| said.head().code).is_some_and(|code| modern.contains(&code)) {
        match sse.initialize(initialize, masker).await {
            Err(ConnectError::NoStream(_)) => {}
            outcome => return Ok(outcome?),
        }
    }
    Ok(Response { events: Events::One(said), ..response })
}
