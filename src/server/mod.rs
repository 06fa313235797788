//! The transports to clients. Each turns what it reads into the pipeline's `Inbound`, and writes out the replies.

pub mod account;
mod bridge;
mod cors;
pub mod edge;
mod host;
pub mod http;
mod listen;
pub mod site;
mod sse;
pub mod stdio;

pub use bridge::{ActsFor, Client, Sender};
pub use host::{Answer, Host};
pub use listen::{Listener, acceptor};
