//! Test cases for a policy: calls, and the decisions that they should get.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::simulator::Simulated;
use super::{History, List, Policy, Request, Rule, Simulator, Target, Verdict};
use crate::catalog::Tool;
use crate::principal::{Caller, Claims};
use crate::units::{Span, Time, later};

/// Monday 2027-01-04 at noon UTC, so that a case means the same on any day.
const START_SECONDS: i64 = 1_799_064_000;

/// The upstream of a call that nothing ties to one.
const UNNAMED: &str = "default";

/// A `*.test.yaml` file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// The config or policy under test, if it is not the file of the same name without `.test`.
    pub policy: Option<PathBuf>,
    /// A saved tool list.
    pub tools_file: Option<PathBuf>,
    /// Definitions as in `tools/list`. One may name its `upstream`. A tool with none is classed by its name.
    #[serde(default)]
    pub tools: Vec<Value>,
    pub cases: Vec<Case>,
}

/// One call, or `steps` that share their budgets, rates and history.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Step")]
pub struct Case(Step);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Step {
    name: Option<String>,
    steps: Vec<Case>,
    upstream: Option<String>,
    tool: Option<String>,
    resource: Option<String>,
    prompt: Option<String>,
    method: Option<String>,
    args: Map<String, Value>,
    key: Option<String>,
    groups: List<String>,
    owner: Option<String>,
    plan: Option<String>,
    scopes: List<String>,
    claims: Map<String, Value>,
    at: Option<Time>,
    wait: Option<Span>,
    times: Option<NonZeroU16>,
    /// The upstream answers with an error.
    fails: bool,
    expect: Option<Expected>,
    rule: Option<String>,
    /// The arguments as they would reach the upstream.
    sends: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Expected {
    Allow,
    Approve,
    Deny,
    Invalid,
    Limit,
    Hidden,
}

impl TryFrom<Step> for Case {
    type Error = &'static str;

    fn try_from(step: Step) -> Result<Self, Self::Error> {
        let targets = [&step.tool, &step.resource, &step.prompt, &step.method].into_iter().flatten().count();
        let only_names = step.args.is_empty() && step.caller() == Step::default().caller() && step.upstream.is_none();
        let untimed = step.at.is_none() && step.wait.is_none() && step.times.is_none() && !step.fails;
        let expects = step.expect.is_some() || step.rule.is_some() || step.sends.is_some();
        match step.steps.is_empty() {
            true if targets != 1 => {
                Err("a case needs one of `tool`, `resource`, `prompt` and `method`, or else `steps`")
            }
            true if step.expect.is_none() => {
                Err("a call needs `expect`: allow, approve, deny, invalid, limit or hidden")
            }
            false if targets > 0 || expects || !only_names || !untimed => {
                Err("a case with `steps` takes only a `name`; move the other keys into its steps")
            }
            false if step.steps.iter().any(|inner| !inner.0.steps.is_empty()) => Err("`steps` can't be nested"),
            _ => Ok(Self(step)),
        }
    }
}

impl Step {
    fn caller(&self) -> Caller {
        let agent = Caller::agent(self.key.as_deref().unwrap_or("agent"));
        Caller {
            groups: self.groups.to_vec(),
            owner: self.owner.clone(),
            plan: self.plan.clone().unwrap_or_else(|| agent.plan.clone()),
            scopes: self.scopes.to_vec(),
            claims: Claims::new(self.claims.clone()),
            ..agent
        }
    }
}

impl Case {
    pub fn name(&self) -> &str {
        let Step { name, tool, resource, prompt, method, .. } = &self.0;
        [name, tool, resource, prompt, method].into_iter().flatten().next().map_or("steps", String::as_str)
    }

    /// Starts with nothing spent and no history. `upstreams` are the config's, if it has any.
    pub fn run(&self, policy: &Policy, upstreams: &[&str], tools: &[Tool]) -> Result<(), String> {
        let now = Time::from_timestamp_secs(START_SECONDS).unwrap_or_default();
        let mut trial = Trial { policy, upstreams, tools, simulator: Simulator::new(policy, None), now };
        if self.0.steps.is_empty() {
            return trial.step(&self.0);
        }
        let numbered =
            |(at, step): (usize, &Self)| trial.step(&step.0).map_err(|fault| format!("step {}: {fault}", at + 1));
        self.0.steps.iter().enumerate().try_for_each(numbered)
    }
}

struct Trial<'a> {
    policy: &'a Policy,
    upstreams: &'a [&'a str],
    tools: &'a [Tool],
    simulator: Simulator<'a>,
    now: Time,
}

