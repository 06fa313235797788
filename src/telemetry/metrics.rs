//! Prometheus metrics. Labels come from the config, from fixed sets, or from a capped set of listed tools.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    Result, TextEncoder,
};

/// Tools past this many share the label `other`.
const MAX_TOOL_LABELS: usize = 1_000;

pub struct Metrics {
    registry: Registry,
    tools: Mutex<HashSet<String>>,
    /// By upstream, method, tool and outcome.
    pub calls: IntCounterVec,
    pub overhead: Histogram,
    /// By upstream.
    pub upstream_time: HistogramVec,
    /// By upstream.
    pub cuts: IntCounterVec,
    /// By result: `ok` or `failed`.
    pub reloads: IntCounterVec,
    /// By upstream, for those that have had a request.
    pub upstream_up: GaugeVec,
    /// By upstream. The cause is no label, since an upstream's error may quote a caller's arguments.
    pub upstream_error: GaugeVec,
    pub held: IntGauge,
    pub streams: IntGauge,
    pub approvals_pending: IntGauge,
    /// By rule.
    pub budget_used: GaugeVec,
    pub journal_lag: Gauge,
    pub journal_writable: IntGauge,
    disk_available: Gauge,
    disk_lasts: Gauge,
    pub store_up: IntGauge,
    pub limits_degraded: IntGauge,
    pub spans_dropped: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("tidegate".into()), None)?;
        let counters = |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name: &str, help: &str| add(&registry, IntGauge::new(name, help));
        let unlimited =
            |name: &str, help: &str| add(&registry, Gauge::new(name, help)).inspect(|gauge| gauge.set(f64::INFINITY));
        let overhead =
            HistogramOpts::new("overhead_seconds", "A forwarded request's time, less the upstream's and any hold.")
                .buckets(vec![1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1.0]);
        let upstream_time =
            HistogramOpts::new("upstream_seconds", "Time from sending a request to having its response.")
                .buckets(vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0]);
        let budget_used = Opts::new("budget_used_ratio", "The share of a budget that its fullest scope has used.");
        let upstream_up = Opts::new("upstream_up", "0 if the upstream's last request got no response.");
        let upstream_error = Opts::new("upstream_last_error_seconds", "The Unix time of the upstream's last failure.");
        let reloads = counters("config_reloads_total", "Attempts to reload the config.", &["result"])?;
        // A counter that first appears at 1 shows no increase, so an alert would miss the first failure.
        reloads.with_label_values(&["failed"]).reset();
        Ok(Self {
            calls: counters("calls_total", "Requests, refused ones too.", &["upstream", "method", "tool", "outcome"])?,
            overhead: add(&registry, Histogram::with_opts(overhead))?,
            upstream_time: add(&registry, HistogramVec::new(upstream_time, &["upstream"]))?,
            cuts: counters("results_cut_total", "Results that were shortened.", &["upstream"])?,
            reloads,
            upstream_up: add(&registry, GaugeVec::new(upstream_up, &["upstream"]))?,
            upstream_error: add(&registry, GaugeVec::new(upstream_error, &["upstream"]))?,
            held: gauge("calls_held", "Calls that this process is holding.")?,
            streams: gauge("streams_open", "Standing streams that this process has open.")?,
            approvals_pending: gauge("approvals_pending", "Approvals waiting for a decision, in all processes.")?,
            budget_used: add(&registry, GaugeVec::new(budget_used, &["rule"]))?,
            journal_lag: add(
                &registry,
                Gauge::new("journal_lag_seconds", "How far the synced and shipped log is behind."),
            )?,
            journal_writable: gauge(
                "journal_writable",
                "0 while the audit log can't be written and calls are refused.",
            )?,
            disk_available: unlimited("disk_available_bytes", "The disk space left before calls are refused.")?,
            disk_lasts: unlimited("disk_lasts_seconds", "How long that space lasts at the last hour's rate.")?,
            store_up: gauge("store_up", "0 while the store does not answer.")?,
            limits_degraded: gauge("limits_degraded", "1 while Redis is down and rate limits are per replica.")?,
            spans_dropped: add(&registry, IntCounter::new("spans_dropped_total", "Spans that no collector took."))?,
            tools: Mutex::default(),
            registry,
        })
    }

    /// The label for a tool that an upstream has listed.
    pub fn tool_label(&self, name: &str) -> String {
        let mut tools = self.tools.lock();
        if tools.len() < MAX_TOOL_LABELS && name.len() <= 128 {
            tools.insert(name.to_owned());
        }
        tools.get(name).map_or("other", String::as_str).to_owned()
    }

    /// Takes the journal's forecast for its disk. `lasts` is `None` if the disk is not filling.
    pub fn set_disk(&self, available: u64, lasts: Option<Duration>) {
        self.disk_available.set(available as f64);
        self.disk_lasts.set(lasts.map_or(f64::INFINITY, |lasts| lasts.as_secs_f64()));
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// One unit of a gauge, for as long as it lives.
pub struct Counted(IntGauge);

impl Counted {
    pub fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
