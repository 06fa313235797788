//! The files of a stream, read in blocks of whole lines from either end.
//!
//! A segment is `<first seq>.jsonl` while it is written and `<first seq>.jsonl.zst` once sealed. A sealed one is
//! ordinary zstd, one frame per block, each behind a skippable frame that lets a reader pass over it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::chain::{self, Kind, Line};

/// The size of a block, which is above that of the longest record.
pub const BLOCK: u64 = 256 << 10;
/// A zstd skippable frame of 16 bytes: the next frame's size, its block's size and [`Block::oldest`].
const LABEL: [u8; 8] = [0x5a, 0x2a, 0x4d, 0x18, 16, 0, 0, 0];
const LABEL_BYTES: u64 = 24;
const PLAIN: &str = "jsonl";
const SEALED: &str = "jsonl.zst";

/// The folder that holds the streams.
pub fn root(state: &Path) -> PathBuf {
    state.join("audit")
}

/// The entries of a folder in order of name; none if it is not there.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(naming(folder)(error)),
    };
    paths.sort();
    Ok(paths)
}

pub fn streams(root: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(entries(root)?.into_iter().filter(|path| path.is_dir()).collect())
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Options that create a file which only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true);
    options
}

/// Makes a folder, and any above it, that only its owner can enter.
pub fn private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(naming(path))
}

/// Makes the names in a folder survive a power cut. Windows has no such call.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub stream: PathBuf,
    pub first: u64,
}

impl Segment {
    /// The segments of a stream, oldest first.
    pub fn list(stream: &Path) -> io::Result<Vec<Self>> {
        let first = |path: PathBuf| {
            let name = name(&path);
            name.split_once('.').filter(|(_, kind)| [PLAIN, SEALED].contains(kind))?.0.parse().ok()
        };
        let mut firsts: Vec<u64> = entries(stream)?.into_iter().filter_map(first).collect();
        firsts.sort_unstable();
        firsts.dedup();
        Ok(firsts.into_iter().map(|first| Self { stream: stream.into(), first }).collect())
    }

    fn path(&self, kind: &str) -> PathBuf {
        self.stream.join(format!("{:012}.{kind}", self.first))
    }

    pub fn plain(&self) -> PathBuf {
        self.path(PLAIN)
    }

    pub fn sealed(&self) -> PathBuf {
        self.path(SEALED)
    }

    pub fn index(&self) -> PathBuf {
        self.path("index")
    }

    /// Sealing removes the plain file last, so one of the two is always there.
    pub fn open(&self) -> io::Result<Reader> {
        match File::open(self.plain()) {
            Ok(file) => Reader::plain(file, self.plain()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let path = self.sealed();
                File::open(&path).and_then(|file| Reader::sealed(file, path.clone())).map_err(naming(&path))
            }
            Err(error) => Err(naming(&self.plain())(error)),
        }
    }

    /// When its header was written, in microseconds since 1970.
    pub fn start(&self) -> io::Result<Option<i64>> {
        let block = self.open()?.after(0)?;
        Ok(block.and_then(|block| Some(Line::read(chain::lines(&block.bytes).next()?)?.at)))
    }

    /// The bytes that it takes on disk.
    pub fn size(&self) -> u64 {
        let paths = [self.plain(), self.sealed(), self.index()];
        paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Compresses a segment that will grow no more.
    pub fn seal(&self) -> io::Result<()> {
        let unfinished = self.path("tmp");
        // On a full disk, half a copy would keep the last of the space.
        self.compress_to(&unfinished).inspect_err(|_| _ = fs::remove_file(&unfinished))?;
        fs::rename(unfinished, self.sealed())?;
        sync_folder(&self.stream)?;
        fs::remove_file(self.plain())
    }

    fn compress_to(&self, path: &Path) -> io::Result<()> {
        let mut reader = Reader::plain(File::open(self.plain())?, self.plain())?;
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        let mut out = BufWriter::new(private_file().truncate(true).open(path)?);
        let mut offset = 0;
        while let Some(block) = reader.after(offset)? {
            let frame = compressor.compress(&block.bytes)?;
            out.write_all(&LABEL)?;
            out.write_all(&(frame.len() as u32).to_le_bytes())?;
            out.write_all(&(block.bytes.len() as u32).to_le_bytes())?;
            out.write_all(&oldest(&block.bytes).to_le_bytes())?;
            out.write_all(&frame)?;
            offset = block.end();
        }
        if offset != reader.length {
            return Err(io::Error::other("it does not end with a whole record"));
        }
        out.into_inner()?.sync_all()
    }

    pub fn remove(&self) -> io::Result<()> {
        let mut paths = [self.index(), self.sealed(), self.plain()].into_iter().filter(|path| path.exists());
        paths.try_for_each(fs::remove_file)
    }
}

/// The time in the oldest call id that the records of `block` are about.
pub fn oldest(block: &[u8]) -> i64 {
    let time = |line| match Line::read(line)? {
        Line { kind: Kind::Call(id) | Kind::End(id), .. } => Some(id.micros()),
        Line { at, .. } => Some(at),
    };
    chain::lines(block).filter_map(time).min().unwrap_or(i64::MIN)
}

/// Whole lines of a segment.
pub struct Block {
    /// The offset in the uncompressed segment.
    pub start: u64,
    pub bytes: Vec<u8>,
    /// What a sealed block's label gives as its [`oldest`].
    pub oldest: Option<i64>,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

#[derive(Clone, Copy)]
struct Frame {
    offset: u64,
    size: u64,
    start: u64,
    end: u64,
    oldest: i64,
}

pub struct Reader {
    file: File,
    pub path: PathBuf,
    /// The uncompressed length when it was opened, with any torn last line.
    pub length: u64,
    frames: Option<Vec<Frame>>,
}

impl Reader {
    pub fn plain(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file, path, frames: None })
    }

