//! Finding the rules on one target without looking at the rules on other tools.

use std::sync::Arc;

use smallvec::SmallVec;

use super::index::About;
use super::{Action, Policy, Rule, Target, path};
use crate::catalog::Class;
use crate::principal::Caller;

/// The most tools of one upstream whose rules are kept at hand. Past it the index starts again.
const MAX_INDEXED_TOOLS: usize = 8_192;
/// A longer name is matched afresh each time, so that made-up names can't fill memory.
const MAX_INDEXED_NAME_BYTES: usize = 256;

type Selected<'p> = SmallVec<[&'p Rule; 8]>;

impl Policy {
    pub(super) fn about(&self, upstream: &str, name: &str) -> Arc<About> {
        if let Some(about) = self.index.0.read().get(upstream).and_then(|tools| tools.get(name)) {
            return about.clone();
        }
        let about = Arc::new(self.survey(upstream, name));
        if name.len() <= MAX_INDEXED_NAME_BYTES {
            let mut index = self.index.0.write();
            let tools = index.entry(upstream.to_owned()).or_default();
            if tools.len() >= MAX_INDEXED_TOOLS {
                tools.clear();
            }
            tools.insert(name.to_owned(), about.clone());
        }
        about
    }

    fn survey(&self, upstream: &str, name: &str) -> About {
        let rules: Vec<_> = (0..self.rules.len()).filter(|at| self.rules[*at].names_tool(upstream, name)).collect();
        let classified = || self.classify.patterns().filter(|(_, pattern)| pattern.matches(upstream, name));
        let recalls = self.rules.iter().flat_map(Rule::recalls);
        About {
            class: classified().map(|(class, _)| class).max(),
            named_exactly: classified().any(|(_, pattern)| pattern.spells_out(upstream, name)),
            remembered: recalls.filter(|(tool, _)| tool.matches(upstream, name)).map(|(_, within)| within).max(),
            rules,
        }
    }

    /// The rules that name this tool, whatever its class and whoever calls.
    pub(super) fn naming(&self, upstream: &str, name: &str) -> impl Iterator<Item = &Rule> {
        let about = self.about(upstream, name);
        (0..about.rules.len()).map(move |at| &self.rules[about.rules[at]])
    }

    /// The rules that select this tool for some caller.
    pub(super) fn on_tool(&self, upstream: &str, name: &str, class: Class) -> impl Iterator<Item = &Rule> {
        self.naming(upstream, name).filter(move |rule| rule.covers_class(class))
    }

    /// The rules that select this target for some caller.
    pub(super) fn on_target(&self, upstream: &str, target: Target<'_>) -> Selected<'_> {
        let such_that = |names: &dyn Fn(&Rule) -> bool| {
            let selects = |rule: &&Rule| rule.covers_upstream(upstream) && (names(rule) || rule.denies_everything());
            self.rules.iter().filter(selects).collect()
        };
        match target {
            Target::Tool { name, class, .. } => self.on_tool(upstream, name, class).collect(),
            Target::Prompt(name) => such_that(&|rule| rule.prompts.iter().any(|glob| glob.matches(name))),
            Target::Method(name) => such_that(&|rule| rule.methods.iter().any(|glob| glob.matches(name))),
            Target::Resource(uri) | Target::Template(uri) => {
                let spellings = path::uri_spellings(uri);
                such_that(&|rule| rule.names_resource(&spellings))
            }
        }
    }

    /// The rules whose selectors match a call of this class; their conditions are not looked at. A rule's `class`
    /// may be the tool's or the call's own, so that what an operator said of a tool holds for all its calls. But
    /// allowing the tool's class does not allow a call that is graver.
    pub fn selecting(&self, upstream: &str, target: Target<'_>, class: Class, caller: &Caller) -> Selected<'_> {
        let mut rules = match target {
            Target::Tool { name, class: of_tool, .. } => self
                .naming(upstream, name)
                .filter(|rule| {
                    rule.covers_class(class)
                        || rule.covers_class(of_tool) && (class <= of_tool || rule.action != Some(Action::Allow))
                })
                .collect(),
            _ => self.on_target(upstream, target),
        };
        rules.retain(|rule| rule.covers(caller) && rule.fits(target.tool()));
        rules
    }
}
