//! One pass over the calls, newest first, gathering figures and evidence.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::content::{PersonUse, VERSION};
use super::evidence::{Casebook, Mistake, Topic};
use super::figures::{counted_refusals, is_tool_call, latency_ms};
use super::findings::LARGE;
use super::sequence::{self, Sequences};
use super::spread::Spread;
use super::{Group, Kind, Report, Timeline, ToolUse, counted, findings, number};
use crate::analysis::{ToolChanges, ToolLists};
use crate::audit::{CallId, Entry, Note, Row};
use crate::catalog::{self, Fault, FieldError};
use crate::mcp::Outcome;
use crate::units::Time;

/// The most tools, people and approvals that get figures of their own.
const MAX_PEOPLE: usize = 10_000;
const MAX_TOOLS: usize = 2000;
const MAX_APPROVALS: usize = 100_000;
/// The calls to an upstream before a tool's absence from them says anything.
const CALLS_BEFORE_NEVER: u64 = 20;
/// The approvals of one tool, all granted, that make a habit.
const GRANTS_BEFORE_ALWAYS: usize = 5;

#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<Outcome, u64>,
    micros: Spread,
    bytes: Spread,
    approvals: HashMap<String, (Answer, CallId)>,
}

/// How far an approval is seen to have come; the furthest of its calls counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    None,
    Declined,
    Granted,
}

pub struct Reading {
    slow_ms: f64,
    span: Option<(Time, Time)>,
    outcomes: BTreeMap<Outcome, u64>,
    timeline: Timeline,
    /// By upstream, then tool.
    tools: HashMap<String, HashMap<String, Tally>>,
    tool_count: usize,
    /// By the owner's name in lower case.
    people: BTreeMap<Option<String>, PersonUse>,
    approval_count: usize,
    sequences: Sequences,
    book: Casebook,
    /// Calls and approvals past the limits above, and refusals that the journal only counted.
    untallied: u64,
    counted_refusals: u64,
    changes: ToolChanges,
    /// The calls that met an older definition of their tool, and those tools by upstream and name.
    outdated: u64,
    outdated_tools: HashSet<(String, String)>,
    replayed: u64,
}

impl Reading {
    pub fn new(slow: Duration, changes: ToolChanges) -> Self {
        Self {
            slow_ms: slow.as_secs_f64() * 1000.0,
            span: None,
            outcomes: BTreeMap::new(),
            timeline: Timeline::new(),
            tools: HashMap::new(),
            tool_count: 0,
            people: BTreeMap::new(),
            approval_count: 0,
            sequences: Sequences::default(),
            book: Casebook::default(),
            untallied: 0,
            counted_refusals: 0,
            changes,
            outdated: 0,
            outdated_tools: HashSet::new(),
            replayed: 0,
        }
    }

    pub fn take(&mut self, entry: Entry) {
        match entry {
            Entry::Call(row) if is_tool_call(&row) => self.call(&row),
            Entry::Call(row) => self.replayed += u64::from(row.method == "tools/call" && !row.own),
            Entry::Event(event) => {
                if let count @ 1.. = counted_refusals(&event) {
                    self.counted_refusals += count;
                    self.count(event.time, Group::Refused, count);
                }
            }
        }
    }

    fn count(&mut self, time: Time, group: Group, calls: u64) {
        let (first, last) = self.span.unwrap_or((time, time));
        self.span = Some((first.min(time), last.max(time)));
        self.timeline.add(time, group, calls);
    }

    fn person(&mut self, row: &Row) {
        let key = row.owner.as_deref().map(str::to_lowercase);
        if self.people.len() == MAX_PEOPLE && !self.people.contains_key(&key) {
            self.untallied += 1;
            return;
        }
        let new = || PersonUse { owner: row.owner.clone(), calls: 0, outcomes: BTreeMap::new() };
        let person = self.people.entry(key).or_insert_with(new);
        person.calls += 1;
        *person.outcomes.entry(row.outcome).or_default() += 1;
    }

    fn call(&mut self, row: &Row) {
        self.count(row.time, Group::of(row.outcome), 1);
        *self.outcomes.entry(row.outcome).or_default() += 1;
        self.person(row);
        // Whoever has no key says nothing about how models use the tools.
        let Some(tool) = row.tool.as_deref().filter(|_| row.outcome != Outcome::Unauthenticated) else { return };
        self.rules(row);
        if self.changes.get(&row.upstream).and_then(|tools| tools.get(tool)).is_some_and(|changed| row.time < *changed)
        {
            self.outdated += 1;
            self.outdated_tools.insert((row.upstream.clone(), tool.into()));
            return;
        }
        let unknown = row.notes.iter().find_map(|note| match note {
            Note::UnknownTool { nearest } => Some(nearest.as_deref()),
            _ => None,
        });
        if let Some(nearest) = unknown {
            self.book.on(Kind::UnknownTool, &row.upstream, Some(tool), None).add(row.id).text(nearest);
            return;
        }
        for note in &row.notes {
            match note {
                Note::Schema { errors } => self.arguments(row, tool, errors),
                Note::Observed { outcome, rule: None } if *outcome != Outcome::Invalid => {
                    let how = if *outcome == Outcome::Pending { "held for approval" } else { outcome.as_str() };
                    self.book.on(Kind::WouldBeStopped, &row.upstream, Some(tool), None).add(row.id).variant(how);
                }
                _ => {}
            }
        }
        self.failure(row, tool);
        self.sequences.take(row, tool, &mut self.book);
        self.tally(row, tool);
    }

