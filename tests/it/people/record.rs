//! The record names people as they were, and commands select by them.

use super::*;
use crate::oauth::issuer::Issuer;

#[tokio::test]
async fn a_call_keeps_its_owner_groups_and_plan_when_the_key_is_edited() {
    let rules = "plans: { gold: {} }\nrules: [{ name: temps, groups: [temps], tools: [read_note], action: deny }]";
    let (_upstream, gateway) = start(rules).await;
    let key = gateway.create_key(&words("laptop --owner Ann@example.com --group dev --plan gold")).await;
    let ann = client(&gateway, &key, "app");
    assert_eq!(ann.call("read_note", json!({})).await.outcome(), "ok");
    assert_eq!(client(&gateway, &gateway.key, "app").call("read_note", json!({})).await.outcome(), "ok");

    gateway.ok(&words("keys edit laptop --owner bo@example.com --group temps --plan default")).await;
    assert_eq!(ann.call("read_note", json!({})).await.outcome(), "denied");

    let whose = async |owner: &str| -> Vec<_> {
        let rows = gateway.rows(&["log", "--method", "tools/call", "--owner", owner]).await;
        rows.iter().map(|row| json!([row["owner"], row["groups"], row["plan"], row["outcome"]])).collect()
    };
    assert_eq!(whose("ann@EXAMPLE.com").await, [json!(["Ann@example.com", ["dev"], "gold", "ok"])]);
    assert_eq!(whose("bo@example.com").await, [json!(["bo@example.com", ["temps"], "default", "denied"])]);
    assert!(gateway.ok(&["log"]).await.contains("Ann@example.com (laptop)"));
    assert!(gateway.ok(&words("log export --csv")).await.contains(r#""Ann@example.com","dev","gold","""#));

    let replayed = gateway.cli(&["replay"]).await;
    assert!(replayed.code == Some(0) && replayed.stderr.contains("3 the same"), "{replayed:?}");
}

#[tokio::test]
async fn a_call_names_who_approved_it_or_gave_its_grant() {
    let (_upstream, gateway) = start("").await;
    let agent = client(&gateway, &gateway.key, "app");
    let approver = gateway.create_key(&words("desk --role approver --owner cy@example.com")).await;
    let id = hold(&gateway, &agent, json!({ "id": 1 })).await;
    let granted = remote(&gateway, &approver, &format!("approvals approve {id} --for 5m --any-arguments")).await;
    assert_eq!(granted.code, Some(0), "{granted:?}");
    for id in [1, 2] {
        assert_eq!(agent.call("delete_note", json!({ "id": id })).await.outcome(), "ok");
    }
    let rows = gateway.rows(&words("log --tool delete_note")).await;
    let approvers: Vec<_> = rows.iter().map(|row| &row["approved_by"]).collect();
    assert_eq!(json!(approvers), json!([[], ["cy@example.com"], ["cy@example.com"]]));
}

#[tokio::test]
async fn freezing_a_person_stops_all_their_keys_and_nobody_elses() {
    let (_upstream, gateway) = start("").await;
    let mut keys = vec![gateway.key.clone()];
    for name in ["laptop", "ci"] {
        keys.push(gateway.create_key(&[name, "--owner", "Ann"]).await);
    }
    let outcomes = async || {
        let mut outcomes = Vec::new();
        for key in &keys {
            outcomes.push(client(&gateway, key, "app").call("create_note", json!({})).await.outcome().to_owned());
        }
        outcomes
    };
    let misspelt = gateway.cli(&words("freeze --owner anne")).await;
    assert!(misspelt.code == Some(1) && misspelt.stderr.contains("nearest is `ann`"), "{misspelt:?}");
    gateway.ok(&words("freeze --owner ann")).await;
    assert_eq!(outcomes().await, ["ok", "denied", "denied"]);
    assert!(gateway.ok(&words("unfreeze --owner ANN")).await.contains("Lifted"));
    assert_eq!(outcomes().await, ["ok"; 3]);
}

#[tokio::test]
async fn a_new_owner_cannot_approve_what_the_key_asked_before() {
    let (_upstream, gateway) = start("").await;
    let approver = gateway.create_key(&words("desk --role approver --owner cy")).await;
    let id = hold(&gateway, &client(&gateway, &gateway.key, "app"), json!({})).await;
    gateway.ok(&words("keys edit agent --expires 1d")).await;
    assert_eq!(gateway.pending().await, id);
    gateway.ok(&words("keys edit agent --owner cy")).await;
    let late = remote(&gateway, &approver, &format!("approvals approve {id}")).await;
    assert!(late.code == Some(1) && late.stderr.contains("Voided"), "{late:?}");
}

#[tokio::test]
async fn an_expired_key_can_be_given_more_time_and_a_revoked_one_cannot() {
    let (_upstream, gateway) = start("").await;
    let agent = client(&gateway, &gateway.key, "app");
    gateway.ok(&words("keys edit agent --expires 1ms")).await;
    assert_eq!(agent.call("read_note", json!({})).await.status, 401);
    gateway.ok(&words("keys edit agent --no-expiry")).await;
    assert_eq!(agent.call("read_note", json!({})).await.outcome(), "ok");
    gateway.ok(&words("keys revoke agent")).await;
    assert!(gateway.cli(&words("keys edit agent --expires 1d")).await.stderr.contains("is revoked"));
}

#[tokio::test]
async fn budgets_lists_what_is_spent_and_left() {
    let (_upstream, gateway) = start("rules: [{ name: daily, budget: { sum: args.n, max: 10, window: 1d } }]").await;
    assert_eq!(client(&gateway, &gateway.key, "app").call("create_note", json!({ "n": 3 })).await.outcome(), "ok");
    let table = gateway.ok(&["budgets"]).await;
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row, ["daily", "key=agent", "3", "7", "10", "1d"]);
    assert!(gateway.rows(&words("budgets --rule other")).await.is_empty());
}

#[tokio::test]
async fn replay_judges_a_token_by_the_groups_and_claims_that_it_had() {
    let issuer = Issuer::start().await;
    let yaml = |when: &str| {
        format!(
            "public_url: https://gate.example\noauth: {{ issuer: '{}', owner_claim: email }}\n\
             rules: [{{ groups: [finance], tools: [delete_note], when: '{when}', action: allow }}]",
            issuer.url
        )
    };
    let (upstream, gateway) = start(&yaml("caller.claims.level > 2")).await;
    let token = issuer.sign(&json!({
        "iss": issuer.url, "aud": "https://gate.example/mcp", "exp": chrono::Utc::now().timestamp() + 600,
        "sub": "00u1", "email": "ann@example.com", "groups": ["finance"], "level": 3, "phone": "555-0100",
    }));
    assert_eq!(client(&gateway, &token, "app").call("delete_note", json!({})).await.outcome(), "ok");
    let row = gateway.rows(&words("log --tool delete_note --owner ann@example.com")).await.remove(0);
    assert_eq!(json!([row["key"], row["groups"], row["claims"]]), json!(["jwt:00u1", ["finance"], { "level": 3 }]));

    for (when, summary) in [
        ("caller.claims.level > 2", "1 the same"),
        ("caller.claims.level > 3", "1 changed"),
        ("has(caller.claims.phone)", "no rule read the claim `phone`"),
    ] {
        std::fs::write(gateway.path("tidegate.yaml"), config(&upstream, &yaml(when))).unwrap();
        let replayed = gateway.cli(&["replay"]).await;
        assert!(replayed.stderr.contains(summary), "{when}: {replayed:?}");
    }
}