    fn sealed(file: File, path: PathBuf) -> io::Result<Self> {
        let mut reader = Self::plain(file, path)?;
        if let Some(frames) = reader.labels() {
            reader.length = frames.last().map_or(0, |frame| frame.end);
            return Ok(Self { frames: Some(frames), ..reader });
        }
        // Another tool compressed it. What a damaged file still yields is kept, and the chain shows where it stops.
        let mut unpacked = tempfile::tempfile()?;
        reader.file.rewind()?;
        match zstd::stream::copy_decode(&reader.file, &mut unpacked) {
            Err(error) if error.raw_os_error().is_some() => Err(error),
            _ => Self::plain(unpacked, reader.path),
        }
    }

    fn labels(&mut self) -> Option<Vec<Frame>> {
        let (mut frames, mut offset, mut start) = (Vec::new(), 0, 0);
        while offset < self.length {
            let label = self.read(offset, LABEL_BYTES).ok()?;
            let (size, rest) = label.strip_prefix(&LABEL)?.split_first_chunk()?;
            let (length, oldest) = rest.split_first_chunk()?;
            let (size, length) = (u64::from(u32::from_le_bytes(*size)), u64::from(u32::from_le_bytes(*length)));
            if size > 2 * BLOCK || !(1..=BLOCK).contains(&length) {
                return None;
            }
            let oldest = i64::from_le_bytes(oldest.try_into().ok()?);
            frames.push(Frame { offset: offset + LABEL_BYTES, size, start, end: start + length, oldest });
            (offset, start) = (offset + LABEL_BYTES + size, start + length);
        }
        (offset == self.length).then_some(frames)
    }

    /// Has [`Self::before`] pass over the blocks of a sealed segment that are not `selected`.
    pub fn keep(&mut self, selected: &[bool]) {
        if let Some(frames) = self.frames.as_mut().filter(|frames| frames.len() == selected.len()) {
            *frames = frames.iter().zip(selected).filter(|(_, keep)| **keep).map(|(frame, _)| *frame).collect();
        }
    }

    /// Whether it is in the blocks that sealing made, which an index refers to.
    pub fn is_sealed(&self) -> bool {
        self.frames.is_some()
    }

    /// The block that begins at `start`, the start of a line.
    pub fn after(&mut self, start: u64) -> io::Result<Option<Block>> {
        if let Some(frames) = &self.frames {
            let Some(&frame) = frames.get(frames.partition_point(|frame| frame.end <= start)) else { return Ok(None) };
            let mut block = self.unpack(frame)?;
            block.bytes.drain(..(start - frame.start) as usize);
            return Ok(Some(Block { start, ..block }));
        }
        let mut bytes = self.read(start, BLOCK.min(self.length.saturating_sub(start)))?;
        match memchr::memrchr(b'\n', &bytes) {
            Some(last) => bytes.truncate(last + 1),
            None if (bytes.len() as u64) < BLOCK => return Ok(None),
            None => return Err(self.damaged("a line is longer than any record")),
        }
        Ok(Some(Block { start, bytes, oldest: None }))
    }

    /// The last block that ends by `end`, passing over sealed ones that are about nothing as old as `oldest`.
    pub fn before(&mut self, end: u64, oldest: i64) -> io::Result<Option<Block>> {
        if let Some(frames) = &self.frames {
            let earlier = &frames[..frames.partition_point(|frame| frame.end <= end)];
            let frame = earlier.iter().rfind(|frame| frame.oldest <= oldest).copied();
            return frame.map(|frame| self.unpack(frame)).transpose();
        }
        // Twice a block, so that there is a whole record between a torn last line and a cut first one.
        let start = end.saturating_sub(2 * BLOCK);
        let mut bytes = self.read(start, end - start)?;
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1));
        let cut = if start == 0 { 0 } else { memchr::memchr(b'\n', &bytes).map_or(0, |first| first + 1) };
        bytes.drain(..cut);
        match bytes.is_empty() {
            true if start == 0 => Ok(None),
            true => Err(self.damaged("a line is longer than any record")),
            false => Ok(Some(Block { start: start + cut as u64, bytes, oldest: None })),
        }
    }

    fn unpack(&mut self, frame: Frame) -> io::Result<Block> {
        let length = (frame.end - frame.start) as usize;
        match zstd::bulk::decompress(&self.read(frame.offset, frame.size)?, length) {
            Ok(bytes) if bytes.len() == length && bytes.ends_with(b"\n") => {
                Ok(Block { start: frame.start, bytes, oldest: Some(frame.oldest) })
            }
            _ => Err(self.damaged("a block does not decompress")),
        }
    }

    fn read(&mut self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        self.file.seek(SeekFrom::Start(offset))?;
        (&self.file).take(length).read_to_end(&mut bytes).map_err(naming(&self.path))?;
        Ok(bytes)
    }

    fn damaged(&self, how: &str) -> io::Error {
        io::Error::new(ErrorKind::InvalidData, format!("{} is damaged: {how}", self.path.display()))
    }
}
