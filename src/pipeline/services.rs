//! What a gateway opens once and keeps across reloads. Each stage takes from here only what it uses.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio::sync::broadcast;

use crate::approval::Approvals;
use crate::audit::{Journal, Log};
use crate::auth::{Keys, Throttle};
use crate::clock::Clock;
use crate::config::Config;
use crate::dedupe::Dedupe;
use crate::limit::{Budgets, Freezes, Limiter};
use crate::results::Results;
use crate::signer::Signer;
use crate::store::Store;
use crate::telemetry::{Metrics, Tracer};
use crate::tools::Tools;
use crate::upstream::HealthBoard;
use crate::upstream::personal::Personals;

pub struct Services {
    pub clock: Clock,
    pub store: Store,
    pub journal: Journal,
    pub log: Log,
    pub keys: Keys,
    pub throttle: Arc<Throttle>,
    pub limiter: Arc<Limiter>,
    pub budgets: Budgets,
    pub freezes: Freezes,
    pub approvals: Approvals,
    pub dedupe: Dedupe,
    pub results: Results,
    pub tools: Arc<Tools>,
    pub health: Arc<HealthBoard>,
    pub personals: Personals,
    pub signer: Signer,
    pub metrics: Arc<Metrics>,
    pub tracer: Option<Arc<Tracer>>,
    pub console: ConsoleAddress,
    /// The id of each approval that a call starts to wait for with nobody at the client to ask.
    pub unasked: broadcast::Sender<String>,
}

/// Where people reach the console. Cheap to clone.
#[derive(Clone, Default)]
pub struct ConsoleAddress(Arc<ArcSwapOption<String>>);

impl ConsoleAddress {
    /// Says where the admin port really is, once it is bound.
    pub fn set(&self, url: String) {
        self.0.store(Some(Arc::new(url)));
    }

    /// With no slash at the end.
    pub fn url(&self, config: &Config) -> String {
        let configured = config.file.admin_url.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned());
        let bound = || self.0.load().as_deref().cloned();
        configured.or_else(bound).unwrap_or_else(|| format!("http://{}", config.file.admin))
    }

    /// The link carries no authority: whoever opens it must sign in. Under `run` there is none until a console is
    /// hosted or found, since the usual port may be closed or a stranger's.
    pub(super) fn approval_page(&self, config: &Config, approval: &str) -> Option<String> {
        let is_served = !config.laptop || self.0.load().is_some();
        is_served.then(|| format!("{}/approvals/{approval}", self.url(config)))
    }
}
