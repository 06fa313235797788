//! Promise 2: a request that two parsers could read differently is refused, and recorded.

use http::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

fn call_with(arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"read_note","arguments":{arguments}}}}}"#
    )
}

#[tokio::test]
async fn ambiguous_requests_are_refused_and_recorded() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    let plain = call_with("{}");
    let cases: [(Vec<u8>, &str); 10] = [
        (plain[..20].into(), "not valid JSON"),
        (call_with(r#"{"a":"?"}"#).bytes().map(|byte| if byte == b'?' { 0xff } else { byte }).collect(), "UTF-8"),
        (call_with(r#"{"a":[{"k":1,"k":2}]}"#).into(), "duplicate key"),
        (plain.replace(r#""arguments""#, r#""Name":"delete_note","arguments""#).into(), "`Name`"),
        (plain.replace(r#""id":1"#, r#""id":1,"paramſ":{}"#).into(), "as `params`"),
        (plain.replace("tools/call", "Tools/Call").into(), "spelled exactly"),
        (plain.replace(r#""id":1,"#, "").into(), "needs an `id`"),
        (plain.replace(r#""id":1"#, r#""id":1,"result":{}"#).into(), "exactly one of"),
        (format!("[{plain}]").into(), "batch"),
        (call_with(&format!(r#"{{"a":{}{}}}"#, "[".repeat(126), "]".repeat(126))).into(), "deeper than 128"),
    ];
    for (body, cause) in &cases {
        let reply = Events::of(gateway.client(Era::Legacy).bare(Method::POST).body(body.clone())).await.finish().await;
        assert_eq!((reply.status.as_u16(), reply.outcome()), (400, "malformed"), "{cause}");
        assert!(reply.text().contains(cause), "{}", reply.text());
    }
    assert!(upstream.seen("POST").is_empty());
    let rows = gateway.logged("malformed", cases.len()).await;
    assert!(rows.iter().all(|row| row["key"] == "agent"));
    assert_eq!(rows.iter().filter(|row| row["tool"] == "read_note").count(), cases.len() - 1);
}

#[tokio::test]
async fn the_limits_on_size_and_depth_are_exact() {
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| seen.raw(r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#.into()));
    let gateway = Gateway::start(&upstream, "").await;
    let post =
        async |body: String| Events::of(gateway.client(Era::Legacy).bare(Method::POST).body(body)).await.finish().await;
    let of_size =
        |size: usize| call_with(&format!(r#"{{"a":"{}"}}"#, "x".repeat(size - call_with(r#"{"a":""}"#).len())));
    assert_eq!(post(of_size(16 << 20)).await.outcome(), "ok");
    assert_eq!(post(of_size((16 << 20) + 1)).await.status, 413);
    let deepest = call_with(&format!(r#"{{"a":{}{}}}"#, "[".repeat(125), "]".repeat(125)));
    upstream.on("POST", async |seen| seen.raw(r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#.into()));
    assert_eq!(post(deepest).await.outcome(), "ok");
    assert_eq!(gateway.logged("malformed", 1).await.len(), 1);
}

#[tokio::test]
async fn headers_must_agree_with_the_body() {
    let upstream = Upstream::start().await;
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    upstream.add_tool(
        json!({ "name": "delete_zone", "inputSchema": { "type": "object", "properties": { "region": region } } }),
    );
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let message = client.message("tools/call", json!({ "name": "delete_zone", "arguments": { "region": "eu" } }));
    let (method, name) = (("mcp-method", "tools/call"), ("mcp-name", "=?base64?ZGVsZXRlX3pvbmU=?="));
    for headers in [
        &[("mcp-method", "tools/list"), name, ("mcp-param-region", "eu")][..],
        &[method, ("mcp-name", "read_note"), ("mcp-param-region", "eu")],
        &[method, name, ("mcp-name", "read_note"), ("mcp-param-region", "eu")],
        &[name, ("mcp-param-region", "eu")],
        &[method, name, ("mcp-param-region", "us")],
        &[method, name],
    ] {
        let request =
            headers.iter().fold(client.bare(Method::POST), |request, (name, value)| request.header(*name, *value));
        let reply = Events::of(request.json(&message)).await.finish().await;
        assert_eq!((reply.status.as_u16(), &reply.message()["error"]["code"]), (400, &json!(-32020)), "{headers:?}");
    }
    let bare = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "read_note" } });
    let reply = client.send(&bare).await.finish().await;
    assert_eq!((reply.status.as_u16(), &reply.message()["error"]["code"]), (400, &json!(-32602)));
    assert!(upstream.seen("tools/call").is_empty() && gateway.rows(&["approvals", "list"]).await.is_empty());
}

#[tokio::test]
async fn foreign_hosts_and_origins_are_refused() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "hosts: [mcp.test]\norigins: [https://app.test]").await;
    let client = gateway.client(Era::Modern);
    let own = gateway.url.trim_end_matches("/mcp");
    for (name, value, status) in [
        ("host", "rebound.test", 403),
        ("host", "localhost.rebound.test:80", 403),
        ("host", "MCP.test:8484", 200),
        ("origin", "https://rebound.test", 403),
        ("origin", "null", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", own, 200),
        ("origin", "https://app.test", 200),
    ] {
        let reply =
            Events::of(client.post(&client.message("ping", json!({}))).header(name, value)).await.finish().await;
        assert_eq!(reply.status, status, "{name}: {value}");
        assert_eq!(reply.headers.contains_key("access-control-allow-origin"), name == "origin" && status == 200);
    }
    assert_eq!(gateway.logged("malformed", 5).await.len(), 5);
}

#[tokio::test]
async fn slow_senders_are_dropped_and_recorded() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "limits: { header_timeout: 400ms, body_timeout: 400ms }").await;
    let address = gateway.url.split('/').nth(2).unwrap();
    let head = format!("POST /mcp HTTP/1.1\r\nhost: {address}\r\nx-api-key: {}\r\ncontent-length: 99\r\n", gateway.key);
    for (start, answer) in [(head.clone(), ""), (format!("{head}\r\n{{"), "HTTP/1.1 408")] {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.write_all(start.as_bytes()).await.unwrap();
        let mut reply = String::new();
        tokio::time::timeout(PATIENCE, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert!(reply.starts_with(answer), "{reply}");
    }
    gateway.logged("malformed", 2).await;
}

#[tokio::test]
async fn requests_that_are_not_readable_http_are_refused_and_recorded() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "").await;
    for (headers, status) in [("a: b\r\n".repeat(101), "431"), ("a b\r\n".into(), "400")] {
        let mut socket = tokio::net::TcpStream::connect(gateway.url.split('/').nth(2).unwrap()).await.unwrap();
        socket.write_all(format!("POST /mcp HTTP/1.1\r\n{headers}\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        tokio::time::timeout(PATIENCE, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert_eq!(reply.split(' ').nth(1), Some(status), "{reply}");
    }
    let rows = format!("{:?}", gateway.logged("malformed", 2).await);
    assert!(rows.contains("too large or too many") && rows.contains("not valid HTTP"), "{rows}");
}
