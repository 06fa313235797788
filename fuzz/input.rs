//! What a target makes of the fuzzer's bytes: a mode, four chunk sizes and a body.

use bytes::Bytes;
use serde_json::Value;

/// Followed by a length and a count, it repeats the bytes before it, so that short inputs reach the paths for large
/// messages. It is never part of UTF-8.
const REPEAT: u8 = 0xf9;
/// How far a body may grow. Large ones, which go to disk, are slow, so a checksum allows them to one input in 256.
const USUAL_BODY: usize = 4000;
const LARGE_BODY: usize = 600_000;

pub struct Input {
    pub mode: u8,
    sizes: [u8; 4],
    pub body: Vec<u8>,
}

impl Input {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (&[mode, sizes @ ..], mut rest) = bytes.split_first_chunk::<5>()?;
        let checksum = bytes.iter().fold(0, |sum, byte| byte.wrapping_add(sum));
        let (mut body, most) = (Vec::new(), if checksum == 0 { LARGE_BODY } else { USUAL_BODY });
        loop {
            rest = match rest {
                [] => return Some(Self { mode, sizes, body }),
                [REPEAT, length, count, rest @ ..] => {
                    let run = body.len().saturating_sub(usize::from(*length))..body.len();
                    let count = stretch(*count).min(most.saturating_sub(body.len()) / run.len().max(1));
                    body.extend(body[run].repeat(count));
                    rest
                }
                [byte, rest @ ..] => {
                    body.push(*byte);
                    rest
                }
            };
        }
    }

    pub fn seed(mode: u8, body: &[u8]) -> Vec<u8> {
        [&[mode, 0, 6, 150, 255], body].concat()
    }

    /// `bytes` in chunks of the four sizes in turn.
    pub fn split(&self, bytes: &[u8]) -> Vec<Bytes> {
        let mut rest = Bytes::copy_from_slice(bytes);
        let sizes = self.sizes.iter().cycle().map(|size| (1 + stretch(*size)).max(bytes.len() / 500));
        sizes.map_while(|size| (!rest.is_empty()).then(|| rest.split_to(size.min(rest.len())))).collect()
    }
}

/// Exact below 200, and then up to about 28,000.
fn stretch(byte: u8) -> usize {
    usize::from(byte) + 9 * usize::from(byte.saturating_sub(200)).pow(2)
}

/// What serde_json makes of `bytes`, unless they hold the one key that it gives a meaning of its own.
pub fn reference(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok().filter(|_| memchr::memmem::find(bytes, b"$serde").is_none())
}
