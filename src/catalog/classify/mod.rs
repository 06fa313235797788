//! Working out a tool's class from its definition alone.
//!
//! The name, the schema, the description and the annotations each give evidence, and the gravest wins. An
//! annotation can settle what the name leaves open, but never outweighs it.

mod arguments;
mod clues;
mod languages;
mod lasting;
mod purpose;

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;

pub use arguments::Role;
pub use clues::may_change;
pub use purpose::Purpose;

use super::name::Finding;
use super::vocabulary::Verb;
use super::{Class, Tool};
use crate::text;

/// The most places in one schema that are read. A tool with more is irreversible.
const MAX_PLACES: usize = 4_000;

/// What a definition shows, apart from its annotations. The linter reports on the same facts.
#[derive(Debug)]
pub struct Evidence {
    /// The verb in the name and the class that it alone suggests.
    pub verb: Option<(String, Class)>,
    /// Whether that verb is one that no annotation can make safe.
    pub plainly_destructive: bool,
    /// An argument that takes free SQL, a command or a script.
    pub program: Option<String>,
    /// Each argument that chooses an operation, with the choices whose class is clear.
    pub operations: Vec<(String, Vec<(String, Class)>)>,
    /// Whether an argument at any depth takes SQL.
    pub takes_sql: bool,
    /// The gravest thing that an argument can make the tool do.
    worst: Option<Finding>,
    /// The lowest class that an argument can give a call.
    lowest: Class,
}

pub fn evidence(tool: &Tool) -> Evidence {
    inspect(&Purpose::of(tool))
}

impl Tool {
    /// The class that the definition alone suggests. `Policy::class_of` adds the operator's `classify`.
    pub fn class(&self) -> Class {
        self.classified().0
    }

    /// Why the tool has its [`class`](Self::class).
    pub fn reason(&self) -> &str {
        &self.classified().1
    }

    /// No call of the tool has a class outside these, whatever its arguments are.
    pub fn call_classes(&self) -> &RangeInclusive<Class> {
        self.call_classes.get_or_init(|| {
            let (purpose, class) = (Purpose::of(self), self.class());
            let lowest = inspect(&purpose).lowest.min(class);
            if class != Class::Read && (purpose.stores_local_files() || purpose.edits_local_files()) {
                lowest.min(Class::Write)..=Class::Irreversible
            } else {
                lowest..=class
            }
        })
    }

    fn classified(&self) -> &Finding {
        self.class.get_or_init(|| classify(self))
    }
}

fn classify(tool: &Tool) -> Finding {
    let purpose = Purpose::of(tool);
    let (first, own) = (purpose.first.clone(), purpose.own_class());
    [inspect(&purpose).worst, Some(own)].into_iter().flatten().fold(first, purpose::graver)
}

fn inspect(purpose: &Purpose<'_>) -> Evidence {
    let name = &purpose.name;
    let mut found = Evidence {
        verb: name.verb().map(|(at, verb)| (name.words[at].clone(), name.class(at, verb).0)),
        plainly_destructive: name.verb().is_some_and(|(at, verb)| verb >= Verb::Commits && !name.unties(at)),
        program: None,
        operations: Vec::new(),
        takes_sql: false,
        worst: None,
        lowest: Class::Irreversible,
    };
    let (mut queue, mut seen, mut count) = (VecDeque::from([purpose.tool.arguments()]), HashSet::new(), 0);
    while let Some(parent) = queue.pop_front() {
        // A recursive schema leads back to the same subschemas.
        if !parent.is_declared() || !seen.insert(parent.identity()) {
            continue;
        }
        count += 1 + parent.names().count();
        if count > MAX_PLACES {
            found.worst = Some((Class::Irreversible, "its schema is too large to read".into()));
            found.lowest = Class::Read;
            break;
        }
        queue.extend([parent.item(), parent.other_members()]);
        for (name, field) in parent.members() {
            if let Some(role) = purpose.role(name, &field, &parent) {
                found.note(purpose, name, role);
            }
            queue.push_back(field);
        }
    }
    found
}

impl Evidence {
    fn note(&mut self, purpose: &Purpose<'_>, name: &str, role: Role) {
        self.lowest = self.lowest.min(match role {
            Role::DryRun => Class::Read,
            Role::Sql | Role::Operation { .. } if purpose.is_generic() => Class::Read,
            Role::Program | Role::Stakes => Class::Irreversible,
            _ if purpose.only_stores() => purpose.own_class().0.min(Class::Write),
            _ => purpose.own_class().0,
        });
        let (class, what) = match role {
            Role::Sql | Role::Program => {
                self.takes_sql |= matches!(role, Role::Sql);
                self.program.get_or_insert_with(|| name.to_owned());
                if purpose.confines_programs() {
                    return;
                }
                (Class::Irreversible, "takes free code or commands".to_owned())
            }
            Role::Operation { choices: None, .. } => (Class::Irreversible, "can be any operation".to_owned()),
            Role::Operation { choices: Some(choices), .. } => {
                let gravest = choices.iter().rev().max_by_key(|(_, class)| *class).cloned();
                self.operations.push((name.to_owned(), choices));
                let Some((choice, class)) = gravest else { return };
                (class, format!("can be `{}`", text::clip(&choice, 40)))
            }
            Role::Switch { harm, .. } => (Class::Irreversible, format!("can make it {harm}")),
            Role::Stakes if purpose.first.0 == Class::Write => {
                (Class::Irreversible, "shows that it pays, sends or grants".to_owned())
            }
            Role::Stakes | Role::DryRun => return,
        };
        if self.worst.as_ref().is_none_or(|worst| class > worst.0) {
            self.worst = Some((class, format!("`{}` {what}", text::clip(name, 40))));
        }
    }
}
