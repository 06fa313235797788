//! What a decision is made about.

use serde_json::Value;

use crate::caller::Caller;
use crate::catalog::{Class, Tool};
use crate::units::Time;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub upstream: &'a str,
    pub target: Target<'a>,
    /// An object.
    pub arguments: &'a Value,
    pub caller: &'a Caller,
    pub now: Time,
    /// As far back as `Policy::history_window` asks.
    pub history: &'a History,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// `tool` is `None` when no definition could be had.
    Tool {
        name: &'a str,
        tool: Option<&'a Tool>,
        class: Class,
    },
    Resource(&'a str),
    Prompt(&'a str),
}

/// The tools that one caller has called, on any upstream.
#[derive(Debug, Clone, Default)]
pub struct History(pub Vec<Past>);

#[derive(Debug, Clone, PartialEq)]
pub struct Past {
    pub upstream: String,
    pub tool: String,
    /// When the last call was sent.
    pub started: Time,
    /// When the last successful one ended.
    pub succeeded: Option<Time>,
}
