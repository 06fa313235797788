//! How full budgets are.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::approval::Approval;
use crate::catalog::Tool;
use crate::config::{Config, Upstream};
use crate::limit::Usage;
use crate::policy::{Charge, History, Request, Target};
use crate::principal::{Caller, same_person};
use crate::tools::pins::Pin;
use crate::units::Span;

pub struct Gauge {
    pub rule: String,
    pub scope: String,
    pub words: String,
    pub percent: f64,
    /// With the call that waits.
    pub percent_after: f64,
}

/// What the policy needs to know, beside an approval, to say which budgets its call draws on.
pub struct Circumstances {
    pub caller: Caller,
    pub history: History,
    /// Its defaults count in a sum.
    pub tool: Option<Pin>,
}

impl Circumstances {
    pub fn gauges(&self, config: &Config, approval: &Approval, arguments: &str, usage: &[Usage]) -> Vec<Gauge> {
        let tool = self.tool.as_ref().and_then(|pin| Tool::parse(&pin.definition));
        let call = Request {
            upstream: Upstream::name_in(&approval.upstream),
            target: Target::Tool { name: &approval.tool, tool: tool.as_ref(), class: approval.class },
            arguments,
            caller: &self.caller,
            now: chrono::Utc::now(),
            history: &self.history,
        };
        let gauge = |charge: Charge| {
            let spent = usage.iter().find(|usage| usage.rule == charge.rule && usage.scope == charge.scope);
            let (used, window) = (spent.map_or(Decimal::ZERO, |spent| spent.used), Span(charge.window));
            Gauge::new(
                Usage { rule: charge.rule, scope: charge.scope, used, max: charge.max, window },
                Some(charge.amount),
            )
        };
        config.judge(&call).charges.into_iter().map(gauge).collect()
    }
}

/// The budgets that are counted for one of these keys, people or groups.
pub fn of_caller(usage: Vec<Usage>, keys: &[&str], owner: &str, groups: &[String]) -> Vec<Gauge> {
    let is_theirs = |label: &str| match label.split_once('=') {
        Some(("key" | "caller.key", key)) => keys.contains(&key),
        Some(("group", group)) => groups.iter().any(|theirs| theirs == group),
        Some(("caller.owner", person)) => same_person(person, owner),
        _ => false,
    };
    usage.into_iter().filter(|usage| usage.scope.split(',').any(is_theirs)).map(|it| Gauge::new(it, None)).collect()
}

impl Gauge {
    pub fn new(Usage { rule, scope, used, max, window }: Usage, adds: Option<Decimal>) -> Self {
        let percent = |amount: Decimal| 100.0 * amount.checked_div(max).and_then(|share| share.to_f64()).unwrap_or(1.0);
        let more = adds.map(|amount| format!("; this call adds {}", amount.normalize())).unwrap_or_default();
        let words = format!("{} of {} in {window}{more}", used.normalize(), max.normalize());
        Self { rule, scope, words, percent: percent(used), percent_after: percent(used + adds.unwrap_or_default()) }
    }

    pub fn tone(&self) -> &'static str {
        match self.percent_after {
            100.0.. => "bad",
            80.0.. => "warn",
            _ => "good",
        }
    }
}
