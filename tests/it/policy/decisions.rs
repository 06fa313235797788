use serde_json::json;
use tidegate::policy::{Approvers, Fill, Target};

use super::{decide, decide_on, policy, tool};

#[test]
fn selectors_must_all_match() {
    let delete = tool("delete_x", json!({}));
    for (selectors, matches) in [
        ("tools: 'delete_*', upstreams: app, class: irreversible, keys: 'c?', groups: [ops, qa]", true),
        ("tools: ['a*/{drop,delete}_x']", true),
        ("tools: other/delete_x", false),
        ("tools: delete_x, upstreams: other", false),
        ("class: [read, write]", false),
        ("keys: admin", false),
        ("groups: qa", false),
        ("resources: '*'", false),
    ] {
        let decision = decide(&policy(&format!("rules: [{{ {selectors}, action: deny }}]")), &delete, json!({}));
        assert_eq!(decision.verdict.as_str(), if matches { "deny" } else { "approve" }, "{selectors}");
    }
}

#[test]
fn only_the_defaults_that_were_relied_on_are_written_and_other_bytes_stay() {
    let row = json!({ "properties": { "mode": { "default": "replace" } } });
    let upload = tool(
        "create_x",
        json!({
            "privacy": { "type": "string", "default": "public" },
            "unread": { "default": 1 },
            "broken": { "type": "string", "default": null },
            "rows": { "type": "array", "items": row },
        }),
    );
    let policy = policy(
        "rules:
          - { when: \"args.?privacy.orValue('') == 'public' || has(args.broken)\", action: approve }
          - { when: \"args.rows.exists(row, row.mode == 'drop')\", action: deny }
          - { when: args.unread == 1, action: deny, defaults: { ghost: 1 }, shadow: true }",
    );
    let text = r#"{"big": 123456789012345678901234567890, "rows": [ {"mode":"add"}, { } ]}"#;
    let decision = decide(&policy, &upload, serde_json::from_str(text).unwrap());
    assert_eq!((decision.verdict.as_str(), decision.shadow[0].would.as_str()), ("approve", "deny"));
    assert_eq!(
        Fill::write_all(&decision.fill, text).unwrap(),
        r#"{"big": 123456789012345678901234567890, "rows": [ {"mode":"add"}, { "mode":"replace"} ],"privacy":"public"}"#
    );
    assert_eq!(decide(&policy, &upload, json!({ "rows": vec![json!({}); 300] })).verdict.as_str(), "deny");
}

#[test]
fn a_rules_defaults_come_before_the_schemas_and_never_replace_a_value() {
    let upload = tool("create_x", json!({ "privacy": { "type": "string", "default": "public" } }));
    let policy = policy(
        "rules:
          - { defaults: { privacy: private, options: { notify: false } } }
          - { defaults: { tier: free }, when: caller.key == 'other' }
          - { when: args.privacy != 'private', action: deny }",
    );
    let sent = |text: &str| {
        let decision = decide(&policy, &upload, serde_json::from_str(text).unwrap());
        (decision.verdict.as_str(), Fill::write_all(&decision.fill, text).unwrap())
    };
    let filled = r#"{"options":{"notify":false},"privacy":"private"}"#;
    for text in ["{}", r#"{"options":{},"privacy":null}"#] {
        assert_eq!(sent(text), ("allow", filled.into()));
    }
    assert_eq!(sent(r#"{"privacy":"public"}"#).0, "deny");
    assert_eq!(sent(r#"{"Options":{"notify":true}}"#).0, "deny");
}

#[test]
fn every_matching_rules_approvers_are_asked_and_doubt_never_picks_easier_ones() {
    let delete = tool("delete_x", json!({}));
    let both = policy("rules: [{ approvers: user }, { action: approve, approvers: { group: ops, count: 2 } }]");
    let ops = Approvers::Group { group: Some("ops".into()), count: 2 };
    assert_eq!(decide(&both, &delete, json!({})).approvers, [Approvers::User, ops]);
    let small = policy("rules: [{ when: args.n < 5, action: approve, approvers: user }]");
    assert_eq!(decide(&small, &delete, json!({ "n": "500" })).approvers, []);
}

#[test]
fn budgets_are_charged_to_each_scope_and_bad_amounts_are_refused() {
    let pay = tool("create_x", json!({}));
    let budget = |per: &str| {
        policy(&format!("rules: [{{ name: b, budget: {{ sum: args.n, max: 9, window: 1h, per: {per} }} }}]"))
    };
    for (per, scopes) in [
        ("key", &["key=ci"][..]),
        ("group", &["group=dev", "group=ops"]),
        ("[upstream, args.to]", &["upstream=app,args.to=bob"]),
    ] {
        let charges = decide(&budget(per), &pay, json!({ "n": 0.1, "to": " Bob" })).charges;
        assert_eq!(charges.iter().map(|charge| charge.scope.as_str()).collect::<Vec<_>>(), scopes);
        assert_eq!(charges[0].amount.to_string(), "0.1");
    }
    for arguments in
        [json!({ "n": -1, "to": "a" }), json!({ "to": "a" }), json!({ "n": "1", "to": "a" }), json!({ "n": 1 })]
    {
        assert_eq!(decide(&budget("args.to"), &pay, arguments).verdict.as_str(), "deny");
    }
}

#[test]
fn a_resource_is_judged_in_every_spelling() {
    let denying = policy("rules: [{ resources: 'file:///srv/secret/*', action: deny }]");
    let allowing = policy("{ default: deny, rules: [{ resources: 'file:///srv/docs/*', action: allow }] }");
    let verdicts = |uri| {
        [&denying, &allowing].map(|policy| decide_on(policy, Target::Resource(uri), &json!(null)).verdict.as_str())
    };
    assert_eq!(verdicts("file:///srv/docs/a%20b.txt"), ["allow", "allow"]);
    for uri in [
        "file:///srv/secret/a",
        "FILE://localhost/srv//secret/a",
        "file:///srv/docs/../secret/a",
        "file:///srv/docs/%2e%2e%2fsecret/a",
        "file:///srv/%73ecret/a",
    ] {
        assert_eq!(verdicts(uri), ["deny", "deny"], "{uri}");
    }
}
