//! Requests for budget that wait while a transaction runs, and then share the next one.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::ledger::{self, Answer, Request};
use crate::store::{Error, QUEUE_TIMEOUT, Store};

pub(super) const MAX_WAITING: usize = 10_000;
/// A transaction takes no more requests once it has this many budgets, which keeps its locks brief.
const MAX_BUDGETS: usize = 64;

/// `None` while no task serves it.
#[derive(Default)]
pub(super) struct Queue(Mutex<Option<VecDeque<Waiter>>>);

struct Waiter {
    request: Request,
    since: Instant,
    reply: oneshot::Sender<Answer>,
}

impl Queue {
    /// The request is carried out whether or not its answer is awaited.
    pub fn ask(self: &Arc<Self>, store: &Store, request: Request) -> impl Future<Output = Answer> + use<> {
        let (reply, answer) = oneshot::channel();
        let mut queue = self.0.lock();
        let (is_served, waiting) = (queue.is_some(), queue.get_or_insert_default());
        if waiting.len() < MAX_WAITING {
            waiting.push_back(Waiter { request, since: Instant::now(), reply });
        } else {
            let _ = reply.send(Err(Error::Unavailable(format!("it is overloaded: {MAX_WAITING} charges are waiting"))));
        }
        drop(queue);
        if !is_served {
            store.spawn(self.clone().serve(store.clone()));
        }
        async { answer.await.unwrap_or_else(|_| Err(Error::stopping())) }
    }

    async fn serve(self: Arc<Self>, store: Store) {
        while self.0.lock().take_if(|waiting| waiting.is_empty()).is_none() {
            // Beginning takes a while, so those who come meanwhile are in time.
            let tx = store.write().await;
            let (requests, mut replies) = self.next_batch();
            let answers = async { ledger::settle(tx?, &requests).await }.await.unwrap_or_else(|error| {
                // Or each batch in turn would wait for a store that is away.
                if matches!(error, Error::Unavailable(_)) {
                    replies.extend(self.0.lock().iter_mut().flat_map(std::mem::take).map(|waiter| waiter.reply));
                }
                replies.iter().map(|_| Err(error.clone())).collect()
            });
            for (reply, answer) in replies.into_iter().zip(answers) {
                let _ = reply.send(answer);
            }
        }
    }

    fn next_batch(&self) -> (Vec<Request>, Vec<oneshot::Sender<Answer>>) {
        let (mut requests, mut replies, mut budgets) = (Vec::new(), Vec::new(), HashSet::<String>::new());
        let mut queue = self.0.lock();
        while budgets.len() < MAX_BUDGETS
            && let Some(Waiter { request, since, reply }) = queue.as_mut().and_then(VecDeque::pop_front)
        {
            if since.elapsed() > QUEUE_TIMEOUT {
                let _ = reply.send(Err(Error::overloaded()));
                continue;
            }
            budgets.extend(request.budgets().map(str::to_owned));
            requests.push(request);
            replies.push(reply);
        }
        (requests, replies)
    }
}
