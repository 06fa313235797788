//! Opens a socket to one origin: directly or through a proxy, and with TLS if the origin is https.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use tower::{BoxError, Service, ServiceExt};
use url::Url;

use super::tls;
use crate::config::oauth::is_loopback;
use crate::config::{Proxy, UpstreamTls};

/// The variables that name a proxy.
pub const PROXY_VARIABLES: &[&str] =
    &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"];

/// TCP keepalive starts after this long a silence, and repeats as often. It is below the idle limit of common NATs.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// How to reach a server and whom to trust there. The default takes both from the environment.
#[derive(Clone, Default)]
pub struct Route {
    pub tls: UpstreamTls,
    pub proxy: Proxy,
}

pub(super) trait Io: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Io for T {}

pub(super) struct Socket {
    pub io: Box<dyn Io>,
    pub is_http2: bool,
}

pub(super) struct Connector {
    origin: Uri,
    tls: Arc<ClientConfig>,
    proxy: Option<(Intercept, Arc<ClientConfig>)>,
    /// Where to connect, in place of wherever the origin's name leads.
    pub pinned: Option<Uri>,
}

impl Route {
    /// Trusts `ca` if there is one, and otherwise the default roots.
    pub fn trusting(ca: Option<&Path>) -> Self {
        Self { tls: UpstreamTls { ca: ca.map(Path::to_owned), ..UpstreamTls::default() }, ..Self::default() }
    }
}

impl Connector {
    pub fn new(url: &Url, route: &Route) -> Result<Self, String> {
        let origin: Uri = url.origin().ascii_serialization().parse().map_err(|_| "the URL's host is not valid")?;
        let proxy = match &route.proxy {
            Proxy::Environment if !is_loopback(url) => Matcher::from_env().intercept(&origin),
            Proxy::Environment | Proxy::Direct => None,
            Proxy::At(address) => {
                let proxy = Matcher::builder().all(address).build_lossy().intercept(&origin);
                Some(proxy.ok_or("`proxy` is not a proxy's address")?)
            }
        };
        let proxy = match proxy {
            Some(proxy) => {
                let config = tls::config(proxy.uri(), &UpstreamTls::default())?;
                Some((proxy, Arc::new(config)))
            }
            None => None,
        };
        let mut config = tls::config(&origin, &route.tls)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { origin, tls: Arc::new(config), proxy, pinned: None })
    }

    /// For a connection that will be upgraded, which only HTTP/1.1 can be.
    pub fn without_http2(mut self) -> Self {
        Arc::make_mut(&mut self.tls).alpn_protocols = vec![b"http/1.1".to_vec()];
        self
    }

    pub fn origin(&self) -> &Uri {
        &self.origin
    }

    /// Whether a proxy reads and forwards each request, as one does for plain HTTP, instead of opening a tunnel.
    pub fn is_forwarded(&self) -> bool {
        self.proxy.as_ref().is_some_and(|(proxy, _)| speaks_http(proxy)) && self.origin.scheme() == Some(&Scheme::HTTP)
    }

    pub fn proxy_authorization(&self) -> Option<&HeaderValue> {
        self.proxy.as_ref()?.0.basic_auth()
    }

    /// The proxy's address, without its credential.
    pub fn proxy(&self) -> Option<&Uri> {
        self.proxy.as_ref().map(|(proxy, _)| proxy.uri())
    }

    pub async fn connect(&self) -> Result<Socket, BoxError> {
        // It races IPv6 against IPv4 (Happy Eyeballs) by default.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        let Some((proxy, proxy_tls)) = &self.proxy else { return self.reach_origin(tcp).await };
        if self.is_forwarded() {
            return secure(tcp, proxy_tls, proxy.uri()).await;
        }
        if speaks_http(proxy) {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp, proxy_tls.clone())));
            if let Some(credential) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credential.clone());
            }
            return self.reach_origin(tunnel).await;
        }
        if !matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
            return Err("only http, https and socks5 proxies are supported".into());
        }
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        self.reach_origin(socks).await
    }

    async fn reach_origin<T>(&self, transport: T) -> Result<Socket, BoxError>
    where
        T: Service<Uri, Response: Io + Connection + 'static, Future: Send + 'static, Error: Into<BoxError>>,
    {
        let address = self.pinned.as_ref().unwrap_or(&self.origin).clone();
        secure(transport.map_request(move |_: Uri| address.clone()), &self.tls, &self.origin).await
    }
}

fn speaks_http(proxy: &Intercept) -> bool {
    matches!(proxy.uri().scheme_str(), Some("http" | "https"))
}

/// Connects through `transport`, and adds TLS if `to` is https.
async fn secure<T>(transport: T, tls: &Arc<ClientConfig>, to: &Uri) -> Result<Socket, BoxError>
where
    T: Service<Uri, Response: Io + Connection + 'static, Future: Send + 'static, Error: Into<BoxError>>,
{
    let stream = HttpsConnector::from((transport, tls.clone())).oneshot(to.clone()).await?;
    Ok(Socket { is_http2: stream.connected().is_negotiated_h2(), io: Box::new(stream) })
}
