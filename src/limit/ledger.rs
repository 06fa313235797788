//! Budgets as rows: any number of requests decided in one transaction, as if one after another.
//!
//! A budget keeps its running sum, and its charges in at most [`SLOTS`] slices of the window. A slice comes back
//! when its latest charge leaves the window, so an amount may return a thousandth of the window late, never early.

use std::collections::BTreeMap;
use std::time::Duration;

use rust_decimal::Decimal;

use super::Over;
use crate::policy::Charge;
use crate::store::{Error, Result, Row, Store, Tally, Tx, args, later, row_id};
use crate::text;
use crate::units::{Span, Time};

const SLOTS: i64 = 1000;
/// Amounts are rounded to this many places, which leaves room for exact sums of 16 digits before the point.
const PLACES: u32 = 12;
/// Different keys, groups or argument values with something spent, under one rule.
pub(super) const MAX_SCOPES: i64 = 100_000;
const MAX_SCOPE_SHOWN: usize = 256;

/// One call's charges, each with the id of its budget.
pub(super) struct Request {
    charges: Vec<(String, Charge)>,
    now: Time,
    /// The rules that may go over; `None` if nothing is to be taken.
    overdraw: Option<Vec<String>>,
}

/// What was taken, or else every budget in the way.
pub(super) type Answer = Result<Result<Reservation, Vec<Over>>>;

/// Amounts that are spent unless they are handed to [`Budgets::refund`](super::Budgets::refund).
#[derive(Debug, Default)]
pub struct Reservation(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    budget: String,
    slot: i64,
    amount: Decimal,
}

/// The budgets of one transaction, locked.
struct Ledger<'a> {
    accounts: BTreeMap<&'a str, Account>,
    /// By tally: how many budgets it has counted, and how many of them are new here and not yet charged.
    tallies: BTreeMap<String, (i64, i64)>,
}

struct Account {
    window: Duration,
    slot: i64,
    used: Decimal,
    /// What this transaction adds, which is part of `used`.
    added: Option<Decimal>,
    expires: Time,
    /// Its rule's tally, if this transaction made the row.
    opens: Option<String>,
}

impl Request {
    pub fn looking(charges: &[Charge], now: Time) -> Self {
        let entry = |charge: &Charge| {
            let amount = charge.amount.max(Decimal::ZERO).round_dp(PLACES).normalize();
            (row_id(&[charge.rule.as_bytes(), charge.scope.as_bytes()]), Charge { amount, ..charge.clone() })
        };
        let mut charges: Vec<_> = charges.iter().map(entry).collect();
        charges.sort_by(|a, b| a.0.cmp(&b.0));
        Self { charges, now, overdraw: None }
    }

    pub fn taking(charges: &[Charge], now: Time, overdraw: &[String]) -> Self {
        Self { overdraw: Some(overdraw.to_vec()), ..Self::looking(charges, now) }
    }

    pub fn budgets(&self) -> impl Iterator<Item = &str> {
        self.charges.iter().map(|(budget, _)| budget.as_str())
    }
}

/// Answers each request, in order. Nothing is taken unless this succeeds.
pub(super) async fn settle(mut tx: Tx, requests: &[Request]) -> Result<Vec<Answer>> {
    let Some(now) = requests.iter().map(|request| request.now).max() else { return Ok(Vec::new()) };
    let mut ledger = Ledger::lock(&mut tx, requests, now).await?;
    let mut answers: Vec<_> = requests.iter().map(|request| ledger.decide(request)).collect();
    let changed = ledger.accounts.values().any(|account| account.added.is_some());
    if changed {
        ledger.write(&mut tx, now).await?;
    }
    let mut histories = BTreeMap::new();
    for answer in &mut answers {
        let Ok(Err(overs)) = answer else { continue };
        for (budget, over) in overs {
            if over.amount > over.max {
                continue;
            }
            if !histories.contains_key(budget) {
                histories.insert(*budget, history(&mut tx, budget).await?);
            }
            over.returns = returns(&histories[budget], over);
        }
    }
    if changed {
        tx.commit().await?;
    }
    let overs = |overs: Vec<(_, Over)>| overs.into_iter().map(|(_, over)| over).collect();
    Ok(answers.into_iter().map(|answer| Ok(answer?.map_err(overs))).collect())
}

