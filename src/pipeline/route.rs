//! Routing: which config judges a call, and which link carries it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use super::admit::Admitted;
use super::call::{Call, CallConfig};
use super::refusal::Refusal;
use crate::config::Config;
use crate::message::Spool;
use crate::store::Store;
use crate::upstream::{Failure, Link};

pub struct Router(ArcSwap<Routes>);

/// What a reload replaces, all at once.
pub struct Routes {
    pub config: Arc<Config>,
    pub links: BTreeMap<String, Arc<Link>>,
    /// Cancelled when a reload has replaced these.
    pub replaced: CancellationToken,
}

/// A call with the current config, and the way to its upstream.
pub struct Routed<'a> {
    pub call: &'a Call,
    pub link: Arc<Link>,
    pub routes: Arc<Routes>,
}

impl Router {
    pub(super) fn new(routes: Routes) -> Self {
        Self(ArcSwap::from_pointee(routes))
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.load().config.clone()
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.0.load_full()
    }

    /// Requests in flight keep the links that they have.
    pub fn replace(&self, routes: Routes) {
        self.0.swap(Arc::new(routes)).replaced.cancel();
    }

    pub(super) fn route<'a>(&self, admitted: &'a mut Admitted<'_>) -> Result<Routed<'a>, Refusal> {
        let (routes, call) = (self.routes(), &mut *admitted.call);
        let name = &call.upstream().name;
        // A call does not follow a name to another server.
        let upstream = routes.config.upstreams.get(name).filter(|upstream| upstream.place == call.upstream().place);
        let (Some(upstream), Some(link)) = (upstream, routes.links.get(name).cloned()) else {
            return Err(Failure::misconfigured("it has left the gateway's config, or moved").into());
        };
        if !Arc::ptr_eq(upstream, call.upstream()) {
            let request = Arc::make_mut(&mut call.request);
            (request.upstream, request.personal) = (upstream.clone(), None);
            call.config = CallConfig::new(routes.config.clone(), request);
        }
        Ok(Routed { call, link, routes })
    }
}

impl Routes {
    /// An upstream whose settings are as in `old` keeps its connections and children.
    pub fn new(config: Config, old: Option<&Self>, spool: &Spool, store: &Store) -> anyhow::Result<Self> {
        let mut links = BTreeMap::new();
        for (name, upstream) in &config.upstreams {
            let unchanged = old.filter(|old| old.config.upstreams.get(name).is_some_and(|old| old.links_as(upstream)));
            let link = match unchanged.and_then(|old| old.links.get(name)) {
                Some(link) => link.clone(),
                None => Arc::new(
                    Link::new(upstream, spool, store).map_err(|problem| anyhow!("upstream `{name}`: {problem}"))?,
                ),
            };
            links.insert(name.clone(), link);
        }
        Ok(Self { config: Arc::new(config), links, replaced: CancellationToken::new() })
    }
}
