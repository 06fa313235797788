//! Judging recorded calls by another policy, offline and on the recorded clock.

use std::collections::HashMap;

use super::ledger::Ledger;
use super::{Replayed, Status};
use crate::audit::{Note, Row};
use crate::caller::Caller;
use crate::catalog::{self, Tool};
use crate::mcp::Outcome;
use crate::policy::{Call, Decision, History, OverBudget, Past, Policy, Target, Verdict};
use crate::staging::{Exchange, ToolLists};
use crate::wire::strict;

pub struct Rejudge<'a> {
    policy: &'a Policy,
    callers: HashMap<String, Caller>,
    /// By upstream, then name.
    tools: HashMap<(String, String), Tool>,
    histories: HashMap<String, History>,
    ledger: Ledger,
}

impl<'a> Rejudge<'a> {
    /// A key that is not among `callers` is taken as an agent in no group.
    pub fn new(policy: &'a Policy, callers: Vec<Caller>, lists: &ToolLists) -> Self {
        let tools = lists.iter().flat_map(|(upstream, list)| {
            let tools = catalog::read_list(list.get()).unwrap_or_default();
            tools.into_iter().map(|tool| ((upstream.clone(), tool.name.clone()), tool))
        });
        let callers = callers.into_iter().map(|caller| (caller.key.clone(), caller)).collect();
        Self { policy, callers, tools: tools.collect(), histories: HashMap::new(), ledger: Ledger::default() }
    }

    /// Calls must come oldest first. `None` for one that no policy had a say in.
    pub fn take(&mut self, exchange: Exchange) -> Option<Replayed> {
        let row = &exchange.call;
        let (was, name, upstream) = (recorded(row)?, row.tool.as_deref()?, row.upstream.as_str());
        let tool = self.tools.get(&(upstream.into(), name.into()));
        let target = match row.method.as_str() {
            "tools/call" => {
                let class = match self.policy.class_of(upstream, name, tool) {
                    (class, reason) if tool.is_some() || reason.contains("`classify`") => class,
                    _ => row.class?,
                };
                Target::Tool { name, tool, class }
            }
            "prompts/get" => Target::Prompt(name),
            "resources/read" | "resources/subscribe" => Target::Resource(name),
            _ => return None,
        };
        let arguments = match exchange.arguments().and_then(|text| strict::value(text).or(Err("unreadable"))) {
            Ok(arguments) => arguments,
            Err(how) => {
                if was == "allow" {
                    self.remember(row);
                }
                return Some(Replayed::altered(exchange.call, how));
            }
        };
        if was == "invalid" && tool.is_none() {
            return Some(Replayed::new(exchange.call, Status::Skipped, "its tool's schema was not captured"));
        }
        let caller = self.callers.get(&row.key).cloned().unwrap_or_else(|| Caller::agent(&row.key));
        let nothing = History::default();
        let history = self.histories.get(&row.key).unwrap_or(&nothing);
        let call = Call { upstream, target, arguments: &arguments, caller: &caller, now: row.time, history };
        let decision = self.policy.decide(&call);
        let hidden = row.method == "tools/call" && self.policy.hides(upstream, name, target.class(), &caller);
        let (now, rule) =
            if hidden { ("deny", decision.rule.map(|rule| rule.to_string())) } else { self.count(decision, row) };
        let reason = match rule {
            Some(rule) => format!("rule {rule}"),
            None if now == "invalid" => "the tool's schema".into(),
            None => "the default for its class".into(),
        };
        let status = if was == now { Status::Same } else { Status::Changed };
        Some(Replayed { was: Some(was), now: Some(now), ..Replayed::new(exchange.call, status, reason) })
    }

    /// Applies rates and budgets on top of the verdict, and counts the call if it would have run.
    fn count(&mut self, decision: Decision, row: &Row) -> (&'static str, Option<String>) {
        let mut outcome = (decision.verdict.as_str(), decision.rule.map(|rule| rule.to_string()));
        if matches!(decision.verdict, Verdict::Deny { .. } | Verdict::Invalid { .. }) {
            return outcome;
        }
        if let Some(cap) = decision.rates.iter().find(|cap| !self.ledger.admits(cap, row.time)) {
            return ("limit", Some(cap.rule.to_string()));
        }
        for charge in decision.charges.iter().filter(|charge| !self.ledger.fits(charge, row.time)) {
            match charge.over {
                OverBudget::Deny => return ("limit", Some(charge.rule.clone())),
                OverBudget::Approve if outcome.0 == "allow" => outcome = ("approve", Some(charge.rule.clone())),
                OverBudget::Approve => {}
            }
        }
        // Whoever is asked is taken to answer as they did; where nobody was asked, to agree.
        if outcome.0 == "allow" || !matches!(row.outcome, Outcome::Pending | Outcome::Declined) {
            decision.charges.iter().for_each(|charge| self.ledger.spend(charge, row.time));
            self.remember(row);
        }
        outcome
    }

    fn remember(&mut self, row: &Row) {
        let Some(tool) = row.tool.clone().filter(|tool| self.policy.remembers(&row.upstream, tool).is_some()) else {
            return;
        };
        let History(calls) = self.histories.entry(row.key.clone()).or_default();
        let before = calls.extract_if(.., |past| past.upstream == row.upstream && past.tool == tool).next();
        let failed = matches!(row.outcome, Outcome::ToolError | Outcome::ProtocolError | Outcome::UpstreamFailed);
        let succeeded = if failed { before.and_then(|past| past.succeeded) } else { Some(row.time) };
        calls.push(Past { upstream: row.upstream.clone(), tool, started: row.time, succeeded });
    }
}

/// What the policy of the day decided, or in observe mode would have.
fn recorded(row: &Row) -> Option<&'static str> {
    let (mut outcome, mut rule, mut asked) = (row.outcome, row.rule.is_some(), row.approval_id.is_some());
    for note in &row.notes {
        match note {
            Note::UnknownTool { .. } | Note::Continuation | Note::Repeat { .. } => return None,
            Note::Grant { .. } => asked = true,
            Note::Observed { outcome: would, rule: by } if outcome == row.outcome => {
                (outcome, rule) = (*would, by.is_some())
            }
            _ => {}
        }
    }
    let judged = !row.own && (row.class.is_some() || row.method != "tools/call");
    Some(match outcome {
        Outcome::Unauthenticated | Outcome::Malformed => return None,
        Outcome::Limited if !rule => return None,
        _ if !judged => return None,
        Outcome::Limited => "limit",
        Outcome::Invalid => "invalid",
        Outcome::Pending | Outcome::Declined => "approve",
        _ if asked => "approve",
        Outcome::Denied => "deny",
        _ => "allow",
    })
}
