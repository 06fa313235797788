//! A client of any front as one line of messages each way, which is all that stdio and HTTP+SSE have.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::harness::{Client, Era, Events, Gateway, PATIENCE, Reply};

pub struct Line {
    /// Builds the messages, and carries them on the HTTP fronts.
    pub client: Client,
    front: Front,
}

enum Front {
    Http(Option<Box<Events>>),
    Sse(Box<dyn futures_util::Stream<Item = sse_stream::Sse> + Unpin>),
    Stdio(Box<(Child, Lines<BufReader<ChildStdout>>)>),
}

impl Line {
    pub async fn http(gateway: &Gateway, era: Era) -> Self {
        Self { client: gateway.client(era).initialized().await, front: Front::Http(None) }
    }

    /// Connected, before any handshake.
    pub async fn sse(gateway: &Gateway, era: Era) -> Self {
        use futures_util::StreamExt;
        let mut client = gateway.client(era);
        let response =
            client.http.get(format!("{}/app/sse", gateway.url)).bearer_auth(&client.key).send().await.unwrap();
        let mut events =
            Box::pin(sse_stream::SseStream::from_bytes_stream(response.bytes_stream()).filter_map(async |it| it.ok()));
        let endpoint = events.next().await.unwrap();
        assert_eq!(endpoint.event.as_deref(), Some("endpoint"));
        client.url = url::Url::parse(&client.url).unwrap().join(&endpoint.data.unwrap()).unwrap().into();
        Self { client, front: Front::Sse(Box::new(events)) }
    }

    /// `tidegate run` in the gateway's folder, before any handshake. It has a home and a port of its own, and unless
    /// the test says otherwise, no browser.
    pub fn run(gateway: &Gateway, era: Era, args: &[&str]) -> Self {
        let admin: &[&str] = if args.contains(&"--admin") { &[] } else { &["--admin", "127.0.0.1:0"] };
        let mut command = gateway.command(&[&["run"], admin, args].concat());
        command.env("HOME", gateway.path("home")).env_remove("XDG_CONFIG_HOME").env("BROWSER", gateway.path("browser"));
        Self::of(gateway, era, command)
    }

    /// Any command that speaks stdio, before any handshake.
    pub fn of(gateway: &Gateway, era: Era, mut command: tokio::process::Command) -> Self {
        let stderr = std::fs::File::options().create(true).append(true).open(gateway.path("stderr")).unwrap();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { client: gateway.client(era), front: Front::Stdio(Box::new((child, lines))) }
    }

    pub async fn initialized(mut self) -> Self {
        if self.client.era == Era::Legacy {
            let (info, capabilities) = (json!({ "name": "test", "version": "1" }), &self.client.capabilities);
            let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info });
            let reply = self.request("initialize", params).await;
            assert!(reply.result().is_object(), "{reply:?}");
            self.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        }
        self
    }

    pub async fn send(&mut self, message: &Value) {
        match &mut self.front {
            Front::Http(events) => *events = Some(Box::new(self.client.send(message).await)),
            Front::Sse(_) => {
                let post = self.client.http.post(&self.client.url).bearer_auth(&self.client.key).json(message);
                assert_eq!(post.send().await.unwrap().status(), 202);
            }
            Front::Stdio(_) => self.write(format!("{message}\n").as_bytes()).await,
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.process().stdin.as_mut().unwrap().write_all(bytes).await.unwrap();
    }

    /// The next message. Anything on standard output that is not JSON fails the test.
    pub async fn next(&mut self) -> Option<Value> {
        let next = async {
            let text = match &mut self.front {
                Front::Http(events) => return events.as_mut()?.next().await,
                Front::Sse(events) => futures_util::StreamExt::next(events).await?.data?,
                Front::Stdio(process) => process.1.next_line().await.unwrap()?,
            };
            Some(serde_json::from_str(&text).unwrap())
        };
        tokio::time::timeout(PATIENCE, next).await.expect("no message came")
    }

    /// The messages up to the next response.
    pub async fn reply(&mut self) -> Reply {
        let mut messages: Vec<Value> = Vec::new();
        while messages.last().is_none_or(|last| last["method"].is_string()) {
            messages.push(self.next().await.expect("the line ended"));
        }
        Reply { status: http::StatusCode::OK, headers: http::HeaderMap::new(), raw: String::new(), messages }
    }

    /// Sends a request and gives its id.
    pub async fn start(&mut self, method: &str, params: Value) -> Value {
        let message = self.client.message(method, params);
        self.send(&message).await;
        message["id"].clone()
    }

    pub async fn start_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.start("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Reply {
        let id = self.start(method, params).await;
        let reply = self.reply().await;
        assert_eq!(reply.message()["id"], id, "{reply:?}");
        reply
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    pub fn process(&mut self) -> &mut Child {
        let Front::Stdio(process) = &mut self.front else { panic!("this line is not to `run`") };
        &mut process.0
    }
}
