use std::process::Stdio;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::{Era, Gateway, PATIENCE, Upstream, eventually};

const BRIEF: &str = "approvals: { hold: 100ms }";

#[tokio::test]
async fn twenty_retries_of_one_approved_call_reach_the_upstream_once() {
    for era in [Era::Legacy, Era::Modern] {
        let upstream = Upstream::start().await;
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(era).initialized().await;
        let held = join_all((0..20).map(|_| client.open_call("delete_note", json!({ "id": 7 })))).await;
        assert_eq!(gateway.rows(&["approvals", "list"]).await.len(), 1);
        gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
        let replies = join_all(held.into_iter().map(|held| held.finish())).await;
        let told = replies.iter().filter(|reply| reply.text().contains("ran or may have")).count();
        assert_eq!((upstream.seen("delete_note").len(), told), (1, 19));

        let _fresh = client.open_call("delete_note", json!({ "id": 7 })).await;
        gateway.pending().await;
        assert_eq!(upstream.seen("delete_note").len(), 1);
    }
}

#[tokio::test]
async fn an_approval_outlives_its_hold_and_a_restart() {
    let upstream = Upstream::start().await;
    let mut gateway = Gateway::start(&upstream, BRIEF).await;
    let first = gateway.client(Era::Modern).call("delete_note", json!({ "id": 7 })).await;
    assert_eq!(first.outcome(), "pending");
    gateway.restart().await;
    let again = gateway.client(Era::Modern).call("delete_note", json!({ "id": 7 })).await;
    assert_eq!(again.refusal()["approval_id"], first.refusal()["approval_id"]);
    gateway.kill().await;
    gateway.ok(&["approvals", "approve", first.refusal()["approval_id"].as_str().unwrap()]).await;
    gateway.serve(&[]).await;
    let client = gateway.client(Era::Modern);
    assert_eq!(client.call("delete_note", json!({ "id": 8 })).await.outcome(), "pending");
    assert_eq!(client.call("delete_note", json!({ "id": 7 })).await.outcome(), "ok");
    assert_eq!(client.call("delete_note", json!({ "id": 7 })).await.outcome(), "pending");
}

#[tokio::test]
async fn nothing_runs_for_a_caller_that_has_left() {
    for era in [Era::Legacy, Era::Modern] {
        let upstream = Upstream::start().await;
        let gateway = Gateway::start(&upstream, "").await;
        let client = gateway.client(era).initialized().await;
        drop(client.open_call("delete_note", json!({})).await);
        gateway.logged("cancelled", 1).await;
        gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
        assert_eq!(gateway.rows(&["approvals", "list", "--all"]).await[0]["state"], "approved");
        assert!(upstream.seen("delete_note").is_empty());
        assert_eq!(client.call("delete_note", json!({})).await.outcome(), "ok");
    }
}

#[tokio::test]
async fn the_approver_sees_everything_and_a_denial_reaches_the_model_and_erases_it() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let (client, secret) = (gateway.client(Era::Modern), "correct-horse-battery");
    let arguments = json!({ "password": secret, "sql": "a\nstate       approved", "path": "\u{202e}gpj.exe" });
    let held = client.open_call("delete_note", arguments.clone()).await;
    let id = gateway.pending().await;
    assert_eq!(gateway.rows(&["approvals", "list"]).await[0]["arguments"], arguments);
    let shown = gateway.ok(&["approvals", "show", &id]).await;
    assert!([secret, "| state       approved", "\\u{202e}gpj.exe"].iter().all(|part| shown.contains(part)), "{shown}");

    gateway.ok(&["approvals", "deny", &id, "--reason", "Use staging."]).await;
    for reply in [held.finish().await, client.call("delete_note", arguments).await] {
        assert!(reply.outcome() == "declined" && reply.text().contains("Use staging."), "{reply:?}");
    }
    assert!(gateway.rows(&["approvals", "list"]).await.is_empty());
    assert_eq!(gateway.cli(&["approvals", "approve", &id]).await.code, Some(1));
    for file in std::fs::read_dir(gateway.path("state")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(memchr::memmem::find(&bytes, secret.as_bytes()).is_none());
    }
}

#[tokio::test]
async fn open_approvals_are_capped_and_expire() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "approvals: { hold: 0s, expire: 3s, pending: 1 }").await;
    let client = gateway.client(Era::Modern);
    let both = join_all([1, 2].map(|id| client.call("delete_note", json!({ "id": id })))).await;
    assert!(["pending", "limited"].iter().all(|outcome| both.iter().any(|reply| reply.outcome() == *outcome)));
    eventually("there is room again", async || {
        (client.call("delete_note", json!({ "id": 3 })).await.outcome() == "pending").then_some(())
    })
    .await;
    let first = gateway.rows(&["approvals", "list", "--all"]).await.remove(0);
    assert!(first["state"] == "expired" && first["arguments"].is_null(), "{first}");
}

