//! One legacy request to a modern server. Each `input_required` becomes requests to the client, and then another round.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use smallvec::SmallVec;

use super::answers::{Answers, Waiter};
use super::session::Session;
use crate::backoff::Backoff;
use crate::mcp::{self, Method, headers, reply};
use crate::message::{Kind, Message};
use crate::text;
use crate::upstream::era::envelope::{
    ELICIT, Envelope, LOG_LEVEL, LOG_LEVELS, MAX_QUESTIONS, Member, fresh_id, modern_meta, object,
};
use crate::upstream::era::sender::Sender;
use crate::upstream::era::streams::{Outlet, buffered, drain, generate, is_answer, next_event};
use crate::upstream::failure::Failure;
use crate::upstream::response::{Events, Response};
use crate::wire::json::{self, Members};

const MAX_ROUNDS: usize = 100;
const MAX_QUESTIONS_IN_A_ROUND: usize = 64;
/// The pause before a round that follows one with no question.
const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// A legacy server logs to a client that has set no level, and a modern one only if it is asked to.
const DEFAULT_LEVEL: &str = LOG_LEVELS[1];

pub struct Call {
    sender: Sender,
    session: Session,
    level: Option<&'static str>,
    answers: Arc<Answers>,
}

/// A question that the client has yet to answer. Its `key` names the answer in the next round.
struct Question<'a> {
    key: &'a str,
    method: String,
    waiter: Waiter,
}

impl Call {
    pub fn new(sender: Sender, session: Session, level: Option<&'static str>, answers: &Arc<Answers>) -> Self {
        let level = session.offers.logging().then_some(level.unwrap_or(DEFAULT_LEVEL));
        Self { sender, session, level, answers: answers.clone() }
    }

    /// A cancellation closes the server's stream, which is how the modern era cancels.
    pub async fn send(self) -> Result<Response, Failure> {
        let mut cancellation = self.answers.cancellation(&self.session, self.id());
        let first = tokio::select! {
            biased;
            first = self.round(self.id(), &[], &[]) => first?,
            _ = cancellation.here() => return Ok(Response::streamed(stream::empty().boxed())),
        };
        if !first.streams && !first.message().is_some_and(asks_for_input) {
            return Ok(first);
        }
        let Response { headers, events, .. } = first;
        let stream = generate(|outlet| async move {
            tokio::select! {
                biased;
                outcome = self.follow(events, &outlet) => outcome,
                _ = cancellation.here() => Ok(()),
            }
        });
        Ok(Response { headers, ..stream })
    }

    fn id(&self) -> &str {
        self.sender.cleared().message().and_then(mcp::Message::id).unwrap_or_default()
    }

