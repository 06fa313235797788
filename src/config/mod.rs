//! Turns files and flags into one validated, immutable snapshot. A reload makes a new one.

mod audit;
mod credentials;
pub mod disk;
mod endpoint;
mod file;
pub mod include;
pub mod names;
mod notify;
pub mod oauth;
mod overrides;
mod path;
mod per_caller;
mod snapshot;
mod source;
mod template;
mod traces;
mod upstream;
mod upstream_oauth;

pub use audit::Audit;
pub use endpoint::{Endpoint, EndpointFile};
pub use file::{Approvals, Auth, File, LimitedAs, Limits, LogFormat, Mode, Plan, Replicas, Tls, parse_address};
pub use notify::{Notify, Receiver, SlackApp};
pub use oauth::CallerOAuth;
pub use overrides::{ToolOverride, ToolOverrides};
pub use per_caller::{IDENTITY_HEADER, Identity, PerCaller, UserCredential};
pub use snapshot::{Config, ConfigError};
pub use source::{Overrides, SHORTEST_ENCRYPTION_KEY, Source};
pub use template::{Fact, Template};
pub use traces::Traces;
pub use upstream::{Program, Proxy, Remote, Target, Transport, Upstream, UpstreamFile, UpstreamTls};
pub use upstream_oauth::{Grant, PrivateKey, ResourceParameter, SavedLogin, Subject, UpstreamOAuth};

/// The commented file that `tidegate init` writes.
pub const STARTER: &str = include_str!("starter.yaml");

/// The JSON Schema of `tidegate.yaml`, for editors.
pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(File).as_value())
}
