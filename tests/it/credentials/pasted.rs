use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::browser::Browser;
use super::logins::{link, read};
use super::{complaint, said, user};
use crate::harness::{Client, Era, Gateway, Upstream, eventually, text_result};

async fn paste(client: &Client, token: &str) -> u16 {
    let mut browser = Browser::of(client).await;
    browser.post("/account/connect/app", &[("secret", token)]).await.status
}

#[tokio::test]
async fn a_pasted_token_is_sent_for_its_owner_alone_and_one_that_is_refused_is_asked_for_again() {
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| match seen.headers["authorization"].to_str().unwrap() {
        sent if sent.contains("wrong") => StatusCode::UNAUTHORIZED.into_response(),
        sent => seen.result(text_result(sent)),
    });
    let yaml =
        "    headers: { Authorization: 'Bearer ${caller.personal_token}' }\n    personal_token_help: See <Settings>.";
    let gateway = Gateway::start(&upstream, yaml).await;
    let (ann, bob) = (user(&gateway, "a", "ann", Era::Modern).await, user(&gateway, "b", "bob", Era::Modern).await);
    let page = Browser::of(&ann).await.get(&link(&read(&ann).await)).await.text;
    assert!(page.contains("Settings") && !page.contains("<Settings>"), "{page}");
    for bad in ["short", "two words that are long enough", "line\nbreak-0123456789", &"x".repeat(8193)] {
        assert_eq!(paste(&ann, bad).await, 400);
    }

    let again = Browser::of(&ann).await.post("/account/connect/app", &[("secret", "short")]).await.text;
    assert!(again.contains("Not saved: a token has") && again.contains(r#"name="secret""#), "{again}");
    assert!(gateway.ok(&["log", "--json"]).await.contains("a token has 16"));

    assert_eq!(paste(&ann, "wrong-0123456789abcdef").await, 303);
    let refused = read(&ann).await;
    assert!(refused.text().contains("does not accept the user's token") && link(&refused).contains("/connect/app"));
    assert_eq!(paste(&ann, " Bearer anns-0123456789abcdef\r\n").await, 303);
    assert_eq!(said(&read(&ann).await), "Bearer [REDACTED]");
    assert_eq!(upstream.seen("read_note").pop().unwrap().headers["authorization"], "Bearer anns-0123456789abcdef");
    link(&read(&bob).await);
}

/// Answers every request with one result, which suits a handshake, a list and a call. It names its token's owner, and
/// leaves a file behind when its input ends.
#[cfg(unix)]
const SERVER: &str = r#"while read -r line; do
  id=$(printf '%s' "$line" | grep -oE '"id":("[^"]*"|[0-9]+)' | head -1)
  test -n "$id" && printf '{"jsonrpc":"2.0",%s,"result":{"resultType":"complete","protocolVersion":"2025-11-25","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"tools":[{"name":"read_note","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}],"content":[{"type":"text","text":"%s %s"}]}}\n' "$id" "${TOKEN%%-*}" "$TOKEN"
  echo "my token is $TOKEN" >&2
done; touch "ended-${TOKEN%%-*}""#;

#[cfg(unix)]
#[tokio::test]
async fn each_user_has_their_own_child_which_ends_when_they_disconnect() {
    for era in [Era::Legacy, Era::Modern] {
        let yaml = "upstreams: { app: { command: [sh, server.sh], env: { TOKEN: '${caller.personal_token}' } } }";
        let gateway = Gateway::with_config(yaml).await;
        std::fs::write(gateway.path("server.sh"), SERVER).unwrap();
        let ann = user(&gateway, "a", "ann", era).await.initialized().await;
        let bob = user(&gateway, "b", "bob", era).await.initialized().await;
        link(&read(&ann).await);
        for (client, name) in [(&ann, "ann"), (&bob, "bob"), (&ann, "work")] {
            assert_eq!(paste(client, &format!("{name}-0123456789abcdef")).await, 303);
            assert_eq!(said(&read(client).await), format!("{name} [REDACTED]"));
        }
        Browser::of(&bob).await.post("/account/disconnect/app", &[]).await;
        link(&bob.call("read_note", json!({})).await);
        let have_ended = || ["ended-ann", "ended-bob"].iter().all(|name| gateway.path(name).exists());
        eventually("the children with old tokens have ended", async || have_ended().then_some(())).await;
        assert!(gateway.stderr().contains("my token is") && !gateway.stderr().contains("0123456789abcdef"));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_connect_tool_says_so_if_the_users_child_does_not_start() {
    for era in [Era::Legacy, Era::Modern] {
        let yaml = "upstreams: { app: { command: [sh, -c, 'exit 3'], env: { TOKEN: '${caller.personal_token}' } } }";
        let gateway = Gateway::with_config(yaml).await;
        let ann = user(&gateway, "a", "ann", era).await.initialized().await;
        assert_eq!(paste(&ann, "anns-0123456789abcdef").await, 303);
        let reply = ann.call("tidegate_connect", json!({})).await;
        assert_eq!(reply.outcome(), "upstream_failed", "{reply:?}");
    }
}

#[tokio::test]
async fn a_config_that_would_share_or_expose_a_users_token_is_refused() {
    let token = "'${caller.personal_token}'";
    for (upstream, cause) in [
        (format!("command: [x], env: {{ T: {token} }}, shared: true"), "take out `shared`"),
        (format!("command: [x, {token}]"), "works only in"),
        (format!("url: 'http://app.invalid/mcp', headers: {{ T: {token} }}"), "must be https"),
        (format!("url: 'https://app.invalid/mcp', headers: {{ T: {token} }}, oauth: {{}}"), "keep one"),
        (
            "url: 'https://app.invalid/mcp', oauth: { per_user: true, grant: client_credentials }".into(),
            "share one token",
        ),
    ] {
        let said = complaint(&format!("upstreams: {{ app: {{ {upstream} }} }}")).await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn an_http_sse_server_gets_the_users_token_and_identity_on_every_request() {
    let old = crate::transports::old::OldServer::start("").await;
    let settings = "transport: sse, identity: signed, headers: { X-Token: '${caller.personal_token}' }";
    let yaml = format!("upstreams: {{ app: {{ url: '{}', {settings} }} }}", old.url);
    let gateway = Gateway::with_config(&yaml).await;
    let ann = user(&gateway, "a", "ann", Era::Legacy).await.initialized().await;
    assert_eq!(paste(&ann, "anns-0123456789abcdef").await, 303);
    assert_eq!(read(&ann).await.outcome(), "ok");

    // The session outlasts a reload, and what is sent in it afterwards must still be masked.
    gateway.reload(&format!("{yaml}\ncapture: true")).await;
    let sent = old.headers.clone();
    old.behind.on("read_note", move |seen| {
        let identity = sent.lock().last().unwrap()["tidegate-identity"].to_str().unwrap().to_owned();
        std::future::ready(seen.result(text_result(identity)))
    });
    assert_eq!(said(&read(&ann).await), "[REDACTED]");
    assert_eq!(old.streams.lock().len(), 1);
    let is_complete = |headers: &http::HeaderMap| {
        headers["x-token"] == "anns-0123456789abcdef" && headers.contains_key("tidegate-identity")
    };
    assert!(old.headers.lock().iter().all(is_complete));
}
