//! API keys: making them, and knowing one when it is presented.

mod cache;
mod keys;
pub mod oauth;
#[cfg(test)]
mod tests;
mod throttle;

pub use cache::{Identity, Keys, Rejected};
pub use keys::{Issued, Key, KeyEdit, KeyError, NewKey, OPERATOR, list};
pub(crate) use keys::{create, edit, is_revoked, revoke, rotate};
pub use throttle::Throttle;
