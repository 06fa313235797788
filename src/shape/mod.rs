//! What a client is shown of an upstream's message: lists filtered, secrets masked, large results cut.

pub mod lists;
mod settings;

pub use settings::{Bounds, MAX_TEXT, MIN_BOUND, Quota, Redact, Settings};

/// The tool that reads the rest of a cut result.
pub const READ_TOOL: &str = "tidegate_read_result";
