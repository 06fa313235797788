//! Rules in, a decision out.

mod call;
mod decision;

pub use call::{Call, History, Past, Target};
pub use decision::{Action, Approval, Approvers, Cap, Charge, Decision, OverBudget, ResultRule, Verdict};
