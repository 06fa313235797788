//! Whatever events are read from a stream, however it is split, are written back byte for byte.
#![no_main]

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use tidegate::results::{Framing, Reader, Spool};

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (size, sse) = input;
    let chunks = sse.chunks(usize::from(size) + 1).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    let (mut reader, mut written) = (Reader::new(stream::iter(chunks), Framing::Sse, &Spool::default()), Vec::new());
    while let Some(Some(Ok(event))) = reader.next().now_or_never() {
        event.into_sse(None).for_each(|chunk| written.extend(chunk.unwrap()));
    }
    assert!(sse.starts_with(&written));
});
