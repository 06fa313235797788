//! Finding tools by a few words: BM25F over each tool's upstream, name, description and arguments.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};

use super::{Tool, words};
use crate::text;

/// How much of a query, a description or a tool's arguments is read.
const MAX_TEXT_BYTES: usize = 2_000;

/// What a word counts for in the upstream's name, the tool's name, its description and its arguments.
const WEIGHTS: [f32; 4] = [1.0, 3.0, 1.0, 0.3];
/// BM25's usual parameters: how soon repeats of a word stop counting, and how much a long text is marked down.
const K1: f32 = 1.2;
const B: f32 = 0.5;
/// A query often describes the server as well as the tool, so a tool gets this share of its upstream's score.
const UPSTREAM_SHARE: f32 = 0.5;
/// What a tool gains if the query has every word of its name.
const WHOLE_NAME_GAIN: f32 = 0.5;
/// Each further result from one upstream counts this much of the one before, so that others get a place.
const REPEAT_DECAY: f32 = 0.9;

const STOP_WORDS: &str =
    "a an and or the of to for in on at by with from as is are be it this that i my me you your can";

/// Words that tools use for one thing.
const SYNONYMS: [&str; 14] = [
    "get fetch retrieve retrieval obtain",
    "search find lookup",
    "run execute execution exec",
    "create make new",
    "delete remove erase",
    "update edit modify change",
    "info information detail",
    "directory folder dir",
    "repository repo",
    "database db",
    "documentation docs",
    "image picture photo",
    "website webpage",
    "config configuration setting",
];

/// One tool to index, with the name and description that clients see.
pub struct Entry<'a> {
    pub upstream: &'a str,
    pub name: &'a str,
    pub description: &'a str,
    pub tool: &'a Tool,
}

/// The words of a set of tools. A tool is known by its position among the entries.
#[derive(Default)]
pub struct Index {
    postings: HashMap<String, Vec<Posting>>,
    tools: Vec<Indexed>,
    upstreams: usize,
}

struct Indexed {
    upstream: usize,
    /// In lower case, for a query that is just this name.
    name: String,
}

/// One word in one tool.
struct Posting {
    tool: usize,
    /// The word's weighted frequency, saturated to below 1.
    weight: f32,
    /// How much of the tool's name the word is.
    name_share: f32,
}

impl Index {
    pub fn new<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Self {
        let (mut index, mut upstreams, mut fields) = (Self::default(), HashMap::new(), Vec::new());
        let mut stems = HashMap::new();
        for Entry { upstream, name, description, tool } in entries {
            let texts = [upstream, name, description, &about_arguments(tool)];
            fields.push(texts.map(|text| terms(words::split(text::head(text, MAX_TEXT_BYTES)), &mut stems)));
            let next = upstreams.len();
            index
                .tools
                .push(Indexed { upstream: *upstreams.entry(upstream).or_insert(next), name: name.to_lowercase() });
        }
        index.upstreams = upstreams.len();
        let mean_length =
            |field: usize| fields.iter().map(|it| it[field].len()).sum::<usize>() as f32 / fields.len() as f32;
        let mean_lengths = [0, 1, 2, 3].map(mean_length);
        for (tool, fields) in fields.iter().enumerate() {
            let mut frequencies: HashMap<&String, f32> = HashMap::new();
            for ((terms, weight), mean) in fields.iter().zip(WEIGHTS).zip(mean_lengths) {
                for term in terms {
                    *frequencies.entry(term).or_default() += weight / (1.0 - B + B * terms.len() as f32 / mean);
                }
            }
            let name = &fields[1];
            for (term, frequency) in frequencies {
                let name_share = name.iter().filter(|word| *word == term).count() as f32 / name.len().max(1) as f32;
                let posting = Posting { tool, weight: frequency / (frequency + K1), name_share };
                index.postings.entry(term.clone()).or_default().push(posting);
            }
        }
        index
    }

    /// The positions of the best `limit` tools that are `visible`, best first. Each shares a word with the query.
    pub fn search(&self, query: &str, limit: usize, mut visible: impl FnMut(usize) -> bool) -> Vec<usize> {
        let query = text::head(query, MAX_TEXT_BYTES);
        let mut ranked = self.scores(query);
        let (mut found, mut taken) = (Vec::new(), vec![0; self.upstreams]);
        // Scores only fall as results are taken, so the best stays the best once its decay is up to date.
        while found.len() < limit
            && let Some(Candidate { score, tool: Reverse(tool), decays }) = ranked.pop()
        {
            let taken = &mut taken[self.tools[tool].upstream];
            if decays < *taken {
                let score = score * REPEAT_DECAY.powi(*taken - decays);
                ranked.push(Candidate { score, tool: Reverse(tool), decays: *taken });
            } else if visible(tool) {
                found.push(tool);
                *taken += 1;
            }
        }
        found
    }

