//! The facts of one request. After admission, only a reload or a hold changes them.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

use super::body_budget::BodyPermit;
use super::exchange::Outbox;
use super::inbound::{SessionStatus, Transport, Via};
use super::open_requests::OpenRequest;
use crate::audit::CallId;
use crate::auth::Identity;
use crate::config::{Config, Mode, Upstream};
use crate::mcp::{self, Era, Message, Method, headers};
use crate::principal::Caller;
use crate::redact::Masker;
use crate::truncate::{Bounds, ReadTool};
use crate::units::Time;
use crate::upstream::Request;
use crate::upstream::session::ClientSession;
use crate::upstream::vault::Connection;

pub struct Call {
    pub id: CallId,
    pub time: Time,
    pub started: Instant,
    pub peer: Option<IpAddr>,
    pub config: CallConfig,
    /// As the client sent it, but for the upstream's own session and event ids.
    pub request: Arc<Request>,
    pub transport: Transport,
    pub via: Via,
    /// False only if the client said so when it opened its legacy session.
    pub supports_elicitation: bool,
    /// The request whose stream this one resumes.
    pub resumes: Option<Box<Origin>>,
    /// Set for a legacy request or standing stream.
    pub open: Option<OpenRequest>,
    pub body_permit: Option<BodyPermit>,
    /// The last progress that was reported while the call was held.
    pub progress_sent: Option<f64>,
    /// The caller's, with an upstream that each user connects.
    pub connection: Option<Arc<Connection>>,
    /// Set for a legacy session with an upstream that each user connects.
    pub client_session: Option<Box<ClientSession>>,
    /// The call is a retry after its client was given the link to connect.
    pub has_had_link: bool,
}

/// The config as one call sees it. Its masker also knows the caller's own tokens.
pub struct CallConfig {
    shared: Arc<Config>,
    pub masker: Masker,
}

impl CallConfig {
    pub fn new(shared: Arc<Config>, request: &Request) -> Self {
        Self { masker: request.personal.as_ref().map_or(&shared.masker, |personal| &personal.masker).clone(), shared }
    }

    /// The config that all calls share.
    pub fn clone(&self) -> Arc<Config> {
        self.shared.clone()
    }
}

impl std::ops::Deref for CallConfig {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.shared
    }
}

/// The request that a stream began with. It travels in the signed event ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub call: CallId,
    pub method: String,
    pub tool: Option<String>,
    #[serde(rename = "once", default, skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<IdempotencyKey>,
}

/// Names a call that must run once only, to which identical calls defer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// Of the upstream, the method, its subject and the arguments, in hex.
    pub digest: String,
    pub approval: Option<String>,
    pub dedupe: Option<Duration>,
}

impl Call {
    pub fn new(id: CallId, time: Time, config: Arc<Config>, request: Request, transport: Transport) -> Self {
        Self {
            id,
            time,
            started: Instant::now(),
            peer: None,
            config: CallConfig::new(config, &request),
            request: Arc::new(request),
            transport,
            via: Via::default(),
            supports_elicitation: true,
            resumes: None,
            open: None,
            body_permit: None,
            progress_sent: None,
            connection: None,
            client_session: None,
            has_had_link: false,
        }
    }

    pub fn identity(&self) -> &Arc<Identity> {
        &self.request.identity
    }

    pub fn caller(&self) -> &Caller {
        &self.request.identity.caller
    }

    pub fn key(&self) -> &str {
        &self.caller().key
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.request.upstream
    }

    pub fn method(&self) -> Method {
        self.request.method
    }

    pub fn era(&self) -> Era {
        self.request.era
    }

    /// `None` for GET and DELETE.
    pub fn message(&self) -> Option<&Message> {
        self.request.message.as_ref()
    }

    /// The JSON text at `path` in the message.
    pub fn at(&self, path: &[&str]) -> Option<&str> {
        self.message()?.at(path)
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.request.headers
    }

    /// The upstream's own id for the session.
    pub fn session(&self) -> Option<&str> {
        self.request.session.as_deref()
    }

    pub fn method_name(&self) -> &str {
        self.message().map_or(self.method().as_str(), Message::method_name)
    }

    pub fn request_id(&self) -> Option<&str> {
        self.message()?.request_id()
    }

    pub fn subject(&self) -> Option<&str> {
        self.message()?.subject()
    }

    /// The method that a response on this request's stream answers.
    pub fn answers(&self) -> Method {
        self.resumes.as_ref().map_or(self.method(), |origin| Method::of(&origin.method))
    }

    pub fn version(&self) -> Cow<'_, str> {
        let header = || headers::text_of(self.headers(), &headers::VERSION).unwrap_or(mcp::ASSUMED_VERSION).into();
        self.message().and_then(Message::version).unwrap_or_else(header)
    }

    /// The bounds on a result, where no rule or tool sets others.
    pub fn default_bounds(&self) -> Bounds {
        let addressed = self.via.endpoint.as_ref().map_or(self.upstream(), |endpoint| &endpoint.stand_in);
        let bounds = self.config.file.results.bounds();
        Bounds {
            read_tool: ReadTool::at(&addressed.place),
            lists: bounds.lists && self.via.findings.is_none(),
            ..bounds
        }
    }

    pub fn is_observed(&self) -> bool {
        self.config.file.mode == Mode::Observe
    }

    /// Whether the caller has left, has cancelled the request, or has lost the right to make it.
    pub fn is_withdrawn(&self, client: &Outbox) -> bool {
        let is_cancelled = self.open.as_ref().is_some_and(OpenRequest::is_cancelled);
        self.request_id().is_some() && (client.is_over() || is_cancelled || self.identity().revoked.is_cancelled())
    }

    pub fn is_bridged(&self) -> bool {
        !matches!(self.transport, Transport::Http(_))
    }

    pub fn session_status(&self) -> Option<&SessionStatus> {
        match &self.transport {
            Transport::Bridged(status) if self.via.endpoint.is_none() => status.as_deref(),
            _ => self.via.session.as_deref(),
        }
    }

    /// Whether this reply tells the client that its session has ended.
    pub fn has_lost_session(&self, status: StatusCode, body: Option<&crate::message::Message>) -> bool {
        status == StatusCode::NOT_FOUND
            && self.session().is_some()
            && mcp::client::says_unknown_session(status, body.and_then(|body| body.text()).unwrap_or_default())
    }

    /// Tells the bridge, if there is one, that the upstream no longer knows the session.
    pub fn end_session(&self) {
        self.session_status().inspect(|status| status.ended.store(true, SeqCst));
    }
}
