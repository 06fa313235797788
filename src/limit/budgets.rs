//! Sums over a sliding window, in the store, so that every process and restart sees the same ones.
//!
//! A budget keeps its running sum, and its charges in at most [`SLOTS`] slices of the window. A slice comes back
//! when its latest charge leaves the window, so an amount may return a thousandth of the window late, never early.

use std::collections::BTreeMap;
use std::time::Duration;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::policy::Charge;
use crate::store::{Error, Result, Row, Store, Tally, Tx, args, later, row_id};
use crate::text;
use crate::units::{Span, Time};

const SLOTS: i64 = 1000;
/// Amounts are rounded to this many places, which leaves room for exact sums of 16 digits before the point.
const PLACES: u32 = 12;
/// Different keys, groups or argument values with something spent, under one rule.
const MAX_SCOPES: i64 = 100_000;
const MAX_SCOPE_SHOWN: usize = 256;
const MAX_LISTED: i64 = 10_000;

/// A budget that a charge does not fit in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Over {
    pub rule: String,
    pub scope: String,
    pub amount: Decimal,
    pub used: Decimal,
    pub left: Decimal,
    pub max: Decimal,
    pub window: Span,
    /// When enough will have come back. Never, for an amount over `max`.
    pub returns: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub rule: String,
    pub scope: String,
    pub used: Decimal,
    pub max: Decimal,
    pub window: Span,
}

/// Amounts that are spent unless they are handed to [`Budgets::refund`].
#[derive(Debug, Default)]
pub struct Reservation(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    budget: String,
    slot: i64,
    amount: Decimal,
}

#[derive(Clone)]
pub struct Budgets(Store);

impl Budgets {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Takes all of the charges or none, and then names every budget in the way. The rules in `overdraw` may go over.
    /// If the caller stops waiting, what was taken is given back.
    pub async fn reserve(
        &self,
        charges: &[Charge],
        now: Time,
        overdraw: &[String],
    ) -> Result<Result<Reservation, Vec<Over>>> {
        if charges.is_empty() {
            return Ok(Ok(Reservation::default()));
        }
        let (budgets, charges, overdraw) = (self.clone(), charges.to_vec(), overdraw.to_vec());
        let take = async move {
            let mut tx = budgets.0.write().await?;
            let (reservation, mut over) = charge(&mut tx, &charges, now).await?;
            over.retain(|over| !overdraw.contains(&over.rule));
            if !over.is_empty() {
                return Ok((budgets, Err(over)));
            }
            tx.commit().await.map(|()| (budgets, Ok(reservation)))
        };
        let give_back = |(budgets, taken): (Self, Result<_, _>)| drop(taken.map(|taken| budgets.refund(taken)));
        Ok(self.0.take(take, give_back).await?.1)
    }

    /// The budgets that these charges would not fit in. Takes nothing.
    pub async fn peek(&self, charges: &[Charge], now: Time) -> Result<Vec<Over>> {
        if charges.is_empty() {
            return Ok(Vec::new());
        }
        Ok(charge(&mut self.0.write().await?, charges, now).await?.1)
    }

