//! The console, the admin API, the command line against it, and notifications.

mod api;
mod notify;
mod pages;
mod revoking;
mod rights;
mod sessions;
mod stories;
mod who_decides;

use http::{HeaderMap, Method, StatusCode};
use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Era, Events, Gateway, Upstream, eventually};

/// One signed-in session, with no script, which follows no redirect by itself.
#[derive(Clone)]
struct Browser {
    admin: String,
    base: String,
    cookie: String,
    token: String,
}

#[derive(Debug)]
struct Page {
    status: StatusCode,
    headers: HeaderMap,
    text: String,
}

fn request(method: Method, url: String) -> reqwest::RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    client.build().unwrap().request(method, url)
}

async fn send(request: reqwest::RequestBuilder) -> Page {
    let response = request.send().await.unwrap();
    Page { status: response.status(), headers: response.headers().clone(), text: response.text().await.unwrap() }
}

fn sign_in(gateway: &Gateway, key: &str, next: &str) -> reqwest::RequestBuilder {
    request(Method::POST, format!("{}/sign-in", gateway.admin)).form(&[("key", key), ("next", next)])
}

/// A GET, or with a body a POST, to the admin API.
async fn api(gateway: &Gateway, key: &str, path: &str, body: Option<Value>) -> (u16, Value) {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let request = request(method, format!("{}/api/{path}", gateway.admin)).bearer_auth(key);
    let page = send(body.iter().fold(request, |request, body| request.json(body))).await;
    (page.status.as_u16(), serde_json::from_str(&page.text).unwrap_or_default())
}

async fn start(yaml: &str) -> (Upstream, Gateway) {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, yaml).await;
    (upstream, gateway)
}

/// Makes a call that is held, and gives its approval's id.
async fn hold(gateway: &Gateway, arguments: Value) -> (Events, String) {
    let held = gateway.client(Era::Modern).open_call("delete_note", arguments).await;
    (held, gateway.pending().await)
}

async fn hold_any(gateway: &Gateway) -> (Events, String) {
    hold(gateway, json!({ "id": 7 })).await
}

impl Page {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).to_str().unwrap()
    }

    /// The first group of the pattern's first match.
    fn find(&self, pattern: &str) -> String {
        let found = Regex::new(pattern).unwrap().captures(&self.text);
        found.unwrap_or_else(|| panic!("no {pattern} in {}", self.text))[1].replace("&amp;", "&").replace("&#38;", "&")
    }

    #[track_caller]
    fn shows(&self, words: &[&str]) {
        for word in words {
            assert!(self.text.contains(word), "no `{word}` in {} {}", self.status, self.text);
        }
    }
}

impl Browser {
    /// Makes a key with these arguments of `keys create`, and signs in with it.
    async fn of(gateway: &Gateway, key: &[&str]) -> Self {
        Self::after(gateway, &send(sign_in(gateway, &gateway.create_key(key).await, "/")).await).await
    }

    async fn admin(gateway: &Gateway) -> Self {
        Self::of(gateway, &["ada", "--role", "admin"]).await
    }

    async fn after(gateway: &Gateway, signed_in: &Page) -> Self {
        assert_eq!(signed_in.status, 303, "{signed_in:?}");
        let parts: Vec<_> = signed_in.header("set-cookie").split("; ").collect();
        let base = parts[1].strip_prefix("Path=").unwrap().trim_end_matches('/').to_owned();
        let mut browser = Self { admin: gateway.admin.clone(), base, cookie: parts[0].into(), token: String::new() };
        browser.token = browser.get("/").await.find(r#"name="token" value="([^"]+)""#);
        browser
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        request(method, format!("{}{}{path}", self.admin, self.base)).header("cookie", &self.cookie)
    }

    async fn get(&self, path: &str) -> Page {
        send(self.request(Method::GET, path)).await
    }

    /// A page whose figures or search may take more than one visit on a busy machine.
    async fn wait_for(&self, path: &str, words: &[&str]) -> Page {
        eventually(&format!("{path} shows {words:?}"), async || {
            Some(self.get(path).await).filter(|page| words.iter().all(|word| page.text.contains(word)))
        })
        .await
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> reqwest::RequestBuilder {
        self.request(Method::POST, path).form(&[fields, &[("token", &self.token)]].concat())
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        send(self.form(path, fields)).await
    }

    async fn approve(&self, id: &str) -> Page {
        self.post(&format!("/approvals/{id}"), &[("answer", "approve")]).await
    }
}
