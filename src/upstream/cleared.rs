//! The proof that a request was judged and recorded. An upstream takes nothing else.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::audit::Receipt;
use crate::auth::Identity;
use crate::config::{Target, Upstream};
use crate::mcp::{Era, Message, Method};
use crate::policy::Verdict;
use crate::principal::Caller;

/// Passed on beside MCP's own headers and an upstream's `forward_headers`. Nothing else of the caller's is.
const FORWARDED: &[&str] = &["last-event-id", "traceparent", "tracestate", "baggage", "user-agent", "accept-language"];

/// What goes upstream if the call is cleared.
#[derive(Clone)]
pub struct Request {
    pub identity: Arc<Identity>,
    pub upstream: Arc<Upstream>,
    pub method: Method,
    pub era: Era,
    pub message: Option<Message>,
    /// With the upstream's own session and event ids.
    pub headers: HeaderMap,
    pub session: Option<Arc<str>>,
    pub query: Option<Box<str>>,
    /// The answer must be in this request's era, whatever the upstream speaks: its client has nothing to fall back to.
    pub always_translate: bool,
}

impl Request {
    /// As JSON text.
    pub fn arguments(&self) -> &str {
        self.message.as_ref().and_then(Message::arguments).unwrap_or("{}")
    }

    /// A copy that carries another message. The old one, which may be large, is not copied.
    pub fn with_message(&self, message: Message) -> Self {
        self.with_parts(Some(message), self.headers.clone())
    }

    fn with_parts(&self, message: Option<Message>, headers: HeaderMap) -> Self {
        Self {
            identity: self.identity.clone(),
            upstream: self.upstream.clone(),
            message,
            headers,
            session: self.session.clone(),
            query: self.query.clone(),
            ..*self
        }
    }
}

pub struct Cleared {
    request: Arc<Request>,
    read_only: bool,
}

impl Cleared {
    /// `None` unless the verdict lets the request go. One that asks for approval needs `approved`.
    pub(crate) fn new(request: Arc<Request>, verdict: &Verdict, approved: bool, _: Receipt) -> Option<Self> {
        let is_allowed = *verdict == Verdict::Allow || approved && matches!(verdict, Verdict::Approve { .. });
        is_allowed.then_some(Self { request, read_only: false })
    }

    /// Says whether the call is classed as a read and its server marks the tool read-only.
    pub(crate) fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// The same call in the other era's terms, or a message that it needs there, such as a handshake.
    pub(super) fn translated(
        &self,
        method: Method,
        era: Era,
        message: Option<Message>,
        headers: HeaderMap,
        session: Option<Arc<str>>,
    ) -> Self {
        let request = Request { method, era, session, ..self.request.with_parts(message, headers) };
        Self { request: Arc::new(request), read_only: self.read_only && method == self.request.method }
    }

    /// For a translation that outlasts the caller's future.
    pub(super) fn share(&self) -> Self {
        Self { request: self.request.clone(), ..*self }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    pub fn verb(&self) -> http::Method {
        match self.request.method {
            Method::Get => http::Method::GET,
            Method::Delete => http::Method::DELETE,
            _ => http::Method::POST,
        }
    }

    pub fn method(&self) -> Method {
        self.request.method
    }

    /// Whether sending the request twice is harmless: a list, a probe, or a read that its server marks read-only.
    pub fn is_idempotent(&self) -> bool {
        self.read_only || self.request.method.is_list() || self.request.method == Method::Discover
    }

    /// The query string of the caller's URL, without its `?`.
    pub fn query(&self) -> Option<&str> {
        self.request.query.as_deref()
    }

    pub fn era(&self) -> Era {
        self.request.era
    }

    pub fn caller(&self) -> &Caller {
        &self.request.identity.caller
    }

    /// The upstream's own id for the session, which is known to be this caller's.
    pub fn session(&self) -> Option<&str> {
        self.request.session.as_deref()
    }

    /// `None` for GET and DELETE.
    pub fn message(&self) -> Option<&Message> {
        self.request.message.as_ref()
    }

    /// The bytes that were judged.
    pub fn bytes(&self) -> Bytes {
        struct Text(Arc<Request>);
        impl AsRef<[u8]> for Text {
            fn as_ref(&self) -> &[u8] {
                self.0.message.as_ref().map_or(&[], |message| message.text().as_bytes())
            }
        }
        Bytes::from_owner(Text(self.request.clone()))
    }

    /// The caller's headers that may go upstream.
    pub fn headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        let configured = match &self.request.upstream.target {
            Target::Remote(remote) => remote.forward_headers.as_slice(),
            Target::Program(_) => &[],
        };
        self.request.headers.iter().filter(|(name, _)| {
            name.as_str().starts_with("mcp-") || FORWARDED.contains(&name.as_str()) || configured.contains(name)
        })
    }
}
