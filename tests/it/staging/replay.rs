//! Recorded calls, put to another policy or another server.

use super::*;

#[tokio::test]
async fn replay_shows_the_decisions_that_a_policy_would_change() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "rules: [{ name: old, tools: [read_big], action: deny }]").await;
    let client = gateway.client(Era::Modern);
    for amount in [5, 500, 6, 7] {
        client.call("create_note", json!({ "amount": amount })).await;
    }
    client.call("create_note", json!({ "amount": 900, "password": "hunter2" })).await;
    client.call("read_big", json!({})).await;
    gateway.logged("denied", 1).await;
    gateway.ok(&["replay"]).await;

    let rules = "rules:
  - { name: big, tools: [create_note], when: 'args.amount > 100', action: deny }
  - { name: daily, tools: [create_note], budget: { sum: args.amount, max: 12, window: 24h, over: approve } }";
    fs::write(gateway.path("candidate.yaml"), Gateway::config_for(&upstream, rules)).unwrap();
    let output = gateway.cli(&["replay", "-c", "candidate.yaml", "--json"]).await;
    let rows = output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows: Vec<_> = rows
        .map(|row| json!([row["arguments"]["amount"], row["status"], row["was"], row["now"], row["reason"]]))
        .collect();
    let expected = json!([
        [500, "changed", "allow", "deny", "rule big"],
        [7, "changed", "allow", "approve", "rule daily"],
        [900, "skipped", null, null, "its arguments were masked"],
        [null, "changed", "deny", "allow", "the default for its class"],
    ]);
    assert_eq!((output.code, json!(rows)), (Some(1), expected), "{output:?}");
    assert_eq!(upstream.seen("tools/call").len(), 5);
}

#[tokio::test]
async fn replay_to_a_server_sends_only_reads_unless_told_and_diffs_the_results() {
    let (old, new) = (Upstream::start().await, Upstream::start().await.sessions());
    let note = |title: &str, at: u32| text_result(json!({ "title": title, "at": at }).to_string());
    old.on("read_note", move |seen| async move { seen.result(note("a", 1)) });
    new.on("read_note", move |seen| async move {
        seen.result(note(if seen.arguments()["id"] == 2 { "b" } else { "a" }, 2))
    });
    let gateway = capturing(&old, "", &[]).await;
    let (client, long) = (gateway.client(Era::Legacy).initialized().await, "x".repeat(10_000));
    for arguments in [json!({ "id": 1, "long": long }), json!({ "id": 2 }), json!({ "password": "hunter2" })] {
        client.call("read_note", arguments).await;
    }
    client.call("create_note", json!({})).await;
    export(&gateway).await;

    let replay = ["replay", "capture.jsonl", "--upstream", &new.url, "--ignore", "/**/at", "--json"];
    let output = gateway.cli(&replay).await;
    let rows: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let statuses: Vec<_> = rows.iter().map(|row| row["status"].as_str().unwrap()).collect();
    assert_eq!((output.code, statuses), (Some(1), vec!["changed", "skipped", "skipped"]), "{output:?}");
    assert_eq!(
        rows[0]["differences"],
        json!([{ "path": "/content/0/text/title", "recorded": "\"a\"", "now": "\"b\"" }])
    );
    let sent =
        || new.seen("tools/call").iter().map(|seen| seen.json["params"]["name"].to_string()).collect::<BTreeSet<_>>();
    assert_eq!((sent().len(), new.seen("read_note").len()), (1, 3));
    assert_eq!(new.seen("read_note")[0].arguments()["long"], long);
    gateway.ok(&[&replay[..], &["--ignore", "/content/*/text/title", "--send", "create_*"]].concat()).await;
    assert_eq!(sent().len(), 2);
}

#[tokio::test]
async fn replay_to_an_unchanged_server_finds_no_difference_in_masked_or_large_results() {
    const SECRET: &str = "upstream-credential-0123456789";
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| match seen.arguments()["fail"].as_bool() {
        Some(true) => seen.error(-32000, &format!("{SECRET} may not")),
        _ => seen.result(text_result(format!("signed in as {SECRET}"))),
    });
    let gateway = capturing(&upstream, &format!("    headers: {{ Authorization: 'Bearer {SECRET}' }}"), &[]).await;
    gateway.client(Era::Modern).call("read_note", json!({ "fail": true })).await;
    gateway.client(Era::Modern).call("read_big", json!({})).await;
    export(&gateway).await;
    let output = gateway.cli(&["replay", "capture.jsonl", "--upstream", "app"]).await;
    assert!(output.code == Some(0) && output.stderr.contains("3 the same"), "{output:?}");
}
