//! An HTTP+SSE server with the tools of the harness's upstream.

use std::sync::Arc;

use axum::extract::Path;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::harness::{Client, Era, Upstream, event_stream};

pub struct OldServer {
    pub url: String,
    /// Gives the answers, and remembers what it was asked.
    pub behind: Upstream,
    pub streams: Arc<Mutex<Vec<UnboundedSender<std::io::Result<String>>>>>,
    /// The headers of each GET and POST.
    pub headers: Arc<Mutex<Vec<HeaderMap>>>,
}

impl OldServer {
    /// `origin` goes in front of the endpoint that it names.
    pub async fn start(origin: &str) -> Self {
        let (behind, streams) = (Upstream::start().await, Arc::new(Mutex::new(Vec::new())));
        let (opened, origin) = (streams.clone(), origin.to_owned());
        let headers = Arc::new(Mutex::new(Vec::new()));
        let (got, posted) = (headers.clone(), headers.clone());
        let open = async move |headers: HeaderMap| {
            got.lock().push(headers);
            let (stream, response) = event_stream();
            let mut streams = opened.lock();
            stream
                .send(Ok(format!(": hello\r\n\r\nevent: endpoint\r\ndata: {origin}/post/{}\r\n\r\n", streams.len())))
                .unwrap();
            streams.push(stream);
            response
        };
        let (known, client) = (streams.clone(), Client::new(&behind.url, "", Era::Legacy));
        // As in the Java SDK, a POST ends only when its message has been handled.
        let take = async move |Path(index): Path<usize>, headers: HeaderMap, body: String| {
            posted.lock().push(headers);
            let response = client.http.post(&client.url).body(body).send().await.unwrap();
            let (status, answer) = (response.status(), response.text().await.unwrap());
            if !status.is_success() {
                return (status, answer);
            }
            if !answer.is_empty() {
                let _ = known.lock()[index].send(Ok(format!("event: message\r\ndata: {answer}\r\n\r\n")));
            }
            (StatusCode::ACCEPTED, "Accepted".into())
        };
        let router = axum::Router::new().route("/sse", get(open)).route("/post/{index}", post(take));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/sse", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, behind, streams, headers }
    }
}
