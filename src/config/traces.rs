//! Where traces go.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Template;

/// Send a span for each request to an OpenTelemetry collector.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Traces {
    /// The collector's OTLP/HTTP address. `/v1/traces` is added unless the path ends in `/traces`.
    pub endpoint: Template,
    /// Headers sent with each batch, such as the collector's credential.
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// The share of requests to trace, of those that come with no trace context. Default: 1.
    pub sample: Option<f64>,
    /// The `service.name` of the spans. Default: `tidegate`.
    pub service: Option<String>,
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
}

impl Traces {
    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.headers.values().chain([&self.endpoint])
    }

    /// The URL and headers of a batch, or what is wrong with these settings.
    pub fn destination(&self) -> Result<(Url, HeaderMap), String> {
        if self.sample.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            return Err("`traces.sample` is a share, from 0 to 1".into());
        }
        let mut url = (Url::parse(self.endpoint.as_str()).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("`traces.endpoint` must be a whole address, such as http://collector:4318")?;
        if !url.path().ends_with("/traces") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let header = |(name, value): (&String, &Template)| {
            (HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.as_str().trim()).ok()))
                .ok_or_else(|| format!("`{name}` in `traces.headers` is not a valid header"))
        };
        Ok((url, self.headers.iter().map(header).collect::<Result<_, _>>()?))
    }
}
