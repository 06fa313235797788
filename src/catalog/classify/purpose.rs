//! What a tool does by its name, description and annotations, whatever its arguments are.

use super::{clues, languages, lasting};
use crate::catalog::name::{Finding, MAX_READ_BYTES, Name};
use crate::catalog::vocabulary::{self, Verb, verb};
use crate::catalog::words::{among, mentions, stem_among};
use crate::catalog::{Class, Tool};
use crate::text;

/// Verbs that leave it to an argument to say what is done.
const GENERIC: &str = "manage execute exec run call invoke perform do request make write handle use process";

/// A tool's name and description, taken apart once.
pub struct Purpose<'t> {
    pub(super) tool: &'t Tool,
    pub(super) name: Name,
    pub(super) opening: Name,
    /// In lower case.
    pub(super) description: String,
    /// The class at first sight: by the name or, where that says too little, by the rest.
    pub(super) first: Finding,
}

impl<'t> Purpose<'t> {
    pub fn of(tool: &'t Tool) -> Self {
        let (name, opening) = (Name::of(tool), Name::opening(&tool.description));
        let description = text::head(&tool.description, MAX_READ_BYTES).to_lowercase();
        let first = first_impression(tool, &name, &opening, &description);
        Self { tool, name, opening, description, first }
    }

    /// The class with no regard to what the arguments can do.
    pub fn own_class(&self) -> Finding {
        let destructive = self.tool.hint("destructiveHint") == Some(true) && !self.is_marked_read_only();
        let findings = [
            destructive.then(|| (Class::Irreversible, "annotated as destructive".into())),
            self.by_opening(),
            self.by_warning(),
            (self.tool.hint("readOnlyHint") == Some(false))
                .then(|| (Class::Write, "annotated as not read-only".into())),
        ];
        let found = findings.into_iter().flatten().fold(self.first.clone(), graver);
        let sign = (found.0 == Class::Write && self.first.0 == Class::Write)
            .then(|| lasting::sign(self.tool, &self.name, &self.description))
            .flatten();
        sign.map_or(found, |reason| (Class::Irreversible, reason))
    }

    /// Whether the tool does only what an argument tells it to, as `execute_sql` and `manage_labels` do.
    pub fn is_generic(&self) -> bool {
        let sends_request = self.says("request http sql query");
        let says_nothing = |word: &String| {
            among(word, GENERIC) || word == "send" && sends_request || verb(word).is_none_or(|it| it <= Verb::Computes)
        };
        // In `manage_labels` and `order_manage` the other word names the thing that is managed.
        let is_thing = |at: usize| self.name.is_noun(at) && self.says("manage");
        let verbs_are_generic = self.name.words.iter().enumerate().all(|(at, word)| says_nothing(word) || is_thing(at));
        verbs_are_generic && !self.opening.words.iter().any(|word| self.reaches_people(word))
    }

    fn reaches_people(&self, word: &str) -> bool {
        stem_among(word, vocabulary::MESSAGES) && !self.says(vocabulary::MESSAGES)
    }

    /// Whether the tool stores something, so that all it can lose is what was there before.
    pub fn only_stores(&self) -> bool {
        const STORES: &str = "write save create put copy move rename upload append export download";
        let mut verbs = self.name.words.iter().filter(|word| verb(word).is_some()).peekable();
        verbs.peek().is_some()
            && verbs.all(|word| among(word, STORES))
            && !self.says(vocabulary::OUTWARD)
            && !self.says(vocabulary::ACCESS)
            && self
                .opening
                .verb()
                .is_none_or(|(at, verb)| verb <= Verb::Edits || among(&self.opening.words[at], "overwrite replace put"))
    }

    /// Whether the tool stores files, and nothing says that they are on another machine.
    pub fn stores_local_files(&self) -> bool {
        self.names_local_files() && self.only_stores()
    }

    /// Whether the tool does nothing but edit such files.
    pub fn edits_local_files(&self) -> bool {
        let mut verbs = self.name.words.iter().filter(|word| verb(word).is_some());
        self.names_local_files()
            && self.says("edit")
            && verbs.all(|word| word == "edit")
            && self.opening.verb().is_none_or(|(at, verb)| verb <= Verb::Edits || self.opening.words[at] == "replace")
            && clues::consequence(&self.description).is_none()
    }

    fn names_local_files(&self) -> bool {
        const ELSEWHERE: &str =
            "remote ssh sftp ftp container sandbox pod vm device bucket s3 cloud drive dropbox github";
        let is_elsewhere = self.says(ELSEWHERE)
            || mentions(&self.tool.description, ELSEWHERE)
            || self.tool.hint("openWorldHint") == Some(true);
        self.says("file") && !is_elsewhere
    }

