//! A running gateway: wiring its services to the pipeline and the transports, reloading, and draining.

mod reload;
mod services;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::broadcast;

pub use self::services::{close_journal, open_journal, open_store};
use crate::auth::Identity;
use crate::auth::oauth::sign_in::SignIns;
use crate::clock::Clock;
use crate::config::{Config, Source, Upstream};
use crate::endpoint::Endpoints;
pub use crate::pipeline::Services;
use crate::pipeline::{Pipeline, Routes};
use crate::server::http::Callers;
use crate::server::{self, Listener, Sender};
use crate::signer::Signer;
use crate::store::TableCache;

/// How long the calls that outlast a drain have to tell their callers so.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Gateway {
    services: Services,
    pipeline: Arc<Pipeline>,
    endpoints: Endpoints,
    callers: Arc<Callers>,
    /// Keeps the signer in step with the store's secret.
    _signer_updates: Arc<TableCache<Signer>>,
}

impl Gateway {
    pub async fn start(config: Config) -> anyhow::Result<Arc<Self>> {
        Self::start_with(config, Clock::default()).await
    }

    async fn start_with(config: Config, clock: Clock) -> anyhow::Result<Arc<Self>> {
        config.require_upstreams()?;
        let opening = services::open(&config, clock).await;
        let (services, _signer_updates) =
            opening.with_context(|| format!("can't open the state in {}", config.state.display()))?;
        let callers = Arc::new(Callers::new(&services, &config.file));
        let pipeline =
            Arc::new(Pipeline::new(&services, Routes::new(config, None, services.results.spool(), &services.store)?));
        let endpoints = Endpoints::new(&services, &pipeline);
        Ok(Arc::new(Self { services, pipeline, endpoints, callers, _signer_updates }))
    }

    pub fn services(&self) -> &Services {
        &self.services
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    pub fn config(&self) -> Arc<Config> {
        self.pipeline.router.config()
    }

    /// `None` unless the config has `oauth.sign_in`.
    pub fn sign_ins(&self) -> Option<Arc<SignIns>> {
        self.callers.sign_ins()
    }

    /// The id of each approval that a call starts to wait for with nobody at the client to ask.
    pub fn unasked(&self) -> broadcast::Receiver<String> {
        self.services.unasked.subscribe()
    }

    /// Serves MCP over HTTP until the gateway drains and the open requests have ended.
    pub fn serve_http(&self, listener: Listener) -> tokio::task::JoinHandle<()> {
        let spool = self.services.results.spool().clone();
        let account = server::account::routes(&self.services);
        let site = server::site::router(&self.services, &self.pipeline, &self.callers, account);
        tokio::spawn(server::http::serve(self.endpoints.clone(), self.callers.clone(), site, spool, listener))
    }

    /// Serves one client on the standard streams until its input ends, and then drains. `stop` cuts that short.
    /// `overhear` is shown each result that the client gives, before the server is.
    pub async fn serve_stdio(
        self: Arc<Self>,
        identity: Identity,
        upstream: Arc<Upstream>,
        overhear: impl Fn(&str),
        stop: impl Future<Output = ()>,
    ) {
        let sender = Sender { identity: Arc::new(identity), peer: None, upstream, headers: Default::default() };
        let spool = self.services.results.spool();
        server::stdio::serve(&self.endpoints, spool, sender, overhear, stop, |finishing| self.drain(finishing)).await;
    }

    /// Reloads whenever one of the config's files changes or `asked` resolves. Never returns.
    pub async fn follow_config(&self, source: &Source, asked: impl AsyncFnMut()) {
        reload::Reloader { source, services: &self.services, router: &self.pipeline.router, callers: &self.callers }
            .follow(asked)
            .await;
    }

    /// Whether a load balancer should send calls here, or else why not.
    pub fn readiness(&self) -> Result<(), String> {
        if self.pipeline.shutdown.has_begun() {
            return Err("draining".into());
        }
        self.services.journal.health().writable.map_err(|error| error.to_string())
    }

    pub async fn render_metrics(&self) -> String {
        services::render_metrics(&self.services, &self.config()).await
    }

    /// Fails readiness, answers held calls, lets running ones finish, and syncs the journal.
    /// `transports` resolves when they have written their last replies.
    pub async fn drain(&self, transports: impl Future) {
        let (limits, shutdown) = (self.config().file.limits.clone(), &self.pipeline.shutdown);
        shutdown.begin();
        tokio::time::sleep(limits.drain_delay.0).await;
        shutdown.draining.cancel();
        let mut finished = std::pin::pin!(async {
            transports.await;
            shutdown.tasks.close();
            shutdown.tasks.wait().await;
        });
        if tokio::time::timeout(limits.drain.0, &mut finished).await.is_err() {
            tracing::warn!("calls are still running after `limits.drain`; giving up on them");
            shutdown.abandoning.cancel();
            let _ = tokio::time::timeout(ABANDON_TIMEOUT, finished).await;
        }
        futures_util::future::join_all(self.pipeline.router.routes().links.values().map(|link| link.close())).await;
        self.close().await;
        if let Some(tracer) = &self.services.tracer {
            tracer.flush().await;
        }
    }

    /// Writes out whatever is still in memory.
    pub async fn close(&self) {
        services::close(&self.services).await;
    }
}
