//! A WebSocket that goes by the same proxies and trusts the same roots as every other request.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use url::Url;

use super::connector::{Connector, Route};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MESSAGE: usize = 1 << 20;

/// `url` starts with `wss://` or `ws://`. An error names the origin alone, since the rest can be a secret.
pub async fn websocket(
    url: &Url,
    route: &Route,
) -> Result<WebSocketStream<impl AsyncRead + AsyncWrite + Send + Unpin + use<>>, String> {
    let opening = async {
        let mut origin = url.clone();
        let scheme = if url.scheme() == "ws" { "http" } else { "https" };
        origin.set_scheme(scheme).map_err(|()| "it is not a WebSocket's address")?;
        let connector = Connector::new(&origin, route)?.without_http2();
        let socket = connector.connect().await.map_err(|error| format!("{:#}", anyhow::Error::from_boxed(error)))?;
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
        let opened = tokio_tungstenite::client_async_with_config(url.as_str(), TokioIo::new(socket.io), Some(limits));
        opened.await.map(|(socket, _)| socket).map_err(|error| error.to_string())
    };
    let late = |_| Err(format!("it did not answer within {TIMEOUT:?}"));
    let outcome = tokio::time::timeout(TIMEOUT, opening).await.unwrap_or_else(late);
    outcome.map_err(|cause| format!("{}: {cause}", url.origin().ascii_serialization()))
}