impl<'a> Trial<'a> {
    /// The upstream of a call that names none: the only one, or the one for which rules name the tool.
    fn upstream_of(&self, tool: &str) -> Result<&'a str, String> {
        let is_named_for = |upstream: &&str| {
            let spells_out = |rule: &Rule| rule.tools.iter().any(|it| it.spells_out(upstream, tool));
            self.policy.naming(upstream, tool).any(|rule| spells_out(rule) && !rule.names_tool(UNNAMED, tool))
        };
        let named: Vec<_> = self.upstreams.iter().copied().filter(is_named_for).collect();
        match (self.upstreams, named.as_slice()) {
            ([only], _) | (_, [only]) => Ok(*only),
            (_, [first, second, ..]) => {
                Err(format!("rules differ by upstream; write {first}/{tool} or {second}/{tool}"))
            }
            _ => Ok(UNNAMED),
        }
    }

    fn step(&mut self, step: &Step) -> Result<(), String> {
        self.now = later(step.at.unwrap_or(self.now), step.wait.map(|wait| wait.0).unwrap_or_default());
        let written = step.tool.as_deref().unwrap_or_default();
        let defined = |name: &str| self.tools.iter().find(|tool| tool.name == name);
        let (upstream, name) = match (&step.upstream, written.split_once('/')) {
            (None, Some(narrowed)) if defined(written).is_none() => narrowed,
            (Some(upstream), _) => (upstream.as_str(), written),
            (None, _) => match written.split_once("__") {
                Some((upstream, name)) if self.upstreams.contains(&upstream) && defined(written).is_none() => {
                    (upstream, name)
                }
                _ => (self.upstream_of(written)?, written),
            },
        };
        if step.upstream.is_some() && !self.upstreams.is_empty() && !self.upstreams.contains(&upstream) {
            return Err(format!("the config has no upstream named `{upstream}`"));
        }
        let bare = Tool::parse(&json!({ "name": name }).to_string());
        let is_meant =
            |tool: &&Tool| tool.name == name && tool.definition["upstream"].as_str().is_none_or(|of| of == upstream);
        let tool = self.tools.iter().find(is_meant).or(bare.as_ref());
        let caller = &step.caller();
        let target = match (&step.resource, &step.prompt, &step.method) {
            (Some(uri), ..) => self.policy.resource_target(upstream, uri, caller, self.tools),
            (_, Some(name), _) => Target::Prompt(name),
            (.., Some(name)) => Target::Method(name),
            _ => Target::Tool { name, tool, class: self.policy.class_of(upstream, name, tool).0 },
        };
        let (arguments, history) = (&Value::Object(step.args.clone()).to_string(), &History::default());
        let call = Request { upstream, target, arguments, caller, now: self.now, history };
        for time in 1..=step.times.map_or(1, NonZeroU16::get) {
            let mut judged = self.simulator.judge(&call);
            if judged.may_run() && step.tool.is_some() && self.simulator.send(&mut judged, self.now) {
                self.simulator.remember(&caller.key, upstream, name, self.now, !step.fails);
            }
            let outcome = if self.policy.hides_target(upstream, target, caller) { "hidden" } else { judged.outcome };
            let which = if step.times.is_some() { format!("call {time}: ") } else { String::new() };
            compare(step, arguments, outcome, &judged).map_err(|fault| format!("{which}{fault}"))?;
        }
        Ok(())
    }
}

fn compare(step: &Step, arguments: &str, outcome: &str, judged: &Simulated) -> Result<(), String> {
    let expected = step.expect.map(|expected| format!("{expected:?}").to_lowercase()).unwrap_or_default();
    let by = |rule: &Option<String>| rule.as_ref().map(|rule| format!(" by rule {rule}")).unwrap_or_default();
    let also_asks = |rule| matches!(&judged.decision.verdict, Verdict::Approve { rules, .. } if rules.contains(rule));
    if expected != outcome || step.rule.as_ref().is_some_and(|rule| step.rule != judged.rule && !also_asks(rule)) {
        let mut fault = format!("expected {expected}{}, got {outcome}{}", by(&step.rule), by(&judged.rule));
        if let Verdict::Invalid { errors } = &judged.decision.verdict {
            fault.extend(errors.iter().map(|error| format!("\n    {error}")));
        }
        fault.extend(judged.decision.errors.iter().map(|error| format!("\n    rule {}: {}", error.rule, error.cause)));
        return Err(fault);
    }
    let Some(expected) = step.sends.clone().map(Value::Object) else { return Ok(()) };
    let sent = judged.decision.arguments.clone().unwrap_or_else(|| arguments.to_string());
    match crate::wire::strict::value(&sent) {
        Ok(sent) if sent == expected => Ok(()),
        _ => Err(format!("expected to send {expected}, would send {sent}")),
    }
}
