//! The pages that answer a question: what did this person do, why this outcome, what would happen.

use super::*;
use crate::harness::Client;

const RULES: &str = "approvals: { hold: 0s }
rules:
  - { name: drafts, tools: [create_note], budget: { max: 9, window: 24h } }
  - { name: no-big-ids, tools: [read_note], groups: [interns], when: 'args.id > 5', action: deny, message: Ask first }";

async fn agent(gateway: &Gateway, key: &[&str]) -> Client {
    Client::new(&gateway.url, &gateway.create_key(key).await, Era::Modern)
}

#[tokio::test]
async fn a_persons_timeline_has_their_calls_refusals_spending_and_grants_and_nobody_elses() {
    let (_upstream, gateway) = start(RULES).await;
    let laptop = agent(&gateway, &["laptop", "--owner", "dana@example.com", "--group", "interns"]).await;
    let ci = agent(&gateway, &["ci", "--owner", "Dana@example.com"]).await;
    assert_eq!(laptop.call("read_note", json!({ "id": 77 })).await.outcome(), "denied");
    ci.call("create_note", json!({ "title": "from-ci" })).await;
    ci.call("delete_note", json!({ "id": 1 })).await;
    gateway.ok(&["approvals", "approve", &gateway.pending().await, "--for", "15m"]).await;
    laptop.call("delete_note", json!({ "id": 2 })).await;
    for _ in 0..2 {
        gateway.client(Era::Modern).call("create_note", json!({ "title": "a-strangers" })).await;
    }
    let browser = Browser::admin(&gateway).await;
    let words = ["from-ci", ">denied<", ">waiting<", "1 of 9 in 1d", "Given by operator", "In interns"];
    let page = browser.wait_for("/calls?owner=dana@example.com", &words).await;
    assert!(!page.text.contains("a-strangers") && !page.text.contains("2 of 9"), "{}", page.text);
    let page = browser.wait_for("/calls?key=laptop", &[">denied<", ">waiting<", "Nothing has been spent"]).await;
    assert!(!page.text.contains("from-ci") && !page.text.contains("Given by"), "{}", page.text);
}

#[tokio::test]
async fn a_held_call_has_a_row_and_its_story_outlives_its_approval() {
    let (_upstream, gateway) = start("").await;
    let ((held, id), browser) = (hold_any(&gateway).await, Browser::admin(&gateway).await);
    for (filter, has_row) in [("", true), ("tool=delete_*", true), ("tool=read_note", false), ("outcome=ok", false)] {
        assert_eq!(
            browser.get(&format!("/calls?{filter}")).await.text.contains(&format!("held-{id}")),
            has_row,
            "{filter}"
        );
    }
    browser.post(&format!("/approvals/{id}"), &[("answer", "deny"), ("reason", "Archive it")]).await;
    held.finish().await;
    let call = format!("/calls/{}", gateway.logged("declined", 1).await[0]["id"].as_str().unwrap());
    browser.wait_for(&call, &["approval denied", "reason: Archive it", ">ada</a>"]).await;
    browser.wait_for(&format!("/calls?approval_id={id}"), &["approval denied", ">declined<"]).await;
    assert!(
        browser.get("/approvals/ap_forgotten").await.header("location").ends_with("/calls?approval_id=ap_forgotten")
    );
}

