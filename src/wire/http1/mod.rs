//! The client's side of HTTP/1.1 framing (RFC 9112), on httparse. Where a response's end is in doubt, it is an error.

#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use httparse::Status;

/// The most bytes of a response's status line and headers, of a chunk's size line, or of the trailers.
pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 100;
/// A request's body up to this size is copied behind its head, to go in one write.
const ONE_WRITE: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("its reply is not HTTP/1.1: {0}")]
    Syntax(httparse::Error),
    #[error("its reply has over {MAX_HEADERS} headers, or over 64 KiB of them")]
    TooLarge,
    #[error("its reply has an invalid {0}")]
    Invalid(&'static str),
}

#[derive(Debug)]
pub struct Head {
    pub status: StatusCode,
    /// Without those that only frame the body.
    pub headers: HeaderMap,
    pub body: Body,
    /// Whether another request may follow on the connection.
    pub persists: bool,
}

/// Where the reading of a body stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body {
    /// This many bytes are left.
    Sized(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Data(Bytes),
    /// What is left of the input must come again, with more after it.
    More,
    End,
}

/// A request, already as the bytes to send.
pub struct Request {
    head: Vec<u8>,
    body: Bytes,
}

impl Request {
    /// Only the path and query of `target` are used. The caller adds `Host`.
    pub fn new(method: &Method, target: &Uri, body: Bytes) -> Self {
        let mut request = Self { head: Vec::with_capacity(512 + body.len().min(ONE_WRITE)), body };
        let path = target.path_and_query().map_or("/", |path| path.as_str());
        request.line([method.as_str().as_bytes(), b" ", path.as_bytes(), b" HTTP/1.1\r\n"]);
        if !request.body.is_empty() || method == Method::POST {
            let length = request.body.len();
            request.line([b"content-length", b": ", itoa::Buffer::new().format(length).as_bytes(), b"\r\n"]);
        }
        request
    }

    /// Adds a header, unless it is about the framing, which is never the caller's to choose.
    pub fn header(&mut self, name: &HeaderName, value: &HeaderValue) {
        if !matches!(*name, header::CONTENT_LENGTH | header::TRANSFER_ENCODING | header::CONNECTION) {
            self.line([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
        }
    }

    pub fn into_writes(mut self) -> [Bytes; 2] {
        self.head.extend_from_slice(b"\r\n");
        if self.body.len() <= ONE_WRITE {
            self.head.extend_from_slice(&std::mem::take(&mut self.body));
        }
        [self.head.into(), self.body]
    }

    #[inline]
    fn line(&mut self, parts: [&[u8]; 4]) {
        parts.into_iter().for_each(|part| self.head.extend_from_slice(part));
    }
}

/// Takes the final response's head from `input`, once all of it is there. Interim responses are dropped.
pub fn read_head(input: &mut Bytes) -> Result<Option<Head>, Fault> {
    loop {
        let (mut room, mut response) = ([MaybeUninit::uninit(); MAX_HEADERS], httparse::Response::new(&mut []));
        let parsed =
            httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut response, near(input), &mut room);
        let Some(length) = whole(parsed, input)? else { return Ok(None) };
        let status = response.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status =
            status.filter(|status| *status != StatusCode::SWITCHING_PROTOCOLS).ok_or(Fault::Invalid("status"))?;
        let head = (!status.is_informational()).then(|| Head::of(status, &response)).transpose()?;
        input.advance(length);
        if head.is_some() {
            return Ok(head);
        }
    }
}

impl Head {
    fn of(status: StatusCode, response: &httparse::Response<'_, '_>) -> Result<Self, Fault> {
        let is_current = response.version == Some(1);
        let (mut headers, mut length, mut chunked, mut persists) = (HeaderMap::new(), None, false, is_current);
        for field in response.headers.iter() {
            let mut items = field.value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
            match HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Fault::Invalid("header"))? {
                header::CONTENT_LENGTH => {
                    if !items.all(|item| decimal(item).is_some_and(|given| *length.get_or_insert(given) == given)) {
                        return Err(Fault::Invalid("Content-Length"));
                    }
                }
                header::TRANSFER_ENCODING => {
                    if std::mem::replace(&mut chunked, true)
                        || !is_current
                        || !field.value.eq_ignore_ascii_case(b"chunked")
                    {
                        return Err(Fault::Invalid("Transfer-Encoding"));
                    }
                }
                header::CONNECTION => persists &= !items.any(|item| item.eq_ignore_ascii_case(b"close")),
                name => {
                    // Copied, since a slice would keep the whole read buffer for as long as the call lasts.
                    let value = HeaderValue::from_bytes(field.value);
                    headers.append(name, value.map_err(|_| Fault::Invalid("header"))?);
                }
            }
        }
        // A head that contradicts itself may have been read another way by a proxy before this one.
        let (body, is_clear) = match (chunked, length) {
            _ if matches!(status.as_u16(), 204 | 304) => (Body::Sized(0), !chunked && length.unwrap_or(0) == 0),
            (true, length) => (Body::ChunkSize, length.is_none()),
            (false, Some(length)) => (Body::Sized(length), true),
            (false, None) => (Body::UntilClose, false),
        };
        Ok(Self { status, headers, body, persists: persists && is_clear })
    }
}

