//! Sends requests to one origin.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::Full;
use tokio::sync::oneshot;
use url::{Position, Url};

use super::body::{Body, describe};
use super::connection::{Connection, Fate, Payload};
use super::connector::{Connector, Route};
use super::pool::Pool;
use crate::mcp::headers;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const AGENT: HeaderValue = HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION")));
/// A request up to this size fits a socket's buffer, so it is written whole before any reply is read.
const ONE_WRITE: usize = 16 << 10;

pub struct Client {
    host: HeaderValue,
    connector: Connector,
    pool: Arc<Pool>,
}

/// Why a request got no reply, as a clause about the server.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server has not acted on the request.
    #[error("{0}")]
    Unsent(String),
    /// The server may have acted on it.
    #[error("{0}")]
    InDoubt(String),
}

impl Client {
    pub fn new(url: &Url, route: &Route) -> Result<Self, String> {
        let host = url[Position::BeforeHost..Position::AfterPort].parse().map_err(|_| "the URL's host is not valid")?;
        Ok(Self { host, connector: Connector::new(url, route)?, pool: Pool::new() })
    }

    /// Connects to this address and no other, also through a proxy. The certificate must still be the origin's.
    pub(super) fn pinned(mut self, address: std::net::SocketAddr) -> Result<Self, String> {
        self.connector.pinned = Some(format!("https://{address}").parse().map_err(|_| "its address is not valid")?);
        Ok(self)
    }

    /// Sends `request()`, whose URI is a path. If a reused connection closes before the reply, the request goes once
    /// more on a new connection, but only if it is `idempotent` or the server is known not to have processed it.
    pub async fn send(&self, idempotent: bool, request: impl Fn() -> Request<Bytes>) -> Result<Response<Body>, Error> {
        let mut may_have_run = false;
        if let Some(connection) = self.pool.take(idempotent).await {
            match self.exchange(connection, &request).await {
                Ok(response) => return Ok(response),
                Err((Fate::Unprocessed, _)) => {}
                Err((Fate::Closed, _)) if idempotent => may_have_run = true,
                Err((_, cause)) => return Err(Error::InDoubt(cause)),
            }
        }
        let outcome = match Box::pin(self.connect()).await {
            Ok(connection) => self.exchange(connection, &request).await,
            Err(cause) => Err((Fate::Unprocessed, cause)),
        };
        outcome.map_err(|(fate, cause)| match fate {
            Fate::Unprocessed if !may_have_run => Error::Unsent(cause),
            _ => Error::InDoubt(cause),
        })
    }

    async fn connect(&self) -> Result<Connection, String> {
        let connecting = async { Ok::<_, tower::BoxError>(Connection::start(self.connector.connect().await?).await?) };
        let through = self.connector.proxy().map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
        let connection = match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(error)) => return Err(format!("it can't be reached{through}: {}", describe(&*error))),
            Err(_) => return Err(format!("it did not accept a connection{through} within {CONNECT_TIMEOUT:?}")),
        };
        if let Connection::Http2(connection) = &connection {
            self.pool.share(connection);
        }
        Ok(connection)
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        request: &impl Fn() -> Request<Bytes>,
    ) -> Result<Response<Body>, (Fate, String)> {
        let (request, written) = self.prepare(request(), &connection);
        let response = match connection.send(request).await {
            Ok(response) => response,
            Err(broken) => {
                if let Connection::Http1(connection) = &connection {
                    self.pool.note_closed(connection);
                }
                return Err((broken.fate, format!("the connection broke: {}", describe(&broken.error))));
            }
        };
        // A server may answer before it has read a large request. A stream goes on while the rest is written, and a
        // refusal counts at once, but any other success counts only when the whole request has been sent.
        let is_written = match written {
            None => true,
            Some(written)
                if response.status().is_success() && !headers::is_type(response.headers(), &headers::EVENT_STREAM) =>
            {
                let cause = "the connection broke before the whole request was sent";
                written.await.map_err(|_| (Fate::Garbled, cause.to_owned()))?;
                true
            }
            Some(mut written) => written.try_recv().is_ok(),
        };
        Ok(Body::wrap(response, connection, is_written.then_some(&self.pool)))
    }

    /// Adds the default headers, and names the origin in the way that the connection needs.
    fn prepare(
        &self,
        request: Request<Bytes>,
        connection: &Connection,
    ) -> (Request<Full<Payload>>, Option<oneshot::Receiver<()>>) {
        let (mut head, bytes) = request.into_parts();
        head.headers.entry(header::USER_AGENT).or_insert(AGENT);
        head.headers.entry(header::ACCEPT_ENCODING).or_insert(const { HeaderValue::from_static("identity") });
        if let Connection::Http2(_) = connection {
            let host = head.headers.remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok());
            head.uri = self.absolute(head.uri, host);
        } else {
            head.headers.entry(header::HOST).or_insert_with(|| self.host.clone());
        }
        if self.connector.is_forwarded() {
            head.uri = self.absolute(head.uri, None);
            if let Some(credential) = self.connector.proxy_authorization() {
                head.headers.insert(header::PROXY_AUTHORIZATION, credential.clone());
            }
        }
        let (written, receiver) = (bytes.len() > ONE_WRITE).then(oneshot::channel).unzip();
        (Request::from_parts(head, Full::new(Payload { bytes, written })), receiver)
    }

    fn absolute(&self, path: Uri, authority: Option<Authority>) -> Uri {
        let mut parts = self.connector.origin().clone().into_parts();
        parts.authority = authority.or(parts.authority);
        parts.path_and_query = path.path_and_query().cloned();
        Uri::from_parts(parts).unwrap_or(path)
    }
}

pub fn request(method: Method, path: PathAndQuery, headers: HeaderMap, body: Bytes) -> Request<Bytes> {
    let mut request = Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = path.into();
    *request.headers_mut() = headers;
    request
}

pub fn path_of(url: &Url) -> Result<PathAndQuery, &'static str> {
    url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| "the URL's path is not valid")
}
