//! Keeps a legacy client's session going under whichever connection its user has now.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use quick_cache::sync::Cache;

use crate::audit::Durability;
use crate::mcp::{self, Era, Method, Outcome, headers, meta, reply};
use crate::message::{Kind, Message};
use crate::pipeline::admit::Admission;
use crate::pipeline::call::Call;
use crate::pipeline::ending::{Effect, Ending, Last};
use crate::pipeline::inbound::Transport;
use crate::pipeline::open_requests::{OpenRequests, STANDING};
use crate::pipeline::record::{Record, Recorder};
use crate::pipeline::refusal::Refusal;
use crate::pipeline::services::Services;
use crate::policy::Verdict;
use crate::store::Store;
use crate::upstream::session::{ClientSession, LateSession};
use crate::upstream::vault::Connection;
use crate::upstream::{Cleared, Failure, Link, Request};
use crate::wire::json;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Past this, those that are used least are read from the store again.
const MAX_CACHED: usize = 10_000;

pub struct Sessions {
    store: Store,
    recorder: Arc<Recorder>,
    open_requests: Arc<OpenRequests>,
    late: Cache<String, LateSession>,
}

/// Notes the client's session on the call, the first time that it comes by.
pub fn read(call: &mut Call) -> Result<(), Refusal> {
    if call.client_session.is_none() {
        let session = match (call.message(), call.session()) {
            (Some(message), _) if call.method() == Method::Initialize => {
                ClientSession::begin(call.id.to_string(), message)
            }
            // One that began before users connected this upstream was opened with another credential.
            (_, Some(id)) => ClientSession::read(id).ok_or(Refusal::ForeignSession)?,
            (_, None) => return Ok(()),
        };
        call.client_session = Some(Box::new(session));
    }
    Ok(())
}

impl Sessions {
    pub fn new(services: &Services, admission: &Admission, recorder: &Arc<Recorder>) -> Self {
        let (store, open_requests) = (services.store.clone(), admission.open_requests.clone());
        Self { store, recorder: recorder.clone(), open_requests, late: Cache::new(MAX_CACHED) }
    }

    /// Puts the upstream's session for this connection on the request, and opens it if there is none.
    pub async fn attach(&self, call: &mut Call, link: &Link, connection: &Connection) -> Result<(), Refusal> {
        let is_initialize = call.method() == Method::Initialize;
        let Some(session) = call.client_session.as_deref_mut() else { return Ok(()) };
        if is_initialize {
            session.connection = Some(connection.id.clone());
            return Ok(());
        }
        let session = session.clone();
        if session.connection.as_ref() == Some(&connection.id) {
            set_session(Arc::make_mut(&mut call.request), session.upstream.as_deref(), None);
        } else {
            let late_id = session.late_id(connection);
            let opening = self.open(call, link, &session, &late_id, connection);
            let late = self.late.get_or_insert_async(&late_id, opening).await?;
            set_session(Arc::make_mut(&mut call.request), late.id.as_deref(), Some(&late.version));
        }
        // An open request is found by its session.
        if call.open.is_some() {
            call.open = Some(self.open_requests.open(&call.request, call.request_id().unwrap_or(STANDING)));
        }
        Ok(())
    }

    /// Fails if the upstream turns the user's credential down, or can't be reached with it.
    pub async fn check_credential(&self, call: &mut Call, link: &Link, connection: &Connection) -> Result<(), Refusal> {
        self.attach(call, link, connection).await?;
        let mut params = "{}".to_owned();
        for key in [meta::VERSION, meta::CAPABILITIES] {
            let value = call.at(&["params", "_meta", key]);
            params = value.and_then(|value| json::set(&params, &["_meta", key], value)).unwrap_or(params);
        }
        self.send(call, link, Method::ToolsList, &params, None).await.map(drop)
    }

