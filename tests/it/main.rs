//! Tests over real sockets against the built binary. They share one binary, since linking is slow.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::string_slice)]

pub mod harness;

mod audit;
mod console;
mod credentials;
mod endpoints;
mod eras;
mod eval;
mod gateway;
mod laptop;
mod layout;
mod limits;
mod manual;
mod oauth;
mod observability;
mod people;
mod policy;
mod reference;
mod results;
mod staging;
mod state;
mod stored;
mod tls;
mod transports;
