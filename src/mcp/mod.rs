//! The protocol as far as a gateway must know it: envelopes, eras, headers and Tidegate's own replies.

mod envelope;
pub mod headers;
mod method;
mod outcome;
pub mod reply;

pub use envelope::{MAX_MESSAGE, Malformed, Message, Salvage};
pub use method::Method;
pub use outcome::Outcome;

/// The first revision without `initialize`.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The last revision with it.
pub const LEGACY_VERSION: &str = "2025-11-25";
/// What a request that names no version is taken to speak.
pub const ASSUMED_VERSION: &str = "2025-03-26";

/// Keys of a request's `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const PROGRESS: &str = "progressToken";
}

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_SUCH_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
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

/// The cursor of the page after this response, as JSON text.
pub fn next_cursor(page: &str) -> Option<&str> {
    crate::wire::json::at(page, &["result", "nextCursor"]).filter(|cursor| cursor.starts_with('"') && *cursor != "\"\"")
}
