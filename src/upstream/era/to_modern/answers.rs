//! Brings a legacy client's answers and cancellations, each of which is a request of its own, to the call that awaits
//! them. An answer that reaches another replica goes through the store.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::Utc;
use dashmap::DashMap;
use tokio::sync::oneshot;

use super::session::Session;
use crate::backoff::Backoff;
use crate::mcp::Message;
use crate::store::{self, Store, Tally, args, row_id};
use crate::upstream::era::envelope::PROCESS;
use crate::upstream::failure::Failure;
use crate::wire::json;

const PREFIX: &str = "tidegate-input-";
/// How often a call looks in the store for its answer.
const LOOK: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// How long an answer waits there.
const CARRIED_FOR: Duration = Duration::from_secs(60);
const MAX_CARRIED: usize = 1 << 20;
const MAX_CARRIED_PER_KEY: i64 = 256;

/// A session's number, and the id of a question or of a request.
type Address = (u64, String);

pub struct Answers {
    /// Each with the number of its waiter, since a client may reuse an id. Plans limit the calls that wait.
    waiting: DashMap<Address, (u64, oneshot::Sender<String>)>,
    count: AtomicU64,
    store: Store,
}

/// Awaits one message, until it is dropped.
pub struct Waiter {
    answers: Arc<Answers>,
    address: Address,
    number: u64,
    receiver: oneshot::Receiver<String>,
}

impl Answers {
    pub fn new(store: &Store) -> Self {
        Self { waiting: DashMap::new(), count: AtomicU64::new(0), store: store.clone() }
    }

    /// A new question's id as JSON text, and what awaits its answer.
    pub fn ask(self: &Arc<Self>, session: &Session) -> (String, Waiter) {
        let id = format!("{PREFIX}{}-{:032x}", *PROCESS, fastrand::u128(..));
        (json::quote(&id), self.wait((session.number, id)))
    }

    /// What awaits the cancellation of the client's request `id`.
    pub fn cancellation(self: &Arc<Self>, session: &Session, id: &str) -> Waiter {
        self.wait(request_address(session, id))
    }

    pub fn cancel(&self, session: &Session, id: &str) {
        self.wake(&request_address(session, id), String::new());
    }

    /// An answer that nothing awaits is dropped, as a server would drop it.
    pub async fn deliver(&self, key: &str, session: &Session, answer: &Message) -> Result<(), Failure> {
        let id = answer.id().and_then(json::string).unwrap_or_default();
        let Some(asker) = id.strip_prefix(PREFIX) else { return Ok(()) };
        let address = (session.number, id.to_string());
        if asker.starts_with(&*PROCESS) {
            self.wake(&address, answer.text().to_owned());
            return Ok(());
        }
        self.carry(key, &address, answer.text()).await.map_err(|error| {
            Failure::unsent(format!(
                "the call waits on another replica, and the answer can't be carried there: {error}"
            ))
        })
    }

    fn wait(self: &Arc<Self>, address: Address) -> Waiter {
        let ((sender, receiver), number) = (oneshot::channel(), self.count.fetch_add(1, Relaxed));
        self.waiting.insert(address.clone(), (number, sender));
        Waiter { answers: self.clone(), address, number, receiver }
    }

    fn wake(&self, address: &Address, message: String) {
        if let Some((_, (_, waiter))) = self.waiting.remove(address) {
            let _ = waiter.send(message);
        }
    }

    /// An answer that is too large is replaced by an error that says so, which ends its call.
    async fn carry(&self, key: &str, address: &Address, answer: &str) -> store::Result<()> {
        const TOO_LARGE: &str = r#"{"error":{"message":"the answer reached another replica, and is over 1 MiB"}}"#;
        let body = if answer.len() <= MAX_CARRIED { answer } else { TOO_LARGE };
        let (tally, expires) = (Tally::name("answers", key), Utc::now() + CARRIED_FOR);
        let mut tx = self.store.write().await?;
        let sql = "INSERT INTO answers VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING id";
        if tx.one(sql, args![row_of(address), body, tally, expires]).await?.is_some()
            && tx.tally(&tally, 1, 0).await?.entries > MAX_CARRIED_PER_KEY
        {
            return Err(store::Error::Full(format!("{MAX_CARRIED_PER_KEY} of this key's answers are on their way")));
        }
        tx.commit().await
    }

    async fn collect(&self, row: &str) -> store::Result<Option<String>> {
        if self.store.read_one("SELECT id FROM answers WHERE id = $1", args![row]).await?.is_none() {
            return Ok(None);
        }
        let mut tx = self.store.write().await?;
        let Some(mut found) = tx.one("DELETE FROM answers WHERE id = $1 RETURNING body, tally", args![row]).await?
        else {
            return Ok(None);
        };
        let (body, tally): (String, String) = (found.take()?, found.take()?);
        tx.tally(&tally, -1, 0).await?;
        tx.commit().await.map(|()| Some(body))
    }
}

impl Waiter {
    /// The message, if it comes to this process.
    pub async fn here(&mut self) -> String {
        match (&mut self.receiver).await {
            Ok(message) => message,
            Err(_) => std::future::pending().await,
        }
    }

    /// The answer, whichever replica it comes to.
    pub async fn anywhere(mut self) -> String {
        let (answers, row) = (self.answers.clone(), row_of(&self.address));
        let carried = async {
            let mut backoff = LOOK;
            loop {
                tokio::time::sleep(backoff.next_pause()).await;
                if let Ok(Some(answer)) = answers.collect(&row).await {
                    return answer;
                }
            }
        };
        tokio::select! {
            answer = self.here() => answer,
            answer = carried => answer,
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.answers.waiting.remove_if(&self.address, |_, (number, _)| *number == self.number);
    }
}

/// An id is matched by its value, however it is escaped. A string keeps its quotes, so no question has this address.
fn request_address(session: &Session, id: &str) -> Address {
    (session.number, json::string(id).map_or_else(|| id.to_owned(), |id| json::quote(&id)))
}

fn row_of((session, id): &Address) -> String {
    row_id(&[&session.to_le_bytes(), id.as_bytes()])
}
