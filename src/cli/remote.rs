//! The admin API of a gateway elsewhere, for commands that are given `--gateway`.

use anyhow::{Context as _, anyhow, bail};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use crate::admin::console::{Filter, MAX_PAGE};
use crate::admin::{Action, Reply, route};
use crate::audit::{Entry, Query};
use crate::config::oauth::is_loopback;
use crate::outbound::{Route, fetch_up_to};
use crate::units::Time;
use crate::wire::json as raw;

const KEY_VARIABLE: &str = "TIDEGATE_KEY";
const MAX_REPLY: usize = 64 << 20;
/// Without `--limit`, so that a whole fleet's log is not pulled into memory.
const USUAL_ENTRIES: usize = 1_000;
const MAX_ENTRIES: usize = 100_000;

#[derive(Clone)]
pub struct Remote {
    url: Url,
    headers: HeaderMap,
}

impl Remote {
    pub fn new(url: Url) -> anyhow::Result<Self> {
        match url.scheme() {
            "https" => {}
            "http" if is_loopback(&url) => {}
            _ => bail!("--gateway takes an https:// URL, or http:// on loopback, so that the key stays secret"),
        }
        let key = std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty());
        let key = key.with_context(|| format!("--gateway needs an approver's or an admin's key in {KEY_VARIABLE}"))?;
        let key = HeaderValue::try_from(format!("Bearer {}", key.trim()));
        let key = key.with_context(|| format!("{KEY_VARIABLE} does not hold a key"))?;
        let kind = HeaderValue::from_static("application/json");
        Ok(Self { url, headers: HeaderMap::from_iter([(header::AUTHORIZATION, key), (header::CONTENT_TYPE, kind)]) })
    }

    pub async fn perform(&self, action: Action) -> anyhow::Result<Reply> {
        let (path, body) = route(action);
        Ok(self.send(&path, body).await?.unwrap_or(Reply::Done))
    }

    /// The newest entries that match, oldest first, and whether older ones were left out that `query` asked for.
    pub async fn log(&self, query: &Query) -> anyhow::Result<(Vec<Entry>, bool)> {
        #[derive(Deserialize)]
        struct Page {
            entries: Vec<Box<RawValue>>,
            older: Option<Time>,
        }
        if let Some(id) = query.id {
            return Ok((self.send(&format!("log/{id}"), None).await?.map(Entry::Call).into_iter().collect(), false));
        }
        let most = query.limit.unwrap_or(USUAL_ENTRIES).min(MAX_ENTRIES);
        let (mut entries, mut query, mut more) = (Vec::new(), query.clone(), true);
        while more && entries.len() < most {
            let filter = Filter { limit: Some(MAX_PAGE.min(most - entries.len())), ..Filter::from(&query) };
            let page: Option<Page> = self.send(&format!("log?{}", serde_urlencoded::to_string(filter)?), None).await?;
            let page = page.context("the gateway sent no log")?;
            more = page.older.is_some() && !page.entries.is_empty();
            query.until = page.older;
            for entry in page.entries {
                entries.push(match raw::at(entry.get(), &["event"]) {
                    Some(_) => Entry::Event(serde_json::from_str(entry.get())?),
                    None => Entry::Call(serde_json::from_str(entry.get())?),
                });
            }
        }
        let cut = (more || entries.len() > most) && query.limit != Some(most);
        entries.truncate(most);
        entries.reverse();
        Ok((entries, cut))
    }

    async fn send<T: DeserializeOwned>(&self, path: &str, body: Option<Value>) -> anyhow::Result<Option<T>> {
        let (url, body) = (self.url.join(&format!("/api/{path}"))?, body.map(|body| body.to_string().into()));
        let answer = fetch_up_to(MAX_REPLY, &url, &Route::default(), self.headers.clone(), body).await;
        let (head, body) = answer.map_err(|cause| anyhow!("no answer from {cause}"))?.into_parts();
        let text = String::from_utf8_lossy(&body);
        let foreign = || format!("{} answered {}, and not as a Tidegate's admin port does", self.url, head.status);
        match head.status {
            StatusCode::NO_CONTENT => Ok(None),
            StatusCode::OK => serde_json::from_str(&text).with_context(foreign),
            _ => bail!("{}", raw::at(&text, &["error"]).and_then(raw::string).unwrap_or_else(|| foreign().into())),
        }
    }
}