#[tokio::test]
async fn an_approved_call_is_judged_again() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, BRIEF).await;
    let client = gateway.client(Era::Modern);
    client.call("delete_note", json!({})).await;
    let id = gateway.pending().await;
    gateway.ok(&["approvals", "approve", &id]).await;
    for (effect, outcome) in [("deny", "denied"), ("approve, approvers: { group: editors, count: 2 }", "pending")] {
        let rules = format!("{BRIEF}\nrules: [{{ name: stricter, tools: [delete_note], action: {effect} }}]");
        gateway.reload(&Gateway::config_for(&upstream, &rules)).await;
        assert_eq!(client.call("delete_note", json!({})).await.outcome(), outcome);
    }
    assert!(gateway.ok(&["approvals", "approve", &id]).await.contains("1 more from group editors"));
    assert_eq!(client.call("delete_note", json!({})).await.outcome(), "pending");
    assert!(upstream.seen("delete_note").is_empty());
}

#[tokio::test]
async fn a_grant_counts_its_calls_lifts_no_deny_and_can_be_revoked() {
    let upstream = Upstream::start().await;
    let rules = format!("{BRIEF}\nrules: [{{ name: keep, tools: [delete_note], when: args.id == 0, action: deny }}]");
    let gateway = Gateway::start(&upstream, &rules).await;
    let client = gateway.client(Era::Modern);
    let call = async |id: u32| client.call("delete_note", json!({ "id": id })).await.outcome().to_owned();
    call(1).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await, "--for", "15m", "--calls", "2"]).await;
    assert_eq!([call(0).await, call(1).await, call(2).await, call(3).await], ["denied", "ok", "ok", "pending"]);

    gateway.ok(&["approvals", "approve", &gateway.pending().await, "--for", "1h"]).await;
    let grant = gateway.rows(&["grants", "list"]).await.remove(0);
    assert_eq!((&grant["tool"], &grant["calls_left"]), (&json!("delete_note"), &json!(19)));
    gateway.ok(&["grants", "revoke", grant["id"].as_str().unwrap()]).await;
    assert_eq!(call(4).await, "pending");
}

#[tokio::test]
async fn watch_decides_only_what_it_has_shown() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let mut command = gateway.command(&["approvals", "watch"]);
    let mut watch = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut typed, mut screen) = (watch.stdin.take().unwrap(), BufReader::new(watch.stdout.take().unwrap()).lines());
    let mut notes = BufReader::new(watch.stderr.take().unwrap()).lines();
    let session = async {
        typed.write_all(b"a\n").await.unwrap();
        while !notes.next_line().await.unwrap().unwrap().starts_with("Ignored") {}
        for (id, answer, outcome) in [(1, "d no\n", "declined"), (2, "a\n", "ok")] {
            let held = gateway.client(Era::Modern).open_call("delete_note", json!({ "id": id })).await;
            while !screen.next_line().await.unwrap().unwrap().contains("[a]pprove") {}
            typed.write_all(answer.as_bytes()).await.unwrap();
            assert_eq!(held.finish().await.outcome(), outcome);
        }
        drop(typed);
        assert!(watch.wait().await.unwrap().success());
    };
    tokio::time::timeout(PATIENCE, session).await.unwrap();
}

#[tokio::test]
async fn a_held_call_still_obeys_its_approver_when_the_policy_stops_asking() {
    for looser in ["mode: observe", "default: { irreversible: allow }"] {
        for (decision, sent) in [("deny", 0), ("approve", 1)] {
            let upstream = Upstream::start().await;
            let gateway = Gateway::start(&upstream, "").await;
            let client = gateway.client(Era::Modern);
            let held = join_all((0..3).map(|_| client.open_call("delete_note", json!({})))).await;
            gateway.reload(&Gateway::config_for(&upstream, looser)).await;
            gateway.ok(&["approvals", decision, &gateway.pending().await]).await;
            let replies = join_all(held.into_iter().map(|held| held.finish())).await;
            assert_eq!(upstream.seen("delete_note").len(), sent, "{looser}, {decision}: {replies:?}");
        }
    }
}

#[tokio::test]
async fn nobody_is_asked_about_a_call_that_was_cancelled_while_its_tool_was_looked_up() {
    let upstream = Upstream::start().await;
    let permits = super::slow(&upstream, "tools/list");
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Legacy);
    let call = client.message("tools/call", json!({ "name": "delete_note" }));
    let cancel = async {
        super::reached(&upstream, "tools/list", 1).await;
        super::cancel(&client, &call).await;
        permits.add_permits(1);
    };
    let (reply, ()) = tokio::join!(client.send(&call), cancel);
    assert!(reply.finish().await.text().contains("cancelled before it was sent"));
    assert!(gateway.rows(&["approvals", "list", "--all"]).await.is_empty());
}
