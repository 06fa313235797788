//! HTTP/1.1 connections to one origin.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::Stream;
use http::Response;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::Failure;
use super::connection::{Connection, Socket};
use crate::config::UpstreamTls;
use crate::wire::http1::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection after five idle seconds. One that closes under a request leaves the call in
/// doubt, so none is used that close to the end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
const MAX_IDLE_CONNECTIONS: usize = 512;

type Idle = Mutex<Vec<(Instant, Box<Connection>)>>;

pub struct Pool {
    host: String,
    port: u16,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    idle: Arc<Idle>,
}

/// A response body. Read to its end, it returns its connection to the pool.
pub struct Body {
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

    pub async fn send(&self, request: Request) -> Result<Response<Body>, Failure> {
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        connection.start(request);
        let head =
            connection.head().await.map_err(|error| Failure::in_doubt(format!("the connection broke: {error}")))?;
        let mut response = Response::new(Body { connection: Some(connection), idle: Arc::downgrade(&self.idle) });
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        loop {
            let (since, mut connection) = self.idle.lock().pop()?;
            if since.elapsed() < MAX_IDLE_TIME && connection.is_quiet() {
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
            io::Result::Ok(Box::new(Connection::new(socket)))
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => connected.map_err(|error| Failure::unsent(format!("it can't be reached: {error}"))),
            Err(_) => Err(Failure::unsent("it did not accept a connection within 10s")),
        }
    }
}

impl Stream for Body {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(None) };
        let next = ready!(connection.poll_body(cx)).transpose();
        match next {
            Some(Ok(_)) => {}
            Some(Err(_)) => self.connection = None,
            None => self.release(),
        }
        Poll::Ready(next)
    }
}

impl Body {
    fn release(&mut self) {
        if let Some(mut connection) = self.connection.take()
            && connection.is_reusable()
            && let Some(idle) = self.idle.upgrade()
            && let mut idle = idle.lock()
            && idle.len() < MAX_IDLE_CONNECTIONS
        {
            idle.push((Instant::now(), connection));
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.release();
    }
}

async fn sweep(idle: Weak<Idle>) {
    loop {
        tokio::time::sleep(MAX_IDLE_TIME).await;
        let Some(idle) = idle.upgrade() else { return };
        idle.lock().retain(|(since, _)| since.elapsed() < MAX_IDLE_TIME);
    }
}
