//! What auditors and limited approvers can see and do, through the admin API.

use super::*;
use crate::state::stores::Database;

#[tokio::test]
async fn an_auditor_reads_everything_and_changes_nothing() {
    let (upstream, gateway) = start("").await;
    let auditor = gateway.create_key(&words("security --role auditor")).await;
    let id = hold(&gateway, &client(&gateway, &gateway.key, "app"), json!({ "note": "seen" })).await;
    for line in ["approvals list --json", &format!("approvals show {id}"), "log"] {
        assert!(remote(&gateway, &auditor, line).await.stdout.contains("seen"), "{line}");
    }
    for line in ["keys list", "grants list", "budgets", "freeze --list"] {
        assert_eq!(remote(&gateway, &auditor, line).await.code, Some(0), "{line}");
    }
    for line in [
        &format!("approvals approve {id}"),
        &format!("approvals deny {id}"),
        "grants revoke gr_1",
        "freeze",
        "unfreeze",
        "keys create more",
        "keys edit agent --group dev",
        "slack link",
        "keys rotate agent",
        "keys revoke agent",
        "keys rotate-seal",
    ] {
        let refused = remote(&gateway, &auditor, line).await;
        assert!(refused.code == Some(1) && refused.stderr.contains("yours is auditor"), "{line}: {refused:?}");
    }
    assert_eq!(gateway.pending().await, id);
    assert_eq!(client(&gateway, &auditor, "app").call("create_note", json!({})).await.status, 403);
    assert!(upstream.seen("create_note").is_empty());
}

async fn limits_hold(gateway: &Gateway) {
    let mut calls = Vec::new();
    for (group, upstream) in [("support", "billing"), ("support", "app"), ("support-2", "billing")] {
        let name = format!("{group}-{upstream}");
        let key = gateway.create_key(&[&name, "--group", group, "--group", "staff"]).await;
        let note = format!("by {name}.");
        calls.push((hold(gateway, &client(gateway, &key, upstream), json!({ "note": note })).await, note));
    }
    // On PostgreSQL this also copies the records that the gateway then reads.
    gateway.logged("pending", 3).await;
    for (name, limits, visible) in [
        ("a", "--only-upstream billing", [true, false, true]),
        ("b", "--only-group support", [true, true, false]),
        ("c", "--only-upstream billing --only-group support --only-group sales", [true, false, false]),
    ] {
        let key = gateway.create_key(&words(&format!("{name} --role approver {limits}"))).await;
        let listed = remote(gateway, &key, "approvals list --all --json").await.stdout;
        let logged = remote(gateway, &key, "log --events --json").await.stdout;
        assert!(!logged.contains("key_created"), "{logged}");
        for ((id, note), visible) in calls.iter().zip(visible) {
            assert_eq!((listed.contains(note), logged.contains(note)), (visible, visible), "{limits}: {note}");
            let shown = remote(gateway, &key, &format!("approvals show {id}")).await;
            assert_eq!(shown.stdout.contains(note), visible, "{limits}: {shown:?}");
            for verb in ["approve", "deny"].iter().filter(|_| !visible) {
                let refused = remote(gateway, &key, &format!("approvals {verb} {id}")).await;
                assert!(refused.stderr.contains("no approval has the id"), "{limits}: {refused:?}");
            }
        }
    }

    let limited = gateway.create_key(&words("d --role approver --only-upstream app")).await;
    gateway.ok(&words(&format!("approvals approve {} --for 5m --any-arguments", calls[0].0))).await;
    let grant = gateway.rows(&words("grants list")).await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(remote(gateway, &limited, "grants list --json").await.stdout, "");
    assert!(remote(gateway, &limited, &format!("grants revoke {grant}")).await.stderr.contains("no grant"));
    assert_eq!(remote(gateway, &limited, &format!("approvals approve {}", calls[1].0)).await.code, Some(0));
}

