//! Deciding in Slack, against the stand-in.

use super::stand_in::{Slack, buttons};
use super::*;
use crate::state::stores::Database;

async fn with_slack(yaml: &str) -> (Slack, Upstream, Gateway) {
    let slack = Slack::start().await;
    let (upstream, gateway) = start(&format!("notify: [{} }}]\n{yaml}", slack.receiver("C1"))).await;
    slack.connected(1).await;
    (slack, upstream, gateway)
}

/// Makes an approver's key with these arguments, and links a Slack user to it.
async fn link(slack: &Slack, gateway: &Gateway, user: &str, key: &str) -> String {
    let key = gateway.create_key(&words(&format!("{key} --role approver"))).await;
    let typed = remote(gateway, &key, "slack link").await.stdout;
    assert!(slack.command(0, user, &typed).await.contains("You now decide as"));
    typed
}

#[tokio::test]
async fn a_linked_person_approves_once_and_the_message_says_so() {
    let (slack, upstream, gateway) = with_slack("").await;
    let (agent, arguments) = (client(&gateway, &gateway.key, "app"), json!({ "note": "<!channel> & <@U1>" }));
    hold(&gateway, &agent, arguments.clone()).await;
    let message = slack.message(&["Approval needed", "&lt;!channel&gt; &amp; &lt;@U1&gt;"]).await;
    assert!(slack.press(&[0], "UANN", &message, "Approve").await.contains("not linked"));

    let typed = link(&slack, &gateway, "UANN", "desk --owner ann@example.com").await;
    assert!(slack.command(0, "UEVE", &typed).await.contains("wrong, used or"));
    assert!(slack.press(&[0, 0], "UANN", &message, "Approve").await.starts_with("Approved by ann@example.com"));
    assert!(buttons(&slack.message(&["Approved by ann@example.com"]).await).is_empty());
    assert_eq!(agent.call("delete_note", arguments).await.outcome(), "ok");
    assert!(slack.press(&[0], "UANN", &message, "Deny").await.contains("no longer pending"));
    assert_eq!((upstream.seen("delete_note").len(), slack.messages().len()), (1, 1));

    let events = gateway.rows(&words("log --events")).await;
    let events: Vec<_> = events
        .iter()
        .filter_map(|row| Some(format!("{} {}", row["actor"].as_str()?, row["event"].as_str()?)))
        .collect();
    let events: Vec<_> = events.iter().filter(|event| event.contains("slack") || event.contains("approval")).collect();
    let expected = [
        "slack:UANN slack_refused",
        "ann@example.com slack_linked",
        "slack:UEVE slack_refused",
        "ann@example.com approval_approved",
    ];
    assert_eq!(events, expected);
}

#[tokio::test]
async fn rights_are_checked_at_each_press() {
    let (slack, _upstream, gateway) = with_slack("").await;
    gateway.ok(&words("keys edit agent --owner bo")).await;
    let id = hold(&gateway, &client(&gateway, &gateway.key, "app"), json!({})).await;
    let message = slack.message(&["called by bo (agent)"]).await;
    for (user, then, cause) in [
        ("U1", "keys edit U1 --only-upstream billing", "no approval has the id"),
        ("U2", "keys edit U2 --owner cy", "not linked"),
        ("U3", "keys revoke U3", "That did not work"),
        ("U4", "keys rotate U4", "not linked"),
    ] {
        link(&slack, &gateway, user, user).await;
        gateway.ok(&words(then)).await;
        let answer = slack.press(&[0], user, &message, "Approve").await;
        assert!(answer.contains(cause), "{then}: {answer}");
    }
    link(&slack, &gateway, "U5", "U5 --owner Bo").await;
    assert!(slack.press(&[0], "U5", &message, "Approve").await.contains("someone else must approve"));
    assert!(slack.command(0, "U5", "/tidegate unlink").await.contains("no longer"));
    assert!(slack.press(&[0], "U5", &message, "Deny").await.contains("not linked"));
    assert_eq!(gateway.pending().await, id);
}