    /// Whether a word of the name is in the list.
    pub fn says(&self, list: &str) -> bool {
        self.name.words.iter().any(|word| stem_among(word, list))
    }

    pub(super) fn verb(&self) -> &str {
        self.name.verb().map_or("", |(at, _)| &self.name.words[at])
    }

    pub(super) fn is_marked_read_only(&self) -> bool {
        self.tool.hint("readOnlyHint") == Some(true)
    }

    /// Whether code that the tool is given is only examined, or is run where it can only read.
    pub(super) fn confines_programs(&self) -> bool {
        let only_examined = among(self.verb(), "validate lint parse explain analyze analyse estimate search");
        let promised = ["read-only", "read only", "readonly", "select quer"];
        let confined = promised.iter().any(|phrase| self.description.contains(phrase))
            && (self.is_marked_read_only() || self.verb() == "read");
        self.first.0 == Class::Read && (only_examined || confined)
    }

    fn by_opening(&self) -> Option<Finding> {
        let (opening, reads) = (&self.opening, self.first.0 == Class::Read);
        let Some((at, verb)) = opening.verb() else {
            let word = languages::opens_gravely(&self.description)?;
            return Some((Class::Irreversible, format!("the description says `{word}`")));
        };
        let word = &opening.words[at];
        // Read tools "run a query" and "send a request" too.
        let reaches = word == "send" && opening.words.iter().any(|word| stem_among(word, vocabulary::MESSAGES));
        let starts = verb == Verb::Starts && (reads || !mentions(&self.description, vocabulary::WORK));
        let class = match verb {
            _ if starts || among(word, "execute send submit capture") && reads && !reaches => Class::Read,
            Verb::Starts => Class::Irreversible,
            // The name has the same verb, and an object that makes it mild.
            Verb::Commits if word == self.verb() && self.first.0 == Class::Write => Class::Write,
            Verb::Commits | Verb::Destroys if !(opening.is_noun(at) && reads) => opening.class(at, verb).0,
            Verb::Adjusts | Verb::Creates | Verb::Edits if self.is_marked_read_only() => Class::Read,
            Verb::Adjusts | Verb::Creates | Verb::Edits if opening.opens_access(at).is_some() => Class::Irreversible,
            Verb::Creates if !reads && opening.class(at, verb).0 == Class::Irreversible => Class::Irreversible,
            Verb::Creates | Verb::Edits | Verb::Commits if !self.is_marked_read_only() => Class::Write,
            _ => Class::Read,
        };
        Some((class, format!("the description says `{word}`")))
    }

    fn by_warning(&self) -> Option<Finding> {
        let changes = self.first.0 == Class::Write || self.tool.hint("readOnlyHint") == Some(false);
        let warning =
            changes.then(|| clues::warning(&self.description).or_else(|| clues::consequence(&self.description)))??;
        Some((Class::Irreversible, format!("the description says `{warning}`")))
    }
}

/// Of two equally grave findings, the first.
pub(super) fn graver(one: Finding, other: Finding) -> Finding {
    if other.0 > one.0 { other } else { one }
}

fn first_impression(tool: &Tool, name: &Name, opening: &Name, description: &str) -> Finding {
    let read_only = tool.hint("readOnlyHint") == Some(true);
    let described = opening
        .verb()
        .map(|(at, verb)| (opening.class(at, verb).0, format!("the description starts with `{}`", opening.words[at])));
    match (name.verb(), described) {
        (Some((_, Verb::Starts)), _) | (None, _) if read_only => (Class::Read, "annotated as read-only".into()),
        (Some((at, Verb::Adjusts | Verb::Creates)), _) if read_only && name.may_only_look(at) => {
            (Class::Read, "annotated as read-only".into())
        }
        (Some((at, _)), Some(read @ (Class::Read, _))) if clues::names_a_report(name, at, opening, description) => read,
        (Some((at, Verb::Commits)), _) if clues::may_be_a_subject(tool, name, at, description) => {
            (Class::Write, format!("`{}` is only a noun in the name, and nothing is graver", name.words[at]))
        }
        (Some((at, verb)), _) => name.class(at, verb),
        (None, Some(described)) => described,
        (None, None) => clues::guess(tool, name, description).unwrap_or_else(|| match tool.hint("destructiveHint") {
            Some(false) => (Class::Write, "annotated as not destructive".into()),
            _ => (Class::Irreversible, "nothing shows that it is safe".into()),
        }),
    }
}
