//! Budgets as rows of the store.
//!
//! A budget keeps its running sum, and its charges in at most [`Charge::SLICES`] slices of the window. A slice comes
//! back when its latest charge leaves the window, so an amount may return a thousandth of the window late, never early.

use std::collections::BTreeMap;
use std::time::Duration;

use rust_decimal::Decimal;

use crate::policy::Charge;
use crate::store::{Error, Many, Result, Row, Store, Tally, Tx, Values, args};
use crate::text;
use crate::units::{Time, later};

pub(super) const MAX_SCOPE_SHOWN: usize = 256;

const LOCK: Many = Many {
    start: "INSERT INTO budgets VALUES ",
    each: "(?, ?, ?, '0', ?, ?, ?, 0)",
    between: ", ",
    end: " ON CONFLICT (id) DO UPDATE SET most = excluded.most, window_ms = excluded.window_ms \
          RETURNING id, used, expires",
};
const EXPIRE: Many = Many {
    start: "DELETE FROM charges WHERE ",
    each: "(budget = ? AND latest <= ?)",
    between: " OR ",
    end: " RETURNING budget, amount",
};
const SLICES: Many = Many {
    start: "SELECT budget, amount, latest FROM charges WHERE ",
    each: "(budget = ? AND slot = ?)",
    between: " OR ",
    end: "",
};
const CHARGE: Many = Many {
    start: "INSERT INTO charges VALUES ",
    each: "(?, ?, ?, ?)",
    between: ", ",
    end: " ON CONFLICT (budget, slot) DO UPDATE SET latest = excluded.latest, amount = excluded.amount",
};
const SUM: Many = Many {
    start: "UPDATE budgets SET used = sums.column2, expires = sums.column3 FROM (VALUES ",
    each: "(?, ?, ?)",
    between: ", ",
    end: ") AS sums WHERE id = sums.column1",
};
const DISCARD: Many = Many { start: "DELETE FROM budgets WHERE id IN (", each: "?", between: ", ", end: ")" };

/// By id, which is the order that every transaction locks them in.
pub(super) type Accounts<'a> = BTreeMap<&'a str, Account>;

/// A locked budget.
pub(super) struct Account {
    pub slot: i64,
    pub used: Decimal,
    /// What this transaction adds, which is part of `used`.
    pub added: Option<Decimal>,
    /// Its rule's tally, if this transaction made the row.
    pub opens: Option<String>,
    window: Duration,
    expires: Time,
}

/// Amounts that are spent unless they are handed to [`Budgets::refund`](super::Budgets::refund).
#[derive(Debug, Default)]
pub struct Reservation(pub(super) Vec<Entry>);

#[derive(Debug)]
pub(super) struct Entry {
    pub budget: String,
    pub slot: i64,
    pub amount: Decimal,
}

/// Makes the rows that are missing, and takes off each budget what has left its window.
pub(super) async fn lock<'a>(tx: &mut Tx, named: &BTreeMap<&'a str, &Charge>, now: Time) -> Result<Accounts<'a>> {
    let (mut accounts, mut rows, mut borders) = (Accounts::new(), Vec::new(), Vec::new());
    for (&budget, charge) in named {
        let window = i64::try_from(charge.window.as_micros()).unwrap_or(i64::MAX);
        let (scope, tally) = (text::clip(&charge.scope, MAX_SCOPE_SHOWN), Tally::name("budgets", &charge.rule));
        rows.push(Values::of(args![budget, charge.rule, &*scope, charge.max, window / 1000, tally]));
        borders.push(Values::of(args![budget, now.timestamp_micros().saturating_sub(window)]));
        let slice = (window / i64::from(Charge::SLICES)).max(1);
        let (slot, used) = (now.timestamp_micros() / slice * slice, Decimal::ZERO);
        let (window, expires) = (charge.window, Time::UNIX_EPOCH);
        accounts.insert(budget, Account { slot, used, added: None, opens: Some(tally), window, expires });
    }
    for mut row in tx.run_many(&LOCK, &rows).await? {
        let account = account_of(&mut row, &mut accounts)?;
        (account.used, account.expires) = (row.take()?, row.take()?);
        if account.expires != Time::UNIX_EPOCH {
            account.opens = None;
        }
    }
    for mut row in tx.run_many(&EXPIRE, &borders).await? {
        let account = account_of(&mut row, &mut accounts)?;
        account.used = (account.used - row.take::<Decimal>()?).max(Decimal::ZERO);
    }
    Ok(accounts)
}

fn account_of<'a>(row: &mut Row, accounts: &'a mut Accounts<'_>) -> Result<&'a mut Account> {
    let unasked = || Error::Unreadable("a budget that was not asked for".into());
    accounts.get_mut(row.take::<String>()?.as_str()).ok_or_else(unasked)
}

/// Stores the sums and what was added. A row that was made and then not charged goes again.
pub(super) async fn write(tx: &mut Tx, accounts: &Accounts<'_>, now: Time) -> Result<()> {
    let charged = accounts.iter().filter(|(_, account)| account.added.is_some());
    let wanted: Vec<_> = charged.map(|(budget, account)| Values::of(args![*budget, account.slot])).collect();
    let mut slices = BTreeMap::<String, (Decimal, Time)>::new();
    for mut row in tx.run_many(&SLICES, &wanted).await? {
        slices.insert(row.take()?, (row.take()?, row.take()?));
    }
    let (mut charges, mut sums, mut unused) = (Vec::new(), Vec::new(), Vec::new());
    for (&budget, account) in accounts {
        let mut expires = account.expires;
        if let Some(added) = account.added {
            let (before, latest) = slices.remove(budget).unwrap_or((Decimal::ZERO, now));
            charges.push(Values::of(args![budget, account.slot, latest.max(now), before.saturating_add(added)]));
            expires = expires.max(later(now, account.window));
        } else if account.opens.is_some() {
            unused.push(Values::of(args![budget]));
            continue;
        }
        sums.push(Values::of(args![budget, account.used, expires]));
    }
    tx.run_many(&CHARGE, &charges).await?;
    tx.run_many(&SUM, &sums).await?;
    tx.run_many(&DISCARD, &unused).await.map(drop)
}

/// A budget's slices, the oldest first.
pub(super) async fn history(tx: &mut Tx, budget: &str) -> Result<Vec<(Decimal, Time)>> {
    let rows = tx.run("SELECT amount, latest FROM charges WHERE budget = $1 ORDER BY latest", args![budget]).await?;
    rows.into_iter().map(|mut row| Ok((row.take()?, row.take()?))).collect()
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
        let sql = "SELECT amount FROM charges WHERE budget = $1 AND slot = $2";
        let Some(mut charge) = tx.one(sql, args![*budget, *slot]).await? else { continue };
        let (used, charged): (Decimal, Decimal) = (row.take()?, charge.take()?);
        let amount = charged.min(*amount);
        let sql = "UPDATE charges SET amount = $3 WHERE budget = $1 AND slot = $2";
        tx.run(sql, args![*budget, *slot, charged - amount]).await?;
        tx.run("UPDATE budgets SET used = $2 WHERE id = $1", args![*budget, used - amount]).await?;
    }
    tx.commit().await
}
