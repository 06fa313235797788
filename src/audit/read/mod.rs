//! Reading the journal: from this machine's files, or from the copy that replicas ship to PostgreSQL.

mod fleet;
mod fleet_index;
mod follow;
mod log;
mod query;
mod row;
mod scan;
mod ship;
mod tail;
mod verify;

pub use follow::Follower;
pub use log::Log;
pub use query::Query;
pub use row::{Entry, Event, Row};
pub use verify::Verdict;
