//! Working out a tool's class from its definition alone.
//!
//! The name, the schema, the description and the annotations each give evidence, and the gravest wins. An
//! annotation can settle what the name leaves open, but never outweighs it.

use super::name::{Finding, MAX_READ_BYTES, Name};
use super::vocabulary::{self, Verb};
use super::words::{self, among, stem_among};
use super::{Class, Field, Tool};
use crate::text;

/// How far into nested arguments a program or a selector is looked for.
const MAX_DEPTH: usize = 2;

/// What a definition shows, apart from its annotations. The linter reports on the same facts.
#[derive(Debug)]
pub struct Evidence {
    /// The verb in the name and the class that it alone suggests.
    pub verb: Option<(String, Class)>,
    /// Whether that verb is one that no annotation can make safe.
    pub plainly_destructive: bool,
    /// An argument that takes free SQL, a command or a script.
    pub program: Option<String>,
    /// Each argument that chooses an operation, with the choices whose class is clear.
    pub operations: Vec<(String, Vec<(String, Class)>)>,
}

pub fn evidence(tool: &Tool) -> Evidence {
    let name = Name::of(tool);
    let mut found = Evidence {
        verb: name.verb().map(|(at, verb)| (name.words[at].clone(), name.class(at, verb).0)),
        plainly_destructive: name.verb().is_some_and(|(at, verb)| verb >= Verb::Commits && !name.unties(at)),
        program: None,
        operations: Vec::new(),
    };
    inspect(tool, &tool.arguments(), 1, &mut found);
    found
}

pub(super) fn classify(tool: &Tool) -> Finding {
    let evidence = evidence(tool);
    let description = text::head(&tool.description, MAX_READ_BYTES).to_lowercase();
    let start = first_impression(tool);
    let mut findings = vec![by_operations(&evidence), by_program(tool, &evidence, &description, start.0)];
    if tool.hint("destructiveHint") == Some(true) && tool.hint("readOnlyHint") != Some(true) {
        findings.push(Some((Class::Irreversible, "annotated as destructive".into())));
    }
    findings.push(by_description(tool, &description, start.0));
    findings.push(by_open_arguments(tool, start.0));
    findings.push(by_stakes(tool).filter(|_| start.0 == Class::Write));
    if tool.hint("readOnlyHint") == Some(false) {
        findings.push(Some((Class::Write, "annotated as not read-only".into())));
    }
    findings.into_iter().flatten().fold(start, |gravest, next| if next.0 > gravest.0 { next } else { gravest })
}

/// The class by the name or, where that says too little, by the annotations or the description's first verb.
fn first_impression(tool: &Tool) -> Finding {
    let name = Name::of(tool);
    let read_only = tool.hint("readOnlyHint") == Some(true);
    match name.verb() {
        Some((_, Verb::Starts)) if read_only => return (Class::Read, "annotated as read-only".into()),
        Some((at, Verb::Adjusts | Verb::Creates)) if read_only && name.may_only_look(at) => {
            return (Class::Read, "annotated as read-only".into());
        }
        Some((at, verb)) => return name.class(at, verb),
        None if read_only => return (Class::Read, "annotated as read-only".into()),
        None => {}
    }
    let opening = Name::opening(&tool.description);
    if let Some((at, verb)) = opening.verb() {
        return (opening.class(at, verb).0, format!("the description starts with `{}`", opening.words[at]));
    }
    match name.words.last() {
        Some(last) if stem_among(last, vocabulary::REPORTS) => (Class::Read, format!("the name ends in `{last}`")),
        _ if tool.hint("destructiveHint") == Some(false) => (Class::Write, "annotated as not destructive".into()),
        _ => (Class::Irreversible, "nothing shows that it is safe".into()),
    }
}

fn inspect(tool: &Tool, parent: &Field<'_>, depth: usize, found: &mut Evidence) {
    for (name, field) in parent.members() {
        let words = words::split(name);
        let last = words.last().map_or("", String::as_str);
        let item = field.item();
        let choices: Vec<_> = field.choices().chain(item.choices()).filter_map(|choice| choice.as_str()).collect();
        if stem_among(last, vocabulary::SELECTORS) && !choices.is_empty() && (words.len() == 1 || last != "mode") {
            found.operations.push((name.to_owned(), choices.into_iter().filter_map(operation).collect()));
        } else if choices.is_empty() && holds_program(tool, last, &field) {
            found.program.get_or_insert_with(|| name.to_owned());
        }
        if depth < MAX_DEPTH {
            inspect(tool, if item.is_declared() { &item } else { &field }, depth + 1, found);
        }
    }
}

fn operation(choice: &str) -> Option<(String, Class)> {
    let name = Name::bare(choice);
    let class = match name.verb()? {
        (_, Verb::Edits) if name.words.len() == 1 && !choice.eq_ignore_ascii_case("patch") => Class::Write,
        (at, verb) => name.class(at, verb).0,
    };
    Some((text::clip(choice, 40).into_owned(), class))
}

