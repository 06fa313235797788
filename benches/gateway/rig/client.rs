//! One MCP connection with one request at a time.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use memchr::memmem;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::http::{Connection, Head, Io};
use super::{Answer, Call, Expect, fresh_tag};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Era {
    Modern,
    /// Each connection opens a session.
    Legacy,
}

#[derive(Clone)]
pub enum Wire {
    Plain,
    Tls(TlsConnector),
    Http2(TlsConnector),
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub upstream: &'static str,
    pub key: String,
    pub era: Era,
    pub wire: Wire,
}

enum Link {
    Http1(Connection),
    Http2(http2::SendRequest<Full<Bytes>>),
    Stdio(Connection),
}

pub struct Client {
    link: Link,
    era: Era,
    path: String,
    /// Header lines, each with its line end.
    headers: String,
    head: Head,
    id: u64,
    call: Call,
    arguments: String,
}

impl Client {
    /// Opens a connection that will make `call` again and again.
    pub async fn connect(endpoint: &Endpoint, call: Call) -> Result<Self> {
        let Endpoint { address, upstream, key, era, wire } = endpoint;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let link = match wire {
            Wire::Plain => Link::Http1(Connection::new(socket)),
            Wire::Tls(tls) => Link::Http1(Connection::new(tls.connect(address.ip().into(), socket).await?)),
            Wire::Http2(tls) => {
                let socket = TokioIo::new(tls.connect(address.ip().into(), socket).await?);
                let (sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
                tokio::spawn(connection);
                Link::Http2(sender)
            }
        };
        let mut headers = format!(
            "authorization: Bearer {key}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\n"
        );
        let path = if let Link::Http2(_) = link {
            format!("https://{address}/mcp/{upstream}")
        } else {
            headers += &format!("host: {address}\r\n");
            format!("/mcp/{upstream}")
        };
        Self::open(link, *era, path, headers, call).await
    }

    pub async fn over_stdio(pipes: impl Io + 'static, call: Call) -> Result<Self> {
        Self::open(Link::Stdio(Connection::new(pipes)), Era::Legacy, String::new(), String::new(), call).await
    }

    async fn open(link: Link, era: Era, path: String, headers: String, call: Call) -> Result<Self> {
        let arguments = call.arguments();
        let mut client = Self { link, era, path, headers, head: Head::default(), id: 0, call, arguments };
        if era == Era::Legacy {
            client.initialize().await?;
        } else {
            client.headers += &format!("mcp-protocol-version: 2026-07-28\r\nmcp-method: {}\r\n", call.method);
            if call.method == "tools/call" {
                client.headers += &format!("mcp-name: {}\r\n", call.tool);
            }
        }
        Ok(client)
    }

    async fn initialize(&mut self) -> Result<()> {
        let params =
            r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
        self.exchange(format!(r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{params}}}"#)).await?;
        self.headers += "mcp-protocol-version: 2025-11-25\r\n";
        let initialized = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        if let Link::Stdio(pipes) = &mut self.link {
            return pipes.write(format!("{initialized}\n").as_bytes()).await;
        }
        self.headers += &format!("mcp-session-id: {}\r\n", self.head.get("mcp-session-id").context("no session")?);
        self.exchange(initialized.into()).await.map(drop)
    }

    /// Makes the call with a fresh tag, and checks the answer.
    pub async fn call(&mut self, expect: Expect) -> Result<()> {
        self.send(fresh_tag()).await?.check(&self.call, expect)
    }

    pub async fn send(&mut self, tag: String) -> Result<Answer> {
        let body = self.body(&tag);
        Ok(Answer { message: last_message(self.exchange(body).await?), id: self.id, tag })
    }

    /// Sends the call and waits only for the head of the response, which must open a stream.
    pub async fn begin(&mut self, tag: &str) -> Result<()> {
        let request = self.request(tag);
        let Link::Http1(connection) = &mut self.link else { bail!("only HTTP/1.1 can leave a response unread") };
        connection.write(request.as_bytes()).await?;
        self.head = connection.head().await?;
        if self.head.get("content-type") != Some("text/event-stream") {
            bail!("expected a stream, got {}", String::from_utf8_lossy(&connection.body(&self.head).await?));
        }
        Ok(())
    }

    /// Reads the rest of the response to `begin`.
    pub async fn finish(&mut self, tag: String) -> Result<Answer> {
        let Link::Http1(connection) = &mut self.link else { bail!("only HTTP/1.1 can leave a response unread") };
        Ok(Answer { message: last_message(connection.body(&self.head).await?.freeze()), id: self.id, tag })
    }

    /// The next call as HTTP/1.1 text.
    pub fn request(&mut self, tag: &str) -> String {
        let body = self.body(tag);
        self.request_head(&body) + &body
    }

    fn request_head(&self, body: &str) -> String {
        format!("POST {} HTTP/1.1\r\n{}content-length: {}\r\n\r\n", self.path, self.headers, body.len())
    }

    fn body(&mut self, tag: &str) -> String {
        const META: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
        self.id += 1;
        let Self { id, arguments, call: Call { method, tool, .. }, .. } = self;
        let (comma, meta) = if self.era == Era::Modern { (",", META) } else { ("", "") };
        let params = match *method {
            "tools/call" => format!(r#""name":"{tool}","arguments":{{"tag":"{tag}",{arguments}}}{comma}"#),
            "subscriptions/listen" => format!(r#""notifications":{{"toolsListChanged":true}}{comma}"#),
            _ => String::new(),
        };
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}{meta}}}}}"#)
    }

    async fn exchange(&mut self, body: String) -> Result<Bytes> {
        let head = self.request_head(&body);
        match &mut self.link {
            Link::Http1(connection) => {
                connection.write(head.as_bytes().chain(body.as_bytes())).await?;
                self.head = connection.head().await?;
                let (status, body) = (self.head.first_line(), connection.body(&self.head).await?);
                ensure!(status.starts_with("HTTP/1.1 20"), "{status}: {}", String::from_utf8_lossy(&body));
                Ok(body.freeze())
            }
            Link::Http2(sender) => {
                let fields = self.headers.lines().filter_map(|line| line.split_once(": "));
                let request = fields.fold(http::Request::post(&self.path), |so_far, it| so_far.header(it.0, it.1));
                Ok(sender.send_request(request.body(body.into())?).await?.collect().await?.to_bytes())
            }
            Link::Stdio(pipes) => {
                pipes.write((body + "\n").as_bytes()).await?;
                let line = pipes.through(b"\n").await?.freeze();
                Ok(line.slice_ref(line.trim_ascii_end()))
            }
        }
    }
}

/// A JSON body itself, or the data of an event stream's last event.
fn last_message(body: Bytes) -> Bytes {
    let start = (!body.starts_with(b"{")).then(|| memmem::rfind(&body, b"data: {")).flatten();
    start.map_or(body.clone(), |start| body.slice_ref(body[start + "data: ".len()..].trim_ascii_end()))
}
