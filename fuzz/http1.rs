//! However an upstream's response is split, it is refused or read as hyper's client reads it.

use std::sync::LazyLock;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tidegate::wire::http1::{Body, Step, read_head};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use crate::input::Input;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().unwrap());

#[derive(Debug, PartialEq)]
struct Response {
    status: u16,
    content_type: Option<http::HeaderValue>,
    body: Vec<u8>,
}

pub fn check(input: &Input) {
    let bytes = &input.body[..];
    let ours = read(input.split(bytes));
    assert_eq!(ours, read(vec![Bytes::copy_from_slice(bytes)]));
    let Some((ours, length)) = ours else { return };
    // A connection is used again only after a response that says where it ends, so no part of one may pass for all.
    assert!(length.is_none_or(|length| read(input.split(&bytes[..length - 1])).is_none()));
    match RUNTIME.block_on(reference(bytes)) {
        Some(theirs) => assert_eq!(ours, theirs),
        // httparse lets a trailer end in a bare line feed, as any header may, and hyper does not.
        None => assert!(bytes.windows(2).any(|pair| pair[0] != b'\r' && pair[1] == b'\n') || bytes.len() > 16 << 10),
    }
}

/// The response, and its length unless only a close ends it.
fn read(chunks: Vec<Bytes>) -> Option<(Response, Option<usize>)> {
    let (mut input, mut head, mut body, mut given, mut length) = (Bytes::new(), None, Vec::new(), 0, None);
    'chunks: for chunk in chunks {
        (input, given) = ([&input[..], &chunk].concat().into(), given + chunk.len());
        if head.is_none() {
            head = read_head(&mut input).ok()?;
        }
        while let Some(head) = &mut head {
            match head.body.step(&mut input).ok()? {
                Step::Data(data) => body.extend(data),
                Step::More => break,
                Step::End => {
                    length = Some(given - input.len());
                    break 'chunks;
                }
            }
        }
    }
    let head = head.filter(|head| length.is_some() || head.body == Body::UntilClose)?;
    let content_type = head.headers.get("content-type").cloned();
    Some((Response { status: head.status.as_u16(), content_type, body }, length))
}

async fn reference(bytes: &[u8]) -> Option<Response> {
    let (near, mut far) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    let asked = sender.send_request(http::Request::new(Empty::<Bytes>::new()));
    far.read_u8().await.unwrap();
    far.write_all(bytes).await.unwrap();
    far.shutdown().await.unwrap();
    let (head, body) = asked.await.ok()?.into_parts();
    let (content_type, body) = (head.headers.get("content-type").cloned(), body.collect().await.ok()?.to_bytes());
    Some(Response { status: head.status.as_u16(), content_type, body: body.into() })
}

pub fn seeds() -> Vec<(u8, Vec<u8>)> {
    [
        "HTTP/1.1 200 OK\nContent-Type: application/json\nContent-Length: 2, 2\nConnection: close\n\n{}",
        "HTTP/1.1 100 Continue\n\nHTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2;a=b\n{}\nA \n0123456789\n0\nSum: 1\n\n",
        "HTTP/1.1 204 None\nContent-Length: 0\nTransfer-Encoding: chunked\n\n",
        "HTTP/1.0 404 Not Found\n\nuntil the close",
    ]
    .map(|seed| (0, seed.replace('\n', "\r\n").into()))
    .into()
}