fn holds_program(tool: &Tool, name: &str, field: &Field<'_>) -> bool {
    let is_text = |field: &Field<'_>| field.types().next().is_none() || field.types().any(|name| name == "string");
    let item = field.item();
    (is_text(field) || item.is_declared() && is_text(&item))
        && (stem_among(name, vocabulary::PROGRAMS)
            || stem_among(name, "query code expression function")
                && (mentions(field.description(), vocabulary::LANGUAGES)
                    || mentions(&tool.description, vocabulary::LANGUAGES)
                        && mentions(&tool.description, "run runs execute executes evaluate evaluates")))
}

fn by_operations(evidence: &Evidence) -> Option<Finding> {
    let choices =
        evidence.operations.iter().flat_map(|(name, choices)| choices.iter().map(move |choice| (name, choice)));
    let (name, (choice, class)) = choices.rev().max_by_key(|(_, (_, class))| *class)?;
    Some((*class, format!("`{}` can be `{choice}`", text::clip(name, 40))))
}

fn by_program(tool: &Tool, evidence: &Evidence, description: &str, so_far: Class) -> Option<Finding> {
    let name = evidence.program.as_ref()?;
    let verb = evidence.verb.as_ref().map_or("", |(verb, _)| verb);
    let only_examined = among(verb, "validate lint parse explain analyze analyse estimate search");
    let promised =
        ["read-only", "read only", "readonly", "select quer"].iter().any(|phrase| description.contains(phrase));
    let confined = promised && (tool.hint("readOnlyHint") == Some(true) || verb == "read");
    (so_far != Class::Read || !(only_examined || confined))
        .then(|| (Class::Irreversible, format!("`{}` takes free code or commands", text::clip(name, 40))))
}

/// Arguments through which the caller, and not the tool, decides whether something is lost.
fn by_open_arguments(tool: &Tool, so_far: Class) -> Option<Finding> {
    if so_far == Class::Read && tool.hint("readOnlyHint") == Some(true) {
        return None;
    }
    let (arguments, named) = (tool.arguments(), words::split(text::head(&tool.name, MAX_READ_BYTES)));
    let says = |list: &str| named.iter().any(|word| among(word, list));
    let is_store = says(vocabulary::STORES) || named.len() == 1 && mentions(&tool.description, vocabulary::STORES);
    arguments.members().into_iter().find_map(|(name, field)| {
        let is_free = field.choices().next().is_none();
        let loses = words::split(name).first().is_some_and(|first| {
            // A read that can `drop_nulls` only shapes its answer.
            among(first, vocabulary::LOSSES) && (so_far != Class::Read || !among(first, "drop prune"))
        });
        let what = match name {
            _ if loses && field.is_only("boolean") => "can make it delete or overwrite",
            "method" if is_free && ["url", "endpoint"].iter().any(|place| arguments.declares(place)) => {
                "can be any HTTP method"
            }
            "query" if is_free && is_store && says("query") && field.is_only("string") => "takes a free query",
            "pipeline" if says("aggregate") => "can hold stages that write",
            _ => return None,
        };
        Some((Class::Irreversible, format!("`{}` {what}", text::clip(name, 40))))
    })
}

fn mentions(text: &str, list: &str) -> bool {
    text::head(text, 200).split(|c: char| !c.is_alphanumeric()).any(|word| among(&word.to_lowercase(), list))
}

fn by_stakes(tool: &Tool) -> Option<Finding> {
    let at_stake = |name: &&str| words::split(name).iter().any(|word| stem_among(word, vocabulary::STAKES));
    let name = tool.arguments().names().find(at_stake)?;
    Some((Class::Irreversible, format!("`{}` shows that it pays or sends", text::clip(name, 40))))
}

fn by_description(tool: &Tool, description: &str, so_far: Class) -> Option<Finding> {
    let opening = Name::opening(&tool.description);
    if let Some((at, verb)) = opening.verb() {
        let word = &opening.words[at];
        // Read tools "run a query" and "send a request" too.
        let reaches = word == "send" && opening.words.iter().any(|word| stem_among(word, vocabulary::MESSAGES));
        let figurative =
            verb == Verb::Starts || among(word, "execute send submit capture") && so_far == Class::Read && !reaches;
        let class = match verb {
            _ if figurative => Class::Read,
            Verb::Commits | Verb::Destroys if !(opening.is_noun(at) && so_far == Class::Read) => {
                opening.class(at, verb).0
            }
            Verb::Creates | Verb::Edits | Verb::Commits if tool.hint("readOnlyHint") != Some(true) => Class::Write,
            _ => Class::Read,
        };
        if class > so_far {
            return Some((class, format!("the description says `{word}`")));
        }
    }
    let warning = vocabulary::WARNINGS.iter().find(|phrase| description.contains(**phrase))?;
    (so_far == Class::Write).then(|| (Class::Irreversible, format!("the description says `{warning}`")))
}
