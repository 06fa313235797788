//! HTTP/1.1 connections to one origin.
//!
//! A connection has no task of its own: whoever awaits its response drives it. That saves a wake-up per read, and
//! dropping the response closes the socket at once, which is how a modern request is cancelled.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::Failure;
use crate::config::UpstreamTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection after five idle seconds. One that closes under a request leaves the call in
/// doubt, so none is used that close to the end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
const MAX_IDLE_CONNECTIONS: usize = 512;
const READ_BUFFER: usize = 128 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

type Driver = http1::Connection<TokioIo<Box<dyn Socket>>, Full<Bytes>>;
type Idle = Mutex<Vec<(Instant, Box<Connection>)>>;

pub struct Pool {
    host: String,
    port: u16,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    idle: Arc<Idle>,
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: Option<Driver>,
    bell: Arc<Bell>,
    /// Rings the bell.
    waker: Waker,
}

/// Wakes the task that is using the connection, except while that task is handing work to hyper's channels. It is
/// about to drive the connection anyway, and a wake-up would have it poll everything once more for nothing.
#[derive(Default)]
struct Bell {
    task: AtomicWaker,
    muted: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.muted.load(Ordering::SeqCst) {
            self.task.wake();
        }
    }
}

/// A response body. Read to its end, it returns its connection to the pool.
pub struct Body {
    incoming: Incoming,
    connection: Option<Box<Connection>>,
    idle: Weak<Idle>,
}

impl Pool {
    pub fn new(url: &Url, tls: &UpstreamTls) -> Result<Self, String> {
        let host = match url.host().ok_or("the URL has no host")? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let tls = match url.scheme() {
            "https" => {
                let name = ServerName::try_from(host.clone()).map_err(|error| error.to_string())?;
                Some((super::tls::connector(tls)?, name))
            }
            _ => None,
        };
        let idle = Arc::new(Idle::default());
        tokio::spawn(sweep(Arc::downgrade(&idle)));
        Ok(Self { host, port: url.port_or_known_default().unwrap_or(80), tls, idle })
    }

    /// Sends a request whose URI is a path and which has its `Host` header.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Body>, Failure> {
        loop {
            let pooled = poll_fn(|cx| Poll::Ready(self.take_idle(cx))).await;
            let reused = pooled.is_some();
            let mut connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            connection.mute();
            let mut response = std::pin::pin!(connection.sender.try_send_request(request));
            let response = poll_fn(|cx| {
                connection.drive(cx);
                response.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            });
            match response.await {
                Ok(response) => {
                    let (connection, idle) = (Some(connection), Arc::downgrade(&self.idle));
                    return Ok(response.map(|incoming| Body { incoming, connection, idle }));
                }
                // hyper hands a request back only if it wrote none of it.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if reused => request = unsent,
                    Some(_) => return Err(Failure::unsent("it closed the connection before taking the request")),
                    None => return Err(Failure::in_doubt(format!("the connection broke: {}", cause(error.error())))),
                },
            }
        }
    }

    fn take_idle(&self, cx: &mut Context<'_>) -> Option<Box<Connection>> {
        loop {
            let (since, mut connection) = self.idle.lock().pop()?;
            // One that the server has closed is found out when it is next driven, and hands the request back.
            if !connection.sender.is_ready() {
                connection.drive(cx);
            }
            if connection.driver.is_some() && connection.sender.is_ready() && since.elapsed() < MAX_IDLE_TIME {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, Failure> {
        let connecting = async {
            let tcp = TcpStream::connect((self.host.as_str(), self.port)).await?;
            tcp.set_nodelay(true)?;
            let socket: Box<dyn Socket> = match &self.tls {
                Some((connector, name)) => Box::new(connector.connect(name.clone(), tcp).await?),
                None => Box::new(tcp),
            };
            let handshake = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(TokioIo::new(socket));
            let (sender, driver) = handshake.await.map_err(io::Error::other)?;
            let bell = Arc::new(Bell::default());
            io::Result::Ok(Box::new(Connection { sender, driver: Some(driver), waker: bell.clone().into(), bell }))
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => connected.map_err(|error| Failure::unsent(format!("it can't be reached: {error}"))),
            Err(_) => Err(Failure::unsent("it did not accept a connection within 10s")),
        }
    }
}

impl Connection {
    /// Does all the reading and writing that can be done now. Errors surface in the response or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.bell.task.register(cx.waker());
        self.bell.muted.store(false, Ordering::SeqCst);
        let mut cx = Context::from_waker(&self.waker);
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(&mut cx).is_ready()) {
            self.driver = None;
        }
    }

    /// The connection must be driven again before its task waits for it.
    fn mute(&self) {
        self.bell.muted.store(true, Ordering::SeqCst);
    }
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // The body only moves when the connection is driven, so the connection alone needs the real waker.
        let mut unwoken = Context::from_waker(Waker::noop());
        let mut driven = false;
        loop {
            // After a drive the body may still be empty, and then the socket's wake-up must get through.
            self.connection.iter().filter(|_| !driven).for_each(|connection| connection.mute());
            match Pin::new(&mut self.incoming).poll_frame(&mut unwoken) {
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => return Poll::Ready(Some(Ok(data))),
                    Err(_trailers) => driven = false,
                },
                Poll::Ready(Some(Err(error))) => {
                    self.connection = None;
                    return Poll::Ready(Some(Err(io::Error::other(cause(&error)))));
                }
                Poll::Ready(None) => {
                    self.release();
                    return Poll::Ready(None);
                }
                Poll::Pending if driven => return Poll::Pending,
                Poll::Pending => {
                    self.connection.iter_mut().for_each(|connection| connection.drive(cx));
                    driven = true;
                }
            }
        }
    }
}

impl Body {
    fn release(&mut self) {
        let (Some(connection), Some(idle)) = (self.connection.take(), self.idle.upgrade()) else { return };
        let mut idle = idle.lock();
        if connection.driver.is_some() && idle.len() < MAX_IDLE_CONNECTIONS {
            connection.bell.task.take();
            idle.push((Instant::now(), connection));
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if self.incoming.is_end_stream() {
            self.release();
        }
    }
}

async fn sweep(idle: Weak<Idle>) {
    loop {
        tokio::time::sleep(MAX_IDLE_TIME).await;
        let Some(idle) = idle.upgrade() else { return };
        idle.lock().retain(|(since, _)| since.elapsed() < MAX_IDLE_TIME);
    }
}

/// The innermost error, which is the one that says what happened.
fn cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
