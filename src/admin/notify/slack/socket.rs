//! Socket Mode: the gateway opens a WebSocket to Slack, over which Slack sends what people do.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::api;
use super::interaction::Interaction;
use crate::admin::notify::post::Failure;
use crate::backoff::Backoff;
use crate::config::{Receiver, SlackApp};
use crate::gateway::Gateway;
use crate::outbound::{self, Route};

const LOOK_FOR_APPS: Duration = Duration::from_secs(1);
const PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A connection that lasted this long is replaced without a pause.
const STEADY: Duration = Duration::from_secs(60);
/// After this long a silence Slack is pinged, and after as long again the connection is given up.
const SILENCE: Duration = Duration::from_secs(15);
/// How long a connection is still read once Slack has said that it will close it.
const OVERLAP: Duration = Duration::from_secs(15);
/// Past this many waiting interactions, further ones are not acknowledged, and Slack tells the user so.
const MAX_WAITING: usize = 256;
const AT_ONCE: usize = 8;

/// Keeps a connection for each app in the config, for ever.
pub async fn listen(gateway: Arc<Gateway>) {
    let mut running: Vec<(SlackApp, AbortOnDropHandle<()>)> = Vec::new();
    loop {
        let mut apps = Vec::new();
        for receiver in &gateway.config().file.notify {
            if let Receiver::SlackApp { app, .. } = &receiver.to {
                apps.push(app.clone());
            }
        }
        running.retain(|(app, _)| apps.contains(app));
        for app in apps {
            if !running.iter().any(|(known, _)| *known == app) {
                running.push((app.clone(), AbortOnDropHandle::new(tokio::spawn(stay_connected(gateway.clone(), app)))));
            }
        }
        sleep(LOOK_FOR_APPS).await;
    }
}

async fn stay_connected(gateway: Arc<Gateway>, app: SlackApp) {
    let (interactions, waiting) = mpsc::channel(MAX_WAITING);
    // In a task of its own, so that a reload can't part a decision from its audit record.
    tokio::spawn(handle(gateway, app.clone(), waiting));
    let (mut connections, mut pauses) = (JoinSet::new(), PAUSES);
    loop {
        let (started, replace) = (Instant::now(), CancellationToken::new());
        let (app, interactions, asked) = (app.clone(), interactions.clone(), replace.clone());
        connections.spawn(async move {
            let overlap_ends = async {
                asked.cancelled().await;
                sleep(OVERLAP).await;
            };
            let ended = tokio::select! {
                ended = connection(&app, &interactions, &asked) => ended,
                () = overlap_ends => Ok(()),
            };
            if let Some(Failure { cause, retry }) = ended.err().filter(|_| !asked.is_cancelled()) {
                tracing::warn!(cause, "buttons in Slack don't work until the connection is back");
                sleep(retry.unwrap_or_default().min(STEADY)).await;
            }
            asked.cancel();
        });
        replace.cancelled().await;
        while connections.try_join_next().is_some() {}
        if started.elapsed() >= STEADY {
            pauses.reset();
        } else {
            sleep(pauses.next_pause()).await;
        }
    }
}

/// Cancels `replace` when Slack asks for a new connection, and goes on reading this one until it closes.
async fn connection(
    app: &SlackApp,
    interactions: &mpsc::Sender<Interaction>,
    replace: &CancellationToken,
) -> Result<(), Failure> {
    let opened = api::call(app, &app.app_token, "apps.connections.open", &json!({})).await?;
    let scheme = if app.api.scheme() == "http" { "ws" } else { "wss" };
    let url = opened["url"].as_str().and_then(|url| Url::parse(url).ok()).filter(|url| url.scheme() == scheme);
    let url = url.ok_or_else(|| Failure::retryable("Slack gave no WebSocket's address"))?;
    let mut socket = outbound::websocket(&url, &Route::default()).await.map_err(Failure::retryable)?;
    let mut pinged = false;
    loop {
        let received = timeout(SILENCE, socket.next()).await;
        let was_pinged = std::mem::replace(&mut pinged, received.is_err());
        let reply = match received {
            Err(_) if was_pinged => return Err(Failure::retryable("Slack has gone silent")),
            Err(_) => Some(Message::Ping(Default::default())),
            Ok(None | Some(Ok(Message::Close(_)))) => return Err(Failure::retryable("Slack closed the connection")),
            Ok(Some(Err(error))) => return Err(Failure::retryable(error)),
            Ok(Some(Ok(Message::Text(text)))) => take(text.as_str(), interactions, replace)?,
            Ok(Some(Ok(_))) => None,
        };
        if let Some(reply) = reply {
            timeout(SILENCE, socket.send(reply)).await.map_err(Failure::retryable)?.map_err(Failure::retryable)?;
        }
    }
}

/// Takes one of Slack's messages, and gives its acknowledgement if it needs one.
fn take(
    text: &str,
    interactions: &mpsc::Sender<Interaction>,
    replace: &CancellationToken,
) -> Result<Option<Message>, Failure> {
    let envelope: Value = serde_json::from_str(text).unwrap_or_default();
    match (envelope["type"].as_str(), envelope["reason"].as_str()) {
        (Some("hello"), _) => tracing::info!("connected to Slack"),
        (Some("disconnect"), Some("warning" | "refresh_requested")) => replace.cancel(),
        (Some("disconnect"), _) => {
            return Err(Failure::retryable(format!("Slack disconnected: {}", envelope["reason"])));
        }
        (Some("interactive" | "slash_commands"), _) => {
            if let Ok(interaction) = Interaction::deserialize(&envelope["payload"])
                && interactions.try_send(interaction).is_err()
            {
                return Ok(None);
            }
        }
        _ => {}
    }
    Ok(envelope.get("envelope_id").map(|id| Message::text(json!({ "envelope_id": id }).to_string())))
}

async fn handle(gateway: Arc<Gateway>, app: SlackApp, mut waiting: mpsc::Receiver<Interaction>) {
    let mut running = JoinSet::new();
    while let Some(interaction) = waiting.recv().await {
        if running.len() >= AT_ONCE {
            running.join_next().await;
        }
        let (gateway, app) = (gateway.clone(), app.clone());
        running.spawn(async move {
            if let Err(Failure { cause, .. }) = interaction.handle(&gateway, &app).await {
                tracing::warn!(cause, "Slack was not told what came of a button or a command");
            }
        });
    }
    running.detach_all();
}
