//! The inside of a JSON string, in pieces of any size: finding its end, measuring, decoding and encoding it.

/// How much a string holds once decoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Measure {
    pub bytes: u64,
    pub line_feeds: u64,
}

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
/// Bytes judged at once. Counts within a block fit in a `u8`, which lets the compiler use vector instructions.
const BLOCK: usize = 128;
/// A block, and the rest of an escape that starts at its end.
type Block = [u8; BLOCK + 5];

/// Where a string stops, as far as one piece shows.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Quote(usize),
    More,
    BadEscape,
}

/// Finds the closing quote and measures the string on the way.
#[derive(Debug, Default)]
pub(super) struct Meter {
    pub measure: Measure,
    within: Within,
    /// The decoded length just after a high surrogate, by which its other half is known.
    after_high: u64,
}

impl Meter {
    #[inline]
    pub fn run(&mut self, piece: &[u8], mut at: usize) -> Stop {
        // Most strings are short, so the first stretch is taken without blocks.
        let mut stretch = 32;
        loop {
            let until = piece.len().min(at + stretch);
            while at < until || (self.within != Within::Text && at < piece.len()) {
                if self.within != Within::Text {
                    if !self.escaped(piece[at]) {
                        return Stop::BadEscape;
                    }
                    at += 1;
                    continue;
                }
                let plain = plain_run(&piece[at..until]);
                self.measure.bytes += plain as u64;
                at += plain;
                if at < until {
                    if piece[at] == b'"' {
                        return Stop::Quote(at);
                    }
                    self.within = Within::Backslash;
                    at += 1;
                }
            }
            if at == piece.len() {
                return Stop::More;
            }
            at += blocks(&piece[at..], &mut self.measure);
            stretch = size_of::<Block>();
        }
    }

    fn escaped(&mut self, byte: u8) -> bool {
        match self.within {
            Within::Hex { digits, unit } => {
                let Some(digit) = char::from(byte).to_digit(16) else { return false };
                let unit = unit << 4 | digit;
                if digits < 3 {
                    self.within = Within::Hex { digits: digits + 1, unit };
                    return true;
                }
                let paired = LOW.contains(&unit) && self.after_high != 0 && self.after_high == self.measure.bytes;
                self.measure.bytes += if paired { 1 } else { char::from_u32(unit).map_or(3, char::len_utf8) as u64 };
                self.measure.line_feeds += u64::from(unit == 0x0a);
                if HIGH.contains(&unit) {
                    self.after_high = self.measure.bytes;
                }
            }
            _ if byte == b'u' => {
                self.within = Within::Hex { digits: 0, unit: 0 };
                return true;
            }
            _ => {
                self.measure.bytes += 1;
                self.measure.line_feeds += u64::from(byte == b'n');
            }
        }
        self.within = Within::Text;
        true
    }
}

/// Passes whole blocks of a string, at one speed however many escapes they hold.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn blocks(piece: &[u8], total: &mut Measure) -> usize {
    let mut at = 0;
    while let Some(block) = piece[at..].first_chunk().filter(|block: &&Block| block[0] != b'"') {
        let Some((taken, measure)) = simple_block(block).or_else(|| mixed_block(block)) else { break };
        total.bytes += measure.bytes;
        total.line_feeds += measure.line_feeds;
        at += taken;
    }
    at
}

/// How many bytes are passed and what they hold, unless the block has a closing quote, `\u` or three backslashes.
#[inline(always)]
fn simple_block(block: &Block) -> Option<(usize, Measure)> {
    let (mut hard, mut escapes, mut line_feeds) = (0u8, (block[0] == b'\\') as u8, 0u8);
    let mut i = 1;
    while i <= BLOCK {
        let (previous, slash, next) = (block[i - 1] == b'\\', block[i] == b'\\', block[i + 1]);
        let escape = slash & !previous;
        hard |= ((previous & slash & (next == b'\\')) | (escape & (next == b'u')) | (!escape & (next == b'"'))) as u8;
        escapes += escape as u8;
        line_feeds += (escape & (next == b'n')) as u8;
        i += 1;
    }
    // The first byte serves as the second's `previous`, and is judged by itself.
    match [block[0], block[1]] {
        [b'\\', b'u'] => return None,
        [b'\\', b'n'] => line_feeds += 1,
        [first, b'"'] if first != b'\\' => return None,
        _ => {}
    }
    let taken = BLOCK + 1 + usize::from((block[BLOCK] == b'\\') & (block[BLOCK - 1] != b'\\'));
    (hard == 0)
        .then(|| (taken, Measure { bytes: (taken - usize::from(escapes)) as u64, line_feeds: line_feeds.into() }))
}

/// The same, more slowly, unless it has a closing quote, five backslashes in a row, a surrogate or a `\u000X`.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn mixed_block(block: &Block) -> Option<(usize, Measure)> {
    let mut slashes = [false; BLOCK + 4];
    for i in 0..BLOCK {
        slashes[i + 4] = block[i] == b'\\';
    }
    let starts = |i: usize| slashes[i + 4] & (!slashes[i + 3] | (slashes[i + 2] & !slashes[i + 1]));
    let hex = |byte: u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6);
    let (mut hard, mut saved, mut line_feeds, mut units) = (0u8, 0u8, 0u8, 0u8);
    for i in 0..BLOCK {
        let (escape, next) = (starts(i), block[i + 1]);
        let too_many = slashes[i] & slashes[i + 1] & slashes[i + 2] & slashes[i + 3] & slashes[i + 4];
        hard |= (too_many | (!escape & (next == b'"'))) as u8;
        saved += escape as u8;
        line_feeds += (escape & (next == b'n')) as u8;
        units |= (escape & (next == b'u')) as u8;
    }
    if units != 0 {
        for i in 0..BLOCK {
            let (unit, a, b, c) = (starts(i) & (block[i + 1] == b'u'), block[i + 2], block[i + 3], block[i + 4]);
            let (under_1000, under_100) = (a == b'0', (a == b'0') & (b == b'0'));
            let plain = hex(a) & hex(b) & hex(c) & hex(block[i + 5]) & !((a | 0x20 == b'd') & (b > b'7'));
            hard |= (unit & (!plain | (under_100 & (c == b'0')))) as u8;
            saved += if unit { 2 + (under_1000 & (b < b'8')) as u8 + (under_100 & (c < b'8')) as u8 } else { 0 };
        }
    }
    if hard != 0 {
        return None;
    }
    let end_of = |i: usize| if starts(i) { i + if block[i + 1] == b'u' { 6 } else { 2 } } else { 0 };
    let taken = (BLOCK - 5..BLOCK).map(end_of).fold(BLOCK, usize::max);
    Some((taken, Measure { bytes: (taken - usize::from(saved)) as u64, line_feeds: line_feeds.into() }))
}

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
