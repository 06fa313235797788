//! A stand-in for Slack, built from its documentation of Socket Mode, `chat.postMessage` and `chat.update`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use crate::harness::eventually;

#[derive(Clone)]
pub struct Slack(Arc<Mutex<Workspace>>);

#[derive(Default)]
struct Workspace {
    http: String,
    socket_url: String,
    /// Every connection ever made. `None` closes one.
    sockets: Vec<mpsc::UnboundedSender<Option<Value>>>,
    /// As each now reads. Its `ts` is its place here.
    messages: Vec<Value>,
    acknowledged: Vec<Value>,
    /// With the envelope that each answers.
    private: Vec<(usize, Value)>,
    envelopes: usize,
}

impl Slack {
    pub async fn start() -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (http, sockets) = (bind().await, bind().await);
        let slack = Self(Arc::new(Mutex::new(Workspace {
            http: format!("http://{}", http.local_addr().unwrap()),
            socket_url: format!("ws://{}/link/?ticket=1", sockets.local_addr().unwrap()),
            ..Workspace::default()
        })));
        let respond = async |State(slack): State<Self>, Path(envelope): Path<usize>, Json(body): Json<Value>| {
            assert_eq!(json!([body["response_type"], body["replace_original"]]), json!(["ephemeral", false]));
            slack.0.lock().private.push((envelope, body));
        };
        let routes = axum::Router::new()
            .route("/api/{method}", axum::routing::post(api))
            .route("/respond/{envelope}", axum::routing::post(respond));
        tokio::spawn(axum::serve(http, routes.with_state(slack.clone())).into_future());
        let accepting = slack.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = sockets.accept().await {
                tokio::spawn(accepting.clone().serve(stream));
            }
        });
        slack
    }

    async fn serve(self, stream: tokio::net::TcpStream) {
        let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
        let (sender, mut outgoing) = mpsc::unbounded_channel();
        sender.send(Some(json!({ "type": "hello", "num_connections": 1 }))).unwrap();
        self.0.lock().sockets.push(sender);
        loop {
            tokio::select! {
                next = outgoing.recv() => match next.flatten() {
                    Some(message) => socket.send(Message::text(message.to_string())).await.unwrap(),
                    None => return,
                },
                received = socket.next() => match received {
                    Some(Ok(Message::Text(text))) => {
                        self.0.lock().acknowledged.push(serde_json::from_str(text.as_str()).unwrap());
                    }
                    Some(Ok(_)) => {}
                    _ => return,
                },
            }
        }
    }

    /// An entry of `notify`, without its closing brace.
    pub fn receiver(&self, channel: &str) -> String {
        let api = format!("{}/api", self.0.lock().http);
        format!("{{ slack_app: {{ channel: {channel}, bot_token: xoxb-1, app_token: xapp-1, api_url: '{api}' }}")
    }

    pub async fn connected(&self, count: usize) {
        eventually("Slack is connected to", async || (self.0.lock().sockets.len() >= count).then_some(())).await;
    }

    pub fn send(&self, socket: usize, message: Option<Value>) {
        self.0.lock().sockets[socket].send(message).unwrap();
    }

    pub fn messages(&self) -> Vec<Value> {
        self.0.lock().messages.clone()
    }

    /// Waits until a message has all of these words.
    pub async fn message(&self, words: &[&str]) -> Value {
        let has_words = |message: &Value| words.iter().all(|word| message.to_string().contains(word));
        eventually(&format!("a message says {words:?}"), async || self.messages().into_iter().find(has_words)).await
    }

    /// Delivers an envelope on each of these sockets, and gives the one private answer to it.
    async fn deliver(&self, sockets: &[usize], kind: &str, mut payload: Value) -> String {
        let (number, http) = {
            let mut workspace = self.0.lock();
            workspace.envelopes += 1;
            (workspace.envelopes, workspace.http.clone())
        };
        payload["trigger_id"] = json!(format!("{number}.1.abc"));
        payload["response_url"] = json!(format!("{http}/respond/{number}"));
        let ack = json!({ "envelope_id": format!("e-{number}") });
        for socket in sockets {
            self.send(*socket, Some(json!({ "envelope_id": ack["envelope_id"], "type": kind, "payload": payload })));
        }
        eventually("the envelope is acknowledged and answered", async || {
            let workspace = self.0.lock();
            let (_, answer) = workspace.private.iter().find(|(envelope, _)| *envelope == number)?;
            let acks = workspace.acknowledged.iter().filter(|found| **found == ack).count();
            (acks == sockets.len()).then(|| answer["text"].as_str().unwrap().to_owned())
        })
        .await
    }

    pub async fn command(&self, socket: usize, user: &str, typed: &str) -> String {
        let (command, text) = typed.trim().split_once(' ').unwrap();
        self.deliver(&[socket], "slash_commands", json!({ "user_id": user, "command": command, "text": text })).await
    }

    pub async fn press(&self, sockets: &[usize], user: &str, message: &Value, label: &str) -> String {
        let button = buttons(message).into_iter().find(|button| button["text"]["text"] == label).unwrap();
        let container = json!({ "type": "message", "channel_id": message["channel"], "message_ts": message["ts"] });
        let payload =
            json!({ "type": "block_actions", "user": { "id": user }, "container": container, "actions": [button] });
        self.deliver(sockets, "interactive", payload).await
    }
}

pub fn buttons(message: &Value) -> Vec<Value> {
    let blocks = message["blocks"].as_array().unwrap().iter();
    blocks.filter_map(|block| block["elements"].as_array()).flatten().cloned().collect()
}

async fn api(
    State(slack): State<Slack>,
    Path(method): Path<String>,
    headers: HeaderMap,
    Json(mut body): Json<Value>,
) -> Json<Value> {
    let (mut workspace, refuse) = (slack.0.lock(), |error: &str| Json(json!({ "ok": false, "error": error })));
    let token = if method == "apps.connections.open" { "Bearer xapp-1" } else { "Bearer xoxb-1" };
    if headers["authorization"] != token {
        return refuse("not_allowed_token_type");
    }
    let mut texts = body["blocks"].as_array().into_iter().flatten().filter_map(|block| block["text"]["text"].as_str());
    if texts.any(|text| !(1..=3000).contains(&text.chars().count())) {
        return refuse("invalid_blocks");
    }
    match method.as_str() {
        "apps.connections.open" => return Json(json!({ "ok": true, "url": workspace.socket_url })),
        "chat.postMessage" => {
            body["ts"] = json!(format!("{}.000100", workspace.messages.len()));
            workspace.messages.push(body.clone());
        }
        "chat.update" => {
            let is_it = |message: &&mut Value| message["ts"] == body["ts"] && message["channel"] == body["channel"];
            let Some(message) = workspace.messages.iter_mut().find(is_it) else { return refuse("message_not_found") };
            *message = body.clone();
        }
        _ => return refuse("unknown_method"),
    }
    Json(json!({ "ok": true, "channel": body["channel"], "ts": body["ts"] }))
}
