use rustix::process::Signal;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::harness::{Era, Gateway, Reply, Upstream, eventually, text_result};

/// A call that the upstream has, and answers when told to.
async fn running_call(upstream: &Upstream, gateway: &Gateway) -> (watch::Sender<()>, JoinHandle<Reply>) {
    let (release, released) = watch::channel(());
    upstream.on("create_note", move |seen| {
        let mut released = released.clone();
        async move {
            let _ = released.changed().await;
            seen.result(text_result("done"))
        }
    });
    let client = gateway.client(Era::Modern);
    let call = tokio::spawn(async move { client.call("create_note", json!({})).await });
    eventually("the call is running", async || upstream.seen("create_note").pop()).await;
    (release, call)
}

#[tokio::test]
async fn a_drain_fails_readiness_answers_holds_finishes_calls_and_then_closes_the_journal() {
    let upstream = Upstream::start().await;
    let mut gateway = Gateway::start(&upstream, "limits: { drain_delay: 3s }").await;
    let client = gateway.client(Era::Modern);
    let (release, running) = running_call(&upstream, &gateway).await;
    let held = client.open_call("delete_note", json!({})).await;
    let approval = gateway.pending().await;
    let admin = gateway.admin.clone();
    let status = async |path: &str| client.http.get(format!("{admin}{path}")).send().await.unwrap().status();
    assert_eq!(status("/readyz").await, 200);

    gateway.signal(Signal::TERM);
    eventually("readiness fails", async || (status("/readyz").await == 503).then_some(())).await;
    assert_eq!(client.call("read_note", json!({})).await.outcome(), "ok");
    let answer = held.finish().await;
    assert_eq!((answer.outcome(), &answer.refusal()["approval_id"]), ("pending", &json!(approval)));
    assert!(status("/healthz").await == 200 && !running.is_finished());
    release.send(()).unwrap();
    assert_eq!(running.await.unwrap().text(), "done");
    assert!(gateway.exited().await.success());

    assert!(gateway.logged("ok", 2).await.iter().any(|row| row["tool"] == "create_note"));
    gateway.ok(&["log", "verify"]).await;
    gateway.serve(&[]).await;
    gateway.ok(&["approvals", "approve", &approval]).await;
    assert_eq!(gateway.client(Era::Modern).call("delete_note", json!({})).await.outcome(), "ok");
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_is_told_that_it_may_have_run() {
    let upstream = Upstream::start().await;
    let mut gateway = Gateway::start(&upstream, "limits: { drain: 300ms }").await;
    let (_release, running) = running_call(&upstream, &gateway).await;
    gateway.signal(Signal::TERM);
    assert_eq!(running.await.unwrap().refusal()["may_have_run"], true);
    assert!(gateway.exited().await.success());
    gateway.logged("upstream_failed", 1).await;
}
