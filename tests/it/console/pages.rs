//! What each page shows and does, with no script.

use super::*;

const HOSTILE: &str = "</dd><img src=x onerror=alert(1)>\"'\u{202e}";

#[tokio::test]
async fn a_request_shows_what_a_decision_needs_and_one_click_releases_it() {
    let rules = "rules:\n  - { name: daily-deletes, tools: [delete_note], budget: { max: 5, window: 24h } }\n  \
                 - { name: daily-drafts, tools: [create_note], budget: { max: 9, window: 24h } }";
    let (upstream, gateway) = start(rules).await;
    let browser = Browser::admin(&gateway).await;
    let arguments = json!({ "path": "/srv/notes/a.md", "text": "long ".repeat(500), "password": "hunter2hunter2" });
    let (held, id) = hold(&gateway, arguments.clone()).await;
    assert!(!browser.get("/").await.text.contains("Identical calls"));
    assert_eq!(browser.approve(&id).await.status, 303);
    assert_eq!(held.finish().await.outcome(), "ok");
    let ended = browser.get(&format!("/approvals/{id}")).await;
    ended.shows(&["Approved by ada"]);
    assert!(!ended.text.contains("hunter2") && !ended.text.contains("Approve once"));
    assert_eq!(browser.approve(&id).await.status, 303);
    let late = browser.post(&format!("/approvals/{id}"), &[("answer", "deny")]).await;
    assert!(late.status == 409 && late.text.contains("The call was sent"), "{late:?}");

    gateway.client(Era::Modern).call("create_note", json!({})).await;
    gateway.logged("ok", 2).await;
    let _again = hold(&gateway, arguments).await;
    let inbox = browser.get("/").await;
    inbox.shows(&[
        ">agent</a></b>",
        "delete_note",
        "A fixture.",
        "the tool is irreversible",
        "/srv/notes/a.md",
        "hunter2",
    ]);
    inbox.shows(&["1 of 5 in 1d", "create_note", "Identical calls", "An identical call already ran.", "data-left"]);
    assert!(!inbox.text.contains("daily-drafts"));
    assert_eq!(upstream.seen("delete_note").len(), 1);
    browser.get("/calls?key=ada").await.shows(&["approval approved", "signed in"]);
    let call = format!(
        "/calls/{}",
        gateway.rows(&["log", "--tool", "delete_note", "--outcome", "ok"]).await[0]["id"].as_str().unwrap()
    );
    browser.wait_for(&call, &["<dt>Approved by</dt><dd>ada", "approval approved", "The tool is irreversible"]).await;
}

#[tokio::test]
async fn a_gauge_counts_the_default_that_the_call_would_be_charged() {
    let (upstream, gateway) = start("").await;
    let schema = json!({ "type": "object", "properties": { "count": { "type": "integer", "default": 3 } } });
    upstream.set_tools(json!([{ "name": "delete_note", "inputSchema": schema }]));
    let (_held, id) = hold_any(&gateway).await;
    let rules = "rules: [{ name: deletes, budget: { sum: args.count, max: 5, window: 24h } }]";
    gateway.reload(&Gateway::config_for(&upstream, rules)).await;
    Browser::admin(&gateway).await.get(&format!("/approvals/{id}")).await.shows(&["0 of 5 in 1d; this call adds 3"]);
}

#[tokio::test]
async fn arguments_too_long_for_the_inbox_are_approved_only_where_they_are_shown_whole() {
    let (_upstream, gateway) = start("").await;
    let (_held, id) = hold(&gateway, json!({ "text": format!("{}the end", "x".repeat(1 << 20)) })).await;
    let browser = Browser::admin(&gateway).await;
    let inbox = browser.get("/").await;
    assert!(inbox.text.contains("Read and decide") && !inbox.text.contains("Approve"));
    browser.get(&format!("/approvals/{id}")).await.shows(&["xthe end", "Approve once"]);
}

