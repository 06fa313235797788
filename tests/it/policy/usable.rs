//! Which tools a caller could ever use.

use serde_json::json;
use tidegate::catalog::Tool;
use tidegate::principal::Caller;

use super::{caller, policy, tool};

fn may_use(yaml: &str, tool: &Tool, caller: &Caller) -> bool {
    let policy = policy(yaml);
    policy.may_use("app", tool, policy.class_of("app", &tool.name, Some(tool)).0, caller)
}

#[test]
fn only_what_the_caller_and_the_tool_settle_leaves_a_tool_out() {
    let refund = tool("refund", json!({ "amount": { "type": "number" } }));
    for (default, rule, expected) in [
        ("allow", "action: deny", false),
        ("allow", "hide: true", false),
        ("allow", "action: deny, shadow: true", true),
        ("allow", "action: deny, groups: sales", true),
        ("allow", "action: deny, when: args.amount > 5", true),
        ("allow", "action: deny, when: '!has(args.amount)'", true),
        ("allow", "action: deny, when: now.getHours() < 9", true),
        ("allow", r#"action: deny, when: '!called_recently("get_*", "1m")'"#, true),
        ("allow", "action: deny, when: size(path_arguments()) == 0", true),
        ("allow", r#"action: deny, when: 'args.amount > 5 || "dev" in caller.groups'"#, false),
        ("allow", "action: deny, when: int(caller.key) > 1", false),
        ("deny", "rate: 1/s", false),
        ("deny", "action: approve, groups: [sales, ops]", true),
        ("deny", "action: allow, when: args.amount < 5", true),
        ("deny", r#"action: allow, when: 'args.amount < 5 && caller.key == "other"'"#, false),
        ("deny", r#"action: allow, when: '"pay" in caller.scopes'"#, false),
    ] {
        let yaml = format!("{{ default: {default}, rules: [{{ {rule} }}] }}");
        assert_eq!(may_use(&yaml, &refund, &caller()), expected, "{yaml}");
    }
    let by_scope = r#"{ default: deny, rules: [{ action: allow, when: '"pay" in caller.scopes' }] }"#;
    assert!(may_use(by_scope, &refund, &Caller::token("https://issuer.test", "ann")));
}

#[test]
fn a_tool_stays_if_its_arguments_can_lower_a_call_to_an_allowed_class() {
    let only_reads = "default: { read: allow, write: deny, irreversible: deny }";
    let text = json!({ "type": "string" });
    let (sql, write_file) = (tool("execute_sql", json!({ "sql": text })), tool("write_file", json!({ "path": text })));
    assert!(may_use(only_reads, &sql, &caller()));
    assert!(may_use(only_reads, &tool("delete_all", json!({ "dry_run": { "type": "boolean" } })), &caller()));
    assert!(may_use("{ default: deny, rules: [{ class: read, action: allow }] }", &sql, &caller()));
    assert!(may_use("default: { irreversible: deny }", &write_file, &caller()));

    assert!(!may_use(only_reads, &write_file, &caller()));
    assert!(!may_use(only_reads, &tool("delete_rows", json!({ "sql": text })), &caller()));
    assert!(!may_use(&format!("{only_reads}\nclassify: {{ irreversible: execute_sql }}"), &sql, &caller()));
    assert!(!may_use("rules: [{ class: irreversible, action: deny }]", &sql, &caller()));
}
