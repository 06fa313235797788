//! Holds and expiry, with time moved by hand.

use serde_json::{Value, json};

use super::*;
use crate::approval::Answer;
use crate::clock::Clock;
use crate::config::Overrides;
use crate::mcp::{self, reply};
use crate::message::Kind;
use crate::pipeline::{Exchange, Inbound, Part, Transport, Verb};
use crate::principal::Caller;
use crate::server::Host;
use crate::store::testing::minutes;

struct Fixture {
    gateway: Arc<Gateway>,
    clock: Clock,
    _folder: tempfile::TempDir,
}

impl Fixture {
    async fn start(approvals: &str) -> Self {
        let host = Host::new("fixture", json!({ "tools": {} }), |request| match request.method() {
            mcp::Method::ToolsList => {
                server::Answer::Result(r#"{"tools":[{"name":"delete_note","inputSchema":{}}]}"#.into())
            }
            _ => server::Answer::Result(r#"{"content":[]}"#.into()),
        });
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), &Default::default(), None).unwrap();
        let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::manual());
        let path = folder.path().join("tidegate.yaml");
        std::fs::write(
            &path,
            format!("upstreams: {{ app: {{ url: '{}/mcp' }} }}\napprovals: {approvals}", listener.url()),
        )
        .unwrap();
        tokio::spawn(host.serve_http(listener, Default::default()));
        let overrides = Overrides { state: Some(folder.path().join("state")), ..Overrides::default() };
        let config = Source { path: Some(path), overrides }.load().unwrap();
        Self { gateway: Gateway::start_with(config, clock.clone()).await.unwrap(), clock, _folder: folder }
    }

    /// Calls `delete_note`, and gives its exchange and its approval once it is held.
    async fn held(&self) -> (Exchange, String) {
        let mut unasked = self.gateway.unasked();
        let request = reply::request(Some("1"), "tools/call", r#"{"name":"delete_note"}"#);
        let mut exchange = self.gateway.pipeline.exchange(Inbound {
            identity: Arc::new(Identity::new(Caller::agent("agent"))),
            peer: None,
            upstream: self.gateway.config().upstreams["app"].clone(),
            verb: Verb::Post(mcp::Message::read(request.into())),
            headers: Default::default(),
            query: None,
            transport: Transport::Http(None),
            body_permit: None,
            via: Default::default(),
        });
        assert!(matches!(exchange.next().await, Some(Part::Open { .. })));
        (exchange, unasked.recv().await.unwrap())
    }
}

async fn result(mut exchange: Exchange) -> Value {
    loop {
        if let Part::Event { event, .. } = exchange.next().await.unwrap()
            && let Some(response) = event.message.filter(|message| message.head().kind == Kind::Result)
        {
            return serde_json::from_str::<Value>(response.text().unwrap()).unwrap()["result"].take();
        }
    }
}

fn refusal(result: &Value) -> (&str, &str) {
    let facts = &result["_meta"][mcp::REFUSAL_META];
    (facts["code"].as_str().unwrap(), facts["approval_id"].as_str().unwrap())
}

#[tokio::test]
async fn a_hold_ends_when_its_time_is_up_and_the_retry_joins_the_approval() {
    let fixture = Fixture::start("{ hold: 10m, expire: 1h }").await;
    let (first, approval) = fixture.held().await;
    fixture.clock.advance(minutes(10));
    assert_eq!(refusal(&result(first).await), ("pending", approval.as_str()));

    let (retry, joined) = fixture.held().await;
    assert_eq!(joined, approval);
    fixture.clock.advance(minutes(9));
    let approvals = &fixture.gateway.services.approvals;
    approvals.decide(&approval, &crate::admin::Who::operator(), Answer::Approve, None).await.unwrap();
    assert_eq!(result(retry).await, json!({ "content": [] }));
}

#[tokio::test]
async fn an_approval_that_expires_ends_its_hold_and_the_next_call_opens_another() {
    let fixture = Fixture::start("{ hold: 1h, expire: 15m }").await;
    let (held, approval) = fixture.held().await;
    fixture.clock.advance(minutes(15));
    assert_eq!(refusal(&result(held).await), ("declined", approval.as_str()));
    assert_ne!(fixture.held().await.1, approval);
}
