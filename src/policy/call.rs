//! Everything that a decision depends on.

use std::time::Duration;

use super::class::Disk;
use super::{Decision, ToolPattern};
use crate::catalog::{Class, Tool};
use crate::principal::Caller;
use crate::units::Time;
use crate::wire::strict::Node;

/// One request to judge.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub upstream: &'a str,
    pub target: Target<'a>,
    /// JSON text that passed [`strict::check`](crate::wire::strict::check). `null` counts as an empty object.
    pub arguments: &'a str,
    pub caller: &'a Caller,
    pub now: Time,
    /// May be empty unless [`Policy::looks_back`](super::Policy::looks_back) asks for it.
    pub history: &'a History,
}

/// A request as rules see it: its arguments are indexed, and its defaults are in.
#[derive(Debug, Clone, Copy)]
pub(super) struct Call<'a> {
    pub upstream: &'a str,
    pub target: Target<'a>,
    /// The call's own class once that is known, and until then the target's.
    pub class: Class,
    pub arguments: Node<'a>,
    pub disk: Option<&'a dyn Disk>,
    pub caller: &'a Caller,
    pub now: Time,
    pub history: &'a History,
}

/// What a decision may know of this machine's files, which the policy itself never reads.
pub trait Guard: std::fmt::Debug + Send + Sync {
    /// The upstream's file system, if it is this machine's.
    fn disk(&self, upstream: &str) -> Option<&dyn Disk>;

    /// Makes the policy's decision stricter, or leaves it.
    fn inspect(&self, target: Target<'_>, arguments: Node<'_>, decision: &mut Decision);
}

/// What a request is for.
#[derive(Debug, Clone, Copy)]
pub enum Target<'a> {
    /// `tool` is `None` when the upstream does not list the name. `class` is the tool's, with `classify` and pins.
    Tool {
        name: &'a str,
        tool: Option<&'a Tool>,
        class: Class,
    },
    Resource(&'a str),
    /// A resource that shows the results of a tool which the caller may use. Only a rule can deny it.
    Template(&'a str),
    Prompt(&'a str),
    /// A method that Tidegate has no other target for, by its name.
    Method(&'a str),
}

impl<'a> Target<'a> {
    /// The name of the tool, prompt or method, or the resource's URI.
    pub fn name(self) -> &'a str {
        match self {
            Self::Tool { name, .. }
            | Self::Resource(name)
            | Self::Template(name)
            | Self::Prompt(name)
            | Self::Method(name) => name,
        }
    }

    /// Resources and prompts count as reads. An unknown method may change something.
    pub fn class(self) -> Class {
        match self {
            Self::Tool { class, .. } => class,
            Self::Resource(_) | Self::Template(_) | Self::Prompt(_) => Class::Read,
            Self::Method(_) => Class::Write,
        }
    }

    pub fn tool(self) -> Option<&'a Tool> {
        match self {
            Self::Tool { tool, .. } => tool,
            _ => None,
        }
    }
}

/// The tools that one caller has called, on any upstream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History(pub Vec<Past>);

/// The latest calls of one tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Past {
    pub upstream: String,
    pub tool: String,
    /// When one was last sent, however it ended.
    pub started: Time,
    /// When one last ended with no error.
    pub succeeded: Option<Time>,
}

impl Call<'_> {
    pub(super) fn sent_recently(&self, tool: &ToolPattern, within: Duration) -> bool {
        self.recently(tool, within, |past| Some(past.started))
    }

    pub(super) fn succeeded_recently(&self, tool: &ToolPattern, within: Duration) -> bool {
        self.recently(tool, within, |past| past.succeeded)
    }

    fn recently(&self, tool: &ToolPattern, within: Duration, when: impl Fn(&Past) -> Option<Time>) -> bool {
        let calls = self.history.0.iter().filter(|past| tool.matches(&past.upstream, &past.tool));
        // Another replica's clock may be ahead of ours.
        calls.filter_map(when).any(|time| (self.now - time).to_std().unwrap_or_default() <= within)
    }
}
