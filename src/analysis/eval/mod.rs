//! Asking a model which tool it would call, and scoring its answers. No tool runs.
//!
//! [`Cases`] and a [`ToolSet`] make a [`Plan`]. A [`Model`] answers each of its cases several times, and the scored
//! runs add up to a [`Summary`], which may compare two tool sets.

mod api;
mod cache;
mod captured;
mod cases;
mod compare;
pub mod draft;
mod expect;
mod forced;
mod model;
mod plan;
mod score;
mod summary;
mod tool_set;

pub use api::Api;
pub use cache::Cache;
pub use captured::Captured;
pub use cases::Cases;
pub use compare::Verdict;
pub use model::{Model, Settings};
pub use plan::Plan;
pub use summary::Summary;
pub use tool_set::ToolSet;
