//! Opening and closing what a gateway keeps across reloads.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::broadcast;

use crate::approval::Approvals;
use crate::audit::{Journal, Log};
use crate::auth::Keys;
use crate::clock::Clock;
use crate::config::{Audit, Config};
use crate::dedupe::Dedupe;
use crate::limit::{Budgets, Freezes, Limiter};
use crate::pipeline::Services;
use crate::results::Results;
use crate::signer::Signer;
use crate::store::{self, Location, Store, TableCache};
use crate::telemetry::{Metrics, Tracer};
use crate::tools::Tools;
use crate::upstream::HealthState;
use crate::upstream::identity::IdentityKeys;
use crate::upstream::personal::Personals;
use crate::upstream::vault::Vault;

/// How many announcements of unasked approvals may wait for their reader.
const MAX_UNASKED: usize = 64;

/// Also gives what keeps the signer in step with the store.
pub async fn open(config: &Config, clock: Clock) -> anyhow::Result<(Services, Arc<TableCache<Signer>>)> {
    let store = open_store(config).await?;
    // Under `run`, standard output belongs to the protocol.
    let journal = open_journal(config, config.file.audit.stdout && !config.laptop)?;
    let results = Results::open(&config.state.join("results"), &config.file.results)?;
    let log = Log::new(&config.state, &store);
    if store.is_shared() {
        results.share(store.clone());
        tokio::spawn(log.clone().keep_shipping(config.file.audit.retention.map(|span| span.0)));
    }
    let approvals = Approvals::new(&store, &journal, &clock);
    tokio::spawn(approvals.clone().keep_tidy());
    let signer = TableCache::start(&store, Signer::new(&store.secret().await?)).await?;
    let limiter = match &config.file.redis {
        Some(url) => Limiter::shared(url.as_str())?,
        None => Limiter::default(),
    };
    let metrics = Metrics::new()?;
    let tracer = Tracer::configured(config.file.traces.as_ref(), &metrics);
    let services = Services {
        keys: Keys::start(&store).await?,
        throttle: Arc::default(),
        limiter: Arc::new(limiter),
        budgets: Budgets::new(&store),
        freezes: Freezes::start(&store).await?,
        dedupe: Dedupe::new(&store),
        tools: Arc::new(Tools::new(&store, &journal)),
        health: Arc::default(),
        personals: Personals::new(IdentityKeys::start(&store).await?, Vault::start(&store, config).await?),
        signer: signer.copy.clone(),
        tracer: tracer.map_err(|problem| anyhow!(problem))?.map(Arc::new),
        metrics: Arc::new(metrics),
        console: Default::default(),
        unasked: broadcast::Sender::new(MAX_UNASKED),
        clock,
        store,
        journal,
        log,
        approvals,
        results,
    };
    Ok((services, signer))
}

pub async fn close(services: &Services) {
    let _ = services.keys.flush().await;
    close_journal(&services.journal, &services.log).await;
    services.store.close().await;
}

/// The metrics, with the gauges that are read only when someone asks.
pub async fn render_metrics(services: &Services, config: &Config) -> String {
    let (metrics, health, now) = (&services.metrics, services.journal.health(), services.clock.now());
    metrics.journal_lag.set(health.lag.max(services.log.lag()).as_secs_f64());
    metrics.journal_writable.set(health.writable.is_ok().into());
    if let Some(disk) = health.disk {
        metrics.set_disk(disk.available, disk.lasts);
    }
    metrics.upstream_up.reset();
    metrics.upstream_error.reset();
    for name in config.upstreams.keys().map(String::as_str) {
        let upstream = services.health.of(name);
        if upstream.state != HealthState::Unknown {
            metrics.upstream_up.with_label_values(&[name]).set(f64::from(upstream.state == HealthState::Up));
        }
        if let Some(error) = upstream.last_error {
            metrics.upstream_error.with_label_values(&[name]).set(error.time.timestamp() as f64);
        }
    }
    metrics.store_up.set(services.store.is_up().into());
    metrics.limits_degraded.set(services.limiter.is_degraded().into());
    if services.store.is_up()
        && let (Ok(pending), Ok(usage)) = tokio::join!(services.approvals.pending(now), services.budgets.usage(now))
    {
        metrics.approvals_pending.set(pending as i64);
        metrics.budget_used.reset();
        for usage in usage {
            let share = usage.used.checked_div(usage.max).and_then(|share| share.try_into().ok()).unwrap_or(1.0);
            let gauge = metrics.budget_used.with_label_values(&[&usage.rule]);
            gauge.set(gauge.get().max(share));
        }
    }
    metrics.render()
}

pub async fn open_store(config: &Config) -> store::Result<Store> {
    Store::open(&match &config.file.store {
        Some(url) => Location::Postgres(url.as_str().to_owned()),
        None => Location::Sqlite(config.state.join("state.db")),
    })
    .await
}

pub fn open_journal(config: &Config, stdout: bool) -> std::io::Result<Journal> {
    Journal::open(&config.state, Audit { stdout, ..config.file.audit.clone() })
}

/// Syncs the journal and sends its last records to the fleet's log. What is left goes with the next process.
pub async fn close_journal(journal: &Journal, log: &Log) {
    journal.close().await;
    let _ = tokio::time::timeout(std::time::Duration::from_secs(3), log.ship()).await;
}
