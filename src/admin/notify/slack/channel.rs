//! An app's one message for each approval in a channel, kept in step with the approval.
//!
//! Any replica may post or update it. Each looks at the approval again after it has written, so the last to write
//! leaves the message right.

use serde_json::{Value, json};

use super::api;
use super::message::message;
use crate::admin::notify::news::News;
use crate::admin::notify::post::Failure;
use crate::approval::{AdminError, State};
use crate::config::SlackApp;
use crate::gateway::Gateway;
use crate::store::args;

pub async fn tell(gateway: &Gateway, app: &SlackApp, channel: &str, news: &News) -> Result<(), Failure> {
    let (store, id) = (&gateway.services().store, &news.approval.id);
    let sql = "SELECT ts FROM slack_messages WHERE approval = $1 AND channel = $2";
    if let Some(mut row) = store.read_one(sql, args![*id, channel]).await.map_err(Failure::retryable)? {
        let ts: String = row.take().map_err(Failure::permanent)?;
        return update(gateway, app, id, (channel, &ts), Value::Null).await;
    }
    // Whoever is still posting it will see that it has ended.
    if !news.opened {
        return Ok(());
    }
    let posted = current(gateway, id).await?;
    let mut arguments = posted.clone();
    arguments["channel"] = json!(channel);
    let answer = api::call(app, &app.bot_token, "chat.postMessage", &arguments).await?;
    let ts = answer["ts"].as_str().unwrap_or_default();
    let sql = "INSERT INTO slack_messages VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    store.run(sql, args![*id, channel, ts]).await.map_err(Failure::permanent)?;
    update(gateway, app, id, (channel, ts), posted).await
}

/// Rewrites the message at `ts` until it shows the approval as it stands. It is known to show `written`.
pub async fn update(
    gateway: &Gateway,
    app: &SlackApp,
    id: &str,
    (channel, ts): (&str, &str),
    mut written: Value,
) -> Result<(), Failure> {
    loop {
        let now = current(gateway, id).await?;
        if now == written {
            return Ok(());
        }
        let arguments =
            json!({ "channel": channel, "ts": ts, "text": now["text"], "blocks": now["blocks"], "parse": "none" });
        api::call(app, &app.bot_token, "chat.update", &arguments).await?;
        written = now;
    }
}

async fn current(gateway: &Gateway, id: &str) -> Result<Value, Failure> {
    let shown = gateway.services().approvals.show(id).await.map_err(|error| match error {
        AdminError::Store(_) => Failure::retryable(error),
        _ => Failure::permanent(error),
    })?;
    let news = News::new(gateway, shown.approval.clone(), shown.approval.state == State::Pending);
    Ok(message(&news, Some(&shown)))
}
