//! The protocol as far as a gateway must know it: envelopes, eras, headers and Tidegate's own replies.

pub mod client;
mod envelope;
pub mod headers;
mod method;
mod outcome;
mod references;
pub mod reply;

pub use envelope::{MAX_MESSAGE, Malformed, Message, Summary};
pub use method::Method;
pub use outcome::Outcome;
pub use references::{Reference, references};

use crate::wire::json::{self, Members};

/// The first revision without `initialize`.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The last revision with it.
pub const LEGACY_VERSION: &str = "2025-11-25";
/// Every revision with it, newest first.
pub const LEGACY_VERSIONS: [&str; 4] = [LEGACY_VERSION, "2025-06-18", "2025-03-26", "2024-11-05"];
/// What a request that names no version is taken to speak.
pub const ASSUMED_VERSION: &str = "2025-03-26";

/// Keys of a request's `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
}

/// The key under which a refusal's facts stand, in a result's `_meta` or an error's `data`.
pub const REFUSAL_META: &str = "dev.tidegate/refusal";

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_SUCH_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// The errors by which a server says that it did not act, and that the same request may succeed later.
    pub const NOT_ACTED_ON: [i64; 4] =
        [HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED];
    /// Tidegate's refusals. It lies outside the range that JSON-RPC and MCP reserve.
    pub const REFUSED: i64 = -31000;
}

/// The two families of revisions, which differ in how they open, ask and cancel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    /// Revisions are dates, so they order as text.
    pub fn of(version: &str) -> Self {
        if version < MODERN_VERSION { Self::Legacy } else { Self::Modern }
    }
}

/// Whether a client with these capabilities, as JSON text, can show a form.
pub fn supports_elicitation(capabilities: Option<&str>) -> bool {
    let modes = capabilities.and_then(|capabilities| Members::of(json::at(capabilities, &["elicitation"])?));
    modes.is_some_and(|modes| modes.get("form").is_some() || modes.get("url").is_none())
}
