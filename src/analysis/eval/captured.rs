//! Real results from a capture file, for the calls that a case gives no answer.

use std::collections::{HashMap, HashSet};
use std::io;

use super::cases::Cases;
use super::forced::{Answer, result_text};
use super::tool_set::ToolSet;
use crate::analysis::Recording;
use crate::audit::Query;
use crate::mcp::Outcome;
use crate::text;
use crate::wire::strict;

/// The most of one result that a model is shown, and the most results that are held by their arguments.
const MAX_BYTES: usize = 32 << 10;
const MAX_RESULTS: usize = 10_000;

/// The newest results, by tool and the digest of the arguments. `None` holds a tool's newest success.
#[derive(Default)]
pub struct Captured(HashMap<(String, Option<[u8; 32]>), Answer>);

impl Captured {
    /// Keeps the results of the tools that the cases name. Blocks.
    pub fn load(recording: &Recording, cases: &Cases, sets: &[ToolSet]) -> io::Result<Self> {
        let named = sets.iter().flat_map(|set| cases.tools().filter_map(|(name, _)| set.find(name).ok()));
        let (wanted, mut answers): (HashSet<_>, _) =
            (named.flat_map(|entry| recorded_names(&entry.own_name)).collect(), HashMap::new());
        recording.exchanges(
            &Query { outcomes: vec![Outcome::Ok, Outcome::ToolError], ..Query::default() },
            |_| true,
            |exchange| {
                let Some(tool) = exchange.call.tool.as_deref().filter(|tool| wanted.contains(tool)) else {
                    return Ok(());
                };
                let response = exchange.response.as_ref().and_then(|response| strict::mended(response.get()));
                let Some(response) = response else { return Ok(()) };
                let text = text::clip(&result_text(&response["result"]), MAX_BYTES).into_owned();
                let answer = Answer { text, is_error: exchange.call.outcome != Outcome::Ok };
                if let Some(arguments) = exchange.arguments().ok().filter(|_| answers.len() < MAX_RESULTS) {
                    answers.insert((tool.to_owned(), Some(strict::digest(arguments))), answer.clone());
                }
                if !answer.is_error {
                    answers.insert((tool.to_owned(), None), answer);
                }
                Ok(())
            },
        )?;
        Ok(Self(answers))
    }

    /// The result of the same call, or else the tool's newest success.
    pub(super) fn get(&self, tool: &str, arguments: &str) -> Option<&Answer> {
        let digests = [Some(strict::digest(arguments)), None];
        recorded_names(tool).find_map(|name| digests.iter().find_map(|digest| self.0.get(&(name.to_owned(), *digest))))
    }
}

/// The log has a merged endpoint's `billing__refund` as `refund`.
fn recorded_names(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(name.split_once("__").map(|(_, own)| own))
}
