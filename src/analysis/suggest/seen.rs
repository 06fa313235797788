//! What the log shows of each team's use of each tool.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::io;

use rust_decimal::Decimal;

use crate::analysis::Exchange;
use crate::approval::{Places, Scope};
use crate::audit::{Note, Row};
use crate::catalog::{Class, Tool};
use crate::mcp::{Method, Outcome};
use crate::policy::{Action, Approvers, MAX_AMOUNT, Policy, Target};
use crate::units::Time;
use crate::wire::json;

/// The most pairs of a team and something that it used.
const MAX_USES: usize = 5_000;
/// The most kinds of approved call that are told apart for one team and tool.
const MAX_SCOPES: usize = 16;
/// A call with longer arguments gives no scope.
const MAX_SCOPED_BYTES: usize = 16 << 10;
/// The arguments that get a budget of their own.
const AMOUNTS: [&str; 4] = ["amount", "amount_cents", "total", "cost"];

/// Callers with the same groups, or one key that is in none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Team {
    Groups(BTreeSet<String>),
    Key(String),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Tool,
    Resource,
    Prompt,
    Method,
}

/// What the policy of the day, and the people whom it asked, made of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Unasked,
    Approved,
    /// It ran on a grant, so nobody saw it.
    Granted,
    /// It needed approval, and this record shows none.
    Unanswered,
    Declined,
    Denied,
}

#[derive(Default)]
pub(super) struct Seen {
    /// By team and upstream.
    pub sections: BTreeMap<(Team, String), Section>,
    /// The present policy's conditional `allow` rules that let a call through.
    pub allowing: BTreeSet<String>,
    /// The approvals on which a call ran.
    pub approvals: HashSet<String>,
    pub calls: u64,
    pub period: Option<(Time, Time)>,
    uses: usize,
}

#[derive(Default)]
pub(super) struct Section {
    pub uses: BTreeMap<(Kind, String), Use>,
    /// Calls of tools that are not reads.
    pub changes: Peak,
}

/// One team's calls of one tool, resource, prompt or method.
#[derive(Default)]
pub(super) struct Use {
    /// Reads and writes that ran whatever their arguments were, and the gravest class among them.
    pub free: u64,
    pub free_class: Option<Class>,
    /// The conditions of the present policy's rules that let other calls through.
    pub conditions: BTreeSet<String>,
    pub approved: u64,
    /// The approvals that were asked for, and on which no call ran.
    pub stopped: HashSet<String>,
    /// Calls that ran with nobody asked, though they were irreversible or observe mode would have asked.
    pub unapproved: u64,
    /// The gravest class among the calls that are none of the free or the conditional ones.
    pub asked_class: Option<Class>,
    pub scopes: Vec<Approved>,
    /// A call was not approved, and its arguments are not known.
    pub has_unknown_refusal: bool,
    /// By argument. `None` if it was ever anything but a number that a budget takes.
    pub amounts: BTreeMap<&'static str, Option<Peak>>,
}

/// Approved calls that are like one another.
pub(super) struct Approved {
    pub scope: Scope,
    pub count: u64,
    pub by: BTreeSet<String>,
    /// The arguments that the scope was drawn from.
    arguments: String,
}

/// The most that one key spent in any day.
#[derive(Default)]
pub(super) struct Peak {
    pub most: Decimal,
    /// Each key's sums for the last 25 hours of the clock, which hold any 24.
    hours: HashMap<String, VecDeque<(i64, Decimal)>>,
}

impl Team {
    pub fn of(row: &Row) -> Self {
        if row.groups.is_empty() {
            Self::Key(row.key.clone())
        } else {
            Self::Groups(row.groups.iter().cloned().collect())
        }
    }
}

impl Fate {
    /// `None` for a call that says nothing about a policy.
    pub fn of(row: &Row) -> Option<Self> {
        let (mut outcome, mut is_granted) = (row.outcome, false);
        for note in &row.notes {
            match note {
                Note::UnknownTool { .. } | Note::Continuation | Note::Repeat { .. } => return None,
                Note::Grant { .. } => is_granted = true,
                Note::Observed { outcome: would, .. } => outcome = *would,
                _ => {}
            }
        }
        let was_released = !row.approved_by.is_empty() || matches!(outcome, Outcome::Ok | Outcome::ToolError);
        Some(match outcome {
            _ if row.own || row.class.is_none() && row.method == "tools/call" => return None,
            Outcome::Unauthenticated | Outcome::Malformed | Outcome::Invalid | Outcome::Limited => return None,
            Outcome::Pending => Self::Unanswered,
            Outcome::Declined => Self::Declined,
            Outcome::Denied => Self::Denied,
            _ if is_granted => Self::Granted,
            _ if row.approval_id.is_none() => Self::Unasked,
            _ if was_released => Self::Approved,
            _ => Self::Unanswered,
        })
    }
}

