//! What one decision costs, among few rules and among many, and what a search costs.
//! Run with `cargo bench --bench policy`.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;
use tidegate::catalog::Tool;
use tidegate::catalog::search::{Entry, Index};
use tidegate::config::include;
use tidegate::policy::{History, Policy, Request, Target, Verdict};
use tidegate::principal::Caller;

const ROUNDS: usize = 41;
const CALLS: u32 = 20_000;
const MOST_RATIO: f64 = 1.2;
const MOST_PER_SEARCH: Duration = Duration::from_millis(5);

/// One rule on the tool that is called, and `others` on other tools: names, prefixes, suffixes and other upstreams.
fn policy(others: usize) -> anyhow::Result<Policy> {
    let other = |n: usize| {
        let tools = [format!("tool_{n}"), format!("tool_{n}_*"), format!("*_{n}"), format!("other{n}/refund_payment")];
        json!({ "tools": tools[n % 4], "when": "args.amount > 5", "action": "deny" })
    };
    let own = json!({ "tools": "refund_payment", "when": "args.amount > 0 && args.amount <= 50", "action": "allow" });
    let rules: Vec<_> = (0..others).map(other).chain([own]).collect();
    let file = include::parse_yaml(&json!({ "rules": rules }).to_string(), "bench")?;
    Ok(include::resolve(file, Path::new(""))?.0)
}

/// A long query over 5,000 tools, which draw on so few words that each word is in most of them.
fn search() -> anyhow::Result<()> {
    const QUERY: &str = "list create search delete file issue order customer message page table report by name or date";
    let words: Vec<_> = QUERY.split(' ').collect();
    let define = |n: usize| {
        let description: Vec<_> = (0..40).map(|at| words[(n + at * (n % 7 + 1)) % words.len()]).collect();
        let name = format!("{}_{}_{n}", words[n % 4], words[4 + n % 8]);
        let tool = Tool::parse(&json!({ "name": name, "description": description.join(" ") }).to_string())?;
        Some((format!("server{}", n % 100), tool))
    };
    let tools: Vec<_> = (0..5_000).filter_map(define).collect();
    let start = Instant::now();
    let index = Index::new(tools.iter().map(|(upstream, tool)| Entry {
        upstream,
        name: &tool.name,
        description: &tool.description,
        tool,
    }));
    let built = start.elapsed();
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        ensure!(index.search(black_box(QUERY), 5, |_| true).len() == 5, "the search found too little");
        times.push(start.elapsed());
    }
    let median = *times.select_nth_unstable(ROUNDS / 2).1;
    println!("median search among {} tools: {median:?}; the index took {built:?} to build", tools.len());
    ensure!(median <= MOST_PER_SEARCH, "a search takes over {MOST_PER_SEARCH:?}");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    search()?;
    let properties = json!({ "payment_id": { "type": "string" }, "amount": { "type": "number" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["payment_id", "amount"] });
    let tool =
        Tool::parse(&json!({ "name": "refund_payment", "inputSchema": schema }).to_string()).context("no tool")?;
    let call = Request {
        upstream: "billing",
        target: Target::Tool { name: &tool.name, tool: Some(&tool), class: tool.class() },
        arguments: r#"{"payment_id":"pay_123","amount":19.99}"#,
        caller: &Caller::agent("ci"),
        now: chrono::Utc::now(),
        history: &History::default(),
    };
    let policies = [policy(10)?, policy(1_000)?];
    ensure!(
        policies.iter().all(|policy| policy.judge(&call, None).verdict == Verdict::Allow),
        "the call was not allowed"
    );

    // The two take turns, so that a busy moment falls on both.
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (policy, times) in policies.iter().zip(&mut times) {
            let start = Instant::now();
            (0..CALLS).for_each(|_| drop(black_box(policy.judge(black_box(&call), None))));
            times.push(start.elapsed() / CALLS);
        }
    }
    let [few, many] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    let ratio = many.as_secs_f64() / few.as_secs_f64();
    println!("median decision among 10 rules: {few:?}; among 1,000: {many:?}; ratio {ratio:.2}");
    ensure!(ratio <= MOST_RATIO, "the ratio is over {MOST_RATIO}");
    Ok(())
}
