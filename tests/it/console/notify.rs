//! Webhooks and Slack, against a receiver that can be made to fail.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::harness::{Seen, eventually};

const SECRET: &[u8] = b"thirty-two bytes of test secret!";

/// Answers with these statuses in turn, and then with 200.
async fn receiver(statuses: &'static [u16]) -> Upstream {
    let (receiver, statuses) = (Upstream::start().await, parking_lot::Mutex::new(statuses.iter()));
    receiver.on("POST", move |_| {
        std::future::ready(StatusCode::from_u16(*statuses.lock().next().unwrap_or(&200)).unwrap())
    });
    receiver
}

fn webhook(receiver: &Upstream) -> String {
    format!("{{ webhook: '{}', secret: 'whsec_{}' }}", receiver.url, BASE64_STANDARD.encode(SECRET))
}

async fn received(receiver: &Upstream, count: usize) -> Vec<Seen> {
    eventually("notifications arrive", async || Some(receiver.seen("POST")).filter(|seen| seen.len() >= count)).await
}

/// Checks the signature as the Standard Webhooks specification says, and gives the message's id.
fn verified(seen: &Seen) -> &str {
    let [id, time, signature] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| seen.headers[name].to_str().unwrap());
    let tag = BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
    let signed = [id.as_bytes(), time.as_bytes(), &seen.body].join(&b'.');
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), &signed, &tag).unwrap();
    assert!((chrono::Utc::now().timestamp() - time.parse::<i64>().unwrap()).abs() < 300);
    id
}

#[tokio::test]
async fn webhooks_are_signed_masked_and_retried_in_order_and_their_link_opens_nothing() {
    let hook = receiver(&[503, 429]).await;
    let (_upstream, gateway) = start(&format!("notify: [{}]", webhook(&hook))).await;
    let (held, id) = hold(&gateway, json!({ "id": 7, "password": "hunter2hunter2" })).await;
    gateway.ok(&["approvals", "approve", &id]).await;
    assert_eq!(held.finish().await.outcome(), "ok");

    let seen = received(&hook, 4).await;
    let ids: Vec<_> = seen.iter().map(verified).collect();
    assert!(ids[0] == ids[1] && ids[1] == ids[2] && ids[2] != ids[3], "{ids:?}");
    assert!(seen.iter().all(|seen| !String::from_utf8_lossy(&seen.body).contains("hunter2")));
    let (opened, ended) = (&seen[2].json, &seen[3].json);
    assert_eq!([&opened["type"], &opened["data"]["state"]], ["approval.opened", "pending"]);
    assert_eq!([&ended["type"], &ended["data"]["state"]], ["approval.ended", "approved"]);
    assert_eq!((&opened["data"]["arguments"]["id"], &ended["data"]["decided_by"]), (&json!(7), &json!(["operator"])));
    let url = format!("{}/approvals/{id}", gateway.admin);
    assert_eq!(opened["data"]["url"], url);
    assert_eq!(send(request(Method::GET, url)).await.status, 401);
}

#[tokio::test]
async fn a_receiver_that_hangs_or_refuses_holds_up_no_other_and_expiry_is_told() {
    let (hangs, refuses) = (Upstream::start().await, receiver(&[410]).await);
    hangs.on("POST", |_| std::future::pending::<StatusCode>());
    let yaml = format!("approvals: {{ expire: 1s }}\nnotify: [{}, {}]", webhook(&hangs), webhook(&refuses));
    let (_upstream, gateway) = start(&yaml).await;
    gateway.client(Era::Modern).call("delete_note", json!({})).await;
    let states: Vec<_> = received(&refuses, 2).await.iter().map(|seen| seen.json["data"]["state"].clone()).collect();
    assert_eq!(states, ["pending", "expired"]);
    assert!(gateway.stderr().contains("410 Gone") && !gateway.stderr().contains(&refuses.url));
}

#[tokio::test]
async fn slack_markup_and_mentions_stay_text() {
    let (slack, (upstream, gateway)) = (receiver(&[]).await, start("").await);
    gateway.reload(&Gateway::config_for(&upstream, &format!("notify: [{{ slack: '{}' }}]", slack.url))).await;
    let markup = "<!channel> <@U123> <https://elsewhere.test|click> *bold* @here \u{202e}";
    let (_held, id) = hold(&gateway, json!({ "a": markup, "b": "&".repeat(900) })).await;
    gateway.ok(&["approvals", "deny", &id, "--reason", markup]).await;
    for (seen, headline) in received(&slack, 2).await.iter().zip(["Approval needed", "Denied by operator"]) {
        assert!(seen.json["text"].as_str().unwrap().starts_with(headline) && seen.json["mrkdwn"] == false);
        let texts: Vec<_> = seen.json["blocks"].as_array().unwrap().iter().map(|block| &block["text"]).collect();
        let (link, plain) = texts.split_last().unwrap();
        assert!(link["text"].as_str().unwrap().starts_with(&format!("<{}/approvals/{id}|", gateway.admin)));
        assert!(plain[1]["text"].as_str().unwrap().contains("&lt;!channel&gt; &lt;@U123&gt;"));
        for block in plain {
            let text = block["text"].as_str().unwrap();
            assert!(block["type"] == "plain_text" && text.len() <= 3000 && !text.contains(['<', '>', '\u{202e}']));
        }
    }
}

#[tokio::test]
async fn a_receiver_that_cannot_work_stops_the_gateway_from_starting() {
    let upstream = Upstream::start().await;
    for (entry, cause) in [
        (format!("{{ webhook: '{}' }}", upstream.url), "needs a `secret`"),
        (format!("{{ webhook: '{}', secret: short }}", upstream.url), "24 or more bytes"),
        ("{ slack: 'hooks' }".into(), "starts with https://"),
        ("{ slack: '${TIDEGATE_TEST_UNSET}' }".into(), "TIDEGATE_TEST_UNSET is not set"),
    ] {
        let gateway = Gateway::prepare(&Gateway::config_for(&upstream, &format!("notify: [{entry}]")));
        let output = gateway.cli(&["serve", "--listen", "0", "--admin", "0"]).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn an_approval_that_opens_again_is_a_new_message() {
    let hook = receiver(&[]).await;
    let yaml = format!("approvals: {{ hold: 1s }}\nnotify: [{}]", webhook(&hook));
    let (upstream, gateway) = start(&yaml).await;
    let client = gateway.client(Era::Modern);
    assert_eq!(client.call("delete_note", json!({})).await.outcome(), "pending");
    gateway.ok(&["approvals", "approve", &gateway.pending().await]).await;
    received(&hook, 2).await;
    gateway.reload(&Gateway::config_for(&upstream, &format!("{yaml}\nrules: [{{ approvers: {{ count: 2 }} }}]"))).await;
    assert_eq!(client.call("delete_note", json!({})).await.outcome(), "pending");
    let seen = received(&hook, 3).await;
    assert_eq!(
        (&seen[2].json["type"], &seen[2].json["data"]["id"]),
        (&seen[0].json["type"], &seen[0].json["data"]["id"])
    );
    assert_ne!(verified(&seen[0]), verified(&seen[2]));
}
