//! rmcp's client, in both eras.

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Value, json};

use crate::harness::*;

const RULES: &str = "rules:
  - { name: no-secrets, tools: [read_note], when: has(args.secret), action: deny }
  - { name: one-note, tools: [create_note], rate: 1/h }";

#[tokio::test]
async fn one_connection_survives_all_five_kinds_of_call() {
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for (lifecycle, version) in [(ClientLifecycleMode::Initialize, "2025-11-25"), (modern, "2026-07-28")] {
        let upstream = Upstream::start().await.sessions().sse(version == "2025-11-25");
        let gateway = Gateway::start(&upstream, RULES).await;
        let config = StreamableHttpClientTransportConfig::with_uri(gateway.url.as_str()).auth_header(&gateway.key);
        let transport = StreamableHttpClientTransport::with_client(gateway.client(Era::Legacy).http, config);
        let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
        assert_eq!(client.list_all_tools().await.unwrap().len(), 5);
        let call = async |name: &'static str, arguments: Value| {
            let request = CallToolRequestParams::new(name).with_arguments(arguments.as_object().unwrap().clone());
            serde_json::to_value(client.call_tool(request).await.unwrap()).unwrap()
        };
        let refusal = |result: Value| result["_meta"]["dev.tidegate/refusal"]["code"].clone();

        assert_eq!(call("create_note", json!({ "a": 1 })).await["content"][0]["text"], r#"{"a":1}"#);
        assert_eq!(refusal(call("read_note", json!({ "secret": true })).await), "denied");
        assert_eq!(refusal(call("create_note", json!({})).await), "limited");
        assert!(call("read_big", json!({})).await["_meta"]["dev.tidegate/truncated"]["result_id"].is_string());
        let approve = async { gateway.ok(&["approvals", "approve", &gateway.pending().await]).await };
        let (held, _) = tokio::join!(call("delete_note", json!({ "id": 7 })), approve);
        assert_eq!(held["content"][0]["text"], r#"{"id":7}"#);
        assert_eq!(call("read_note", json!({})).await["content"][0]["text"], "{}");
        assert_eq!(upstream.seen("delete_note")[0].headers["mcp-protocol-version"], version);
        client.cancel().await.unwrap();
    }
}
