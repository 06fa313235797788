//! Plays a legacy server on behalf of a modern one.
//!
//! What `initialize` said travels in the session id, so any replica can serve a call.

mod answers;
mod call;
mod listen;
mod session;
mod settings;

use std::sync::Arc;

use http::StatusCode;

use self::answers::Answers;
use self::call::Call;
use self::session::Session;
pub use self::session::{Opening, is_translated_session};
use self::settings::Sessions;
use super::envelope::LOG_LEVELS;
use super::sender::Sender;
use super::streams::{error, result};
use crate::mcp::{Message, Method, code};
use crate::store::Store;
use crate::upstream::failure::Failure;
use crate::upstream::response::Response;
use crate::wire::json;

const ENDED: &str = "The session has ended: send `initialize` again.";

pub struct ToModern {
    sessions: Sessions,
    answers: Arc<Answers>,
}

impl ToModern {
    pub fn new(store: &Store) -> Self {
        Self { sessions: Sessions::default(), answers: Arc::new(Answers::new(store)) }
    }

    pub async fn send(&self, sender: Sender) -> Result<Response, Failure> {
        let cleared = sender.cleared();
        let id = cleared.message().and_then(Message::request_id);
        let session = cleared.session().and_then(Session::from_id);
        let settings = session.as_ref().and_then(|session| self.sessions.find(session));
        let Some(session) = session.filter(|_| !settings.as_ref().is_some_and(|it| it.ended.is_cancelled())) else {
            return Ok(error(StatusCode::NOT_FOUND, id, code::INVALID_REQUEST, ENDED));
        };
        let Some(message) = cleared.message() else {
            let settings = self.sessions.keep(&session)?;
            if cleared.method() == Method::Get {
                return Box::pin(listen::stand(sender, session, settings)).await;
            }
            settings.ended.cancel();
            return Ok(Response::whole(StatusCode::OK, None));
        };
        let Some(id) = id else { return Box::pin(self.take(&sender, &session, message)).await };
        let invalid = |text| Ok(error(StatusCode::OK, Some(id), code::INVALID_PARAMS, text));
        match cleared.method() {
            Method::Ping => {}
            Method::SetLevel => {
                let level = message.at(&["params", "level"]);
                let Some(level) = LOG_LEVELS.into_iter().find(|known| Some(*known) == level) else {
                    return invalid("`level` is not a log level.");
                };
                *self.sessions.keep(&session)?.level.lock() = Some(level);
            }
            method @ (Method::ResourcesSubscribe | Method::ResourcesUnsubscribe) if session.offers.subscriptions() => {
                let Some(uri) = message.at(&["params", "uri"]).and_then(json::string) else {
                    return invalid("`uri` must be a string.");
                };
                let settings = self.sessions.keep(&session)?;
                Box::pin(settings.subscribe(&uri, method == Method::ResourcesSubscribe)).await?;
            }
            method if has_no_modern_form(method) => {
                let text = format!("This server has no `{}`.", method.as_str());
                return Ok(error(StatusCode::OK, Some(id), code::NO_SUCH_METHOD, &text));
            }
            _ => {
                let level = settings.and_then(|settings| *settings.level.lock());
                return Call::new(sender, session, level, &self.answers).send().await;
            }
        }
        Ok(result(id, "{}"))
    }

    /// Takes an answer or a notification. A modern server has no use for any notification.
    async fn take(&self, sender: &Sender, session: &Session, message: &Message) -> Result<Response, Failure> {
        match message.method() {
            Method::Response => self.answers.deliver(&sender.cleared().caller().key, session, message).await?,
            Method::Cancelled => self.answers.cancel(session, message.at(&["params", "requestId"]).unwrap_or_default()),
            _ => {}
        }
        Ok(Response::whole(StatusCode::ACCEPTED, None))
    }
}

fn has_no_modern_form(method: Method) -> bool {
    use Method::*;
    method.names_a_task() || matches!(method, TasksList | ResourcesSubscribe | ResourcesUnsubscribe | Discover | Listen)
}
