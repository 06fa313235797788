//! A command's own session with an upstream. It goes through the pipeline, as any client's does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, bail};
use serde_json::json;

use crate::auth::{Identity, OPERATOR};
use crate::catalog::Tool;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::mcp::client::Pager;
use crate::mcp::{self, Method, meta, reply};
use crate::principal::Caller;
use crate::server::{ActsFor, Client, Sender};
use crate::wire::json;

const MAX_RESPONSE: usize = 64 << 20;

pub struct Probe {
    client: Arc<Client>,
    sender: Sender,
    ids: AtomicU64,
}

impl Probe {
    /// A gateway for probes, which hides no tool and cuts no result.
    pub async fn gateway(mut config: Config) -> anyhow::Result<Arc<Gateway>> {
        config.loosen_for_operator();
        Gateway::start(config).await
    }

    /// Opens a legacy session, or speaks the modern era to a server that has no other.
    pub async fn connect(gateway: &Arc<Gateway>, upstream: &str) -> anyhow::Result<Self> {
        let upstream = gateway
            .config()
            .upstreams
            .get(upstream)
            .cloned()
            .with_context(|| format!("there is no upstream named `{upstream}`"))?;
        let identity = Arc::new(Identity::new(Caller::agent(OPERATOR)));
        let sender = Sender { identity, peer: None, upstream, headers: Default::default() };
        let (client, _) = Client::new(gateway.endpoints().clone(), sender.clone(), ActsFor::Command);
        let probe = Self { client, sender, ids: AtomicU64::new(0) };
        let params = json!({ "protocolVersion": mcp::LEGACY_VERSION, "capabilities": {}, "clientInfo": client_info() });
        probe.send(Method::Initialize.as_str(), &params.to_string()).await?;
        if probe.client.has_session() {
            let initialized = reply::request(None, Method::Initialized.as_str(), "{}");
            probe.client.notify(&probe.sender, mcp::Message::read(initialized.into())).await;
        }
        Ok(probe)
    }

    /// The whole response as JSON text. `params` is an object as JSON text.
    pub async fn request(&self, method: &str, params: &str) -> anyhow::Result<String> {
        if self.client.has_session() {
            return self.send(method, params).await;
        }
        let fields = json!({ meta::VERSION: mcp::MODERN_VERSION, meta::CAPABILITIES: {}, meta::CLIENT: client_info() });
        self.send(
            method,
            &json::set(params, &["_meta"], &fields.to_string()).context("the parameters are not an object")?,
        )
        .await
    }

    /// Every page of the upstream's tools.
    pub async fn tools(&self) -> anyhow::Result<Vec<Tool>> {
        let (name, mut tools, mut pager) = (&self.sender.upstream.name, Vec::<Tool>::new(), Pager::default());
        while let Some(params) = pager.next_params() {
            let page = self.request(Method::ToolsList.as_str(), &params).await?;
            let listed = match json::at(&page, &["result", "tools"]).and_then(json::items) {
                Some(listed) => listed,
                None if pager.may_have_ended() => break,
                None => {
                    let said =
                        json::at(&page, &["error", "message"]).and_then(json::string).unwrap_or(page.as_str().into());
                    bail!("`{name}` gave no tool list: {}", said.lines().next().unwrap_or("it said nothing"));
                }
            };
            tools.extend(listed.into_iter().filter_map(Tool::parse));
            pager.advance(&page, page.len()).with_context(|| format!("`{name}` gave no tool list"))?;
        }
        // A server whose cursor does not advance sends a page twice.
        let mut seen = std::collections::HashSet::new();
        tools.retain(|tool| seen.insert(tool.digest));
        Ok(tools)
    }

    /// Ends the session. The gateway is then the caller's to drain.
    pub async fn close(self) {
        self.client.close().await;
    }

    async fn send(&self, method: &str, params: &str) -> anyhow::Result<String> {
        let id = self.ids.fetch_add(1, Ordering::Relaxed).to_string();
        let request = mcp::Message::read(reply::request(Some(&id), method, params).into());
        let (response, _) = self.client.request(&self.sender, &id, request).await;
        Ok(response.load(MAX_RESPONSE).await?)
    }
}

fn client_info() -> serde_json::Value {
    json!({ "name": "tidegate", "version": env!("CARGO_PKG_VERSION") })
}
