use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::identity::{published, verify};
use super::issuer::Issuer;
use super::{complaint, user};
use crate::harness::{Client, Era, Gateway};

fn exchanging(issuer: &Issuer, more: &str) -> String {
    format!(
        "    oauth: {{ grant: token_exchange, issuer: '{}', client_id: gateway, client_secret: s3cret, {more} }}",
        issuer.url
    )
}

#[tokio::test]
async fn a_callers_token_is_exchanged_once_and_never_reaches_the_upstream() {
    let (issuer, upstream) = Issuer::with_upstream().await;
    let callers = format!("public_url: https://mcp.example.com\noauth: {{ issuer: '{}' }}", issuer.url);
    let gateway = Gateway::start(&upstream, &format!("{}\n{callers}", exchanging(&issuer, "scopes: [notes]"))).await;
    let client = |subject: &str| {
        let expires = jsonwebtoken::get_current_timestamp() + 600;
        let claims = json!({ "iss": issuer.url, "aud": "https://mcp.example.com", "sub": subject, "exp": expires });
        Client::new(&gateway.url, &issuer.sign(&claims), Era::Modern)
    };
    let (ann, bob) = (client("ann"), client("bob"));
    for (client, name) in [(&ann, "ann"), (&bob, "bob"), (&ann, "ann")] {
        let said = client.call("read_note", json!({})).await.text();
        assert!(said.starts_with(&format!("{name} sent [REDACTED]")), "{said}");
    }
    let asked = issuer.books().token_requests.clone();
    assert_eq!(asked.iter().map(|form| &form["subject_token"]).collect::<Vec<_>>(), [&ann.key, &bob.key]);
    assert_eq!(asked[0]["grant_type"], "urn:ietf:params:oauth:grant-type:token-exchange");
    assert_eq!(asked[0]["subject_token_type"], "urn:ietf:params:oauth:token-type:access_token");
    assert_eq!((&asked[0]["resource"], asked[0]["scope"].as_str()), (&upstream.url, "notes"));
    assert!(
        upstream
            .seen("POST")
            .iter()
            .all(|seen| seen.headers.values().all(|it| !it.to_str().unwrap().contains(&ann.key)))
    );

    let refused = client("stranger").call("read_note", json!({})).await;
    assert!(refused.outcome() == "unauthenticated" && refused.text().contains("invalid_grant"), "{refused:?}");
    let with_key = gateway.client(Era::Modern).call("read_note", json!({})).await;
    assert!(with_key.text().contains("`oauth.subject: identity`"), "{with_key:?}");
    assert_eq!(bob.call("read_note", json!({})).await.outcome(), "ok");
}

#[tokio::test]
async fn a_signed_identity_is_exchanged_for_a_caller_with_a_key() {
    let (issuer, upstream) = Issuer::with_upstream().await;
    let gateway = Gateway::start(&upstream, &exchanging(&issuer, "subject: identity")).await;
    let ann = user(&gateway, "laptop", "ann", Era::Modern).await;
    assert!(ann.call("read_note", json!({})).await.text().starts_with("laptop sent"));
    let asked = issuer.books().token_requests[0].clone();
    assert_eq!(asked["subject_token_type"], "urn:ietf:params:oauth:token-type:jwt");
    assert_eq!(verify(&asked["subject_token"], &published(&gateway).await, &issuer.url).unwrap()["owner"], "ann");
}

#[tokio::test]
async fn a_private_key_proves_the_client_with_a_new_assertion_each_time() {
    let (issuer, upstream) = Issuer::with_upstream().await;
    let key = rcgen::KeyPair::generate().unwrap();
    let oauth = "grant: client_credentials, client_id: gateway, private_key: { file: client.pem, id: one }";
    let yaml = Gateway::config_for(&upstream, &format!("    oauth: {{ issuer: '{}', {oauth} }}", issuer.url));
    assert!(complaint(&yaml).await.contains("can't read `oauth.private_key`"));

    let mut gateway = Gateway::prepare(&yaml);
    std::fs::write(gateway.path("client.pem"), key.serialize_pem()).unwrap();
    gateway.key = gateway.create_key(&["agent"]).await;
    gateway.serve(&[]).await;
    for _ in 0..2 {
        issuer.books().access.clear();
        assert_eq!(gateway.client(Era::Modern).call("read_note", json!({})).await.outcome(), "ok");
    }
    let mut validation = Validation::new(Algorithm::ES384);
    validation.set_audience(&[&issuer.url]);
    let id_of = |form: &std::collections::HashMap<String, String>| {
        assert_eq!(form["client_assertion_type"], "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        let public = DecodingKey::from_ec_der(key.public_key_raw());
        let token = jsonwebtoken::decode::<Value>(&form["client_assertion"], &public, &validation).unwrap();
        assert!(
            token.claims["iss"] == "gateway" && token.claims["sub"] == "gateway" && token.header.kid.unwrap() == "one"
        );
        token.claims["jti"].to_string()
    };
    let asked = issuer.books().token_requests.clone();
    assert_ne!(id_of(&asked[0]), id_of(&asked[1]));
}
