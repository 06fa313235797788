//! The calls that count towards each finding, within fixed limits.

use std::collections::HashMap;

use super::Kind;
use crate::audit::CallId;
use crate::catalog::Fault;

/// The most findings of one kind, the most variants told apart in one, and the example calls kept.
const MAX_PER_KIND: usize = 1000;
const MAX_VARIANTS: usize = 32;
const MAX_EXAMPLES: usize = 3;

/// What one finding is about.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Topic {
    pub kind: Kind,
    pub upstream: String,
    pub tool: Option<String>,
    pub subject: Option<String>,
    pub mistake: Option<Mistake>,
}

/// How a field is wrong. Each way is a finding of its own, since each has its own fix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Mistake {
    pub fault: Fault,
    pub expected: String,
    /// The declared field that an unknown one stands for.
    pub meant: Option<String>,
}

#[derive(Default)]
pub struct Evidence {
    pub calls: u64,
    pub examples: Vec<CallId>,
    /// The ways in which it showed, such as the values that arrived.
    variants: HashMap<String, u64>,
    /// The sum and the largest of what the kind measures: milliseconds, bytes or failures.
    pub sum: f64,
    pub most: f64,
    /// What the newest example adds: an error text or a nearest name.
    pub sample: Option<String>,
}

impl Evidence {
    pub fn add(&mut self, id: CallId) -> &mut Self {
        self.calls += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(id);
        }
        self
    }

    pub fn variant(&mut self, variant: &str) -> &mut Self {
        if let Some(count) = self.variants.get_mut(variant) {
            *count += 1;
        } else if self.variants.len() < MAX_VARIANTS {
            self.variants.insert(variant.into(), 1);
        }
        self
    }

    pub fn measure(&mut self, value: f64) {
        (self.sum, self.most) = (self.sum + value, self.most.max(value));
    }

    pub fn text(&mut self, text: Option<&str>) -> &mut Self {
        if self.sample.is_none() {
            self.sample = text.map(Into::into);
        }
        self
    }

    /// The commonest first.
    pub fn variants(&self) -> Vec<(&str, u64)> {
        let mut variants: Vec<_> = self.variants.iter().map(|(variant, count)| (variant.as_str(), *count)).collect();
        variants.sort_by_key(|(variant, count)| (std::cmp::Reverse(*count), *variant));
        variants
    }
}

#[derive(Default)]
pub struct Casebook {
    pub topics: HashMap<Topic, Evidence>,
    per_kind: HashMap<Kind, usize>,
    /// Takes what there is no room for.
    pub overflow: Evidence,
}

impl Casebook {
    pub fn on(&mut self, kind: Kind, upstream: &str, tool: Option<&str>, subject: Option<&str>) -> &mut Evidence {
        let (tool, subject) = (tool.map(Into::into), subject.map(Into::into));
        self.on_topic(Topic { kind, upstream: upstream.into(), tool, subject, mistake: None })
    }

    pub fn on_topic(&mut self, topic: Topic) -> &mut Evidence {
        if !self.topics.contains_key(&topic) {
            let count = self.per_kind.entry(topic.kind).or_default();
            if *count == MAX_PER_KIND {
                return &mut self.overflow;
            }
            *count += 1;
        }
        self.topics.entry(topic).or_default()
    }
}
