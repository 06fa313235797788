//! The admin port: the console's pages and the API.

use anyhow::{Context, Result};
use serde_json::json;

use super::Times;
use super::site::{Site, fetch};

/// A browser that has signed in.
pub struct Session {
    http: reqwest::Client,
    base: String,
    cookie: String,
}

impl Session {
    pub async fn start(http: &reqwest::Client, origin: &str, key: &str) -> Result<Self> {
        let sign_in = http.post(format!("{origin}/sign-in")).header("origin", origin);
        let answer = sign_in.form(&[("key", key), ("next", "/")]).send().await?;
        let header = |name| answer.headers().get(name).and_then(|value| value.to_str().ok()).context("not signed in");
        let base = format!("{origin}{}", header("location")?.trim_end_matches('/'));
        Ok(Self { http: http.clone(), base, cookie: header("set-cookie")?.split(';').take(1).collect() })
    }

    pub async fn open(&self, path: &str) -> Result<String> {
        let page = fetch(self.http.get(format!("{}{path}", self.base)).header("cookie", &self.cookie)).await?;
        Ok(String::from_utf8(page.into())?)
    }
}

pub async fn time(site: &Site, times: &mut Times) -> Result<()> {
    let (approval, calls) = (site.approval()?, site.ids(&["log", "--key", "key-0"]).await?);
    let old_call = calls.first().context("no call is in the log")?;
    let named = |path: &str| path.replace("APPROVAL", &approval).replace("CALL", old_call);

    let session = Session::start(&site.http, &site.url(""), &site.admin_key).await?;
    let pages = "/ /approvals/APPROVAL /calls /calls?key=key-0 /calls?outcome=denied /calls/CALL /explain?call=CALL \
                 /overview /upstreams /tools /tools?find=report_7 /report /keys /keys/edit?name=key-0";
    for path in pages.split(' ') {
        times.take(&format!("page {path}"), async |_| session.open(&named(path)).await.map(drop)).await?;
    }

    let reads = "/metrics /api/approvals /api/approvals/APPROVAL /api/grants /api/budgets /api/freezes /api/tools \
                 /api/keys /api/log /api/log/CALL";
    for path in reads.split(' ') {
        let get = async |_| fetch(site.http.get(site.url(&named(path))).bearer_auth(&site.admin_key)).await.map(drop);
        times.take(&format!("GET {path}"), get).await?;
    }

    let grants = site.ids(&["grants", "list"]).await?;
    let writes = "/approvals/ID/approve /approvals/ID/deny /grants/ID/revoke /tools/accept /keys /keys/ID/rotate \
                  /keys/ID/revoke /freeze /unfreeze";
    for path in writes.split(' ') {
        let post = async |attempt: usize| {
            let (id, body) = match path.split('/').nth(1) {
                Some("approvals") => (site.approval()?, json!({})),
                Some("grants") => (grants[grants.len() - 1 - attempt].clone(), json!({})),
                Some("tools") => (String::new(), json!({"upstream": "main", "tool": format!("get_report_9{attempt}")})),
                Some("keys") if path == "/keys" => (String::new(), json!({"name": format!("by-api-{attempt}")})),
                Some("keys") => (format!("key-1{attempt}"), json!({})),
                _ => (String::new(), json!({"key": format!("key-3{attempt}")})),
            };
            site.post(&path.replace("ID", &id), body).await.map(drop)
        };
        times.take(&format!("POST /api{path}"), post).await?;
    }
    Ok(())
}
