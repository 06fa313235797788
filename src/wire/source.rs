//! Reading JSON that may be too large to hold, a piece at a time.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::escape::{self, Decoder};
use super::scan::{self, Kind, Scanner, Token};

/// How much is read at once.
pub const PIECE: u64 = 32 * 1024;
/// How much of a token is always at hand: enough for any name or id.
const KEEP: usize = 4096;

/// Bytes that can be read at any offset.
pub trait Source {
    fn size(&self) -> u64;

    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;

    /// The string that starts here, if an earlier scan measured it, so that it need not be read again.
    fn known_string(&self, _start: u64) -> Option<Token> {
        None
    }
}

impl Source for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let part = self.get(range.start as usize..range.end as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.slice_ref(part))
    }
}

/// A range of a source, as it is or decoded.
pub struct Pieces<'a> {
    source: &'a dyn Source,
    range: Range<u64>,
    decoder: Option<Decoder>,
}

impl<'a> Pieces<'a> {
    pub fn raw(source: &'a dyn Source, range: Range<u64>) -> Self {
        Self { source, range, decoder: None }
    }

    /// What a string holds.
    pub fn decoded(source: &'a dyn Source, string: &Token) -> Self {
        Self { source, range: string.inside(), decoder: Some(Decoder::default()) }
    }

    /// All of it, or a start longer than `bytes`.
    pub fn head(self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        for piece in self {
            head.extend_from_slice(&piece?);
            if head.len() > bytes {
                break;
            }
        }
        Ok(head)
    }

    pub fn write_to(mut self, out: &mut dyn io::Write) -> io::Result<()> {
        self.try_for_each(|piece| out.write_all(&piece?))
    }
}

impl Iterator for Pieces<'_> {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.range.is_empty() {
            return None;
        }
        let start = self.range.start;
        self.range.start = self.range.end.min(start + PIECE);
        let raw = self.source.read(start..self.range.start);
        let (Some(decoder), Ok(piece)) = (&mut self.decoder, &raw) else { return Some(raw) };
        let mut decoded = Vec::new();
        decoder.push(piece, &mut decoded);
        if self.range.is_empty() {
            decoder.finish(&mut decoded);
        }
        Some(Ok(decoded.into()))
    }
}

/// The tokens of one JSON value. Anything that is not JSON is an `InvalidData` error.
pub struct Tokens<'a> {
    pieces: Pieces<'a>,
    scanner: Scanner,
    piece: Bytes,
    ended: bool,
}

impl<'a> Tokens<'a> {
    pub fn of(source: &'a dyn Source) -> Self {
        Self::new(Pieces::raw(source, 0..source.size()), 0)
    }

    /// Offsets are the source's, or for decoded pieces count from 0. [`Self::text`] shows at least `keep` bytes.
    pub fn new(pieces: Pieces<'a>, keep: usize) -> Self {
        let offset = if pieces.decoder.is_some() { 0 } else { pieces.range.start };
        Self { pieces, scanner: Scanner::new(offset, keep.max(KEEP)), piece: Bytes::new(), ended: false }
    }

    pub fn token(&mut self) -> io::Result<Token> {
        self.advance()?.ok_or_else(not_json)
    }

    /// Checks that nothing follows the value.
    pub fn finish(mut self) -> io::Result<()> {
        if self.advance()?.is_none() && self.scanner.is_complete() { Ok(()) } else { Err(not_json()) }
    }

    /// The start of the last token's text.
    pub fn text(&self) -> &[u8] {
        self.scanner.text(&self.piece)
    }

    /// What the last token holds, if it is a key or a string short enough to be a name.
    pub fn name(&self, token: &Token) -> Option<String> {
        let short = matches!(token.kind, Kind::Key | Kind::String) && token.end - token.start <= KEEP as u64;
        short.then(|| escape::lossy(scan::inside(self.text()).into_owned()))
    }

    /// The start of the next item of the array being read, or the next key of the object.
    pub fn item(&mut self) -> io::Result<Option<Token>> {
        Ok(Some(self.token()?).filter(|token| token.kind != Kind::End))
    }

    /// Reads to the end of the value that `first` began, and gives `first` stretched over all of it.
    pub fn close(&mut self, first: Token) -> io::Result<Token> {
        if !first.opens() {
            return Ok(first);
        }
        loop {
            let token = self.token()?;
            if token.depth == first.depth {
                return Ok(Token { end: token.end, ..first });
            }
        }
    }

    /// Follows keys and indexes down from the value that comes next. Gives the start of the value reached and the
    /// steps left, which are some only if a string stood in the way.
    pub fn seek<'p, S: AsRef<str>>(&mut self, mut path: &'p [S]) -> io::Result<Option<(Token, &'p [S])>> {
        let mut value = self.token()?;
        while let Some((step, rest)) = path.split_first().filter(|_| value.kind != Kind::String) {
            let Some(child) = self.child(value.kind, step.as_ref())? else { return Ok(None) };
            (value, path) = (child, rest);
        }
        Ok(Some((value, path)))
    }

    fn child(&mut self, parent: Kind, step: &str) -> io::Result<Option<Token>> {
        let mut index = step.parse::<u64>().ok();
        if parent != Kind::Object && (parent != Kind::Array || index.is_none()) {
            return Ok(None);
        }
        while let Some(token) = self.item()? {
            let (wanted, value) = match token.kind {
                Kind::Key => (self.name(&token).is_some_and(|name| name == step), self.token()?),
                _ => (index == Some(0), token),
            };
            if wanted {
                return Ok(Some(value));
            }
            self.close(value)?;
            index = index.and_then(|index| index.checked_sub(1));
        }
        Ok(None)
    }

    #[inline]
    fn advance(&mut self) -> io::Result<Option<Token>> {
        loop {
            if let Some(token) = self.scanner.next(&self.piece) {
                return Ok(Some(token));
            }
            self.piece = Bytes::new();
            if self.ended || self.scanner.has_failed() {
                return Ok(None);
            }
            let open = self.scanner.open_string().filter(|_| self.pieces.decoder.is_none());
            if let Some(string) = open.and_then(|start| self.pieces.source.known_string(start)) {
                self.scanner.pass(&string);
                self.pieces.range.start = string.end - 1;
            }
            let next = self.pieces.next().transpose()?;
            self.ended = next.is_none();
            self.piece = next.unwrap_or(Bytes::from_static(b" "));
        }
    }
}

fn not_json() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the text is not JSON")
}

/// `None` in place of the error that text which is not JSON gives.
pub fn if_json<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
        read => read.map(Some),
    }
}
