//! Rules in, `Decision` out. Nothing here does I/O: the time and the caller's history are arguments.

mod automatic;
mod call;
mod cases;
mod charges;
pub mod class;
mod condition;
mod decide;
mod decision;
mod effect;
mod file;
mod fill;
mod index;
mod limits;
pub mod packs;
pub mod path;
mod pattern;
mod review;
mod rule;
mod select;
mod simulator;
mod sql;
mod step_up;
mod usable;
mod written;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

pub use automatic::Packs;
pub use call::{Guard, History, Past, Request, Target};
pub use cases::{Case, TestFile};
pub use condition::{Condition, Expression};
pub use decision::{Cap, Charge, Decision, Fill, Finding, RuleError, Verdict};
pub use effect::{Action, Approvers, OverBudget, ResultRule};
pub use file::{Classify, Defaults, Include, PolicyFile};
pub use limits::MAX_AMOUNT;
pub use pattern::{Pattern, ToolPattern};
pub use review::Catalogs;
pub use rule::Rule;
pub use simulator::{Simulated, Simulator};
pub use sql::{Rows, Sql};
pub use written::List;

use crate::catalog::{Class, Tool};
use crate::principal::Caller;
use index::Index;

/// The most rules in one policy, included ones counted.
pub const MAX_RULES: usize = 10_000;

/// A whole policy, with its includes expanded. The default one has no rules.
#[derive(Debug, Default)]
pub struct Policy {
    default: Defaults,
    classify: Classify,
    /// Sorted by name, so that not even a tie depends on the order in which they were written.
    rules: Vec<Rule>,
    hides_any: bool,
    denies_any_tool: bool,
    recalls_any: bool,
    claims_read: Vec<String>,
    index: Index,
}

impl Policy {
    /// Fails if two rules share a name. A rule with none is called `rule-N`, after its place in `rules`.
    pub fn new(default: Defaults, classify: Classify, mut rules: Vec<Rule>) -> Result<Self, String> {
        if rules.len() > MAX_RULES {
            return Err(format!("there are {} rules and the limit is {MAX_RULES}; join some with globs", rules.len()));
        }
        let mut names = HashSet::new();
        for (at, rule) in rules.iter_mut().enumerate() {
            rule.name_if_unnamed(at + 1);
            if !names.insert(rule.name.clone()) {
                return Err(format!(
                    "two rules are named `{}`; rename one, or drop the included one with `except`",
                    rule.name
                ));
            }
        }
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        let hides_any = rules.iter().any(Rule::hides);
        let recalls_any = rules.iter().any(|rule| rule.recalls().next().is_some());
        let denies_any_tool = Class::ALL.into_iter().any(|class| default.action(class) == Action::Deny)
            || rules.iter().any(|rule| !rule.shadow && rule.is_on_tools() && rule.effect() == Some(Action::Deny));
        let claims: BTreeSet<_> = rules.iter().flat_map(Rule::expressions).flat_map(Expression::claims).collect();
        let claims_read = claims.into_iter().cloned().collect();
        Ok(Self {
            default,
            classify,
            rules,
            hides_any,
            denies_any_tool,
            recalls_any,
            claims_read,
            index: Index::default(),
        })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// A tool's class and the reason for it. `tool` is `None` when the upstream does not list the name.
    pub fn class_of<'t>(&self, upstream: &str, name: &str, tool: Option<&'t Tool>) -> (Class, &'t str) {
        match (self.classified(upstream, name), tool) {
            (Some(class), _) => (class, "set by `classify`"),
            (None, Some(tool)) => (tool.class(), tool.reason()),
            (None, None) => (Class::Irreversible, "the upstream does not list it"),
        }
    }

    /// The `floor` that a changed tool keeps in place of its `class`, if that is higher. `classify` outranks it.
    pub fn kept_class(&self, upstream: &str, name: &str, class: Class, floor: Class) -> Option<Class> {
        (floor > class && self.classified(upstream, name).is_none()).then_some(floor)
    }

    /// The class that `classify` gives the tool, if it names it.
    pub fn classified(&self, upstream: &str, name: &str) -> Option<Class> {
        self.about(upstream, name).class
    }

    /// Whether `classify` spells out this tool's name, with no wildcard.
    pub fn names_exactly(&self, upstream: &str, name: &str) -> bool {
        self.about(upstream, name).named_exactly
    }

