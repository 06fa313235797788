//! What operators see of a running gateway besides its audit log: metrics, traces and the process log.

mod metrics;
mod trace;

pub use metrics::{Counted, Metrics};
pub use trace::Tracer;

use crate::config::LogFormat;

/// Sends the process log to standard error, which leaves standard output to protocols and programs.
/// TIDEGATE_LOG names the least severe level to show.
pub fn start_log(format: LogFormat, level: tracing::Level) {
    use tracing_subscriber::filter::Targets;
    use tracing_subscriber::prelude::*;

    let level = std::env::var("TIDEGATE_LOG").ok().and_then(|name| name.parse().ok()).unwrap_or(level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines.boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(Targets::new().with_target("tidegate", level)).try_init();
}
