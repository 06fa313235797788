//! The budgets and rates of rules, counted in memory on the recorded clock.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use rust_decimal::Decimal;

use crate::policy::{Cap, Charge};
use crate::store::later;
use crate::units::{Rate, Time};

/// A budget's charges are kept in at most this many slices of its window, as in the store.
const SLICES: u32 = 1000;

#[derive(Default)]
struct Account {
    spent: Decimal,
    /// Each slice's first moment, when it leaves the window, and its sum.
    slices: VecDeque<(Time, Time, Decimal)>,
}

/// Accounts and rates are by rule and scope.
#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<(String, String), Account>,
    /// When each rate will have its whole allowance again.
    rested: HashMap<(String, String), Time>,
}

impl Ledger {
    pub fn fits(&mut self, charge: &Charge, now: Time) -> bool {
        let Some(account) = self.accounts.get_mut(&(charge.rule.clone(), charge.scope.clone())) else {
            return charge.amount <= charge.max;
        };
        while let Some((_, _, amount)) = account.slices.pop_front_if(|(_, leaves, _)| *leaves <= now) {
            account.spent = account.spent.saturating_sub(amount);
        }
        account.spent.saturating_add(charge.amount) <= charge.max
    }

    pub fn spend(&mut self, charge: &Charge, now: Time) {
        let account = self.accounts.entry((charge.rule.clone(), charge.scope.clone())).or_default();
        account.spent = account.spent.saturating_add(charge.amount);
        let leaves = later(now, charge.window);
        match account.slices.back_mut().filter(|(first, ..)| now < later(*first, charge.window / SLICES)) {
            Some(slice) => *slice = (slice.0, leaves, slice.2.saturating_add(charge.amount)),
            None => account.slices.push_back((now, leaves, charge.amount)),
        }
    }

    /// Takes one call from the rate, if it has one left.
    pub fn admits(&mut self, cap: &Cap<Rate>, now: Time) -> bool {
        let each: Duration = cap.limit.per / cap.limit.count.get();
        let rested = self.rested.entry((cap.rule.to_string(), cap.scope.clone())).or_insert(now);
        let next = later(now.max(*rested), each);
        let admits = next <= later(now, cap.limit.per);
        if admits {
            *rested = next;
        }
        admits
    }
}
