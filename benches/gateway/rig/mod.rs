//! What every scenario is made of: a fixture upstream, proxies on a core of their own, and clients that check answers.

mod call;
mod client;
pub mod fixture;
mod gateway;
mod http;
mod issuer;
pub mod load;
mod nginx;
mod payload;
mod process;
mod tls;

pub use call::{Answer, Call, Expect, Reply, fresh_tag};
pub use client::{Client, Endpoint, Era, Wire};
pub use gateway::{Gateway, binary};
pub use issuer::spawn_issuer;
pub use nginx::Nginx;
pub use payload::Shape;
pub use process::{Process, free_address, limit_file_size, pin_load, run, until};
pub use tls::Identity;
