//! Learning from recorded calls: reports on the tools, replays and mocks.

pub mod eval;
pub mod explain;
pub mod lint;
mod mock;
mod recording;
pub mod replay;
pub mod report;
mod sheet;
pub mod suggest;

pub use mock::Mock;
pub use recording::{Exchange, Recording, ToolChanges, ToolLists};
pub use sheet::Sheet;