    fn arguments(&mut self, row: &Row, tool: &str, errors: &[FieldError]) {
        let mut topics = Vec::new();
        for error in errors {
            // A misnamed argument is also a missing one, and is one mistake.
            if error.kind == Fault::Missing
                && errors.iter().any(|other| meant(other, errors) == Some(error.field.clone()))
            {
                continue;
            }
            let meant = meant(error, errors).map(|field| without_indexes(&field));
            let topic = Topic {
                kind: Kind::WrongArgument,
                upstream: row.upstream.clone(),
                tool: Some(tool.into()),
                subject: Some(without_indexes(&error.field)),
                mistake: Some(Mistake { fault: error.kind, expected: error.expected.clone(), meant }),
            };
            if topics.contains(&topic) {
                continue;
            }
            let (kind, value) = error.got.split_once(' ').unwrap_or((&error.got, ""));
            self.book.on_topic(topic.clone()).add(row.id).variant(match error.kind {
                Fault::WrongType => kind,
                Fault::NotInEnum | Fault::OutOfRange | Fault::WrongFormat
                    if !value.is_empty() && !value.starts_with("of ") =>
                {
                    value
                }
                _ => &error.got,
            });
            topics.push(topic);
        }
    }

    fn failure(&mut self, row: &Row, tool: &str) {
        let kind = match row.outcome {
            Outcome::ToolError | Outcome::ProtocolError => Kind::ServerError,
            Outcome::UpstreamFailed => Kind::NoResult,
            // A client that times out cancels. One that left while a person was asked is another finding.
            Outcome::Cancelled if row.approval_id.is_none() => Kind::NoResult,
            _ => return,
        };
        let (told, gist) = sequence::error(row);
        self.book.on(kind, &row.upstream, Some(tool), Some(&gist)).add(row.id).text(Some(&told));
    }

    fn rules(&mut self, row: &Row) {
        let stopped = Group::of(row.outcome) == Group::Refused;
        let mut fired = |kind, rule: &str, how: &str| {
            self.book.on(kind, &row.upstream, None, Some(rule)).add(row.id).variant(how);
        };
        if let Some(rule) = row.rule.as_deref().filter(|_| stopped) {
            fired(Kind::RuleFires, rule, row.outcome.as_str());
        }
        for note in &row.notes {
            match note {
                Note::Shadow { rule, action } => fired(Kind::RuleFires, rule, &format!("would {action}, in shadow")),
                Note::Observed { outcome, rule: Some(rule) } => {
                    fired(Kind::RuleFires, rule, &format!("would be {outcome}, but observed"));
                }
                Note::ConditionError { rule, error } => fired(Kind::ConditionError, rule, error),
                _ => {}
            }
        }
    }

    fn tally(&mut self, row: &Row, tool: &str) {
        if !self.tools.get(&row.upstream).is_some_and(|tools| tools.contains_key(tool)) && self.tool_count < MAX_TOOLS {
            self.tool_count += 1;
            self.tools.entry(row.upstream.clone()).or_default().insert(tool.into(), Tally::default());
        }
        let Some(tally) = self.tools.get_mut(&row.upstream).and_then(|tools| tools.get_mut(tool)) else {
            self.untallied += 1;
            return;
        };
        *tally.outcomes.entry(row.outcome).or_default() += 1;
        if let Some(approval) = &row.approval_id {
            let answer = match row.outcome {
                Outcome::Declined => Answer::Declined,
                Outcome::Pending | Outcome::Cancelled if row.upstream_ms.is_none() => Answer::None,
                _ => Answer::Granted,
            };
            if let Some((furthest, _)) = tally.approvals.get_mut(approval) {
                *furthest = answer.max(*furthest);
            } else if self.approval_count < MAX_APPROVALS {
                self.approval_count += 1;
                tally.approvals.insert(approval.clone(), (answer, row.id));
            } else {
                self.untallied += 1;
            }
        }
        let mut found = |kind, value| self.book.on(kind, &row.upstream, Some(tool), None).add(row.id).measure(value);
        latency_ms(row).into_iter().for_each(|waited| tally.micros.add((waited * 1000.0).round() as u64));
        let until_cancelled =
            row.duration_ms.filter(|_| row.outcome == Outcome::Cancelled && row.approval_id.is_none());
        if let Some(waited) = latency_ms(row).or(until_cancelled).filter(|waited| *waited >= self.slow_ms) {
            found(Kind::Slow, waited);
        }
        if let Some(bytes) = row.result_bytes.filter(|_| matches!(row.outcome, Outcome::Ok | Outcome::ToolError)) {
            tally.bytes.add(bytes);
            if row.result_id.is_some() || bytes >= LARGE {
                found(if row.result_id.is_some() { Kind::CutResults } else { Kind::LargeResults }, bytes as f64);
            }
        }
    }

