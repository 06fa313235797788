//! Every client transport reaches every upstream transport, and nothing outlives its session.

#[cfg(unix)]
mod children;
mod http2;
pub mod line;
mod matrix;
pub mod network;
pub mod old;
#[cfg(unix)]
pub mod puppet;
mod sse;
