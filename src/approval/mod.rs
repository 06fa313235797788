//! Human approval: one approval releases one call. Also what keeps a retry from running a call twice, and the one
//! door through which operators change shared state.
//!
//! The gate calls [`Desk::enter`], waits on [`Ticket::decided`], calls [`Desk::claim`] just before it sends, and ends
//! the [`Release`]. People answer through [`Desk::decide`].

mod admin;
mod decide;
mod desk;
mod grants;
mod inbox;
mod record;
mod release;
mod repeats;
mod revoked;
mod rows;
#[cfg(test)]
mod tests;

pub use admin::{Action, Admin, AdminError, Reply};
pub use decide::{Answer, Who};
pub use desk::{Desk, Entered, Request, Ticket};
pub use grants::{Grant, MAX_GRANT_CALLS, MAX_GRANT_MINUTES};
pub use inbox::{Filter, Notice, Shown};
pub use record::{Approval, DECLINED_FOR, Denial, Need, SPENT_FOR, Spent, State, Status, Terms, Vote, repeat_warning};
pub use release::{Claim, Release};
pub use repeats::{Done, Lead, MAX_REPLY, Repeat, Repeats, Running};