impl Body {
    /// Takes the next of the body's bytes from `input`.
    pub fn step(&mut self, input: &mut Bytes) -> Result<Step, Fault> {
        const BAD_CHUNK: Fault = Fault::Invalid("chunk");
        loop {
            let (length, next) = match self {
                Self::Sized(0) => return Ok(Step::End),
                Self::Chunk(0) => (0, Self::ChunkEnd),
                _ if input.is_empty() => return Ok(Step::More),
                Self::UntilClose => return Ok(Step::Data(std::mem::take(input))),
                Self::Sized(left) | Self::Chunk(left) => {
                    let length = (*left).min(input.len() as u64);
                    *left -= length;
                    return Ok(Step::Data(input.split_to(length as usize)));
                }
                Self::ChunkEnd if input.starts_with(b"\r\n") => (2, Self::ChunkSize),
                Self::ChunkEnd if **input == *b"\r" => return Ok(Step::More),
                Self::ChunkEnd => return Err(BAD_CHUNK),
                // httparse takes a line without digits for the last chunk, and a bare line feed for an extension.
                Self::ChunkSize if !input[0].is_ascii_hexdigit() => return Err(BAD_CHUNK),
                Self::ChunkSize => {
                    match whole(Ok(httparse::parse_chunk_size(near(input)).map_err(|_| BAD_CHUNK)?), input)? {
                        Some((length, _)) if input[..length - 1].contains(&b'\n') => return Err(BAD_CHUNK),
                        Some((length, 0)) => (length, Self::Trailers),
                        Some((length, size)) => (length, Self::Chunk(size)),
                        None => return Ok(Step::More),
                    }
                }
                Self::Trailers if input.starts_with(b"\r\n") => (2, Self::Sized(0)),
                Self::Trailers => match whole(
                    httparse::parse_headers(near(input), &mut [httparse::EMPTY_HEADER; MAX_HEADERS]),
                    input,
                )? {
                    Some((length, _)) => (length, Self::Sized(0)),
                    None => return Ok(Step::More),
                },
            };
            input.advance(length);
            *self = next;
        }
    }
}

fn near(input: &[u8]) -> &[u8] {
    &input[..input.len().min(MAX_HEAD)]
}

/// `None` if the end of what was parsed may yet come within the limit.
fn whole<T>(parsed: httparse::Result<T>, input: &[u8]) -> Result<Option<T>, Fault> {
    match parsed {
        Ok(Status::Complete(parsed)) => Ok(Some(parsed)),
        Ok(Status::Partial) if input.len() < MAX_HEAD => Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(Fault::TooLarge),
        Err(error) => Err(Fault::Syntax(error)),
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok()
}
