//! The proof that a request was judged and recorded. An upstream takes nothing else.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::failure::Failure;
use super::identity::{Approval, arguments_digest};
use super::personal::Personal;
use crate::audit::Receipt;
use crate::auth::Identity;
use crate::config::{IDENTITY_HEADER, Program, Target, Upstream};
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
    /// Set after routing, if the upstream is told who is calling or is sent the caller's own credential.
    pub personal: Option<Arc<Personal>>,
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
            personal: self.personal.clone(),
            ..*self
        }
    }
}

pub struct Cleared {
    request: Arc<Request>,
    read_only: bool,
    approved: Option<Arc<Approved>>,
}

/// The signed identity of a call that people have approved.
struct Approved {
    approval: Arc<Approval>,
    header: (HeaderName, HeaderValue),
}

impl Cleared {
    /// `None` unless the verdict lets the request go. One that asks for approval needs `approved`.
    pub(crate) fn new(request: Arc<Request>, verdict: &Verdict, approved: bool, _: Receipt) -> Option<Self> {
        let is_allowed = *verdict == Verdict::Allow || approved && matches!(verdict, Verdict::Approve { .. });
        let is_complete = request.upstream.per_caller.is_none() || request.personal.is_some();
        (is_allowed && is_complete).then_some(Self { request, read_only: false, approved: None })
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
        let is_same = method == self.request.method;
        // Each round gets its own token, since it may come minutes later and servers refuse one that they have seen.
        let approved = self.approved.as_ref().filter(|_| is_same);
        let approved = approved.and_then(|earlier| self.sign(earlier.approval.clone()).ok().flatten());
        Self { request: Arc::new(request), read_only: self.read_only && is_same, approved }
    }

    /// For a translation that outlasts the caller's future.
    pub(super) fn share(&self) -> Self {
        Self { request: self.request.clone(), approved: self.approved.clone(), ..*self }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    /// Tells an upstream with `identity: signed` who approved this request, whose id in the log is `call_id`.
    pub(crate) fn approved_by(mut self, call_id: &str, id: &str, approved_by: &[String]) -> Result<Self, Failure> {
        if let (Some(_), Some(message)) = (&self.request.personal, &self.request.message) {
            let approval = Approval {
                id: id.to_owned(),
                call_id: call_id.to_owned(),
                approved_by: approved_by.to_vec(),
                method: message.method_name().to_owned(),
                name: message.subject().unwrap_or_default().to_owned(),
                arguments_sha256: arguments_digest(self.request.arguments()),
            };
            self.approved = self.sign(Arc::new(approval))?;
        }
        Ok(self)
    }

    fn sign(&self, approval: Arc<Approval>) -> Result<Option<Arc<Approved>>, Failure> {
        let Some(personal) = self.personal() else { return Ok(None) };
        let value = personal.approved(&approval)?;
        Ok(value.map(|value| Arc::new(Approved { approval, header: (IDENTITY_HEADER, value) })))
    }

    pub fn personal(&self) -> Option<&Arc<Personal>> {
        self.request.personal.as_ref()
    }

    /// Requests with different holders never share cookies, a session or a child.
    pub fn holder(&self) -> &str {
        self.personal().map_or(&self.caller().key, |personal| &personal.holder)
    }

    /// The upstream's program, with the caller's own token in its environment.
    pub fn program<'a>(&self, program: &'a Program) -> Cow<'a, Program> {
        let Some(personal) = self.personal() else { return Cow::Borrowed(program) };
        let mut program = program.clone();
        program.env.extend(personal.env.iter().cloned());
        Cow::Owned(program)
    }

    /// Cancelled when the user disconnects the upstream or connects it anew, if they have connected it.
    pub fn disconnected(&self) -> Option<tokio_util::sync::CancellationToken> {
        Some(self.personal()?.connection.as_ref()?.ended.clone())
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

    /// The caller's headers that may go upstream, and the identity of an approved call.
    pub fn headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        let configured = match &self.request.upstream.target {
            Target::Remote(remote) => remote.forward_headers.as_slice(),
            Target::Program(_) => &[],
        };
        let passed = self.request.headers.iter().filter(|(name, _)| {
            name.as_str().starts_with("mcp-") || FORWARDED.contains(&name.as_str()) || configured.contains(name)
        });
        passed.chain(self.approved.iter().map(|approved| (&approved.header.0, &approved.header.1)))
    }
}
