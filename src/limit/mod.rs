//! How much a caller may do: rates, concurrency, budgets and freezes.

mod budgets;
mod freezes;
mod ledger;
mod limiter;
mod queue;
mod redis;
mod scopes;
#[cfg(test)]
mod tests;

pub use budgets::{Budgets, Over, Usage};
pub use freezes::{Freeze, Freezes, Scope, Stopped};
pub(crate) use freezes::{SEEN_WITHIN, freeze, frozen, unfreeze};
pub use ledger::Reservation;
pub use limiter::{Limiter, Permit, Space};
