//! A company's OpenID provider, a gateway that signs people in there, and a browser for both.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{Form, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, Method, StatusCode};
use jsonwebtoken::get_current_timestamp as now;
use parking_lot::{Mutex, MutexGuard};
use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::issuer::{Issuer, SECRET};
use crate::harness::{Gateway, Upstream, eventually};

/// These two names are never looked up: the [`Browser`] sends their requests to the gateway's ports.
pub const PUBLIC: &str = "https://gate.example";
pub const CONSOLE: &str = "https://console.example";

type Fields = HashMap<String, String>;
type Shared = State<Arc<Mutex<Directory>>>;

pub struct Directory {
    pub url: String,
    /// It holds and publishes the signing key.
    pub signer: Issuer,
    /// Each person's claims, by subject.
    pub people: BTreeMap<String, Value>,
    /// Claims that replace those of each ID token.
    pub forged: Value,
    /// The requests behind the codes and refresh tokens that are good. Each is good once.
    pub grants: HashMap<String, Fields>,
    pub gives_refresh_tokens: bool,
    /// Whether the person's claims are at the userinfo endpoint only.
    pub is_thin: bool,
    pub is_down: bool,
    /// The error for a grant that is not good.
    pub refusal: &'static str,
}

pub struct Company {
    pub gateway: Gateway,
    pub upstream: Upstream,
    pub config: String,
    directory: Arc<Mutex<Directory>>,
}

/// It has no script, and follows no redirect by itself.
#[derive(Clone)]
pub struct Browser {
    /// Whom the provider takes it for.
    person: String,
    pub mcp: String,
    pub admin: String,
    pub cookies: Arc<Mutex<BTreeMap<String, String>>>,
}

#[derive(Debug)]
pub struct Page {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
}

impl Company {
    /// `yaml` continues the `sign_in` block, or `oauth`, or starts other keys.
    pub async fn start(yaml: &str) -> Self {
        let mut company = Self::prepare(yaml).await;
        company.gateway.serve(&[]).await;
        company
    }

    pub async fn prepare(yaml: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let person = |(name, group): (&str, &str)| {
            (name.to_owned(), json!({ "email": format!("{name}@example.com"), "groups": [group] }))
        };
        let directory = Arc::new(Mutex::new(Directory {
            url: url.clone(),
            signer: Issuer::start().await,
            people: [("ann", "billing"), ("bob", "leads"), ("cy", "security")].map(person).into(),
            forged: json!({}),
            grants: HashMap::new(),
            gives_refresh_tokens: true,
            is_thin: false,
            is_down: false,
            refusal: "invalid_grant",
        }));
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(metadata))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/userinfo", get(user_info))
            .with_state(directory.clone());
        tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        let upstream = Upstream::start().await;
        let yaml = format!(
            "public_url: {PUBLIC}\nadmin_url: {CONSOLE}\noauth:\n  issuer: {url}\n  owner_claim: email\n  sign_in:\n    \
             client_id: gateway\n    client_secret: {SECRET}\n{yaml}"
        );
        let config = Gateway::config_for(&upstream, &yaml);
        Self { gateway: Gateway::prepare(&config), upstream, config, directory }
    }

    /// Another process on the same state.
    pub async fn replica(&self) -> Gateway {
        let mut replica = Gateway::prepare(&self.config);
        replica.env.push(("TIDEGATE_STATE".into(), self.gateway.path("state").to_str().unwrap().into()));
        replica.serve(&[]).await;
        replica
    }

    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock()
    }

    pub fn browser(&self, person: &str) -> Browser {
        let [mcp, admin] = Default::default();
        Browser { person: person.into(), mcp, admin, cookies: Arc::default() }.at(&self.gateway)
    }

    /// Waits until the audit log, with its events, has a record that holds all these words.
    pub async fn recorded(&self, words: &[&str]) {
        eventually(&format!("the log has {words:?}"), async || {
            let log = self.gateway.ok(&["log", "--events", "--json"]).await;
            log.lines().any(|line| words.iter().all(|word| line.contains(word))).then_some(())
        })
        .await;
    }
}

impl Browser {
    /// The same browser, when the load balancer picks this replica.
    pub fn at(&self, gateway: &Gateway) -> Self {
        Self { mcp: gateway.url.trim_end_matches("/mcp").into(), admin: gateway.admin.clone(), ..self.clone() }
    }

    pub fn request(&self, method: Method, url: &str) -> reqwest::RequestBuilder {
        let local = [(PUBLIC, &self.mcp), (CONSOLE, &self.admin)]
            .into_iter()
            .find_map(|(name, port)| Some(format!("{port}{}", url.strip_prefix(name)?)));
        let url = local.unwrap_or_else(|| url.into());
        assert!(url.starts_with("http://127.0.0.1:"), "{url} is not one of this test's servers");
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let cookies: Vec<_> = self.cookies.lock().iter().map(|(name, value)| format!("{name}={value}")).collect();
        client.build().unwrap().request(method, url).header("cookie", cookies.join("; ")).header("person", &self.person)
    }

