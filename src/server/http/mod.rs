//! The Streamable HTTP transport: `/mcp`, `/mcp/<upstream>` and `/mcp/<endpoint>`.

mod body;
mod callers;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tower_http::timeout::{DeadlineBody, TimeoutError};

use self::body::Body;
pub use self::callers::{Callers, presented};
use super::cors::Cors;
use super::listen::{Listener, Unread};
use super::{edge, sse};
use crate::auth::Identity;
use crate::config::{Config, Endpoint, Upstream};
use crate::endpoint::Endpoints;
use crate::limit::Space;
use crate::mcp::headers::Accepts;
use crate::mcp::{self, MAX_MESSAGE, Summary};
use crate::message::Spool;
use crate::pipeline::{BodyPermit, Inbound, Pipeline, Refusal, Reply, SMALL_BODY, StepUp, Transport, Verb, Visitor};
use crate::principal::Caller;
use crate::units::Size;

/// How long the rest of a refused request is read and dropped.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
const SITE_PATHS: [&str; 3] = ["/oauth/", "/account", "/.well-known/oauth-authorization-server"];

struct Server {
    pipeline: Arc<Pipeline>,
    endpoints: Endpoints,
    callers: Arc<Callers>,
    sse: sse::Sessions,
    /// Serves the paths that start with one of [`SITE_PATHS`].
    site: axum::Router,
}

/// A request that the pipeline does not have yet.
struct Arrival {
    head: Parts,
    incoming: Pin<Box<DeadlineBody<Incoming>>>,
    peer: IpAddr,
    config: Arc<Config>,
    /// Set if the request is refused after its caller was authenticated.
    key: String,
    body: Vec<u8>,
    body_is_whole: bool,
}

/// Serves until the gateway drains and the open requests have ended.
pub async fn serve(endpoints: Endpoints, callers: Arc<Callers>, site: axum::Router, spool: Spool, listener: Listener) {
    let pipeline = endpoints.pipeline().clone();
    let server = Arc::new(Server {
        callers,
        site,
        sse: sse::Sessions::new(endpoints.clone(), spool),
        endpoints,
        pipeline: pipeline.clone(),
    });
    let _ = pipeline.connector.stand_in.address.set(listener.url());
    let recording = pipeline.clone();
    let listener =
        listener.on_unread(move |peer, unread| _ = tokio::spawn(record_unread(recording.clone(), peer, unread)));
    let service_for = |peer: SocketAddr| {
        let (handling, refusing) = (server.clone(), server.clone());
        // Boxed, or hyper would keep room for these futures for as long as the connection lasts.
        let handle = tower::service_fn(move |request| {
            handling
                .clone()
                .handle(Arrival::new(request, peer.ip(), &handling.pipeline))
                .map(Ok::<_, Infallible>)
                .boxed()
        });
        let refuse = move |request, cause| {
            let (server, arrival) = (refusing.clone(), Arrival::new(request, peer.ip(), &refusing.pipeline));
            async move { Ok(server.turn_away(arrival, &Refusal::http(StatusCode::FORBIDDEN, cause)).await) }.boxed()
        };
        edge::around(Cors(handle), &pipeline.router, refuse)
    };
    listener.serve(service_for, pipeline.shutdown.draining.child_token()).await;
}

async fn record_unread(pipeline: Arc<Pipeline>, peer: SocketAddr, unread: Unread) {
    let visitor = Visitor { key: "", peer: Some(peer.ip()), upstream: "", summary: &Summary::default() };
    let (status, cause) = match unread {
        Unread::TooSlow => (StatusCode::REQUEST_TIMEOUT, "its headers came too slowly"),
        Unread::TooLarge => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "its headers are too large or too many"),
        Unread::NotHttp => (StatusCode::BAD_REQUEST, "it is not valid HTTP"),
    };
    pipeline.recorder.turn_away(visitor, &Refusal::http(status, cause), &pipeline.router.config()).await;
}

