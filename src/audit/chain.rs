//! The envelope of every record, and the hash that ties it to the one before.
//!
//! A line is `{"seq":N,"at":MICROS,BODY,"hash":"H"}`. The body's first member says what kind of record it is.
//! `H` is the first 32 hex digits of the SHA-256 of the previous `H` followed by the line up to `,"hash"`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::id::{self, CallId};

/// The version of the record format, stated at the top of each segment.
pub const VERSION: u32 = 1;

/// The actor of the events that the journal records about itself.
pub const JOURNAL: &str = "journal";
/// The event that accounts for segments removed from the start of its stream.
pub const EXPIRED: &str = "records_expired";
/// The event that records the head of a stream whose file was removed or changed under the writer.
pub const DISTURBED: &str = "file_disturbed";
/// The event that counts the refusals which were not recorded one by one.
pub const REFUSALS_COUNTED: &str = "refusals_counted";
/// The same for notifications.
pub const NOTIFICATIONS_COUNTED: &str = "notifications_counted";

pub type Hash = [u8; 32];
const HASH_OPENS: &[u8] = br#","hash":""#;
const TRAILER: usize = HASH_OPENS.len() + size_of::<Hash>() + 2;

/// The last record of a stream, which vouches for all before it. As text, `stream:seq:hash`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    pub stream: String,
    pub seq: u64,
    pub(super) hash: Hash,
}

impl Head {
    pub(super) fn empty(stream: String) -> Self {
        Self { stream, seq: 0, hash: [b'0'; 32] }
    }

    /// Adds the line for `body`, a JSON object, to `out`, and makes that line the head.
    pub(super) fn link(&mut self, at: i64, body: &[u8], out: &mut Vec<u8>) {
        self.seq += 1;
        let start = out.len();
        out.extend_from_slice(br#"{"seq":"#);
        out.extend_from_slice(itoa::Buffer::new().format(self.seq).as_bytes());
        out.extend_from_slice(br#","at":"#);
        out.extend_from_slice(itoa::Buffer::new().format(at).as_bytes());
        out.push(b',');
        out.extend_from_slice(&body[1..body.len() - 1]);
        self.hash = hash(&self.hash, &out[start..]);
        out.extend_from_slice(HASH_OPENS);
        out.extend_from_slice(&self.hash);
        out.extend_from_slice(b"\"}\n");
    }
}

fn hash(previous: &Hash, covered: &[u8]) -> Hash {
    let digest = Sha256::new().chain_update(previous).chain_update(covered).finalize();
    std::array::from_fn(|index| {
        let byte = digest[index / 2];
        b"0123456789abcdef"[usize::from(if index % 2 == 0 { byte >> 4 } else { byte & 15 })]
    })
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.stream, self.seq, String::from_utf8_lossy(&self.hash))
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (stream, rest) = text.trim().split_once(':')?;
            let (seq, hash) = rest.split_once(':')?;
            Some(Self { stream: stream.into(), seq: seq.parse().ok()?, hash: hash.as_bytes().try_into().ok()? })
        };
        read().ok_or("a chain head is `stream:record:hash`, as `tidegate log verify` prints it")
    }
}

/// The first record of each segment, which lets a check start there.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    pub stream: String,
    pub previous: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Segment,
    /// A request that was sent on, or with an outcome in the same record, refused.
    Call(CallId),
    End(CallId),
    Event,
}

/// A record whose envelope has been read, at far less cost than parsing it.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub seq: u64,
    /// When it was written, in microseconds since 1970. It never decreases within a stream.
    pub at: i64,
    pub kind: Kind,
    pub text: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn read(text: &'a [u8]) -> Option<Self> {
        let (seq, rest) = number(text.strip_prefix(br#"{"seq":"#)?)?;
        let (at, rest) = number(rest.strip_prefix(br#","at":"#)?)?;
        let id = |rest: &[u8]| CallId::read(rest.get(..id::LENGTH)?);
        let kind = if let Some(rest) = rest.strip_prefix(br#","call":""#) {
            Kind::Call(id(rest)?)
        } else if let Some(rest) = rest.strip_prefix(br#","end":""#) {
            Kind::End(id(rest)?)
        } else if rest.starts_with(br#","event":"#) {
            Kind::Event
        } else {
            rest.starts_with(br#","segment":"#).then_some(Kind::Segment)?
        };
        rest.last_chunk::<TRAILER>()?.strip_prefix(HASH_OPENS)?.strip_suffix(b"\"}")?;
        Some(Self { seq, at: at.try_into().ok()?, kind, text })
    }

    /// The time by which the record is listed: for a call when it arrived, and otherwise when it was written.
    pub fn time(&self) -> i64 {
        let arrival = || {
            // The member comes right after the id, before any of the caller's text.
            let mut texts = self.text.split(|byte| *byte == b'"').skip(9);
            let time = texts.next().filter(|name| *name == b"time").and(texts.nth(1))?;
            Some(chrono::DateTime::parse_from_rfc3339(str::from_utf8(time).ok()?).ok()?.timestamp_micros())
        };
        if matches!(self.kind, Kind::Call(_)) { arrival().unwrap_or(self.at) } else { self.at }
    }

    pub fn hash(&self) -> Hash {
        std::array::from_fn(|index| self.text[self.text.len() - TRAILER + HASH_OPENS.len() + index])
    }

    /// Whether this record is as it was written after the record with the hash `previous`.
    pub fn follows(&self, previous: &Hash) -> bool {
        hash(previous, &self.text[..self.text.len() - TRAILER]) == self.hash()
    }

    pub fn header(&self) -> Option<Header> {
        serde_json::from_str(crate::wire::json::at(str::from_utf8(self.text).ok()?, &["segment"])?).ok()
    }
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take(19).position(|byte| !byte.is_ascii_digit())?);
    Some((digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')), rest))
}

/// The lines of `block` that end in a line feed, without it.
pub fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', block).map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}
