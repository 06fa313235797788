//! Approvals that the client can't ask about open in the browser, at a console that some `run` hosts.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Era, Gateway, Reply, Upstream, eventually};
use crate::transports::line::Line;

fn with_browser() -> Gateway {
    let gateway = Gateway::prepare("approvals: { hold: 1s }");
    fs::write(gateway.path("browser"), "#!/bin/sh\necho noise; echo \"$1\" >> opened\n").unwrap();
    fs::set_permissions(gateway.path("browser"), fs::Permissions::from_mode(0o700)).unwrap();
    gateway
}

/// Makes a call that is held, and gives the link that the browser got as its `number`th.
async fn held(gateway: &Gateway, upstream: &Upstream, admin: &str, number: usize) -> (Line, Reply, url::Url) {
    let mut line =
        Line::run(gateway, Era::Modern, &["-c", "tidegate.yaml", "--admin", admin, "--upstream", &upstream.url]);
    let reply = line.call("delete_note", json!({ "number": number })).await;
    let link = eventually("the browser opens", async || {
        fs::read_to_string(gateway.path("opened")).ok()?.lines().nth(number)?.parse().ok()
    });
    (line, reply, link.await)
}

#[tokio::test]
async fn one_process_hosts_the_console_and_another_takes_over() {
    let (gateway, upstream) = (with_browser(), Upstream::start().await);
    let (mut host, reply, link) = held(&gateway, &upstream, "127.0.0.1:0", 0).await;
    let page = format!("http://{}/approvals/{}", link.authority(), reply.refusal()["approval_id"].as_str().unwrap());
    assert!(reply.text().contains(&page) && !reply.text().contains(link.as_str()), "{reply:?}");
    assert_eq!(host.call("delete_note", json!({ "number": 0 })).await.outcome(), "pending");
    assert_eq!(fs::read_to_string(gateway.path("opened")).unwrap().lines().count(), 1);

    let (guest, _, second) = held(&gateway, &upstream, link.authority(), 1).await;
    assert_eq!(second.authority(), link.authority());
    host.process().kill().await.unwrap();
    let health = format!("http://{}/healthz", link.authority());
    eventually("the console is back", async || {
        guest.client.http.get(&health).send().await.ok()?.error_for_status().ok()
    })
    .await;
}

#[tokio::test]
async fn no_link_leads_to_a_port_that_something_else_holds() {
    let (upstream, stranger) = (Upstream::start().await, Upstream::start().await);
    let other_state = Gateway::start(&upstream, "").await;
    for taken in [&stranger.url, &other_state.admin] {
        let (gateway, taken) = (with_browser(), taken.split('/').nth(2).unwrap());
        let (_host, reply, link) = held(&gateway, &upstream, taken, 0).await;
        assert!(link.authority() != taken && reply.text().contains(link.authority()), "{link} {reply:?}");
        assert_eq!(held(&gateway, &upstream, taken, 1).await.2.authority(), link.authority());
        fs::write(gateway.path("taken.yaml"), format!("admin: {taken}")).unwrap();
        assert!(gateway.ok(&["console", "-c", "taken.yaml"]).await.contains(link.authority()));
    }
}

#[tokio::test]
async fn a_flood_of_held_calls_opens_few_tabs_and_a_decision_frees_one() {
    let (gateway, upstream) = (with_browser(), Upstream::start().await);
    let mut line = Line::run(&gateway, Era::Modern, &["-c", "tidegate.yaml", "--upstream", &upstream.url]);
    let opened = async |count: usize| {
        eventually("the browser opens", async || {
            fs::read_to_string(gateway.path("opened")).ok().filter(|links| links.lines().count() >= count)
        })
        .await
    };
    for number in 0..12 {
        line.start_call("delete_note", json!({ "number": number })).await;
    }
    for _ in 0..12 {
        assert_eq!(line.reply().await.outcome(), "pending");
    }
    let links = opened(4).await;
    let with_tab: Vec<_> = links.lines().filter_map(|link| link.split("approvals%2F").nth(1)).collect();
    assert_eq!((links.lines().count(), with_tab.len()), (4, 3), "{links}");

    gateway.ok(&["approvals", "deny", with_tab[0]]).await;
    let next = line.call("delete_note", json!({ "number": 12 })).await;
    let links = opened(5).await;
    assert!(links.lines().nth(4).unwrap().ends_with(next.refusal()["approval_id"].as_str().unwrap()), "{links}");
}
