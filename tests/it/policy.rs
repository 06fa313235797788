//! Classes, conditions, budgets and packs: first as pure functions, then through the real binary.

mod agreement;
mod bounds;
mod classes;
mod commands;
mod conditions;
mod decisions;
#[cfg(unix)]
mod disk;
mod files;
mod live;
mod properties;
mod schemas;
mod search;
mod suggest;
mod usable;

use std::path::Path;

use serde_json::{Value, json};
use tidegate::catalog::Tool;
use tidegate::config::include;
use tidegate::policy::{Decision, History, Policy, Request, Target};
use tidegate::principal::Caller;

fn load(yaml: &str) -> anyhow::Result<Policy> {
    Ok(include::resolve(include::parse_yaml(yaml, "policy.yaml")?, Path::new(""))?.0)
}

fn policy(yaml: &str) -> Policy {
    load(yaml).unwrap_or_else(|error| panic!("{error:#} in {yaml}"))
}

fn defined(definition: Value) -> Tool {
    Tool::parse(&definition.to_string()).unwrap()
}

fn tool(name: &str, properties: Value) -> Tool {
    defined(json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } }))
}

fn decide_on(policy: &Policy, target: Target<'_>, arguments: &Value) -> Decision {
    judge_text(policy, target, &arguments.to_string())
}

fn caller() -> Caller {
    Caller { groups: vec!["dev".into(), "ops".into()], ..Caller::agent("ci") }
}

/// For [`caller`], on the upstream `app`, on Monday 2027-01-04 at 23:30 UTC.
fn judge_text(policy: &Policy, target: Target<'_>, arguments: &str) -> Decision {
    let caller = &caller();
    let now = "2027-01-04T23:30:00Z".parse().unwrap();
    policy.judge(&Request { upstream: "app", target, arguments, caller, now, history: &History::default() }, None)
}

fn decide(policy: &Policy, tool: &Tool, arguments: Value) -> Decision {
    let class = policy.class_of("app", &tool.name, Some(tool)).0;
    decide_on(policy, Target::Tool { name: &tool.name, tool: Some(tool), class }, &arguments)
}