#[tokio::test]
async fn buttons_come_only_with_the_whole_unmasked_arguments() {
    let (slack, _upstream, gateway) = with_slack("").await;
    let agent = client(&gateway, &gateway.key, "app");
    for (arguments, count) in [
        (json!({ "password": "hunter2hunter2" }), 0),
        (json!({ "text": "x".repeat(3000) }), 0),
        (json!({ "text": "&".repeat(900) }), 0),
        (json!({ "text": "two\nlines" }), 2),
    ] {
        let id = hold(&gateway, &agent, arguments).await;
        let message = slack.message(&[&format!("/approvals/{id}|")]).await;
        assert!(buttons(&message).len() == count && !message.to_string().contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn presses_arrive_through_a_refresh_and_after_a_broken_connection() {
    let (slack, _upstream, gateway) = with_slack("").await;
    slack.send(0, Some(json!({ "type": "disconnect", "reason": "refresh_requested" })));
    assert!(slack.command(0, "U1", &gateway.ok(&words("slack link")).await).await.contains("as operator"));
    slack.connected(2).await;
    slack.send(1, Some(json!("not an envelope")));
    slack.send(1, None);
    slack.connected(3).await;
    hold(&gateway, &client(&gateway, &gateway.key, "app"), json!({})).await;
    assert_eq!(
        slack.press(&[2], "U1", &slack.message(&["Approval needed"]).await, "Deny").await,
        "Denied by operator."
    );
    slack.message(&["Denied by operator"]).await;
}

#[tokio::test]
async fn each_receiver_hears_only_of_its_calls() {
    let slack = Slack::start().await;
    let [billing, support] = ["CBILLING", "CSUPPORT"].map(|channel| slack.receiver(channel));
    let notify = format!(
        "notify: [{billing}, only: {{ upstreams: [billing] }} }}, {support}, only: {{ groups: [support] }} }}]"
    );
    let (_upstream, gateway) = start(&notify).await;
    let member = gateway.create_key(&words("member --group support")).await;
    let mut ids = Vec::new();
    for (key, upstream) in [(&gateway.key, "app"), (&gateway.key, "billing"), (&member, "app")] {
        ids.push(hold(&gateway, &client(&gateway, key, upstream), json!({})).await);
    }
    gateway.ok(&["approvals", "deny", &ids[1]]).await;
    slack.message(&["CBILLING", "Denied by", &ids[1]]).await;
    slack.message(&["CSUPPORT", &ids[2]]).await;
    assert_eq!(slack.messages().len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: use .ci/test"]
async fn replicas_share_one_message_and_count_a_repeated_press_once() {
    let database = Database::create().await;
    let yaml = format!("store: {}\nrate_limits: per_replica\nrules: [{{ approvers: {{ count: 2 }} }}]", database.url);
    let (slack, _upstream, first) = with_slack(&yaml).await;
    let mut second = Gateway::prepare(&std::fs::read_to_string(first.path("tidegate.yaml")).unwrap());
    second.serve(&[]).await;
    slack.connected(2).await;
    for user in ["U1", "U2"] {
        link(&slack, &first, user, user).await;
    }
    hold(&first, &client(&first, &first.key, "app"), json!({})).await;
    let message = slack.message(&["Needs 2 more"]).await;
    assert!(slack.press(&[0, 1], "U1", &message, "Approve").await.starts_with("Counted"));
    let message = slack.message(&["Approved by U1. Needs 1 more"]).await;
    slack.press(&[1], "U2", &message, "Approve").await;
    slack.message(&["Approved by U1, U2: "]).await;
    assert_eq!(slack.messages().len(), 1);
    second.ok(&["log"]).await;
    assert_eq!(first.ok(&words("log --events")).await.matches("approval_approved").count(), 2);
    database.remove().await;
}

#[tokio::test]
async fn a_person_who_signed_in_decides_until_the_issuer_removes_them() {
    let slack = Slack::start().await;
    let company = Company::start(&format!(
        "    recheck: 4s\n    roles: [{{ role: approver, claims: {{ groups: leads }} }}]\n\
         approvals: {{ hold: 50ms }}\nnotify: [{} }}]",
        slack.receiver("C1")
    ))
    .await;
    let (gateway, bob, page) = (&company.gateway, company.browser("bob"), format!("{CONSOLE}/slack"));
    sign_in(&bob).await;
    let token = bob.get(&page).await.form_token();
    let typed = bob.post(&page, &[("token", &token)]).await.find("(/tidegate link [0-9a-z]+)");
    slack.connected(1).await;
    assert_eq!(slack.command(0, "UBOB", &typed).await, "You now decide as bob@example.com.");

    let agent = client(gateway, &gateway.create_key(&["agent"]).await, "app");
    let first = slack.message(&[&hold(gateway, &agent, json!({ "n": 1 })).await]).await;
    assert!(slack.press(&[0], "UBOB", &first, "Approve").await.starts_with("Approved by bob@example.com"));

    company.directory().people.remove("bob");
    let id = hold(gateway, &agent, json!({ "n": 2 })).await;
    tokio::time::sleep(std::time::Duration::from_millis(4100)).await;
    assert!(slack.press(&[0], "UBOB", &slack.message(&[&id]).await, "Approve").await.contains("no longer works"));
    assert_eq!(gateway.pending().await, id);
}