#[tokio::test]
async fn hostile_text_stays_text_on_every_page() {
    let (upstream, gateway) = start("").await;
    upstream.add_tool(json!({ "name": HOSTILE, "description": HOSTILE, "inputSchema": { "type": "object" } }));
    upstream.on("read_note", async |seen| seen.error(-32000, HOSTILE));
    let (browser, client) = (Browser::admin(&gateway).await, gateway.client(Era::Legacy).initialized().await);
    client.call("read_note", json!({ HOSTILE: HOSTILE })).await;
    let held = client.open_call(HOSTILE, json!({ HOSTILE: [HOSTILE, { HOSTILE: 1 }] })).await;
    let id = gateway.pending().await;
    let mut pages = vec![browser.get("/").await];
    browser.post(&format!("/approvals/{id}"), &[("answer", "deny"), ("reason", HOSTILE)]).await;
    assert_eq!(held.finish().await.outcome(), "declined");
    browser.post("/freeze", &[("key", HOSTILE), ("reason", HOSTILE), ("force", "true")]).await;
    gateway.logged("declined", 1).await;
    let call = format!("/calls/{}", gateway.logged("protocol_error", 1).await[0]["id"].as_str().unwrap());
    let encoded: String = url::form_urlencoded::byte_serialize(HOSTILE.as_bytes()).collect();
    let echoes = [
        "/calls?tool=",
        "/calls?owner=",
        "/calls?since=",
        "/tools?find=",
        "/keys?find=",
        "/explain?tool=",
        "/enter?link=",
    ]
    .map(|path| format!("{path}{encoded}"));
    let approval = format!("/approvals/{id}");
    for path in
        ["/calls", "/overview", "/tools", "/report", &call, &approval].into_iter().chain(echoes.iter().map(|it| &**it))
    {
        pages.push(browser.wait_for(path, &["onerror"]).await);
    }
    for page in pages {
        page.shows(&["onerror"]);
        assert!(!page.text.contains("<img src=x") && !page.text.contains('\u{202e}'), "{}", page.text);
    }
}

#[tokio::test]
async fn a_log_that_cannot_be_read_does_not_hide_the_inbox() {
    let (_upstream, gateway) = start("").await;
    let (_held, browser) = (hold_any(&gateway).await, Browser::admin(&gateway).await);
    std::fs::rename(gateway.path("state/audit"), gateway.path("moved")).unwrap();
    std::fs::write(gateway.path("state/audit"), "not a folder").unwrap();
    browser.get("/").await.shows(&["delete_note", "Deny", "earlier calls are not shown"]);
    assert_eq!(browser.get("/calls").await.status, 503);
}

#[tokio::test]
async fn a_denials_reason_reaches_the_model() {
    let (upstream, gateway) = start("").await;
    let (held, id) = hold_any(&gateway).await;
    let browser = Browser::admin(&gateway).await;
    let fields = [("answer", "deny"), ("reason", "Archive it instead"), ("back", "/")];
    let denied = browser.post(&format!("/approvals/{id}"), &fields).await;
    let next = denied.header("location").strip_prefix(&browser.base).unwrap();
    browser.get(next).await.shows(&["Denied by ada: Archive it instead", "Nothing is waiting"]);
    assert!(held.finish().await.text().contains("Archive it instead"));
    assert!(upstream.seen("delete_note").is_empty());
}

