//! Carries a cleared message to an upstream and brings back what it says.
//!
//! Every transport answers in the shape of Streamable HTTP: a status, headers, and one message or a stream of them.

mod carrier;
mod cleared;
pub mod connections;
mod cookies;
mod duplex;
mod era;
mod failure;
mod health;
mod http;
pub mod identity;
mod log;
pub mod oauth;
pub mod personal;
mod query;
mod response;
pub mod session;
mod sse;
mod stdio;
pub mod vault;

use std::sync::Arc;

use self::carrier::Carrier;
pub use self::cleared::{Cleared, Request};
use self::duplex::{Duplex, Server};
use self::era::Adapter;
pub use self::era::is_translated_session;
pub use self::failure::Failure;
pub use self::health::{Health, HealthBoard, HealthState};
use self::http::Http;
pub use self::response::{Events, Response};
use crate::config::{Target, Transport, Upstream};
use crate::message::Spool;
use crate::redact::Masker;
use crate::store::Store;

/// The way to one upstream. It outlives a reload that leaves the upstream's settings alone.
pub struct Link(Adapter);

impl Link {
    pub fn new(upstream: &Upstream, spool: &Spool, store: &Store) -> Result<Self, String> {
        let duplex = |server| Duplex::new(upstream, server, spool);
        let carrier = match &upstream.target {
            Target::Program(program) => Carrier::Duplex(duplex(Server::Program(program.clone()))),
            Target::Remote(remote) => {
                let http = Arc::new(Http::new(remote, spool)?);
                match remote.transport {
                    Transport::Http => Carrier::Http(http),
                    Transport::Sse => Carrier::Duplex(duplex(Server::Sse(http))),
                    Transport::Auto => Carrier::Either(http.clone(), duplex(Server::Sse(http))),
                }
            }
        };
        Ok(Self(Adapter::new(carrier, spool, store)))
    }

    /// Sends the message, translated if the upstream lacks its era. It goes again only if the upstream can't have
    /// acted on it, or if it is idempotent.
    pub fn send(&self, cleared: Cleared, masker: &Masker) -> impl Future<Output = Result<Response, Failure>> {
        self.0.send(cleared, masker)
    }

    /// Ends whatever the link keeps running, before the process exits.
    pub async fn close(&self) {
        self.0.close().await;
    }
}
