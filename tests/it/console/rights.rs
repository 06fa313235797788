//! What an auditor and a limited approver get from every route. The routes are read from the source, so that a new
//! one is tested as soon as it exists.

use std::collections::BTreeSet;

use super::*;
use crate::harness::{Client, files};

const PAGES: &str = include_str!("../../../src/admin/console/pages/mod.rs");
const API: &str = include_str!("../../../src/admin/console/api.rs");

/// Two teams on two upstreams. Everything about a call that the approvers may not see has `hidden` in it.
struct Company {
    gateway: Gateway,
    admin: String,
    /// The ids of calls, approvals and grants: all of them, and those of the hidden calls.
    ids: Vec<String>,
    hidden_ids: Vec<String>,
    _upstream: Upstream,
}

impl Company {
    /// `hidden_at` is the upstream of the hidden calls, and `hidden_group` their caller's group.
    async fn start(hidden_at: &str, hidden_group: &str) -> Self {
        let upstream = Upstream::start().await;
        let gateway = Gateway::with_config(&format!(
            "upstreams: {{ app: {{ url: '{0}' }}, hidden-app: {{ url: '{0}' }} }}\napprovals: {{ hold: 0s }}\n\
             rules: [{{ name: notes, tools: [create_note], budget: {{ max: 9, window: 1h, per: [key, args.title] }} }}]",
            upstream.url
        ))
        .await;
        let admin = gateway.create_key(&["ada", "--role", "admin"]).await;
        for (name, at, group) in [("plain", "app", "support"), ("hidden", hidden_at, hidden_group)] {
            let key = gateway.create_key(&[name, "--owner", &format!("{name}@example.com"), "--group", group]).await;
            let client = Client::new(&format!("{}/{at}", gateway.url), &key, Era::Modern);
            assert_eq!(client.call("create_note", json!({ "title": format!("{name}-text") })).await.outcome(), "ok");
            for id in 1..=3 {
                client.call("delete_note", json!({ "id": id, "why": format!("{name}-text") })).await;
            }
            let (_, waiting) = api(&gateway, &admin, &format!("approvals?person={name}"), None).await;
            let grant = format!("approvals/{}/grant", waiting["approvals"][0]["id"].as_str().unwrap());
            assert_eq!(api(&gateway, &admin, &grant, Some(json!({ "minutes": 9, "calls": 9 }))).await.0, 200);
        }
        gateway.ok(&["freeze", "--key", "hidden", "--reason", "hidden-reason"]).await;
        gateway.logged("pending", 6).await;
        let mut rows = gateway.rows(&["log", "--method", "tools/call"]).await;
        rows.extend(gateway.rows(&["approvals", "list", "--all"]).await);
        rows.extend(gateway.rows(&["grants", "list"]).await);
        let id = |row: &Value| row["id"].as_str().unwrap().to_owned();
        let hidden_ids = rows.iter().filter(|row| row["key"] == "hidden").map(id).collect();
        Self { ids: rows.iter().map(id).collect(), hidden_ids, gateway, admin, _upstream: upstream }
    }

    /// Each route of a router's source, with every id and key's name in place of its parameter.
    fn paths(&self, source: &str) -> BTreeSet<String> {
        let routes = Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
        let routes = routes.captures_iter(source).map(|found| found[1].to_owned());
        let is_for_signing_in = |route: &String| ["/sign-", "/enter", "/assets"].iter().any(|it| route.starts_with(it));
        let filled =
            |route: String| self.ids.iter().map(move |id| route.replace("{id}", id).replace("{name}", "hidden"));
        routes.filter(|route| !is_for_signing_in(route)).flat_map(filled).collect()
    }

    /// All that an admin can list and that an action could change.
    async fn state(&self) -> Vec<Value> {
        let mut lists = Vec::new();
        for path in ["approvals?all=true", "grants", "freezes", "tools"] {
            lists.push(api(&self.gateway, &self.admin, path, None).await.1);
        }
        let keys = self.gateway.rows(&["keys", "list"]).await;
        lists.extend(keys.iter().map(|key| json!([key["name"], key["prefix"], key["owner"], key["revoked"]])));
        lists
    }

    /// Tries each of the paths that `wanted` picks as a form and through the API, and checks that nothing changed.
    async fn assert_changes_nothing(&self, browser: &Browser, key: &str, wanted: impl Fn(&str) -> bool) {
        let before = self.state().await;
        let hidden: Vec<_> = self.hidden_ids.iter().map(|id| format!("{id}.0")).collect();
        let mut fields = vec![("answer", "deny"), ("name", "hidden"), ("owner", "mallory"), ("force", "true")];
        fields.extend(hidden.iter().map(|id| ("selected", id.as_str())));
        for path in self.paths(PAGES).into_iter().filter(|path| wanted(path)) {
            let page = browser.post(&path, &fields).await;
            assert!(page.status.is_client_error() && !page.text.contains("hidden-text"), "{path}: {page:?}");
        }
        for path in self.paths(API).into_iter().filter(|path| wanted(path)) {
            let (status, reply) = api(&self.gateway, key, &path[1..], Some(json!({}))).await;
            assert!((400..500).contains(&status) && !reply.to_string().contains("hidden-text"), "{path}: {reply}");
        }
        assert_eq!(self.state().await, before);
    }
}

