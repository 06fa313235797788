//! One request, with what a person needs to know to decide it.

use std::sync::Arc;

use super::budgets::{Circumstances, Gauge};
use super::history::{self, History};
use super::visit::Visit;
use crate::admin::console::problem::{Problem, Result};
use crate::admin::console::show;
use crate::approval::{Shown, State};
use crate::catalog::Class;
use crate::config::Config;
use crate::limit;
use crate::mcp::Outcome;
use crate::principal::Caller;
use crate::tools::pins;

/// Larger arguments are read, and approved, only on the request's own page.
const MAX_INBOX_ARGUMENTS: usize = 4 << 10;

pub struct Card {
    /// Has no arguments where they are too large for the inbox.
    pub shown: Shown,
    /// `None` if the log could not be read.
    pub history: Option<History>,
    pub budgets: Vec<Gauge>,
    pub in_inbox: bool,
    /// Whether a freeze would stop the call now.
    pub is_frozen: bool,
    /// How its call ended, on its own page.
    pub outcome: Option<Outcome>,
}

pub fn has_budgets(config: &Config) -> bool {
    config.policy.rules().iter().any(|rule| rule.budget.is_some())
}

pub async fn for_inbox(visit: &Visit, mut requests: Vec<Shown>) -> Result<Vec<Card>> {
    let explain = move || {
        for request in &mut requests {
            request.arguments.take_if(|json| json.get().len() > MAX_INBOX_ARGUMENTS);
        }
        let others = requests.clone();
        requests.iter_mut().for_each(|request| request.explain(&others));
        requests
    };
    cards(visit, tokio::task::spawn_blocking(explain).await.map_err(Problem::unavailable)?, true).await
}

pub async fn whole(visit: &Visit, request: Shown) -> Result<Card> {
    let mut card =
        cards(visit, vec![request], false).await?.pop().ok_or_else(|| Problem::missing("no such approval"))?;
    if let Some(id) = card.shown.approval.call_id.as_ref().filter(|_| card.shown.approval.state == State::Done) {
        card.outcome =
            visit.console.call(&visit.who, id).await.ok().map(|call| call.outcome).filter(|it| *it != Outcome::Unknown);
    }
    Ok(card)
}

async fn cards(visit: &Visit, requests: Vec<Shown>, in_inbox: bool) -> Result<Vec<Card>> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let (services, config) = (visit.console.gateway.services(), visit.console.gateway.config());
    let has_budgets = has_budgets(&config);
    // All of it, since whoever may see a call may see the budgets that it draws on.
    let usage = if has_budgets { services.budgets.usage(chrono::Utc::now()).await? } else { Vec::new() };
    let mut circumstances = Vec::new();
    for Shown { approval, .. } in requests.iter().filter(|_| has_budgets) {
        let holder = services.keys.named(&approval.key);
        let (owner, groups) = (Some(approval.owner.clone()), approval.groups.clone());
        let as_held = Caller { owner, groups, ..Caller::agent(&approval.key) };
        let caller = holder.map_or(as_held, |(holder, _)| holder.caller.clone());
        let (history, tool) = (
            limit::history::read(&services.store, &approval.key),
            pins::find(&services.store, &approval.upstream, &approval.tool),
        );
        circumstances.push(Circumstances { caller, history: history.await?, tool: tool.await? });
    }
    let (freezes, requests) = (limit::frozen(&services.store).await?, Arc::new(requests));
    let (listed, settings) = (requests.clone(), config.clone());
    // A log that is busy or can't be read must not keep anyone from deciding.
    let histories = visit.console.read_log(&visit.who, move |log| history::read(&log, &listed, &settings)).await;
    let mut histories = histories.into_iter().flatten();
    let assemble = move || {
        let card = |(index, shown): (usize, Shown)| {
            let known = circumstances.get(index).zip(shown.arguments.as_ref());
            let budgets = known.map(|(known, json)| known.gauges(&config, &shown.approval, json.get(), &usage));
            let is_frozen = shown.approval.state.is_open()
                && shown.approval.class != Class::Read
                && freezes.iter().any(|freeze| shown.approval.is_under(&freeze.scope));
            let (history, budgets) = (histories.next(), budgets.unwrap_or_default());
            Card { shown, history, budgets, in_inbox, is_frozen, outcome: None }
        };
        Arc::unwrap_or_clone(requests).into_iter().enumerate().map(card).collect()
    };
    tokio::task::spawn_blocking(assemble).await.map_err(Problem::unavailable)
}

impl Card {
    pub fn why(&self) -> String {
        self.shown.approval.need.why(self.shown.approval.class)
    }

    /// Only a call that is known to have succeeded is green.
    pub fn tone(&self) -> &'static str {
        match (self.shown.approval.state, self.outcome) {
            (_, Some(outcome)) => show::tone(outcome),
            (State::Undelivered, _) => "warn",
            (State::Declined, _) => "bad",
            (State::Expired | State::Voided, _) => "plain",
            _ => "info",
        }
    }
}
