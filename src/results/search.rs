//! Finding text in a view, a page of matches at a time.

use std::fmt::Write;
use std::io;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};
use regex::bytes::Regex;

use crate::text;
use crate::wire::escape;
use crate::wire::source::Source;

/// The longest text to search for.
pub(super) const MAX_SEARCH: usize = 256;
/// How much is searched at once, and how far a match may run past that: other cases of a letter can be longer.
const WINDOW: u64 = 256 * 1024;
const OVERLAP: u64 = 4 * MAX_SEARCH as u64;
/// The most that is shown on each side of a match, and of each neighbouring line.
const CONTEXT: usize = 200;

pub(super) struct Matches {
    pub text: String,
    pub count: usize,
    /// The offset and line number of the first match that had no room.
    pub next: Option<(u64, u64)>,
}

/// The matching lines from offset `at`, which is on line `line`, as far as they fit in `room`.
pub(super) fn search(view: &dyn Source, regex: &Regex, mut at: u64, mut line: u64, room: usize) -> io::Result<Matches> {
    let mut matches = Matches { text: String::new(), count: 0, next: None };
    // A later match within what is already shown of a line is not listed again.
    let mut shown_until = at;
    while at < view.size() {
        let window = view.read(at..view.size().min(at + WINDOW + OVERLAP))?;
        let (end, mut counted) = (window.len().min(WINDOW as usize), 0);
        for found in regex.find_iter(&window).take_while(|found| found.start() < end) {
            line = line.saturating_add(memchr_iter(b'\n', &window[counted..found.start()]).count() as u64);
            counted = found.start();
            let found = at + found.start() as u64..at + found.end() as u64;
            if found.end <= shown_until {
                continue;
            }
            let (entry, until) = show(view, found.clone(), line, CONTEXT.min(room / 10))?;
            if matches.count > 0 && matches.text.len() + entry.len() > room {
                return Ok(Matches { next: Some((found.start, line)), ..matches });
            }
            matches.text += text::head(&entry, room);
            (matches.count, shown_until) = (matches.count + 1, until);
        }
        line = line.saturating_add(memchr_iter(b'\n', &window[counted..end]).count() as u64);
        at += end as u64;
    }
    Ok(matches)
}

/// A match with its neighbouring lines, as grep writes them, and the offset up to which its own line is shown.
fn show(view: &dyn Source, found: Range<u64>, line: u64, context: usize) -> io::Result<(String, u64)> {
    let from = found.start.saturating_sub(2 * context as u64);
    let around = view.read(from..view.size().min(found.end + 2 * context as u64))?;
    let (start, end) = ((found.start - from) as usize, (found.end - from) as usize);
    let whole = |at: usize| (at..around.len()).find(|at| around[*at] & 0xc0 != 0x80).unwrap_or(around.len());
    // How far a line reaches back from `at`, or on from it, and whether that is its true edge.
    let back = |at: usize| {
        let limit = at.saturating_sub(context);
        memrchr(b'\n', &around[limit..at]).map_or((whole(limit), from == 0 && limit == 0), |lf| (limit + lf + 1, true))
    };
    let on = |at: usize| {
        let limit = around.len().min(at + context);
        let last = from + limit as u64 == view.size();
        let cut = || (at..limit).rfind(|at| around[*at] & 0xc0 != 0x80).unwrap_or(at);
        memchr(b'\n', &around[at..limit]).map_or((if last { limit } else { cut() }, last), |lf| (at + lf, true))
    };
    let (left, right) = (back(start), on(end));
    let mut entry = format!("-- cursor \"{}\"\n", from + left.0 as u64);
    let mut add = |number: u64, sign: char, (start, opens): (usize, bool), (end, closes): (usize, bool)| {
        let (dots, text) = (|edge| if edge { "" } else { "…" }, escape::lossy(around[start.min(end)..end].into()));
        let _ = writeln!(entry, "{number}{sign} {}{text}{}", dots(opens), dots(closes));
    };
    if left.1 && left.0 > 0 {
        add(line.saturating_sub(1), '-', back(left.0 - 1), (left.0 - 1, true));
    }
    add(line, ':', left, right);
    if right.1 && right.0 + 1 < around.len() {
        let breaks = memchr_iter(b'\n', &around[start..end]).count() as u64;
        add(line.saturating_add(breaks + 1), '-', (right.0 + 1, true), on(right.0 + 1));
    }
    Ok((entry, from + right.0 as u64))
}
