//! Learning from recorded calls: reports on the tools, replays and mocks.

mod recording;
pub mod report;
mod sheet;

pub use recording::{Exchange, Recording, ToolLists};
pub use sheet::Sheet;
