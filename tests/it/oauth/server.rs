//! The gateway as its clients' authorization server.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use url::Url;

use super::company::{Browser, Company, PUBLIC, Page, challenge_of, parameter};
use crate::harness::{Client, Era, Gateway, Reply, eventually};

pub const ON: &str = "  authorization_server: true\n";
/// Nothing is sent there: the code is read off the redirect.
pub const REDIRECT: &str = "https://client.example/back";
const VERIFIER: &str = "a-verifier-of-at-least-forty-three-characters";

/// An MCP client with this id, and its user's browser.
#[derive(Clone)]
pub struct App {
    pub id: String,
    pub browser: Browser,
}

async fn register(browser: &Browser, metadata: Value) -> Page {
    browser.send(browser.request(Method::POST, &format!("{PUBLIC}/oauth/register")).json(&metadata)).await
}

fn text<'a>(answer: &'a Value, name: &str) -> &'a str {
    answer[name].as_str().unwrap_or_else(|| panic!("no {name} in {answer}"))
}

async fn read(url: &str, tokens: &Value) -> Reply {
    Client::new(url, text(tokens, "access_token"), Era::Modern).call("read_note", json!({})).await
}

async fn until_cut_off(gateway: &Gateway, tokens: &Value) {
    eventually("the token stops", async || (read(&gateway.url, tokens).await.status == 401).then_some(())).await;
}

impl App {
    async fn new(company: &Company, redirects: &[&str]) -> Self {
        let browser = company.browser("ann");
        let answer =
            register(&browser, json!({ "client_name": "<b>Editor\u{202e}", "redirect_uris": redirects })).await;
        assert_eq!(answer.status, 201, "{answer:?}");
        Self { id: text(&answer.json(), "client_id").into(), browser }
    }

    /// The answer to a good request with these changes.
    pub async fn authorize(&self, changes: &[(&str, &str)]) -> Page {
        let challenge = challenge_of(VERIFIER);
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT),
            ("state", "a b&c"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let url = Url::parse_with_params(&format!("{PUBLIC}/oauth/authorize"), changed(&usual, changes)).unwrap();
        self.browser.get(url.as_str()).await
    }

    async fn answer(&self, consent: &Page, answer: &str) -> Page {
        self.browser
            .post(&format!("{PUBLIC}/oauth/consent"), &[("token", &consent.form_token()), ("answer", answer)])
            .await
    }

    /// The gateway's last answer to the browser.
    async fn allow(&self, changes: &[(&str, &str)]) -> Page {
        let allowed = self.answer(&self.authorize(changes).await, "allow").await;
        self.browser.get(&self.browser.through_issuer(&allowed).await).await
    }

    async fn code(&self, changes: &[(&str, &str)]) -> String {
        parameter(self.allow(changes).await.location(), "code").unwrap()
    }

    async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Page {
        let usual = [
            ("grant_type", "authorization_code"),
            ("client_id", &self.id),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        self.browser.post(&format!("{PUBLIC}/oauth/token"), &changed(&usual, changes)).await
    }

    pub async fn tokens(&self, changes: &[(&str, &str)]) -> Value {
        let answer = self.redeem(&self.code(changes).await, &[]).await;
        assert!(answer.status == 200 && answer.headers["cache-control"] == "no-store", "{answer:?}");
        answer.json()
    }

    async fn refresh(&self, tokens: &Value) -> Page {
        self.redeem("", &[("grant_type", "refresh_token"), ("refresh_token", text(tokens, "refresh_token"))]).await
    }

    async fn revoke(&self, token: &str) -> Page {
        self.browser.post(&format!("{PUBLIC}/oauth/revoke"), &[("client_id", &self.id), ("token", token)]).await
    }
}

fn changed<'a>(usual: &[(&'a str, &'a str)], changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    kept.chain(changes).copied().collect()
}

async fn start(yaml: &str) -> (Company, App) {
    let company = Company::start(yaml).await;
    let app = App::new(&company, &[REDIRECT]).await;
    (company, app)
}

