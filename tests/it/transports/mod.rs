//! Every client transport reaches every upstream transport, and nothing outlives its session.

#[cfg(unix)]
mod children;
pub mod line;
mod matrix;
mod old;
#[cfg(unix)]
pub mod puppet;
mod sse;
