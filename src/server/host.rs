//! The shell of a minimal, stateless MCP server in both eras, for the servers that Tidegate plays itself.

use std::io;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{Request, StatusCode, header};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;

use super::edge;
use super::listen::Listener;
use crate::config::File;
use crate::mcp::{self, Era, Message, Method, code, headers, reply};
use crate::wire::json;

/// What a hosted server says to a request, as JSON text.
pub enum Answer {
    Result(String),
    Error(String),
    NoSuchMethod,
}

#[derive(Clone)]
pub struct Host {
    name: &'static str,
    capabilities: serde_json::Value,
    answer: Arc<dyn Fn(&Message) -> Answer + Send + Sync>,
}

impl Host {
    /// `answer` sees every request but the handshake and pings.
    pub fn new(
        name: &'static str,
        capabilities: serde_json::Value,
        answer: impl Fn(&Message) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self { name, capabilities, answer: Arc::new(answer) }
    }

    /// Serves Streamable HTTP at `/mcp` until `stop`.
    pub async fn serve_http(self, listener: Listener, stop: CancellationToken) {
        let post = axum::routing::post(async move |parts: http::request::Parts, body: Bytes| {
            if let Err(cause) = edge::check(&Request::from_parts(parts, ()), &File::default()) {
                return (StatusCode::FORBIDDEN, cause).into_response();
            }
            match self.reply_to(body.into()) {
                Some(reply) => ([(header::CONTENT_TYPE, headers::JSON)], reply).into_response(),
                None => StatusCode::ACCEPTED.into_response(),
            }
        });
        let router = axum::Router::new().route("/mcp", post).layer(DefaultBodyLimit::max(mcp::MAX_MESSAGE));
        listener.serve(|_| router.clone(), stop).await;
    }

    /// Serves standard input and output until the input ends.
    pub async fn serve_stdio(self) -> io::Result<()> {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), mcp::MAX_MESSAGE);
        let (mut lines, mut out) = (FramedRead::new(tokio::io::stdin(), codec), tokio::io::stdout());
        while let Some(line) = lines.next().await {
            let line = line.map_err(io::Error::other)?;
            if let Some(reply) =
                Some(line).filter(|line| !line.trim_ascii().is_empty()).and_then(|line| self.reply_to(line.into()))
            {
                out.write_all((reply.replace(['\r', '\n'], " ") + "\n").as_bytes()).await?;
                out.flush().await?;
            }
        }
        Ok(())
    }

    fn reply_to(&self, bytes: Vec<u8>) -> Option<String> {
        let message = match Message::read(bytes) {
            Ok(message) => message,
            Err(bad) => return Some(reply::error(bad.summary.id.as_deref(), bad.code, &bad.cause, None)),
        };
        let id = message.request_id()?;
        let server = json!({ "name": self.name, "version": env!("CARGO_PKG_VERSION") });
        let answer = match message.method() {
            Method::Initialize => {
                let asked = message.at(&["params", "protocolVersion"]).and_then(json::string);
                let version = asked.as_deref().filter(|asked| mcp::LEGACY_VERSIONS.contains(asked));
                let version = version.unwrap_or(mcp::LEGACY_VERSION);
                let result =
                    json!({ "protocolVersion": version, "capabilities": self.capabilities, "serverInfo": server });
                Answer::Result(result.to_string())
            }
            Method::Discover => {
                let meta = json!({ "io.modelcontextprotocol/serverInfo": server });
                let result = json!({ "supportedVersions": [mcp::MODERN_VERSION], "capabilities": self.capabilities, "_meta": meta });
                Answer::Result(result.to_string())
            }
            Method::Ping => Answer::Result("{}".into()),
            _ => (self.answer)(&message),
        };
        Some(match answer {
            Answer::Result(result) => reply::result(id, &with_modern_fields(result, &message)),
            Answer::Error(error) => reply::error_text(Some(id), &error),
            Answer::NoSuchMethod => reply::error(Some(id), code::NO_SUCH_METHOD, "Method not found", None),
        })
    }
}

/// Adds the fields that the modern era requires, where the result lacks them.
fn with_modern_fields(mut result: String, request: &Message) -> String {
    if request.version().is_none_or(|version| Era::of(&version) == Era::Legacy) {
        return result;
    }
    let cacheable = !matches!(request.method(), Method::ToolsCall | Method::PromptsGet | Method::Complete);
    let fields = [("resultType", "\"complete\""), ("ttlMs", "0"), ("cacheScope", "\"private\"")];
    for (key, value) in fields.into_iter().take(if cacheable { 3 } else { 1 }) {
        if json::at(&result, &[key]).is_none() {
            result = json::set(&result, &[key], value).unwrap_or(result);
        }
    }
    result
}
