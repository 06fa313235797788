//! What operators and approvers use: the actions, the console, the admin API and notifications.

mod action;
pub mod console;
mod names;
pub mod notify;
mod perform;
mod route;
mod slack_links;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod visible;

pub use action::{Action, Reply};
pub use perform::{Admin, of};
pub use route::route;

pub use crate::principal::Who;
