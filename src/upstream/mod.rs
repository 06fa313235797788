//! Carries a cleared message to an upstream and brings back what it says.
//!
//! Every transport answers in the shape of Streamable HTTP: a status, headers, and one message or a stream of them.

pub mod collector;
mod fetch;
mod http;
pub mod oauth;
mod pool;
pub mod tls;

use ::http::{HeaderMap, StatusCode};

pub use self::fetch::{fetch, fetch_up_to};
pub use self::pool::{Body, Pool};
use crate::config::{Target, Upstream};
use crate::gate::Cleared;
pub use crate::gate::Failure;
use crate::redact::Masker;
use crate::results::{Event, ReadError, Reader, Spool};

/// The way to one upstream. It outlives a reload that leaves the upstream's settings alone.
pub enum Link {
    Http(http::Http),
}

pub struct Response {
    pub status: StatusCode,
    /// With the upstream's own session id, if it gave one.
    pub headers: HeaderMap,
    /// Whether `events` is a stream, and not one message or none.
    pub streams: bool,
    pub events: Events,
}

/// Dropping this closes the stream, which cancels a modern request.
pub enum Events {
    Http(Reader<Body>),
}

impl Link {
    pub fn new(upstream: &Upstream, spool: &Spool) -> Result<Self, String> {
        match &upstream.target {
            Target::Remote(remote) => http::Http::new(remote, spool).map(Self::Http),
            Target::Program(_) => Err("this build reaches upstreams by `url` only".into()),
        }
    }

    /// Sends the message at most once.
    pub async fn send(&self, cleared: Cleared, masker: &Masker) -> Result<Response, Failure> {
        match self {
            Self::Http(http) => http.send(cleared, masker).await,
        }
    }

    /// Ends whatever the link keeps running, before the process exits.
    pub async fn close(&self) {
        match self {
            Self::Http(_) => {}
        }
    }
}

impl Events {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event, ReadError>> {
        match self {
            Self::Http(reader) => reader.next().await,
        }
    }
}
