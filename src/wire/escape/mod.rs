//! The inside of a JSON string, in pieces of any size: decoding and encoding it.

mod meter;

pub use meter::Measure;
pub(super) use meter::{Meter, Stop};

/// How far into an escape the last piece ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Within {
    #[default]
    Text,
    Backslash,
    Hex {
        digits: u8,
        unit: u32,
    },
}

const HIGH: std::ops::Range<u32> = 0xd800..0xdc00;
const LOW: std::ops::Range<u32> = 0xdc00..0xe000;

/// The number of bytes before the first quote or backslash.
#[inline]
pub(super) fn plain_run(bytes: &[u8]) -> usize {
    run_above(0, bytes)
}

/// The same, but it also stops at a byte below `least`. Each step judges eight bytes as one number.
#[inline(always)]
fn run_above(least: u8, bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let below = |word: u64, byte: u8| word.wrapping_sub(ONES * u64::from(byte)) & !word & (ONES << 7);
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        let found = below(word ^ (ONES * b'"' as u64), 1) | below(word ^ (ONES * b'\\' as u64), 1) | below(word, least);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while at < bytes.len() && bytes[at] != b'"' && bytes[at] != b'\\' && bytes[at] >= least {
        at += 1;
    }
    at
}

/// Undoes escapes. A lone surrogate becomes U+FFFD, and an unknown escape stands for its letter.
#[derive(Debug, Default)]
pub struct Decoder {
    within: Within,
    high: Option<u32>,
}

impl Decoder {
    pub fn push(&mut self, mut piece: &[u8], out: &mut Vec<u8>) {
        out.reserve(piece.len());
        while let Some((&byte, rest)) = piece.split_first() {
            match self.within {
                Within::Text if byte == b'\\' => self.within = Within::Backslash,
                Within::Text => {
                    self.finish(out);
                    let mut taken = decode_blocks(piece, out);
                    if taken == 0 {
                        taken = 1 + plain_run(rest);
                        out.extend_from_slice(&piece[..taken]);
                    }
                    piece = &piece[taken..];
                    continue;
                }
                Within::Backslash if byte == b'u' => self.within = Within::Hex { digits: 0, unit: 0 },
                Within::Backslash => {
                    self.finish(out);
                    out.push(UNESCAPED[usize::from(byte)]);
                    self.within = Within::Text;
                }
                Within::Hex { digits, unit } => {
                    let unit = unit << 4 | char::from(byte).to_digit(16).unwrap_or(0);
                    self.within = if digits < 3 { Within::Hex { digits: digits + 1, unit } } else { Within::Text };
                    if digits == 3 {
                        self.unit(unit, out);
                    }
                }
            }
            piece = rest;
        }
    }

    /// Settles a high surrogate that nothing followed.
    #[inline]
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.high.take().is_some() {
            out.extend_from_slice("\u{fffd}".as_bytes());
        }
    }

    fn unit(&mut self, mut unit: u32, out: &mut Vec<u8>) {
        if let Some(high) = self.high.take_if(|_| LOW.contains(&unit)) {
            unit = 0x10000 + ((high - HIGH.start) << 10) + (unit - LOW.start);
        }
        self.finish(out);
        if HIGH.contains(&unit) {
            self.high = Some(unit);
        } else {
            let c = char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

/// What each letter stands for after a backslash.
const UNESCAPED: [u8; 256] = {
    let (mut table, mut letter) = ([0; 256], 0);
    while letter < table.len() {
        table[letter] = match letter as u8 {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'b' => 0x08,
            b'f' => 0x0c,
            other => other,
        };
        letter += 1;
    }
    table
};

/// Decodes as far as the first `\u` or nearly the end, and says how many bytes that took. It copies a whole stride
/// for each stretch of text and takes back the excess, since a branch on the stretch's length can't be predicted.
fn decode_blocks(piece: &[u8], out: &mut Vec<u8>) -> usize {
    const STRIDE: usize = 64;
    let mut at = 0;
    while let Some(window) = piece[at..].first_chunk::<{ 2 * STRIDE + 1 }>() {
        let mut copy = |from: usize, to: usize, then: Option<u8>| {
            let length = out.len() + to - from;
            out.extend_from_slice(&window[from..from + STRIDE]);
            out.truncate(length);
            out.extend(then);
        };
        let (mut slashes, mut from) = (backslashes(&window[..STRIDE]), 0);
        while slashes != 0 {
            let slash = slashes.trailing_zeros() as usize;
            if window[slash + 1] == b'u' {
                copy(from, slash, None);
                return at + slash;
            }
            copy(from, slash, Some(UNESCAPED[usize::from(window[slash + 1])]));
            (slashes, from) = (slashes & !(3 << slash), slash + 2);
        }
        copy(from, from.max(STRIDE), None);
        at += from.max(STRIDE);
    }
    at
}

/// A bit for each of up to 64 bytes, set if it is a backslash.
#[inline]
fn backslashes(bytes: &[u8]) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    bytes.as_chunks().0.iter().rev().fold(0, |bits, word| {
        let other = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([b'\\'; 8]);
        let same = !(((other & LOW_BITS) + LOW_BITS) | other | LOW_BITS);
        bits << 8 | (same >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

/// The decoded form of a whole string's inside.
pub fn decode(inside: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    if !inside.contains(&b'\\') {
        return inside.into();
    }
    let (mut decoder, mut out) = (Decoder::default(), Vec::new());
    decoder.push(inside, &mut out);
    decoder.finish(&mut out);
    out.into()
}

/// Appends `text` as the inside of a string.
pub fn encode(mut text: &[u8], out: &mut Vec<u8>) {
    out.reserve(text.len());
    while let Some(at) = Some(run_above(b' ', text)).filter(|at| *at < text.len()) {
        out.extend_from_slice(&text[..at]);
        match text[at] {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// How many bytes [`encode`] writes for one.
#[inline]
pub fn encoded_len(byte: u8) -> usize {
    match byte {
        b'\n' | b'\r' | b'\t' | b'"' | b'\\' => 2,
        0..0x20 => 6,
        _ => 1,
    }
}

/// Decoded bytes as text of the same length: each byte that is not UTF-8 becomes `?`.
pub fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        let pieces = error.as_bytes().utf8_chunks();
        pieces.flat_map(|piece| piece.valid().chars().chain(piece.invalid().iter().map(|_| '?'))).collect()
    })
}
