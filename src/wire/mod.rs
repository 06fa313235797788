//! Bytes and JSON text: strict reading, scanning and framing, with no knowledge of MCP.

pub mod json;
pub mod strict;