impl Server {
    async fn handle(self: Arc<Self>, mut arrival: Arrival) -> Response<Body> {
        let version = arrival.head.version;
        let mut response = match self.serve(&mut arrival).await {
            Ok(response) => response,
            Err(refusal) => Box::pin(self.turn_away(arrival, &refusal)).await,
        };
        if self.pipeline.shutdown.has_begun() && version < http::Version::HTTP_2 {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn serve(&self, arrival: &mut Arrival) -> Result<Response<Body>, Refusal> {
        let Arrival { head, peer, config, .. } = &*arrival;
        let (path, peer) = (head.uri.path(), *peer);
        let is_sse = sse::twin_of(path).is_some();
        if path == crate::upstream::identity::KEYS_PATH && head.method == http::Method::GET {
            let message = self.pipeline.connector.personals.keys.published().await?;
            return Ok(body::own(Reply { status: StatusCode::OK, headers: HeaderMap::new(), message }));
        }
        if !path.starts_with("/mcp") && !is_sse {
            if SITE_PATHS.iter().any(|start| path.starts_with(start)) {
                return Box::pin(self.serve_site(arrival)).await;
            }
            let verifier = self.callers.verifier().filter(|_| head.method == http::Method::GET);
            let message = verifier.and_then(|it| it.resource.metadata(path)).ok_or_else(no_such_endpoint)?;
            return Ok(body::own(Reply { status: StatusCode::OK, headers: HeaderMap::new(), message }));
        }
        let upstream = upstream_at(path, config).cloned();
        let name = upstream.as_ref().map(|it| it.name.as_str()).filter(|name| *name != Endpoint::ALL);
        let identity = self.callers.authenticate(name, head, peer, config).await?;
        let serving = async {
            let upstream = upstream.ok_or_else(no_such_endpoint)?;
            let (verb, body_permit, accepts) = match arrival.head.method {
                http::Method::GET => (Verb::Get, None, Accepts::Both),
                http::Method::DELETE => (Verb::Delete, None, Accepts::Both),
                http::Method::POST => {
                    let permit = self.read_body(arrival, &identity.caller).await?;
                    let message = mcp::Message::read(std::mem::take(&mut arrival.body));
                    (Verb::Post(message), permit, Accepts::of(&arrival.head.headers))
                }
                _ => return Err(Refusal::http(StatusCode::METHOD_NOT_ALLOWED, "use POST, GET or DELETE")),
            };
            let query = callers::query_without_credentials(&arrival.head);
            let headers = std::mem::take(&mut arrival.head.headers);
            let (identity, peer) = (identity.clone(), Some(peer));
            let transport = Transport::Http(self.step_up(&identity, &arrival.head.uri));
            let inbound = Inbound {
                identity,
                peer,
                upstream,
                verb,
                headers,
                query,
                transport,
                body_permit,
                via: Default::default(),
            };
            let exchange = if is_sse {
                Box::pin(self.sse.exchange(inbound, &arrival.head.uri)).await?
            } else {
                self.endpoints.exchange(inbound, &arrival.config).await
            };
            Ok(body::respond(exchange, accepts).await)
        };
        serving.await.inspect_err(|_| arrival.key.clone_from(&identity.caller.key))
    }

    async fn serve_site(&self, arrival: &mut Arrival) -> Result<Response<Body>, Refusal> {
        arrival.read(SMALL_BODY).await?;
        let form = axum::body::Body::from(std::mem::take(&mut arrival.body));
        let mut request = Request::from_parts(arrival.head.clone(), form);
        request.extensions_mut().insert(arrival.peer);
        let Ok(response) = tower::ServiceExt::oneshot(self.site.clone(), request).await;
        let (head, page) = response.into_parts();
        let page = page.collect().await.map_err(Refusal::unavailable)?.to_bytes();
        let message = String::from_utf8_lossy(&page).into_owned();
        Ok(body::own(Reply { status: head.status, headers: head.headers, message }))
    }

    fn step_up(&self, identity: &Arc<Identity>, uri: &http::Uri) -> Option<StepUp> {
        let verifier = identity.caller.has_token().then(|| self.callers.verifier())??;
        // A client can't ask Tidegate for more scopes than the issuer gave the person.
        let verifier = verifier.server.is_none().then_some(verifier)?;
        let (identity, path) = (identity.clone(), uri.path().to_owned());
        Some(Box::new(move |missing| verifier.resource.step_up(&path, &identity.caller.scopes, missing)))
    }

    /// A large body is counted as in flight before it is read, so that one which does not fit costs no memory.
    async fn read_body(&self, arrival: &mut Arrival, caller: &Caller) -> Result<Option<BodyPermit>, Refusal> {
        let (admission, config) = (&self.pipeline.admission, arrival.config.clone());
        let size = arrival.incoming.size_hint().upper();
        if size.is_some_and(|size| size <= SMALL_BODY as u64 || size > MAX_MESSAGE as u64) {
            return arrival.read(MAX_MESSAGE).await.map(|_| None);
        }
        let _upload =
            admission.permit(Space::Uploads, &caller.key, "uploads at once", config.plan(&caller.plan).concurrent)?;
        // A body of unknown size that turns out to be large counts as the largest, until the pipeline counts it exactly.
        if size.is_none() && arrival.read_past(SMALL_BODY).await? {
            return Ok(None);
        }
        let counted = size.map_or(MAX_MESSAGE, |size| size as usize);
        let permit = admission.bodies.take(&caller.key, counted, config.file.limits.request_bytes)?;
        arrival.read(MAX_MESSAGE).await?;
        Ok(permit.filter(|_| size.is_some()))
    }

    /// Records a request that the pipeline never gets, with as much of its body as anyone may send.
    async fn turn_away(&self, mut arrival: Arrival, refusal: &Refusal) -> Response<Body> {
        if !matches!(
            refusal,
            Refusal::Malformed { status: StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE, .. }
        ) {
            let _ = arrival.read(SMALL_BODY).await;
        }
        let Arrival { head, mut incoming, peer, config, key, body, body_is_whole } = arrival;
        let mut summary = Summary::of(&String::from_utf8_lossy(body.get(..SMALL_BODY).unwrap_or(&body)));
        if head.method != http::Method::POST {
            summary.method = Some(head.method.to_string());
        }
        let upstream = upstream_at(head.uri.path(), &config).map_or("", |upstream| &upstream.name);
        let visitor = Visitor { key: &key, peer: Some(peer), upstream, summary: &summary };
        let mut response = body::own(self.pipeline.recorder.turn_away(visitor, refusal, &config).await);
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST, GET, DELETE"));
        }
        if !body_is_whole && head.version < http::Version::HTTP_2 {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            // Closing on unread bytes resets the connection, and the sender would never see why.
            tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
                while let Some(Ok(_)) = incoming.frame().await {}
            }));
        }
        response
    }
}

