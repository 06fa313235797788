//! Calls whose server has asked the client something, and which wait in this process for the client's next round.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::call::Call;
use super::results::{input_request, input_required};
use crate::mcp::{self, code, reply};
use crate::message::Message;
use crate::units::Span;
use crate::upstream::cleared::Cleared;
use crate::upstream::era::envelope::{Envelope, MAX_QUESTIONS, PROCESS, object};
use crate::upstream::era::sender::{Legacy, Sender};
use crate::upstream::failure::Failure;
use crate::wire::{json, strict};

const PREFIX: &str = "tidegate-round-";
/// The key of the one question in a round.
const QUESTION: &str = "question";
const MAX_PARKED: usize = 4096;
const MAX_PARKED_PER_KEY: usize = 256;
/// The most bytes of questions that are kept, to be asked again if a retry has no answer.
const MAX_KEPT: usize = 64 << 20;

const ELSEWHERE: &str = "the call waits for this answer in another gateway process: another replica, or one that has \
    stopped. The answer was not passed on. The load balancer must send each client to one replica";

/// By `requestState`.
#[derive(Default)]
pub struct Parked(Mutex<HashMap<String, Entry>>);

struct Entry {
    key: String,
    /// Of the request, which a retry must repeat.
    digest: [u8; 32],
    /// The id of the server's question, as JSON text.
    question_id: String,
    /// The `input_required` result, as JSON text.
    asked: String,
    wake: oneshot::Sender<()>,
    task: JoinHandle<Option<Call>>,
}

pub enum Resumed {
    Running(Box<Call>),
    /// The retry brought no answer, and gets this result again.
    Unanswered(String),
}

/// Whether this is a state that was given out for this upstream, unchanged. It then has a true story to be told, even
/// if its call is gone. One from a Tidegate further on is for another upstream.
pub fn is_state(state: &str, cleared: &Cleared) -> bool {
    state.starts_with(PREFIX) && state.rsplit_once('-').is_some_and(|(name, sum)| sum == checksum(name, cleared))
}

impl Parked {
    /// Gives the result that asks the client. The call waits for the upstream's `timeout`, and is then cancelled.
    pub async fn park(self: &Arc<Self>, sender: &Sender, mut call: Call, question: Message) -> Result<String, Failure> {
        let cleared = sender.cleared();
        let text = question.load(MAX_QUESTIONS).await;
        let text = text.map_err(|_| Failure::in_doubt("its request for input is too large"))?;
        let request = input_request(json::at(&text, &["method"]).unwrap_or("\"\""), json::at(&text, &["params"]));
        let name = format!("{PREFIX}{}-{:032x}", *PROCESS, fastrand::u128(..));
        let state = format!("{name}-{}", checksum(&name, cleared));
        let asked = input_required(&object([(QUESTION, request.as_str())]), &json::quote(&state));
        let (key, question_id) = (cleared.caller().key.clone(), question.head().id.clone().unwrap_or_default());
        let digest = digest(cleared);

        let mut entries = self.0.lock();
        if entries.len() >= MAX_PARKED
            || entries.values().filter(|entry| entry.key == key).count() >= MAX_PARKED_PER_KEY
            || entries.values().map(|entry| entry.asked.len()).sum::<usize>() > MAX_KEPT
        {
            return Err(Failure::in_doubt("it asked the client something while too many calls await an answer"));
        }
        let (wake, woken) = oneshot::channel();
        let (parked, own_state, id) = (Arc::downgrade(self), state.clone(), question_id.clone());
        let (patience, ended) = (cleared.request().upstream.timeout, call.session.ended.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                woken = woken => return woken.ok().map(|()| call),
                () = call.wait() => {}
                () = ended.cancelled() => {}
                () = tokio::time::sleep(patience) => {
                    let text = format!("The client gave no answer within {}.", Span(patience));
                    call.session.tell(reply::error(Some(&id), code::INTERNAL, &text, None));
                }
            }
            parked.upgrade()?.0.lock().remove(&own_state);
            None
        });
        entries.insert(state, Entry { key, digest, question_id, asked: asked.clone(), wake, task });
        Ok(asked)
    }

    /// Passes a retry's answer to the server. A state works once, and never starts the call again.
    pub async fn resume(&self, sender: &Sender, retry: &Envelope<'_>) -> Result<Resumed, Failure> {
        let cleared = sender.cleared();
        let state = retry.params.string("requestState").unwrap_or_default();
        let answer = retry.params.get("inputResponses").and_then(|all| json::at(all, &[QUESTION]));
        let answer = answer.filter(|answer| answer.starts_with('{'));
        let lost = |cause: &str| Failure { retryable: false, ..Failure::in_doubt(cause) };
        let gone =
            || lost("the call no longer waits for this answer: it has had one, or it timed out, or its session ended");
        if !state.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with(&*PROCESS)) {
            return Err(lost(ELSEWHERE));
        }
        let digest = digest(cleared);
        let entry = {
            let mut entries = self.0.lock();
            let entry = entries.get(&*state).ok_or_else(gone)?;
            if entry.key != cleared.caller().key || entry.digest != digest {
                return Err(Failure::misconfigured("this `requestState` was given for another request"));
            }
            if answer.is_none() {
                return Ok(Resumed::Unanswered(entry.asked.clone()));
            }
            entries.remove(&*state).ok_or_else(gone)?
        };
        let _ = entry.wake.send(());
        let call = entry.task.await.ok().flatten().ok_or_else(gone)?;
        if !call.has_ended_early() {
            let (session, answer) = (call.session.clone(), reply::result(&entry.question_id, answer.unwrap_or("{}")));
            let reply = session.send(sender, Legacy::Post(answer), None).await;
            let reply = reply.map_err(|failure| Failure { may_have_run: true, ..failure })?;
            if !reply.status.is_success() {
                return Err(Failure { may_have_run: true, ..sender.failure(&reply, reply.message()) });
            }
        }
        Ok(Resumed::Running(Box::new(call)))
    }
}

fn checksum(name: &str, cleared: &Cleared) -> String {
    let digest = Sha256::new_with_prefix(cleared.request().upstream.place).chain_update(name).finalize();
    hex::encode(&digest[..6])
}

fn digest(cleared: &Cleared) -> [u8; 32] {
    let subject = cleared.message().and_then(mcp::Message::subject).unwrap_or_default();
    let digest = Sha256::new_with_prefix(strict::digest(cleared.request().arguments()));
    digest.chain_update([cleared.method() as u8]).chain_update(subject).finalize().into()
}