    pub fn finish(mut self, lists: &ToolLists) -> Report {
        let (mut tools, mut unused) = (Vec::new(), Vec::new());
        for (upstream, tallies) in &self.tools {
            for (tool, tally) in tallies {
                approvals(upstream, tool, tally, &mut self.book);
                tools.push(ToolUse {
                    upstream: upstream.clone(),
                    tool: tool.clone(),
                    calls: tally.outcomes.values().sum(),
                    outcomes: tally.outcomes.clone(),
                    latency_ms: tally.micros.percentiles(1000.0),
                    result_bytes: tally.bytes.percentiles(1.0),
                    total_bytes: tally.bytes.sum,
                });
            }
            let calls: u64 = tallies.values().flat_map(|tally| tally.outcomes.values()).sum();
            if let Some(list) = lists.get(upstream).filter(|_| calls >= CALLS_BEFORE_NEVER && self.untallied == 0) {
                let mut listed = catalog::read_list(list.get()).unwrap_or_default();
                let was_called = |name: &String| {
                    tallies.contains_key(name) || self.outdated_tools.contains(&(upstream.clone(), name.clone()))
                };
                listed.retain(|tool| !was_called(&tool.name));
                unused.extend(findings::never_called(upstream, &listed, calls));
            }
        }
        tools.sort_by(|a, b| b.calls.cmp(&a.calls).then_with(|| (&a.upstream, &a.tool).cmp(&(&b.upstream, &b.tool))));
        let mut people: Vec<_> = self.people.into_values().collect();
        if people.iter().all(|person| person.owner.is_none()) {
            people.clear();
        }
        people.sort_by_key(|person| std::cmp::Reverse(person.calls));
        let mut caveats = Vec::new();
        if self.counted_refusals > 0 {
            caveats.push(format!(
                "In the totals only: {} that came too fast to be recorded one by one, and may include other requests.",
                counted(self.counted_refusals, "refusal")
            ));
        }
        if self.replayed > 0 {
            caveats.push(format!("Left out: {} by commands such as `replay`.", counted(self.replayed, "call")));
        }
        if self.outdated > 0 {
            caveats.push(format!(
                "In the totals only: {} to {} whose definition has changed since. --until shows an earlier definition's.",
                counted(self.outdated, "call"),
                counted(self.outdated_tools.len() as u64, "tool")
            ));
        }
        if let beyond @ 1.. = self.untallied + self.book.overflow.calls {
            caveats.push(format!("{} of the oldest observations are in the totals only: there were too many distinct tools, people, findings or approvals.", number(beyond)));
        }
        Report {
            version: VERSION,
            calls: self.outcomes.values().sum::<u64>() + self.counted_refusals,
            counted_refusals: self.counted_refusals,
            first: self.span.map(|(first, _)| first),
            last: self.span.map(|(_, last)| last),
            outcomes: self.outcomes,
            caveats,
            findings: findings::ranked(self.book, &tools, unused),
            tools,
            people,
            timeline: self.timeline,
        }
    }
}

fn approvals(upstream: &str, tool: &str, tally: &Tally, book: &mut Casebook) {
    let mut approvals: Vec<_> = tally.approvals.values().copied().collect();
    approvals.sort_by_key(|(_, id)| std::cmp::Reverse(*id));
    let count = |wanted| approvals.iter().filter(|(answer, _)| *answer == wanted).count();
    let always = count(Answer::Granted) >= GRANTS_BEFORE_ALWAYS && count(Answer::Declined) == 0;
    for (answer, id) in &approvals {
        match answer {
            Answer::None => {
                book.on(Kind::NeverAnswered, upstream, Some(tool), None).add(*id).most = approvals.len() as f64
            }
            Answer::Granted if always => _ = book.on(Kind::AlwaysApproved, upstream, Some(tool), None).add(*id),
            _ => {}
        }
    }
}

/// The declared field that an unknown one stands for: the nearest by name, or else the only one that is missing beside it.
fn meant(error: &FieldError, all: &[FieldError]) -> Option<String> {
    let is_unknown = |error: &FieldError| matches!(error.kind, Fault::UnknownField | Fault::WrongCase);
    let parent = |error: &FieldError| error.field.rsplit_once('.').map(|(parent, _)| format!("{parent}."));
    if !is_unknown(error) {
        return None;
    }
    if let Some(nearest) = &error.nearest {
        return Some(format!("{}{nearest}", parent(error).unwrap_or_default()));
    }
    let beside = || all.iter().filter(|other| parent(other) == parent(error));
    match beside().filter(|other| other.kind == Fault::Missing).collect::<Vec<_>>()[..] {
        [missing] if beside().filter(|other| is_unknown(other)).count() == 1 => Some(missing.field.clone()),
        _ => None,
    }
}

/// `items[2].amount` as `items[].amount`.
fn without_indexes(field: &str) -> String {
    let mut parts = field.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |field, part| field + "[" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}