impl Seen {
    /// Calls must come oldest first. `tool` is the definition of the one that was called, if that is known.
    pub fn add(&mut self, exchange: &Exchange, tool: Option<&Tool>, present: &Policy) -> io::Result<()> {
        let row = &exchange.call;
        let (kind, name) = match (Method::of(&row.method), &row.tool) {
            (Method::ToolsCall, Some(name)) => (Kind::Tool, name),
            (Method::ResourcesRead | Method::ResourcesSubscribe, Some(uri)) => (Kind::Resource, uri),
            (Method::PromptsGet, Some(name)) => (Kind::Prompt, name),
            (Method::Other, _) if row.outcome == Outcome::Ok && row.method.contains('/') => (Kind::Method, &row.method),
            _ => return Ok(()),
        };
        let Some(fate) = Fate::of(row).filter(|fate| *fate != Fate::Denied) else { return Ok(()) };
        self.calls += 1;
        // A call that was never sent keeps its approval, and each retry names that same one.
        if fate == Fate::Approved && row.approval_id.as_ref().is_some_and(|id| self.approvals.contains(id)) {
            return Ok(());
        }
        self.period = Some((self.period.map_or(row.time, |(first, _)| first), row.time));
        let section = self.sections.entry((Team::of(row), row.upstream.clone())).or_default();
        let used = section.uses.entry((kind, name.clone())).or_insert_with(|| {
            self.uses += 1;
            Use::default()
        });
        if self.uses > MAX_USES {
            return Err(io::Error::other(format!(
                "the calls use over {MAX_USES} tools and resources, counted for each team; \
                 choose fewer with --since, --upstream or --method tools/call"
            )));
        }

        let class = row.class.filter(|_| kind == Kind::Tool).unwrap_or(Class::Read);
        let rule = row.rule.as_deref().and_then(|name| present.rules().iter().find(|rule| *rule.name == *name));
        let condition = rule.filter(|rule| rule.action == Some(Action::Allow)).and_then(|rule| rule.when.as_deref());
        match (fate, condition) {
            (Fate::Unasked, Some(condition)) => {
                used.conditions.insert(condition.to_string());
                self.allowing.extend(row.rule.clone());
            }
            (Fate::Unasked, None) if class != Class::Irreversible => {
                used.free += 1;
                used.free_class = used.free_class.max(Some(class));
            }
            _ => used.add_asked(exchange, fate, class),
        }
        if matches!(fate, Fate::Approved | Fate::Granted) {
            self.approvals.extend(row.approval_id.clone());
        }
        if kind != Kind::Tool || matches!(fate, Fate::Unanswered | Fate::Declined) {
            return Ok(());
        }

        let of_tool = if tool.is_some() { present.class_of(&row.upstream, name, tool).0 } else { class };
        if of_tool != Class::Read {
            section.changes.add(row, Decimal::ONE);
            used.add_amounts(row);
        }
        // A rule that asks, or that names the approvers, is the operator's wish to go on being asked.
        if fate == Fate::Approved && row.rule.is_none() {
            let rules =
                present.selecting(&row.upstream, Target::Tool { name, tool, class: of_tool }, class, &row.caller());
            if rules.iter().all(|rule| rule.approvers.as_ref().is_none_or(|who| *who == Approvers::User))
                && let (Some(tool), Ok(arguments)) = (tool, exchange.arguments())
            {
                used.add_scope(tool, arguments, &row.approved_by);
            }
        }
        Ok(())
    }
}

impl Use {
    fn add_asked(&mut self, exchange: &Exchange, fate: Fate, class: Class) {
        self.asked_class = self.asked_class.max(Some(class));
        self.has_unknown_refusal |= exchange.arguments().is_err() && matches!(fate, Fate::Declined | Fate::Unanswered);
        match (fate, &exchange.call.approval_id) {
            (Fate::Approved | Fate::Granted, id) => {
                self.approved += 1;
                id.iter().for_each(|id| _ = self.stopped.remove(id));
            }
            (_, Some(id)) => _ = self.stopped.insert(id.clone()),
            (_, None) => self.unapproved += 1,
        }
    }

    fn add_amounts(&mut self, row: &Row) {
        for name in AMOUNTS {
            let Some(value) = json::at(row.arguments_text(), &[name]) else { continue };
            let peak = self.amounts.entry(name).or_insert_with(|| Some(Peak::default()));
            match (peak.as_mut(), Decimal::from_str_exact(value)) {
                (Some(peak), Ok(amount)) if (Decimal::ZERO..=MAX_AMOUNT.into()).contains(&amount) => {
                    peak.add(row, amount)
                }
                _ => *peak = None,
            }
        }
    }

    fn add_scope(&mut self, tool: &Tool, arguments: &str, by: &[String]) {
        if let Some(like) = self.scopes.iter_mut().find(|like| like.scope.covers(arguments)) {
            like.count += 1;
            like.by.extend(by.iter().cloned());
            return;
        }
        let propose = || Scope::propose(&tool.name, &tool.description, arguments, arguments, &Places::default());
        let Some(scope) = (arguments.len() <= MAX_SCOPED_BYTES).then(propose).flatten() else { return };
        let (mut count, mut by) = (1, by.iter().cloned().collect::<BTreeSet<_>>());
        for narrower in self.scopes.extract_if(.., |earlier| scope.covers(&earlier.arguments)) {
            count += narrower.count;
            by.extend(narrower.by);
        }
        if self.scopes.len() < MAX_SCOPES {
            self.scopes.push(Approved { scope, count, by, arguments: arguments.to_owned() });
        }
    }
}

impl Peak {
    fn add(&mut self, row: &Row, amount: Decimal) {
        let (hour, hours) = (row.time.timestamp() / 3_600, self.hours.entry(row.key.clone()).or_default());
        hours.retain(|(earlier, _)| hour - earlier <= 24);
        match hours.back_mut().filter(|(last, _)| *last >= hour) {
            Some((_, sum)) => *sum = sum.saturating_add(amount),
            None => hours.push_back((hour, amount)),
        }
        self.most = self.most.max(hours.iter().fold(Decimal::ZERO, |all, (_, sum)| all.saturating_add(*sum)));
    }
}
