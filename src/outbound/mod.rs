//! The one HTTP client: for upstreams, issuers, webhooks and traces.
//!
//! A [`Client`] talks to one origin, and its [`Error`] says whether the server can have acted on the request. hyper
//! speaks the protocols. The pool is our own, since hyper-util's does not tell whether a failed request met a reused
//! connection, and can't keep a call off a connection that the server is about to close.

mod body;
mod client;
mod connection;
mod connector;
mod cookies;
mod decode;
mod fetch;
mod pool;
pub mod tls;
mod websocket;

pub use self::body::Body;
pub use self::client::{Client, Error, path_of, request};
pub use self::connector::{PROXY_VARIABLES, Route};
pub use self::cookies::Jar;
pub use self::fetch::{fetch, fetch_from, fetch_up_to, fetch_within, retry_after};
pub use self::websocket::websocket;