#[tokio::test]
async fn a_limited_approver_neither_sees_nor_decides_other_calls() {
    limits_hold(&start("").await.1).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn limits_hold_on_postgres_too() {
    let database = Database::create().await;
    limits_hold(&start(&format!("store: {}\nrate_limits: per_replica", database.url)).await.1).await;
    database.remove().await;
}

#[tokio::test]
async fn a_limit_that_would_mean_nothing_is_refused() {
    let (_upstream, gateway) = start("").await;
    for (line, cause) in [
        ("keys create a --role admin --only-upstream app", "only an approver or an auditor"),
        ("keys edit agent --only-group dev", "only an approver or an auditor"),
        ("keys create a --role approver --only-upstream biling", "no upstream named `biling`"),
        ("keys edit agent", "say what to change"),
    ] {
        let refused = gateway.cli(&words(line)).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{line}: {refused:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn a_database_from_before_owners_opens_and_its_approvals_are_in_no_group() {
    let database = Database::create().await;
    database
        .run_inside(concat!(
            include_str!("../../../src/store/migrations/1.sql"),
            include_str!("../../../src/store/migrations/2.sql"),
            r#"CREATE TABLE migrations (version BIGINT PRIMARY KEY); INSERT INTO migrations VALUES (1), (2);
            INSERT INTO approvals VALUES ('ap_old', 1, 'b', 'ci', 'p', 'pending', '{"id":"ap_old","state":"pending",
            "key":"ci","owner":"ci","upstream":"app","tool":"t","tool_digest":"","class":"irreversible","preview":"{}",
            "need":{"rules":[],"by_class":true,"messages":[],"budgets":[],"approvers":[]},"votes":[],
            "opened":"2027-01-01T00:00:00Z","since":"2027-01-01T00:00:00Z","expires":"2200-01-01T00:00:00Z"}',
            0, 7000000000000000, 0, 1, 7000000000000000)"#
        ))
        .await;
    let (_upstream, gateway) = start(&format!("store: {}\nrate_limits: per_replica", database.url)).await;
    for (key, is_listed) in [("a --only-upstream app", true), ("b --only-group dev", false)] {
        let key = gateway.create_key(&words(&format!("{key} --role approver"))).await;
        let listed = remote(&gateway, &key, "approvals list").await;
        assert_eq!((listed.code, listed.stdout.contains("ap_old")), (Some(0), is_listed), "{listed:?}");
    }
    database.remove().await;
}

#[tokio::test]
async fn one_subject_under_two_names_neither_approves_their_own_call_nor_votes_twice() {
    let company = Company::start(
        "    roles: [{ role: approver, claims: { groups: leads } }]\n\
         approvals: { hold: 50ms }\nrules: [{ approvers: { count: 2 } }]",
    )
    .await;
    let gateway = &company.gateway;
    let approve = async |id: &str| {
        let bob = company.browser("bob");
        sign_in(&bob).await;
        let token = bob.get(CONSOLE).await.form_token();
        bob.post(&format!("{CONSOLE}/approvals/{id}"), &[("token", &token), ("answer", "approve")]).await;
        gateway.rows(&["approvals", "show", id]).await[0]["votes"].as_array().unwrap().len()
    };
    // The token has no email address, so its owner is the subject.
    let issuer = company.config.lines().find_map(|line| line.trim().strip_prefix("issuer: ")).unwrap();
    let expires = chrono::Utc::now().timestamp() + 600;
    let claims = json!({ "iss": issuer, "aud": "https://gate.example/mcp", "sub": "bob", "exp": expires });
    let token = company.directory().signer.sign(&claims);
    assert_eq!(approve(&hold(gateway, &client(gateway, &token, "app"), json!({})).await).await, 0);

    let other = hold(gateway, &client(gateway, &gateway.create_key(&["agent"]).await, "app"), json!({})).await;
    assert_eq!(approve(&other).await, 1);
    company.directory().people.get_mut("bob").unwrap()["email"] = json!("robert@example.com");
    assert_eq!(approve(&other).await, 1);
}