    /// Sends the request with these further parameters. The reply is a stream, or holds a response.
    async fn round(&self, id: &str, without: &[&str], params: &[Member<'_>]) -> Result<Response, Failure> {
        let request = {
            let envelope = self.sender.cleared().message().and_then(Envelope::of);
            let envelope = envelope.ok_or_else(|| Failure::misconfigured("it takes only an object as `params`"))?;
            let mut meta =
                SmallVec::<[_; 4]>::from_slice(&modern_meta(&self.session.capabilities, &self.session.client));
            meta.extend(self.level.map(|level| (LOG_LEVEL, level)));
            let without: SmallVec<[_; 4]> = without.iter().copied().chain(["task"]).collect();
            envelope.rewritten(id, &without, params, &meta)
        };
        let mut response = buffered(self.sender.modern(request).await?).await?;
        response.headers.remove(&headers::SESSION);
        response.headers.remove(&headers::VERSION);
        if !response.streams && !response.message().is_some_and(is_answer) {
            return Err(self.sender.failure(&response, response.message()));
        }
        // The modern era gives an error's code a status too. To a legacy client, 404 would mean a lost session.
        if matches!(response.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
            response.status = StatusCode::OK;
        }
        Ok(response)
    }

    /// Relays one round after another, up to the response that asks for no more.
    async fn follow(&self, mut events: Events, outlet: &Outlet) -> Result<(), Failure> {
        let mut backoff = RETRY;
        for _ in 0..MAX_ROUNDS {
            let asked = loop {
                let Some(mut event) = next_event(&mut events).await? else { return Ok(()) };
                match event.message.take() {
                    Some(message) if asks_for_input(&message) => break message,
                    Some(message) if is_answer(&message) => event.message = Some(message.with_id(self.id())),
                    // Such a request has no place in the modern era, and no way to be answered.
                    Some(message) if message.head().kind == Kind::Request => continue,
                    other => event.message = other,
                }
                outlet.event(event).await;
            };
            drain(events);
            events = Box::pin(self.next_round(asked, outlet, &mut backoff)).await?;
        }
        Err(Failure::in_doubt(format!("it still asked for input after {MAX_ROUNDS} rounds")))
    }

    async fn next_round(&self, asked: Message, outlet: &Outlet, backoff: &mut Backoff) -> Result<Events, Failure> {
        let too_large = || Failure::in_doubt("its request for input is too large");
        let asked = asked.load(MAX_QUESTIONS).await.map_err(|_| too_large())?;
        let result = json::at(&asked, &["result"]).and_then(Members::of).unwrap_or_default();
        let requests = result.get("inputRequests").and_then(Members::of).unwrap_or_default();
        let requests: Vec<_> = requests.iter().collect();
        if requests.len() > MAX_QUESTIONS_IN_A_ROUND {
            return Err(too_large());
        }
        let mut questions = Vec::new();
        for (key, request) in requests {
            let (id, waiter) = self.answers.ask(&self.session);
            let (method, request) = legacy_request(&id, request)?;
            outlet.message(Message::from_text(request)).await;
            questions.push(Question { key, method, waiter }.answer());
        }
        let answers = try_join_all(questions).await?;
        if answers.is_empty() {
            tokio::time::sleep(backoff.next_pause()).await;
        }
        let responses = object(answers.iter().map(answer_member));
        let mut params = Vec::from_iter((!answers.is_empty()).then_some(("inputResponses", responses.as_str())));
        params.extend(result.get("requestState").filter(|state| *state != "null").map(|state| ("requestState", state)));
        Ok(self.round(&fresh_id(), &["inputResponses", "requestState"], &params).await?.events)
    }
}

impl<'a> Question<'a> {
    /// The key and the client's result. The modern era has no way to tell a server of an error.
    async fn answer(self) -> Result<(&'a str, String), Failure> {
        let answer = self.waiter.anywhere().await;
        if let Some(result) = json::at(&answer, &["result"]) {
            return Ok((self.key, result.to_owned()));
        }
        let said = text::clip(json::at(&answer, &["error", "message"]).unwrap_or_default(), 300);
        Err(Failure::in_doubt(format!("it needs `{}` from the client, and got the error {said}", self.method)))
    }
}

fn answer_member<'a>((key, result): &'a (&str, String)) -> Member<'a> {
    (key, result)
}

/// One of `inputRequests` as a request with this `id`, and its method.
fn legacy_request(id: &str, request: &str) -> Result<(String, String), Failure> {
    let request = Members::of(request).unwrap_or_default();
    let method = request.string("method").filter(|method| !json::needs_escapes(method));
    let method = method.filter(|method| Method::of(method) == Method::Other);
    let method = method.ok_or_else(|| Failure::in_doubt("its request for input names no method that a client has"))?;
    let params = request.get("params").filter(|params| params.starts_with('{')).unwrap_or("{}");
    let needs_id = method == ELICIT && json::at(params, &["mode"]) == Some("\"url\"");
    let with_id = needs_id.then(|| json::set(params, &["elicitationId"], id)).flatten();
    let request = reply::request(Some(id), &method, with_id.as_deref().unwrap_or(params));
    Ok((method.into_owned(), request))
}

fn asks_for_input(message: &Message) -> bool {
    message.head().result_type.as_deref() == Some("input_required")
}
