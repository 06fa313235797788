//! How a request ended, in the one vocabulary of the log, the metrics and refusals.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    ToolError,
    ProtocolError,
    UpstreamFailed,
    Cancelled,
    /// Sent, with no end recorded
    Unknown,
    Denied,
    Invalid,
    Limited,
    Pending,
    Declined,
    Unauthenticated,
    Malformed,
}

impl Outcome {
    pub const ALL: [Self; 13] = [
        Self::Ok,
        Self::ToolError,
        Self::ProtocolError,
        Self::UpstreamFailed,
        Self::Cancelled,
        Self::Unknown,
        Self::Denied,
        Self::Invalid,
        Self::Limited,
        Self::Pending,
        Self::Declined,
        Self::Unauthenticated,
        Self::Malformed,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::ProtocolError => "protocol_error",
            Self::UpstreamFailed => "upstream_failed",
            Self::Cancelled => "cancelled",
            Self::Unknown => "unknown",
            Self::Denied => "denied",
            Self::Invalid => "invalid",
            Self::Limited => "limited",
            Self::Pending => "pending",
            Self::Declined => "declined",
            Self::Unauthenticated => "unauthenticated",
            Self::Malformed => "malformed",
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}