    pub async fn send(&self, request: reqwest::RequestBuilder) -> Page {
        let response = request.send().await.unwrap();
        for cookie in response.headers().get_all("set-cookie") {
            let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.lock().insert(name.into(), value.into());
        }
        Page { status: response.status(), headers: response.headers().clone(), text: response.text().await.unwrap() }
    }

    pub async fn get(&self, url: &str) -> Page {
        self.send(self.request(Method::GET, url)).await
    }

    pub async fn post(&self, url: &str, form: &[(&str, &str)]) -> Page {
        self.send(self.request(Method::POST, url).form(form)).await
    }

    /// Follows a redirect to the provider, and gives the address that the provider sends the browser back to.
    pub async fn through_issuer(&self, redirect: &Page) -> String {
        self.get(redirect.location()).await.location().into()
    }
}

impl Page {
    #[track_caller]
    pub fn location(&self) -> &str {
        self.headers.get("location").unwrap_or_else(|| panic!("no redirect: {self:?}")).to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    /// The first group of the pattern's first match.
    #[track_caller]
    pub fn find(&self, pattern: &str) -> String {
        let found = Regex::new(pattern).unwrap().captures(&self.text);
        found.unwrap_or_else(|| panic!("no {pattern} in {self:?}"))[1].replace("&#38;", "&").replace("&amp;", "&")
    }

    pub fn form_token(&self) -> String {
        self.find(r#"name="token" value="([^"]+)""#)
    }

    /// It has this status and these words, and sends the browser nowhere.
    #[track_caller]
    pub fn is(&self, status: u16, words: &str) {
        assert!(self.status == status && self.text.contains(words), "not {status} with `{words}`: {self:?}");
        assert!(!self.headers.contains_key("location"), "{self:?}");
    }
}

pub fn parameter(url: &str, name: &str) -> Option<String> {
    Url::parse(url).unwrap().query_pairs().find(|(found, _)| found == name).map(|(_, value)| value.into())
}

pub fn challenge_of(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

async fn metadata(State(directory): Shared) -> Json<Value> {
    let Directory { url, signer, .. } = &*directory.lock();
    Json(json!({
        "issuer": url,
        "jwks_uri": format!("{}/keys", signer.url),
        "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"),
        "userinfo_endpoint": format!("{url}/userinfo"),
        "scopes_supported": ["openid", "email", "phone", "offline_access"],
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn authorize(State(directory): Shared, headers: HeaderMap, Query(mut asked): Query<Fields>) -> Redirect {
    let (mut directory, code) = (directory.lock(), format!("code-{}", fastrand::u128(..)));
    let person = headers["person"].to_str().unwrap();
    let outcome = if directory.people.contains_key(person) { ("code", &*code) } else { ("error", "access_denied") };
    let answer = [outcome, ("state", &asked["state"]), ("iss", &directory.url)];
    let back = Url::parse_with_params(&asked["redirect_uri"], answer).unwrap();
    asked.insert("sub".into(), person.into());
    directory.grants.insert(code, asked);
    Redirect::to(back.as_str())
}

async fn token(State(directory): Shared, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    let mut directory = directory.lock();
    if directory.is_down {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    assert_eq!(headers["authorization"], format!("Basic {}", BASE64_STANDARD.encode(format!("gateway:{SECRET}"))));
    let is_proved = |asked: &Fields| {
        !form.contains_key("code")
            || (challenge_of(&form["code_verifier"]) == asked["code_challenge"]
                && form["redirect_uri"] == asked["redirect_uri"])
    };
    let asked = directory.grants.remove(form.get("code").unwrap_or_else(|| &form["refresh_token"])).filter(is_proved);
    let Some(asked) = asked.filter(|asked| directory.people.contains_key(&asked["sub"])) else {
        return (StatusCode::BAD_REQUEST, Json(json!({ "error": directory.refusal }))).into_response();
    };
    let subject = &asked["sub"];
    let mut claims = if directory.is_thin { json!({}) } else { directory.people[subject].clone() };
    let usual = json!({ "iss": directory.url, "aud": "gateway", "sub": subject, "nonce": asked["nonce"] });
    for more in [&usual, &json!({ "iat": now(), "exp": now() + 600 }), &directory.forged] {
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    }
    let mut answer =
        json!({ "access_token": subject, "token_type": "Bearer", "id_token": directory.signer.sign(&claims) });
    if directory.gives_refresh_tokens {
        let refresh_token = format!("issuer-refresh-{}", fastrand::u128(..));
        answer["refresh_token"] = refresh_token.clone().into();
        directory.grants.insert(refresh_token, asked);
    }
    Json(answer).into_response()
}

async fn user_info(State(directory): Shared, headers: HeaderMap) -> Json<Value> {
    let subject = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
    let mut claims = directory.lock().people[subject].clone();
    claims["sub"] = subject.into();
    Json(claims)
}
