//! Upstream messages, whole: collecting them, keeping those that were cut, and reading those back.

mod chunks;
mod draft;
mod head;
mod message;
mod reader;
mod spool;

pub use chunks::{Chunks, Event};
pub use draft::MAX_MESSAGE;
pub use head::{Head, Kind};
pub use message::Message;
pub use reader::{Framing, ReadError, Reader};
pub use spool::Spool;

pub use crate::wire::sse::Frame;
