//! Telling people that an approval has opened or ended, by signed webhook or in Slack.
//!
//! A notification carries masked arguments and a link to a page that asks for a sign-in. It carries no authority:
//! a button in Slack acts with the rights of whoever presses it.

mod news;
mod post;
mod queue;
mod slack;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use crate::approval::Notice;
use crate::config::{Notify, Upstream};
use crate::gateway::Gateway;
use news::News;
use queue::Queue;

const LOOK_FOR_RECEIVERS: Duration = Duration::from_secs(1);

/// Hands each notice to the receivers in the config, and takes answers from Slack, for ever.
pub async fn deliver(gateway: Arc<Gateway>) {
    tokio::spawn(slack::listen(gateway.clone()));
    let mut notices = std::pin::pin!(gateway.services().approvals.notices());
    let mut queues: Vec<(Notify, Queue)> = Vec::new();
    loop {
        // One process gets each notice, so a process with nobody to tell must leave them to the others.
        while gateway.config().file.notify.is_empty() {
            queues.clear();
            tokio::time::sleep(LOOK_FOR_RECEIVERS).await;
        }
        let Some(notice) = notices.next().await else { return };
        let config = gateway.config();
        let opened = matches!(notice, Notice::Opened(_));
        let (Notice::Opened(approval) | Notice::Ended(approval)) = notice;
        let news = Arc::new(News::new(&gateway, approval, opened));

        queues.retain(|(receiver, _)| config.file.notify.contains(receiver));
        for receiver in &config.file.notify {
            if !queues.iter().any(|(known, _)| known == receiver) {
                queues.push((receiver.clone(), Queue::start(gateway.clone(), receiver.to.clone())));
            }
        }
        let (upstream, groups) = (Upstream::name_in(&news.approval.upstream), &news.approval.groups);
        let told = queues.iter().filter(|(receiver, _)| receiver.only.has_call(upstream, groups));
        told.for_each(|(_, queue)| queue.push(&news));
    }
}