#[tokio::test]
async fn a_client_that_knows_only_the_url_gets_a_token_that_names_the_person() {
    let rule =
        "rules:\n  - { name: billing, tools: [read_note], when: \"!('billing' in caller.groups)\", action: deny }";
    let (company, app) = start(&format!("{ON}{rule}")).await;
    let resource = app.browser.get(&format!("{PUBLIC}/.well-known/oauth-protected-resource/mcp")).await.json();
    assert_eq!(resource["authorization_servers"], json!([PUBLIC]));
    let metadata = app.browser.get(&format!("{PUBLIC}/.well-known/oauth-authorization-server")).await.json();
    assert_eq!((text(&metadata, "issuer"), &metadata["code_challenge_methods_supported"]), (PUBLIC, &json!(["S256"])));

    let back = app.allow(&[("resource", text(&resource, "resource"))]).await;
    let [state, issuer, code] = ["state", "iss", "code"].map(|name| parameter(back.location(), name).unwrap());
    assert!(back.location().starts_with(REDIRECT) && state == "a b&c" && issuer == PUBLIC, "{back:?}");
    let tokens = app.redeem(&code, &[]).await.json();
    assert!(tokens["expires_in"].as_u64().unwrap() <= 600);
    assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");
    company.recorded(&["read_note", "jwt:ann"]).await;
    company.recorded(&["client_authorized", "ann@example.com", REDIRECT]).await;

    let bob = App { browser: company.browser("bob"), ..app };
    assert_eq!(read(&company.gateway.url, &bob.tokens(&[]).await).await.outcome(), "denied");
    let seen = format!("{:?}{}", company.upstream.seen("POST"), company.gateway.stderr());
    assert!(!seen.contains(text(&tokens, "access_token")));
}

#[tokio::test]
async fn unless_it_is_turned_on_the_gateway_issues_nothing() {
    let company = Company::start("").await;
    let browser = company.browser("ann");
    assert_eq!(browser.get(&format!("{PUBLIC}/.well-known/oauth-authorization-server")).await.status, 404);
    assert_eq!(register(&browser, json!({ "redirect_uris": [REDIRECT] })).await.status, 404);
}

#[tokio::test]
async fn consent_is_asked_each_time_and_only_the_browser_that_saw_it_gives_it() {
    let (company, app) = start(ON).await;
    app.tokens(&[]).await;
    let consent = app.authorize(&[]).await;
    consent.is(200, "<b>client.example</b>");
    assert!(!consent.text.contains("<b>Editor") && consent.text.contains(r"Editor\u{202e}"), "{}", consent.text);
    assert!(consent.headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    let cookie = consent.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("HttpOnly; SameSite=Lax; Secure"), "{cookie}");

    let (victim, url) = (App { browser: company.browser("bob"), ..app.clone() }, format!("{PUBLIC}/oauth/consent"));
    victim.authorize(&[]).await;
    victim.answer(&consent, "allow").await.is(403, "not shown in this browser");
    app.browser.post(&url, &[("answer", "allow")]).await.is(403, "not shown in this browser");
    let form = app.browser.request(Method::POST, &url).form(&[("token", &*consent.form_token()), ("answer", "allow")]);
    app.browser.send(form.header("sec-fetch-site", "same-site")).await.is(403, "own pages");

    // Whoever consents can't hand the rest of the way to someone else, nor skip the consent.
    let back = victim.browser.through_issuer(&app.answer(&consent, "allow").await).await;
    victim.browser.get(&back).await.is(403, "did not begin in this browser");
    let skipped = back.replace(&parameter(&back, "state").unwrap(), &consent.form_token());
    app.browser.get(&skipped).await.is(403, "did not begin in this browser");
    company.recorded(&["oauth/callback", "did not begin in this browser"]).await;

    app.answer(&consent, "deny").await.is(403, "Tell the client");
    let local = App::new(&company, &["http://127.0.0.1/back"]).await;
    let denied = local.answer(&local.authorize(&[("redirect_uri", "")]).await, "deny").await;
    let answer = ["error", "iss", "code"].map(|name| parameter(denied.location(), name).unwrap_or_default());
    assert_eq!(answer, ["access_denied", PUBLIC, ""]);
}

