//! As much of a browser as the account pages need: cookies, forms and redirects.

use std::collections::BTreeMap;

use regex::Regex;

use crate::harness::Client;

pub struct Browser {
    http: reqwest::Client,
    cookies: BTreeMap<String, String>,
    pub base: String,
    /// The last form token that a page held.
    token: String,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub location: String,
    pub text: String,
}

impl Browser {
    /// Signed in with the client's key, at the client's gateway.
    pub async fn of(client: &Client) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let base = client.url.split("/mcp").next().unwrap().to_owned();
        let mut browser = Self { http: http.build().unwrap(), cookies: BTreeMap::new(), base, token: String::new() };
        assert_eq!(browser.post("/account/sign-in", &[("key", &client.key)]).await.status, 303);
        browser.get("/account").await;
        browser
    }

    /// `to` is a path on the gateway, or a whole address.
    pub async fn get(&mut self, to: &str) -> Page {
        let url = if to.starts_with('/') { format!("{}{to}", self.base) } else { to.to_owned() };
        self.send(self.http.get(url)).await
    }

    pub async fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Page {
        let fields = [fields, &[("token", &self.token)]].concat();
        self.send(self.http.post(format!("{}{path}", self.base)).form(&fields)).await
    }

    /// Signs in at the issuer of `app` as `user`, and gives the address that the issuer sends the browser back to.
    pub async fn begin(&mut self, user: &str) -> String {
        let to_issuer = self.post("/account/connect/app", &[]).await;
        assert_eq!(to_issuer.status, 303, "{to_issuer:?}");
        self.get(&format!("{}&user={user}", to_issuer.location)).await.location
    }

    pub async fn connect(&mut self, user: &str) {
        let back = self.begin(user).await;
        let done = self.get(&back).await;
        assert_eq!(done.status, 303, "{done:?}");
        assert!(self.get(&done.location).await.text.contains("You have connected app"));
    }

    async fn send(&mut self, request: reqwest::RequestBuilder) -> Page {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response = request.header("cookie", cookies.join("; ")).send().await.unwrap();
        for line in response.headers().get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.into(), value.into());
        }
        let location = response.headers().get("location").map_or("", |to| to.to_str().unwrap()).to_owned();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        if let Some(found) = Regex::new(r#"name="token" value="([^"]+)""#).unwrap().captures(&text) {
            self.token = found[1].to_owned();
        }
        Page { status, location, text }
    }
}
