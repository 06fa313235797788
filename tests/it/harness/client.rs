//! A client with no SDK in it, so that tests see exactly what the gateway sends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
pub use tidegate::mcp::Era;

use super::PATIENCE;

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub key: String,
    pub era: Era,
    pub session: Option<String>,
    /// Sent in `initialize`, or with each modern request.
    pub capabilities: Value,
    pub http: reqwest::Client,
    ids: Arc<AtomicU64>,
}

/// A response read to its end.
#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub raw: String,
    pub messages: Vec<Value>,
}

/// A response being read. Dropping it closes the connection.
pub struct Events {
    response: reqwest::Response,
    raw: Vec<u8>,
    parsed: usize,
    ready: VecDeque<Value>,
    /// The last SSE event id that came.
    pub last_id: Option<String>,
}

impl Client {
    pub fn new(url: &str, key: &str, era: Era) -> Self {
        // No roots are loaded: that takes longer than most tests.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE * 2).build().unwrap();
        Self {
            url: url.into(),
            key: key.into(),
            era,
            session: None,
            capabilities: json!({}),
            http,
            ids: Arc::default(),
        }
    }

    /// Does the legacy handshake and keeps the session id. In the modern era there is nothing to do.
    pub async fn initialized(mut self) -> Self {
        if self.era == Era::Legacy {
            let info = json!({ "name": "test", "version": "1" });
            let params =
                json!({ "protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": info });
            let reply = self.request("initialize", params).await;
            assert!(reply.result().is_object(), "{reply:?}");
            self.session = reply.headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
            self.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await.finish().await;
        }
        self
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Reply {
        self.open_call(tool, arguments).await.finish().await
    }

    /// Returns when the response headers have come, which for a held call is when it is held.
    pub async fn open_call(&self, tool: &str, arguments: Value) -> Events {
        self.send(&self.message("tools/call", json!({ "name": tool, "arguments": arguments }))).await
    }

    pub async fn request(&self, method: &str, params: Value) -> Reply {
        self.send(&self.message(method, params)).await.finish().await
    }

    /// A request with the next id, and with the `_meta` that the era asks for.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        json!({ "jsonrpc": "2.0", "id": self.ids.fetch_add(1, Ordering::Relaxed) + 1, "method": method, "params": params })
    }

    pub async fn send(&self, message: &Value) -> Events {
        Events::of(self.post(message)).await
    }

    /// A POST of the message with the headers that go with it, for a test to add to.
    pub fn post(&self, message: &Value) -> reqwest::RequestBuilder {
        let mut request = self.bare(http::Method::POST).json(message);
        if let (Era::Modern, Some(method)) = (self.era, message["method"].as_str()) {
            request = request.header("mcp-method", method);
            if let Some(name) = ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str()) {
                request = request.header("mcp-name", name);
            }
        }
        request
    }

    /// A request with the key, the session and the version, and no body.
    pub fn bare(&self, verb: http::Method) -> reqwest::RequestBuilder {
        let version = if self.era == Era::Modern { "2026-07-28" } else { "2025-11-25" };
        let request = (self.http.request(verb, &self.url).bearer_auth(&self.key))
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", version);
        self.session.iter().fold(request, |request, session| request.header("mcp-session-id", session))
    }
}

impl Events {
    pub async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self { response, raw: Vec::new(), parsed: 0, ready: VecDeque::new(), last_id: None }
    }

    /// The next JSON message, or `None` at the end.
    pub async fn next(&mut self) -> Option<Value> {
        while self.ready.is_empty() && self.read().await {}
        self.ready.pop_front()
    }

    /// Reads until these bytes have come.
    pub async fn until_raw(&mut self, text: &str) {
        while memchr::memmem::find(&self.raw, text.as_bytes()).is_none() {
            assert!(self.read().await, "the stream ended before {text:?}");
        }
    }

    /// The messages that `next` has not given yet, and all the bytes.
    pub async fn finish(mut self) -> Reply {
        while self.read().await {}
        let (status, headers) = (self.response.status(), self.response.headers().clone());
        Reply { status, headers, raw: String::from_utf8(self.raw).unwrap(), messages: self.ready.into() }
    }

    async fn read(&mut self) -> bool {
        let chunk = self.response.chunk().await.unwrap();
        let known = self.raw.len();
        self.raw.extend(chunk.iter().flatten());
        let is_stream = self.response.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
        if !is_stream && chunk.is_none() && self.parsed == 0 {
            self.ready.extend(serde_json::from_slice(&self.raw).ok());
            self.parsed = self.raw.len();
        }
        for end in memchr::memchr_iter(b'\n', &self.raw[known..]).filter(|_| is_stream).map(|at| known + at + 1) {
            let line = std::str::from_utf8(&self.raw[self.parsed..end]).unwrap();
            self.ready.extend(line.strip_prefix("data:").and_then(|data| serde_json::from_str(data).ok()));
            self.last_id = line.strip_prefix("id:").map(|id| id.trim().to_owned()).or(self.last_id.take());
            self.parsed = end;
        }
        chunk.is_some()
    }
}

impl Reply {
    /// The last message.
    pub fn message(&self) -> &Value {
        self.messages.last().unwrap_or_else(|| panic!("no message in {self:?}"))
    }

    pub fn result(&self) -> &Value {
        &self.message()["result"]
    }

    /// The result's text blocks joined, or the error's message.
    pub fn text(&self) -> String {
        match self.result()["content"].as_array() {
            Some(blocks) => blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n"),
            None => self.message()["error"]["message"].as_str().unwrap_or_default().to_owned(),
        }
    }

    /// The machine-readable refusal, from a tool error or a JSON-RPC error; `null` if it is none.
    pub fn refusal(&self) -> &Value {
        let meta = if self.result().is_null() { &self.message()["error"]["data"] } else { &self.result()["_meta"] };
        &meta["dev.tidegate/refusal"]
    }

    /// The refusal's code, or else `ok`, `tool_error` or `protocol_error`.
    pub fn outcome(&self) -> &str {
        self.refusal()["code"].as_str().unwrap_or(match self.result() {
            Value::Null => "protocol_error",
            result if result["isError"] == true => "tool_error",
            _ => "ok",
        })
    }
}