async fn enter(gateway: &Gateway, admin: &str, new: Value) -> (Browser, String) {
    let key = api(gateway, admin, "keys", Some(new)).await.1["issued"]["secret"].as_str().unwrap().to_owned();
    (Browser::after(gateway, &send(sign_in(gateway, &key, "/")).await).await, key)
}

#[tokio::test]
async fn an_auditor_reads_every_page_sees_no_control_and_changes_nothing() {
    let company = Company::start("hidden-app", "finance").await;
    let (browser, key) = enter(&company.gateway, &company.admin, json!({ "name": "aud", "role": "auditor" })).await;
    browser.wait_for("/calls?owner=hidden@example.com", &["hidden-text", "Given by ada"]).await;
    browser.get("/").await.shows(&["4 waiting", "Approved, not yet run", "Grants"]);
    browser.get("/keys").await.shows(&["plain@example.com"]);
    for path in company.paths(PAGES).into_iter().chain(["/keys/edit?name=plain".into()]) {
        let page = browser.get(&path).await.text;
        let main = page.split_once("<main").map_or("", |(_, main)| main);
        assert!(!main.contains(r#"method="post""#) && !main.contains(r#"name="selected""#), "{path}: {main}");
    }
    company.assert_changes_nothing(&browser, &key, |_| true).await;
}

async fn a_limited_approver_sees_nothing_hidden(company: Company, only: Value) {
    let new = json!({ "name": "lee", "role": "approver", "only": only });
    let (browser, key) = enter(&company.gateway, &company.admin, new).await;
    browser.get("/").await.shows(&["(2) Inbox", "2 waiting for a person", "plain-text", "Approve once"]);
    browser.wait_for("/calls", &["plain-text", "plain@example.com"]).await;
    // The figures that an admin has caused to be built are not shown to others.
    let admin = Browser::after(&company.gateway, &send(sign_in(&company.gateway, &company.admin, "/")).await).await;
    admin.wait_for("/overview", &["<dt>Tool calls</dt><dd>8<"]).await;
    browser.wait_for("/overview", &["<dt>Tool calls</dt><dd>4<"]).await;
    browser.wait_for("/report", &["create_note"]).await;

    let mut pages = company.paths(PAGES);
    for id in &company.hidden_ids {
        pages.extend(["/?done=", "/explain?call=", "/calls?approval_id="].map(|path| format!("{path}{id}")));
    }
    let searches =
        ["/?person=hidden", "/calls?key=hidden", "/calls?key=ada", "/explain?tool=app/read_note&caller=hidden"];
    pages.extend(searches.map(String::from));
    let mut answers = Vec::new();
    for path in pages {
        answers.push((browser.get(&path).await.text, path));
    }
    let lists = ["/approvals?all=true", "/approvals?approved=true", "/log?events=true", "/log?key=hidden"];
    for path in company.paths(API).into_iter().chain(lists.map(String::from)) {
        answers.push((api(&company.gateway, &key, &path[1..], None).await.1.to_string(), path));
    }
    let is_by_upstream = only["upstreams"].is_array();
    let words = ["hidden-text", "hidden@", "hidden-reason"].into_iter().chain(is_by_upstream.then_some("hidden-app"));
    let secrets: Vec<_> = words.chain(company.hidden_ids.iter().map(String::as_str)).collect();
    for (text, path) in answers {
        // A page may repeat what it was asked for.
        let leaked: Vec<_> = secrets.iter().filter(|it| text.contains(**it) && !path.contains(**it)).collect();
        assert!(leaked.is_empty(), "{path} shows {leaked:?}: {text}");
    }
    let names_own = |path: &str| company.ids.iter().any(|id| path.contains(id) && !company.hidden_ids.contains(id));
    company.assert_changes_nothing(&browser, &key, |path| !names_own(path) && !path.starts_with("/slack")).await;
}

#[tokio::test]
async fn an_approver_limited_to_an_upstream_sees_no_other_call_by_any_route() {
    a_limited_approver_sees_nothing_hidden(
        Company::start("hidden-app", "support").await,
        json!({ "upstreams": ["app"] }),
    )
    .await;
}

#[tokio::test]
async fn an_approver_limited_to_a_group_sees_no_other_call_by_any_route() {
    a_limited_approver_sees_nothing_hidden(Company::start("app", "finance").await, json!({ "groups": ["support"] }))
        .await;
}

#[test]
fn only_one_file_of_the_console_opens_the_log_or_the_approvals() {
    let opens = Regex::new(r"\bLog::|\.log\b[^_(]|\.approvals\b").unwrap();
    let files = files(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/admin/console"));
    let sources = files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs"));
    let opening = sources.filter(|file| opens.is_match(&std::fs::read_to_string(file).unwrap()));
    assert_eq!(opening.map(|file| file.file_name().unwrap()).collect::<Vec<_>>(), ["reads.rs"]);
}
