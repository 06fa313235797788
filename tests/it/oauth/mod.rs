//! OAuth on both sides of the gateway, against a local issuer.

mod callers;
mod company;
mod documents;
mod issuer;
mod server;
mod sign_in;
mod upstreams;
