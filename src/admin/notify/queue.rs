//! One receiver's notifications, sent in order and retried. A receiver that is down delays no other, and no call.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::news::News;
use super::post::{Failure, post};
use super::{slack, webhook};
use crate::backoff::Backoff;
use crate::config::Receiver;
use crate::gateway::Gateway;

const MAX_QUEUED: usize = 1_000;
const MAX_RETRIES: usize = 8;
const MAX_PAUSE: Duration = Duration::from_secs(120);
const PAUSES: Backoff = Backoff::new(Duration::from_millis(1500), MAX_PAUSE);
/// A notification that has waited this long gets no further retry, so that a backlog drains.
const STALE: Duration = Duration::from_secs(15 * 60);

pub struct Queue(mpsc::Sender<(Instant, Arc<News>)>);

impl Queue {
    pub fn start(gateway: Arc<Gateway>, receiver: Receiver) -> Self {
        let (sender, mut waiting) = mpsc::channel::<(Instant, Arc<News>)>(MAX_QUEUED);
        tokio::spawn(async move {
            while let Some((queued, news)) = waiting.recv().await {
                if let Err(cause) = persist(&gateway, &receiver, &news, queued + STALE).await {
                    tracing::warn!(approval = news.approval.id, cause, "a notification was not delivered");
                }
            }
        });
        Self(sender)
    }

    pub fn push(&self, news: &Arc<News>) {
        if self.0.try_send((Instant::now(), news.clone())).is_err() {
            tracing::warn!(approval = news.approval.id, "a notification was dropped: {MAX_QUEUED} are waiting");
        }
    }
}

async fn persist(gateway: &Gateway, receiver: &Receiver, news: &News, until: Instant) -> Result<(), String> {
    let mut backoff = PAUSES;
    let mut pauses = std::iter::repeat_with(|| backoff.next_pause()).take(MAX_RETRIES);
    loop {
        let Err(Failure { cause, retry }) = send(gateway, receiver, news).await else { return Ok(()) };
        match pauses.next().zip(retry).map(|(usual, asked)| usual.max(asked).min(MAX_PAUSE)) {
            Some(pause) if Instant::now() + pause < until => tokio::time::sleep(pause).await,
            _ => return Err(cause),
        }
    }
}

async fn send(gateway: &Gateway, receiver: &Receiver, news: &News) -> Result<(), Failure> {
    let mut headers = HeaderMap::new();
    let (url, body) = match receiver {
        Receiver::Webhook { url, secret } => (url, webhook::signed(news, secret, &mut headers)),
        Receiver::Slack { url } => (url, slack::message(news, None).to_string()),
        Receiver::SlackApp { app, channel } => return slack::tell(gateway, app, channel, news).await,
        Receiver::Unset(_) => return Err(Failure::permanent("a variable in `notify` is not set")),
    };
    post(url, headers, body).await.map(drop)
}