    /// For a call that is known not to have been sent. Starts at once, and need not be awaited. It is tried only once,
    /// since an amount that stays spent does less harm than one returned twice.
    pub fn refund(&self, reservation: Reservation) -> JoinHandle<()> {
        let store = self.0.clone();
        self.0.spawn(async move {
            if let Err(error) = refund(&store, &reservation).await {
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
        for mut row in self.0.read(sql, args![now, MAX_LISTED]).await? {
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

/// Makes every charge, whether it fits or not, and says which did not.
async fn charge(tx: &mut Tx, charges: &[Charge], now: Time) -> Result<(Reservation, Vec<Over>)> {
    let id = |charge: &Charge| row_id(&[charge.rule.as_bytes(), charge.scope.as_bytes()]);
    let mut charges: Vec<_> = charges.iter().map(|charge| (id(charge), charge)).collect();
    // Every transaction locks budgets in the same order.
    charges.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut entries, mut over, mut opened) = (Vec::new(), Vec::new(), Vec::new());
    for (budget, charge) in charges {
        let amount = charge.amount.max(Decimal::ZERO).round_dp(PLACES).normalize();
        let window = i64::try_from(charge.window.as_micros()).unwrap_or(i64::MAX);
        let (scope, tally) = (text::clip(&charge.scope, MAX_SCOPE_SHOWN), Tally::name("budgets", &charge.rule));
        let sql = "INSERT INTO budgets VALUES ($1, $2, $3, '0', $4, $5, $6, 0) \
                   ON CONFLICT (id) DO UPDATE SET most = $4, window_ms = $5 RETURNING used, expires";
        let mut row = tx.row(sql, args![budget, &*charge.rule, &*scope, charge.max, window / 1000, tally]).await?;
        let (mut used, expires): (Decimal, Time) = (row.take()?, row.take()?);
        if expires == Time::UNIX_EPOCH {
            opened.push((tally, &charge.rule));
        }
        let sql = "DELETE FROM charges WHERE budget = $1 AND latest <= $2 RETURNING amount";
        for mut row in tx.run(sql, args![budget, now.timestamp_micros().saturating_sub(window)]).await? {
            used -= row.take::<Decimal>()?;
        }
        let (used, total) = (used.max(Decimal::ZERO).normalize(), used.saturating_add(amount));
        if total > charge.max {
            let returns = if amount > charge.max { None } else { returns(tx, &budget, total - charge.max).await? };
            over.push(Over {
                rule: String::from(&*charge.rule),
                scope: scope.into_owned(),
                amount,
                used,
                left: (charge.max - used).max(Decimal::ZERO).normalize(),
                max: charge.max,
                window: Span(charge.window),
                returns: returns.map(|latest| later(latest, charge.window)),
            });
        }
        let slice = (window / SLOTS).max(1);
        let slot = now.timestamp_micros() / slice * slice;
        let (before, latest) = slot_of(tx, &budget, slot).await?.unwrap_or((Decimal::ZERO, now));
        let sql = "INSERT INTO charges VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (budget, slot) DO UPDATE SET latest = $3, amount = $4";
        tx.run(sql, args![budget, slot, latest.max(now), before.saturating_add(amount)]).await?;
        let sql = "UPDATE budgets SET used = $2, expires = $3 WHERE id = $1";
        tx.run(sql, args![budget, total, expires.max(later(now, charge.window))]).await?;
        entries.push(Entry { budget, slot, amount });
    }
    opened.sort();
    for (tally, rule) in opened {
        if tx.tally(&tally, 1, 0).await?.entries > MAX_SCOPES {
            return Err(Error::Full(format!("rule {rule} has {MAX_SCOPES} budgets in use")));
        }
    }
    Ok((Reservation(entries), over))
}

async fn slot_of(tx: &mut Tx, budget: &str, slot: i64) -> Result<Option<(Decimal, Time)>> {
    let sql = "SELECT amount, latest FROM charges WHERE budget = $1 AND slot = $2";
    tx.one(sql, args![budget, slot]).await?.map(|mut row: Row| Ok((row.take()?, row.take()?))).transpose()
}

/// The time of the charge whose return makes up `wanted`.
async fn returns(tx: &mut Tx, budget: &str, mut wanted: Decimal) -> Result<Option<Time>> {
    for mut row in tx.run("SELECT amount, latest FROM charges WHERE budget = $1 ORDER BY latest", args![budget]).await?
    {
        wanted -= row.take::<Decimal>()?;
        if wanted <= Decimal::ZERO {
            return row.take().map(Some);
        }
    }
    Ok(None)
}

async fn refund(store: &Store, reservation: &Reservation) -> Result<()> {
    if reservation.0.is_empty() {
        return Ok(());
    }
    let mut tx = store.write().await?;
    for Entry { budget, slot, amount } in &reservation.0 {
        let lock = "UPDATE budgets SET used = used WHERE id = $1 RETURNING used";
        let Some(mut row) = tx.one(lock, args![*budget]).await? else { continue };
        // A charge that has left the window has come back already.
        let Some((charged, _)) = slot_of(&mut tx, budget, *slot).await? else { continue };
        let (used, amount) = (row.take::<Decimal>()?, charged.min(*amount));
        let sql = "UPDATE charges SET amount = $3 WHERE budget = $1 AND slot = $2";
        tx.run(sql, args![*budget, *slot, charged - amount]).await?;
        tx.run("UPDATE budgets SET used = $2 WHERE id = $1", args![*budget, used - amount]).await?;
    }
    tx.commit().await
}
