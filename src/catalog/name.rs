//! Reading a name, or a description's first sentence, for the verb that says what is done.

use super::vocabulary::{self, Verb, verb};
use super::words::{self, among, stem_among};
use super::{Class, Tool};
use crate::text;

/// How much of a name or description is read.
pub(super) const MAX_READ_BYTES: usize = 2_000;

/// A class and the reason for it.
pub(super) type Finding = (Class, String);

pub(super) struct Name {
    pub words: Vec<String>,
    /// Whether something beside the name says that the tool only reads.
    said_to_read: bool,
    /// Whether something beside the name says that it changes things.
    said_to_change: bool,
    /// In a sentence, only the first verb and those joined to it say what is done.
    is_prose: bool,
}

impl Name {
    pub fn of(tool: &Tool) -> Self {
        let described = Self::opening(&tool.description).verb().map(|(_, verb)| verb <= Verb::Computes);
        let reads = tool.hint("readOnlyHint").or(described);
        Self {
            said_to_read: reads == Some(true),
            said_to_change: reads == Some(false),
            ..Self::bare(text::head(&tool.name, MAX_READ_BYTES))
        }
    }

    pub fn bare(name: &str) -> Self {
        Self { words: words::split(name), said_to_read: false, said_to_change: false, is_prose: false }
    }

    /// A description's first sentence from its verb on, read as if it were a name. Empty if no verb comes early.
    pub fn opening(description: &str) -> Self {
        let sentence =
            text::head(description.trim_start(), 200).split(['.', '\n', '(', ';']).next().unwrap_or_default();
        // Generated descriptions often open with a label: `Notion | Search by title`, `[beta] List users`.
        let labelled = sentence
            .split_once(['|', ']', ':'])
            .filter(|(label, _)| !words::split(label).iter().any(|word| verb(word).is_some()));
        let sentence = labelled.map_or(sentence, |(_, rest)| rest);
        let filler =
            |word: &String| word.ends_with("ly") && verb(word).is_none() || among(word, "use this tool to will");
        let mut words: Vec<_> = words::split(sentence).into_iter().skip_while(filler).collect();
        for at in 0..words.len() {
            if (at == 0 || among(&words[at - 1], "and or then"))
                && let Some(stem) = words::stems(&words[at].clone()).find(|stem| verb(stem).is_some())
            {
                words[at] = stem;
            }
        }
        // `Order details` and `Email search` open with a noun.
        let heading = matches!(&words[..], [first, second, ..] if verb(first) == Some(Verb::Commits)
            && among(first, vocabulary::ALSO_NOUNS)
            && (stem_among(second, vocabulary::REPORTS) || verb(second) == Some(Verb::Reads)));
        if heading || words.first().is_none_or(|first| verb(first).is_none()) {
            words.clear();
        }
        Self { words, said_to_read: false, said_to_change: false, is_prose: true }
    }

    /// The verb that says what the tool does, and where it stands.
    pub fn verb(&self) -> Option<(usize, Verb)> {
        let verbs: Vec<_> = (0..self.words.len()).filter_map(|at| Some((at, self.verb_at(at)?))).collect();
        let (&first, rest) = verbs.split_first()?;
        let is_last = |at: usize| at + 1 == self.words.len();
        let joined = |at: usize| among(&self.words[at - 1], "and or then");
        // In `group_verb` names the group may look like a verb: `release_list`, `label_get`.
        let group_first = self.said_to_read && !self.is_prose && self.is_noun(first.0);
        let looks = |at: usize| among(&self.words[at], "get list read search query describe show retrieve");
        let main = match rest.last() {
            Some(&(at, verb)) if group_first && is_last(at) && !joined(at) && looks(at) => (at, verb),
            _ => first,
        };
        let also_acts = |&&(at, verb): &&(usize, Verb)| match verb {
            _ if joined(at) => !(self.is_prose && self.is_noun(at) && main.1 <= Verb::Computes),
            _ if self.is_prose => false,
            Verb::Destroys => is_last(at) || !(self.said_to_read && main.1 <= Verb::Computes),
            Verb::Commits if !self.is_noun(at) => is_last(at) || !self.said_to_read,
            // A word before the real verb may only name the product: `search_index_update`.
            Verb::Adjusts | Verb::Creates | Verb::Edits if !self.is_noun(at) => is_last(at) && !self.said_to_read,
            _ => is_last(at) && self.said_to_change && main.1 <= Verb::Computes,
        };
        rest.iter().filter(also_acts).copied().chain([main]).max_by_key(|&(at, verb)| (self.class(at, verb).0, verb))
    }

    fn verb_at(&self, at: usize) -> Option<Verb> {
        match (self.words[at].as_str(), self.words.get(at + 1).map(String::as_str)) {
            ("check", Some("out" | "in")) | ("return", _) if !self.is_prose => Some(Verb::Starts),
            (word, _) => verb(word),
        }
    }

    pub fn is_noun(&self, at: usize) -> bool {
        among(&self.words[at], vocabulary::ALSO_NOUNS)
    }

    /// Whether the verb is one that read-only tools use too: `open_nodes`, `generate_report`.
    pub fn may_only_look(&self, at: usize) -> bool {
        !stem_among(self.object(at), vocabulary::OUTWARD)
            && (self.is_noun(at)
                || among(&self.words[at], "open generate resolve select sort navigate connect convert"))
    }

    /// The noun that the verb acts on: the last word before a preposition, or the word before a final verb.
    fn object(&self, at: usize) -> &str {
        let after =
            self.words.iter().skip(at + 1).skip_while(|word| among(word, "and or") || verb(word) == Some(Verb::Edits));
        let object = after.take_while(|word| !among(word, vocabulary::PREPOSITIONS)).last();
        object.or_else(|| self.words.get(at.checked_sub(1)?)).map_or("", String::as_str)
    }

    pub fn unties(&self, at: usize) -> bool {
        self.words[at] == "remove" && stem_among(self.object(at), vocabulary::TIES)
    }

    pub fn class(&self, at: usize, verb: Verb) -> Finding {
        let (word, object) = (&self.words[at], self.object(at));
        let outward = stem_among(object, vocabulary::OUTWARD);
        let fate = self.words.last().filter(|last| !self.is_prose && among(last, vocabulary::FATES));
        if let Some(fate) = fate.filter(|_| among(word, "move mark make set")) {
            return (Class::Irreversible, format!("the name says `{word}` and `{fate}`"));
        }
        let class = match verb {
            Verb::Reads | Verb::Computes => Class::Read,
            Verb::Adjusts if word == "close" && stem_among(object, vocabulary::HOLDINGS) => {
                return acts_on(word, object);
            }
            Verb::Creates if outward && word != "draft" => return acts_on(word, object),
            Verb::Edits
                if outward && !stem_among(object, vocabulary::TRACKED) || stem_among(object, vocabulary::CONTENT) =>
            {
                return acts_on(word, object);
            }
            Verb::Edits if object.is_empty() || object == "and" || among(word, "write manage") => Class::Irreversible,
            Verb::Adjusts if among(word, "open close") && outward => return acts_on(word, object),
            Verb::Adjusts | Verb::Creates | Verb::Edits => Class::Write,
            Verb::Destroys if self.unties(at) => Class::Write,
            Verb::Starts | Verb::Commits | Verb::Destroys => Class::Irreversible,
        };
        (class, format!("the name says `{word}`"))
    }
}

fn acts_on(word: &str, object: &str) -> Finding {
    (Class::Irreversible, format!("the name says `{word}` of `{}`", text::clip(object, 40)))
}
