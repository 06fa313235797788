//! OAuth on both sides of the gateway, against a local issuer.

mod callers;
mod issuer;
mod upstreams;