#[tokio::test]
async fn explain_names_the_rule_for_a_key_a_person_a_group_or_a_logged_call_and_calls_nothing() {
    let (upstream, gateway) = start(RULES).await;
    let intern = agent(&gateway, &["laptop", "--owner", "dana", "--group", "interns"]).await;
    intern.call("read_note", json!({ "id": 77 })).await;
    let (call, browser) = (gateway.logged("denied", 1).await[0]["id"].clone(), Browser::admin(&gateway).await);
    let (call, big) = (call.as_str().unwrap(), "tool=read_note&arguments=%7B%22id%22:6%7D");
    for query in [
        format!("{big}&caller=laptop"),
        format!("{big}&caller=dana"),
        format!("{big}&groups=interns"),
        format!("call={call}"),
    ] {
        browser.wait_for(&format!("/explain?{query}"), &["deny, by rule no-big-ids", "Ask first"]).await;
    }
    browser.get(&format!("/calls/{call}")).await.shows(&["Rule <code>no-big-ids</code> decided", "Ask first"]);
    browser.get(&format!("/explain?{big}")).await.shows(&["allow, by the default"]);
    browser.get("/explain?tool=read_not").await.shows(&["nearest is <code>read_note</code>", r#"value="read_not""#]);
    browser.get("/explain?tool=read_note&arguments=[1").await.shows(&["can&#39;t be judged", ">[1</textarea>"]);
    gateway.ok(&["freeze", "--owner", "dana"]).await;
    browser.get("/explain?tool=app/create_note&caller=laptop").await.shows(&["refuses this call now"]);
    assert!(upstream.seen("read_note").is_empty() && upstream.seen("create_note").is_empty());
}

#[tokio::test]
async fn a_bad_filter_is_refused_beside_its_form() {
    let (_upstream, gateway) = start("").await;
    let page = Browser::admin(&gateway).await.get("/calls?since=lately&tool=read_note").await;
    page.shows(&["is not a time", r#"value="lately""#, r#"value="read_note""#]);
    assert_eq!(page.status, 400);
}

#[tokio::test]
async fn editing_a_key_changes_only_the_fields_that_were_touched() {
    let (_upstream, gateway) = start("plans: { gold: {} }").await;
    gateway.create_key(&["bot", "--owner", "cy", "--group", "a"]).await;
    let admin = gateway.create_key(&["ada", "--role", "admin"]).await;
    let browser = Browser::after(&gateway, &send(sign_in(&gateway, &admin, "/")).await).await;
    let seen = browser.get("/keys/edit?name=bot").await.find(r#"name="seen" value="([^"]+)""#);
    assert_eq!(api(&gateway, &admin, "keys/bot/edit", Some(json!({ "groups": ["b"] }))).await.0, 200);
    let save = async |expires_in| {
        let shown = [("name", "bot"), ("seen", seen.as_str()), ("groups", "a")];
        browser
            .post("/keys/edit", &[shown, [("owner", "dana"), ("plan", "gold"), ("expires_in", expires_in)]].concat())
            .await
    };
    let bot = async || gateway.rows(&["keys", "list"]).await.into_iter().find(|key| key["name"] == "bot").unwrap();
    save("soon").await.shows(&[r#"role="alert""#, r#"value="dana""#]);
    assert_eq!(save("90d").await.status, 303);
    let edited = bot().await;
    assert_eq!(json!([edited["owner"], edited["groups"], edited["plan"]]), json!(["dana", ["b"], "gold"]));
    assert!(edited["expires"].is_string());
    save("never").await;
    assert!(bot().await["expires"].is_null());
}

#[tokio::test]
async fn a_budget_is_shown_with_the_limit_in_force_and_goes_with_its_rule() {
    let (upstream, gateway) = start(RULES).await;
    let browser = Browser::admin(&gateway).await;
    gateway.client(Era::Modern).call("create_note", json!({})).await;
    gateway.reload(&Gateway::config_for(&upstream, &RULES.replace("max: 9", "max: 4"))).await;
    browser.get("/overview").await.shows(&["1 of 4 in 1d"]);
    gateway.reload(&Gateway::config_for(&upstream, &RULES.replace("drafts", "notes"))).await;
    browser.get("/overview").await.shows(&["Nothing has been spent"]);
}

#[tokio::test]
async fn an_upstreams_health_and_last_error_are_on_a_page_and_in_the_api() {
    let upstream = Upstream::start().await;
    // It accepts no connection, and no other test can take its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (up, down) = (&upstream.url, closed.local_addr().unwrap());
    let upstreams = format!(
        "upstreams: {{ app: {{ url: '{up}' }}, gone: {{ url: 'http://{down}/mcp' }}, idle: {{ url: '{up}' }} }}"
    );
    let gateway = Gateway::with_config(&upstreams).await;
    for name in ["app", "gone"] {
        Client::new(&format!("{}/{name}", gateway.url), &gateway.key, Era::Modern).call("read_note", json!({})).await;
    }
    let key = gateway.create_key(&["bo", "--role", "approver"]).await;
    let (_, reply) = api(&gateway, &key, "upstreams", None).await;
    let [app, gone, idle] = [0, 1, 2].map(|index| &reply["upstreams"][index]);
    assert_eq!(json!([app["state"], gone["state"], idle["state"]]), json!(["up", "down", "unknown"]));
    assert_eq!(json!([app["endpoints"], app["last_error"]]), json!([["/mcp/app", "/mcp"], null]));
    assert!(gone["last_error"]["cause"].as_str().unwrap().contains("refused"), "{gone}");
    Browser::admin(&gateway).await.get("/upstreams").await.shows(&[">up<", ">down<", "refused", "not called yet"]);
    let limited = json!({ "name": "lee", "role": "approver", "only": { "groups": ["support"] } });
    let admin = gateway.create_key(&["root", "--role", "admin"]).await;
    let (_, created) = api(&gateway, &admin, "keys", Some(limited)).await;
    let (_, reply) = api(&gateway, created["issued"]["secret"].as_str().unwrap(), "upstreams", None).await;
    assert_eq!(json!([reply["upstreams"][1]["state"], reply["upstreams"][1]["last_error"]]), json!(["down", null]));
}

#[tokio::test]
async fn an_approved_call_that_failed_is_shown_as_failed() {
    let (upstream, gateway) = start("").await;
    upstream.on("delete_note", async |seen| seen.error(-32000, "no such note"));
    let ((held, id), browser) = (hold_any(&gateway).await, Browser::admin(&gateway).await);
    browser.approve(&id).await;
    held.finish().await;
    browser.wait_for(&format!("/approvals/{id}"), &["notice bad", "Its outcome: protocol_error"]).await;
}
