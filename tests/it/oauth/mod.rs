//! OAuth on both sides of the gateway, against a local issuer.

mod callers;
pub mod company;
mod documents;
pub mod issuer;
mod server;
mod sign_in;
mod upstreams;
