//! Serves several upstreams as one server.
//!
//! A message for an endpoint is routed to one upstream, gets that upstream's own names and ids, and then goes through
//! the ordinary pipeline. What no single upstream can answer is answered here, from cached lists, and is recorded too.

mod answers;
mod catalog;
mod connection;
mod forward;
mod ids;
mod listing;
mod replies;
mod route;
mod search;
mod session;
mod shared;
mod standing;
mod uris;
mod visit;

use std::sync::Arc;

use self::shared::Shared;
use self::visit::Visit;
use crate::config::Config;
use crate::mcp::{Method, headers};
use crate::pipeline::{Exchange, Inbound, Pipeline, Services, Verb};

/// The way into the pipeline for every client. Cheap to clone.
#[derive(Clone)]
pub struct Endpoints(Arc<Shared>);

impl Endpoints {
    pub fn new(services: &Services, pipeline: &Arc<Pipeline>) -> Self {
        Self(Arc::new(Shared::new(services, pipeline)))
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.0.pipeline
    }

    /// As [`Pipeline::exchange`], for a message to an upstream or to an endpoint's stand-in. Dropping the future means
    /// that the client has left.
    pub async fn exchange(&self, mut inbound: Inbound, config: &Arc<Config>) -> Exchange {
        let Some(endpoint) = config.endpoint(&inbound.upstream.name) else {
            restore_own_name(&mut inbound, config);
            return self.0.pipeline.exchange(inbound);
        };
        let visit = Visit { shared: &self.0, config, endpoint, session: None };
        Box::pin(serve(visit, inbound)).await
    }
}

async fn serve(mut visit: Visit<'_>, mut inbound: Inbound) -> Exchange {
    visit.session = match visit.shared.sessions.of(&mut inbound).await {
        Ok(session) => session,
        Err(refusal) => return visit.refuse(inbound, refusal),
    };
    let route = match route::by_name(&visit, &inbound) {
        Some(route) => Ok(Some(route)),
        None => Box::pin(route::find(&visit, &inbound)).await,
    };
    match route {
        Ok(Some(route)) => forward::forward(&visit, inbound, route).await,
        Ok(None) => answers::answer(&visit, inbound),
        Err(refusal) => visit.refuse(inbound, refusal),
    }
}

/// On an upstream's own path, gives the call of a renamed tool the name that the upstream knows.
fn restore_own_name(inbound: &mut Inbound, config: &Config) {
    if let Verb::Post(Ok(message)) = &mut inbound.verb
        && let (Method::ToolsCall, Some(shown)) = (message.method(), message.subject())
        && let Some(own) = config.overrides(&inbound.upstream.name).renamed_to(shown)
        // A header that disagrees stays as it is, and the pipeline refuses the call.
        && headers::rename(&mut inbound.headers, shown, own).is_ok()
    {
        inbound.via.called_as = message.replace_subject(own.to_owned());
    }
}
