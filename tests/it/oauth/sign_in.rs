//! Single sign-on to the console and to the account page.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::company::{Browser, CONSOLE, Company, PUBLIC, Page, parameter};
use crate::harness::{Client, Era, Gateway, eventually, files};

const ROLES: &str = "    roles:
      - { role: approver, claims: { groups: leads } }
      - { role: approver, claims: { groups: crm-leads }, only: { upstreams: [crm] } }
      - { role: auditor, claims: { email: [CY@example.com] } }
";

/// The address at which the provider sends the browser back to the console.
async fn callback(browser: &Browser) -> String {
    let link = browser.get(&format!("{CONSOLE}/sign-in")).await.find(r#"href="([^"]+)">Sign in with"#);
    browser.through_issuer(&browser.get(&link).await).await
}

async fn sign_in(browser: &Browser) -> Page {
    browser.get(&callback(browser).await).await
}

async fn signed_in(company: &Company, person: &str) -> Browser {
    let browser = company.browser(person);
    assert_eq!(sign_in(&browser).await.location(), "/");
    browser
}

async fn until_signed_out(browser: &Browser) {
    eventually("the session ends", async || (browser.get(CONSOLE).await.status == 401).then_some(())).await;
}

#[tokio::test]
async fn claims_give_a_role_and_its_limits_and_never_the_operator_s() {
    let company = Company::start(ROLES).await;
    company.directory().people.insert("di".into(), json!({ "email": "di@example.com", "groups": ["crm-leads"] }));
    let agent = Client::new(&company.gateway.url, &company.gateway.create_key(&["agent"]).await, Era::Modern);
    let held = agent.open_call("delete_note", json!({ "id": 7 })).await;
    let approval = format!("{CONSOLE}/approvals/{}", company.gateway.pending().await);
    let approve = async |browser: &Browser| {
        let token = browser.get(CONSOLE).await.form_token();
        browser.post(&approval, &[("token", &token), ("answer", "approve")]).await.status.as_u16()
    };

    let ann = company.browser("ann");
    sign_in(&ann).await.is(403, "no role for ann@example.com");
    assert_eq!(ann.get(CONSOLE).await.status, 401);
    company.recorded(&["console/sign-in", "no role for ann@example.com"]).await;
    assert_eq!(approve(&signed_in(&company, "cy").await).await, 403);
    assert_eq!(approve(&signed_in(&company, "di").await).await, 404);

    let bob = signed_in(&company, "bob").await;
    assert_eq!(bob.get(&format!("{CONSOLE}/keys")).await.status, 403);
    assert_eq!(approve(&bob).await, 303);
    assert_eq!(held.finish().await.outcome(), "ok");
    company.recorded(&["signed_in", "bob@example.com", "jwt:bob"]).await;
}

#[tokio::test]
async fn an_unverified_address_names_nobody_and_required_claims_keep_others_out() {
    let company = Company::start(&format!("{ROLES}    require: {{ groups: [security, billing] }}")).await;
    company.directory().people.get_mut("cy").unwrap()["email_verified"] = false.into();
    sign_in(&company.browser("cy")).await.is(403, "no role for cy;");
    sign_in(&company.browser("bob")).await.is(403, "may not sign in here");
}

#[tokio::test]
async fn required_claims_hold_for_the_issuer_s_own_tokens_too() {
    let company = Company::start("    require: { hd: example.com }").await;
    for (domain, status) in [(json!("example.com"), 200), (json!("other.example"), 401), (json!(null), 401)] {
        let (issuer, expires) = (company.directory().url.clone(), jsonwebtoken::get_current_timestamp() + 600);
        let claims = json!({ "iss": issuer, "aud": PUBLIC, "sub": "ann", "exp": expires, "hd": domain });
        let token = company.directory().signer.sign(&claims);
        let client = Client::new(&company.gateway.url, &token, Era::Modern);
        assert_eq!(client.call("read_note", json!({})).await.status, status, "{claims}");
    }
}

#[tokio::test]
async fn a_person_whom_the_issuer_wants_to_see_again_is_asked_to_sign_in() {
    let company = Company::start(&format!("{ROLES}    recheck: 4s")).await;
    let bob = signed_in(&company, "bob").await;
    company.directory().refusal = "interaction_required";
    company.directory().grants.clear();
    until_signed_out(&bob).await;
    assert_eq!(sign_in(&bob).await.location(), "/");
}

#[tokio::test]
async fn a_removed_or_demoted_person_loses_the_console_within_recheck_on_every_replica() {
    let company = Company::start(&format!("{ROLES}    recheck: 4s")).await;
    let replica = company.replica().await;
    company.directory().is_thin = true;
    let bob = company.browser("bob");
    assert_eq!(bob.at(&replica).get(&callback(&bob).await).await.location(), "/");
    let cy = signed_in(&company, "cy").await;

    // The provider takes each refresh token once, so two rechecks at a time would end the session.
    tokio::time::sleep(Duration::from_secs(4)).await;
    let both = [bob.clone(), bob.at(&replica)];
    for page in join_all(both.iter().cycle().take(8).map(|browser| browser.get(CONSOLE))).await {
        page.is(200, "bob@example.com");
    }

    company.directory().people.remove("bob");
    company.directory().people.get_mut("cy").unwrap()["email"] = "cy@elsewhere.example".into();
    tokio::time::sleep(Duration::from_secs(4)).await;
    for browser in both.iter().chain([&cy]) {
        assert_eq!(browser.get(CONSOLE).await.status, 401);
    }
    company.recorded(&["sign_in_ended", "bob@example.com", "invalid_grant"]).await;
    sign_in(&bob).await.is(403, "access_denied");
}

#[tokio::test]
async fn while_the_issuer_is_down_its_people_wait_and_keys_work() {
    let company = Company::start(&format!("{ROLES}    recheck: 4s")).await;
    let bob = signed_in(&company, "bob").await;
    company.directory().is_down = true;
    eventually("the session is in doubt", async || (bob.get(CONSOLE).await.status == 503).then_some(())).await;
    let key = company.gateway.create_key(&["ada", "--role", "admin"]).await;
    assert_eq!(company.browser("ada").post(&format!("{CONSOLE}/sign-in"), &[("key", &key)]).await.status, 303);
    company.directory().is_down = false;
    bob.get(CONSOLE).await.is(200, "bob@example.com");
}

#[tokio::test]
async fn a_sign_in_that_the_issuer_cannot_renew_ends_at_recheck() {
    let company = Company::start(&format!("{ROLES}    recheck: 4s")).await;
    company.directory().gives_refresh_tokens = false;
    until_signed_out(&signed_in(&company, "bob").await).await;
    assert!(company.gateway.stderr().contains("the issuer gave no refresh token"));
}

#[tokio::test]
async fn only_the_browser_that_began_a_sign_in_finishes_it_and_only_once() {
    let company = Company::start(ROLES).await;
    let (bob, other) = (company.browser("bob"), company.browser("bob"));
    let back = callback(&bob).await;
    other.get(&back).await.is(403, "did not begin in this browser");
    bob.get(&back.replace("state=", "state=x")).await.is(403, "did not begin in this browser");
    bob.get(&back.replace("iss=", "iss=x")).await.is(403, "as its issuer");
    bob.get(&back.replace("iss=", "left_out=")).await.is(403, "as its issuer");
    assert_eq!(bob.get(&back).await.location(), "/");
    bob.get(&back).await.is(403, "already finished");
    company.recorded(&["console/sign-in", "did not begin in this browser"]).await;

    let copy = company.browser("bob");
    copy.cookies.lock().clone_from(&bob.cookies.lock());
    let token = bob.get(CONSOLE).await.form_token();
    assert_eq!(bob.post(&format!("{CONSOLE}/sign-out"), &[("token", &token)]).await.status, 303);
    assert_eq!(copy.get(CONSOLE).await.status, 401);
}

#[tokio::test]
async fn one_address_can_send_the_issuer_only_so_many_invented_codes() {
    let company = Company::start(ROLES).await;
    let stranger = company.browser("bob");
    let start = stranger.get(&format!("{PUBLIC}/account/sign-in")).await;
    let invented = stranger.through_issuer(&start).await.replace("code=code", "code=invented");
    for _ in 0..200 {
        let page = stranger.get(&invented).await;
        if page.status != 403 {
            return page.is(503, "many sign-ins");
        }
    }
    panic!("every code was taken to the issuer");
}

#[tokio::test]
async fn an_id_token_for_another_request_client_issuer_or_time_is_refused() {
    let company = Company::start(ROLES).await;
    let wrong =
        [("nonce", json!("x")), ("aud", json!("other")), ("iss", json!("https://x.example")), ("exp", json!(1))];
    for (claim, value) in wrong {
        company.directory().forged = json!({ claim: value });
        sign_in(&company.browser("bob")).await.is(403, "ID token is not valid");
    }
}

#[tokio::test]
async fn the_issuer_is_asked_with_pkce_and_its_refresh_token_is_not_stored_in_the_clear() {
    let company = Company::start(&format!("{ROLES}    parameters: {{ prompt: consent }}")).await;
    let bob = company.browser("bob");
    let start = bob.get(&format!("{CONSOLE}/sign-in/start?next=//elsewhere.example")).await;
    let asked = ["scope", "prompt", "code_challenge_method"].map(|name| parameter(start.location(), name).unwrap());
    assert_eq!(asked, ["openid email offline_access", "consent", "S256"]);
    assert_eq!(bob.get(&bob.through_issuer(&start).await).await.location(), "/");
    for file in files(&company.gateway.path("state")) {
        let bytes = std::fs::read(&file).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("issuer-refresh-"), "{file:?}");
    }
}