impl<'a> Ledger<'a> {
    async fn lock(tx: &mut Tx, requests: &'a [Request], now: Time) -> Result<Self> {
        // Across a reload one budget may come with two windows, and the longer gives nothing back early.
        let mut named = BTreeMap::<&str, &Charge>::new();
        for (budget, charge) in requests.iter().flat_map(|request| &request.charges) {
            if named.get(budget.as_str()).is_none_or(|other| other.window <= charge.window) {
                named.insert(budget, charge);
            }
        }
        let mut ledger = Self { accounts: BTreeMap::new(), tallies: BTreeMap::new() };
        // Every transaction locks budgets in the same order.
        for (budget, charge) in named {
            let account = Account::lock(tx, budget, charge, now).await?;
            if let Some(tally) = &account.opens {
                ledger.tallies.entry(tally.clone()).or_default().1 += 1;
            }
            ledger.accounts.insert(budget, account);
        }
        for (tally, (counted, unused)) in &mut ledger.tallies {
            *counted = tx.tally(tally, *unused, 0).await?.entries;
        }
        Ok(ledger)
    }

    /// Makes all of the request's charges or none. Each budget in the way comes with its id.
    fn decide(&mut self, request: &'a Request) -> Result<Result<Reservation, Vec<(&'a str, Over)>>> {
        let (mut overs, mut opening) = (Vec::new(), BTreeMap::<&str, i64>::new());
        for (budget, charge) in &request.charges {
            let account = &self.accounts[budget.as_str()];
            if let Some(tally) = account.opens.as_ref().filter(|_| account.added.is_none()) {
                let ((counted, unused), new) = (self.tallies[tally], opening.entry(tally).or_default());
                *new += 1;
                if counted - unused + *new > MAX_SCOPES {
                    return Err(Error::Full(format!("rule {} has {MAX_SCOPES} budgets in use", charge.rule)));
                }
            }
            let may_overdraw = request.overdraw.as_ref().is_some_and(|rules| rules.contains(&charge.rule));
            if account.used.saturating_add(charge.amount) > charge.max && !may_overdraw {
                overs.push((budget.as_str(), over(charge, account.used.normalize())));
            }
        }
        if !overs.is_empty() {
            return Ok(Err(overs));
        }
        let mut entries = Vec::new();
        for (budget, Charge { amount, .. }) in request.charges.iter().filter(|_| request.overdraw.is_some()) {
            let Some(account) = self.accounts.get_mut(budget.as_str()) else { continue };
            let opens = account.opens.as_ref().filter(|_| account.added.is_none());
            if let Some((_, unused)) = opens.and_then(|tally| self.tallies.get_mut(tally)) {
                *unused -= 1;
            }
            account.used = account.used.saturating_add(*amount);
            account.added = Some(account.added.unwrap_or_default().saturating_add(*amount));
            entries.push(Entry { budget: budget.clone(), slot: account.slot, amount: *amount });
        }
        Ok(Ok(Reservation(entries)))
    }

    async fn write(&self, tx: &mut Tx, now: Time) -> Result<()> {
        for (budget, account) in &self.accounts {
            account.write(tx, budget, now).await?;
        }
        for (tally, (_, unused)) in self.tallies.iter().filter(|(_, (_, unused))| *unused > 0) {
            tx.tally(tally, -unused, 0).await?;
        }
        Ok(())
    }
}

