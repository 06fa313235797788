use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tidegate::policy::{Decision, Verdict};

use super::{caller, decide, policy, tool};

const FAILS: &str = "args.absent > 1";

fn rule() -> impl Strategy<Value = Value> {
    let selector =
        select(vec![json!({}), json!({ "tools": "*_x" }), json!({ "class": "read" }), json!({ "keys": "other" })]);
    let when = select(vec!["true", "false", FAILS, "args.n > 5", "args.mode != 'a'", "size(args.n) < 2"]);
    let effect = select(vec![
        json!({ "action": "allow" }),
        json!({ "action": "approve" }),
        json!({ "action": "approve", "approvers": { "count": 2 } }),
        json!({ "action": "deny", "message": "No." }),
        json!({ "action": "deny", "shadow": true }),
        json!({ "defaults": { "mode": "a" } }),
        json!({ "defaults": { "mode": "b" } }),
        json!({ "validate": false }),
        json!({ "validate": true }),
        json!({ "budget": { "sum": "args.n", "max": 9, "window": "1h" } }),
        json!({ "rate": "1/s", "results": { "text": "8KiB" }, "dedupe": "1m" }),
        json!({ "after": { "tool": "get_y", "within": "1m" } }),
    ]);
    (selector, when, effect).prop_map(|(selector, when, mut rule)| {
        rule.as_object_mut().unwrap().extend(selector.as_object().unwrap().clone());
        rule["when"] = when.into();
        rule
    })
}

fn rules() -> impl Strategy<Value = Vec<Value>> {
    prop::collection::vec(rule(), 0..6).prop_map(|mut rules| {
        rules.iter_mut().enumerate().for_each(|(at, rule)| rule["name"] = format!("r{at}").into());
        rules
    })
}

/// The policy's default, the tool's name and the arguments.
fn setting() -> impl Strategy<Value = (&'static str, &'static str, Value)> {
    let n = select(vec![json!(1), json!(7.5), json!(-1), json!("7"), json!([1]), json!(null)]);
    let names = select(vec!["get_x", "create_x", "delete_x"]);
    (select(vec!["allow", "approve", "deny"]), names, n.prop_map(|n| json!({ "n": n })))
}

fn judge(rules: &[Value], (default, name, arguments): &(&str, &str, Value)) -> Decision {
    let policy = policy(&json!({ "default": default, "rules": rules }).to_string());
    decide(&policy, &tool(name, json!({ "n": { "type": ["number", "string"] } })), arguments.clone())
}

fn strictness(decision: &Decision) -> u8 {
    match decision.verdict {
        Verdict::Allow => 0,
        Verdict::Approve { .. } => 1,
        Verdict::Deny { .. } | Verdict::Invalid { .. } => 2,
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rule_order_never_matters(
        (written, shuffled) in rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle())),
        setting in setting(),
    ) {
        prop_assert_eq!(judge(&written, &setting), judge(&shuffled, &setting));
    }

    #[test]
    fn a_tool_that_some_call_gets_through_is_never_left_out_of_a_list(rules in rules(), setting in setting()) {
        let policy = policy(&json!({ "default": setting.0, "rules": rules }).to_string());
        let tool = tool(setting.1, json!({ "n": { "type": ["number", "string"] } }));
        prop_assert!(strictness(&judge(&rules, &setting)) == 2 || policy.may_use("app", &tool, tool.class(), &caller()));
    }

    /// Whichever way the condition would have come out, the error is at least as strict.
    #[test]
    fn an_erroring_condition_never_loosens_a_decision(
        others in rules(),
        rule in rule().prop_filter("defaults change the call itself", |rule| rule.get("defaults").is_none()),
        setting in setting(),
    ) {
        let [failed, held, did_not] = [FAILS, "has(args.n)", "!has(args.n)"].map(|when| {
            let mut rule = rule.clone();
            (rule["name"], rule["when"]) = ("tested".into(), when.into());
            judge(&[others.clone(), vec![rule]].concat(), &setting)
        });
        for other in [held, did_not] {
            prop_assert!(strictness(&failed) >= strictness(&other), "{failed:?} is looser than {other:?}");
            prop_assert!(other.charges.iter().all(|charge| failed.charges.contains(charge)));
            prop_assert!(other.rates.iter().all(|rate| failed.rates.contains(rate)));
            prop_assert!(other.approvers.iter().all(|who| failed.approvers.contains(who)));
        }
    }
}