    /// Whether any tool, resource or prompt is hidden from anyone. If not, lists need no filtering.
    pub fn hides_any(&self) -> bool {
        self.hides_any
    }

    pub fn pins_any(&self) -> bool {
        self.rules.iter().any(|rule| rule.pin)
    }

    /// Whether any rule looks at a caller's groups.
    pub fn reads_groups(&self) -> bool {
        self.rules.iter().any(Rule::reads_groups)
    }

    /// The names of the claims that any rule reads from a caller's token.
    pub fn claims_read(&self) -> &[String] {
        &self.claims_read
    }

    pub fn captures_any(&self) -> bool {
        self.rules.iter().any(|rule| rule.capture)
    }

    /// The bounds that rules without a condition set, for a result that comes later than its call.
    pub fn results_for(&self, upstream: &str, name: &str, class: Class, caller: &Caller) -> ResultRule {
        let applies = |rule: &&Rule| rule.when.is_none() && !rule.shadow && rule.covers(caller);
        let bounds = || self.on_tool(upstream, name, class).filter(applies).map(|rule| rule.results);
        ResultRule {
            text: bounds().filter_map(|rule| rule.text).min(),
            media: bounds().filter_map(|rule| rule.media).min(),
        }
    }

    /// Whether the tool is left out of this caller's lists, and unknown when they call it.
    pub fn hides(&self, upstream: &str, name: &str, class: Class, caller: &Caller) -> bool {
        self.hides_any && self.on_tool(upstream, name, class).any(|rule| rule.hides() && rule.covers(caller))
    }

    /// Whether a resource or a prompt is left out of this caller's lists.
    pub fn hides_target(&self, upstream: &str, target: Target<'_>, caller: &Caller) -> bool {
        self.hides_any && self.on_target(upstream, target).iter().any(|rule| rule.hides() && rule.covers(caller))
    }

    /// Whether a rule with `pin: true` covers the tool.
    pub fn pins(&self, upstream: &str, name: &str, class: Class) -> bool {
        self.on_tool(upstream, name, class).any(|rule| rule.pin)
    }

    /// Whether a tool that its upstream does not list may still be called: `classify`, or a rule that lets this
    /// caller through, spells out its name.
    pub fn expects_unlisted(&self, upstream: &str, name: &str, caller: &Caller) -> bool {
        let names_it =
            |rule: &Rule| !rule.is_from_pack() && rule.tools.iter().any(|tool| tool.spells_out(upstream, name));
        self.names_exactly(upstream, name)
            || self.naming(upstream, name).any(|rule| rule.lets_through() && rule.covers(caller) && names_it(rule))
    }

    /// The target for a resource: a template, if one of the upstream's `tools` that this caller may use names it.
    pub fn resource_target<'a, 't>(
        &self,
        upstream: &str,
        uri: &'a str,
        caller: &Caller,
        tools: impl IntoIterator<Item = &'t Tool>,
    ) -> Target<'a> {
        let shows = |tool: &Tool| {
            tool.templates().any(|named| named == uri)
                && self.may_use(upstream, tool, self.class_of(upstream, &tool.name, Some(tool)).0, caller)
        };
        if uri.starts_with("ui://") && tools.into_iter().any(shows) {
            Target::Template(uri)
        } else {
            Target::Resource(uri)
        }
    }

    /// Whether two callers could get different answers for this target, so that no cache may share one.
    pub fn depends_on_caller(&self, upstream: &str, target: Target<'_>) -> bool {
        let opened_by_tool = matches!(target, Target::Template(_)) && self.default.action(Class::Read) != Action::Allow;
        opened_by_tool || self.on_target(upstream, target).iter().any(|rule| !rule.shadow && rule.depends_on_caller())
    }

    /// How far back [`Request::history`] must reach to decide a call of this tool; `None` if no history is needed.
    pub fn looks_back(&self, upstream: &str, name: &str, caller: &Caller) -> Option<Duration> {
        let rules = self.recalls_any.then(|| self.naming(upstream, name))?.filter(|rule| rule.covers(caller));
        rules.flat_map(Rule::recalls).map(|(_, within)| within).max()
    }

    /// How long calls of this tool must be stored for other rules to look back on; `None` if they need not be.
    pub fn remembers(&self, upstream: &str, name: &str) -> Option<Duration> {
        self.recalls_any.then(|| self.about(upstream, name))?.remembered
    }
}