impl Account {
    /// Makes the row if there is none, and takes off it what has left the window.
    async fn lock(tx: &mut Tx, budget: &str, charge: &Charge, now: Time) -> Result<Self> {
        let window = i64::try_from(charge.window.as_micros()).unwrap_or(i64::MAX);
        let (scope, tally) = (text::clip(&charge.scope, MAX_SCOPE_SHOWN), Tally::name("budgets", &charge.rule));
        let sql = "INSERT INTO budgets VALUES ($1, $2, $3, '0', $4, $5, $6, 0) \
                   ON CONFLICT (id) DO UPDATE SET most = $4, window_ms = $5 RETURNING used, expires";
        let mut row = tx.row(sql, args![budget, &*charge.rule, &*scope, charge.max, window / 1000, tally]).await?;
        let (mut used, expires): (Decimal, Time) = (row.take()?, row.take()?);
        let sql = "DELETE FROM charges WHERE budget = $1 AND latest <= $2 RETURNING amount";
        for mut row in tx.run(sql, args![budget, now.timestamp_micros().saturating_sub(window)]).await? {
            used -= row.take::<Decimal>()?;
        }
        let slice = (window / SLOTS).max(1);
        Ok(Self {
            window: charge.window,
            slot: now.timestamp_micros() / slice * slice,
            used: used.max(Decimal::ZERO),
            added: None,
            expires,
            opens: (expires == Time::UNIX_EPOCH).then_some(tally),
        })
    }

    async fn write(&self, tx: &mut Tx, budget: &str, now: Time) -> Result<()> {
        let mut expires = self.expires;
        if let Some(added) = self.added {
            let (before, latest) = slot_of(tx, budget, self.slot).await?.unwrap_or((Decimal::ZERO, now));
            let sql = "INSERT INTO charges VALUES ($1, $2, $3, $4) \
                       ON CONFLICT (budget, slot) DO UPDATE SET latest = $3, amount = $4";
            tx.run(sql, args![budget, self.slot, latest.max(now), before.saturating_add(added)]).await?;
            expires = expires.max(later(now, self.window));
        } else if self.opens.is_some() {
            return tx.run("DELETE FROM budgets WHERE id = $1", args![budget]).await.map(drop);
        }
        tx.run("UPDATE budgets SET used = $2, expires = $3 WHERE id = $1", args![budget, self.used, expires]).await?;
        Ok(())
    }
}

fn over(charge: &Charge, used: Decimal) -> Over {
    Over {
        rule: charge.rule.clone(),
        scope: text::clip(&charge.scope, MAX_SCOPE_SHOWN).into_owned(),
        amount: charge.amount,
        used,
        left: (charge.max - used).max(Decimal::ZERO).normalize(),
        max: charge.max,
        window: Span(charge.window),
        returns: None,
    }
}

async fn slot_of(tx: &mut Tx, budget: &str, slot: i64) -> Result<Option<(Decimal, Time)>> {
    let sql = "SELECT amount, latest FROM charges WHERE budget = $1 AND slot = $2";
    tx.one(sql, args![budget, slot]).await?.map(|mut row: Row| Ok((row.take()?, row.take()?))).transpose()
}

/// A budget's slices, the oldest first.
async fn history(tx: &mut Tx, budget: &str) -> Result<Vec<(Decimal, Time)>> {
    let rows = tx.run("SELECT amount, latest FROM charges WHERE budget = $1 ORDER BY latest", args![budget]).await?;
    rows.into_iter().map(|mut row| Ok((row.take()?, row.take()?))).collect()
}

/// When enough will have come back for the amount to fit.
fn returns(history: &[(Decimal, Time)], over: &Over) -> Option<Time> {
    let mut wanted = over.used.saturating_add(over.amount) - over.max;
    let enough = history.iter().find(|(amount, _)| {
        wanted -= amount;
        wanted <= Decimal::ZERO
    });
    enough.map(|(_, latest)| later(*latest, over.window.0))
}

pub(super) async fn refund(store: &Store, reservation: &Reservation) -> Result<()> {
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
