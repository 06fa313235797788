//! Tidegate, a transparent MCP gateway.
//!
//! A module imports only from the modules listed before it. Everything up to `shape` is pure: no I/O, and
//! time is an argument. `docs/architecture.md` follows one call through them.

pub mod caller;
pub mod text;
pub mod units;

pub mod wire;

pub mod mcp;

pub mod redact;

pub mod catalog;

pub mod policy;

pub mod shape;

pub mod config;

pub mod telemetry;

pub mod store;

pub mod audit;

pub mod results;

pub mod auth;

pub mod limit;

pub mod approval;

pub mod gate;

pub mod upstream;

pub mod oauth;

pub mod front;

pub mod staging;

pub mod notify;

pub mod console;

pub mod laptop;

pub mod cli;
