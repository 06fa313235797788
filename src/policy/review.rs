//! Rules that are valid but probably not what was meant.

use std::collections::{BTreeMap, BTreeSet};

use super::condition::Step;
use super::{Action, Policy, Rule, ToolPattern};
use crate::catalog::{Field, Tool};
use crate::text;

/// Each upstream's tools; `None` where they could not be listed.
pub type Catalogs<'a> = BTreeMap<&'a str, Option<&'a [Tool]>>;

impl Policy {
    /// One sentence for each likely mistake. Nothing is said to be missing while an upstream's list is unknown.
    pub fn review(&self, catalogs: &Catalogs<'_>) -> Vec<String> {
        let known = Known { policy: self, catalogs };
        let mut warnings = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.automatic.is_none()) {
            let mut found = known.lacking_arguments(rule);
            // A pack covers several servers, so most of its names are rightly absent.
            if !rule.is_from_pack() {
                found.extend(known.unmatched_selectors(rule));
            }
            found.extend(oddity(rule).map(str::to_owned));
            warnings.extend(found.into_iter().map(|warning| format!("rule `{}` {warning}", rule.name)));
        }
        warnings.extend(
            known
                .idle_packs()
                .into_iter()
                .map(|pack| format!("{pack} is included, but no rule of it matches a known tool")),
        );
        let unmatched = self.classify.patterns().filter_map(|(_, pattern)| known.unmatched(pattern, |_| true));
        warnings.extend(unmatched.map(|warning| format!("`classify` {warning}")));
        for (upstream, tool) in known.tools() {
            if let Some(problem) = tool.schema_problem() {
                let name = &tool.name;
                warnings
                    .push(format!("the schema of {upstream}/{name} won't compile, so only rules check it: {problem}"));
            }
        }
        warnings
    }
}

fn oddity(rule: &Rule) -> Option<&'static str> {
    let selects_nothing = [&rule.upstreams, &rule.keys, &rule.groups, &rule.resources, &rule.prompts, &rule.methods]
        .iter()
        .all(|list| list.is_empty())
        && rule.tools.is_empty()
        && rule.class.is_empty();
    match rule.when {
        Some(_) if rule.hide => Some("has `when`, so it denies matching calls but hides nothing"),
        None if selects_nothing && rule.action == Some(Action::Allow) && !rule.shadow => {
            Some("has no selector, so it allows every tool, irreversible ones included")
        }
        _ => None,
    }
}

struct Known<'a> {
    policy: &'a Policy,
    catalogs: &'a Catalogs<'a>,
}

impl Known<'_> {
    fn tools(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.catalogs
            .iter()
            .flat_map(|(upstream, tools)| tools.unwrap_or_default().iter().map(|tool| (*upstream, tool)))
    }

    fn idle_packs(&self) -> BTreeSet<&str> {
        let is_all_known = !self.catalogs.is_empty() && self.catalogs.values().all(Option::is_some);
        let included =
            || self.policy.rules.iter().filter(|rule| is_all_known && rule.is_from_pack() && rule.automatic.is_none());
        let is_used = |rule: &&Rule| self.tools().any(|(upstream, tool)| rule.names_tool(upstream, &tool.name));
        let used: BTreeSet<_> = included().filter(is_used).filter_map(|rule| rule.origin.as_deref()).collect();
        included().filter_map(|rule| rule.origin.as_deref()).filter(|pack| !used.contains(pack)).collect()
    }

    fn unmatched_selectors(&self, rule: &Rule) -> Vec<String> {
        let names = || self.catalogs.keys().copied();
        let upstreams =
            rule.upstreams.iter().filter(|glob| !self.catalogs.is_empty() && !names().any(|name| glob.matches(name)));
        let mut found: Vec<_> = upstreams
            .map(|glob| {
                format!("names the upstream `{}`, which is not known{}", glob.as_str(), hint(glob.as_str(), names()))
            })
            .collect();
        found.extend(
            rule.tools.iter().filter_map(|tool| self.unmatched(tool, |upstream| rule.covers_upstream(upstream))),
        );
        found.extend(rule.recalls().filter_map(|(tool, _)| self.unmatched(tool, |_| true)));
        found
    }

    fn unmatched(&self, pattern: &ToolPattern, covers: impl Fn(&str) -> bool) -> Option<String> {
        let may_match = |(upstream, tools): (&&str, &Option<&[Tool]>)| {
            covers(upstream) && tools.is_none_or(|tools| tools.iter().any(|tool| pattern.matches(upstream, &tool.name)))
        };
        (!self.catalogs.is_empty() && !self.catalogs.iter().any(may_match)).then(|| {
            let hint = match self.tools().find(|(_, tool)| tool.name == pattern.tool()) {
                Some((upstream, _)) => format!("; that tool is on `{upstream}`"),
                None => hint(pattern.tool(), self.tools().map(|(_, tool)| tool.name.as_str())),
            };
            format!("names `{pattern}`, which matches no known tool{hint}")
        })
    }

    /// An argument that the rule needs is reported if any selected tool lacks it; one that it only tests for, if all do.
    fn lacking_arguments(&self, rule: &Rule) -> Vec<String> {
        let selected = |(upstream, tool): &(&str, &Tool)| {
            rule.names_tool(upstream, &tool.name)
                && rule.covers_class(self.policy.class_of(upstream, &tool.name, Some(tool)).0)
        };
        let tools: Vec<_> = self.tools().filter(selected).map(|(_, tool)| tool).collect();
        let defaults: Vec<_> = rule.defaults.keys().map(|name| vec![Step::Member(name.clone())]).collect();
        let read =
            rule.expressions().flat_map(|expression| expression.paths().map(|path| (path, expression.is_guarded())));
        let mut found = Vec::new();
        for (path, guarded) in read.chain(defaults.iter().map(|path| (path.as_slice(), false))) {
            let gaps: Vec<_> = tools.iter().filter_map(|tool| Some((tool, gap(tool.arguments(), path)?))).collect();
            if let Some((tool, (name, hint))) = gaps.first()
                && (!guarded || gaps.len() == tools.len() && !rule.is_from_pack())
            {
                let others = if gaps.len() > 1 { format!(" and {} more", gaps.len() - 1) } else { String::new() };
                found.push(format!("names `{name}`, which is not in the schema of {}{others}{hint}", tool.name));
            }
        }
        found.dedup();
        found
    }
}

/// The first name on the path that is missing where the schema does declare names.
fn gap(mut field: Field<'_>, path: &[Step]) -> Option<(String, String)> {
    let mut shown = "args".to_owned();
    for step in path {
        let Step::Member(name) = step else {
            shown.push_str("[]");
            field = field.item();
            continue;
        };
        shown = format!("{shown}.{name}");
        if !field.member(name).is_declared() && field.keyword("properties").next().is_some() {
            return Some((shown, hint(name, field.names())));
        }
        field = field.member(name);
    }
    None
}

fn hint<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    text::nearest(wanted, names).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}
