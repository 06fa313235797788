//! The HTTP+SSE transport, of revision 2024-11-05: a GET opens a session's one stream, which names where to post.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use http::{HeaderMap, StatusCode, Uri};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::bridge::{ActsFor, Bridge, Client, Sender};
use crate::endpoint::Endpoints;
use crate::limit::Space;
use crate::mcp::headers;
use crate::message::{Framing, Message, Reader, Spool};
use crate::pipeline::{Exchange, Inbound, Outbox, Refusal, Verb};

pub struct Sessions {
    endpoints: Endpoints,
    spool: Spool,
    /// By key, upstream and id. Each counts among its key's standing streams.
    open: Arc<DashMap<[String; 3], Arc<Bridge>>>,
}

/// The Streamable HTTP path of the upstream, if `path` is that of this transport: `/mcp/<upstream>/sse`, or `/sse`.
pub fn twin_of(path: &str) -> Option<&str> {
    match path.trim_end_matches('/').strip_suffix("/sse")? {
        "" => Some("/mcp"),
        twin => Some(twin).filter(|twin| twin.starts_with("/mcp/")),
    }
}

impl Sessions {
    pub fn new(endpoints: Endpoints, spool: Spool) -> Self {
        Self { endpoints, spool, open: Arc::default() }
    }

    pub async fn exchange(&self, inbound: Inbound, uri: &Uri) -> Result<Exchange, Refusal> {
        let Inbound { identity, peer, upstream, verb, mut headers, .. } = inbound;
        let name = |id: &str| [identity.caller.key.as_str(), &upstream.name, id].map(str::to_owned);
        let sender = Sender { identity: identity.clone(), peer, upstream: upstream.clone(), headers: HeaderMap::new() };
        let id = uri.query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("sessionId=")));
        match (verb, id) {
            (Verb::Get, _) => {
                let id = format!("{:032x}", fastrand::u128(..));
                self.open(sender, name(&id), format!("{}?sessionId={id}", uri.path())).await
            }
            (Verb::Post(message), Some(id)) => {
                let bridge = self.open.get(&name(id)).ok_or(Refusal::ForeignSession)?.clone();
                for own in [&headers::SESSION, &headers::LAST_EVENT] {
                    headers.remove(own);
                }
                bridge.accept(Sender { headers, ..sender }, message).await;
                Ok(reply(async |out| out.finish(StatusCode::ACCEPTED, HeaderMap::new(), None, None)))
            }
            _ => {
                let advice = "this path is for HTTP+SSE, which starts with GET; Streamable HTTP is at /mcp/<upstream>";
                Err(Refusal::http(StatusCode::METHOD_NOT_ALLOWED, advice))
            }
        }
    }

    async fn open(&self, sender: Sender, name: [String; 3], endpoint: String) -> Result<Exchange, Refusal> {
        let (pipeline, identity) = (self.endpoints.pipeline(), sender.identity.clone());
        let most = pipeline.router.config().plan(&identity.caller.plan).streams;
        let permit = pipeline.admission.permit(Space::Streams, &identity.caller.key, "standing streams", most)?;
        let greeting = futures_util::stream::iter([Ok(Bytes::from(format!("event: endpoint\ndata: {endpoint}\n\n")))]);
        let greeting = Reader::new(greeting, Framing::Sse, &self.spool).next().await.and_then(Result::ok);
        let (client, mut messages) = Client::new(self.endpoints.clone(), sender, ActsFor::Sse);
        let (bridge, sessions, draining) =
            (Bridge::new(client), self.open.clone(), pipeline.shutdown.draining.child_token());
        Ok(reply(async move |out| {
            sessions.insert(name.clone(), bridge.clone());
            out.open(HeaderMap::new());
            greeting.into_iter().for_each(|greeting| out.event(greeting, None, None));
            let winding_down = async {
                draining.run_until_cancelled(bridge.client.lost.cancelled()).await;
                sessions.remove(&name);
                bridge.finish().await;
            };
            tokio::select! {
                biased;
                () = identity.revoked.cancelled() => {}
                () = out.gone() => {}
                () = pour(&mut messages, &out) => {}
                () = winding_down => while let Ok(last) = messages.try_recv() {
                    out.message(last);
                },
            }
            sessions.remove(&name);
            drop((out, messages, permit));
            bridge.abandon();
            bridge.finish().await;
        }))
    }
}

/// The listener waits for these in a drain, so they need no place among the gateway's tasks.
fn reply<F: Future<Output = ()> + Send + 'static>(work: impl FnOnce(Outbox) -> F) -> Exchange {
    Exchange::start(&TaskTracker::new(), |out| Box::pin(work(out)))
}

async fn pour(messages: &mut mpsc::Receiver<Message>, out: &Outbox) {
    loop {
        out.room().await;
        let Some(message) = messages.recv().await else { return };
        out.message(message);
    }
}
