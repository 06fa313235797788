//! Slack: messages about approvals, and with an app in Socket Mode, deciding by their buttons.
//!
//! Slack hands a press to any replica's socket, so links and posted messages are kept in the store.

mod api;
mod channel;
mod interaction;
mod message;
mod socket;

pub use channel::tell;
pub use message::message;
pub use socket::listen;