#[tokio::test]
async fn only_registered_redirects_count_after_normalising_and_a_loopback_port_may_vary() {
    let company = Company::start(ON).await;
    let registered = [REDIRECT, "http://127.0.0.1:1000/cb", "http://localhost/cb", "cursor://anysphere.mcp/oauth"];
    let app = App::new(&company, &registered).await;
    for (asked, used) in [
        ("HTTPS://Client.Example:443/x/../back", REDIRECT),
        ("http://127.0.0.1:2000/cb", "http://127.0.0.1:2000/cb"),
        ("http://localhost:2000/cb", "http://localhost:2000/cb"),
        (registered[3], registered[3]),
    ] {
        let back = app.allow(&[("redirect_uri", asked)]).await;
        assert!(back.location().starts_with(&format!("{used}?code=")), "{back:?}");
        let code = parameter(back.location(), "code").unwrap();
        assert_eq!(app.redeem(&code, &[("redirect_uri", asked)]).await.status, 200);
    }
    let others = "https://client.example/back/ https://client.example/back/../x https://client.example:8/back \
                  https://client.example/back?x https://client.example/back#x https://client.example.net/back \
                  https://client.example@x.example/back http://client.example/back http://127.0.0.1:1000/other \
                  http://127.0.0.2:1000/cb cursor://anysphere.mcp/other ";
    for asked in others.split(' ') {
        let page = app.authorize(&[("redirect_uri", asked)]).await;
        page.is(400, "redirect_uri");
        assert!(!page.text.contains("<a "), "{asked}");
    }
    company.recorded(&["oauth/authorize", "has not registered"]).await;
}

