//! Responses in every framing, cut at every border, and read beside hyper's client.

use fastrand::Rng;
use http_body_util::{BodyExt, Empty};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::wire::tests::{split, text};

/// The status and body, and whether the connection could be used again; `None` if the response is unfinished.
fn read(chunks: Vec<Bytes>) -> Result<Option<(u16, Vec<u8>, bool)>, Fault> {
    let (mut input, mut head, mut body) = (Bytes::new(), None, Vec::new());
    for (at, chunk) in chunks.iter().enumerate() {
        input = [&input[..], chunk].concat().into();
        if head.is_none() {
            head = read_head(&mut input)?;
        }
        while let Some(head) = &mut head {
            match head.body.step(&mut input)? {
                Step::Data(data) => body.extend(data),
                Step::More => break,
                Step::End => {
                    let is_clean = input.is_empty() && at + 1 == chunks.len();
                    return Ok(Some((head.status.as_u16(), body, head.persists && is_clean)));
                }
            }
        }
    }
    Ok(head.filter(|head| head.body == Body::UntilClose).map(|head| (head.status.as_u16(), body, head.persists)))
}

fn read_text(text: &str) -> Result<Option<(u16, Vec<u8>, bool)>, Fault> {
    read(vec![Bytes::copy_from_slice(text.as_bytes())])
}

async fn read_with_hyper(response: &[u8]) -> Option<(u16, Vec<u8>)> {
    let (near, mut far) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(near)).await.ok()?;
    tokio::spawn(connection);
    let asked = sender.send_request(http::Request::new(Empty::<Bytes>::new()));
    far.read_u8().await.unwrap();
    far.write_all(response).await.unwrap();
    far.shutdown().await.unwrap();
    let response = asked.await.ok()?;
    Some((response.status().as_u16(), response.collect().await.ok()?.to_bytes().into()))
}

fn response(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let size = rng.usize(..60);
    let body = text(rng, size).into_bytes();
    let interim =
        ["", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"][rng.usize(..3)];
    let mut out = format!("{interim}HTTP/1.1 200 OK\r\nX: y\r\n").into_bytes();
    match rng.u8(..4) {
        0 => out.extend([format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat()),
        1 => out.extend([b"\r\n", &body[..]].concat()),
        _ => {
            out.extend(b"Transfer-Encoding: chunked\r\n\r\n");
            for chunk in split(rng, &body) {
                let line = format!("{:X}{}\r\n", chunk.len(), ["", ";a=b", " "][rng.usize(..3)]);
                out.extend([line.as_bytes(), &chunk, b"\r\n"].concat());
            }
            out.extend(["0\r\n\r\n", "00\r\nSum: 1\r\n\r\n"][rng.usize(..2)].bytes());
        }
    }
    (out, body)
}

#[test]
fn a_body_comes_whole_across_any_border_and_a_torn_one_never_ends() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (response, body) = response(rng);
        let (status, read_body, persists) = read(split(rng, &response)).unwrap().unwrap();
        assert_eq!((status, read_body), (200, body), "{seed}");
        let torn = &response[..rng.usize(..response.len())];
        assert!(!persists || read(split(rng, torn)) == Ok(None), "{seed}");
    }
}

#[tokio::test]
async fn a_damaged_response_is_refused_or_read_as_hyper_reads_it() {
    let mut compared = 0;
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut response, _) = response(rng);
        let (at, byte) = (rng.usize(..response.len()), *rng.choice(b"\r\n 0a1;:,+-").unwrap());
        match rng.u8(..3) {
            0 => drop(response.remove(at)),
            1 => response.insert(at, byte),
            _ => response[at] = byte,
        }
        let Ok(Some((status, body, _))) = read(split(rng, &response)) else { continue };
        // httparse lets a trailer end in a bare line feed, as any header may, and hyper does not.
        let theirs = read_with_hyper(&response).await;
        let has_bare_trailer =
            theirs.is_none() && response.windows(2).rev().take(12).any(|pair| pair[0] != b'\r' && pair[1] == b'\n');
        assert!(has_bare_trailer || theirs == Some((status, body)), "{}", response.escape_ascii());
        compared += 1;
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn doubt_about_the_end_is_an_error_or_ends_the_connection() {
    let with = |rest: &str| read_text(&format!("HTTP/1.1 200 OK\r\n{rest}"));
    for (rest, what) in [
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "Content-Length"),
        ("Content-Length: +1\r\n\r\na", "Content-Length"),
        ("Content-Length: 99999999999999999999\r\n\r\n", "Content-Length"),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n", "Transfer-Encoding"),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "Transfer-Encoding"),
        ("Transfer-Encoding: chunked\r\n\r\n\r\n\r\n", "chunk"),
        ("Transfer-Encoding: chunked\r\n\r\n1;\nx\r\na\r\n0\r\n\r\n", "chunk"),
        ("Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", "chunk"),
        ("Transfer-Encoding: chunked\r\n\r\n10000000000000001\r\na\r\n0\r\n\r\n", "chunk"),
    ] {
        assert_eq!(with(rest), Err(Fault::Invalid(what)), "{rest}");
    }
    for (rest, persists) in [
        ("Content-Length: 1, 1\r\n\r\na", true),
        ("Content-Length: 1\r\n\r\nab", false),
        ("Content-Length: 1\r\nConnection: x, Close\r\n\r\na", false),
        ("Content-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", false),
    ] {
        assert_eq!(with(rest), Ok(Some((200, b"a".into(), persists))), "{rest}");
    }
    assert_eq!(read_text("HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n"), Ok(Some((200, vec![], false))));
    assert_eq!(read_text("HTTP/1.1 204 None\r\n\r\n"), Ok(Some((204, vec![], true))));
    assert_eq!(read_text("HTTP/1.1 204 None\r\nContent-Length: 5\r\n\r\n"), Ok(Some((204, vec![], false))));
    assert_eq!(read_text("HTTP/1.1 101 Switching\r\n\r\n"), Err(Fault::Invalid("status")));
}

#[test]
fn limits_are_exact() {
    let with = |headers: String| read_text(&format!("HTTP/1.1 204 None\r\n{headers}\r\n")).map(|read| read.is_some());
    let of_size = |size: usize| with(format!("X: {}\r\n", "y".repeat(size - 26)));
    assert_eq!((of_size(MAX_HEAD), of_size(MAX_HEAD + 1)), (Ok(true), Err(Fault::TooLarge)));
    let many = |count| with("X: y\r\n".repeat(count));
    assert_eq!((many(MAX_HEADERS), many(MAX_HEADERS + 1)), (Ok(true), Err(Fault::TooLarge)));
}

#[test]
fn a_request_is_framed_by_its_own_length_alone() {
    let mut request = Request::new(&Method::POST, &Uri::from_static("/mcp?a=1"), "{}".into());
    for (name, value) in [("host", "h"), ("content-length", "9"), ("transfer-encoding", "chunked")] {
        request.header(&name.parse().unwrap(), &value.parse().unwrap());
    }
    assert_eq!(request.into_writes().concat(), b"POST /mcp?a=1 HTTP/1.1\r\ncontent-length: 2\r\nhost: h\r\n\r\n{}");
}
