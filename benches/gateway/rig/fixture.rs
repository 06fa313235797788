//! The upstream: it answers both eras, over HTTP or stdio, with a result of the size and shape that the call asks for.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

use super::http::Connection;
use super::{Era, Reply, Shape, free_address, fresh_tag, payload};

/// The class of each tool is plain from its name and annotations.
pub const READ: &str = "get_text";
pub const WRITE: &str = "add_note";
pub const PAY: &str = "send_payment";
pub const DELETE: &str = "delete_project";

pub struct Fixture {
    tools: Bytes,
    /// Gets a line `TOOL TAG` for each call, before the call is answered.
    ledger: Option<File>,
    /// The one era that it speaks, if not both.
    only: Option<Era>,
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    name: &'a str,
    arguments: Arguments<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    tag: &'a str,
    bytes: usize,
    shape: Shape,
    reply: Reply,
}

impl Fixture {
    pub fn new(tool_count: usize, ledger: Option<&Path>) -> Result<Self> {
        let named = [(READ, true, false), (WRITE, false, false), (PAY, false, true), (DELETE, false, true)];
        let mut tools = Vec::from(named.map(|(name, reads, destroys)| tool(name, reads, destroys)));
        let row = json!({"id": {"type": "integer"}, "title": {"type": "string"}, "total": {"type": "number"}});
        tools[0]["inputSchema"]["properties"]["rows"] =
            json!({"type": "array", "items": {"type": "object", "properties": row, "required": ["id"]}});
        tools.extend((tools.len()..tool_count).map(|n| tool(&format!("get_report_{n}"), true, false)));
        let list = json!({"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private", "tools": tools});
        let ledger = ledger.map(|path| File::options().create(true).append(true).open(path)).transpose()?;
        Ok(Self { tools: format!("{list}}}").into(), ledger, only: None })
    }

    /// Turns the other era away, so that the gateway must translate for its clients.
    pub fn only(self, era: Era) -> Self {
        Self { only: Some(era), ..self }
    }

    /// Serves on the current runtime until that ends.
    pub fn spawn(self) -> Result<SocketAddr> {
        let address = free_address()?;
        tokio::spawn(self.serve_http(listen(address)?));
        Ok(address)
    }

    pub async fn serve_http(self, listener: TcpListener) -> Result<()> {
        let fixture = Arc::new(self);
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            tokio::spawn(fixture.clone().converse(Connection::new(socket)));
        }
    }

    pub fn serve_stdio(self) -> Result<()> {
        for line in std::io::stdin().lines() {
            if let Some((opening, rest)) = self.respond(&serde_json::from_str(&line?)?)? {
                std::io::stdout().write_all(&[opening.as_bytes(), &rest, b"\n"].concat())?;
            }
        }
        Ok(())
    }

    async fn converse(self: Arc<Self>, mut connection: Connection) -> Result<()> {
        const STREAM: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        const EVENT: &str = "event: message\ndata: ";
        loop {
            let head = connection.head().await?;
            let body = connection.body(&head).await?;
            if !head.first_line().starts_with("POST") {
                connection.write(&b"HTTP/1.1 405 Method Not Allowed\r\ncontent-length: 0\r\n\r\n"[..]).await?;
                continue;
            }
            if self.only == Some(Era::Legacy) && head.get("mcp-protocol-version") == Some("2026-07-28") {
                connection.write(&b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n"[..]).await?;
                continue;
            }
            let request: Request = serde_json::from_slice(&body)?;
            if request.method == "subscriptions/listen" {
                connection.write(STREAM.as_bytes().chain(&b"8\r\n: open\n\n\r\n"[..])).await?;
                continue;
            }
            let Some((opening, mut rest)) = self.respond(&request)? else {
                connection.write(&b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n"[..]).await?;
                continue;
            };
            let (length, reply) = (opening.len() + rest.len(), request.params.arguments.reply);
            let (start, mut end) = if reply == Reply::Json {
                let session = (request.method == "initialize" && self.only != Some(Era::Modern))
                    .then(|| format!("mcp-session-id: {}\r\n", fresh_tag()));
                let fields = format_args!("content-length: {length}\r\n{}", session.unwrap_or_default());
                (format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n{fields}\r\n{opening}"), "")
            } else {
                (format!("{STREAM}{:x}\r\n{EVENT}{opening}", EVENT.len() + length + 2), "\n\n\r\n0\r\n\r\n")
            };
            if reply == Reply::Torn {
                (rest, end) = (rest.slice(..rest.len() / 2), "");
            }
            connection.write(start.as_bytes().chain(rest).chain(end.as_bytes())).await?;
            ensure!(reply != Reply::Torn, "torn on request");
        }
    }

    /// A response in two parts, so that the large one is never copied. A notification gets none.
    fn respond(&self, request: &Request) -> Result<Option<(String, Bytes)>> {
        let Some(id) = request.id else { return Ok(None) };
        if let ("initialize", Some(Era::Modern)) | ("server/discover", Some(Era::Legacy)) = (request.method, self.only)
        {
            let error = r#"{"code":-32601,"message":"Method not found"}}"#;
            return Ok(Some((format!(r#"{{"jsonrpc":"2.0","id":{id},"error":"#), error.into())));
        }
        let rest = match request.method {
            "tools/call" => {
                let Arguments { tag, bytes, shape, .. } = request.params.arguments;
                if let Some(mut ledger) = self.ledger.as_ref() {
                    ledger.write_all(format!("{} {tag}\n", request.params.name).as_bytes())?;
                }
                let mut opening = payload::opening(id, tag);
                if self.only == Some(Era::Legacy) {
                    opening = opening.replacen(r#""resultType":"complete","#, "", 1);
                }
                return Ok(Some((opening, payload::rest(shape, bytes))));
            }
            "tools/list" => self.tools.clone(),
            "initialize" => {
                r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"fixture","version":"1"}}}"#.into()
            }
            "server/discover" => {
                r#"{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}}"#.into()
            }
            _ => r#"{"resultType":"complete"}}"#.into(),
        };
        Ok(Some((format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#), rest)))
    }
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(4096)?)
}

fn tool(name: &str, reads: bool, destroys: bool) -> Value {
    json!({
        "name": name,
        "description": "Answers with the tag and then text of the size asked for, as JSON or as an event stream.",
        "annotations": {"readOnlyHint": reads, "destructiveHint": destroys},
        "inputSchema": {
            "type": "object",
            "properties": {
                "tag": {"type": "string", "maxLength": 64, "description": "Comes back at the head of the result."},
                "bytes": {"type": "integer", "minimum": 0, "description": "The size of the result."},
                "shape": {"type": "string", "enum": ["text", "items"]},
                "reply": {"type": "string", "enum": ["json", "sse", "torn"]},
                "note": {"type": "string", "description": "Ignored."},
            },
            "required": ["tag", "bytes"],
            "additionalProperties": false,
        },
    })
}
