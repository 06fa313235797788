//! Plays a modern server on behalf of a legacy one.
//!
//! Requests share a session for each key and set of capabilities. When the server asks the client something, its call
//! is parked in this process until the client comes back with the answer.

mod call;
mod listen;
mod parked;
mod pool;
mod results;
mod round;
mod session;

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use self::call::Call;
use self::parked::{Parked, Resumed};
use self::pool::Pool;
use self::round::Round;
pub use self::session::Miss;
use super::envelope::{Envelope, LOG_LEVEL, LOG_LEVELS, fresh_id};
use super::sender::Sender;
use super::streams::{error, result};
use crate::mcp::{self, MODERN_VERSION, Method, code, meta, reply};
use crate::message::{Message, Spool};
use crate::upstream::cleared::Cleared;
use crate::upstream::failure::Failure;
use crate::upstream::response::Response;
use crate::wire::json;

const STATE: [&str; 2] = ["params", "requestState"];
/// The parameters that a legacy server has no use for, or would take for a wish that the client can't have.
const MODERN_PARAMETERS: [&str; 3] = ["requestState", "inputResponses", "task"];

pub struct ToLegacy {
    pool: Pool,
    parked: Arc<Parked>,
    spool: Spool,
}

/// Whether the request comes back to a call that was parked, by this process or another.
pub fn continues(cleared: &Cleared) -> bool {
    let state = cleared.message().filter(|message| message.continues()).and_then(|message| message.at(&STATE));
    state.and_then(json::string).is_some_and(|state| parked::is_state(&state, cleared))
}

impl ToLegacy {
    pub fn new(spool: &Spool) -> Self {
        Self { pool: Pool::default(), parked: Arc::default(), spool: spool.clone() }
    }

    pub async fn send(&self, sender: &Sender) -> Result<Response, Miss> {
        let (message, id) = request_of(sender)?;
        let envelope = match read(message, id) {
            Ok(envelope) => envelope,
            Err(refusal) => return Ok(*refusal),
        };
        if let Some(refusal) = results::refuse_retry(id, &envelope) {
            return Ok(Response::whole(StatusCode::OK, Some(refusal)));
        }
        let round = Round::new(sender, &envelope, &self.parked, &self.spool);
        let lease = self.pool.lease(sender, &envelope).await?;
        match message.method() {
            Method::Discover => return Ok(result(id, &results::discovered(&lease.initialized))),
            Method::Listen => return Box::pin(listen::open(lease, sender, id, &envelope)).await,
            _ if envelope.meta.get(LOG_LEVEL).is_some() => Box::pin(lease.enable_logging(sender)).await,
            _ => {}
        }
        // The session is shared, so the client's own id and token may be in use.
        let own_id = fresh_id();
        let token = envelope.meta.get(meta::PROGRESS).map(|_| (meta::PROGRESS, own_id.as_str()));
        let request = envelope.rewritten(&own_id, &MODERN_PARAMETERS, &[], token.as_slice());
        round.answer(Call::start(lease, sender, own_id, request)).await
    }

    /// Gives a parked call its answer, and follows it from there.
    pub async fn resume(&self, sender: &Sender) -> Result<Response, Failure> {
        let (message, id) = request_of(sender)?;
        let envelope = match read(message, id) {
            Ok(envelope) => envelope,
            Err(refusal) => return Ok(*refusal),
        };
        let round = Round::new(sender, &envelope, &self.parked, &self.spool);
        match self.parked.resume(sender, &envelope).await? {
            Resumed::Unanswered(asked) => Ok(result(id, &asked)),
            Resumed::Running(call) => round.answer(*call).await.map_err(|miss| match miss {
                Miss::Failed(failure) | Miss::NoSession(failure) => Failure { may_have_run: true, ..failure },
                Miss::SessionEnded | Miss::NotLegacy => Failure::in_doubt("it has forgotten the call's session"),
            }),
        }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

fn request_of(sender: &Sender) -> Result<(&mcp::Message, &str), Failure> {
    let request = sender.cleared().message().and_then(|message| Some((message, message.request_id()?)));
    request.ok_or_else(|| Failure::misconfigured("it takes only requests"))
}

/// The request's parts, or the error with which a modern server would turn it away.
fn read<'a>(request: &'a mcp::Message, id: &str) -> Result<Envelope<'a>, Box<Response>> {
    let invalid = |text| Box::new(error(StatusCode::BAD_REQUEST, Some(id), code::INVALID_PARAMS, text));
    let version = request.version().unwrap_or_default();
    if version != MODERN_VERSION {
        let data = json!({ "supported": [MODERN_VERSION], "requested": version });
        let text = reply::error(Some(id), code::UNSUPPORTED_VERSION, "Unsupported protocol version", Some(data));
        return Err(Box::new(Response::whole(StatusCode::BAD_REQUEST, Some(Message::from_text(text)))));
    }
    if has_no_legacy_form(request.method()) {
        let text = format!("This server has no `{}` in revision {MODERN_VERSION}.", request.method_name());
        return Err(Box::new(error(StatusCode::NOT_FOUND, Some(id), code::NO_SUCH_METHOD, &text)));
    }
    let envelope = Envelope::of(request).ok_or_else(|| invalid("`params` must be an object."))?;
    if !request.capabilities().is_some_and(|capabilities| capabilities.starts_with('{')) {
        return Err(invalid("The client's capabilities must be an object."));
    }
    if envelope.meta.get(LOG_LEVEL).is_some_and(|level| !LOG_LEVELS.contains(&level)) {
        return Err(invalid("The log level is not one of those that MCP names."));
    }
    Ok(envelope)
}

/// Tasks don't map. The modern era has dropped the others, and they would act on a session that is shared.
fn has_no_legacy_form(method: Method) -> bool {
    use Method::*;
    method.names_a_task()
        || matches!(method, TasksList | Initialize | Ping | SetLevel | ResourcesSubscribe | ResourcesUnsubscribe)
}