    fn scores(&self, query: &str) -> BinaryHeap<Candidate> {
        let (mut own, mut name_shares) = (vec![0.0_f32; self.tools.len()], vec![0.0_f32; self.tools.len()]);
        let (mut of_upstream, mut best) = (vec![0.0_f32; self.upstreams], vec![0.0_f32; self.upstreams]);
        for (term, count) in query_terms(query) {
            let Some(postings) = self.postings.get(&term) else { continue };
            let (all, having) = (self.tools.len() as f32, postings.len() as f32);
            let worth = ((all - having + 0.5) / (having + 0.5)).ln_1p() * count.sqrt();
            for &Posting { tool, weight, name_share } in postings {
                own[tool] += worth * weight;
                name_shares[tool] += name_share;
                let best = &mut best[self.tools[tool].upstream];
                *best = best.max(worth * weight);
            }
            of_upstream.iter_mut().zip(&mut best).for_each(|(sum, best)| *sum += std::mem::take(best));
        }
        let exact = query.trim().to_lowercase();
        let candidate = |(at, tool): (usize, &Indexed)| {
            let score =
                (own[at] + UPSTREAM_SHARE * of_upstream[tool.upstream]) * (1.0 + WHOLE_NAME_GAIN * name_shares[at]);
            let score = if tool.name == exact { f32::INFINITY } else { score };
            (own[at] > 0.0 || tool.name == exact).then_some(Candidate { score, tool: Reverse(at), decays: 0 })
        };
        self.tools.iter().enumerate().filter_map(candidate).collect()
    }
}

/// Ordered by score, and then by position.
#[derive(PartialEq)]
struct Candidate {
    score: f32,
    tool: Reverse<usize>,
    /// How many results from its upstream the score allows for.
    decays: i32,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(self.tool.cmp(&other.tool))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn about_arguments(tool: &Tool) -> String {
    let arguments = tool.definition["inputSchema"]["properties"].as_object().into_iter().flatten();
    let parts =
        arguments.flat_map(|(name, schema)| [name.as_str(), schema["description"].as_str().unwrap_or_default()]);
    parts.collect::<Vec<_>>().join(" ")
}

/// How often each term comes. Neighbours also count as one word, so that `file system` finds `filesystem`.
fn query_terms(query: &str) -> BTreeMap<String, f32> {
    let mut words = words::split(query);
    let joins = |pair: &&[String]| pair.iter().all(|word| word.is_ascii() && !words::among(word, STOP_WORDS));
    let joined: Vec<_> = words.windows(2).filter(joins).map(<[String]>::concat).collect();
    words.extend(joined);
    let mut counts = BTreeMap::new();
    for term in terms(words, &mut HashMap::new()) {
        *counts.entry(term).or_default() += 1.0;
    }
    counts
}

/// The stems of the words, remembered in `stems`. Scripts that put no space between words give each pair of letters.
fn terms(words: Vec<String>, stems: &mut HashMap<String, Option<String>>) -> Vec<String> {
    let is_unspaced =
        |letter: &char| matches!(letter, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}');
    let mut terms = Vec::new();
    for word in words {
        let letters: Vec<char> = word.chars().collect();
        for run in letters.chunk_by(|a, b| is_unspaced(a) == is_unspaced(b)) {
            if run.first().is_some_and(is_unspaced) {
                terms.extend(run.windows(run.len().min(2)).map(String::from_iter));
            } else {
                terms.extend(stems.entry(String::from_iter(run)).or_insert_with_key(|word| stem(word)).clone());
            }
        }
    }
    terms
}

/// The stem that the word shares with its synonyms. `None` for a stop word.
fn stem(word: &str) -> Option<String> {
    fn english(word: &str) -> String {
        Stemmer::create(Algorithm::English).stem(word).into_owned()
    }
    static SHARED: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
        SYNONYMS.iter().flat_map(|group| group.split(' ').map(move |word| (english(word), *group))).collect()
    });
    let stem = (!words::among(word, STOP_WORDS)).then(|| english(word))?;
    Some(SHARED.get(&stem).map_or(stem, |group| (*group).to_owned()))
}
