//! Sums over a sliding window, in the store, so that every process and restart sees the same ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::accounts::{self, Reservation};
use super::ledger::{Answer, Over, Request};
use super::queue::Queue;
use crate::config::Config;
use crate::policy::Charge;
use crate::store::{Result, Store, args};
use crate::units::{Span, Time};

const MAX_LISTED: i64 = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub rule: String,
    pub scope: String,
    pub used: Decimal,
    pub max: Decimal,
    pub window: Span,
}

impl Usage {
    /// The store has each budget's limit as of its last charge, and budgets whose rule has gone.
    pub fn as_configured(self, config: &Config) -> Option<Self> {
        let rule = config.policy.rules().iter().find(|rule| *rule.name == *self.rule);
        match rule.and_then(|rule| rule.budget.as_ref()) {
            Some(budget) => Some(Self { max: budget.max.0, window: budget.window, ..self }),
            // Wrapped servers share their state, and each has rules of its own.
            None => (config.laptop || config.upstreams.is_empty()).then_some(self),
        }
    }
}

#[derive(Clone)]
pub struct Budgets {
    store: Store,
    queue: Arc<Queue>,
}

impl Budgets {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), queue: Arc::default() }
    }

    /// Takes all of the charges or none, and then names every budget in the way. The rules in `overdraw` may go over.
    /// If the caller stops waiting, what was taken is given back.
    pub async fn reserve(&self, charges: &[Charge], now: Time, overdraw: &[String]) -> Answer {
        if charges.is_empty() {
            return Ok(Ok(Reservation::default()));
        }
        let (budgets, answer) = (self.clone(), self.queue.ask(&self.store, Request::taking(charges, now, overdraw)));
        let take = async move { Ok((budgets, answer.await?)) };
        let give_back = |(budgets, taken): (Self, Result<_, _>)| drop(taken.map(|taken| budgets.refund(taken)));
        Ok(self.store.take(take, give_back).await?.1)
    }

    /// The budgets that these charges would not fit in. Takes nothing.
    pub async fn peek(&self, charges: &[Charge], now: Time) -> Result<Vec<Over>> {
        if charges.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.queue.ask(&self.store, Request::looking(charges, now)).await?.err().unwrap_or_default())
    }

    /// For a call that is known not to have been sent. Starts at once, and need not be awaited. It is tried only once,
    /// since an amount that stays spent does less harm than one returned twice.
    pub fn refund(&self, reservation: Reservation) -> JoinHandle<()> {
        let store = self.store.clone();
        self.store.spawn(async move {
            if let Err(error) = accounts::refund(&store, &reservation).await {
                tracing::warn!(%error, "could not return an unsent call's amount to its budget");
            }
        })
    }

    /// The budgets with something spent, as their last calls found them configured: the 10,000 that will last longest.
    pub async fn usage(&self, now: Time) -> Result<Vec<Usage>> {
        // One statement, so that the sums and the charges that have left them are of one moment.
        let sql = "SELECT id, rule, scope, used, most, window_ms, amount \
                   FROM (SELECT * FROM budgets WHERE expires > $1 ORDER BY expires DESC LIMIT $2) AS live \
                   LEFT JOIN charges ON budget = id AND latest <= $1 - window_ms * 1000";
        let mut budgets = BTreeMap::<String, Usage>::new();
        for mut row in self.store.read(sql, args![now, MAX_LISTED]).await? {
            let (id, rule, scope) = (row.take()?, row.take()?, row.take()?);
            let (used, max, window) = (row.take()?, row.take()?, Span(Duration::from_millis(row.take()?)));
            let usage = budgets.entry(id).or_insert(Usage { rule, scope, used, max, window });
            usage.used = (usage.used - row.take::<Option<Decimal>>()?.unwrap_or_default()).normalize();
        }
        let mut usage: Vec<_> = budgets.into_values().filter(|usage| !usage.used.is_zero()).collect();
        usage.sort_by(|a, b| (&a.rule, &a.scope).cmp(&(&b.rule, &b.scope)));
        Ok(usage)
    }
}
