//! Compressing and indexing old segments, and deleting those that `audit.retention` or `audit.max_size` says to.

use std::io;
use std::path::Path;

use serde_json::json;

use super::encode;
use super::queue::Shared;
use super::stream::Stream;
use crate::audit::chain::{EXPIRED, JOURNAL};
use crate::audit::id::micros_ago;
use crate::audit::index::Index;
use crate::audit::segment::{self, Segment, naming};
use crate::store::Pressure;

/// Cleans this process's stream and those that no process holds. `segment_size` is left free for the current segment.
pub fn run(shared: &Shared, segment_size: u64) {
    clean_streams(shared, shared.settings.retention.map(|retention| micros_ago(retention.0)));
    // Sizes are taken after compression, so that no more is deleted than must be.
    if let Some(max_size) = shared.settings.max_size {
        match size_cutoff(&shared.root, max_size.0.saturating_sub(segment_size)) {
            Ok(None) => {}
            Ok(cutoff) => clean_streams(shared, cutoff),
            Err(error) => tracing::warn!("`audit.max_size` was not applied: {error}"),
        }
    }
    index(shared);
}

/// The time before which segments must go for the log to fit in `most` bytes; `None` if none must.
fn size_cutoff(root: &Path, most: u64) -> io::Result<Option<i64>> {
    let (mut total, mut finished) = (0, Vec::new());
    for stream in segment::streams(root)? {
        let segments = Segment::list(&stream)?;
        total += segments.iter().map(Segment::size).sum::<u64>();
        for [segment, next] in segments.array_windows() {
            finished.extend(next.start()?.map(|end| (end, segment.size())));
        }
    }
    finished.sort_unstable();
    let mut cutoff = None;
    for (end, size) in finished {
        if total > most {
            (total, cutoff) = (total.saturating_sub(size), Some(end + 1));
        }
    }
    Ok(cutoff)
}

/// `cutoff` is in microseconds since 1970. Segments that end before it are deleted.
fn clean_streams(shared: &Shared, cutoff: Option<i64>) {
    let Some(own) = shared.with_writer(|writer| Some(writer.stream.as_ref()?.folder.clone())) else { return };
    for folder in segment::streams(&shared.root).unwrap_or_default() {
        let done = if folder == own { clean_own(shared, &own, cutoff) } else { clean_abandoned(&folder, cutoff) };
        if let Err(error) = done {
            tracing::warn!("old audit segments were not compressed or expired: {error}");
        }
    }
}

fn clean_own(shared: &Shared, folder: &Path, cutoff: Option<i64>) -> io::Result<()> {
    clean(folder, cutoff, |event| {
        let file = shared.with_writer(|writer| {
            let stream = writer.stream.as_mut().filter(|stream| stream.folder == folder && stream.is_in_place());
            let stream = stream.ok_or_else(|| io::Error::other("the stream is no longer in place"))?;
            stream.append(event)?;
            io::Result::Ok(stream.file.clone())
        });
        file?.sync_data()
    })
}

fn clean_abandoned(folder: &Path, cutoff: Option<i64>) -> io::Result<()> {
    // Holding a stream makes a starting process open another, so it is taken only when something may be deleted.
    if cutoff.is_none() {
        return Ok(());
    }
    let Some(mut stream) = Stream::take(folder)? else { return Ok(()) };
    if stream.is_due(u64::MAX, cutoff) {
        stream.rotate()?.sync_data()?;
    }
    clean(folder, cutoff, |event| stream.append(event).map(drop).and_then(|()| stream.file.sync_data()))
}

/// `record` syncs an event to the stream. It comes before the deletion, so that no segment goes unaccounted for.
fn clean(folder: &Path, cutoff: Option<i64>, record: impl FnOnce(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (segments, mut expired) = (Segment::list(folder)?, 0);
    // A segment's header bears the time of the last record before it.
    while let Some((cutoff, next)) = cutoff.zip(segments.get(expired + 1))
        && next.start()?.is_some_and(|start| start < cutoff)
    {
        expired += 1;
    }
    let (expired, kept) = segments.split_at(expired);
    if !expired.is_empty() {
        record(&encode::event(JOURNAL, EXPIRED, &json!({ "through": kept[0].first.saturating_sub(1) })))?;
        expired.iter().try_for_each(Segment::remove)?;
    }
    let mut finished = kept.iter().rev().skip(1).filter(|segment| segment.plain().exists());
    finished.try_for_each(|segment| segment.seal().map_err(naming(&segment.plain())))
}

/// Indexes the sealed segments that have no index, newest first. An earlier release's have none.
fn index(shared: &Shared) {
    let own = shared.with_writer(|writer| Some(writer.stream.as_ref()?.folder.clone()));
    let has_one_to_seal = || {
        let segments = own.as_ref().and_then(|own| Segment::list(own).ok()).unwrap_or_default();
        segments.iter().rev().nth(1).is_some_and(|segment| segment.plain().exists())
    };
    for folder in segment::streams(&shared.root).unwrap_or_default() {
        for segment in Segment::list(&folder).unwrap_or_default().iter().rev() {
            let queue = shared.queue.lock();
            // Neither a process's exit nor the last of a disk is spent on this.
            if queue.closed || queue.pressure != Pressure::None {
                return;
            }
            drop(queue);
            if segment.plain().exists() || segment.index().exists() {
                continue;
            }
            if let Err(error) = Index::build(segment).and_then(|index| index.write(segment))
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!("{} was not indexed, so it is slower to search: {error}", segment.sealed().display());
            }
            // Sealing and retention come first. The cleanup that does them goes on from here.
            if has_one_to_seal() {
                return;
            }
        }
    }
}
