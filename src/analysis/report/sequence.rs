//! Findings that lie between calls: retries, recoveries, duplicates and polling. Calls arrive newest first.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::Kind;
use super::evidence::Casebook;
use crate::audit::{CallId, Note, Row};
use crate::catalog::Class;
use crate::mcp::Outcome;
use crate::text;
use crate::wire::json::{self, Members};

/// In milliseconds from one call's end to the next one's start: a reaction to an error, a duplicate, a poll.
const REACTION_WITHIN: f64 = 300_000.0;
pub const DUPLICATE_WITHIN: f64 = 60_000.0;
pub const POLL_WITHIN: f64 = 2000.0;
/// The identical reads in a row that make polling.
const POLL_RUN: u32 = 5;
/// A call is compared with at least this many distinct later ones, and at most twice as many.
const REMEMBERED: usize = 100_000;

/// The variant of a recovery in which the same arguments worked.
pub const UNCHANGED: &str = "the same";

/// What is remembered of a later call.
#[derive(Clone, Copy)]
struct Later {
    id: CallId,
    start: f64,
    outcome: Outcome,
    /// `None` if masking hid part of them.
    arguments: Option<u64>,
    /// The gateway itself saw that it was a repeat.
    known_repeat: bool,
    /// How many identical reads follow one another from it on.
    run: u32,
}

#[derive(Default)]
struct Recent {
    fresh: HashMap<u64, Later>,
    stale: HashMap<u64, Later>,
}

impl Recent {
    fn get(&self, key: u64) -> Option<Later> {
        self.fresh.get(&key).or_else(|| self.stale.get(&key)).copied()
    }

    fn insert(&mut self, key: u64, later: Later) {
        if self.fresh.len() == REMEMBERED {
            std::mem::swap(&mut self.fresh, &mut self.stale);
            self.fresh.clear();
        }
        self.fresh.insert(key, later);
    }
}

#[derive(Default)]
pub struct Sequences {
    /// For one key, session and tool: the next call, and the next with the same arguments.
    next: Recent,
    identical: Recent,
}

impl Sequences {
    pub fn take(&mut self, row: &Row, tool: &str, book: &mut Casebook) {
        if row.notes.iter().any(|note| matches!(note, Note::Continuation)) {
            return;
        }
        let thread = hash((&row.key, &row.session, &row.upstream, tool));
        let arguments = (!row.masked).then(|| arguments_hash(row.arguments_text()));
        let same = arguments.map(|arguments| thread ^ arguments);
        let start = row.time.timestamp_micros() as f64 / 1000.0;
        // The upstream's time ends before the caller has the answer, which the recorded duration may not.
        let took = row.upstream_ms.filter(|_| row.approval_id.is_none()).or(row.duration_ms).unwrap_or(0.0);
        let gap = |later: &Later| later.start - start - took;
        let identical = same.and_then(|same| self.identical.get(same));
        let known_repeat = row.notes.iter().any(|note| matches!(note, Note::Repeat { .. }));
        let mut this = Later { id: row.id, start, outcome: row.outcome, arguments, known_repeat, run: 1 };
        let (upstream, tool) = (row.upstream.as_str(), Some(tool));
        if known_repeat {
            book.on(Kind::DuplicateSubmit, upstream, tool, None)
                .add(row.id)
                .variant("stopped or answered by the gateway");
        } else if is_mistake(row.outcome) {
            // A call that began before this one ended is no reaction to it.
            let reacts = |later: &Later| (0.0..=REACTION_WITHIN).contains(&gap(later));
            let (told, gist) = error(row);
            if let Some(retry) = identical.filter(|retry| reacts(retry) && is_mistake(retry.outcome)) {
                book.on(Kind::RetriedUnchanged, upstream, tool, Some(&gist)).add(retry.id).text(Some(&told));
            }
            // A call that works after a denial says nothing about the tool's error texts.
            if !matches!(row.outcome, Outcome::Denied | Outcome::Declined) {
                let evidence = book.on(Kind::Recovered, upstream, tool, Some(&gist));
                evidence.measure(1.0);
                if let Some(next) = self.next.get(thread).filter(|next| reacts(next) && next.outcome == Outcome::Ok) {
                    let how = if arguments.is_some() && next.arguments == arguments { UNCHANGED } else { "changed" };
                    evidence.add(row.id).text(Some(&told)).variant(how);
                }
            }
        } else if let Some(again) = identical.filter(|again| again.outcome == Outcome::Ok && !again.known_repeat) {
            let may_have_run = matches!(row.outcome, Outcome::Ok | Outcome::Cancelled | Outcome::Unknown);
            if row.class == Some(Class::Read) && row.outcome == Outcome::Ok && (0.0..POLL_WITHIN).contains(&gap(&again))
            {
                this.run = again.run.saturating_add(1);
                if this.run >= POLL_RUN {
                    let evidence = book.on(Kind::TightPolling, upstream, tool, None).add(row.id);
                    evidence.calls += u64::from(if this.run == POLL_RUN { POLL_RUN - 1 } else { 0 });
                    evidence.measure(this.run.into());
                }
            } else if row.class > Some(Class::Read) && may_have_run && gap(&again) < DUPLICATE_WITHIN {
                book.on(Kind::DuplicateSubmit, upstream, tool, None).add(again.id).variant("ran again");
            }
        }
        self.next.insert(thread, this);
        same.into_iter().for_each(|same| self.identical.insert(same, this));
    }
}

/// An outcome whose text should make the model do something else. Waiting and retrying is right after the others.
fn is_mistake(outcome: Outcome) -> bool {
    use Outcome::*;
    matches!(outcome, ToolError | ProtocolError | Invalid | Denied | Declined)
}

/// What the caller was told, and its gist: the same without numbers, ids and the caller's own values, so that like
/// errors fall together.
pub fn error(row: &Row) -> (String, String) {
    let field = row.notes.iter().find_map(|note| match note {
        Note::Schema { errors } if row.outcome == Outcome::Invalid => errors.first(),
        _ => None,
    });
    let told = field.map(ToString::to_string).or_else(|| row.error.clone()).unwrap_or_else(|| row.outcome.to_string());
    let start = field.map_or_else(|| told.lines().next().unwrap_or_default(), |field| &field.field);
    let arguments = Members::of(row.arguments_text()).filter(|_| field.is_none());
    let values: Vec<_> =
        arguments.iter().flat_map(Members::iter).filter_map(|(_, value)| json::string(value)).collect();
    let is_given = |word: &str| {
        let bare =
            word.trim_start_matches(['"', '\'', '`', '(']).trim_end_matches(['"', '\'', '`', ')', '.', ',', ':']);
        values.iter().any(|value| value == bare)
    };
    let words = text::head(start, 200).split_whitespace();
    let words =
        words.map(|word| if word.contains(|c: char| c.is_ascii_digit()) || is_given(word) { "#" } else { word });
    let gist = words.collect::<Vec<_>>().join(" ");
    (told, gist)
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Blind to the order of keys and to spacing. It only groups calls, so it need not resist collisions.
fn arguments_hash(text: &str) -> u64 {
    match text.as_bytes().first() {
        Some(b'{') if let Some(members) = Members::of(text) => {
            members.iter().fold(0, |sum: u64, (key, value)| sum.wrapping_add(hash((key, arguments_hash(value)))))
        }
        Some(b'[') if let Some(items) = json::items(text) => {
            items.into_iter().fold(1, |sum, item| hash((sum, arguments_hash(item))))
        }
        _ => hash(text),
    }
}
