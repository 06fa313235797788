//! Just enough HTTP/1.1 for the load and the fixture. Both share one core and must still outrun the proxy on the other.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BytesMut};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Connection {
    io: Box<dyn Io>,
    buffer: BytesMut,
}

/// A request's or a response's first line and headers.
#[derive(Default)]
pub struct Head(String);

impl Head {
    pub fn first_line(&self) -> &str {
        self.0.lines().next().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.lines().filter_map(|line| line.split_once(':'));
        fields.find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.trim())
    }
}

impl Connection {
    pub fn new(io: impl Io + 'static) -> Self {
        Self { io: Box::new(io), buffer: BytesMut::new() }
    }

    pub async fn write(&mut self, mut bytes: impl Buf) -> Result<()> {
        // A huge write must not stall the other connections of this thread, whose latency is being measured.
        while self.io.write_buf(&mut bytes).await? > 0 && bytes.has_remaining() {
            tokio::task::yield_now().await;
        }
        Ok(self.io.flush().await?)
    }

    pub async fn head(&mut self) -> Result<Head> {
        Ok(Head(String::from_utf8(self.through(b"\r\n\r\n").await?.to_vec())?))
    }

    pub async fn body(&mut self, head: &Head) -> Result<BytesMut> {
        if let Some(length) = head.get("content-length") {
            return self.take(length.parse()?).await;
        }
        let mut body = BytesMut::new();
        while head.get("transfer-encoding").is_some() {
            let size = self.through(b"\r\n").await?;
            let size = usize::from_str_radix(str::from_utf8(&size)?.trim(), 16).context("a bad chunk size")?;
            body.extend_from_slice(&self.take(size + 2).await?[..size]);
            if size == 0 {
                break;
            }
        }
        Ok(body)
    }

    /// Everything up to and including the next `end`.
    pub async fn through(&mut self, end: &[u8]) -> Result<BytesMut> {
        loop {
            if let Some(at) = memmem::find(&self.buffer, end) {
                return Ok(self.buffer.split_to(at + end.len()));
            }
            self.fill(4096).await?;
        }
    }

    async fn take(&mut self, length: usize) -> Result<BytesMut> {
        while self.buffer.len() < length {
            self.fill(length - self.buffer.len()).await?;
        }
        Ok(self.buffer.split_to(length))
    }

    async fn fill(&mut self, room: usize) -> Result<()> {
        self.buffer.reserve(room);
        ensure!(self.io.read_buf(&mut self.buffer).await? > 0, "the connection closed");
        Ok(())
    }
}