#[tokio::test]
async fn anyone_signs_in_to_their_account_by_the_issuer_or_a_key_and_not_to_the_console() {
    let company = Company::start(ROLES).await;
    let (ann, sign_out) = (company.browser("ann"), format!("{PUBLIC}/account/sign-out"));
    ann.post(&sign_out, &[]).await.is(401, "Sign in with your company account");
    let start = ann.get(&format!("{PUBLIC}/account/sign-in?next=.elsewhere.example")).await;
    assert_eq!(ann.get(&ann.through_issuer(&start).await).await.location(), format!("{PUBLIC}/account"));
    ann.post(&sign_out, &[("token", "form.x")]).await.is(403, "not from your session");
    assert_eq!(ann.get(CONSOLE).await.status, 401);

    let (holder, by_key) = (company.browser("nobody"), format!("{PUBLIC}/account/sign-in"));
    holder.post(&by_key, &[("key", "tg_wrong")]).await.is(401, "not a Tidegate key");
    company.recorded(&["account/sign-in", "not a Tidegate key"]).await;
    let auditor = company.gateway.create_key(&["audit", "--role", "auditor"]).await;
    holder.post(&by_key, &[("key", &auditor)]).await.is(403, "no account here");
    let key = company.gateway.create_key(&["agent"]).await;
    assert_eq!(holder.post(&by_key, &[("key", &key)]).await.status, 303);
    assert_eq!(holder.post(&sign_out, &[]).await.status, 403);
    company.gateway.ok(&["keys", "revoke", "agent"]).await;
    eventually("the session ends", async || (holder.post(&sign_out, &[]).await.status == 401).then_some(())).await;
}

#[tokio::test]
async fn a_sign_in_block_that_cannot_work_is_refused_with_its_cause() {
    let start = "upstreams: { app: { url: 'http://127.0.0.1:1' } }\npublic_url: https://gate.example\noauth:\n  \
                 issuer: https://login.example\n  ";
    let sign_in = |more: &str| format!("sign_in: {{ client_id: a, client_secret: b, {more} }}");
    for (yaml, cause) in [
        ("authorization_server: true".into(), "needs `oauth.sign_in`"),
        (sign_in("recheck: 1s"), "from 4s to 24h"),
        (sign_in("parameters: { state: x }"), "sets `state` itself"),
        (sign_in("roles: [{ role: admin, claims: {} }]"), "everyone would get its role"),
        (sign_in("roles: [{ role: admin, claims: { a: b }, only: { groups: [c] } }]"), "an admin sees every call"),
    ] {
        let output = Gateway::prepare(&format!("{start}{yaml}\n"))
            .cli(&["explain", "--file", "tools.json", "get_note", "{}"])
            .await;
        assert!(output.code != Some(0) && output.stderr.contains(cause), "{output:?}");
    }
}