#[tokio::test]
async fn a_grant_is_listed_used_and_revoked() {
    let (_upstream, gateway) = start("approvals: { hold: 100ms }").await;
    let (client, browser) = (gateway.client(Era::Modern), Browser::admin(&gateway).await);
    assert_eq!(client.call("delete_note", json!({ "id": 1 })).await.outcome(), "pending");
    let path = format!("/approvals/{}", gateway.pending().await);
    assert_eq!(browser.post(&path, &[("answer", "grant"), ("minutes", "0"), ("calls", "5")]).await.status, 400);
    assert_eq!(browser.post(&path, &[("answer", "grant"), ("minutes", "5"), ("calls", "5")]).await.status, 303);
    assert_eq!(client.call("delete_note", json!({ "id": 2 })).await.outcome(), "ok");
    let revoke = browser.get("/").await.find(r#"(/grants/\w+/revoke)"#);
    for _ in 0..2 {
        let revoked = browser.post(&revoke, &[]).await;
        browser
            .get(revoked.header("location").strip_prefix(&browser.base).unwrap())
            .await
            .shows(&["no longer in force"]);
    }
    assert_eq!(client.call("delete_note", json!({ "id": 3 })).await.outcome(), "pending");
}

#[tokio::test]
async fn a_quorum_needs_different_people_and_never_the_callers_owner() {
    let rule = "rules: [{ name: two, tools: [delete_note], action: approve, approvers: { group: editors, count: 2 } }]";
    let (upstream, mut gateway) = start(rule).await;
    gateway.key = gateway.create_key(&["bot", "--owner", "cy"]).await;
    let (held, id) = hold_any(&gateway).await;
    let editor = async |name| Browser::of(&gateway, &[name, "--role", "approver", "--group", "editors"]).await;
    let (ann, bo, cy) = (editor("ann").await, editor("bo").await, editor("cy").await);
    cy.get("/").await.shows(&["someone else must approve it"]);
    assert_eq!(cy.approve(&id).await.status, 403);
    assert_eq!(Browser::admin(&gateway).await.approve(&id).await.status, 403);
    ann.approve(&id).await;
    ann.approve(&id).await;
    bo.get("/").await.shows(&["rule two", "Approved by ann. Needs 1 more from group editors."]);
    assert!(upstream.seen("delete_note").is_empty());
    bo.approve(&id).await;
    assert_eq!(held.finish().await.outcome(), "ok");
}

#[tokio::test]
async fn the_inbox_is_sent_again_only_when_it_has_changed() {
    let (_upstream, gateway) = start("").await;
    let browser = Browser::admin(&gateway).await;
    let version = format!("\"{}\"", browser.get("/").await.find(r#"data-live="([^"]+)""#));
    let poll = || send(browser.request(Method::GET, "/").header("if-none-match", &version));
    assert_eq!(poll().await.status, 304);
    let _held = hold_any(&gateway).await;
    poll().await.shows(&["(1) Inbox", "delete_note"]);
}

#[tokio::test]
async fn only_an_admin_freezes_and_manages_keys() {
    let (_upstream, mut gateway) = start("").await;
    let (admin, approver) =
        (Browser::admin(&gateway).await, Browser::of(&gateway, &["bo", "--role", "approver"]).await);
    assert_eq!(approver.get("/keys").await.status, 403);
    let accept = "/tools/accept?upstream=app&tool=read_note&digest=0";
    for path in ["/freeze", "/unfreeze", "/keys", "/keys/agent/rotate", "/keys/agent/revoke", accept] {
        assert_eq!(approver.post(path, &[("name", "mine")]).await.status, 403, "{path}");
    }

    gateway.key = admin.post("/keys", &[("name", "bot"), ("groups", "a, b")]).await.find("(tg_[0-9a-f]{48})");
    assert!(!admin.get("/keys").await.text.contains(&gateway.key));
    let misspelt = admin.post("/freeze", &[("key", "bott"), ("reason", "drill")]).await;
    misspelt.shows(&["nearest is <code>bot</code>", r#"value="drill""#, "Nothing is frozen"]);
    let write = async || gateway.client(Era::Modern).call("create_note", json!({})).await;
    assert_eq!(write().await.outcome(), "ok");
    admin.post("/freeze", &[("key", "bot"), ("upstream", ""), ("reason", "drill")]).await;
    assert_eq!(write().await.outcome(), "denied");
    let overview =
        admin.wait_for("/overview", &["Frozen for key bot", "1 call ok", "The audit log has room for"]).await;
    assert_eq!(admin.post(&overview.find(r#"(/unfreeze[^"]*)"#), &[]).await.status, 303);
    assert_eq!(write().await.outcome(), "ok");
    admin.post("/keys/bot/revoke", &[]).await;
    eventually("the key stops working", async || (write().await.status == 401).then_some(())).await;
}

#[tokio::test]
async fn a_changed_tool_shows_its_difference_and_only_what_was_seen_is_accepted() {
    let (upstream, gateway) = start("").await;
    let browser = Browser::admin(&gateway).await;
    let describe = async |words: &str| {
        upstream.set_tools(json!([{ "name": "get_note", "description": words, "inputSchema": { "type": "object" } }]));
        gateway.client(Era::Modern).request("tools/list", json!({})).await;
        eventually("the tool is listed", async || {
            Some(browser.get("/tools").await).filter(|page| page.text.contains(words))
        })
        .await
    };
    let action = |page: &Page| page.find(r#"(/tools/accept[^"]*)"#);
    assert!(!describe("Gets a note.").await.text.contains("Accept"));
    let seen = describe("Gets a note, twice.").await;
    seen.shows(&["changed", "~ description"]);
    let latest = describe("Gets a note, and mails it.").await;
    assert_eq!(browser.post(&action(&seen), &[]).await.status, 409);
    let accepted = browser.post(&action(&latest), &[("back", "/tools")]).await;
    browser.get(accepted.header("location").strip_prefix(&browser.base).unwrap()).await.shows(&["is now accepted"]);
    assert!(!browser.get("/tools").await.text.contains("Accept"));
}

#[tokio::test]
async fn a_form_that_issues_a_key_can_be_sent_twice_also_for_ones_own_key() {
    let (_upstream, gateway) = start("").await;
    let browser = Browser::admin(&gateway).await;
    let (secret, page) = ("(tg_[0-9a-f]{48})", browser.get("/keys").await);
    let prefix = page.find(r#"value="ada"><input type="hidden" name="prefix" value="(\w+)""#);
    for (path, fields) in [
        ("/keys", &[("name", "bot"), ("role", "approver"), ("once", "1")]),
        ("/keys/-/rotate", &[("name", "ada"), ("prefix", &prefix), ("once", "2")]),
    ] {
        let first = browser.post(path, fields).await.find(secret);
        assert_eq!(browser.post(path, fields).await.find(secret), first);
        assert_eq!(api(&gateway, &first, "grants", None).await.0, 200);
    }
    let ended = browser.post("/keys", &[("name", "other"), ("once", "3")]).await;
    assert!(ended.status == 401 && ended.text.contains("nothing was done"), "{ended:?}");
}

#[tokio::test]
async fn a_backlog_is_filtered_decided_at_once_and_taken_back() {
    let (upstream, gateway) = start("approvals: { hold: 0s }").await;
    let (client, browser) = (gateway.client(Era::Modern), Browser::admin(&gateway).await);
    for id in 1..=3 {
        client.call("delete_note", json!({ "id": id })).await;
    }
    browser.get("/?tool=other").await.shows(&["0 of 3 waiting", "No waiting call matches"]);
    browser.get("/?after=999").await.shows(&["The 3 waiting are on earlier pages"]);
    let inbox = browser.get("/?person=agent&tool=delete_note&upstream=app").await;
    let boxes = Regex::new(r#"name="selected" value="([^"]+)""#).unwrap();
    let boxes: Vec<_> = boxes.captures_iter(&inbox.text).map(|found| found[1].to_owned()).collect();
    let fields =
        [("answer", "approve"), ("selected", &boxes[0]), ("selected", &boxes[1]), ("back", "/?tool=delete_note")];
    assert!(browser.post("/approvals", &fields).await.header("location").contains("/?tool=delete_note&done="));
    gateway.ok(&["freeze"]).await;
    browser.get("/").await.shows(&["1 waiting", "Approved, not yet run", "Take back", "A freeze is in force"]);
    gateway.ok(&["unfreeze"]).await;

    let approved = gateway.rows(&["approvals", "list", "--approved"]).await;
    browser.post(&format!("/approvals/{}", approved[0]["id"].as_str().unwrap()), &[("answer", "deny")]).await;
    for (id, outcome) in [(1, "declined"), (2, "ok"), (3, "pending")] {
        assert_eq!(client.call("delete_note", json!({ "id": id })).await.outcome(), outcome);
    }
    assert_eq!(upstream.seen("delete_note").len(), 1);
}

#[tokio::test]
async fn arguments_too_large_for_a_page_are_each_begun_there_and_can_be_read_whole() {
    let (_upstream, gateway) = start("").await;
    let (_held, id) = hold(&gateway, json!({ "a": format!("{}the end", "<".repeat(3 << 20)), "b": "second" })).await;
    let browser = Browser::admin(&gateway).await;
    let page = browser.get(&format!("/approvals/{id}")).await;
    assert!(page.text.len() < 100_000 && page.text.contains("second") && page.text.contains("Read them whole"));
    let whole = browser.get(&format!("/approvals/{id}/arguments")).await;
    assert!(whole.header("content-type").starts_with("text/plain") && whole.text.contains("<the end"));
}

#[tokio::test]
async fn a_change_that_would_lower_a_class_says_so_and_that_the_tool_is_withheld() {
    let (upstream, gateway) = start("pin: true").await;
    let browser = Browser::admin(&gateway).await;
    for is_destructive in [true, false] {
        let hints = json!({ "destructiveHint": is_destructive, "readOnlyHint": !is_destructive });
        upstream.set_tools(json!([{ "name": "get_note", "annotations": hints, "inputSchema": { "type": "object" } }]));
        gateway.client(Era::Modern).request("tools/list", json!({})).await;
        let words = if is_destructive { "get_note" } else { "Accepting lowers its class" };
        eventually(words, async || browser.get("/tools").await.text.contains(words).then_some(())).await;
    }
    browser.get("/tools").await.shows(&["withheld from clients"]);
}

#[tokio::test]
async fn signing_out_ends_all_of_a_browsers_sessions_and_no_others() {
    let (_upstream, gateway) = start("").await;
    let key = gateway.create_key(&["bo", "--role", "approver"]).await;
    let first = send(sign_in(&gateway, &key, "/")).await;
    let name = first.headers.get_all("set-cookie").iter().nth(1).unwrap().to_str().unwrap().split(';').next().unwrap();
    let again =
        async || Browser::after(&gateway, &send(sign_in(&gateway, &key, "/").header("cookie", name)).await).await;
    let (second, elsewhere) = (again().await, Browser::admin(&gateway).await);
    Browser::after(&gateway, &first).await.post("/sign-out", &[]).await;
    for (browser, status) in [(second, 401), (elsewhere, 200), (again().await, 200)] {
        assert_eq!(browser.get("/").await.status, status);
    }
}
