//! A JSON scanner that takes its input in chunks and holds almost none of it.
//!
//! It is as lenient as the most lenient client, so that nothing a client would read escapes shaping: it passes
//! `NaN` and `Infinity`, and within strings control characters, unknown escapes and bytes that are not UTF-8.

use std::ops::Range;

use smallvec::SmallVec;

use super::escape::{Measure, Meter, Stop};

/// The deepest nesting that still counts as JSON.
pub const MAX_DEPTH: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    /// The closing bracket of either
    End,
    Key,
    String,
    /// A number, `true`, `false` or `null`
    Scalar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub kind: Kind,
    pub start: u64,
    pub end: u64,
    /// How many objects and arrays lie around it.
    pub depth: usize,
    /// Of a key or a string.
    pub measure: Measure,
}

impl Token {
    pub fn span(&self) -> Range<u64> {
        self.start..self.end
    }

    /// The span of a key or a string without its quotes.
    pub fn inside(&self) -> Range<u64> {
        self.start + 1..self.end - 1
    }

    pub fn opens(&self) -> bool {
        matches!(self.kind, Kind::Object | Kind::Array)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expect {
    Value,
    ValueOrEnd,
    Key,
    KeyOrEnd,
    Colon,
    CommaOrEnd,
    Nothing,
    RestOf(Kind),
    Failed,
}

#[derive(Debug)]
pub struct Scanner {
    expect: Expect,
    /// The closing bracket of each open object and array.
    closers: SmallVec<[u8; 16]>,
    /// The offset of the current chunk, and the place in it.
    base: u64,
    at: usize,
    start: u64,
    meter: Meter,
    /// The first `keep` bytes of a token that spans chunks.
    held: Vec<u8>,
    keep: usize,
}

impl Scanner {
    /// Counts offsets from `offset`, and can show the first `keep` bytes of any token.
    pub fn new(offset: u64, keep: usize) -> Self {
        let (closers, meter) = (SmallVec::new(), Meter::default());
        Self { expect: Expect::Value, closers, base: offset, at: 0, start: offset, meter, held: Vec::new(), keep }
    }

    /// The next token that ends in `chunk`. Pass the same chunk until this gives `None`, then the next one.
    /// A scalar that stands alone ends only at a space, so pass one last.
    #[inline]
    pub fn next(&mut self, chunk: &[u8]) -> Option<Token> {
        let token = self.step(chunk);
        if token.is_none() {
            if matches!(self.expect, Expect::RestOf(_)) {
                self.hold(chunk, chunk.len());
            }
            self.base += chunk.len() as u64;
            self.at = 0;
        }
        token
    }

    /// The text of the token just given, quotes included: all of it, or at least its first `keep` bytes.
    #[inline]
    pub fn text<'a>(&'a self, chunk: &'a [u8]) -> &'a [u8] {
        match self.start.checked_sub(self.base) {
            Some(start) => &chunk[start as usize..self.at],
            None => &self.held,
        }
    }

    /// Whether exactly one whole value has been seen.
    pub fn is_complete(&self) -> bool {
        self.expect == Expect::Nothing
    }

    pub fn has_failed(&self) -> bool {
        self.expect == Expect::Failed
    }

    /// Between chunks: where the unfinished string began, once all that is kept of it has been seen.
    pub fn open_string(&self) -> Option<u64> {
        (self.expect == Expect::RestOf(Kind::String) && self.held.len() == self.keep).then_some(self.start)
    }

    /// Between chunks: passes over the rest of the open string, which an earlier scan gave as `token`.
    /// The next chunk starts at its closing quote.
    pub fn pass(&mut self, token: &Token) {
        self.base = token.end - 1;
        self.meter = Meter::default();
        self.meter.measure = token.measure;
    }

    #[inline]
    fn step(&mut self, chunk: &[u8]) -> Option<Token> {
        match self.expect {
            Expect::RestOf(kind) => return self.rest_of(kind, chunk),
            Expect::Failed => return None,
            _ => {}
        }
        loop {
            let byte = *chunk.get(self.at)?;
            self.start = self.base + self.at as u64;
            self.at += 1;
            match (byte, self.expect) {
                (b' ' | b'\n' | b'\r' | b'\t', _) => {}
                (b':', Expect::Colon) => self.expect = Expect::Value,
                (b',', Expect::CommaOrEnd) => {
                    self.expect = if self.closers.last() == Some(&b'}') { Expect::Key } else { Expect::Value };
                }
                (b'"', Expect::Key | Expect::KeyOrEnd) => return self.begin(Kind::Key, chunk),
                (b'"', Expect::Value | Expect::ValueOrEnd) => return self.begin(Kind::String, chunk),
                (b'{' | b'[', Expect::Value | Expect::ValueOrEnd) if self.closers.len() < MAX_DEPTH => {
                    let token = self.token(if byte == b'{' { Kind::Object } else { Kind::Array });
                    self.expect = if byte == b'{' { Expect::KeyOrEnd } else { Expect::ValueOrEnd };
                    self.closers.push(if byte == b'{' { b'}' } else { b']' });
                    return Some(token);
                }
                (b'}' | b']', Expect::CommaOrEnd | Expect::KeyOrEnd | Expect::ValueOrEnd)
                    if self.closers.last() == Some(&byte) =>
                {
                    self.closers.pop();
                    return Some(self.ended(Kind::End));
                }
                (_, Expect::Value | Expect::ValueOrEnd) if in_scalar(byte) => return self.begin(Kind::Scalar, chunk),
                _ => return self.fail(),
            }
        }
    }

    #[inline]
    fn begin(&mut self, kind: Kind, chunk: &[u8]) -> Option<Token> {
        self.expect = Expect::RestOf(kind);
        self.meter = Meter::default();
        self.held.clear();
        self.rest_of(kind, chunk)
    }

    #[inline]
    fn rest_of(&mut self, kind: Kind, chunk: &[u8]) -> Option<Token> {
        self.at = if kind == Kind::Scalar {
            self.at + chunk[self.at..].iter().position(|byte| !in_scalar(*byte))?
        } else {
            match self.meter.run(chunk, self.at) {
                Stop::Quote(at) => at + 1,
                Stop::More => return None,
                Stop::BadEscape => return self.fail(),
            }
        };
        if self.start < self.base {
            self.hold(chunk, self.at);
        }
        if kind == Kind::Scalar && !is_scalar(self.text(chunk)) {
            return self.fail();
        }
        Some(self.ended(kind))
    }

    fn hold(&mut self, chunk: &[u8], end: usize) {
        let part = &chunk[self.start.saturating_sub(self.base) as usize..end];
        self.held.extend_from_slice(&part[..part.len().min(self.keep - self.held.len())]);
    }

    #[inline]
    fn ended(&mut self, kind: Kind) -> Token {
        self.expect = match kind {
            Kind::Key => Expect::Colon,
            _ if self.closers.is_empty() => Expect::Nothing,
            _ => Expect::CommaOrEnd,
        };
        self.token(kind)
    }

    #[inline]
    fn token(&self, kind: Kind) -> Token {
        let end = self.base + self.at as u64;
        Token { kind, start: self.start, end, depth: self.closers.len(), measure: self.meter.measure }
    }

    fn fail(&mut self) -> Option<Token> {
        self.expect = Expect::Failed;
        None
    }
}

#[inline]
fn in_scalar(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

fn is_scalar(text: &[u8]) -> bool {
    fn digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let number = || {
        let text = text.strip_prefix(b"-").unwrap_or(text);
        let text = text.strip_prefix(b"0").or_else(|| digits(text))?;
        match text.strip_prefix(b".").map_or(Some(text), digits)? {
            [b'e' | b'E', b'+' | b'-', rest @ ..] | [b'e' | b'E', rest @ ..] => digits(rest),
            rest => Some(rest),
        }
    };
    number().is_some_and(<[u8]>::is_empty)
        || matches!(text, b"true" | b"false" | b"null" | b"NaN" | b"Infinity" | b"-Infinity")
}

/// The decoded inside of a key or a string whose whole `text` is at hand.
pub fn inside(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    super::escape::decode(text.get(1..text.len().saturating_sub(1)).unwrap_or_default())
}
