//! One HTTP/1.1 connection.
//!
//! It has no task of its own, and no buffer while it waits: whoever awaits its response does the reading. Dropping it
//! closes the socket at once, which is how a modern request is cancelled.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::mcp::headers;
use crate::wire::http1::{self, Body, Head, Request, Step};

/// Reads grow while they fill their buffer, and shrink when they don't.
const LEAST_READ: usize = 4 << 10;
const MOST_READ: usize = 128 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    /// What is left to write. A server may answer before it has read it all.
    output: Option<[Bytes; 2]>,
    input: Bytes,
    read_size: usize,
    body: Body,
    persists: bool,
}

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, output: None, input: Bytes::new(), read_size: LEAST_READ, body: Body::Sized(0), persists: true }
    }

    /// Whether the server has neither closed it nor written to it unasked, as far as is known without waiting.
    pub fn is_quiet(&mut self) -> bool {
        tokio::task::coop::unconstrained(self.socket.read_u8()).now_or_never().is_none()
    }

    /// Whether the exchange is over, and has left nothing behind that the next could take for its own.
    pub fn is_reusable(&mut self) -> bool {
        self.persists
            && self.output.is_none()
            && self.body.step(&mut self.input) == Ok(Step::End)
            && self.input.is_empty()
    }

    /// Queues a request, which [`Self::head`] then sends.
    pub fn start(&mut self, request: Request) {
        self.output = Some(request.into_writes());
    }

    pub async fn head(&mut self) -> io::Result<Head> {
        loop {
            if poll_fn(|cx| self.poll_read(cx)).await? == 0 {
                return Err(io::Error::other("it was closed before a reply"));
            }
            if let Some(head) = http1::read_head(&mut self.input).map_err(io::Error::other)? {
                (self.body, self.persists) = (head.body, head.persists);
                // A success before the request's end is only a promise, and its reply may never be read on.
                if self.output.is_some()
                    && head.status.is_success()
                    && !headers::is_type(&head.headers, &headers::EVENT_STREAM)
                {
                    poll_fn(|cx| self.poll_write(cx)).await?;
                    self.output = None;
                }
                return Ok(head);
            }
        }
    }

    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            match self.body.step(&mut self.input).map_err(io::Error::other)? {
                Step::Data(data) => {
                    // The few bytes of framing after a large piece must not keep its buffer.
                    if data.len() > LEAST_READ && self.input.len() < 64 {
                        self.input = Bytes::copy_from_slice(&self.input);
                    }
                    return Poll::Ready(Ok(Some(data)));
                }
                Step::End => return Poll::Ready(Ok(None)),
                Step::More if ready!(self.poll_read(cx))? > 0 => {}
                Step::More if self.body == Body::UntilClose => return Poll::Ready(Ok(None)),
                Step::More => return Poll::Ready(Err(io::Error::other("it was closed before the reply's end"))),
            }
        }
    }

    /// Adds to the input, having written what can be. Gives 0 once the server has closed.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // A server that refuses a request may close on it. Its reply, or else the read's error, says more.
        if let Poll::Ready(Ok(())) = self.poll_write(cx) {
            self.output = None;
        }
        // An empty slice would still keep the last buffer.
        if self.input.is_empty() {
            self.input = Bytes::new();
        }
        // Few sizes of buffer, so that the allocator can use each one again.
        let mut buffer = Vec::with_capacity(self.read_size.max((2 * self.input.len()).next_power_of_two()));
        buffer.extend_from_slice(&self.input);
        let read = match ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut buffer)) {
            // Many servers close TLS without saying so. A body that this cuts short is no whole JSON value or event.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            read => read?,
        };
        self.read_size = match buffer.len() {
            full if full >= self.read_size => MOST_READ.min(self.read_size * 4),
            used if used < self.read_size / 8 => LEAST_READ.max(self.read_size / 2),
            _ => self.read_size,
        };
        self.input = buffer.into();
        Poll::Ready(Ok(read))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(output) = &mut self.output else { return Poll::Pending };
        for part in output {
            while !part.is_empty() {
                match ready!(Pin::new(&mut self.socket).poll_write(cx, part))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => part.advance(written),
                }
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}
