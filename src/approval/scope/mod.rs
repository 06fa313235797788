//! Which calls are like an approved one, and so may go through on its grant.
//!
//! A later call must have the same arguments. Each keeps its value, unless `propose` recognised it as one that may
//! vary within a limit.

mod leaves;
mod limit;
mod places;
mod propose;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::leaves::leaves;
use self::limit::Limit;
pub use self::places::Places;
use crate::wire::json;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    bounds: Vec<Bound>,
    places: Places,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Bound {
    /// The names that lead to the argument.
    argument: Vec<String>,
    limit: Limit,
}

impl Scope {
    /// `None` for a call that should be asked about every time. A value is kept in the scope only if `masked`, the
    /// arguments without their secrets, has it too.
    pub fn propose(tool: &str, description: &str, arguments: &str, masked: &str, places: &Places) -> Option<Self> {
        if places.has_sensitive() {
            return None;
        }
        let leaves = leaves(arguments)?;
        let call = propose::Call::new(tool, description, &leaves, masked, places.are_plain_files());
        let bound = |(argument, value): &(Vec<String>, &str)| {
            Some(Bound { limit: call.limit(argument.last()?, value)?, argument: argument.clone() })
        };
        Some(Self { bounds: leaves.iter().map(bound).collect::<Option<_>>()?, places: places.clone() })
    }

    /// Whether a call's paths lead nowhere but where the approved call's did.
    pub fn reaches(&self, places: &Places) -> bool {
        places.is_within(&self.places)
    }

    /// By their text. A call must also pass [`Self::reaches`].
    pub fn covers(&self, arguments: &str) -> bool {
        let Some(leaves) = leaves(arguments) else { return false };
        let holds =
            |bound: &Bound| leaves.iter().any(|(name, value)| *name == bound.argument && bound.limit.allows(value));
        leaves.len() == self.bounds.len() && self.bounds.iter().all(holds)
    }

    /// One phrase for each argument, such as `amount: at most 10`.
    pub fn words(&self) -> Vec<String> {
        if self.bounds.is_empty() {
            return vec!["no arguments".into()];
        }
        self.bounds.iter().map(|bound| format!("{}: {}", bound.argument.join("."), bound.limit.words())).collect()
    }

    /// The clauses of a rule's `when`. An error names an argument whose value was not kept.
    pub fn condition(&self) -> Result<Vec<String>, String> {
        let mut objects = std::collections::BTreeMap::<&[String], std::collections::BTreeSet<&str>>::new();
        objects.insert(&[], [].into());
        for Bound { argument, .. } in &self.bounds {
            for (depth, name) in argument.iter().enumerate() {
                objects.entry(&argument[..depth]).or_default().insert(name);
            }
        }
        // Testing for each name first makes a call with other arguments false, where it would be an error.
        let sizes = objects.iter().map(|(object, names)| {
            let object = access(object);
            let present: String = names.iter().map(|name| format!(" && {} in {object}", json::quote(name))).collect();
            Ok(format!("size({object}) == {}{present}", names.len()))
        });
        let limits = (self.bounds.iter())
            .map(|bound| bound.limit.condition(&access(&bound.argument)).ok_or_else(|| bound.argument.join(".")));
        // A path that keeps its value may have become a link since.
        let links = (!self.places.is_empty())
            .then(|| Ok("!path_arguments().exists(path, is_credential(path) || runs_later(path))".to_owned()));
        sizes.chain(limits).chain(links).collect()
    }
}

/// The CEL that reads an argument.
fn access(names: &[String]) -> String {
    names.iter().fold("args".to_owned(), |object, name| format!("{object}[{}]", json::quote(name)))
}
