//! The audit journal: writing hash-chained records, and reading them back.
//!
//! [`Journal`], in `write/`, writes one stream per process under `<state>/audit/`. [`Log`], in `read/`, joins each
//! call's records into a [`Row`] and merges the streams. The files beside them are the format that both share, which
//! `docs/reference/audit.md` describes.

mod call;
mod capture;
mod chain;
mod id;
mod index;
mod read;
mod segment;
mod terms;
mod write;

pub use call::{Call, Durability, End, Note};
pub use capture::{Capture, CaptureKind, Captures, MAX_CAPTURE};
pub use chain::{Head, REFUSALS_COUNTED};
pub use id::CallId;
pub use read::{Entry, Event, Follower, Log, Query, Row, Verdict};
pub use segment::{private_file, private_folder};
pub use write::{Health, Journal, Receipt, Unwritable, as_recorded};

#[cfg(test)]
mod tests;
