//! A modern client's `subscriptions/listen`, served by a legacy session's standing stream and subscriptions.

use std::sync::Arc;

use http::StatusCode;

use super::session::{Lease, Miss, Session};
use crate::mcp::{Method, code, meta, reply};
use crate::message::{Kind, Message};
use crate::upstream::era::envelope::{ACKNOWLEDGED, Envelope, LISTS, object};
use crate::upstream::era::sender::Sender;
use crate::upstream::era::streams::{error, generate};
use crate::upstream::failure::Failure;
use crate::upstream::response::Response;
use crate::wire::json::{self, Members};

const MAX_URIS: usize = 1000;
const UPDATED: &str = "notifications/resources/updated";
const URIS: &str = "resourceSubscriptions";

/// The URIs that one subscription wants. The server is told when the last subscription to want one has ended.
struct Wanted {
    session: Arc<Session>,
    uris: Vec<String>,
}

pub async fn open(session: Lease, sender: &Sender, id: &str, request: &Envelope<'_>) -> Result<Response, Miss> {
    let filter = request.params.get("notifications").and_then(Members::of).unwrap_or_default();
    let uris = filter.get(URIS).map_or(Ok(None), serde_json::from_str::<Option<Vec<String>>>);
    let Some(uris) = uris.ok().map(Option::unwrap_or_default).filter(|uris| uris.len() <= MAX_URIS) else {
        let text = format!("`{URIS}` must be a list of at most {MAX_URIS} strings.");
        return Ok(error(StatusCode::BAD_REQUEST, Some(id), code::INVALID_PARAMS, &text));
    };
    let mut lists = LISTS.to_vec();
    lists.retain(|(list, member, _)| filter.get(member) == Some("true") && session.offers(&[list, "listChanged"]));

    let mut news = session.news.subscribe();
    session.await_stream().await;
    let mut wanted = Wanted { session: session.clone(), uris: Vec::new() };
    if session.offers(&["resources", "subscribe"]) {
        for uri in uris {
            wanted.add(sender, uri).await?;
        }
    }
    let listed = serde_json::json!(wanted.uris).to_string();
    let mut honored: Vec<_> = lists.iter().map(|(_, member, _)| (*member, "true")).collect();
    honored.extend((!wanted.uris.is_empty()).then_some((URIS, listed.as_str())));
    let params = object([("_meta", &*object([(meta::SUBSCRIPTION, id)])), ("notifications", &object(honored))]);

    let id = id.to_owned();
    Ok(generate(|outlet| async move {
        outlet.message(Message::from_text(reply::request(None, ACKNOWLEDGED, &params))).await;
        loop {
            let message = tokio::select! {
                biased;
                message = news.recv() => message.map_err(|_| Failure::in_doubt("it sent news faster than it was read"))?,
                () = session.ended.cancelled() => return Err(Failure::in_doubt("its session has ended")),
            };
            let (method, text) = (message.head().method.as_deref(), message.text().unwrap_or_default());
            let is_wanted = match method {
                Some(UPDATED) => {
                    json::at(text, &["params", "uri"]).and_then(json::string).is_some_and(|uri| wanted.covers(&uri))
                }
                _ => lists.iter().any(|(.., changed)| Some(*changed) == method),
            };
            if is_wanted && let Some(tagged) = json::set(text, &["params", "_meta", meta::SUBSCRIPTION], &id) {
                outlet.message(Message::from_text(tagged)).await;
            }
        }
    }))
}

impl Wanted {
    /// A URI that the server turns down is left out.
    async fn add(&mut self, sender: &Sender, uri: String) -> Result<(), Miss> {
        let mut subscribed = self.session.subscribed.lock().await;
        if !subscribed.contains_key(&uri) {
            let response = self.session.request(Some(sender), Method::ResourcesSubscribe, &params(&uri)).await?;
            if response.head().kind != Kind::Result {
                return Ok(());
            }
        }
        *subscribed.entry(uri.clone()).or_default() += 1;
        self.uris.push(uri);
        Ok(())
    }

    /// An update may name a part of the resource that was subscribed to.
    fn covers(&self, updated: &str) -> bool {
        self.uris.iter().any(|uri| {
            let rest = updated.strip_prefix(uri.as_str());
            rest.is_some_and(|rest| rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?']))
        })
    }
}

impl Drop for Wanted {
    fn drop(&mut self) {
        let (session, uris) = (self.session.clone(), std::mem::take(&mut self.uris));
        let ended = session.ended.clone();
        let release = async move {
            let mut subscribed = session.subscribed.lock().await;
            for uri in uris {
                let left = subscribed.remove(&uri).unwrap_or_default().saturating_sub(1);
                if left > 0 {
                    subscribed.insert(uri, left);
                } else {
                    let _ = session.request(None, Method::ResourcesUnsubscribe, &params(&uri)).await;
                }
            }
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(ended.run_until_cancelled_owned(release));
        }
    }
}

fn params(uri: &str) -> String {
    object([("uri", &*json::quote(uri))])
}