    async fn open(
        &self,
        caller: &Call,
        link: &Link,
        session: &ClientSession,
        late_id: &str,
        connection: &Connection,
    ) -> Result<LateSession, Refusal> {
        if let Some(found) = LateSession::find(&self.store, late_id).await? {
            return Ok(found);
        }
        let none = LateSession { id: None, version: session.version.clone() };
        let (reply, answer) = self.send(caller, link, Method::Initialize, &session.params(), Some(&none)).await?;
        let text = answer.as_ref().and_then(Message::text).unwrap_or_default();
        let version = json::at(text, &["result", "protocolVersion"]).and_then(json::string);
        // The client then sends `initialize` itself, and reads what the upstream has against it.
        let version = version.ok_or(Refusal::ForeignSession)?.into_owned();
        let late = LateSession { id: headers::text_of(&reply, &headers::SESSION).map(str::to_owned), version };
        self.send(caller, link, Method::Initialized, "{}", Some(&late)).await?;
        Ok(late.keep(&self.store, late_id, connection).await?)
    }

    /// Sends a message of the gateway's own in the caller's name, in `session` or else the caller's. It is recorded
    /// like any other. Gives the reply's headers and its response.
    async fn send(
        &self,
        caller: &Call,
        link: &Link,
        method: Method,
        params: &str,
        session: Option<&LateSession>,
    ) -> Result<(HeaderMap, Option<Message>), Refusal> {
        let id = self.recorder.next_id();
        let request_id = (method != Method::Initialized).then(|| format!("\"tidegate-{id}\""));
        let text = reply::request(request_id.as_deref(), method.as_str(), params);
        let message = mcp::Message::read(text.into()).map_err(|bad| Refusal::malformed(bad.code, bad.cause))?;
        let mut kept = caller.headers().clone();
        for name in [&headers::METHOD, &headers::NAME, &headers::LAST_EVENT] {
            kept.remove(name);
        }
        if caller.era() == Era::Modern {
            headers::derive(&mut kept, &message);
        }
        let mut request = Request { method, headers: kept, ..caller.request.with_message(message) };
        if let Some(session) = session {
            set_session(&mut request, session.id.as_deref(), Some(&session.version));
        }
        if method == Method::Initialize {
            request.headers.remove(&headers::VERSION);
        }
        let call =
            Call { peer: caller.peer, ..Call::new(id, id.time(), caller.config.clone(), request, Transport::Own) };
        let mut record = Record::default();
        let sending = async {
            let receipt = self.recorder.begin(&call, &mut record, Durability::Written).await?;
            let cleared = Cleared::new(call.request.clone(), &Verdict::Allow, false, receipt);
            let mut response = link.send(cleared.ok_or(Refusal::Withdrawn)?, &call.config.masker).await?;
            while request_id.is_some()
                && let Some(Ok(event)) = response.events.next().await
            {
                if let Some(answer) = event.message.filter(|it| matches!(it.head().kind, Kind::Result | Kind::Error)) {
                    return Ok((response.headers, Some(answer)));
                }
            }
            Ok::<_, Refusal>((response.headers, None))
        };
        let late = |_| Err(Failure::unsent(format!("it did not answer {} in time", method.as_str())).into());
        let sent = tokio::time::timeout(TIMEOUT, sending).await.unwrap_or_else(late);
        let ending = match &sent {
            Ok(_) => Ending::new(Outcome::Ok, Effect::NotRun, Last::EmptyStream),
            Err(refusal) => Ending::refused(&call, refusal),
        };
        self.recorder.end(&call, &mut record, &ending).await;
        // Whatever became of this message, the caller's own was not sent.
        sent.map_err(|refusal| match refusal {
            Refusal::Upstream(failure) => Failure { may_have_run: false, ..failure }.into(),
            other => other,
        })
    }
}

fn set_session(request: &mut Request, session: Option<&str>, version: Option<&str>) {
    request.session = session.map(Into::into);
    request.headers.remove(&headers::SESSION);
    for (name, value) in [(&headers::SESSION, session), (&headers::VERSION, version)] {
        if let Some(value) = value.and_then(|value| value.parse().ok()) {
            request.headers.insert(name, value);
        }
    }
}