impl Arrival {
    fn new(request: Request<DeadlineBody<Incoming>>, peer: IpAddr, pipeline: &Pipeline) -> Self {
        let (config, (head, incoming)) = (pipeline.router.config(), request.into_parts());
        let peer = edge::client_address(peer, &head.headers, &config.file);
        Self {
            head,
            incoming: Box::pin(incoming),
            peer,
            config,
            key: String::new(),
            body: Vec::new(),
            body_is_whole: false,
        }
    }

    /// Reads the whole body, unless it is larger than `limit`.
    async fn read(&mut self, limit: usize) -> Result<(), Refusal> {
        if let Some(declared) = usize::try_from(self.incoming.size_hint().lower()).ok().filter(|size| *size <= limit) {
            self.body.reserve(declared);
            if self.read_past(limit).await? {
                return Ok(());
            }
        }
        Err(Refusal::http(StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than {}", Size(limit as u64))))
    }

    /// Reads until the body ends or has more than `limit` bytes, and says whether it has ended within them.
    async fn read_past(&mut self, limit: usize) -> Result<bool, Refusal> {
        while !self.body_is_whole && self.body.len() <= limit {
            match self.incoming.frame().await {
                Some(Ok(frame)) => {
                    self.body.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
                    self.body_is_whole = self.incoming.is_end_stream();
                }
                Some(Err(error)) if error.is::<TimeoutError>() => {
                    let cause = format!("its body took longer than {} to arrive", self.config.file.limits.body_timeout);
                    return Err(Refusal::http(StatusCode::REQUEST_TIMEOUT, cause));
                }
                Some(Err(_)) => return Err(Refusal::http(StatusCode::BAD_REQUEST, "its body broke off")),
                None => self.body_is_whole = true,
            }
        }
        Ok(self.body.len() <= limit)
    }
}

fn upstream_at<'a>(path: &str, config: &'a Config) -> Option<&'a Arc<Upstream>> {
    match sse::twin_of(path).unwrap_or(path).strip_prefix("/mcp")?.trim_end_matches('/') {
        "" => config.at(None),
        name => config.at(Some(name.strip_prefix('/')?)),
    }
}

fn no_such_endpoint() -> Refusal {
    Refusal::http(StatusCode::NOT_FOUND, "nothing is at this path; use /mcp, /mcp/<upstream> or /mcp/<endpoint>")
}