#[tokio::test]
async fn a_registration_is_bounded_and_has_only_safe_redirects() {
    let company = Company::start(ON).await;
    let (browser, long) = (company.browser("ann"), format!("{REDIRECT}/{}", "x".repeat(400)));
    let unsafe_ones = "javascript:alert(1) JavaScript://x/%0aalert(1) data:text/html,x file:///x http://client.example/ \
                       https://client.example/#x https://ann@client.example/ /back \
                       x-safari-https://client.example/ googlechromes://client.example/ web+x://client.example/";
    let lists = unsafe_ones.split(' ').map(|it| json!([REDIRECT, it]));
    for redirects in lists.chain([json!([]), json!(null), json!(vec![REDIRECT; 17]), json!([long.repeat(2)])]) {
        register(&browser, json!({ "redirect_uris": redirects })).await.is(400, "invalid_redirect_uri");
    }
    let no_codes = json!({ "redirect_uris": [REDIRECT], "grant_types": ["client_credentials"] });
    for metadata in [json!("x"), json!({ "redirect_uris": vec![&long; 8] }), no_codes] {
        register(&browser, metadata).await.is(400, "invalid_client_metadata");
    }
    let asks_for_a_secret = json!({ "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "client_secret_post" });
    assert_eq!(register(&browser, asks_for_a_secret).await.json()["token_endpoint_auth_method"], "none");
}

#[tokio::test]
async fn pkce_is_required_and_no_error_is_redirected() {
    let (company, app) = start(ON).await;
    app.authorize(&[("client_id", &format!("x{}", app.id))]).await.is(400, "not registered here");
    app.authorize(&[("state", "a"), ("state", "b")]).await.is(400, "duplicate field");
    for (name, value, error) in [
        ("code_challenge", "", "invalid_request"),
        ("code_challenge_method", "plain", "invalid_request"),
        ("code_challenge_method", "", "invalid_request"),
        ("response_type", "token", "unsupported_response_type"),
        ("resource", "https://gate.example.net/mcp", "invalid_target"),
        ("resource", "https://gate.example/mcp#x", "invalid_target"),
        ("resource", "https://gate.example/mcp/a/b", "invalid_target"),
    ] {
        let page = app.authorize(&[(name, value)]).await;
        page.is(400, "Tell the client");
        let link = page.find(r#"<a href="([^"]+)""#);
        assert_eq!(["error", "state", "iss"].map(|name| parameter(&link, name).unwrap()), [error, "a b&c", PUBLIC]);
    }
    App { browser: company.browser("stranger"), ..app }.allow(&[]).await.is(403, "did not sign you in");
}

#[tokio::test]
async fn a_code_works_once_for_its_client_verifier_and_redirect_and_a_replay_ends_its_tokens() {
    let (company, app) = start(ON).await;
    let (code, other) = (app.code(&[]).await, App::new(&company, &[REDIRECT]).await);
    for change in [
        ("code_verifier", ""),
        ("code_verifier", &*VERIFIER.to_uppercase()),
        ("code_verifier", &*challenge_of(VERIFIER)),
        ("redirect_uri", "https://client.example/other"),
        ("client_id", &*other.id),
        ("code", &*code.replace("tgc_e", "tgc_f")),
    ] {
        app.redeem(&code, &[change]).await.is(400, "invalid_grant");
    }
    app.redeem(&code, &[("client_id", "")]).await.is(400, "invalid_client");
    app.redeem(&code, &[("grant_type", "password")]).await.is(400, "unsupported_grant_type");
    company.recorded(&["oauth/token", "unauthenticated", "code_verifier"]).await;

    let tokens = app.redeem(&code, &[]).await.json();
    assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");
    for other_kind in [&*code, text(&tokens, "refresh_token")] {
        let disguised = json!({ "access_token": format!("tga_{}", other_kind.split_once('_').unwrap().1) });
        assert_eq!(read(&company.gateway.url, &disguised).await.status, 401);
    }
    app.redeem(&code, &[]).await.is(400, "used twice");
    until_cut_off(&company.gateway, &tokens).await;
    assert!(!company.gateway.ok(&["log", "--events", "--json"]).await.contains(&code));
}

#[tokio::test]
async fn a_token_opens_only_the_resource_that_the_person_allowed() {
    let (company, app) = start(ON).await;
    let (one, other, url) = (format!("{PUBLIC}/mcp/app"), format!("{PUBLIC}/mcp/crm"), &company.gateway.url);
    for spelling in ["", "/", "/sse", "?team=1"] {
        app.authorize(&[("resource", &format!("{one}{spelling}"))]).await.is(200, &format!("<code>{one}</code>"));
    }
    assert_eq!(read(&format!("{url}/app"), &app.tokens(&[("resource", &one)]).await).await.outcome(), "ok");

    let code = app.code(&[("resource", &other)]).await;
    for wider in [&*one, PUBLIC] {
        app.redeem(&code, &[("resource", wider)]).await.is(400, "invalid_target");
    }
    let renewed = app.refresh(&app.redeem(&code, &[]).await.json()).await.json();
    let narrowed = app.redeem(&app.code(&[]).await, &[("resource", &other)]).await.json();
    for tokens in [&renewed, &narrowed] {
        for path in ["", "/app"] {
            assert_eq!(read(&format!("{url}{path}"), tokens).await.status, 401);
        }
    }
}

#[tokio::test]
async fn a_token_for_an_endpoint_opens_that_endpoint_and_not_its_upstreams() {
    let (company, app) = start(&format!("{ON}endpoints:\n  support: {{ upstreams: [app] }}")).await;
    let metadata = app.browser.get(&format!("{PUBLIC}/.well-known/oauth-protected-resource/mcp/support")).await.json();
    let (tokens, url) = (app.tokens(&[("resource", text(&metadata, "resource"))]).await, &company.gateway.url);
    for (path, status) in [("/support", 200), ("/app", 401), ("", 401)] {
        let client = Client::new(&format!("{url}{path}"), text(&tokens, "access_token"), Era::Modern);
        assert_eq!(client.request("tools/list", json!({})).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn refresh_tokens_rotate_and_reuse_ends_the_sign_in_on_every_replica() {
    let (company, app) = start(ON).await;
    let replica = company.replica().await;
    let there = App { browser: app.browser.at(&replica), ..app.clone() };
    let first = there.redeem(&app.code(&[]).await, &[]).await.json();
    App::new(&company, &[REDIRECT]).await.refresh(&first).await.is(400, "another client");

    let (second, repeated) = tokio::join!(app.refresh(&first), there.refresh(&first));
    let second = second.json();
    assert_ne!(text(&second, "refresh_token"), first["refresh_token"]);
    assert_eq!(repeated.json()["refresh_token"], second["refresh_token"]);
    let third = app.refresh(&second).await.json();
    assert_eq!(read(&replica.url, &third).await.outcome(), "ok");

    app.refresh(&first).await.is(400, "used twice");
    there.refresh(&third).await.is(400, "invalid_grant");
    until_cut_off(&replica, &third).await;
    company.recorded(&["sign_in_ended", "ann@example.com", "used twice"]).await;
}

#[tokio::test]
async fn revoking_either_token_ends_both_and_no_other_sign_in() {
    let (company, app) = start(ON).await;
    let (kept, other) = (app.tokens(&[]).await, App::new(&company, &[REDIRECT]).await);
    for kind in ["access_token", "refresh_token"] {
        let tokens = app.tokens(&[]).await;
        other.revoke(text(&tokens, kind)).await.is(400, "another client");
        assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");
        assert_eq!(app.revoke(text(&tokens, kind)).await.status, 200);
        app.refresh(&tokens).await.is(400, "invalid_grant");
        until_cut_off(&company.gateway, &tokens).await;
    }
    assert_eq!(app.revoke("unknown").await.status, 200);
    assert_eq!(read(&company.gateway.url, &kept).await.outcome(), "ok");
}

#[tokio::test]
async fn a_person_lists_and_revokes_their_own_clients_and_nobody_else_s() {
    let (company, app) = start(ON).await;
    let (tokens, url, bob) = (app.tokens(&[]).await, format!("{PUBLIC}/account/clients"), company.browser("bob"));
    let open = async |browser: &Browser| {
        let link = browser.get(&url).await.find(r#"href="([^"]+)">Sign in with"#);
        let back = browser.through_issuer(&browser.get(&link).await).await;
        browser.get(browser.get(&back).await.location()).await
    };
    let (own, other) = (open(&app.browser).await, open(&bob).await);
    own.is(200, REDIRECT);
    other.is(200, "No client");
    let id = own.find(r#"name="revoke" value="([^"]+)""#);
    bob.post(&url, &[("token", &other.form_token()), ("revoke", &id)]).await.is(404, "no such client");
    assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");
    assert_eq!(app.browser.post(&url, &[("token", &own.form_token()), ("revoke", &id)]).await.location(), url);
    until_cut_off(&company.gateway, &tokens).await;
}

#[tokio::test]
async fn rotating_the_signing_secret_ends_every_token_and_registration() {
    let (company, app) = start(ON).await;
    let tokens = app.tokens(&[]).await;
    assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");
    company.gateway.ok(&["keys", "rotate-seal"]).await;
    until_cut_off(&company.gateway, &tokens).await;
    app.refresh(&tokens).await.is(400, "invalid_client");
}

#[tokio::test]
async fn a_removed_person_is_cut_off_within_recheck_and_an_outage_ends_nothing() {
    let (company, app) = start(&format!("    recheck: 8s\n{ON}")).await;
    let tokens = app.tokens(&[]).await;
    company.directory().is_down = true;
    tokio::time::sleep(Duration::from_secs(4)).await;
    app.refresh(&tokens).await.is(503, "temporarily_unavailable");
    company.directory().is_down = false;
    let tokens = app.refresh(&tokens).await.json();
    assert_eq!(read(&company.gateway.url, &tokens).await.outcome(), "ok");

    company.directory().people.remove("ann");
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert_eq!(read(&company.gateway.url, &tokens).await.status, 401);
    app.refresh(&tokens).await.is(400, "invalid_grant");
}

#[tokio::test]
async fn a_client_gets_the_scopes_that_the_issuer_gave_and_none_by_asking() {
    let (_company, app) = start(ON).await;
    assert_eq!(app.tokens(&[("scope", "refunds")]).await["scope"], "email offline_access");
    let (_company, app) = start(&format!("{ON}  scopes: [leads]\n  scope_claims: [groups]")).await;
    app.allow(&[]).await.is(403, "lacks the scope `leads`");
}
